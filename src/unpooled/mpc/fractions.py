"""Fractions of sums, for decisions that weigh very many candidates and need every digit.

These cost less than NumPy's calls on secrets, because they test no range: each states its bounds,
and the caller must keep to them.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.arithmetic import reciprocal
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.secret import FRACTION_BITS, Secret

_INVERSE_BITS = 68  # so that the inverse of 2**32 keeps its precision
_PRECISE_BITS = 60  # a product of two such numbers fits the ring, if it is at most 16 in size


def inverse(x: Secret) -> Secret:
    """Invert numbers from 0 to 2**32. The result is finite for 0."""
    if not x.shape:
        return inverse(x.reshape(1))[0]
    exponent = Exponent.of(x := x.unbounded.rounded(), -32, 28, step=4)
    sixteenths = reciprocal(exponent.divide(x).scaled(-4), 1 / 16).rounded(36)
    return exponent.divide(sixteenths.scaled(-4)).as_factor(_INVERSE_BITS)


def times_inverse(part: Secret, inverted: Secret) -> Secret:
    """Multiply by what `inverse` gave. The product must be under 2**17 in size."""
    return part.rounded().times(inverted).rounded()


def wide_quotient(dividend: Secret, divisor: Secret) -> Floating:
    """Divide by a number from 0 up, and keep the precision of a quotient of any size."""
    split = Floating.of(divisor)
    quotient = dividend.rounded() * reciprocal(split.mantissa.scaled(-1), 0.5)
    return Floating(quotient, -1 - split.exponent)


def precise(x: Secret) -> Secret:
    """Round a number of at most 4 in size no more than a `precise_product` needs."""
    return x.rounded(_PRECISE_BITS)


def precise_factor(x: Secret) -> Secret:
    """Prepare a number whose slices will be in several such products."""
    return x.as_factor(_PRECISE_BITS)


def precise_product(left: Secret, right: Secret | Floats) -> Secret:
    """Multiply numbers of at most 4 in size, with as many digits as the ring can hold."""
    if isinstance(right, np.ndarray):
        return left.rounded(2 * _PRECISE_BITS - FRACTION_BITS).times(right)
    return precise(left).times(precise(right))
