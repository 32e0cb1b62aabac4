"""Leverage: how nearly some mix of a set of vectors singles out one row.

A row's leverage in a subspace is the squared length of its unit vector's projection on it. It is 1
exactly when the subspace holds a vector that is zero on every other row.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Features, Flags, Floats, Indices

CROWD = 5  # this many identical rows are a pattern, and no longer anyone's own row
_NOISE = 1e-13  # a smaller share of a vector is lost in the rounding of the sum that it weights
_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Twins:
    """Rows grouped by identical features. To isolate a group is to isolate each row in it."""

    group: Indices
    sizes: Indices

    @classmethod
    def of(cls, features: Features) -> "Twins":
        _, group, sizes = np.unique(_hashes(features), return_inverse=True, return_counts=True)
        if len(sizes) == len(group):
            group = np.arange(len(group))
        return cls(group, sizes)

    @property
    def personal(self) -> Flags:
        """For each group, whether it is small enough to need protection."""
        return self.sizes < CROWD

    def merge(self, row_weights: Floats) -> Floats:
        if len(self.sizes) == len(self.group):
            return row_weights.copy()
        return np.bincount(self.group, row_weights, len(self.sizes)).astype(np.float64)


class Span:
    """An orthonormal basis that grows, and each group's leverage in it."""

    def __init__(self, length: int) -> None:
        self._basis = np.empty((16, length))
        self._rank = 0
        self.leverage = np.zeros(length)

    def add(self, vector: Floats) -> None:
        basis, size = self._basis[: self._rank], np.linalg.norm(vector)
        if self._rank == len(vector):
            return
        for _ in range(2):  # Gram-Schmidt must run twice to stay orthogonal in floating point
            vector = vector - (basis @ vector) @ basis
            if (rest := np.linalg.norm(vector)) <= _NOISE * size:
                return
        if self._rank == len(self._basis):
            self._basis = np.empty((2 * self._rank, len(vector)))
            self._basis[: self._rank] = basis
        self._basis[self._rank] = vector / rest
        self.leverage += self._basis[self._rank] ** 2
        self._rank += 1


def used_columns(features: Features) -> Indices:
    """The columns that can tell rows apart."""
    if isinstance(features, np.ndarray):
        return np.flatnonzero(features.min(axis=0) < features.max(axis=0))
    return np.flatnonzero(np.bincount(features.indices[features.data != 0]))


def hat_leverage(features: Features) -> Floats:
    """Each row's leverage in the span of the columns and a constant: the hat matrix's diagonal."""
    count, used = features.shape[0], used_columns(features)
    if not len(used):
        return np.full(count, 1 / count)
    dense = isinstance(features, np.ndarray)
    table = features if len(used) == features.shape[1] else features[:, used]
    mean = np.asarray(table.mean(axis=0)).ravel()
    step = max(1, _BLOCK_CELLS // len(used))
    blocks = [slice(start, start + step) for start in range(0, count, step)]
    if dense:
        gram = sum((centred := table[block] - mean).T @ centred for block in blocks)
        scale = np.sqrt(np.diag(gram))
    else:
        gram = (table.T @ table).toarray()
        scale = np.sqrt(np.diag(gram))
        gram -= count * np.outer(mean, mean)
    scale = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    kept = values > 1e-12 * max(values[-1], 1.0)
    whitening = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, np.newaxis]
    leverage = np.empty(count)
    for block in blocks:
        rows = table[block]
        white = (rows - mean) @ whitening if dense else rows @ whitening - mean @ whitening
        leverage[block] = np.einsum("ij,ij->i", white, white) + 1 / count
    return leverage


def weighted_leverage(table: Floats) -> Floats:
    """Each row's leverage in the span of exactly these columns."""
    norms = np.linalg.norm(table, axis=0)
    left, sizes, _ = np.linalg.svd(table / np.where(norms > 0, norms, 1.0), full_matrices=False)
    return np.asarray(np.sum(left[:, sizes > 1e-10 * sizes[0]] ** 2, axis=1))


def _hashes(features: Features) -> NDArray[np.uint64]:
    """64 bits for each row. Integer arithmetic gives equal rows equal bits, as BLAS would not."""
    salts = np.random.default_rng(0).integers(2**63, size=features.shape[1], dtype=np.uint64)
    salts |= np.uint64(1)
    if isinstance(features, np.ndarray):
        step = max(1, 65_536 // max(features.shape[1], 1))
        starts = range(0, len(features), step)
        return np.concatenate([_stirred(features[i : i + step]) @ salts for i in starts])
    running = np.zeros(len(features.data) + 1, np.uint64)
    np.cumsum(_stirred(features.data) * salts[features.indices], out=running[1:])
    return np.asarray(np.diff(running[features.indptr]), np.uint64)


def _stirred(values: Floats) -> NDArray[np.uint64]:
    bits: NDArray[np.uint64] = (values + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    bits ^= bits >> np.uint64(33)
    bits *= np.uint64(0xFF51AFD7ED558CCD)
    bits ^= bits >> np.uint64(33)
    return bits
