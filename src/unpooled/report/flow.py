"""The flow from the parties' tables to those who were analysed, as a diagram."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from unpooled.models.model import Model
from unpooled.models.points import count_in_words
from unpooled.report import html
from unpooled.report.html import Markup, element
from unpooled.report.numbering import Numbering
from unpooled.report.tables import left_out_legend, reasons_left_out


class _Flow(NamedTuple):
    start: str
    reasons: tuple[str, ...]
    end: str


def flow_figure(models: Mapping[str, Model], numbering: Numbering) -> Markup | None:
    """Draw one flow for all analyses that have the same counts, where those were counted."""
    flows: dict[_Flow, list[str]] = {}
    counted = {name: own for name, own in models.items() if own.training.left_out is not None}
    for name, model in counted.items():
        flows.setdefault(_flow(model), []).append(name)
    if not flows:
        return None
    charts = [_chart(flow, {name: models[name] for name in own}) for flow, own in flows.items()]
    legends = dict.fromkeys(said for own in counted.values() for said in left_out_legend(own))
    title = f"Flow of {next(iter(models.values())).naming.rows} into the analysis"
    return numbering.figure(title, element("div", *charts, class_="flows"), " ".join(legends))


def analysed(model: Model) -> str:
    """Say how many were analysed."""
    training = model.training
    return "about " * bool(training.dp) + model.naming.count(training.rows)


def events(model: Model) -> str:
    """Say how many events there were. The text is empty if they were not counted."""
    if (count := model.training.events) is None:
        return ""
    return _events(count, "events" in model.training.rounded)


def _events(count: int, is_rounded: bool) -> str:
    return f"{count_in_words(count, is_rounded)} event{'s' * (count != 1)}"


def _flow(model: Model) -> _Flow:
    study, training, reasons = model.study, model.training, reasons_left_out(model)
    start = "In the parties' tables"
    has_uncounted = study.privacy.has_guard or (study.holdout and not model.evidence.validation)
    if not has_uncounted:
        about = "about " * any(own.is_rounded for own in reasons)
        start += f": {about}{model.naming.count(training.rows + sum(own.rows for own in reasons))}"
    lines = [
        f"{why} ({'n = ' * (not is_rounded)}{count_in_words(rows, is_rounded)})"
        for why, rows, is_rounded in reasons
    ]
    if study.holdout and not model.evidence.validation:
        lines.append(f"Held out for validation ({100 * study.holdout:g}%)")
    return _Flow(start, tuple(lines), f"Analysed: {analysed(model)}")


def _chart(flow: _Flow, models: Mapping[str, Model]) -> Markup:
    reasons = [element("div", reason) for reason in flow.reasons]
    aside = element("div", element("strong", "Left out"), *reasons, class_="box")
    return element(
        "div",
        element("div", element("strong", flow.start), class_="box"),
        element("div", aside if reasons else None, class_="stem"),
        element(
            "div",
            element("strong", flow.end),
            *(_within(name, model) for name, model in models.items()),
            class_="box",
        ),
        class_="flow",
    )


def _within(name: str, model: Model) -> Markup:
    """Name an analysis, with its events and its groups."""
    heading = ": ".join(filter(None, [name, events(model)]))
    groups = [element("li", text) for text in _groups(model)]
    return html.joined(
        element("div", heading) if heading else None, element("ul", *groups) if groups else None
    )


def _groups(model: Model) -> Iterator[str]:
    for group in model.predictor.group_sizes():
        size = "suppressed" if group.rows is None else model.naming.count(group.rows)
        had = "" if group.events is None else f", {_events(group.events, group.events_rounded)}"
        yield f"{group.name}: {size}{had}"
