"""Brings numbers of any size from several parties to one secret unit, which is a power of two.

Each party divides a column by a unit of its own, and hands in that unit's ratio to every possible
common one. The engine picks the largest party's unit, with one comparison and one product.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input

_EXPONENTS = np.arange(-64.0, 65.0)


class CommonUnit(NamedTuple):
    exponents: Secret  # of each column's unit
    factors: Secret  # for each party and column, from the party's unit to the common one


def local_units(sizes: Floats) -> tuple[Floats, dict[str, Input]]:
    """Return for each size, of up to 2**64, a unit that is no smaller; and what to hand in."""
    exponents = np.ceil(np.log2(np.maximum(sizes, 2.0 ** _EXPONENTS[0])))
    excess = exponents - _EXPONENTS[:, np.newaxis]
    ratios = np.where(excess > 0, 0.0, 2.0**excess)
    return 2.0**exponents, {"exceeds": Input(1.0 * (excess > 0), 0), "ratios": Input(ratios)}


def common_unit(inputs: Sequence[Mapping[str, Secret]]) -> CommonUnit:
    """Find the unit of each column from every party's `local_units`."""
    exceeded = stack([party["exceeds"] for party in inputs]).sum(axis=0) > 0
    chosen = concatenate([1 - exceeded[:1], exceeded[:-1] - exceeded[1:]])
    factors = (stack([party["ratios"] for party in inputs]) * chosen).sum(axis=1)
    return CommonUnit(exceeded.sum(axis=0) + float(_EXPONENTS[0]), factors)
