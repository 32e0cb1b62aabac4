"""Means and variances in secret, from each party's own (Chan, Golub and LeVeque, 1979).

Nobody knows the size of a column beforehand. So a party hands in its figures in every unit that
they fit, and the engine takes the smallest unit that fits all parties.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.floating import Floating
from unpooled.mpc.secret import PRODUCT_BITS, Secret, concatenate
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.arithmetic import SecureArithmetic

_POWERS = np.arange(-60.0, 57, 4)
_MEAN_BITS, _VARIANCE_BITS = 36, 24


def own_moments(values: Floats) -> Floats:
    """Of each column: its count, mean, summed squared deviations and largest size."""
    count = (~np.isnan(values)).sum(axis=0)
    mean = np.nansum(values, axis=0) / np.maximum(count, 1)
    largest = np.fmax.reduce(np.abs(values), axis=0, initial=0.0)
    return np.array([count, mean, np.nansum((values - mean) ** 2, axis=0), largest])


def moment_inputs(moments: Floats) -> dict[str, Input]:
    """`moments` are by kind as in `own_moments`, and then flat."""
    count, mean, squares, largest = moments
    units = 2.0 ** _POWERS[:, np.newaxis]
    fits = largest <= units
    return {
        "count": Input(count, 0),
        "beyond": Input(1.0 - fits, 0),
        "mean": Input(fits * mean / units),
        "squares": Input(fits * squares / units**2, PRODUCT_BITS),
    }


def open_moments(arithmetic: SecureArithmetic, parts: dict[str, Secret]) -> Floats:
    """The means and the variances. Each part is by party, and each count is 2 or more in all."""
    counts, fits = parts["count"], arithmetic.below(parts["beyond"].sum(axis=0) - 0.5)
    chosen = concatenate([fits[:1], fits[1:] - fits[:-1]])
    exponent = (chosen * _POWERS[:, np.newaxis]).sum(axis=0)
    means, squares = (chosen * parts["mean"]).sum(axis=1), parts["squares"].sum(axis=0)
    inverses = arithmetic.inverse(counts.sum(axis=0) - np.array([[0], [1]]))
    mean = 0 * means[0]
    for _ in range(2):  # the second time mends the error of the inverse
        mean += arithmetic.share((counts * (means - mean)).sum(axis=0), inverses[0])
    apart = (means - mean).as_factor()
    total = Floating.of((chosen * squares).sum(axis=0) + (counts * (apart * apart)).sum(axis=0))
    variance = Floating(total.mantissa.times(inverses[1]), total.exponent + 2 * exponent)
    bits = np.repeat([_MEAN_BITS, _VARIANCE_BITS], len(mean)).astype(np.float64)
    figures = Floating.joined([Floating(mean, exponent), variance]).significant(bits)
    return figures.open("baseline table").reshape(2, -1)
