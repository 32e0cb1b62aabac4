"""Entropies of secret shares from 0 to 1, in bits, with no comparison and no logarithm.

By Frullani's integral, a logarithm is a sum of the powers x, x**2, x**4, x**8 and so on.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc import ring
from unpooled.mpc.secret import Secret, stack

_COEFFICIENT_BITS = 24
_MOST_POWER = 2  # even of a share that rounding has taken 1e-4 past its range


def entropy_term(share: Secret) -> Secret:
    """Return -share * log2(share), to within 5e-5."""
    return _series(1 - share.rounded(), _term_of_rest, squarings=12)


def binary_entropy(share: Secret) -> Secret:
    """Return the entropy of a choice between this share and the rest, to within 3e-5."""
    skew = 1 - 2 * share.rounded()
    return _series(skew * skew, _entropy_of_skew, squarings=10)


def _series(x: Secret, function: Callable[[Floats], Floats], squarings: int) -> Secret:
    """Evaluate a function on the range from 0 to 1 that ends like (1 - x) log(1 - x)."""
    powers = [x.as_factor()]
    while len(powers) < squarings:
        powers.append((powers[-1].short(_MOST_POWER) ** 2).as_factor())
    powers += [powers[-1] * powers[-1], powers[0] * powers[1]]
    first, *weights = _coefficients(function, squarings)
    flat = stack(powers).reshape(len(powers), -1).T
    total = flat.times(np.array([weights]).T, ring.matmul, _COEFFICIENT_BITS) + first
    found: Secret = (total.reshape(*x.shape).rounded() * (1 - powers[0])).rounded()
    return found


@cache
def _coefficients(function: Callable[[Floats], Floats], squarings: int) -> list[float]:
    """Fit the series by least squares, and round it so that every machine has the same."""
    gaps = np.append(np.geomspace(2.0**-22, 0.02, 1500), np.linspace(0.02, 1, 1000))
    degrees = np.array([0, *2 ** np.arange(squarings + 1), 3])
    basis = (1 - gaps[:, np.newaxis]) ** degrees * gaps[:, np.newaxis]
    fitted = np.ldexp(np.linalg.lstsq(basis, function(1 - gaps))[0], _COEFFICIENT_BITS)
    return list(map(float, np.ldexp(np.rint(fitted), -_COEFFICIENT_BITS)))


def plain_entropy_term(share: Floats) -> Floats:
    """Return -share * log2(share) of floats, which is 0 for a share of 0."""
    return np.asarray(-share * np.log2(np.maximum(share, 1e-300)))


def _term_of_rest(rest: Floats) -> Floats:
    return plain_entropy_term(1 - rest)


def _entropy_of_skew(squared_skew: Floats) -> Floats:
    share = (1 - np.sqrt(squared_skew)) / 2
    return plain_entropy_term(share) + plain_entropy_term(1 - share)
