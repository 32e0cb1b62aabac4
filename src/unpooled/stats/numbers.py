"""What statistical code needs beyond NumPy's calls, for floats and for secrets alike."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc import arithmetic, entropy, fractions, functions, matrices
from unpooled.mpc.piecewise import piecewise
from unpooled.mpc.secret import Secret

Numbers: TypeAlias = Any  # a NumPy array or a number, or a `Secret`


def short(x: Numbers, size: float) -> Numbers:
    """Note a proven bound on a factor's size, which makes two parties' products cheaper."""
    return x.short(size) if isinstance(x, Secret) else x


def reused(x: Numbers) -> Numbers:
    """Say that x or its slices will be in several products, which share work on a secret."""
    return x.as_factor() if isinstance(x, Secret) else x


def within(x: Numbers, low: float, high: float) -> Numbers:
    """Say what follows from the mathematics: that x lies in this range."""
    return x.within(low, high) if isinstance(x, Secret) else x


def negative(*values: Numbers) -> list[Numbers]:
    """Tell where each is below 0. Secrets are compared in the messages of one."""
    if any(isinstance(value, Secret) for value in values):
        return arithmetic.negative(*(value.unbounded for value in values))
    return [np.less(value, 0) for value in values]


def divisors(*values: Numbers, least: float = 1.0) -> list[Numbers]:
    """Prepare several arrays to be divided by with `/`, in one batch of messages.

    Each value must be 0, or else `least` or more; that is not tested. Dividing 0 by 0 gives 0.
    """
    if any(isinstance(value, Secret) for value in values):
        return functions.divisors(values, least)
    return [np.where(value > 0, value, 1.0) for value in values]


def departures(x: Numbers) -> Numbers:
    """Count the values that have left their range since the last call, in the work that gave x."""
    count = functions.departures(x.engine) if isinstance(x, Secret) else None
    return 0 if count is None else count


def inner(left: Numbers, right: Numbers) -> Numbers:
    """Add up the elementwise products."""
    return matrices.inner(left, right) if isinstance(left, Secret) else np.vdot(left, right)


def gram(table: Numbers, weights: Numbers | None = None) -> Numbers:
    """Return table.T @ (weights * table), where `weights` is a column."""
    if isinstance(table, Secret):
        return matrices.gram(table, weights)
    return table.T @ (table if weights is None else weights * table)


def logistic(x: Numbers) -> tuple[Numbers, Numbers]:
    """Return 1 / (1 + exp(-x)) and log(1 + exp(x)), both precise where they are near 0."""
    if isinstance(x, Secret):
        return functions.logistic(x)
    odds = np.exp(-np.abs(x))
    return np.where(x < 0, odds, 1.0) / (1.0 + odds), np.log1p(odds) + np.maximum(x, 0.0)


def softmax(scores: Numbers) -> tuple[Numbers, Numbers]:
    """Return the probabilities of the classes along the first axis, and minus their logarithms."""
    if isinstance(scores, Secret):
        return functions.softmax(scores.unbounded)
    behind = scores.max(axis=0) - scores
    odds = np.exp(-behind)
    total = odds.sum(axis=0)
    return odds / total, behind + np.log(total)


def divisor(x: Numbers) -> Numbers:
    """Prepare one sum of positive terms to be divided by with `/`.

    Unlike `divisors`, this allows no 0, and tests that a secret is from 2**-20 to 1e12.
    """
    return x.checked(2.0**-20, 1e12) if isinstance(x, Secret) else x.clip(min=1e-100)


def smooth(
    edges: Sequence[float],
) -> Callable[[Callable[[Floats], Sequence[Floats]]], Callable[[Numbers], Sequence[Numbers]]]:
    """Let a function of floats, which returns several arrays, take secrets too.

    Between two neighbouring `edges` it must be close to a polynomial of degree 8.
    """

    def extend(function: Callable[[Floats], Sequence[Floats]]) -> Any:
        @wraps(function)
        def extended(x: Numbers) -> Sequence[Numbers]:
            if isinstance(x, Secret):
                return piecewise(function, tuple(edges), x)
            return function(np.asarray(x, np.float64))

        return extended

    return extend


def below_zero(x: Numbers) -> Numbers:
    """Return 1 where x < 0 and else 0, for sizes up to 2**34, at half the cost of `<` on a secret.

    From 0 up to 4e-9 a secret may give either, so compare with a margin.
    """
    if isinstance(x, Secret):
        return x.unbounded.scaled(12).roughly_negative()
    return (x < 0).astype(np.float64)


def inverse(x: Numbers) -> Numbers:
    """Invert numbers from 0 to 2**32 for `times_inverse`. The result is finite for 0.

    Unlike the result of `divisors`, an inverse can be indexed, and then costs one product for each
    quotient. No range is tested.
    """
    return fractions.inverse(x) if isinstance(x, Secret) else 1 / np.maximum(x, 2.0**-32)


def times_inverse(part: Numbers, inverted: Numbers) -> Numbers:
    """Divide a part by the whole that `inverse` has inverted."""
    return fractions.times_inverse(part, inverted) if isinstance(part, Secret) else part * inverted


def wide_quotient(dividend: Numbers, divisor: Numbers) -> Numbers:
    """Return quotients of any size, to be rounded and opened. Dividing 0 by 0 gives 0."""
    if isinstance(dividend, Secret):
        return fractions.wide_quotient(dividend, divisor)
    return dividend / np.where(divisor > 0, divisor, 1.0)


def entropy_term(share: Numbers) -> Numbers:
    """Return -share * log2(share), for a share from 0 to 1."""
    if isinstance(share, Secret):
        return entropy.entropy_term(share)
    return entropy.plain_entropy_term(share)


def binary_entropy(share: Numbers) -> Numbers:
    """Return the entropy, in bits, of a choice between this share and the rest."""
    if isinstance(share, Secret):
        return entropy.binary_entropy(share)
    return entropy_term(share) + entropy_term(1 - share)
