"""The round times at which curves are opened if none are stated, and the rounding of medians."""

import math
from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.survival.openings import CURVE_TIMES
from unpooled.mpc.arithmetic import nearest
from unpooled.mpc.exit import decide
from unpooled.mpc.functions import all_of, any_of, cumsum
from unpooled.mpc.secret import ULP, Secret, concatenate, stack
from unpooled.mpc.sorting import sums_below
from unpooled.privacy.disclosure.curves import STEP_PARTS, FollowUp
from unpooled.stats.cross_validation import is_beaten

STEPS = np.array([float(f"{digit}e{power}") for power in range(-9, 13) for digit in (1, 2, 5)])
MOST_POINTS = 50
_FINER, _COARSER = 9, 4  # how many steps are tried on either side of the one that spans follow-up
_WORTH = (8, 10, 12, 14, 16, 18)  # of a point on each grid
_HALF = math.log(2) - 1e-6  # the cumulative hazard at the median, less what rounding can take off
_HAIR = 1e-7  # of a step, so that a time on the edge between two steps falls in the earlier


def spanning_step(follow_up: FollowUp) -> int:
    """Return the place of the finest step of which `MOST_POINTS` span nearly all of follow-up."""
    ends = MOST_POINTS * STEPS[_FINER : -_COARSER - 2]
    is_exceeded = any_of(follow_up.are_enough(follow_up.beyond(ends).exits), axis=1)
    return _FINER + int(decide(CURVE_TIMES, is_exceeded).sum())


def round_times(
    follow_up: FollowUp, spanning: int, other_times: Sequence[float]
) -> tuple[Floats, Flags]:
    """Return round times, and at which of them each group is shown.

    Of a few grids, the one is chosen in secret that shows the most groups, and then the most
    points. A point counts for more on a coarser grid, and where all groups have one.
    """
    steps, end = STEPS[spanning : spanning + _COARSER + 1], MOST_POINTS * STEPS[spanning]
    even = [multiples(np.arange(1, math.ceil(end / step - _HAIR) + 1), step) for step in steps]
    grids = [STEPS[spanning - _FINER : spanning + 6], *even]  # the first suits a very skewed time
    shown = follow_up.may_show(grids, other_times)
    groups, scores = shown[0].shape[1], []
    for flags, worth in zip(shown, _WORTH, strict=True):
        points = 2 * flags.sum() + groups * all_of(flags, axis=1).sum()
        scores.append(
            any_of(flags).sum() * (3 * groups * MOST_POINTS * max(_WORTH)) + worth * points
        )
    ranks = stack(scores) * len(grids) + np.arange(len(grids))
    best = int(decide(CURVE_TIMES, is_beaten(ranks)).argmin())
    return grids[best], decide(CURVE_TIMES, shown[best])


def multiples(counts: Floats, step: float) -> Floats:
    """Multiply as on paper, so that three tenths are the 0.3 that a table holds."""
    return np.array([float(f"{count * step:.12g}") for count in counts.tolist()])


def rounded_median(
    follow_up: FollowUp, spanning: int, times: Secret, hazards: Secret
) -> tuple[Secret, Secret]:
    """Return one group's median as a multiple of each of the `median_steps`, and flag one step.

    That is the finest, down to three digits, at which the median's step and its neighbours hold
    events enough. There is none if few rows are at risk at the median. `times` rise, and `hazards`
    is the group's cumulative hazard at each.
    """
    half, steps = times.engine.constant([_HALF]), median_steps(spanning)
    median = times[0] + sums_below(hazards[:-1], times[1:] - times[:-1], half)
    counts = nearest(concatenate([median / step for step in steps.tolist()]) - _HAIR)
    sides = -STEP_PARTS / 2, STEP_PARTS / 2
    edges = [counts * steps + (side + _HAIR) * steps for side in sides]
    beyond = follow_up.beyond(concatenate([*edges, median - 2 * ULP]))
    start, end, before = (
        beyond.at(part) for part in (slice(len(steps)), slice(len(steps), -1), slice(-1, None))
    )
    is_founded = follow_up.are_enough(before.exits - before.entries)[0] & (hazards[-1:] >= half)
    is_safe = follow_up.hold_events(start, end)[:, 0] & (is_founded & (counts < 1000))
    return counts, is_safe & (cumsum(is_safe) < 2)


def median_steps(spanning: int) -> Floats:
    return STEPS[spanning - _FINER : spanning + _COARSER + 1]
