"""The figures of a paper that a model has, each under its title."""

from collections.abc import Iterator

from unpooled.models.model import Model
from unpooled.report import html
from unpooled.report.html import Markup
from unpooled.report.survival_plot import survival_curves


def paper_figures(model: Model) -> Iterator[tuple[str, Markup | None]]:
    if plot := model.predictor.survival_plot(model):
        event = f" The event is {model.event_in_words}."
        yield "Survival", html.figure(survival_curves(plot), plot.caption + event)
