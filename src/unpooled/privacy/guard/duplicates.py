"""Rows grouped by identical features. To isolate a group is to isolate each row in it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Features, Flags, Floats, Indices
from unpooled.arrays.storage import Storage, storage_of

MIN_GROUP_SIZE = 5  # this many identical rows are a pattern, and no longer anyone's own row
_FIRST_COLUMNS = 3  # a few measurements often tell all rows apart

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class DuplicateGroups:
    """Groups of identical rows. A vector over groups is 0 except at each group's first row."""

    rows: int
    storage: Storage
    group: Indices | None  # each row's; None if every row is alone

    @classmethod
    def of(cls, features: Features) -> "DuplicateGroups":
        (rows, width), storage = features.shape, storage_of(features)
        glance = isinstance(features, np.ndarray) and width > 2 * _FIRST_COLUMNS
        if glance and not len(_repeated(_hashes(features, _FIRST_COLUMNS))):
            return cls(rows, storage, None)
        hashes = _hashes(features, width)
        if not len(keys := _repeated(hashes)):
            return cls(rows, storage, None)
        group, first = storage.array(rows, np.intp), np.full(len(keys), rows)
        for chunk in storage.chunks(rows, 8):
            indices = np.arange(chunk.start, chunk.stop)
            places = np.searchsorted(keys, hashes[chunk]).clip(max=len(keys) - 1)
            shared = keys[places] == hashes[chunk]
            np.minimum.at(first, places[shared], indices[shared])
            group[chunk] = np.where(shared, first[places], indices)
        return cls(rows, storage, group)

    def merge(self, row_weights: Floats) -> Floats:
        """Sum the rows' weights within each group. The result must not be changed."""
        if self.group is None:
            return row_weights
        merged = self.storage.array(self.rows)
        for chunk in self.storage.chunks(self.rows, 2):
            np.add.at(merged, self.group[chunk], row_weights[chunk])
        return merged

    def sizes(self) -> Floats:
        ones = self.storage.array(self.rows)
        for chunk in self.storage.chunks(self.rows):
            ones[chunk] = 1.0
        return self.merge(ones)

    def personal(self, sizes: Floats) -> Flags:
        """Flag the groups that are small enough to need protection."""
        flags = np.empty(self.rows, bool)
        for chunk in self.storage.chunks(self.rows):
            flags[chunk] = (sizes[chunk] > 0) & (sizes[chunk] < MIN_GROUP_SIZE)
        return flags

    def spread(self, groups: Flags) -> Flags:
        """Flag the rows that are in these groups."""
        if self.group is None:
            return groups
        return np.concatenate(
            [groups[self.group[chunk]] for chunk in self.storage.chunks(self.rows)]
        )


def _repeated(hashes: Hashes) -> Hashes:
    storage, ordered = storage_of(hashes), np.empty_like(hashes)
    for chunk in storage.chunks(len(hashes)):
        ordered[chunk] = hashes[chunk]
    ordered.sort()
    again = ordered[1:] == ordered[:-1]
    again[1:] &= ~again[:-1].copy()
    return np.asarray(ordered[1:][again])


def _hashes(features: Features, columns: int) -> Hashes:
    """Hash each row to 64 bits, in integers: BLAS might give equal rows different bits."""
    salts = np.random.default_rng(0).integers(2**63, size=columns, dtype=np.uint64)
    salts |= np.uint64(1)
    if isinstance(features, np.ndarray):
        storage = storage_of(features)
        hashes = storage.array(len(features), np.uint64)
        for chunk in storage.chunks(len(features), max(features.shape[1], 32 * columns)):
            part = features[chunk, :columns]
            # NumPy is slow along a short axis.
            hashes[chunk] = (
                salts @ _stirred(part.T.copy()) if columns < 8 else _stirred(part) @ salts
            )
        return hashes
    running = np.zeros(len(features.data) + 1, np.uint64)
    np.cumsum(_stirred(features.data) * salts[features.indices], out=running[1:])
    return np.asarray(np.diff(running[features.indptr]), np.uint64)


def _stirred(values: Floats) -> Hashes:
    bits: Hashes = (values + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    bits ^= bits >> np.uint64(33)
    bits *= np.uint64(0xFF51AFD7ED558CCD)
    bits ^= bits >> np.uint64(33)
    return bits
