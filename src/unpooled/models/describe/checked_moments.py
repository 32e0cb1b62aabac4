"""The disclosure check of means and spreads: whether a value dominates, and their rounding.

A row's worth is the mean square of a party's outside rows about the pooled mean, for the party at
which that is greatest. Two to four rows' worth is lost in the sum of the values, and in the sum of
their squares. So a party cannot sharpen a mean by padding its table, with rows near or far. Rows
at a common value, such as the zeros of a rare count, add their squares but are not counted: they
would make a row's worth so small that both sums were exact.
"""

from collections.abc import Mapping

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.describe.moments import MOMENT_INPUTS, UNITS, PooledMoments
from unpooled.mpc.arithmetic import largest, nearest
from unpooled.mpc.floating import HIGHEST, Exponent
from unpooled.mpc.secret import FRACTION_BITS, PRODUCT_BITS, Secret, stack
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.dominance import Distributions, is_dominated, shape_of
from unpooled.privacy.disclosure.outside import outside
from unpooled.protocols.decisions.joint import whole
from unpooled.stats.moments import Moments

CHECK_INPUTS = (*MOMENT_INPUTS, "supports", "filled", "spread", "shape")
_SPREAD_BITS = 60
_SCALE = 9  # deviations are scaled until the root of all their squares is 2 to this power
_RAISED = 20  # binary places, which keep the digits of a quotient by a count's square
_STEPS = np.arange(-36.0, 23)  # the exponents to choose from


def shape_inputs(local: Moments, samples: list[Floats]) -> dict[str, Input]:
    """Return what a party hands in for the check, besides its `moment_inputs`."""
    spreads = np.sqrt(local.variance)
    shapes = [
        shape_of((values - mean) / (spread or np.inf), np.array(len(values)))
        for values, mean, spread in zip(samples, local.mean, spreads, strict=True)
    ]
    scaled = spreads / UNITS
    is_held = (scaled >= 2.0**-FRACTION_BITS) & (scaled <= 1)  # as its variance is
    return {
        "filled": whole(local.present > 0),
        "spread": Input(is_held * scaled, _SPREAD_BITS),
        "shape": Input(np.reshape(shapes, (-1, 2)).T),
    }


def coarse_counts(present: Floats, sizes: Floats, min_count: int) -> Floats:
    """Return a party's numbers of values, with its missing cells rounded down to `min_count`s.

    Where a number of values is hidden, these weigh the parties' means, so that neither a mean nor
    its step depends on a few missing cells. No weight is more than doubled.
    """
    few = (sizes - present) % min_count
    return np.asarray(present + few * (few <= present))


class CheckedMoments:
    def __init__(self, inputs: Mapping[str, Secret], weights: Secret) -> None:
        """Pool the parties' figures by these weights. Each array's first axis is the party's."""
        self._counts, self._shapes = inputs["count"], inputs["shape"]
        apart_from_mode = inputs["supports"][:, -1]
        pooled = PooledMoments(inputs, weights, outside(self._counts), outside(apart_from_mode))
        self._pooled, (self._outside_rows, self._outside_apart) = pooled, pooled.counts
        squares = pooled.squares.rounded(PRODUCT_BITS)
        self._root = Exponent.of(squares, -PRODUCT_BITS, 32, step=2).halved()
        deviations = (pooled.parties.mean - pooled.mean) * inputs["filled"]
        figures = stack([deviations, pooled.in_unit(inputs["spread"])])
        self._figures = self._root.divide(figures).scaled(_SCALE).as_factor()

    def dominated(self) -> Secret:
        """Return 1 for each sample that one value dominates, from some party's point of view."""
        parts = Distributions(self._counts, self._figures[0], self._figures[1], self._shapes)
        # What lies under a millionth of all squares is lost in the rounding.
        return is_dominated(parts, (1 / self._outside_rows).unbounded, least=1.0)

    def rounded(self) -> Secret:
        """Return the means and the variances in whole steps, and then the steps' exponents."""
        pooled, scale = self._pooled, self._root.value - _SCALE
        mean_squares = (self._figures * self._figures).sum(axis=0).rounded()
        variance = (pooled.parties.present * mean_squares).sum(axis=0) / pooled.freedom
        worth = largest(outside(self._counts * mean_squares) / self._outside_apart)
        of_variance = 4 * worth / pooled.rows
        of_squared_mean = of_variance.scaled(_RAISED - 2) / pooled.rows
        found = Exponent.of(stack([of_squared_mean, of_variance]), -FRACTION_BITS, HIGHEST)
        halves = found.look_up((found.candidates + 4 - _RAISED) // 2)

        # The mean is in the parties' common unit, and the variance on the scale of the deviations.
        wanted = stack([halves[0] + scale, found.value[1]])
        steps = Exponent(wanted[..., np.newaxis] > _STEPS[:-1], _STEPS)
        digits = nearest(steps.divide(stack([pooled.mean, variance])))
        units = stack([pooled.exponent, 2 * (pooled.exponent + scale)])
        return stack([digits, steps.value + units])
