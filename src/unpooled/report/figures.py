"""The figures of a paper that a model has, each with its title and its legend."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from unpooled.evidence import Bins, Local
from unpooled.models.model import Model
from unpooled.report import plots
from unpooled.report.effect_plots import MOST_LINES, forest, spline, subgroup_forest
from unpooled.report.html import Markup
from unpooled.report.inference import compared, ratio_name, subgroup_effects
from unpooled.report.survival_plot import survival_curves


class Exhibit(NamedTuple):
    title: str
    drawing: Markup | None  # None: there is nothing to draw
    legend: str


def main_figures(model: Model) -> Iterator[Exhibit]:
    """Yield the figures of the model itself."""
    if plot := model.predictor.survival_plot(model):
        title = f"Survival, by {plot.by}" if plot.by else "Survival"
        yield Exhibit(title, survival_curves(plot), plot.caption + _event(model))
    if estimates := model.evidence.intervals:
        drawing = forest(estimates, ratio_name(model) or "estimate", model.naming)
        legend = "For one unit more of a number, or for a level against its reference."
        if len(estimates) > MOST_LINES:
            legend += f" At most {MOST_LINES} are drawn."
        yield Exhibit("Forest plot", drawing, legend + _event(model))
    elif bars := model.predictor.bars(model):
        yield Exhibit("What matters most", plots.bars(bars), bars.caption)
    if outline := model.predictor.outline(model):
        drawing, depth = plots.tree(outline)
        legend = "A branch is as thick as its share of the rows. A box names the likeliest class."
        if any(own.depth > depth for own in outline):
            legend += " A dashed one is split further; the rules below go on from there."
        yield Exhibit("The tree", drawing, legend)


def further_figures(model: Model) -> Iterator[Exhibit]:
    """Yield the figures of subgroups and splines."""
    evidence, naming, ratio = model.evidence, model.naming, ratio_name(model)
    if effects := subgroup_effects(model):
        whole = evidence.intervals or ()
        drawing = subgroup_forest(evidence.subgroups, whole, ratio or "estimate", naming)
        names = ", and of ".join(dict.fromkeys(compared(own, naming) for own in effects))
        legend = f"The effect of {names} within each subgroup."
        yield Exhibit("Subgroup plot", drawing, legend + _event(model))
    for curve in evidence.splines:
        drawing = spline(curve, naming.column(curve.column), ratio)
        legend = (
            f"The curve of {naming.term(curve.term, units=False)}, with its pointwise 95% band. It "
            "spans the knots and a little more, whether or not the data do."
        )
        yield Exhibit(f"Effect of {naming.label(curve.column)}", drawing, legend + _event(model))


def fit_figures(model: Model, found: Mapping[str, Local | None]) -> Iterator[Exhibit]:
    """Yield the ROC curve and calibration, or the residuals, of joint bins or of each party's."""
    validation = model.evidence.validation
    if validation and validation.bins and validation.bins.rows:
        curves, whose = {"": validation.bins}, "all parties' held-out rows"
    else:
        curves = {name: local.bins for name, local in found.items() if local and local.bins}
        owner = "each party" if len(found) > 1 else next(iter(found))
        flattering = "training rows, which flatter it; --holdout gives a fair view"
        whose = f"{owner}'s own {'held-out rows' if model.study.holdout else flattering}"
    curves = {name: bins for name, bins in curves.items() if _drawable(bins)}
    title = "ROC curve" if model.study.classifies else "Residuals"
    legend = f"The joint model, in bins of its score, on {whose}."
    if curves:
        yield Exhibit(title, plots.fit(curves), legend)
    if curves and model.gives_probabilities and all(bins.fitted for bins in curves.values()):
        legend += " Bars are 95% intervals. On the dashed line, the probabilities are right."
        yield Exhibit("Calibration", plots.calibration(curves), legend)


def _drawable(bins: Bins) -> bool:
    return not bins.positives or 0 < sum(bins.positives) < sum(bins.rows)


def _event(model: Model) -> str:
    return f" The event is {model.event_in_words}." if model.event_in_words else ""
