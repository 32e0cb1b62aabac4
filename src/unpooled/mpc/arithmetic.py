"""Functions of secrets, built from products and comparisons.

Each step that waits for another costs a round trip, so comparisons and products go in batches.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from unpooled.arrays import Floats
from unpooled.mpc import ring
from unpooled.mpc.secret import PRODUCT_BITS, Operand, Secret, concatenate, stack, together

FLAT = 24  # beyond this, exp(-x) is under 4e-11
STEEP = 14  # and beyond this, exp(x) is over a million
FAR = 2**20  # the size of an exponential's argument that a product may rely on
_DEGREE = 8
_MOST_POWER = 16  # of a polynomial's variable, even if x strays by more than the interval's width
_SCALE_BITS = 5
_VARIABLE_BITS = 42  # of a polynomial, so that one scaled by a quarter needs no rounding
_AGREED_STEPS = 2**32  # to a unit, in a coefficient
_COEFFICIENT_BITS = 22  # of the two highest powers, which are not rounded before they are added up


class Logistic(NamedTuple):
    # Within 1e-7, and within a millionth of its distance from 0 or 1; beyond FLAT, just 0 or 1.
    probability: Secret
    softplus: Secret  # log(1 + exp(x)), within 1e-7


class Exponential(NamedTuple):
    value: Secret  # within 1e-7 of itself; below -FLAT, 0 to within 1e-16
    beyond: Secret  # 1 where the argument was out of range


def select(flag: Secret, chosen: Operand, otherwise: Secret) -> Secret:
    return otherwise + flag * (chosen - otherwise)


def all_of(flags: Secret) -> Secret:
    """Return 1 where all flags along the first axis are 1, and else 0."""
    while len(flags) > 1:
        half = len(flags) // 2
        flags = concatenate([flags[:half] * flags[half : 2 * half], flags[2 * half :]])
    return flags[0]


def negative(*values: Secret) -> list[Secret]:
    """Return 1 where each array is below 0, comparing them all in one batch."""
    unscaled = (value.scaled(value.bits) for value in values)
    return together(lambda flat: flat < 0, *unscaled)


def ramps(*values: Secret, rough: bool = False) -> Secret:
    """Return max(0, value) for each array, stacked. A `rough` one may be 2**-16 too low."""
    stacked = stack(values)
    return (1 - (stacked.roughly_negative() if rough else stacked < 0)) * stacked


def clipped(x: Secret, high: Operand, bits: int | None = None, finer: int = 0) -> Secret:
    """Clip x to the range from 0 to `high`, by rough comparisons that are `finer` by some bits.

    With `bits`, x is rounded to them meanwhile, which takes no turn.
    """
    below, not_above = _split(stack([x, x - high]).scaled(finer).roughly_negative())
    return (not_above - below) * x.rounded(bits or x.bits) + (1 - not_above) * high


def magnitude(x: Secret) -> Secret:
    return (1 - 2 * (x < 0)) * x


def largest(x: Secret) -> Secret:
    """Return the maximum along the first axis, to within a few times 2**-16."""
    while len(x) > 1:
        half = len(x) // 2
        left, right = x[:half], x[half : 2 * half]
        x = concatenate([right + ramps(left - right, rough=True)[0], x[2 * half :]])
    return x[0]


def nearest(x: Secret) -> Secret:
    """Round to the nearest integer. Unlike `Secret.rounded`, this is the same in every run."""
    guess = (x + 0.5).rounded(0)
    return guess - (guess > x + 0.5)


def approximate(
    x: Secret, low: float, high: float, *functions: Callable[[Floats], Floats]
) -> Secret:
    """Evaluate each function's Chebyshev interpolant on an interval. Values must be below 2**20.

    The terms above the fourth power share it as a factor (Paterson and Stockmeyer, 1973).
    """
    table = np.array([_coefficients(function, low, high) for function in functions])
    first = (x.unbounded - (low + high) / 2).scaled(-_width_bits(low, high)).reshape(1, x.size)
    first = first.as_factor(_VARIABLE_BITS).short(_MOST_POWER)
    second = first.times(first).as_factor().short(_MOST_POWER)
    third, fourth = second.times(first), second.times(second)
    lower = concatenate([first, second])
    upper = concatenate([third, fourth]).T.times(table[:, 7:].T, ring.matmul, _COEFFICIENT_BITS).T
    upper += _combined(table[:, 5:7], lower)
    fourth = fourth.as_factor().short(_MOST_POWER)
    series = _combined(table[:, 1:5], concatenate([lower, third.rounded(), fourth])) + table[:, :1]
    return (series + upper.rounded().times(fourth)).reshape(len(functions), *x.shape)


def _combined(coefficients: Floats, rows: Secret) -> Secret:
    return rows.T.times(coefficients.T, ring.matmul, PRODUCT_BITS - _VARIABLE_BITS).T


def reciprocal(x: Secret, smallest: float) -> Secret:
    """Return 1 / x for an array from `smallest` to 1. The result is finite for 0.

    It is Newton's iteration on x times the result and on the result, with each step scaled for the
    interval that the former is known to lie in.
    """
    pair, low = stack([x.unbounded.rounded(), np.ones(x.shape)]), smallest
    while low < 1 - 1e-10:
        scale = math.floor(2**_SCALE_BITS * 2 / (1 + low) - 1e-9) / 2**_SCALE_BITS
        pair = pair.as_factor()
        square = pair.times(pair[0].short(4)).times(scale**2, bits=2 * _SCALE_BITS)
        pair = pair.times(2 * scale, bits=_SCALE_BITS) - square
        low = min(end * scale * (2 - end * scale) for end in (low, 1.0))
    return pair[1].rounded()


def decay(x: Secret) -> Secret:
    """Return exp(-x) for x from 0 to FLAT, to a relative error of 1e-7."""
    power = approximate(x, 0, FLAT, _sixteenth_root_of_decay)[0]
    for _ in range(4):
        power = power.as_factor().short(2) ** 2
    return power


def exponential(x: Secret, floor: float | None = None) -> Exponential:
    """Return exp(min(x, STEEP)), and flag each x that is above STEEP or below any `floor`."""
    tests = stack([x + FLAT, x - STEEP, *([] if floor is None else [x - floor])]).roughly_negative()
    below, not_above = tests[0], tests[1]
    kept, shortfall = _split(stack([not_above, below]).short(1) * stack([x - STEEP, x + FLAT]))
    power = approximate(kept + STEEP - shortfall, -FLAT, STEEP, _root_of_growth)[0]
    for _ in range(5):
        power = power * power
    # Even 4e-11 would count for a row with an extreme cell, by whose square it is multiplied.
    least = below.times(float(np.float32(math.exp(-FLAT))), bits=PRODUCT_BITS)
    return Exponential(power - least, 1 - not_above + tests[2:].sum(axis=0))


def logistic(x: Secret) -> Logistic:
    tests = stack([x + FLAT, x, x - FLAT]).roughly_negative()
    (far_below, below, not_far_above), parts = _split(tests), tests * x
    near_size = _near_sign(parts) + FLAT * (1 + far_below - not_far_above)
    odds = decay(near_size).as_factor()
    ratios = approximate(odds, 0, 1, _reciprocal_of_one_plus, _log1p_ratio)
    both = stack([(_near_sign(tests).short(1) * odds).as_factor(), odds])
    tail, excess = _split(ratios * both.short(2))
    return Logistic(1 - below - tail, x - parts[1] + excess)


def _near_sign(tests: Secret) -> Secret:
    """Turn the three tests of `logistic` into the sign of x within FLAT of 0, and 0 beyond."""
    flat = tests.reshape(3, tests.size // 3)
    return _combined(np.array([[1.0, -2.0, 1.0]]), flat).reshape(*tests.shape[1:])


def _split(stacked: Secret) -> Sequence[Secret]:
    return [stacked[k] for k in range(len(stacked))]


def _sixteenth_root_of_decay(x: Floats) -> Floats:
    return np.exp(-x / 16)


def _root_of_growth(x: Floats) -> Floats:
    return np.exp(x / 32)


def _reciprocal_of_one_plus(x: Floats) -> Floats:
    return 1 / (1 + x)


def _log1p_ratio(x: Floats) -> Floats:
    return np.asarray(np.log1p(x) / x)


def _width_bits(low: float, high: float) -> int:
    """Return the exponent of a power of two that covers an interval. Dividing by it is free."""
    return math.ceil(math.log2(high - low))


@cache
def _coefficients(function: Callable[[Floats], Floats], low: float, high: float) -> Floats:
    """Interpolate a function by a polynomial in a variable that stays within 1/2 of 0.

    Machines differ in the last bits of their exponentials and logarithms, and holders that multiply
    their shares by different numbers get nonsense. So the coefficients are rounded far above that.
    """
    series = Chebyshev.interpolate(function, _DEGREE, [low, high])
    exact = series.convert(domain=[low, high], kind=Polynomial, window=[-0.5, 0.5]).coef
    stretch = 2 ** _width_bits(low, high) / (high - low)  # a quotient is the same on all machines
    agreed = np.rint(exact * _AGREED_STEPS) / _AGREED_STEPS
    return np.asarray(agreed * np.cumprod([1, *[stretch] * _DEGREE]))
