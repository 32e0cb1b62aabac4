"""The methods of one analysis, in sentences that say only what this run did."""

from collections.abc import Collection, Iterator

from unpooled.evidence import LeftOut
from unpooled.models.model import Model
from unpooled.models.naming import Naming
from unpooled.models.weighting import weighting_in_words
from unpooled.report.flow import analysed
from unpooled.report.tables import metric_name
from unpooled.schema.definitions import Definitions
from unpooled.schema.party_table import among
from unpooled.text import counted, listed, percent_above

_ENDINGS = {
    "converged": "Training converged in {}.",
    "guard": "A party's guard ended training after {}.",
    "max_rounds": "Training stopped at its limit of {}.",
}


def methods_paragraph(model: Model) -> str:
    parts = (
        _model(model),
        _derived(model),
        model.family.details(model),
        _flaws(model),
        _evidence(model),
    )
    return " ".join(sentence for part in parts for sentence in part)


def _model(model: Model) -> Iterator[str]:
    study, training, naming = model.study, model.training, model.naming
    verb, to = ("fitted", "to") if model.predictor.predicts else ("summarised the", "of")
    yield (
        f"We {verb} {model.family.description(model)} {to} {analysed(model)}, using {model.method}."
    )
    if event := model.event_in_words:
        yield f"The event was {event}."
    if study.duration:
        yield f"The time to it, or to censoring, was {naming.column(study.duration)}."
    if study.where:
        yield f"Eligible {naming.rows} met the condition {naming.term(study.where)}."
    if counts := training.left_out:
        yield from _left_out(counts, training.rounded, naming)
    if training.withheld:
        yield (
            f"Disclosure control withheld {counted(training.withheld, 'further row')}, so the "
            "estimates can differ from those of the whole pooled table."
        )
    if training.withheld_cells:
        yield (
            f"Disclosure control treated {counted(training.withheld_cells, 'cell')} as missing, "
            f"where a party filled a column fewer than {study.min_count} times."
        )


def _left_out(counts: LeftOut, rounded: Collection[str], naming: Naming) -> Iterator[str]:
    reasons = {
        "where": "as not eligible",
        "weight": "for a weight of 0",
        "label": "for having no outcome",
        "missing": "for a missing cell",
    }
    said, uncounted = [], []
    for reason, why in reasons.items():
        if count := getattr(counts, reason):
            said.append(f"{'about ' * (reason in rounded)}{naming.count(count)} {why}")
        elif reason in rounded:
            uncounted.append(why)
    said += [f"at most a few {naming.rows} {' or '.join(uncounted)}"] if uncounted else []
    if said:
        yield f"We left out {listed(said, quote=False)}."


def _derived(model: Model) -> Iterator[str]:
    study, naming = model.study, model.naming
    columns = (column.name for column in model.schema.columns)
    subgroups = (own.column for own in model.evidence.subgroups)
    used = Definitions.of(study).beneath((*study.used_columns, *columns, *subgroups))
    for name, entry in study.dictionary.items():
        if entry.definition and among(used, name):
            yield f"{naming.column(name)} was defined as {naming.term(entry.definition)}."


def convergence(model: Model) -> Iterator[str]:
    """Say how an optimiser ended, and how near the optimum."""
    training = model.training
    if model.family.ending(model) is not None:
        return
    fixed = model.study.privacy.adds_noise
    ending = "Training ran for {}, fixed in advance." if fixed else _ENDINGS[training.stopped]
    yield ending.format(counted(training.rounds, "step" if model.study.engine else "round"))
    if training.gap_bound is not None:
        when = " before the weights are rounded" if training.checked else ""
        yield (
            f"By a duality bound, the objective exceeds {model.optimum} by at most "
            f"{percent_above(training.gap_bound)}{when}."
        )


def _flaws(model: Model) -> Iterator[str]:
    training, terms = model.training, model.naming.listed
    if (ending := model.family.ending(model)) is not None:
        yield from filter(None, [ending])
    elif model.unfinished:
        yield "Training stopped before it reached the optimum, so the model is unfinished."
    if training.separating:
        yield (
            f"{model.study.separation.replace(' are ', ' were ')} by "
            f"{terms(training.separating)}, so those coefficients have no finite estimate."
        )
    if training.unvaried:
        yield (
            f"The outcome did not vary in {terms(training.unvaried)}, which therefore has no "
            "finite estimate and adds nothing to the others."
        )
    if training.collinear:
        yield (
            f"There was collinearity among {terms(training.collinear)}, so their coefficients "
            "cannot be told apart."
        )


def _evidence(model: Model) -> Iterator[str]:
    study, evidence, search = model.study, model.evidence, model.evidence.search
    if evidence.weighting:
        yield weighting_in_words(study, evidence.weighting.treated, model.naming)
    if search and search.complete:
        alphas = ", ".join(f"{alpha:g}" for alpha in sorted(search.alphas))
        yield (
            f"Alpha was chosen among {alphas} by "
            f"{study.cv}-fold cross-validation of the {metric_name(search.metric)}, "
            "with folds made inside each party and one shared encoding."
        )
        if search.tied:
            yield f"It tied with {listed((f'{alpha:g}' for alpha in search.tied), quote=False)}."
    if study.holdout:
        used = " and used for the joint metrics" if evidence.validation else ""
        share = f"{100 * study.holdout:g}%"
        whose = "the rows with an outcome" if study.vertical else "each party's rows"
        yield f"Beforehand, {share} of {whose} were held out at random{used}."
    if evidence.by_party:
        yield (
            f"For {counted(len(evidence.by_party), 'party', 'parties')} in turn, the model was "
            "fitted again without that party and validated on its rows."
        )
