"""The figures of a paper that a model has, each under its title."""

from collections.abc import Iterator

from unpooled.models.model import Model
from unpooled.report import html
from unpooled.report.effect_plots import forest, spline, subgroup_forest
from unpooled.report.html import Markup
from unpooled.report.inference import ratio_name
from unpooled.report.survival_plot import survival_curves
from unpooled.schema.party_table import declared


def paper_figures(model: Model) -> Iterator[tuple[str, Markup | None]]:
    evidence, ratio = model.evidence, ratio_name(model)
    event = f" The event is {model.event_in_words}." if model.event_in_words else ""
    if plot := model.predictor.survival_plot(model):
        plot = plot._replace(time=_labelled(model, plot.time), by=_labelled(model, plot.by))
        yield "Survival", html.figure(survival_curves(plot), plot.caption + event)
    if estimates := evidence.intervals:
        caption = "For one unit more of a number, or for a level against its reference."
        yield "Forest plot", html.figure(forest(estimates, ratio or "estimate"), caption + event)
    if effects := [own.effect for column in evidence.subgroups for own in column.effects]:
        drawing = subgroup_forest(evidence.subgroups, estimates or (), ratio or "estimate")
        compared = dict.fromkeys(
            own.name + (f" against {own.reference}" if own.reference else "") for own in effects
        )
        caption = f"The effect of {', and of '.join(compared)} within each subgroup."
        yield "Subgroup plot", html.figure(drawing, caption + event)
    for curve in evidence.splines:
        caption = f"The curve of {curve.term}, with its pointwise 95% band."
        yield (
            f"Effect of {curve.column}",
            html.figure(spline(curve, _labelled(model, curve.column), ratio), caption + event),
        )


def _labelled(model: Model, column: str) -> str:
    """Name a column as the study's dictionary does, with any unit."""
    if not (entry := declared(model.study.dictionary, column)):
        return column
    return (entry.label or column) + (f" ({entry.unit})" if entry.unit else "")
