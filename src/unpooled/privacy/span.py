"""The span of the weight vectors that a party has released, and whether it singles out a row.

Gram-Schmidt would read all the earlier vectors four times for each new one. Here they are stored
only nearly orthogonal, with the small triangle that makes them orthonormal. A sample of the rows
says how much of each to take out of a new vector, and one pass takes it out and finds what is left.
Each row's leverage is worked out only when a bound on the highest no longer settles the matter.
"""

import math
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.cores import shared
from unpooled.room import Room

_NOISE = 1e-13  # a smaller share of a vector is lost in the rounding of the sum that it weights
_SAMPLE_ROWS = 2048
_MOST_SAMPLED = 128  # vectors; to fit more on the sample would cost more than a pass
_SLANT = 4.0  # the most that the stored vectors' squared slants add up to
_UPRIGHT = 1e-3  # a slant that is always allowed


class _Rest(NamedTuple):
    products: Floats  # with each stored vector, and with itself
    peak: float
    before: float  # its squared length before anything was taken out


class Span:
    def __init__(self, personal: Flags, room: Room) -> None:
        """`personal` marks the rows whose leverage matters."""
        self._personal, self._room, self._length = personal, room, len(personal)
        self._vectors = room.array((32, self._length))
        self._triangle = np.zeros((0, 0))  # times the stored vectors, an orthonormal basis
        self._leverage, self._counted = room.array(self._length), 0
        self._bound = self._slant = 0.0
        self._stride = self._length // _SAMPLE_ROWS if self._length >= 4 * _SAMPLE_ROWS else 0
        self._sample = np.zeros((0, _SAMPLE_ROWS))
        self._gram = np.zeros((0, 0))  # of the sample
        self._lengths = np.zeros(0)  # by which the sample's vectors were divided

    def add(self, vector: Floats) -> None:
        rank = len(self._triangle)
        if rank == self._length:
            return
        self._make_room(rank)
        shares, size = self._guess(vector), 0.0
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
        if self._stride and rank < _MOST_SAMPLED:
            self._sample = np.vstack([self._sample, self._sampled(vector) / length])
            products = np.einsum("ij,j->i", self._sample, self._sample[-1])
            self._gram = _bordered(self._gram, products, products[:-1])
            self._lengths = np.append(self._lengths, length)

    def exceeds(self, limit: float) -> bool:
        """Whether the leverage of any personal row does."""
        if self._bound > limit:
            leverage, personal = self.leverage(), self._personal
            slabs = self._room.slabs(self._length)
            self._bound = max(float(leverage[s].max(where=personal[s], initial=0.0)) for s in slabs)
        return self._bound > limit

    def leverage(self) -> Floats:
        rank = len(self._triangle)
        for slab in self._room.slabs(self._length, 2 * rank):
            fresh = self._triangle[self._counted :] @ self._vectors[:rank, slab]
            self._leverage[slab] += np.einsum("ij,ij->j", fresh, fresh)
        self._counted = rank
        return self._leverage

    def _guess(self, vector: Floats) -> Floats:
        """How much of each stored vector is in this one. A poor guess only costs another pass."""
        rank = len(self._triangle)
        if not rank or rank > len(self._sample):
            return np.zeros(rank)
        products = np.einsum("ij,j->i", self._sample, self._sampled(vector))
        ridge = 1e-9 * np.eye(rank) / self._stride
        return np.asarray(np.linalg.solve(self._gram + ridge, products) / self._lengths)

    def _sampled(self, vector: Floats) -> Floats:
        slabs = self._room.pieces(self._stride * _SAMPLE_ROWS, 1, self._stride)
        return np.concatenate([vector[slab][:: self._stride].copy() for slab in slabs])

    def _take_out(self, shares: Floats, vector: Floats) -> _Rest:
        """Store the vector less these shares of the others, in the next free line."""
        stored = self._vectors[: len(shares) + 1]
        if not self._stride:
            before, rest = float(vector @ vector), stored[-1]
            rest[:] = vector - shares @ stored[:-1]
            return _Rest(stored @ rest, float(np.abs(rest).max()), before)
        from unpooled.privacy.projection import take_out

        parts = []
        for piece in self._room.pieces(self._length, len(stored)):
            count = piece.stop - piece.start

            def work(start: int, stop: int, at: int = piece.start) -> _Rest:
                return _Rest(*take_out(stored, shares, vector, at + start, at + stop))

            parts += shared(work, count, count * len(stored))
        products, peaks, befores = zip(*parts, strict=True)
        return _Rest(np.sum(products, axis=0), max(peaks), sum(befores))

    def _make_room(self, rank: int) -> None:
        if rank == len(self._vectors):
            old, self._vectors = self._vectors, self._room.array((2 * rank, self._length))
            for line in range(rank):
                for slab in self._room.slabs(self._length):
                    self._vectors[line, slab] = old[line, slab]


def _bordered(square: Floats, line: Floats, column: Floats | float) -> Floats:
    grown = np.empty((len(line), len(line)))
    grown[:-1, :-1], grown[:-1, -1], grown[-1] = square, column, line
    return grown
