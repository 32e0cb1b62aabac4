"""The pooled means and variances in secret, from each party's own.

Nobody knows the size of a column beforehand. So a party hands in its figures in every unit that
they fit, and the engine takes the smallest unit that fits all parties.
"""

from collections.abc import Mapping

import numpy as np

from unpooled.arrays import Indices
from unpooled.mpc.floating import Floating
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import PRODUCT_BITS, Secret, stack
from unpooled.mpc.shares import Input
from unpooled.stats.moments import Moments
from unpooled.stats.numbers import divisors, reused

MOMENT_INPUTS = ("count", "beyond", "mean", "variance")
_POWERS = np.arange(-60.0, 57, 4)[:, np.newaxis]  # of two, which serve as units
UNITS = 2.0**_POWERS
_MEAN_DIGITS, _VARIANCE_DIGITS = 36, 24  # binary ones, that are opened
_COUNT_DIGITS = 32  # a mantissa is raised by as many, so that it keeps its own over a count


def moment_inputs(local: Moments) -> dict[str, Input]:
    """Return what a party hands in of the moments of its own rows."""
    fits = np.hypot(local.mean, np.sqrt(local.variance)) <= UNITS
    return {
        "count": Input(local.present, 0),
        "beyond": Input(1.0 - fits, 0),
        "mean": Input(fits * local.mean / UNITS),
        "variance": Input(fits * local.variance / UNITS**2, PRODUCT_BITS),
    }


class PooledMoments:
    """The moments of some samples, each in the unit 2**`exponent` that all parties fit."""

    def __init__(self, inputs: Mapping[str, Secret], weights: Secret, *counts: Secret) -> None:
        """Pool the parties' figures, each weighted by its number of values.

        Each array has a first axis for the parties. The further `counts` are made ready to be
        divided by, in the same messages as the weights.
        """
        fits = inputs["beyond"].sum(axis=0) < 1
        self._chosen = np.concatenate([fits[:1], fits[1:] - fits[:-1]])
        self.exponent: Secret = (self._chosen * _POWERS).sum(axis=0)
        means, variances = (self.in_unit(inputs[name]) for name in ("mean", "variance"))
        self.parties = parties = Moments(reused(weights), means, variances)
        total = parties.present.sum(axis=0)
        self.rows, self.freedom, *self.counts = divisors(
            *(count.within(0, 2**_COUNT_DIGITS) for count in (total, total - 1, *counts))
        )
        mean = parties.deviations_from(0).sum(axis=0) / self.rows
        # The second quotient mends the error of the first.
        self.mean: Secret = mean + parties.deviations_from(mean).sum(axis=0) / self.rows
        self.squares: Secret = parties.squares_about(self.mean).sum(axis=0)

    def in_unit(self, figures: Secret) -> Secret:
        """Choose, from each party's figures in all `UNITS`, those in the common one."""
        chosen: Secret = self._chosen * figures
        return chosen.sum(axis=1)

    def exact(self) -> Floating:
        """Return a row of means and a row of sample variances, with all the digits that hold.

        Each sample must have two values or more.
        """
        squares, size = Floating.of(self.squares), len(self.mean)
        variance = Floating(
            squares.mantissa.scaled(_COUNT_DIGITS) / self.freedom,
            squares.exponent + 2 * self.exponent - _COUNT_DIGITS,
        )
        digits = np.repeat([_MEAN_DIGITS, _VARIANCE_DIGITS], size).astype(np.float64)
        joined = Floating.joined([Floating(self.mean, self.exponent), variance])
        return joined.significant(digits).at(np.arange(2 * size).reshape(2, -1))


def of_samples(inputs: Inputs, samples: Indices, *names: str) -> dict[str, Secret]:
    """Stack the parties' inputs of these names, for some of the samples along their last axis."""
    return {name: stack([party[name][..., samples] for party in inputs]) for name in names}
