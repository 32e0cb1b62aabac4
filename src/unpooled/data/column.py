"""One named column, converted when it is first used."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from unpooled.data.cells import Cells, Kind, Text, Unreadable
from unpooled.data.conventions import Conventions
from unpooled.data.convert import CellError, Distinct, Rows, TextConverter, TypedConverter
from unpooled.data.text import quoted
from unpooled.errors import InputError

__all__ = ["Column", "Kind", "Levels", "Places", "make_column"]

T = TypeVar("T")
Converter: TypeAlias = TextConverter | TypedConverter


class Levels(NamedTuple):
    """The levels present in a column, in the order of their keys."""

    codes: NDArray[np.int32]  # per row; -1 is missing
    keys: list[str]
    spellings: list[str]
    counts: NDArray[np.int64]


@dataclass(frozen=True)
class Places:
    """Where each row stands in its source, counted from 1."""

    word: str  # "line" or "row"
    numbers: NDArray[np.int64]

    @classmethod
    def counting(cls, n_rows: int) -> "Places":
        return cls("row", np.arange(1, n_rows + 1, dtype=np.int64))

    def where(self, row: int) -> str:
        return f"{self.word} {self.numbers[row]}"

    def take(self, rows: NDArray[np.intp]) -> "Places":
        return Places(self.word, self.numbers[rows])


class Column:
    """Some or all of the rows of a column. Every array that it returns is the caller's own."""

    def __init__(
        self,
        name: str,
        source: str,
        places: Places,
        converter: Callable[[], Converter],
        rows: NDArray[np.intp] | None = None,
    ) -> None:
        self.name = name
        self.source = source
        self._places = places
        self._converter = converter
        self._rows: Rows = slice(None) if rows is None else rows
        self._kind: Kind | None = None
        self.coded = False  # its source says that it holds levels, as a pandas Categorical does

    def __len__(self) -> int:
        return len(self._places.numbers if isinstance(self._rows, slice) else self._rows)

    def kind(self) -> Kind:
        """What the column holds. Raises InputError for stray cells among numbers or dates."""
        if self._kind is None:
            kind = "empty" if self.missing().all() else self._converter().kind
            if kind == "number":
                self.numbers()
            elif kind == "date":
                self.dates()
            self._kind = kind
        return self._kind

    def numbers(self) -> NDArray[np.float64]:
        """NaN is missing. Raises InputError for any other cell that is not a finite number."""
        return self._convert(self._converter().numbers)

    def dates(self) -> NDArray[np.float64]:
        """Days since 1970-01-01; NaN is missing."""
        return self._convert(self._converter().dates)

    def missing(self) -> NDArray[np.bool_]:
        """Raises InputError only for an `NA` or `None` that --na has to settle."""
        return self._convert(self._converter().missing)

    def levels(self) -> Levels:
        present = ~self.missing()
        return _join_levels(self._distinct(present), present)

    def texts(self) -> list[str]:
        """Each cell as it is written, less its padding; a missing one is empty."""
        present = ~self.missing()
        distinct, cells = self._distinct(present), np.full(len(present), "", object)
        cells[present] = np.array(distinct.spellings, object)[distinct.codes]
        return list(cells)

    def spellings(self) -> dict[tuple[str, str], int]:
        """How many cells hold each level's key in each of its spellings."""
        return _uses(self._distinct(~self.missing()))

    def notes(self) -> list[str]:
        """How the column was read, in plain words."""
        return self._converter().notes()

    def where(self, row: int) -> str:
        place = self._places.where(row if isinstance(self._rows, slice) else int(self._rows[row]))
        return f"{self.source}, {place}, column {quoted(self.name)}"

    def take(self, rows: NDArray[np.intp]) -> "Column":
        """These rows, with their line numbers and the conventions of the whole column."""
        chosen = np.asarray(rows) if isinstance(self._rows, slice) else self._rows[rows]
        part = Column(self.name, self.source, self._places, self._converter, chosen)
        part.coded = self.coded
        return part

    def _distinct(self, present: NDArray[np.bool_]) -> Distinct:
        rows = np.flatnonzero(present) if isinstance(self._rows, slice) else self._rows[present]
        return self._converter().distinct(rows)

    def _convert(self, convert: Callable[[Rows], T]) -> T:
        try:
            return convert(self._rows)
        except CellError as error:
            word = self.name if self.name.replace("_", "").isalnum() else shlex.quote(self.name)
            advice = error.advice.format(name=quoted(word, 200)[1:-1])
            raise InputError(f"{self.where(error.row)}: {error} {advice}") from None


def make_column(
    name: str, source: str, places: Places, cells: Cells, conventions: Conventions
) -> Column:
    @cache
    def converter() -> Converter:
        if isinstance(cells, Unreadable):
            raise InputError(
                f"{source}, column {quoted(name)} holds {cells.holds}, not numbers, dates or text. "
                "Convert it, or leave it out with --drop."
            )
        if isinstance(cells, Text):
            return TextConverter(cells, conventions)
        return TypedConverter(cells, conventions.reading)

    return Column(name, source, places, converter)


def _join_levels(distinct: Distinct, present: NDArray[np.bool_]) -> Levels:
    keys = sorted(set(distinct.keys))
    position = {key: index for index, key in enumerate(keys)}
    level_of = np.array([position[key] for key in distinct.keys], np.int32)
    codes = np.full(len(present), -1, np.int32)
    codes[present] = level_of[distinct.codes]

    uses = _uses(distinct)
    commonest: dict[str, str] = {}
    for key, spelling in sorted(uses, key=lambda pair: (-uses[pair], len(pair[1]), pair[1])):
        commonest.setdefault(key, spelling)
    totals = np.bincount(codes[present], minlength=len(keys)).astype(np.int64)
    return Levels(codes, keys, [commonest[key] for key in keys], totals)


def _uses(distinct: Distinct) -> dict[tuple[str, str], int]:
    uses: dict[tuple[str, str], int] = {}
    counts = np.bincount(distinct.codes, minlength=len(distinct.keys)).tolist()
    for key, spelling, count in zip(distinct.keys, distinct.spellings, counts, strict=True):
        uses[key, spelling] = uses.get((key, spelling), 0) + count
    return uses
