"""A column that is collected piece by piece on a shelf, and read back in runs of rows."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.data import pieces
from unpooled.data.arrays import Mask, Rows
from unpooled.data.cells import Text, Typed
from unpooled.data.numerals import Mark
from unpooled.data.pieces import Form, Piece, Strings
from unpooled.data.shelf import MemoryShelf, Shelf

RUN_ROWS = 2**16
RUN_BYTES = 2**21


class Stored:
    """Every part of it comes back in the one type, `form`, that suits all its pieces."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.forms: list[Form] = []
        self.form = Form("text")
        # A table can have millions of pieces, so they are no objects.
        self._bounds = array("q", [0])
        self._places = array("q")
        self._form_of = array("B")

    def __len__(self) -> int:
        return self._bounds[-1]

    @property
    def mark(self) -> Mark | None:
        return self.form.mark

    @property
    def has_writing(self) -> bool:
        """Whether any piece was text at its source."""
        return any(form.kind == "text" and not form.masked for form in self.forms)

    def append(self, piece: Piece | Text) -> None:
        piece = Strings.of(piece) if isinstance(piece, Text) else piece
        if size := pieces.size_of(piece):
            self._note(*pieces.write(piece, self.shelf), size)

    def extend(self, other: "Stored") -> None:
        for index in range(len(other._places)):
            self._adopt(other, index)

    def keep(self, rows: Mask) -> "Stored":
        kept = Stored(self.shelf)
        for index in range(len(self._places)):
            chosen = rows[self._bounds[index] : self._bounds[index + 1]]
            if chosen.all():
                kept._adopt(self, index)
            elif chosen.any():
                kept.append(self._piece(index, 0, len(chosen)).take(np.flatnonzero(chosen)))
        return kept

    def whole(self) -> Text | Typed:
        """All the rows, in memory. Nothing may be added afterwards."""
        form = self.form
        if isinstance(self.shelf, MemoryShelf) and self.forms == [form] and form.kind != "text":
            steps = np.array(self._bounds[:-1]) * np.dtype(form.dtype).itemsize
            if np.array_equal(self._places, steps):
                values = self.shelf.view(0, form.dtype, len(self))
                return Typed(values, None, "date" if form.kind == "date" else "number", form.mark)
        return self.between(0, len(self))

    def between(self, start: int, stop: int) -> Text | Typed:
        return self._join(list(self._parts(start, stop, len(self))))

    def runs(self) -> Iterator[Text | Typed]:
        """All the rows in order, in runs that are small enough to work on and worth the work."""
        held: list[Piece] = []
        rows = size = 0
        for part in self._parts(0, len(self), RUN_ROWS):
            held.append(part)
            rows += pieces.size_of(part)
            size += part.cells.nbytes if isinstance(part, Strings) else 0
            if rows >= RUN_ROWS or size >= RUN_BYTES:
                yield self._join(held)
                held, rows, size = [], 0, 0
        if held:
            yield self._join(held)

    def blank(self) -> Mask:
        return np.concatenate([np.empty(0, np.bool_), *(run.blank() for run in self.runs())])

    def strings(self, rows: Mask) -> list[str]:
        """These rows of a column of text, just as they were written."""
        cells: list[str] = []
        for part in self._parts(0, len(self), RUN_ROWS):
            cells += part.cells.to_pylist() if isinstance(part, Strings) else [""] * len(part)
        return list(compress(cells, rows))

    def chosen(self, rows: Rows) -> Iterator[tuple[slice, Typed]]:
        """These rows of a column that is not text, in runs, each with its place among them."""
        span = range(len(self))[rows] if isinstance(rows, slice) else rows
        for start in range(0, len(span), RUN_ROWS):
            part = span[start : start + RUN_ROWS]
            run = self._typed(part.start, part.stop) if isinstance(part, range) else self._at(part)
            yield slice(start, start + len(part)), run
            if len(span) > RUN_ROWS:
                self.shelf.room.release()  # `rows` may be mapped

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        values = np.empty(count_of(rows, len(self)), self.form.dtype or np.int64)
        for place, run in self.chosen(rows):
            values[place] = run.values
        return values

    def _at(self, rows: NDArray[np.intp]) -> Typed:
        low, high = int(rows.min()), int(rows.max()) + 1
        if high - low <= 4 * RUN_ROWS:
            return self._typed(low, high).take(rows - low)
        early = rows < (low + high) // 2
        both = pieces.join_typed([self._at(rows[early]), self._at(rows[~early])], self.form)
        return both.take(np.where(early, early.cumsum(), early.sum() + (~early).cumsum()) - 1)

    def _typed(self, start: int, stop: int) -> Typed:
        return pieces.join_typed(list(self._parts(start, stop, len(self))), self.form)

    def _join(self, parts: list[Piece]) -> Text | Typed:
        if self.form.kind != "text":
            return pieces.join_typed(parts, self.form)
        return pieces.join_text(parts, mixed=self.has_writing)

    def _parts(self, start: int, stop: int, most: int) -> Iterator[Piece]:
        while start < stop:
            index = bisect_right(self._bounds, start) - 1
            first, end = self._bounds[index], min(stop, self._bounds[index + 1], start + most)
            yield self._piece(index, start - first, end - first)
            start = end

    def _piece(self, index: int, start: int, stop: int) -> Piece:
        form, size = self.forms[self._form_of[index]], self._size(index)
        return pieces.read(self.shelf, form, self._places[index], size, start, stop)

    def _size(self, index: int) -> int:
        return self._bounds[index + 1] - self._bounds[index]

    def _adopt(self, other: "Stored", index: int) -> None:
        size = other._size(index)
        if other.shelf is self.shelf:
            self._note(other.forms[other._form_of[index]], other._places[index], size)
        else:
            self.append(other._piece(index, 0, size))

    def _note(self, form: Form, place: int, size: int) -> None:
        if form not in self.forms:
            self.forms.append(form)
            self.form = pieces.joint_form(self.forms)
        self._bounds.append(len(self) + size)
        self._places.append(place)
        self._form_of.append(self.forms.index(form))


def count_of(rows: Rows, total: int) -> int:
    return len(range(total)[rows] if isinstance(rows, slice) else rows)


def runs_of(column: Text | Typed | Stored) -> Iterator[Text | Typed]:
    return column.runs() if isinstance(column, Stored) else iter([column])


def texts_of(column: Text | Typed | Stored) -> Iterator[Text]:
    return (run for run in runs_of(column) if isinstance(run, Text))


def holds_text(column: object) -> bool:
    return column.form.kind == "text" if isinstance(column, Stored) else isinstance(column, Text)
