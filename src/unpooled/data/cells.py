"""The cells of one column as the source gave them, and what they show when taken alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unpooled.data import arrays, dates
from unpooled.data.arrays import Arrow, Mask, Rows
from unpooled.data.numerals import Mark, Numerals
from unpooled.data.text import level_key, yes_no

Kind: TypeAlias = Literal["number", "date", "yesno", "text", "empty"]

MISSING = (
    "",
    "?",
    ".",
    "n/a",
    "n.a.",
    "null",
    "(null)",
    "nan",
    "-nan",
    "#n/a",
    "#nv",
    "<na>",
    "\\n",
)
DASHES = ("-", "--", "---", "\u2013", "\u2014")
# Missing among numbers, dates and answers; among categories these can be levels.
MAYBE_MISSING = ("na", "none", "nat", "nil", "missing", "n.a", "k.a.", "..", "...", *DASHES)

MEASUREMENT = r"[<>~]? ?[+-]?[0-9]+(?:[.,][0-9]+)? [^0-9]{1,8}|[+-]?[0-9]+[.,][0-9]+[^0-9]{1,8}"
_MANY_MEASUREMENTS = 20
_MANY_NUMBERS = 5


@dataclass(frozen=True)
class Typed:
    """Numbers, or days since 1970, that need no parsing."""

    values: NDArray[Any]
    absent: Mask | None = None  # for integers, which have no NaN
    kind: Literal["number", "date"] = "number"
    mark: Mark | None = None  # how they were written, if they come from text

    def __len__(self) -> int:
        return len(self.values)

    def blank(self) -> Mask:
        blank: Mask = np.isnan(self.values)
        return blank if self.absent is None else blank | self.absent

    def take(self, rows: Rows) -> "Typed":
        absent = None if self.absent is None else self.absent[rows]
        return Typed(self.values[rows], absent, self.kind, self.mark)


@dataclass(frozen=True)
class Unreadable:
    """Lists, durations and the like: an error only once the column is used."""

    holds: str


class Text:
    """Cells of text. Each distinct one is looked at once: row i holds `values[codes[i]]`.

    `exact` marks the rows that were numbers at the source, in a column that also holds text.
    """

    def __init__(self, cells: Arrow, exact: Mask | None = None) -> None:
        cells = arrays.whole(cells.cast(pa.large_string()))
        if cells.null_count:
            cells = cells.fill_null(arrays.from_strings([""])[0])
        encoded = cells.dictionary_encode()
        self.codes: NDArray[np.int32] = arrays.to_numpy(encoded.indices, np.int32)
        self.values: Arrow = arrays.trim(encoded.dictionary)
        if self.values.nbytes < encoded.dictionary.nbytes:  # some may differ only in padding
            encoded = self.values.dictionary_encode()
            self.codes = arrays.to_numpy(encoded.indices, np.int32)[self.codes]
            self.values = encoded.dictionary
        self.exact: Mask = np.zeros(len(self.values), np.bool_)
        if exact is not None:
            self.exact[self.codes[exact]] = True

    def __len__(self) -> int:
        return len(self.codes)

    def cell(self, row: int) -> str:
        return self.value(int(self.codes[row]))

    def value(self, code: int) -> str:
        return str(self.values[code].as_py())

    def blank(self) -> Mask:
        return arrays.among(self.values, [""])[self.codes]

    def take(self, rows: NDArray[np.intp]) -> "Text":
        codes = self.codes[rows]
        return Text(self.values.take(arrays.from_numpy(codes)), self.exact[codes])

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def lower(self) -> Arrow:
        return pc.utf8_lower(self.values)

    @cached_property
    def numerals(self) -> Numerals:
        return Numerals(self.values, self.exact)

    @cached_property
    def date_like(self) -> Mask:
        return dates.date_like(self.lower)

    @cached_property
    def dates(self) -> dates.Dates:
        return dates.Dates(self.lower, self.date_like)

    def filled(self, missing_values: tuple[str, ...] = ()) -> Mask:
        """The distinct cells that are no spelling of missing, certain or possible."""
        return ~(arrays.among(self.lower, MISSING + MAYBE_MISSING) | self.declared(missing_values))

    def declared(self, missing_values: tuple[str, ...]) -> Mask:
        """The distinct cells that --missing-values names."""
        return arrays.among(self.lower, [value.strip().lower() for value in missing_values])

    def kind(self, filled: Mask) -> Kind:
        """What most of the filled cells are. The rest are then mistakes, and not categories."""
        if not filled.any():
            return "empty"
        like = self.numerals.like
        if not like[filled].all() and self._only_answers(filled):
            return "yesno"
        readable = self.numerals.fits["point"] | self.numerals.fits["comma"]
        if readable[filled].all():
            return "number"
        if self._mostly(self.date_like, filled):
            return "date"
        measured = arrays.matches(self.values, MEASUREMENT)
        if measured.sum() >= _MANY_MEASUREMENTS:
            like = like | measured
        return "number" if self._mostly(like, filled) else "text"

    def _mostly(self, like: Mask, filled: Mask) -> bool:
        like = like & filled
        if 2 * self.counts[like].sum() >= self.counts[filled].sum():
            return True
        # Many different numbers beside one frequent remark, such as "<0.5" or "not measured".
        return bool(like.sum() >= _MANY_NUMBERS and like.sum() > 2 * (filled & ~like).sum())

    def _only_answers(self, filled: Mask) -> bool:
        if filled.sum() > 50:
            return False
        keys = {level_key(cell) for cell in arrays.select(self.values, filled).to_pylist()}
        # F, T and J are as often a sex or a grade, so they count only beside their opposite.
        partners = {"f": "t", "t": "f", "j": "n"}
        return all(yes_no(key) is not None and partners.get(key, key) in keys for key in keys)


Cells: TypeAlias = Text | Typed | Unreadable
