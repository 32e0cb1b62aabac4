"""The cells of one column as a sequence of Arrow arrays, in memory or in a spill file.

Each chunk keeps the type that its source gave it: text, numbers or dates. So a reader only appends
chunks, and the files of a folder need not agree on a type.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, MutableSequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow, Mask, Rows
from unpooled.tables.codebook import Codebook
from unpooled.tables.distinct import DistinctCells, dictionary_of
from unpooled.tables.numerals import Mark
from unpooled.tables.spill import SpillFile
from unpooled.tables.stored import holds_dates, holds_infinity, stored_spellings, stored_values

# A run is what is worked on at once: one chunk of numbers or dates, or adjoining chunks of text.
# Under a memory limit it ends at these sizes.
RUN_ROWS = 2**16
RUN_BYTES = 2**21


class Cells:
    def __init__(self, spill: SpillFile | None = None) -> None:
        self.spill = spill
        self.has_text = self.has_dates = self.has_infinity = False
        self.mark: Mark | None = None  # of fractions that were text, and are stored as numbers
        self.unreadable = ""  # why it cannot be used: an error only once it is
        self.codebook = Codebook()
        # A table on disk can have millions of chunks, so they are known by plain offsets.
        self._chunks: MutableSequence[Any] = array("q") if spill else []
        self._starts = array("q", [0])
        self._text_bytes = array("q")  # 0 for a chunk that is not text
        self._texts: dict[range, DistinctCells] = {}

    @classmethod
    def of(cls, chunk: Arrow, spill: SpillFile | None = None) -> "Cells":
        cells = cls(spill)
        cells.append(chunk)
        return cells

    @classmethod
    def refused(cls, what: str) -> "Cells":
        (cells := cls()).refuse(what)
        return cells

    def refuse(self, what: str) -> None:
        self.unreadable = f"holds {what}, not numbers, dates or text. Convert it"

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, chunk: Arrow) -> None:
        """Add strings, numbers or dates."""
        if not len(chunk):
            return
        chunk = dictionary_of(chunk) if arrow.is_text(chunk.type) else arrow.whole(chunk)
        self._chunks.append(self.spill.write(chunk) if self.spill else chunk)
        self._starts.append(len(self) + len(chunk))
        self._text_bytes.append(chunk.nbytes if pa.types.is_dictionary(chunk.type) else 0)
        self.has_text |= self._text_bytes[-1] > 0
        self.has_dates |= holds_dates(chunk)
        self.has_infinity |= holds_infinity(chunk)

    def extend(self, other: "Cells", chunks: range | None = None) -> None:
        """Add chunks of a column that has the same spill file, without copying them."""
        self.mark, self.unreadable = self.mark or other.mark, self.unreadable or other.unreadable
        self.has_dates |= other.has_dates
        self.has_infinity |= other.has_infinity
        for index in range(len(other._chunks)) if chunks is None else chunks:
            self._chunks.append(other._chunks[index])
            self._starts.append(len(self) + other._starts[index + 1] - other._starts[index])
            self._text_bytes.append(other._text_bytes[index])
            self.has_text |= self._text_bytes[-1] > 0

    def keep(self, rows: Mask) -> "Cells":
        kept = Cells(self.spill)
        kept.mark = self.mark
        for index in range(len(self._chunks)):
            chosen = rows[self._starts[index] : self._starts[index + 1]]
            if chosen.all():
                kept.extend(self, range(index, index + 1))
            else:
                kept.append(_decoded(arrow.select(self._chunk(index), chosen)))
        return kept

    def runs(self) -> Iterator[tuple[range, DistinctCells | Arrow]]:
        """Yield each run, with the numbers of its chunks."""
        start, count = 0, len(self._chunks)
        while start < count:
            stop, size = start + 1, self._text_bytes[start]
            while size and stop < count and self._text_bytes[stop]:
                rows = self._starts[stop] - self._starts[start]
                if self.spill and (rows >= RUN_ROWS or size >= RUN_BYTES):
                    break
                stop, size = stop + 1, size + self._text_bytes[stop]
            chunks = range(start, stop)
            yield chunks, self._text(chunks) if size else self._chunk(start)
            start = stop

    def texts(self) -> Iterator[DistinctCells]:
        return (run for _, run in self.runs() if isinstance(run, DistinctCells))

    def where(self, test: Callable[[DistinctCells], Mask]) -> Mask:
        """Mark the rows whose text passes the test."""
        found = np.zeros(len(self), np.bool_)
        for chunks, run in self.runs() if self.has_text else ():
            if isinstance(run, DistinctCells):
                found[self._rows_of(chunks)] = test(run)[run.codes]
        return found

    def blank(self) -> Mask:
        found = self.where(lambda text: text.spelt(""))
        for chunks, run in self.runs():
            if not isinstance(run, DistinctCells):
                found[self._rows_of(chunks)] = np.isnan(stored_values(run))
        return found

    def run_at(self, row: int) -> DistinctCells | Arrow:
        """Return a run that holds only this row."""
        index = bisect_right(self._starts, row) - 1
        cell = _decoded(self._chunk(index).slice(row - self._starts[index], 1))
        return DistinctCells(dictionary_of(cell)) if self._text_bytes[index] else cell

    def cell(self, row: int) -> str:
        run = self.run_at(row)
        return run.values[0].as_py() if isinstance(run, DistinctCells) else stored_spellings(run)[0]

    def strings(self) -> list[str]:
        """Return a whole column of text, just as it was appended."""
        chunks = map(self._chunk, range(len(self._chunks)))
        return [text for chunk in chunks for text in _decoded(chunk).to_pylist()]

    def read(
        self, rows: Rows, dtype: DTypeLike, convert: Callable[[Arrow], NDArray[Any]] = stored_values
    ) -> NDArray[Any]:
        """Return these rows of a column without text, as a new array."""
        wanted = range(len(self))[rows] if isinstance(rows, slice) else rows
        values = np.empty(len(wanted), dtype)
        parts = self._slices(wanted) if isinstance(wanted, range) else self._selections(wanted)
        for place, part in parts:
            values[place] = convert(part)
        return values

    def _slices(self, rows: range) -> Iterator[tuple[Rows, Arrow]]:
        start = rows.start
        while start < rows.stop:
            index = bisect_right(self._starts, start) - 1
            stop = min(rows.stop, self._starts[index + 1])
            part = self._chunk(index).slice(start - self._starts[index], stop - start)
            yield slice(start - rows.start, stop - rows.start), part
            start = stop

    def _selections(self, rows: NDArray[np.intp]) -> Iterator[tuple[Rows, Arrow]]:
        for start in range(0, len(rows), RUN_ROWS):
            batch = rows[start : start + RUN_ROWS]
            order = np.argsort(batch) if (batch[1:] < batch[:-1]).any() else None
            rising, at = batch if order is None else batch[order], 0
            while at < len(rising):
                index = bisect_right(self._starts, rising[at]) - 1
                end = int(rising.searchsorted(self._starts[index + 1]))
                within = arrow.from_numpy(rising[at:end] - self._starts[index])
                place = slice(start + at, start + end) if order is None else start + order[at:end]
                yield place, self._chunk(index).take(within)
                at = end

    def _rows_of(self, chunks: range) -> slice:
        return slice(self._starts[chunks.start], self._starts[chunks.stop])

    def _chunk(self, index: int) -> Arrow:
        return self.spill.read(self._chunks[index]) if self.spill else self._chunks[index]

    def _text(self, chunks: range) -> DistinctCells:
        text = self._texts.get(chunks)
        text = text or DistinctCells(arrow.whole(pa.chunked_array(map(self._chunk, chunks))))
        if not self.spill:  # what has been parsed of it serves the next pass too
            self._texts[chunks] = text
        return text


def _decoded(chunk: Arrow) -> Arrow:
    return chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk
