"""The results of one analysis, in the order of a paper."""

from collections.abc import Iterator, Mapping

from unpooled.evidence import Local
from unpooled.models.model import Model
from unpooled.models.predictor import ResultTable
from unpooled.report import figures, inference, tables
from unpooled.report.flow import analysed, events
from unpooled.report.html import Markup, element
from unpooled.report.numbering import Numbering


def results_of(
    model: Model, found: Mapping[str, Local | None], numbering: Numbering
) -> Iterator[Markup | None]:
    """`found` is what each party on this machine has found on its own rows."""
    yield from (element("p", text, class_="caveat") for text in model.caveats())
    yield element("p", " ".join(_lead(model)), class_="lead")
    for exhibit in _exhibits(model, found):
        if isinstance(exhibit, ResultTable):
            yield numbering.table(_with_capitals(exhibit, model))
        else:
            yield numbering.figure(*exhibit)


def _exhibits(
    model: Model, found: Mapping[str, Local | None]
) -> Iterator[ResultTable | figures.Exhibit]:
    yield from inference.effects_table(model)
    yield from figures.main_figures(model)
    yield from model.predictor.tables(model)
    yield from inference.balance_table(model)
    yield from inference.tests_table(model)
    yield from inference.subgroup_table(model)
    yield from figures.further_figures(model)
    yield from inference.baseline_table(model)
    yield from tables.validation_tables(model)
    yield from tables.own_rows(found, model)
    if not is_fit_technical(model):
        yield from figures.fit_figures(model, found)


def is_fit_technical(model: Model) -> bool:
    """Tell whether plots of the fit belong in the appendix, as an unvalidated regression's do."""
    return bool(model.evidence.intervals) and not model.study.holdout


def _lead(model: Model) -> Iterator[str]:
    had = f", with {events(model)}" if events(model) else ""
    yield f"The analysis included {analysed(model)}{had}."
    if model.event_in_words:
        yield f"The event is {model.event_in_words}."
    elif model.study.supervised and (outcome := model.schema.label.name):
        is_plain = not model.schema.label.expression
        yield f"The outcome is {'a function of ' * (not is_plain)}{model.naming.column(outcome)}."
    if model.evidence.validation:
        yield f"It was validated on {tables.held_out(model)}."


def _with_capitals(table: ResultTable, model: Model) -> ResultTable:
    """Begin each head with a capital, unless it is a name or a value from the user."""
    naming = model.naming
    given = {*model.schema.label.classes, *(own.name for own in model.predictor.group_sizes())}
    given |= {"p", "p, interaction", "df", naming.column(model.study.duration or "")}
    heads = [head if head in given else head[:1].upper() + head[1:] for head in table.heads]
    return table._replace(heads=heads)
