"""The quadratic form of a test statistic, for a secret vector and covariance of any size."""

from typing import NamedTuple

from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.matrices import diagonal, inner, inverse
from unpooled.mpc.secret import Secret

_WIDEST = 40  # the exponent of the greatest trace, and minus that of the least
_HEADROOM_BITS = 12  # so that numbers up to 2**32 can be squared
_SMALLEST, _ERROR = 2.0**-28, 1e-4  # the least eigenvalue that is inverted, and how closely
_MOST_SHORTFALL = 5e-3


class QuadraticForm(NamedTuple):
    value: Floating
    is_singular: Secret  # 1 if the matrix has no inverse to speak of, so that the value is too low


def normalised(values: Secret) -> tuple[Secret, Secret]:
    """Divide by a power of two, so that the sum of squares is near 1. Also return its exponent."""
    values = values.unbounded.rounded()
    small = values.scaled(-_HEADROOM_BITS)
    length = Exponent.of(inner(small, small), -_WIDEST - 2 * _HEADROOM_BITS, _WIDEST, step=2)
    length = Exponent(length.reaches, length.candidates / 2 + _HEADROOM_BITS)
    return length.divide(values).as_factor(), length.value


def quadratic_form(vector: Secret, matrix: Secret) -> QuadraticForm:
    """Return vector.T @ inverse(matrix) @ vector, for a matrix that is a covariance."""
    (direction, length), matrix = normalised(vector.reshape(-1, 1)), matrix.unbounded.rounded()
    size = Exponent.of(2 * diagonal(matrix).sum(), -_WIDEST, _WIDEST)
    smallest = _SMALLEST if len(matrix) > 1 else 0.25
    inverted, shortfall = inverse(size.divide(matrix).rounded(), smallest, _ERROR)
    value = inner(direction, inverted @ direction).rounded()
    return QuadraticForm(Floating(value, 2 * length - size.value), shortfall > _MOST_SHORTFALL)
