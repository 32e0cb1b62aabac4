"""Sums of squares, inverses and whitening of secret matrices.

Inverses and whitening are Newton-Schulz iterations, which need only products (Higham, Functions of
Matrices, 2008, chapters 6 and 7). Each step is scaled for the interval that the eigenvalues are
known to lie in (Pan and Schreiber, 1991; Chen and Chow, 2014), so their number rests on no secret.

Any matrix near the right step serves as well, since it is applied exactly. So a step has few bits,
which leaves its products so much room in the ring that they are rounded and masked in one turn.
"""

import math
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc import ring
from unpooled.mpc.floating import HIGHEST, Exponent
from unpooled.mpc.secret import FRACTION_BITS, SMALL_BITS, Secret
from unpooled.mpc.tall import summed

_FINE_BITS = 56  # of a matrix whose trace is under 1, so that tiny eigenvalues survive
_DAMPING_BITS = 48
_FACTOR_BITS, _SLOPE_BITS = 32, 4
_WHITENING_STEP_BITS, _LEAST_STEP_BITS = 15, 18  # before the slope's; the latter in an inverse
_STEEPEST = 3.875  # an inverse's slope, so that no step folds the largest eigenvalue back to 0
_FLATTEST = 0.03  # keeps a step from folding the largest eigenvalue back to 0


class Inverse(NamedTuple):
    matrix: Secret
    shortfall: Secret  # the trace of I - inverse @ matrix: the relative error, but for rounding


class Whitening(NamedTuple):
    factor: Secret  # factor.T @ matrix @ factor + flat.T @ flat is the identity, or just under it
    flat: Secret  # about 1 in size along a direction that the matrix lacks, and else near 0


def diagonal(matrix: Secret) -> Secret:
    return matrix[..., *np.diag_indices(matrix.shape[-1])]


def diagonal_matrix(values: Secret) -> Secret:
    return values.reshape(-1, 1) * np.eye(len(values))


def inner(left: Secret, right: Secret) -> Secret:
    """Sum the elementwise products, for which only one number is dealt."""
    if left is right:
        left = right = left.as_factor()
    return (left.reshape(1, -1) @ right.reshape(-1, 1))[0, 0]


def gram(table: Secret, weights: Secret | None = None, exact: bool = False) -> Secret:
    """Return table.T @ (weights * table). If `exact`, the weighted rows are not rounded."""
    weights = None if weights is None else weights.as_factor()

    def upper_triangle(rows: slice) -> Secret:
        part = weighted = table[rows].as_factor()
        if weights is not None:
            weighted = part.times(weights[rows])
            weighted = weighted if exact else weighted.rounded()
        return part.T.times(weighted, ring.upper_matmul)

    upper, width = summed(table.shape, upper_triangle), table.shape[1]
    places = np.indices((width, width))
    return upper[places.min(axis=0), places.max(axis=0)]


def inverse(matrix: Secret, smallest: float, error: float) -> Inverse:
    """Invert a symmetric matrix, or a stack of them, with eigenvalues up to 1.

    Those under `smallest` are damped.
    """
    size, low, growth = matrix.shape[-1], smallest, 1.0
    identity, spread = np.broadcast_to(np.eye(size), matrix.shape), _spread(matrix)
    # The matrix times the inverse so far, and that inverse, whose norm is at most `growth`.
    product, found = matrix.unbounded, matrix.engine.constant(identity)
    product_total = found_total = math.inf
    while low < 1 - error:
        slope = min(math.floor(2**_SLOPE_BITS * (2 / (1 + low)) ** 2) / 2**_SLOPE_BITS, _STEEPEST)
        level = _rounded_down(2 * math.sqrt(slope), _LEAST_STEP_BITS)
        low, growth = min(end * (level - slope * end) for end in (low, 1.0)), growth * level
        # The steps that follow magnify an error in this one, so it takes all the bits that fit.
        bits = SMALL_BITS - FRACTION_BITS - _SLOPE_BITS - math.ceil(math.log2(growth * spread))
        if bits < _LEAST_STEP_BITS or low > 1 - max(error, 2.0**-12):
            bits = FRACTION_BITS
        fine = product.rounded(total=product_total)
        coarse = fine if bits == FRACTION_BITS else product.rounded(bits, product_total)
        step = _step(level, slope, coarse)
        product = fine.times(step, ring.matmul)
        is_first = found_total == math.inf
        found = step if is_first else found.rounded(total=found_total).times(step, ring.matmul)
        product_total, found_total = spread, growth * spread
    return Inverse(found.rounded(), size - diagonal(product).sum(axis=-1).rounded())


def whitening(matrix: Secret) -> Whitening:
    """Whiten a positive semi-definite matrix, or a stack of them.

    Each is damped by 2**-48 to 2**-46 of its trace.
    """
    matrix, width = matrix.rounded(64), matrix.shape[-1]
    trace = diagonal(matrix).sum(axis=-1)[..., np.newaxis, np.newaxis]
    size, low = Exponent.of(4 * trace, -20, HIGHEST, step=2), 2.0**-_DAMPING_BITS
    engine, identity = matrix.engine, np.broadcast_to(np.eye(width), matrix.shape)
    matrix = size.divide(matrix).widened(_FINE_BITS).rounded(_FINE_BITS)
    matrix += engine.constant(low * identity, _FINE_BITS)
    factor, growth, spread = engine.constant(identity, _FACTOR_BITS), 1.0, _spread(matrix)
    matrix_total = factor_total = math.inf
    while low < 1 - 1e-2:
        root = max(math.sqrt(low), _FLATTEST)
        slope = _rounded_down((3 / (1 + root + root**2)) ** 1.5 / 2, _SLOPE_BITS)
        level = _rounded_down(1.5 * (2 * slope) ** (1 / 3), _WHITENING_STEP_BITS)
        low = min(end * (level - slope * end) ** 2 for end in (low, 1.0))
        # The last step is fine, so that it leaves no eigenvalue over 1.
        bits = _WHITENING_STEP_BITS if low < 1 - 1e-2 else FRACTION_BITS
        step = _step(level, slope, matrix.rounded(bits, matrix_total))
        factor = factor.rounded(_FACTOR_BITS, factor_total).times(step, ring.matmul)
        if low < 1 - 1e-2:
            half = matrix.rounded(_FINE_BITS, matrix_total).times(step, ring.matmul)
            matrix = step.mT.times(half.rounded(_FINE_BITS, spread), ring.matmul)
        growth = growth * level
        matrix_total, factor_total = spread, growth * spread
    factor = factor.rounded(_FACTOR_BITS)
    return Whitening(size.halved().divide(factor).rounded(), factor.scaled(-_DAMPING_BITS // 2))


def _step(level: float, slope: float, matrices: Secret) -> Secret:
    """Return level * identity - slope * matrix. The level must be on the matrix's grid."""
    scaled = matrices.times(slope, bits=_SLOPE_BITS)
    levels: Floats = np.ldexp(level, scaled.bits) * np.eye(matrices.shape[-1])
    return (-scaled.scaled(scaled.bits) + levels).scaled(-scaled.bits).short(4)


def _spread(matrices: Secret) -> float:
    """Bound the sum of the sizes of the entries of some matrices whose norm is about 1 at most."""
    return 1.01 * matrices.size / math.sqrt(max(matrices.shape[-1], 1))


def _rounded_down(value: float, bits: int) -> float:
    """Round a constant, on whose last bits machines may differ."""
    return math.ldexp(math.floor(math.ldexp(value, bits) + 1e-6), -bits)
