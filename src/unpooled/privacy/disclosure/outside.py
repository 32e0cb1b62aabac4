"""What each party could learn of the others, once it has taken its own rows off a result.

A party's outside rows are those that it does not hold. Every function here takes secrets whose
first axis has an entry for each party, and judges them from all parties' points of view at once.
So a party that pads its own table gains nothing. With `min_count` 1 nothing is ever judged unsafe.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.mpc.functions import any_of
from unpooled.mpc.secret import Secret, stack


def outside(terms: Secret) -> Secret:
    """Return, for each party, the sum of the other parties' terms.

    A single entry stands for a table whose columns are split, in which every row is outside.
    """
    return terms if len(terms) == 1 else terms.sum(axis=0)[np.newaxis] - terms


def outside_sizes(sizes: Sequence[int]) -> Indices:
    """Return each party's number of outside rows, from the sizes that the computing roles know."""
    return np.array(sizes) if len(sizes) == 1 else sum(sizes) - np.array(sizes)


def is_thin(counts: Secret, min_count: int) -> Secret:
    """Return 1 where some party has from 1 to `min_count` - 1 outside rows."""
    others = outside(counts)
    under = stack([others - min_count, others - 1]) < 0
    return any_of(under[0] - under[1])


def is_short(counts: Secret, least: int | Floats) -> Secret:
    """Return 1 where some party has under `least` outside rows, so that none and few look alike."""
    return any_of(outside(counts) < least)


def coarse_count(count: int, min_count: int) -> int:
    """Return what a party's own count adds to a total that must be rounded.

    A total is rounded when at most one party has `min_count`. Only that party then counts, so the
    total says nothing of the few others, however it has chosen its own count.
    """
    return math.ceil(count / min_count) * min_count if count >= min_count else 0


class SafeCounts(NamedTuple):
    totals: Secret
    is_rounded: Secret


def safe_counts(counts: Secret, coarse: Secret, min_count: int) -> SafeCounts:
    """Add up the parties' counts if each has enough outside, and else their `coarse_count`s."""
    totals = counts.sum(axis=0)
    is_rounded = is_short(counts, min_count * (min_count > 1))
    return SafeCounts(totals + is_rounded * (coarse.sum(axis=0) - totals), is_rounded)
