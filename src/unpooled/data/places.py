"""Where each row of a table stands in the file that it came from."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.data.arrays import Mask
from unpooled.data.cells import Typed
from unpooled.data.stored import Stored
from unpooled.room import MEMORY, Room


class Member(NamedTuple):
    """One file of a folder."""

    first_row: int
    name: str  # within the folder
    word: str


@dataclass(frozen=True)
class Places:
    """`numbers` count from 1. `rows`, if given, are the ones among them that the table has."""

    word: str  # "line" or "row"
    numbers: NDArray[np.int64] | range | Stored
    members: Sequence[Member] = ()
    rows: NDArray[np.intp] | None = None

    @classmethod
    def counting(cls, n_rows: int) -> "Places":
        return cls("row", range(1, n_rows + 1))

    def __len__(self) -> int:
        return len(self.numbers if self.rows is None else self.rows)

    def where(self, row: int) -> str:
        name, place = self._find(row)
        return f"{place} of {name}" if name else place

    def in_source(self, source: str, row: int) -> str:
        name, place = self._find(row)
        return f"{Path(source, name) if name else source}, {place}"

    def gaps(self) -> int:
        bounds = [member.first_row for member in self.members] or [0]
        spans = pairwise([*bounds, len(self.numbers)])
        return sum(self._number(b - 1) - self._number(a) - (b - 1 - a) for a, b in spans if a < b)

    def take(self, rows: NDArray[np.intp], room: Room = MEMORY) -> "Places":
        if self.rows is None and room.limit is None:
            return replace(self, rows=np.asarray(rows))
        chosen = room.array(len(rows), np.intp)
        for slab in room.slabs(len(rows)):
            chosen[slab] = rows[slab] if self.rows is None else self.rows[rows[slab]]
        return replace(self, rows=chosen)

    def keep(self, rows: Mask) -> "Places":
        """Of one whole file, as it is tidied."""
        if isinstance(self.numbers, Stored):
            return replace(self, numbers=self.numbers.keep(rows))
        return replace(self, numbers=np.asarray(self.numbers)[rows])

    def stored(self, empty: Stored) -> Stored:
        if isinstance(self.numbers, Stored):
            return self.numbers
        for slab in MEMORY.slabs(len(self.numbers)):
            part = self.numbers[slab]
            empty.append(
                Typed(np.arange(part.start, part.stop) if isinstance(part, range) else part)
            )
        return empty

    def _number(self, row: int) -> int:
        return int(self.numbers[row : row + 1][0])

    def _find(self, row: int) -> tuple[str, str]:
        row = range(len(self))[row] if self.rows is None else int(self.rows[row])
        number = self._number(row)
        if not self.members:
            return "", f"{self.word} {number}"
        member = self.members[bisect_right(self.members, row, key=lambda m: m.first_row) - 1]
        return member.name, f"{member.word} {number}"
