"""Quotients of joint sums, such as the values of leaves, rounded so that they hide those sums."""

from typing import ClassVar

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.trees.openings import LEAVES
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.opened import Opening
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.joint import BITS, Step, Sums, jointly
from unpooled.protocols.party import Party
from unpooled.stats.numbers import Numbers, wide_quotient

DIGITS = 8  # binary ones; more would show the counts behind a quotient
_ALL_DIGITS = 64  # more than a float has
_LONGEST_STEP = 4  # in rows, to which the disclosure check rounds a share


def ratio_figure(opening: Opening, above: Numbers, below: Numbers, exact: bool) -> Figure:
    """Return quotients that are to be opened. Only in the clear can they be `exact`."""
    if exact and isinstance(above, np.ndarray):
        return Figure(opening, wide_quotient(above, below), _ALL_DIGITS)
    return Figure(opening, wide_quotient(above, below), DIGITS)


def share_figure(opening: Opening, shares: Secret, per_row: Secret, min_count: int) -> Figure:
    """Return shares that are to be opened in steps of two to four rows, so that they count none.

    `per_row` is one row's share. No share of `min_count` rows is rounded to 0.
    """
    step = (min(min_count, _LONGEST_STEP) * per_row).rounded()
    return Figure(opening, shares, squared_step=step * step)


class Ratios(Step, frozen=True, kw_only=True):
    """Finds the values of leaves. Each row of the sum `above` is divided by the sum `below`."""

    opening: ClassVar[Opening] = LEAVES
    exact: bool = False

    def decide(self, sums: Sums) -> Findings:
        return Findings.of(ratio_figure(self.opening, sums["above"], sums["below"], self.exact))


async def joint_ratios(
    party: Party[TreeStudy], step: Ratios, above: Numbers, below: Numbers, about: str
) -> Floats:
    """Divide all parties' sum of `above` by their sum of `below`."""
    terms = {"above": Input(above, BITS), "below": Input(below, BITS)}
    return await jointly(party, step, terms, np.ndarray, about)
