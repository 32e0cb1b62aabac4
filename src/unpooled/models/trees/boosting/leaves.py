"""The values of boosted leaves.

An exact leaf is a linear equation in its rows' labels, and a hundred trees give enough of them. So
the disclosure check rounds a leaf's sum of gradients to about four of its standard deviations. No
single row reaches half of that step. The value follows from the rounded sum, and the step itself is
not opened.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.trees.boosting.splitting import RIDGE
from unpooled.models.trees.openings import LEAVES
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.ratios import ratio_figure
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.floating import Floating
from unpooled.mpc.fractions import wide_quotient
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import BITS, Step, Sums, is_checked, jointly
from unpooled.protocols.party import Party
from unpooled.stats.numbers import Numbers

_ABOUT = "gradients in each leaf"
_SQUARED_STEP = 32  # variances; the power of two below its root is 2.8 to 5.7 standard deviations
_DIGITS = 3  # binary ones; more would show the curvature, and so count the leaf's rows


def coarse_quotient(total: Secret, variance: Secret, divisor: Secret) -> Floating:
    """Round a sum to about four times the root of its variance, and then divide it."""
    steps, exponent = Floating.plain(total).in_steps(_SQUARED_STEP * variance)
    return wide_quotient(steps, divisor).shifted(exponent)


class LeafSums(NamedTuple):
    """Sums over the rows of each leaf. Only the disclosure check needs the last two."""

    derivatives: Numbers  # the gradients, and the curvatures
    variances: Numbers = None  # of the sum of gradients
    rows: Numbers = None


class NewtonSteps(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        descent = -sums["derivatives"][0]
        curvature = sums["derivatives"][1] + RIDGE + sums.get("penalty", 0.0)
        if "variances" not in sums:
            return Findings.of(ratio_figure(LEAVES, descent, curvature, exact=False))
        steps = coarse_quotient(descent, sums["variances"], curvature)
        return Findings.of(Figure(LEAVES, steps, _DIGITS))


async def newton_steps(
    party: Party[TreeStudy], sums: LeafSums, penalty: Mapping[str, Input]
) -> Floats:
    """Return each leaf's Newton step."""
    terms = {"derivatives": Input(sums.derivatives, BITS)}
    if is_checked(party):
        terms["variances"] = Input(sums.variances, 2 * BITS)
    behind = dict.fromkeys(terms, Groups(sums.rows))
    return await jointly(party, NewtonSteps(), {**terms, **penalty}, np.ndarray, _ABOUT, behind)
