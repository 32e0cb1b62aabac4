"""A party's encoded rows, and the executor that works on them: this process, or a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.arrays.chunks import row_cells, taken, view
from unpooled.arrays.shuffle import ShuffleBlock, ShuffleBlocks
from unpooled.arrays.storage import MEMORY, Storage, storage_of

T = TypeVar("T")


class Executor:
    """This process. A cluster's executor sends `work` away, so it must not be a closure."""

    def map(
        self, rows: "Rows", work: Callable[["Rows"], T], multiple: int
    ) -> Iterator[tuple[slice, T]]:
        """Work on adjoining pieces, in order. Each starts at a multiple of `multiple` rows."""
        for piece in rows.storage.pieces(len(rows), rows.width + 8 * len(rows.targets), multiple):
            yield piece, work(rows.view(piece))

    def total(self, rows: "Rows", work: Callable[["Rows"], Floats], multiple: int) -> Floats:
        """A sum whose last bits do not matter, so that any pieces will do."""
        return np.asarray(sum(result for _, result in self.map(rows, work, multiple)))

    def play(
        self,
        rows: "Rows",
        blocks: ShuffleBlocks,
        block: int,
        work: Callable[["Rows", ShuffleBlock], T],
    ) -> T:
        """Work on one block, given as a table and the places of the block's rows in it."""
        places = blocks.block(block)
        if rows.storage is MEMORY:
            return work(rows, places)
        return work(rows.take(places.rows(), MEMORY), ShuffleBlock.whole(places.size))


LOCAL = Executor()


@dataclass(frozen=True)
class Rows:
    features: Features
    targets: Floats  # a row per output: +1 or -1, or the number to predict
    sample_weights: Floats | None = None  # one row, or one per output
    offsets: Floats | None = None  # one row, which is added to the scores
    executor: Executor = LOCAL
    memo: dict[str, Any] = field(default_factory=dict, init=False)  # what was derived from them

    def __len__(self) -> int:
        return int(self.features.shape[0])

    @property
    def storage(self) -> Storage:
        return storage_of(self.features)

    @property
    def width(self) -> int:
        return row_cells(self.features)

    def view(self, rows: slice) -> "Rows":
        """Adjoining rows. Their features are not copied."""
        if rows == slice(0, len(self)):
            return self
        return self._with(view(self.features, rows), lambda own: np.ascontiguousarray(own[:, rows]))

    def take(self, rows: Indices, into: Storage | None = None) -> "Rows":
        """A copy of these rows, which must be in rising order if they are on disk."""
        if self.storage is MEMORY:
            part = self._with(self.features[rows], lambda own: own.take(rows, axis=1))
            return part.with_executor(self.executor)

        def copy_of(values: Floats) -> Floats:
            copy = (into or self.storage).array((len(values), len(rows)))
            for output, own in zip(values, copy, strict=True):
                own[:] = taken(output, rows, MEMORY)
            return copy

        return self._with(taken(self.features, rows, into), copy_of).with_executor(self.executor)

    def _with(self, features: Features, cut: Callable[[Floats], Floats]) -> "Rows":
        weights, offsets = (x if x is None else cut(x) for x in (self.sample_weights, self.offsets))
        return Rows(features, cut(self.targets), weights, offsets)

    def in_chunks(self, width: int) -> Iterator["Rows"]:
        """Adjoining rows, few enough for temporaries of this many numbers a row."""
        return (self.view(chunk) for chunk in self.storage.chunks(len(self), width))

    def dense(self) -> Floats:
        features = self.features
        return features if isinstance(features, np.ndarray) else np.asarray(features.toarray())

    def with_ones(self) -> Floats:
        """Return the dense table with a last column for the intercept."""
        return np.column_stack([self.dense(), np.ones(len(self))])

    def with_executor(self, executor: Executor) -> "Rows":
        return self if executor is self.executor else replace(self, executor=executor)

    def scores(self, weights: Floats) -> Floats:
        scores = self.storage.array((len(weights), len(self)))
        for piece in self.storage.pieces(len(self), self.width + len(weights)):
            scores[:, piece] = (self._features(piece) @ weights[:, :-1].T).T
            scores[:, piece] += weights[:, -1:]
            if self.offsets is not None:
                scores[:, piece] += self.offsets[:, piece]
        return scores

    def weighted_sum(self, row_weights: Floats, intercept: bool) -> Floats:
        """The rows added up with these weights, in the shape of a model."""
        total = np.zeros((len(row_weights), self.features.shape[1] + 1))
        for piece in self.storage.pieces(len(self), self.width + len(row_weights)):
            total[:, :-1] += row_weights[:, piece] @ self._features(piece)
            total[:, -1] += row_weights[:, piece].sum(axis=1) * intercept
        return total

    def _features(self, rows: slice) -> Features:
        return self.features if rows == slice(0, len(self)) else view(self.features, rows)
