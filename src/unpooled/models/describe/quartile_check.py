"""The disclosure check of quartiles.

A party that pads its table can move a quartile to any rank of the others' values, such as their
largest, and can read off its own values how many of theirs lie beyond. So the quartiles of a sample
are shown only if, for every party,

- `min_count` outside rows lie in each tail, and as many from the first quartile to the third;
- its own rows beyond a quartile leave room for `min_count` more. Otherwise, with tied values, it
  could make the quartile turn on whether a single row lies beyond the tie.

Each tail must also hold 2 * `min_count` - 1 rows in all; see `powers_exceeded`. No other party can
move the quartiles of one site's own rows, so those need only be rows enough.
"""

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.describe.openings import SUPPRESSION
from unpooled.models.describe.suppression import is_positive
from unpooled.mpc.exit import decide
from unpooled.mpc.secret import stack, together
from unpooled.privacy.disclosure.outside import outside
from unpooled.stats.numbers import Numbers, reused, short

# Of the twelve ranks between which the quartiles are interpolated: the lowest of the first
# quartile, the lowest and the highest of the median, and the highest of the third quartile.
RANKS = np.array([0, 4, 7, 11])
POWERS_OF_TEN = 10.0 ** np.arange(-18, 17)


def judge_quartiles(
    below: Numbers, zooms: Numbers, passed: Numbers, of_one_party: Flags, min_count: int
) -> tuple[Flags, Flags]:
    """Decide for each window whether its quartiles are hidden, and whether they must be coarse.

    They are coarse if under twice `min_count` outside rows lie between the median and a quartile,
    since a fine step would then hold a single value. `below` has each party's counts on each of a
    window's grids, `zooms` chooses the grid, and `passed` flags its edges below each of `RANKS`.
    """
    before, through = _counts_at_ranks(below, zooms, passed)
    sizes = below[:, :, 0, -1].T
    stretches = [
        through[..., 0],
        sizes - before[..., 3],
        through[..., 3] - before[..., 0],
        through[..., 2] - before[..., 0],
        through[..., 3] - before[..., 1],
    ]
    least = np.array([1, 1, 1, 2, 2])[:, np.newaxis] * min_count
    beyond = np.stack([before[..., 0], sizes - through[..., 3]], 1)
    short, thin, crowded = together(
        is_positive,
        least - outside(stack(stretches, 1)),
        _least_tail(min_count) - stack(stretches[:2], 1).sum(axis=0),
        4 * (beyond + min_count) - sizes.sum(axis=0),
    )
    short, owner = short.sum(axis=0), 1 * of_one_party
    faults = np.concatenate([short[:3], thin, crowded.sum(axis=0)]).sum(axis=0) * (1 - owner)
    hidden, is_sparse = is_positive(np.stack([faults, short[3:].sum(axis=0) - 2 * owner]))
    hidden, is_sparse = decide(SUPPRESSION, np.stack([hidden, is_sparse * (1 - hidden)]))
    return hidden, is_sparse


def weights_beyond_powers(ordered: Floats, min_count: int) -> Floats:
    """Count a party's sorted values whose size exceeds each of `POWERS_OF_TEN`.

    A count of `min_count` or more stands as a whole tail, so nobody can add a few to reach that.
    """
    within = ordered.searchsorted(POWERS_OF_TEN, "right") - ordered.searchsorted(-POWERS_OF_TEN)
    counts = len(ordered) - within
    return np.where(counts < min_count, counts, _least_tail(min_count)).astype(np.float64)


def powers_exceeded(weights: Numbers, min_count: int) -> Numbers:
    """Count the powers of ten that a whole tail of values exceeds, from all parties' weights.

    Any quartiles that may be shown lie within the next power. So it can bound the search where the
    mean and spread are hidden, and no extreme value has a part in it.
    """
    return is_positive(weights + 1 - _least_tail(min_count)).sum(axis=0)


def _least_tail(min_count: int) -> int:
    return 2 * min_count - 1


def _counts_at_ranks(below: Numbers, zooms: Numbers, passed: Numbers) -> Numbers:
    """Count each party's values before each rank's step of the grid, and then to that step's end.

    Each of the two arrays is by party, window and rank.
    """
    windows, parties, grids, _ = below.shape
    bins = np.concatenate([below[..., :1], np.diff(below)], -1)
    flat, passed = reused(bins.reshape(windows, parties * grids, -1)), short(reused(passed), 1)
    before, beyond_first = (
        np.stack([part[k] @ passed[k].T for k in range(windows)])
        for part in (flat[..., :-1], flat[..., 1:])
    )
    nested = np.stack([before, beyond_first + flat[..., :1]]).reshape(
        2, windows, parties, grids, -1
    )
    changes = zooms[:, np.newaxis, :, np.newaxis] * np.diff(nested, axis=3)
    return np.swapaxes(nested[:, :, :, 0] + changes.sum(axis=3), 1, 2)
