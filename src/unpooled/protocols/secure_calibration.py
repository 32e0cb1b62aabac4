"""A classifier's calibration, worked out in secret. See `secure_validation`.

The slope and the intercept are roots of score equations. Each party adds up its terms of those on a
grid, and the roots are read off the joint sums by interpolation. That takes as many turns as about
two of Newton's steps. The points of the plot are read off the running sums in the same way.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.scratch import chunks
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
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
_SIZES = np.concatenate(  # of log odds: closest near 0, and up to `LARGEST_SCORE`
    [np.arange(1, 16) / 8, np.arange(8, 24) / 4, np.arange(6, 16), 4.0 ** np.arange(2, 13)]
)
_NODES = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
_AGREED_STEPS = 2**22


class Root(NamedTuple):
    values: Numbers  # of the curves that go with the equation; 0 if it has no root
    crossings: Numbers  # 1 for each step of the grid in which it rises past 0, and -1 for a fall
    rise: Numbers  # of the equation in those steps
    fraction: Numbers  # of the step that lies before the root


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

    by_slope = [equations(_levels_for(slope), slope) for slope in _SLOPES]
    of_level, of_slope = np.moveaxis(np.array(by_slope), 2, 0)
    of_intercept = equations(_INTERCEPTS, 1.0)[:, 0]
    # These two rise along their grids. Making that exact leaves each with one root at most.
    of_level, of_intercept = (np.maximum.accumulate(x, axis=-1) for x in (of_level, of_intercept))
    return {"slopes": Input(np.array([of_level, of_slope])), "intercepts": Input(of_intercept)}


def secret_score_equations(log_odds: Secret, classes: Secret) -> dict[str, Secret]:
    """Return the score equations of rows whose log odds, of up to `LARGEST_SCORE`, are secret.

    `classes` has a column for the negatives and one for the positives. Each row is shared between
    the two nearest `_NODES`, at which the equations' terms are public.
    """
    terms = concatenate([classes, classes * log_odds], axis=1)
    parts = chunks(len(terms), len(_NODES))
    above = stack([(log_odds[part] > _NODES[1:-1]).T @ terms[part] for part in parts]).sum(axis=0)
    cells = -np.diff(concatenate([terms.sum(axis=0)[np.newaxis], above, 0 * above[:1]]), axis=0)
    counts, nodes = cells[:, :2], _NODES[:, np.newaxis]
    upper = (cells[:, 2:] - counts * nodes[:-1]).rounded() * (1 / np.diff(nodes, axis=0))
    weights = concatenate([counts - upper, 0 * upper[:1]]) + concatenate([0 * upper[:1], upper])
    columns = np.column_stack([np.ones(len(_NODES)), _NODES / _SCORE_UNIT]) / 2
    negatives, positives = (weights.rounded()[:, k : k + 1] * columns for k in range(2))
    sums: Numbers = fitted_at_nodes() @ (negatives + positives).rounded()
    sums = (sums - (positives - negatives).sum(axis=0)).rounded()
    by_slope = sums[: -len(_INTERCEPTS)].T.reshape(2, len(_SLOPES), len(_LEVELS))
    return {"slopes": by_slope, "intercepts": sums[-len(_INTERCEPTS) :, 0]}


def fitted_at_nodes() -> Floats:
    """Return twice the fitted probability less 1, for each point of the grids and each node.

    Holders must multiply their shares by the same numbers, so the last bits are rounded off.
    """
    fitted = [np.add.outer(_levels_for(slope), slope * _NODES) for slope in _SLOPES]
    table = np.tanh(np.vstack([*fitted, np.add.outer(_INTERCEPTS, _NODES)]) / 2)
    return np.asarray(np.rint(table * _AGREED_STEPS) / _AGREED_STEPS)


def _levels_for(slope: float) -> Floats:
    return np.asarray(_LEVELS * (8 + 4 * abs(slope)))


def calibration(
    sums: Mapping[str, Numbers], by_score: Numbers, ends: Floats, enough: Numbers
) -> tuple[dict[str, Metric], Root]:
    """Return the slope and the intercept, and the running sums at the ranks in `ends`.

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
    found = (
        Metric(slope.values, np.all(np.stack([enough, ~several, ~unknown, ~flat_slope]))),
        Metric(intercept.values, enough & ~flat_intercept),
    )
    return dict(zip(CALIBRATION, found, strict=True)), at_ends


def _roots(*equations: tuple[Numbers, Numbers], most_rise: float) -> list[Root]:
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
    roots = []
    for (low, _, start, change), rise, crossing in zip(steps, rises, crossings, strict=True):
        fraction = -low / rise
        roots.append(Root(start + fraction * change, crossing, rise, fraction))
    return roots


def _at(crossings: Numbers, curve: Numbers) -> tuple[Numbers, Numbers]:
    """Return the curve's value at the start of the marked step, and its change in that step."""
    curve = reused(curve)
    start, end = ((crossings * part).sum(axis=-1) for part in (curve[..., :-1], curve[..., 1:]))
    return start, end - start
