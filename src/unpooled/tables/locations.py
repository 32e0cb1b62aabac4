"""Where each row of a table stands in the file that it came from."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays.storage import MEMORY, Storage
from unpooled.tables.cells import Cells


class FileRows(NamedTuple):
    """The rows that one file gives."""

    word: str  # "line" or "row"
    numbers: Cells | range  # from 1
    name: str = ""  # within a folder
    start: int = 0  # how many rows earlier files gave

    def number(self, row: int) -> int:
        return self.numbers[row] if isinstance(self.numbers, range) else int(self.numbers.cell(row))

    def where(self, row: int) -> str:
        return f"{self.word} {self.number(row)}"

    def gaps(self) -> int:
        last = len(self.numbers) - 1
        return self.number(last) - self.number(0) - last if last > 0 else 0


@dataclass(frozen=True)
class RowLocations:
    files: Sequence[FileRows]
    rows: NDArray[np.intp] | None = None  # the ones that the table has, if not all
    within: "RowLocations | None" = None  # where the rows stand, if `files` only counts them

    @classmethod
    def counting(cls, n_rows: int) -> "RowLocations":
        return cls([FileRows("row", range(1, n_rows + 1))])

    def __len__(self) -> int:
        last = self.files[-1]
        return last.start + len(last.numbers) if self.rows is None else len(self.rows)

    def where(self, row: int) -> str:
        name, place = self._find(row)
        return f"{place} of {name}" if name else place

    def in_source(self, source: str, row: int) -> str:
        name, place = self._find(row)
        return f"{Path(source, name) if name else source}, {place}"

    def take(self, rows: NDArray[np.intp], storage: Storage = MEMORY) -> "RowLocations":
        if self.rows is None and storage.limit is None:
            return replace(self, rows=np.asarray(rows))
        chosen = storage.array(len(rows), np.intp)
        for chunk in storage.chunks(len(rows)):
            chosen[chunk] = rows[chunk] if self.rows is None else self.rows[rows[chunk]]
        return replace(self, rows=chosen)

    def renumbered(self) -> "RowLocations":
        """Return the same places, for a column that has a cell for only these rows."""
        return self if self.rows is None else replace(self.counting(len(self)), within=self)

    def _find(self, row: int) -> tuple[str, str]:
        row = range(len(self))[row] if self.rows is None else int(self.rows[row])
        if self.within is not None:
            return self.within._find(row)
        file = self.files[bisect_right(self.files, row, key=lambda file: file.start) - 1]
        return file.name, file.where(row - file.start)
