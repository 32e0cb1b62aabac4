"""Keeping a few outside rows out of the sums from which a decision is taken.

A group of rows, such as a leaf, is **short** if it has under 2k rows when no party is counted for
more than k. A group that is not short has k outside rows for every party. In one that is, at most
one party has k rows, and only that party's rows count. So it cannot tell a few others from none.

This is the rule of `disclosure.outside.safe_counts`, slightly stricter for groups of under 2k
rows. It costs one comparison however many parties there are, so it can be put to every candidate
for a split. Whether a group is short stays secret.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.secret import Secret, together
from unpooled.mpc.shares import Input
from unpooled.stats.numbers import Numbers, below_zero

UNCUT = 2.0**32  # more rows than any group has
_ROW_BITS, _MARGIN = 30, 1e-6  # a row that lacks a value can be in a group in part
_SURPLUS, _IF_SHORT = " surplus", " if short"
_RIGHT_SURPLUS, _IF_RIGHT_SHORT = " surplus on the right", " if short on the right"


class Groups(NamedTuple):
    """How many of this party's rows are behind each of its sums. It broadcasts against them."""

    rows: Numbers


class Cuts(NamedTuple):
    """Says that each of this party's sums is over the left side of a group that is cut in two.

    The few rows on a short side count as being on the other, so the sides still add up to the
    group. `right_rows` of `UNCUT` mark a sum that is over a whole group.
    """

    left_rows: Numbers
    right_rows: Numbers
    right: Numbers  # the same sums over the right side


def corrections(
    terms: Mapping[str, Input], behind: Mapping[str, Groups | Cuts], min_count: int, leads: bool
) -> dict[str, Input]:
    """Return what a party hands in beside its `terms`, so that `without_few` can correct them."""

    def surplus(rows: Floats) -> Input:
        return Input(np.minimum(rows, min_count) - 2.0 * min_count * leads, _ROW_BITS)

    found = {}
    for name, rows in behind.items():
        values, bits = terms[name]
        is_few = rows[0] < min_count - _MARGIN / 2
        change = -values * is_few
        if isinstance(rows, Cuts):
            strays = rows.right * (rows.right_rows < min_count - _MARGIN / 2)
            change = change + strays * ~is_few
            found[name + _RIGHT_SURPLUS] = surplus(rows.right_rows)
            found[name + _IF_RIGHT_SHORT] = Input(strays, bits)
        found[name + _SURPLUS], found[name + _IF_SHORT] = surplus(rows[0]), Input(change, bits)
    return found


def outside_corrections(
    sums: Mapping[str, Secret], behind: Mapping[str, Groups | Cuts], min_count: int
) -> dict[str, Secret]:
    """Do as `corrections` does where every row is outside, so that a group of under k is short."""
    found: dict[str, Secret] = {}
    for name, rows in behind.items():
        found |= {name + _SURPLUS: rows[0] - min_count, name + _IF_SHORT: -sums[name]}
        if isinstance(rows, Cuts):
            found[name + _RIGHT_SURPLUS] = rows.right_rows - min_count
            found[name + _IF_RIGHT_SHORT] = rows.right
    return found


def without_few(sums: Mapping[str, Secret]) -> dict[str, Secret]:
    """Apply the corrections that came with these joint sums, in one batch of comparisons."""
    tests = [name for name in sums if name.endswith((_SURPLUS, _RIGHT_SURPLUS))]
    if not tests:
        return dict(sums)
    flags = together(lambda surplus: below_zero(surplus + _MARGIN), *map(sums.__getitem__, tests))
    short = dict(zip(tests, flags, strict=True))
    names = [name for name in sums if name + _SURPLUS in short]
    changes = [sums[name] for name in sums if name.endswith((_IF_SHORT, _IF_RIGHT_SHORT))]
    flags[0].engine.prepare([*flags, *changes])
    corrected = dict(sums)
    for name in names:
        on_left = short[name + _SURPLUS]
        corrected[name] += on_left * sums[name + _IF_SHORT]
        if (on_right := short.get(name + _RIGHT_SURPLUS)) is not None:
            corrected[name] += (on_right - on_left * on_right) * sums[name + _IF_RIGHT_SHORT]
    return corrected
