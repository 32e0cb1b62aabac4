"""Quotients of joint sums, such as the values of leaves, rounded so that they hide those sums."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.trees.openings import LEAVES
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.opened import Opening
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.joint import BITS, Step, Sums, jointly
from unpooled.protocols.party import Party
from unpooled.stats.numbers import Numbers, wide_quotient

_DIGITS = 8  # binary ones; more would show the counts behind a quotient


def ratio_figure(opening: Opening, above: Numbers, below: Numbers, exact: bool) -> Figure:
    """Return quotients that are to be opened. Only in the clear can they be `exact`."""
    is_exact = exact and isinstance(above, np.ndarray)
    return Figure(opening, wide_quotient(above, below), None if is_exact else _DIGITS)


class Ratios(Step, frozen=True, kw_only=True):
    """Finds the values of leaves. Each row of the sum `above` is divided by the sum `below`."""

    exact: bool = False

    def decide(self, sums: Sums) -> Findings:
        return Findings.of(ratio_figure(LEAVES, sums["above"], sums["below"], self.exact))


async def joint_ratios(
    party: Party[TreeStudy], above: Floats, below: Floats, about: str, exact: bool = False
) -> Floats:
    """Divide all parties' sum of `above` by their sum of `below`."""
    terms = {"above": Input(above, BITS), "below": Input(below, BITS)}
    return await jointly(party, Ratios(exact=exact), terms, np.ndarray, about)
