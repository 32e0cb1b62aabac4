"""Whether one value dominates a column among some party's outside rows.

The fourth powers of the deviations add up to at most the largest square times the sum of squares,
and to at least that square's own square. So their sum tells how large the largest is, and a party
can hand in sums alone.
"""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.functions import any_of
from unpooled.mpc.secret import Secret, stack
from unpooled.privacy.disclosure.outside import outside

DOMINANT_SHARE = 0.9  # of a sum of squares, or of a leverage, that one row may not exceed


class Distributions(NamedTuple):
    """Each party's values in each column. The first axis is the party's."""

    counts: Secret  # whole numbers
    # These two are in a unit that all parties share, in which all squares add up to under 2**22.
    means: Secret
    spreads: Secret  # without Bessel's correction
    shapes: Secret  # with a second axis for the two figures of `shape_of`


def shape_of(deviations: Floats, counts: Floats) -> Floats:
    """Return the skewness and the root of the kurtosis of each column.

    `deviations` are from the mean and in standard deviations, with 0 for a missing cell.
    """
    return shape_from(power_sums(deviations), counts)


def power_sums(deviations: Floats) -> Floats:
    """Return the sums of the third and of the fourth powers in each column."""
    squares = np.square(deviations)
    return np.array([(squares * power).sum(axis=0) for power in (deviations, squares)])


def shape_from(sums: Floats, counts: Floats) -> Floats:
    third, fourth = sums / np.maximum(counts, 1)
    return np.array([third, np.sqrt(fourth)])


def is_dominated(parts: Distributions, per_outside: Secret, least: Secret | float) -> Secret:
    """Return 1 for each column that one value dominates, from some party's point of view.

    That is always so if the value has over 90% of the most that one can have of the outside sum of
    squares, and hardly ever under 80%. `per_outside` is the reciprocal of each party's outside
    count, or anything finite where that is 0. A sum of squares under `least` is too small to see.
    """
    first, second, third, fourth = map(outside, _sums_about_zero(parts))
    factors = stack([first * per_outside, DOMINANT_SHARE * (1 - per_outside)]).as_factor()
    mean = factors[0]
    # The fourth powers are moved to that mean by Horner's rule.
    squares = second - (mean * first).rounded()
    inner = (factors * stack([3 * (second + squares), squares])).as_factor()
    outer = stack([mean, inner[1]]) * stack([inner[0] - 4 * third, inner[1]])
    fourth_powers, limit = fourth + outer[0], outer[1]
    tests = stack([limit - fourth_powers, least - squares]) < 0
    return any_of(tests[0] * tests[1])


def _sums_about_zero(parts: Distributions) -> list[Secret]:
    """Return each party's sums of the first four powers of its values."""
    counts, mean, spread, shapes = parts
    left = stack([mean, spread, spread, spread]).as_factor()
    products = (left * stack([mean, spread, shapes[:, 0], shapes[:, 1]])).as_factor()
    mean_square, variance, skew, tail = (products[k] for k in range(4))
    left = stack([mean, variance, spread, mean_square, mean])
    right = stack([mean_square + 3 * variance, skew, tail, mean_square + 6 * variance, skew])
    products = (left * right).as_factor()
    last = stack([products[2], products[4]]) * stack([products[2], 4 * variance])
    third, fourth = products[0] + products[1], products[3] + last[0] + last[1]
    sums = stack([mean, mean_square + variance, third, fourth]).rounded() * counts
    return [sums[k] for k in range(4)]
