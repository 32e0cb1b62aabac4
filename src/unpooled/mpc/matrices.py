"""Sums of squares, inverses and whitening of secret matrices.

Inverses and whitening are Newton-Schulz iterations, which need only products (Higham, Functions of
Matrices, 2008, chapters 6 and 7). Each step is scaled for the interval that the eigenvalues are
known to lie in (Pan and Schreiber, 1991; Chen and Chow, 2014), so their number rests on no secret.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unpooled.mpc import ring
from unpooled.mpc.arithmetic import newton_schulz
from unpooled.mpc.floating import HIGHEST, Exponent
from unpooled.mpc.secret import Secret, concatenate, stack

CHUNK_CELLS = 2**20
_FINE_BITS = 56  # of a matrix whose trace is under 1, so that tiny eigenvalues survive
_DAMPING_BITS = 48
_FACTOR_BITS, _STEP_BITS = 32, 8
_FLATTEST = 0.03  # keeps a step from folding the largest eigenvalue back to 0


class Inverse(NamedTuple):
    matrix: Secret
    shortfall: Secret  # the trace of I - inverse @ matrix: the relative error, but for rounding


class Whitening(NamedTuple):
    factor: Secret  # factor.T @ matrix @ factor + flat.T @ flat is the identity, or just under it
    flat: Secret  # about 1 in size along a direction that the matrix lacks, and else near 0


def chunks(rows: int, width: int) -> Iterator[slice]:
    step = max(CHUNK_CELLS // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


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
    table, width = table.as_factor(), table.shape[1]
    if weights is None:
        upper = table.T.times(table, ring.upper_matmul)
    else:
        weights, parts = weights.as_factor(), []
        for rows in chunks(*table.shape):
            weighted = table[rows].times(weights[rows])
            weighted = weighted if exact else weighted.rounded()
            parts.append(table[rows].T.times(weighted, ring.upper_matmul))
        upper = stack(parts).sum(axis=0)
    places = np.indices((width, width))
    return upper[places.min(axis=0), places.max(axis=0)]


def inverse(matrix: Secret, smallest: float, error: float) -> Inverse:
    """Invert a symmetric matrix, or a stack of them, with eigenvalues up to 1.

    Those under `smallest` are damped.
    """
    size = matrix.shape[-1]
    product, found = newton_schulz(matrix, np.eye(size), ring.matmul, smallest, error)
    return Inverse(found, size - diagonal(product).sum(axis=-1))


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
    factor = engine.constant(identity, _FACTOR_BITS)
    while low < 1 - 1e-2:
        root = max(math.sqrt(low), _FLATTEST)
        slope = round((3 / (1 + root + root**2)) ** 1.5 * 2 ** (_STEP_BITS - 1)) / 2**_STEP_BITS
        level = 1.5 * (2 * slope) ** (1 / 3)
        step = (level * identity - matrix.times(slope, bits=_STEP_BITS)).short(4)
        # As integers, so that both are multiplied and rounded in the messages of one.
        both = concatenate([matrix.scaled(_FINE_BITS), factor.scaled(_FACTOR_BITS)], axis=-2)
        both = both.times(step, ring.matmul).rounded(0)
        half = both[..., :width, :].scaled(-_FINE_BITS)
        factor = both[..., width:, :].scaled(-_FACTOR_BITS)
        matrix = step.mT.times(half, ring.matmul).rounded(_FINE_BITS)
        low = min(end * (level - slope * end) ** 2 for end in (low, 1.0))
    return Whitening(size.halved().divide(factor).rounded(), factor.scaled(-_DAMPING_BITS // 2))
