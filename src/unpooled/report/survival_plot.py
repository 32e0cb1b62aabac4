"""Survival curves over their table of numbers at risk."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from unpooled.evidence import CurvePoint
from unpooled.models.predictor import SurvivalPlot
from unpooled.report.drawing import BLUE, GREY, ORANGE, plain, svg
from unpooled.report.html import Markup

# Lines and marks differ too, so that the groups can be told apart in a print without colour.
_COLOURS = (BLUE, ORANGE, "#2a7f62", "#8a3ea0", "#a8861f", "#1c2430", GREY)
_LINES, _MARKS = ("-", "--", "-.", ":"), "os^Dv"
_MOST_BANDS = 3  # beyond which intervals would hide the curves
_CLOSEST = 0.07  # of the axis, between two columns of numbers at risk
_PLOT_INCHES, _ROW_INCHES = 3.4, 0.22


def survival_curves(plot: SurvivalPlot) -> Markup:
    points = [point for curve in plot.curves.values() for point in curve]
    end, least = max(p.time for p in points) or 1.0, min(p.low for p in points)
    has_counts = any(point.at_risk is not None for point in points)
    table_inches = _ROW_INCHES * len(plot.curves) * has_counts

    def draw(figure: Figure) -> None:
        heights = [_PLOT_INCHES, *[table_inches] * has_counts]
        axes, *below = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        styles = zip(*map(itertools.cycle, (_COLOURS, _LINES, _MARKS)), strict=False)
        for (name, curve), (colour, line, mark) in zip(plot.curves.items(), styles, strict=False):
            times, survival, low, high = np.array(
                [(own.time, own.survival, own.low, own.high) for own in curve]
            ).T
            style = {"color": colour, "linestyle": line, "marker": mark, "markersize": 3.5}
            axes.plot(times, survival, label=" " + plain(name), clip_on=False, **style)
            if len(plot.curves) <= _MOST_BANDS:
                axes.fill_between(times, low, high, color=colour, alpha=0.13, linewidth=0)
        ticks = _columns(points, end)
        axes.set(xlim=(-0.04 * end, 1.04 * end), xlabel=plain(plot.time, 80), xticks=ticks)
        axes.set(ylim=(0 if least < 0.7 else 1 - 1.15 * (1 - least) - 1e-6, 1))
        axes.set_ylabel("free of the event")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if len(plot.curves) > 1:
            beside: Any = {"loc": "upper left", "bbox_to_anchor": (1.02, 1)}
            place = beside if len(plot.curves) > _MOST_BANDS + 1 else {"loc": "best"}
            axes.legend(title=plain(plot.by), **place)
        for table in below:
            _numbers_at_risk(table, plot, ticks)
            table.set_xlim(axes.get_xlim())

    return svg(draw, _PLOT_INCHES + table_inches + 0.9)


def _columns(points: Sequence[CurvePoint], end: float) -> list[float]:
    """Choose times that lie far enough apart to print, and favour those that most groups show."""
    times, counts = np.unique([point.time for point in points], return_counts=True)
    chosen: list[float] = []
    roundness = [len(f"{time:.10e}".split("e")[0].rstrip("0")) for time in times]
    for time in times[np.lexsort(np.array([times, roundness, -counts]))].tolist():
        if all(abs(time - other) >= _CLOSEST * end for other in chosen):
            chosen.append(time)
    return sorted(chosen)


def _numbers_at_risk(axes: Any, plot: SurvivalPlot, times: Sequence[float]) -> None:
    colours = itertools.cycle(_COLOURS)
    for line, (curve, colour) in enumerate(zip(plot.curves.values(), colours, strict=False)):
        counts = {point.time: point.at_risk for point in curve}
        for time in times:
            said = "-" if (count := counts.get(time)) is None else f"{count:,}"
            axes.text(time, line, said, ha="center", va="center", size=8.5, color=colour)
    axes.set_yticks(range(len(plot.curves)), [plain(name, 20) for name in plot.curves])
    axes.set(ylim=(len(plot.curves) - 0.5, -0.5), xticks=[])
    axes.set_title("Number at risk", loc="left", size=9.5)
    axes.tick_params(length=0, pad=8)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
