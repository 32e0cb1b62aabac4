"""The report's plots, as inline SVG."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from unpooled.evidence import Bins
from unpooled.listener import Progress
from unpooled.models.predictor import Bars, Branch
from unpooled.report.drawing import BLUE, GREY, ORANGE, name_rows, plain, svg
from unpooled.report.html import Markup
from unpooled.report.tables import metric_name

if TYPE_CHECKING:
    from unpooled.evaluation.compare import Comparison

_MOST_LINES, _MOST_DEPTH = 40, 4


def convergence(history: Sequence[Progress], tol: float) -> Markup | None:
    steps = list(dict.fromkeys(step for step in history if step.objective is not None))
    bounds = [(step.round, step.gap_bound) for step in steps if step.gap_bound]
    if len(steps) < 2:
        return None

    def draw(figure: Figure) -> None:
        left, *right = figure.subplots(1, 1 + bool(bounds), squeeze=False)[0]
        left.plot([s.round for s in steps], [s.objective for s in steps], ".-", color=BLUE)
        left.set(xlabel="round", ylabel="objective")
        for axes in right:
            axes.semilogy(*zip(*bounds, strict=True), ".-", color=ORANGE)
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
            axes.yaxis.set_minor_formatter(NullFormatter())
            axes.set(xlabel="round", ylabel="proven gap to the optimum", xlim=left.get_xlim())
            if 0 < tol < 1:
                axes.axhline(tol, color=GREY, linestyle="--", label="tolerance")
                axes.legend(loc="best")
        for axes in (left, *right):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    return svg(draw, 3.0)


def bars(chart: Bars) -> Markup | None:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        colours = [BLUE if value > 0 else ORANGE for value in chart.values]
        axes.barh(range(len(chart.values)), chart.values, color=colours)
        name_rows(axes, chart.names)
        axes.set_xlabel(chart.axis)

    return svg(draw, 0.8 + 0.3 * len(chart.names)) if chart.names else None


def tree(outline: Sequence[Branch]) -> tuple[Markup, int]:
    """From left to right, as deep as fits on a page. Also gives that depth."""

    def tips(depth: int) -> list[Branch]:
        return [own for own in outline if own.depth == depth or (own.is_leaf and own.depth < depth)]

    deepest = min(max(own.depth for own in outline), _MOST_DEPTH)
    depth = next((d for d in range(deepest, 1, -1) if len(tips(d)) <= _MOST_LINES), min(deepest, 1))
    shown, line = [own for own in outline if own.depth <= depth], 0
    classes = sorted({own.prediction for own in shown})

    def draw(figure: Figure) -> None:
        nonlocal line
        axes, starts = figure.subplots(), dict[int, int]()
        for own in shown:
            starts[own.depth] = line
            if own.depth:
                corner = own.depth - 1
                path = [corner, corner, own.depth], [starts[corner], line, line]
                axes.plot(*path, color=GREY, linewidth=0.5 + 4 * own.share, solid_capstyle="butt")
                axes.text(corner + 0.04, line - 0.14, plain(own.condition, 110 // depth), size=8)
            if own.is_leaf or own.depth == depth:
                said = f"{plain(own.prediction, 14)} ({own.probability:.0%})"
                colour = f"C{classes.index(own.prediction) % 10}"
                box = {"boxstyle": "round", "fc": "white", "ec": colour}
                box["ls"] = "-" if own.is_leaf else "--"
                axes.text(own.depth + 0.03, line, said, va="center", size=8, bbox=box)
                line += 1
        axes.set(xlim=(-0.05, depth * 1.2 + 0.1), ylim=(line - 0.4, -0.8))
        axes.axis("off")

    return svg(draw, 0.4 + 0.32 * len(tips(depth))), depth


def fit(curves: Mapping[str, Bins]) -> Markup:
    """The ROC curve of two classes, or a regression's residuals."""

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for name, bins in curves.items():
            style: Any = {"color": BLUE} if len(curves) == 1 else {"label": " " + plain(name)}
            if bins.positives:
                positives = np.append(0, np.cumsum(bins.positives[::-1]))
                negatives = np.append(0, np.cumsum(bins.rows[::-1])) - positives
                axes.plot(negatives / negatives[-1], positives / positives[-1], **style)
            else:
                style |= {"fmt": "o", "markersize": 4, "linewidth": 1}
                axes.errorbar(bins.fitted, bins.residual, bins.spread, **style)
        if next(iter(curves.values())).positives:
            axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
            axes.set(xlabel="false positive rate", ylabel="true positive rate", aspect=1)
        else:
            axes.axhline(0, color=GREY, linewidth=1)
            axes.set(xlabel="prediction", ylabel="residual: mean and standard deviation")
        if 1 < len(curves) <= 10:
            axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1))

    return svg(draw, 3.6)


def calibration(curves: Mapping[str, Bins]) -> Markup:
    """The share of positives against the mean probability, in up to ten groups of each curve."""

    def draw(figure: Figure) -> None:
        axes, most = figure.subplots(), 0.0
        for name, bins in curves.items():
            rows, chances = np.array(bins.rows), 0.5 + 0.5 * np.tanh(np.array(bins.fitted) / 2)
            count = np.clip(rows.sum() // 20, 2, 10)
            groups = ((rows.cumsum() - rows / 2) * count / rows.sum()).astype(np.intp)
            sizes, seen, expected = (
                np.bincount(groups, w) for w in (rows, bins.positives, rows * chances)
            )
            sizes, seen, expected = (own[sizes > 0] for own in (sizes, seen, expected))
            middle = (seen + 1.92) / (sizes + 3.84)  # Wilson's interval
            reach = 1.96 * np.sqrt(seen * (1 - seen / sizes) + 0.96) / (sizes + 3.84)
            style: Any = {"color": BLUE} if len(curves) == 1 else {"label": " " + plain(name)}
            (line,) = axes.plot(expected / sizes, seen / sizes, "o-", markersize=4, **style)
            axes.vlines(expected / sizes, middle - reach, middle + reach, line.get_color(), lw=0.8)
            most = max(most, (middle + reach).max(), (expected / sizes).max())
        axes.plot([0, most], [0, most], "--", color=GREY, linewidth=1)
        axes.set(xlabel="predicted probability", ylabel="share of positives", aspect=1)
        if 1 < len(curves) <= 10:
            axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1))

    return svg(draw, 3.6)


def methods(comparison: "Comparison") -> Markup:
    metric = comparison.metrics[0]
    shown = [method for method in comparison.methods if method.means.get(metric) is not None][:30]

    def draw(figure: Figure) -> None:
        panels = 1 if shown[0].distance is None else 2
        left, *right = figure.subplots(1, panels, sharey=True, squeeze=False)[0]
        colours = [
            BLUE if m.name.startswith("joint") else "black" if m.name == "pooled" else GREY
            for m in shown
        ]
        for place, (method, colour) in enumerate(zip(shown, colours, strict=True)):
            left.errorbar(
                method.means[metric], place, xerr=method.spreads[metric], fmt="o", color=colour
            )
        left.axvline(shown[0].means[metric], color="black", linewidth=0.6)
        left.set_xlabel(f"held-out {metric_name(metric)}")
        name_rows(left, [method.name for method in shown])
        for axes in right:
            axes.barh(range(len(shown)), [method.distance for method in shown], 0.6, color=colours)
            axes.set_xlabel("distance from the pooled weights")
            axes.grid(axis="y", visible=False)

    return svg(draw, 0.8 + 0.25 * len(shown))
