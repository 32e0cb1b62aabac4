"""Entropies of secret shares from 0 to 1, in bits, with no comparison and no logarithm.

By Frullani's integral, a logarithm is a sum of the powers x, x**2, x**4, x**8 and so on.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.secret import Secret, stack

_SQUARINGS = 16  # the entropy of a share that is under 2**-16 is rough
_MOST_POWER = 60  # even of a share that rounding has taken 1e-4 past its range


def entropy_term(share: Secret) -> Secret:
    """Return -share * log2(share)."""
    return _series(1 - share, _term_of_rest)


def binary_entropy(share: Secret) -> Secret:
    """Return the entropy of a choice between this share and the rest."""
    skew = 1 - 2 * share
    return _series(skew * skew, _entropy_of_skew)


def _series(x: Secret, function: Callable[[Floats], Floats]) -> Secret:
    """Evaluate a function on the range from 0 to 1 that ends like (1 - x) log(1 - x)."""
    powers = [x.as_factor()]
    while len(powers) < _SQUARINGS:
        powers.append((powers[-1].short(_MOST_POWER) ** 2).as_factor())
    powers += [(powers[-1] * powers[-1]).rounded(), (powers[0] * powers[1]).rounded()]
    first, *weights = _coefficients(function)
    flat = stack(powers).reshape(len(powers), -1)
    total = (np.array([weights]) @ flat).reshape(*x.shape).rounded() + first
    found: Secret = (total - total * powers[0]).rounded()
    return found


@cache
def _coefficients(function: Callable[[Floats], Floats]) -> list[float]:
    """Fit the series by least squares, and round it so that every machine has the same."""
    gaps = np.append(np.geomspace(2.0**-22, 0.02, 1500), np.linspace(0.02, 1, 1000))
    degrees = np.array([0, *2 ** np.arange(_SQUARINGS + 1), 3])
    weights = gaps / np.maximum(gaps, 2.0 ** (5 - _SQUARINGS))
    basis = (1 - gaps[:, np.newaxis]) ** degrees * weights[:, np.newaxis]
    fitted = np.linalg.lstsq(basis, function(1 - gaps) / gaps * weights)[0]
    return list(map(float, np.rint(fitted * 2**24) / 2**24))


def plain_entropy_term(share: Floats) -> Floats:
    """Return -share * log2(share) of floats, which is 0 for a share of 0."""
    return np.asarray(-share * np.log2(np.maximum(share, 1e-300)))


def _term_of_rest(rest: Floats) -> Floats:
    return plain_entropy_term(1 - rest)


def _entropy_of_skew(squared_skew: Floats) -> Floats:
    share = (1 - np.sqrt(squared_skew)) / 2
    return plain_entropy_term(share) + plain_entropy_term(1 - share)
