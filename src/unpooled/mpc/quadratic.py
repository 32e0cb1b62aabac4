"""The quadratic form of a test statistic, for a secret vector and covariance of any size."""

from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.matrices import diagonal, inner, inverse
from unpooled.mpc.secret import Secret

_WIDEST = 40  # the exponent of the greatest trace or squared length, and minus that of the least
_SMALLEST, _ERROR = 2.0**-28, 1e-4  # the least eigenvalue that is inverted, and how closely


def quadratic_form(vector: Secret, matrix: Secret) -> Floating:
    """Return vector.T @ inverse(matrix) @ vector. Both are first scaled to a size near 1."""
    vector, matrix = vector.unbounded.rounded().reshape(-1, 1), matrix.unbounded.rounded()
    length = Exponent.of(inner(vector, vector), -_WIDEST, _WIDEST, step=2).halved()
    size = Exponent.of(2 * diagonal(matrix).sum(), -_WIDEST, _WIDEST)
    inverted = inverse(size.divide(matrix).rounded(), _SMALLEST, _ERROR).matrix
    direction = length.divide(vector).as_factor()
    return Floating(inner(direction, inverted @ direction).rounded(), 2 * length.value - size.value)
