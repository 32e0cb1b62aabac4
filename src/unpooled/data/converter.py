"""What turns the cells of a column into numbers, dates, levels and missing values."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unpooled.data import arrays
from unpooled.data.arrays import Rows
from unpooled.data.cells import Kind
from unpooled.data.text import level_key, quoted
from unpooled.room import MEMORY

Wanted: TypeAlias = Literal["missing", "number", "date"]

_CACHED = 128  # as a width, it makes slabs whose temporaries stay in the cache

# Column fills in the name.
CORRECT_IT = "Correct it, or pass --categorical {name}."
NOT_FINITE = ("is not finite", "Correct it, or leave the cell empty.")


class CellError(Exception):
    """A cell cannot be converted. `row` counts within the rows that were asked for."""

    def __init__(self, row: int, cell: str, problem: str, advice: str = CORRECT_IT) -> None:
        super().__init__(f"{quoted(cell)} {problem}.")
        self.row = row
        self.advice = advice


class Distinct(NamedTuple):
    """The different cells in some rows, before those with one key are joined."""

    codes: NDArray[np.int32]  # per row; -1 is missing
    keys: list[str]
    spellings: list[str]
    counts: NDArray[np.int64]


class Converter(Protocol):
    """Conventions are settled on the whole column; a fault counts only in the rows asked for."""

    kind: Kind

    def check(self, wanted: Wanted, rows: Rows) -> None:
        """Raise the CellError that `convert` would."""

    def convert(self, wanted: Wanted, rows: Rows) -> NDArray[Any]: ...

    def distinct(self, rows: Rows) -> Distinct: ...

    def notes(self) -> list[str]: ...


@lru_cache(maxsize=16)
def declared_numbers(missing_values: tuple[str, ...]) -> tuple[float, ...]:
    if not missing_values:
        return ()
    cells = arrays.from_strings([level_key(value) for value in missing_values])
    plain = arrays.matches(cells, r"-?[0-9]+(?:\.[0-9]+)?")
    return tuple(arrays.parse_floats(cells, plain)[plain].tolist())


def tally(codes: NDArray[np.int32], size: int) -> NDArray[np.int64]:
    """How often each code from 0 occurs. By slabs, since NumPy counts in a wider copy."""
    counts = np.zeros(size + 1, np.int64)
    for slab in MEMORY.slabs(len(codes), _CACHED if size < 1000 else 1):
        counts += np.bincount(codes[slab] + 1, minlength=size + 1)
    return counts[1:]


def recode(codes: NDArray[np.int32], table: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """`table[codes]`, written to `out`, which may be `codes`."""
    for slab in MEMORY.slabs(len(codes), _CACHED):
        table.take(codes[slab], out=out[slab], mode="wrap")
    return out


def compact(codes: NDArray[np.int32], used: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Number the used codes from 0, in place. All others become -1."""
    if used.all():
        return codes
    table = np.append(np.where(used, used.cumsum() - 1, -1), -1).astype(np.int32)
    return recode(codes, table, codes)
