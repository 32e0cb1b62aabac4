"""The values of boosted leaves, under the disclosure check.

An exact leaf is a linear equation in its rows' labels, and a hundred trees give enough of them. So
a leaf's sum of gradients is rounded to about four of its standard deviations. No single row reaches
half of that step. The value follows from the rounded sum, and the step itself is not opened.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.trees.boosting.splitting import RIDGE
from unpooled.models.trees.openings import LEAVES
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.floating import Floating
from unpooled.mpc.fractions import wide_quotient
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import BITS, Step, Sums, jointly
from unpooled.protocols.party import Party

ABOUT_LEAVES = "gradients in each leaf"
_SQUARED_STEP = 32  # variances; the power of two below its root is 2.8 to 5.7 standard deviations
_DIGITS = 3  # binary ones; more would show the curvature, and so count the leaf's rows


def coarse_quotient(total: Secret, variance: Secret, divisor: Secret) -> Floating:
    """Round a sum to about four times the root of its variance, and then divide it."""
    steps, exponent = Floating.plain(total).in_steps(_SQUARED_STEP * variance)
    return wide_quotient(steps, divisor).shifted(exponent)


class CoarseLeaves(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        slopes, curvatures = sums["derivatives"][0], sums["derivatives"][1]
        steps = coarse_quotient(-slopes, sums["variances"], curvatures + RIDGE)
        return Findings.of(Figure(LEAVES, steps, _DIGITS))


async def coarse_leaves(
    party: Party[TreeStudy], derivatives: Floats, variances: Floats, rows: Floats
) -> Floats:
    """Return each leaf's Newton step, from this party's sums of both derivatives in it."""
    terms = {"derivatives": Input(derivatives, BITS), "variances": Input(variances, 2 * BITS)}
    behind = dict.fromkeys(terms, Groups(rows))
    return await jointly(party, CoarseLeaves(), terms, np.ndarray, ABOUT_LEAVES, behind)
