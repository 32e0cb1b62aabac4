"""The pooled means and variances in secret, from each party's own.

Nobody knows the size of a column beforehand. So a party hands in its figures in every unit that
they fit, and the engine takes the smallest unit that fits all parties.
"""

from collections.abc import Mapping

import numpy as np

from unpooled.mpc.floating import Floating
from unpooled.mpc.secret import PRODUCT_BITS, Secret
from unpooled.mpc.shares import Input
from unpooled.stats.moments import Moments
from unpooled.stats.numbers import divisors, reused

MOMENT_INPUTS = ("count", "beyond", "mean", "variance")
_POWERS = np.arange(-60.0, 57, 4)[:, np.newaxis]  # of two, which serve as units
_MEAN_DIGITS, _VARIANCE_DIGITS = 36, 24  # binary ones, that are opened
_COUNT_DIGITS = 32  # a mantissa is raised by as many, so that it keeps its own over a count


def moment_inputs(local: Moments) -> dict[str, Input]:
    """Return what a party hands in of the moments of its own rows."""
    units = 2.0**_POWERS
    fits = np.hypot(local.mean, np.sqrt(local.variance)) <= units
    return {
        "count": Input(local.present, 0),
        "beyond": Input(1.0 - fits, 0),
        "mean": Input(fits * local.mean / units),
        "variance": Input(fits * local.variance / units**2, PRODUCT_BITS),
    }


def pooled_moments(inputs: Mapping[str, Secret]) -> Floating:
    """Return a row of means and a row of sample variances, rounded and ready to be opened.

    Each input has a first axis for the parties. Each count must be 2 or more in all.
    """
    fits = inputs["beyond"].sum(axis=0) < 1
    chosen = np.concatenate([fits[:1], fits[1:] - fits[:-1]])
    exponent = (chosen * _POWERS).sum(axis=0)
    means, variances = ((chosen * inputs[name]).sum(axis=1) for name in ("mean", "variance"))
    parties = Moments(reused(inputs["count"]), means, variances)
    total = parties.present.sum(axis=0).within(2, 2**_COUNT_DIGITS)
    rows, freedom = divisors(total, total - 1)
    mean = parties.deviations_from(0).sum(axis=0) / rows
    mean += parties.deviations_from(mean).sum(axis=0) / rows  # this mends the quotient's error
    squares = Floating.of(parties.squares_about(mean).sum(axis=0))
    variance = Floating(
        squares.mantissa.scaled(_COUNT_DIGITS) / freedom,
        squares.exponent + 2 * exponent - _COUNT_DIGITS,
    )
    digits = np.repeat([_MEAN_DIGITS, _VARIANCE_DIGITS], len(mean)).astype(np.float64)
    rounded = Floating.joined([Floating(mean, exponent), variance]).significant(digits)
    return rounded.at(np.arange(len(digits)).reshape(2, -1))
