"""A party's encoded rows, and the crew that works on them: this process, or a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.learners.decks import Deck, Decks
from unpooled.room import MEMORY, Room, room_of
from unpooled.tall import row_cells, taken, view

T = TypeVar("T")


class Crew:
    """This process. A cluster's crew sends `work` away, so it must not be a closure."""

    def map(
        self, rows: "Rows", work: Callable[["Rows"], T], multiple: int
    ) -> Iterator[tuple[slice, T]]:
        """Work on adjoining pieces, in order. Each starts at a multiple of `multiple` rows."""
        for piece in rows.room.pieces(len(rows), rows.width + 8 * len(rows.targets), multiple):
            yield piece, work(rows.view(piece))

    def total(self, rows: "Rows", work: Callable[["Rows"], Floats], multiple: int) -> Floats:
        """A sum whose last bits do not matter, so that any pieces will do."""
        return np.asarray(sum(result for _, result in self.map(rows, work, multiple)))

    def play(self, rows: "Rows", decks: Decks, deck: int, work: Callable[["Rows", Deck], T]) -> T:
        """Work on one deck, given as a table and the places of the deck's rows in it."""
        places = decks.deck(deck)
        if rows.room is MEMORY:
            return work(rows, places)
        return work(rows.take(places.rows(), MEMORY), Deck.whole(places.size))


HOME = Crew()


@dataclass(frozen=True)
class Rows:
    features: Features
    targets: Floats  # a line per weight vector: +1 or -1, or the number to predict
    costs: Floats | None = None  # class weights; one line, or one per weight vector
    crew: Crew = HOME
    memo: dict[str, Any] = field(default_factory=dict, init=False)  # what was derived from them

    def __len__(self) -> int:
        return int(self.features.shape[0])

    @property
    def room(self) -> Room:
        return room_of(self.features)

    @property
    def width(self) -> int:
        return row_cells(self.features)

    def view(self, rows: slice) -> "Rows":
        """Adjoining rows. Their features are not copied."""
        if rows == slice(0, len(self)):
            return self
        targets = np.ascontiguousarray(self.targets[:, rows])
        costs = None if self.costs is None else np.ascontiguousarray(self.costs[:, rows])
        return Rows(view(self.features, rows), targets, costs)

    def take(self, rows: Indices, into: Room | None = None) -> "Rows":
        """A copy of these rows, which must be in rising order if they are on disk."""
        if self.room is MEMORY:
            costs = None if self.costs is None else self.costs.take(rows, axis=1)
            return Rows(self.features[rows], self.targets.take(rows, axis=1), costs, self.crew)

        def lines_of(values: Floats) -> Floats:
            copy = (into or self.room).array((len(values), len(rows)))
            for line, own in zip(values, copy, strict=True):
                own[:] = taken(line, rows, MEMORY)
            return copy

        costs = None if self.costs is None else lines_of(self.costs)
        return Rows(taken(self.features, rows, into), lines_of(self.targets), costs, self.crew)

    def with_crew(self, crew: Crew) -> "Rows":
        return self if crew is self.crew else replace(self, crew=crew)

    def scores(self, weights: Floats) -> Floats:
        scores = self.room.array((len(weights), len(self)))
        for piece in self.room.pieces(len(self), self.width + len(weights)):
            scores[:, piece] = (self._features(piece) @ weights[:, :-1].T).T
            scores[:, piece] += weights[:, -1:]
        return scores

    def weighted_sum(self, row_weights: Floats, intercept: bool) -> Floats:
        """The rows added up with these weights, in the shape of a model."""
        total = np.zeros((len(row_weights), self.features.shape[1] + 1))
        for piece in self.room.pieces(len(self), self.width + len(row_weights)):
            total[:, :-1] += row_weights[:, piece] @ self._features(piece)
            total[:, -1] += row_weights[:, piece].sum(axis=1) * intercept
        return total

    def _features(self, rows: slice) -> Features:
        return self.features if rows == slice(0, len(self)) else view(self.features, rows)
