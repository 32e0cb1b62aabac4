"""What a decision needs beyond NumPy's operators, in the clear and on secrets.

A step is written once against `Arithmetic`, and so takes the same decisions at either level.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.mpc.arithmetic import approximate, nearest, reciprocal
from unpooled.mpc.engine import Engine
from unpooled.mpc.floating import Exponent, Floating, inverse_sqrt, log
from unpooled.mpc.secret import Secret, concatenate, stack

Numbers: TypeAlias = Any  # a NumPy array, or a `Secret`

SIGNIFICANT_BITS = 8  # of a leaf's value; more would show the counts behind it
_SQUARINGS = 16  # the entropy of a share that is under 2**-16 is rough


class Arithmetic:
    """On sums that the first party has in the clear."""

    def constant(self, whole: Indices) -> Numbers:
        return whole.astype(np.float64)

    def join(self, parts: Sequence[Numbers], axis: int = 0) -> Numbers:
        return np.concatenate(parts, axis)

    def stack(self, parts: Sequence[Numbers]) -> Numbers:
        return self.join([part[np.newaxis] for part in parts])

    def below(self, x: Numbers) -> Numbers:
        """1 where x < 0, for sizes up to 2**34. From 0 up to 4e-9 it may be either."""
        return (x < 0).astype(np.float64)

    def inverse(self, x: Numbers) -> Numbers:
        """Of x from 0 to 2**32, for `share`. It is finite for 0."""
        return 1 / np.maximum(x, 2.0**-32)

    def share(self, part: Numbers, inverse: Numbers) -> Numbers:
        """A part over its whole, of which `inverse` is the inverse."""
        return part * inverse

    def entropy_term(self, share: Numbers) -> Numbers:
        """-share * log2(share)."""
        return -share * np.log2(np.maximum(share, 1e-300))

    def binary_entropy(self, share: Numbers) -> Numbers:
        return self.entropy_term(share) + self.entropy_term(1 - share)

    def log2(self, count: Numbers) -> Numbers:
        """From 1 to 255."""
        return np.log2(count)

    def sqrt(self, x: Numbers) -> Numbers:
        return np.sqrt(x)

    def smooth(self, function: Callable[[Floats], Floats], share: Numbers) -> Numbers:
        """A smooth function on the range from 0 to 1."""
        return function(share)

    def decide(self, name: str, flags: Numbers) -> Flags:
        """Open zeros and ones to all who compute."""
        return np.asarray(flags > 0.5)

    def nearest(self, x: Numbers) -> Numbers:
        return np.floor(x + 0.5)

    def open(self, name: str, values: Numbers) -> Floats:
        """To the leader alone."""
        return np.asarray(values)

    def tell(self, name: str, whole: Numbers) -> Indices:
        """Open integers from 0 to 2**32 to all who compute."""
        return np.asarray(np.rint(whole), np.intp)

    def ratios(self, name: str, above: Numbers, below: Numbers, exact: bool = False) -> Floats:
        """Open quotients to the leader, rounded. Only in the clear can they be `exact`."""
        quotients = np.asarray(above / np.where(below > 0, below, 1.0))
        if exact:
            return quotients
        mantissas, exponents = np.frexp(quotients)
        digits = np.floor(np.ldexp(np.abs(mantissas), SIGNIFICANT_BITS) + 0.5)
        return np.asarray(np.ldexp(np.sign(mantissas) * digits, exponents - SIGNIFICANT_BITS))


class SecureArithmetic(Arithmetic):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def constant(self, whole: Indices) -> Secret:
        return self.engine.constant(whole, 0)

    def join(self, parts: Sequence[Secret], axis: int = 0) -> Secret:
        return concatenate(parts, axis)

    def below(self, x: Secret) -> Secret:
        return x.scaled(12).roughly_negative()

    def inverse(self, x: Secret) -> Secret:
        """With 68 fraction bits, so that the inverse of a large number keeps its precision."""
        if not x.shape:
            return self.inverse(x.reshape(1))[0]
        exponent = Exponent.of(x := x.rounded(), -32, 28, step=4)
        sixteenths = reciprocal(exponent.divide(x).scaled(-4), 1 / 16).rounded(36)
        return exponent.divide(sixteenths.scaled(-4)).as_factor(68)

    def share(self, part: Secret, inverse: Secret) -> Secret:
        return part.rounded().times(inverse).rounded()

    def entropy_term(self, share: Secret) -> Secret:
        return _series(1 - share, _entropy_term)

    def binary_entropy(self, share: Secret) -> Secret:
        skew = 1 - 2 * share
        return _series(skew * skew, _binary_entropy)

    def log2(self, count: Secret) -> Secret:
        return log(count, 0, 7) / math.log(2)

    def sqrt(self, x: Secret) -> Secret:
        return x * inverse_sqrt(x).fixed

    def smooth(self, function: Callable[[Floats], Floats], share: Secret) -> Secret:
        """A polynomial for each quarter of the range."""
        ends = np.linspace(0, 1, 5)
        reached = 1 - self.below(share - ends[1:-1, np.newaxis])
        within = (4 * share - reached.sum(axis=0)).rounded()
        pieces = approximate(within, 0, 1, *(_quarter(function, k) for k in range(4)))
        return pieces[0] + (reached * (pieces[1:] - pieces[:-1])).sum(axis=0)

    def decide(self, name: str, flags: Secret) -> Flags:
        return self.engine.decide(name, flags)

    def nearest(self, x: Secret) -> Secret:
        return nearest(x)

    def open(self, name: str, values: Secret) -> Floats:
        return self.engine.open(name, values)

    def tell(self, name: str, whole: Secret) -> Indices:
        """The leader sees them first, and passes their bits on."""
        places = 2 ** np.arange(32)
        seen = np.rint(self.engine.open(name, whole)).astype(np.int64)
        bits = self.engine.constant(seen[..., np.newaxis] // places % 2, 0)
        return np.asarray(self.engine.decide(name, bits) @ places, np.intp)

    def ratios(self, name: str, above: Secret, below: Secret, exact: bool = False) -> Floats:
        divisor = Floating.of(below)
        quotients = above.rounded() * reciprocal(divisor.mantissa.scaled(-1), 0.5)
        wide = Floating(quotients, -1 - divisor.exponent)
        return wide.significant(np.array(SIGNIFICANT_BITS)).open(name)


def _series(x: Secret, function: Callable[[Floats], Floats]) -> Secret:
    """A function on the range from 0 to 1 that ends like (1 - x) log(1 - x), with no comparison.

    By Frullani's integral, a logarithm is a sum of the powers x, x**2, x**4, x**8 and so on.
    """
    powers = [x.as_factor()]
    while len(powers) < _SQUARINGS:
        powers.append((powers[-1] * powers[-1]).as_factor())
    powers += [(powers[-1] * powers[-1]).rounded(), (powers[0] * powers[1]).rounded()]
    first, *weights = _coefficients(function)
    flat = stack(powers).reshape(len(powers), -1)
    total = (np.array([weights]) @ flat).reshape(*x.shape).rounded() + first
    found: Secret = (total - total * powers[0]).rounded()
    return found


@cache
def _coefficients(function: Callable[[Floats], Floats]) -> list[float]:
    """By least squares, and rounded so that every role has the same on any machine."""
    gaps = np.append(np.geomspace(2.0**-22, 0.02, 1500), np.linspace(0.02, 1, 1000))
    degrees = np.array([0, *2 ** np.arange(_SQUARINGS + 1), 3])
    weights = gaps / np.maximum(gaps, 2.0 ** (5 - _SQUARINGS))
    basis = (1 - gaps[:, np.newaxis]) ** degrees * weights[:, np.newaxis]
    fitted = np.linalg.lstsq(basis, function(1 - gaps) / gaps * weights)[0]
    return list(map(float, np.rint(fitted * 2**24) / 2**24))


def _entropy_term(rest: Floats) -> Floats:
    return np.asarray(Arithmetic().entropy_term(1 - rest))


def _binary_entropy(squared_skew: Floats) -> Floats:
    return np.asarray(Arithmetic().binary_entropy((1 - np.sqrt(squared_skew)) / 2))


@cache
def _quarter(function: Callable[[Floats], Floats], place: int) -> Callable[[Floats], Floats]:
    return lambda within: function((place + within) / 4)
