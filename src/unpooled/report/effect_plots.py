"""Plots of effects with their intervals: forests, and the curve of a spline."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from unpooled.evidence import Estimate, SplineCurve, Subgroups
from unpooled.models.naming import Naming
from unpooled.report.digits import effect_digits, p_value
from unpooled.report.drawing import BLUE, GREY, name_rows, plain, svg
from unpooled.report.html import Markup, joined
from unpooled.report.inference import INTERCEPT, RANDOM_EFFECTS, compared

MOST_LINES, _LINES_A_PAGE = 120, 30
_WIDEST = 200  # a logarithm beyond which a ratio is not drawn


class _Line(NamedTuple):
    name: str
    effect: Estimate | None = None  # None: a heading
    note: str = ""  # stands beside a heading
    is_summary: bool = False


def forest(estimates: Sequence[Estimate], axis: str, naming: Naming) -> Markup | None:
    """Ratios on a log scale, or else the estimates themselves, with their intervals."""
    shown = [own for own in estimates if own.name != INTERCEPT][:MOST_LINES]
    ratios = any(own.ratio for own in estimates)
    lines = [_Line(compared(own, naming), own) for own in shown if _is_drawable(own, ratios)]
    return _forest(lines, ratios, axis)


def subgroup_forest(
    subgroups: Sequence[Subgroups], estimates: Sequence[Estimate], axis: str, naming: Naming
) -> Markup | None:
    """The effects within each subgroup, under those of the whole model."""
    names = dict.fromkeys(own.effect.name for column in subgroups for own in column.effects)
    ratios = any(own.ratio for own in estimates)

    def line(title: str, effect: Estimate, is_summary: bool) -> _Line:
        title += f", {naming.term(effect.name)}" * (len(names) > 1)
        return _Line(title, effect, is_summary=is_summary)

    lines = [line(f"All {naming.rows}", own, True) for own in estimates if own.name in names]
    for column in (own for own in subgroups if own.effects):
        test = column.interaction and f"interaction: p {_p_is(column.interaction.p_value)}"
        lines.append(_Line(naming.column(column.column), note=test or ""))
        lines += [line(own.level, own.effect, False) for own in column.effects]
        for own in column.heterogeneity:
            lines.append(line(f"{RANDOM_EFFECTS}, I² {own.i_squared:.0%}", own.effect, True))
    lines = [own for own in lines if own.effect is None or _is_drawable(own.effect, ratios)]
    return _forest(lines, ratios, axis)


def spline(curve: SplineCurve, axis: str, ratio: str) -> Markup:
    """A ratio on a log scale, or else the difference, with its pointwise band."""
    values, *ends = np.array([(p.value, p.estimate, p.low, p.high) for p in curve.points]).T
    middle, low, high = np.exp(np.clip(ends, -_WIDEST, _WIDEST)) if ratio else ends

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.axhline(float(bool(ratio)), color="black", linewidth=0.8)
        axes.fill_between(values, low, high, color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(values, middle, color=BLUE)
        if ratio:
            axes.set_yscale("log")
            _tick_ratios(axes.yaxis)
        against = f"{ratio or 'difference'}, against {curve.reference:,.10g}"
        axes.set(xlabel=plain(axis, 80), ylabel=against)

    return svg(draw, 3.4)


def _forest(lines: Sequence[_Line], ratios: bool, axis: str) -> Markup | None:
    """Draw the lines in as few equal panels as will each fit a page."""
    if not lines:
        return None
    size = math.ceil(len(lines) / math.ceil(len(lines) / _LINES_A_PAGE))
    return joined(*(_panel(lines[k : k + size], ratios, axis) for k in range(0, len(lines), size)))


def _panel(lines: Sequence[_Line], ratios: bool, axis: str) -> Markup:
    def draw(figure: Figure) -> None:
        axes, labels = figure.subplots(), []
        axes.axvline(float(ratios), color="black", linewidth=0.8)
        for place, (_, effect, note, is_summary) in enumerate(lines):
            if effect is None:
                labels.append(note)
                continue
            ends = np.array([effect.estimate, effect.low, effect.high])
            value, low, high = np.exp(ends) if ratios else ends
            style: Any = (
                {"fmt": "D", "color": "black"} if is_summary else {"fmt": "s", "color": BLUE}
            )
            axes.errorbar(value, place, xerr=[[value - low], [high - value]], **style)
            labels.append("{} ({})".format(*effect_digits(effect)))
            if is_summary and not place:
                axes.axvline(value, color=GREY, linewidth=0.8, linestyle="--")
        if ratios:
            axes.set_xscale("log")
            _tick_ratios(axes.xaxis)
        axes.set_xlabel(f"{axis}, with its 95% interval")
        name_rows(axes, [own.name for own in lines])
        axes.tick_params(axis="y", length=0)
        for own, label in zip(lines, axes.get_yticklabels(), strict=True):
            label.set_fontweight("normal" if own.effect else "bold")
        right = axes.secondary_yaxis("right")
        right.set_ticks(range(len(lines)), labels)
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)

    return svg(draw, 0.9 + 0.3 * len(lines))


def _tick_ratios(axis: Any) -> None:
    decades = np.ptp(np.log10(axis.get_view_interval()))
    steps = LogLocator(subs=(1, 2, 5) if decades < 3 else (1,), numticks=9)
    axis.set_major_locator(steps if decades > 0.8 else MaxNLocator(7, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _is_drawable(effect: Estimate, as_ratio: bool) -> bool:
    return not as_ratio or bool(effect.ratio and max(-effect.low, effect.high) < _WIDEST)


def _p_is(value: float) -> str:
    written = p_value(value)
    return f"{written[0]} {written[1:]}" if written[0] in "<>" else f"= {written}"
