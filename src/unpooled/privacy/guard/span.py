"""The span of the weight vectors that a party has released, and whether it singles out a row.

Gram-Schmidt would read all the earlier vectors four times for each new one. Here they are stored
only nearly orthogonal, with the small triangle that makes them orthonormal. A sample of the rows
says how much of each to take out of a new vector, and one pass takes it out and finds what is left.
Each row's leverage is worked out only when a bound on the highest no longer settles the matter.
"""

import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.arrays.storage import MEMORY, Storage
from unpooled.arrays.threads import shared, without_blas_threads

_NOISE = 1e-13  # a smaller share of a vector is lost in the rounding of the sum that it weights
_SAMPLE_ROWS, _RUN = 2048, 8  # a run of rows shares a line of the cache
_MOST_SAMPLED = 96  # vectors; to fit more on the sample would cost more than a pass
_SLANT = 4.0  # the most that the stored vectors' squared slants add up to
_UPRIGHT = 1e-3  # a slant that is always allowed


class _Rest(NamedTuple):
    products: Floats  # with each stored vector, and with itself
    peak: float
    before: float  # its squared length before anything was taken out


class _Sample:
    """Some rows of the stored vectors, each of which is scaled to length 1 in full."""

    def __init__(self, stride: int) -> None:
        self._vectors = np.empty((_MOST_SAMPLED, _SAMPLE_ROWS))
        self._gram = 1e-9 / stride * np.eye(_MOST_SAMPLED)
        self._lengths: list[float] = []

    def add(self, values: Floats, length: float) -> None:
        if (rank := len(self._lengths)) < _MOST_SAMPLED:
            self._vectors[rank] = values / length
            self._lengths.append(length)
            self._gram[rank, : rank + 1] += self._vectors[: rank + 1] @ self._vectors[rank]
            self._gram[:rank, rank] = self._gram[rank, :rank]

    def shares_in(self, values: Floats) -> Floats:
        """Estimate how much of each stored vector is in this one. A poor guess costs a pass."""
        rank = len(self._lengths)
        products = self._vectors[:rank] @ values
        return np.asarray(np.linalg.solve(self._gram[:rank, :rank], products) / self._lengths)


class Span:
    def __init__(self, personal: Flags, storage: Storage) -> None:
        """Start with an empty span. `personal` marks the rows whose leverage matters."""
        self._personal, self._storage, self._length = personal, storage, len(personal)
        # Memory costs nothing until it is written to, and a file its full size.
        count = max(32, min(128, 2**26 // self._length)) if storage is MEMORY else 32
        self._vectors = storage.array((count, self._length))
        self._triangle = np.zeros((0, 0))  # times the stored vectors, an orthonormal basis
        self._leverage, self._counted = storage.array(self._length), 0
        self._bound = self._slant = 0.0
        self._stride = self._length // _SAMPLE_ROWS if self._length >= 4 * _SAMPLE_ROWS else 0
        self._sample = _Sample(self._stride) if self._stride else None

    def add(self, vector: Floats) -> None:
        rank = len(self._triangle)
        if rank == self._length:
            return
        self._make_room(rank)
        shares, size = np.zeros(rank), 0.0
        if self._sample and 0 < rank <= _MOST_SAMPLED:
            shares = self._sample.shares_in(self._sampled(vector))
        for _ in range(5):
            found = self._take_out(shares, vector)
            size, length = size or math.sqrt(found.before), math.sqrt(found.products[-1])
            if length <= _NOISE * size:
                return
            along = self._triangle @ found.products[:-1]
            slant = float(np.linalg.norm(along)) / length
            shares, vector = along @ self._triangle, self._vectors[rank]
            if slant <= _UPRIGHT or (self._stride and slant < 0.5 and self._slant < _SLANT):
                break
        rest = length * math.sqrt(1 - slant**2)
        self._slant += slant**2
        self._bound += ((found.peak + math.sqrt(self._bound) * slant * length) / rest) ** 2
        self._triangle = _bordered(self._triangle, np.append(-shares, 1.0) / rest, 0.0)
        if self._sample:
            self._sample.add(self._sampled(vector), length)

    def exceeds(self, limit: float) -> bool:
        """Tell whether the leverage of any personal row exceeds the limit."""
        if self._bound > limit:
            leverage, personal = self.leverage(), self._personal
            chunks = self._storage.chunks(self._length)
            self._bound = max(
                float(leverage[s].max(where=personal[s], initial=0.0)) for s in chunks
            )
        return self._bound > limit

    def leverage(self) -> Floats:
        rank = len(self._triangle)
        for chunk in self._storage.chunks(self._length, 2 * rank):
            with without_blas_threads() if self._sample else nullcontext():
                fresh = self._triangle[self._counted :] @ self._vectors[:rank, chunk]
            self._leverage[chunk] += np.einsum("ij,ij->j", fresh, fresh)
        self._counted = rank
        return self._leverage

    def _sampled(self, vector: Floats) -> Floats:
        runs = vector[: self._stride * _SAMPLE_ROWS].reshape(-1, self._stride * _RUN)
        return np.concatenate(
            [runs[chunk, :_RUN].flatten() for chunk in self._storage.pieces(*runs.shape)]
        )

    def _take_out(self, shares: Floats, vector: Floats) -> _Rest:
        """Store the vector less these shares of the others, in the next free row."""
        stored = self._vectors[: len(shares) + 1]
        if not self._stride:
            before, rest = float(vector @ vector), stored[-1]
            rest[:] = vector - shares @ stored[:-1]
            return _Rest(stored @ rest, float(np.abs(rest).max()), before)
        from unpooled.privacy.guard.loops import take_out

        parts = []
        for piece in self._storage.pieces(self._length, len(stored)):
            count = piece.stop - piece.start

            def work(start: int, stop: int, at: int = piece.start) -> _Rest:
                products = np.zeros(len(stored))
                found = take_out(stored, shares, vector, (at + start, at + stop), products)
                return _Rest(products, *found)

            parts += shared(work, count, count * len(stored))
        products, peaks, befores = zip(*parts, strict=True)
        return _Rest(np.sum(products, axis=0), max(peaks), sum(befores))

    def _make_room(self, rank: int) -> None:
        if rank == len(self._vectors):
            old, self._vectors = self._vectors, self._storage.array((2 * rank, self._length))
            for k in range(rank):
                for chunk in self._storage.chunks(self._length):
                    self._vectors[k, chunk] = old[k, chunk]


def _bordered(square: Floats, row: Floats, column: Floats | float) -> Floats:
    grown = np.empty((len(row), len(row)))
    grown[:-1, :-1], grown[:-1, -1], grown[-1] = square, column, row
    return grown
