"""The rows of a delimited file, parsed by Arrow a block at a time, each with its line."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from unpooled.errors import InputError
from unpooled.tables import arrow, limits
from unpooled.tables.arrow import Arrow
from unpooled.tables.compaction import Compactor
from unpooled.tables.numerals import looks_like_number
from unpooled.tables.quoting import Block, QuoteError, standard_blocks
from unpooled.tables.stored import stored_values
from unpooled.text import counted

_ARROW_COLUMNS = 1000  # converted at once, since Arrow takes some 50 kB for each


class Batch(NamedTuple):
    columns: list[Arrow]
    lines: NDArray[np.int64]


@dataclass(frozen=True)
class BatchParser:
    source: str
    separator: str
    width: int
    compactor: Compactor
    from_header: bool = False  # the rows had no say in the separator and the width

    def parse(self, texts: Iterable[bytes], line: int, fractions: set[int]) -> Iterator[Batch]:
        """Yield the rows that are not empty, in batches. The first text starts on `line`.

        In a large table the columns in `fractions` come as floats, where they hold nothing else.
        """
        try:
            for block in standard_blocks(texts, self.separator, line):
                self.compactor.count(len(block.text))
                batch = self._parse_block(block, fractions if self.compactor.large else set())
                if block.has_quoted_line_breaks:
                    self._check_stray_quotes(block)
                if block.has_quoted_line_breaks or _may_have_long_line(block.text):
                    self._check_lengths(batch)
                yield _without_empty_rows(batch)
                del batch  # before the next one is made
        except QuoteError as error:
            raise error.explain(self.source) from None

    def _parse_block(self, block: Block, fractions: set[int]) -> Batch:
        if fractions:
            with suppress(pa.ArrowInvalid):
                columns = self._read_csv(block, fractions)
                if _as_floats(columns, fractions):
                    return Batch(columns, block.lines)
        try:
            return Batch(self._read_csv(block, set()), block.lines)
        except pa.ArrowInvalid:
            return self._parse_uneven_block(block)

    def _parse_uneven_block(self, block: Block) -> Batch:
        """Skip the empty rows that have another number of fields, and refuse any other such row."""
        empty_row = re.compile(rf'(?:"\s*+"(?!")|[\s{re.escape(self.separator)}])*+')
        skipped, refused = [], []

        def on_uneven_row(row: csv.InvalidRow) -> str:
            if not empty_row.fullmatch(row.text):
                refused.append(row)
                return "error"
            skipped.append(row.number - 1)
            return "skip"

        try:
            columns = self._read_csv(block, set(), on_uneven_row)
        except pa.ArrowInvalid:
            row = refused[0]
            raise self._wrong_width(block.lines[row.number - 1], row.actual_columns) from None
        return Batch(columns, np.delete(block.lines, skipped))

    def _read_csv(
        self,
        block: Block,
        fractions: set[int],
        on_uneven_row: Callable[[csv.InvalidRow], str] | None = None,
    ) -> list[Arrow]:
        names = list(map(str, range(self.width)))
        piece_bytes = 2**19 if self.width < 500 else 2**22
        # Arrow numbers the rows only on one thread. In one piece, no row is too long for it.
        reading = csv.ReadOptions(
            column_names=names,
            use_threads=on_uneven_row is None,
            block_size=len(block.text) + 1 if on_uneven_row else piece_bytes,
        )
        parsing = csv.ParseOptions(
            delimiter=self.separator,
            ignore_empty_lines=False,
            newlines_in_values=block.has_quoted_line_breaks,
            invalid_row_handler=on_uneven_row,
        )
        columns: list[Arrow] = []
        for start in range(0, self.width, _ARROW_COLUMNS):
            group = names[start : start + _ARROW_COLUMNS]
            types = {n: pa.float64() if int(n) in fractions else pa.large_string() for n in group}
            converting = csv.ConvertOptions(
                column_types=types,
                include_columns=group,
                null_values=self.compactor.nulls,
                decimal_point="," if self.compactor.mark == "comma" else ".",
                check_utf8=False,
            )
            text = pa.BufferReader(block.text)
            columns += csv.read_csv(text, reading, parsing, converting).columns
        return columns

    def _wrong_width(self, line: int, count: int) -> InputError:
        advice = "Complete the row, or delete the line if it is a note or a total."
        if count > self.width:
            advice = "Put quotes round any cell that holds the separator."
        if self.from_header:
            advice += (
                " Under --privacy dp the rows may not settle a file's layout, so it may need "
                "--separator or --header-line."
            )
        return InputError(
            f"{self.source}, line {line}: {counted(count, 'field')} where "
            f"{self.width} {'is' if self.width == 1 else 'are'} expected. {advice}"
        )

    def _check_stray_quotes(self, block: Block) -> None:
        """Refuse two stray quotes, such as ditto marks, that make one cell of the rows between."""
        lines = block.text.replace(b'"', b"").decode().split("\n")
        starts = np.append(block.lines, block.next_line) - block.lines[0]
        for row in np.flatnonzero(np.diff(starts) > 1):
            if self.width > 1 and self._are_rows(lines[starts[row] : starts[row + 1]]):
                raise QuoteError(block.lines[row])

    def _are_rows(self, lines: list[str]) -> bool:
        """Say whether each line has a full set of fields, with numbers in the same ones."""
        rows = [line.split(self.separator) for line in lines]
        if any(len(row) != self.width for row in rows):
            return False
        return len({tuple(looks_like_number(cell.strip()) for cell in row) for row in rows}) == 1

    def _check_lengths(self, batch: Batch) -> None:
        for number, column in enumerate(batch.columns, 1):
            if not arrow.is_text(column.type) or column.nbytes <= limits.MAX_CELL_LENGTH:
                continue
            sizes = arrow.to_numpy(pc.utf8_length(column).cast(pa.int64()), np.int64)
            if sizes.max() > limits.MAX_CELL_LENGTH:
                raise InputError(
                    f"{self.source}, line {batch.lines[sizes.argmax()]}, field {number}: a cell "
                    f"has over {limits.MAX_CELL_LENGTH:,} characters, the limit. Shorten it."
                )


def skip_lines(texts: Iterable[bytes], count: int) -> Iterator[bytes]:
    for text in texts:
        start = 0
        while count and start < len(text):
            start = text.index(b"\n", start) + 1
            count -= 1
        if start < len(text):
            yield text[start:]


def _may_have_long_line(text: bytes) -> bool:
    step = limits.MAX_CELL_LENGTH // 2
    return any(text.find(b"\n", at, at + step) < 0 for at in range(0, len(text), step))


def _as_floats(columns: list[Arrow], fractions: set[int]) -> bool:
    """Put NaN for the nulls in these columns, unless only their text can tell what they are."""
    empty = np.ones(len(columns[0]), np.bool_)
    for index in fractions:
        nulls = columns[index].null_count
        values = stored_values(columns[index])
        absent = ~np.isfinite(values)
        if np.count_nonzero(absent) != nulls:
            return False
        columns[index], empty = arrow.from_numpy(values), empty & absent
    return not empty.any()  # as nulls, an empty row looks like a row of NA


def _without_empty_rows(batch: Batch) -> Batch:
    if not all(arrow.is_text(column.type) for column in batch.columns):
        return batch
    empty = np.ones(len(batch.lines), np.bool_)
    for column in batch.columns:
        empty &= arrow.lengths(arrow.trim(column)) == 0
        if not empty.any():
            return batch
    return Batch([arrow.select(column, ~empty) for column in batch.columns], batch.lines[~empty])
