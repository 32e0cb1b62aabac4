"""A classifier's calibration, worked out in secret. See `secure_validation`.

The slope and the intercept are roots of score equations. Each party adds up its terms of those on a
grid, and the roots are read off the joint sums by interpolation. That takes as many turns as about
two of Newton's steps. The points of the plot are read off the running sums in the same way.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Bins
from unpooled.mpc.shares import Input
from unpooled.stats.binning import bins_of
from unpooled.stats.calibration import CALIBRATION
from unpooled.stats.metrics import Metric
from unpooled.stats.numbers import Numbers, divisors, inner, negative, reused, within

NO_CALIBRATION = (
    "Secure computation finds a calibration slope from -1 to 8 and an intercept from -10 to 10. "
    "One that lies outside, or has no finite estimate, is not shown. Each party can get its own "
    "with `unpooled score`."
)
LARGEST_SCORE = 2.0**24  # in log odds; a larger one changes no figure that is shown

_SLOPES = 0.03 * np.sinh(np.arange(-70, 106) * 0.06)  # from -1 to 8
_LEVELS = np.sinh(np.linspace(-2, 2, 161)) / np.sinh(2)  # closest near 0, where most fits are
_INTERCEPTS = np.arange(-500, 501) / 50
_FLAT = 1e-8  # a change in a score equation that may be only rounding
_SCORE_UNIT = 256  # keeps a score equation within the range of a secret divisor
_GROUPS, _ROWS_EACH = 10, 4  # of the plot; times `min_count`
_PLOT_STEPS = np.array([[100], [1000]])  # to a unit, of a share of positives and of a probability


class _Root(NamedTuple):
    values: Numbers  # of the curves that go with the equation; 0 if it has no root
    crossings: Numbers  # 1 for each step of the grid in which it rises past 0, and -1 for a fall
    rise: Numbers  # of the equation in those steps


def probability(log_odds: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2))


def score_equations(log_odds: Floats, rows: Floats, positives: Floats) -> dict[str, Input]:
    """Return this party's terms of the score equations, from its counts at each score.

    The fit with a slope has two, for each slope and level. That with an offset has one.
    """
    columns = np.column_stack([rows, rows * log_odds / _SCORE_UNIT]) / 2
    signs = 2 * positives / rows - 1

    def equations(levels: Floats, slope: float) -> Floats:
        # Twice a residual is tanh(fitted / 2) - sign, which takes the fewest passes.
        terms = np.add.outer(levels / 2, slope * log_odds / 2)
        return np.asarray(np.subtract(np.tanh(terms, out=terms), signs, out=terms) @ columns)

    by_slope = [equations(_LEVELS * (8 + 4 * abs(slope)), slope) for slope in _SLOPES]
    of_level, of_slope = np.moveaxis(np.array(by_slope), 2, 0)
    of_intercept = equations(_INTERCEPTS, 1.0)[:, 0]
    # These two rise along their grids. Making that exact leaves each with one root at most.
    of_level, of_intercept = (np.maximum.accumulate(x, axis=-1) for x in (of_level, of_intercept))
    return {"slopes": Input(np.array([of_level, of_slope])), "intercepts": Input(of_intercept)}


def group_ends(rows: int, min_count: int) -> Floats:
    """Return the ranks at which the plot's equal groups begin and end. There are up to ten."""
    groups = min(_GROUPS, rows // (_ROWS_EACH * min_count))
    return np.rint(np.linspace(0, rows, max(groups, 1) + 1))


def calibration(
    sums: Mapping[str, Numbers], by_score: Numbers, ends: Floats, enough: Numbers
) -> tuple[dict[str, Metric], Numbers]:
    """Return the slope and the intercept, and the plot's points in steps that are to be rounded.

    `by_score` has rows for the negatives, the positives and the summed probabilities. A score that
    straddles two groups is shared between them, so each rests on as many rows as it should.
    """
    running = np.cumsum(np.concatenate([np.zeros((3, 1)), by_score], axis=1), axis=1)
    ranks = np.concatenate([running[0] + running[1], ends[-1:]])  # some rows have no known class
    running = np.concatenate([running, running[:, -1:]], axis=1)
    profile, intercept, at_ends = _roots(
        (sums["slopes"][0], sums["slopes"][1]),
        (sums["intercepts"], _INTERCEPTS),
        (ranks - ends[:, np.newaxis], running[1:, np.newaxis]),
        most_rise=ends[-1],
    )
    # Where no level on the grid fits, the slope is far from its estimate, on a known side.
    known = profile.crossings.sum(axis=1)
    sides = (1 - known) * np.where(_SLOPES > 0, _FLAT, -_FLAT)
    most_rise = 2 * len(_SLOPES) * ends[-1] * LARGEST_SCORE / _SCORE_UNIT
    (slope,) = _roots((profile.values + sides, _SLOPES), most_rise=most_rise)
    several, unknown, flat_slope, flat_intercept = negative(
        1 - inner(slope.crossings, slope.crossings),
        inner(slope.crossings, known[:-1] * known[1:]) - 1,
        slope.rise - 100 * _FLAT,
        intercept.rise - 100 * _FLAT,
    )
    points = np.diff(at_ends.values) * (_PLOT_STEPS / np.diff(ends).clip(1))
    found = (
        Metric(slope.values, np.all(np.stack([enough, ~several, ~unknown, ~flat_slope]))),
        Metric(intercept.values, enough & ~flat_intercept),
    )
    return dict(zip(CALIBRATION, found, strict=True)), points


def _roots(*equations: tuple[Numbers, Numbers], most_rise: float) -> list[_Root]:
    """For each equation and its curves, interpolate the curves where the equation passes 0.

    The last axis is the grid. All share their comparisons and their division.
    """
    belows = negative(*(equation for equation, _ in equations))
    crossings = [reused(below[..., :-1] - below[..., 1:]) for below in belows]
    steps = [
        (*_at(crossing, equation), *_at(crossing, curves))
        for crossing, (equation, curves) in zip(crossings, equations, strict=True)
    ]
    rises = divisors(*(within(step[1], 0, most_rise) for step in steps), least=10 * _FLAT)
    return [
        _Root(start - low / rise * change, crossing, rise)
        for (low, _, start, change), rise, crossing in zip(steps, rises, crossings, strict=True)
    ]


def _at(crossings: Numbers, curve: Numbers) -> tuple[Numbers, Numbers]:
    """Return the curve's value at the start of the marked step, and its change in that step."""
    curve = reused(curve)
    start, end = ((crossings * part).sum(axis=-1) for part in (curve[..., :-1], curve[..., 1:]))
    return start, end - start


def opened_plot(steps: Floats, ends: Floats) -> Bins:
    """Read what the exit has opened of the plot's points."""
    sizes, (observed, expected) = np.diff(ends), steps / _PLOT_STEPS
    expected = expected.clip(5e-4, 1 - 5e-4)
    return bins_of(sizes, sizes * observed, np.log(expected / (1 - expected)).round(3))
