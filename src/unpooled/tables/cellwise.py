"""Reading each cell by itself, as differential privacy needs.

What a cell becomes, and whether it is refused, follows from its own text, the study and the
party's options for reading. No other cell has a say, so one more row changes no other row.
"""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from unpooled.tables.arrow import Arrow, Floats, Mask
from unpooled.tables.column_format import (
    NOT_FINITE,
    OPEN_MARK,
    OPEN_ORDER,
    ColumnFormat,
    Fault,
    Kind,
    Parsed,
    RunLevels,
    Target,
)
from unpooled.tables.dates import iso
from unpooled.tables.distinct import DistinctCells
from unpooled.tables.missing import DASHES, EXTENDED, MAYBE_MISSING, MISSING, NOT_AVAILABLE, SIGNS
from unpooled.tables.numerals import OTHER_MARK
from unpooled.tables.options import ReadOptions
from unpooled.tables.stored import holds_dates

_NO_DATES = (
    "is a date, and --privacy dp does not take dates",
    "Turn the column into a number such as an age, or leave it out with --drop {name}.",
)


class CellRules(NamedTuple):
    """What the study says of a column.

    In a column that may hold `either`, text counts as a missing number. `words` is the same column
    with its numbers counted as missing.
    """

    holds: Literal["numbers", "levels", "either", "words"]
    declared: tuple[str, ...] = ()  # by --levels or --positive
    drops: bool = False  # a missing cell costs its row, which cannot wait for agreement

    def format(self, options: ReadOptions, kind: Kind) -> "CellwiseFormat":
        """Return the format by these rules. `kind` only describes the column to its party."""
        mark = options.decimal or "point"
        return CellwiseFormat(options, kind, self._missing(options), mark=mark, rules=self)

    def _missing(self, options: ReadOptions) -> tuple[str, ...]:
        if self.holds == "numbers":
            return *MISSING, *MAYBE_MISSING
        declared = {text.strip().lower() for text in self.declared}
        maybe = {*NOT_AVAILABLE, *EXTENDED}
        if self.drops and self.holds != "levels":
            maybe = set(MAYBE_MISSING)
        elif (self.drops or declared) and not any(re.fullmatch(SIGNS, text) for text in declared):
            maybe |= set(DASHES)
        if options.na is not None:
            maybe = maybe - {"na", "none"} if options.na == "text" else maybe | {"none"}
        return *MISSING, *(maybe - declared)


@dataclass(frozen=True, kw_only=True)
class CellwiseFormat(ColumnFormat):
    rules: CellRules

    def stored_faults(self, chunk: Arrow, target: Target) -> list[Fault]:
        if holds_dates(chunk):
            return [Fault(~np.isnan(self.values(chunk)), *_NO_DATES)]
        return super().stored_faults(chunk, target)

    def levels(self, run: DistinctCells | Arrow) -> RunLevels:
        if isinstance(run, DistinctCells) or self.rules.holds == "levels":
            return super().levels(run)
        if self.rules.holds == "words" or holds_dates(run):
            return super().levels(pa.nulls(len(run), pa.int8()))
        return super().levels(run.cast(pa.float64(), safe=False))

    def _as_numbers(self, text: DistinctCells) -> Parsed:
        numerals, numbers, filled = text.numerals, self._numbers(text), ~self._is_missing(text)
        like, other = filled & numerals.like, OTHER_MARK[self.mark or "point"]
        ambiguous = like & numerals.ambiguous & (self.options.decimal is None)
        odd = like & ~np.isfinite(numbers)
        return np.where(filled, numbers, np.nan), [
            Fault(filled & text.dates.like, *_NO_DATES),
            Fault(
                like & numerals.proves(other),
                f"has a decimal {other}",
                f"Under --privacy dp, pass --decimal {other} if the file's numbers are "
                "written so. Else correct it, or pass --categorical {name}.",
            ),
            Fault(ambiguous & text.matches(".*,.*") if ambiguous.any() else ambiguous, *OPEN_MARK),
            Fault(odd & self._is_infinite(text) if odd.any() else odd, *NOT_FINITE),
            Fault(
                filled & np.isnan(numbers) & (self.rules.holds == "numbers"),
                "is not a number",
                "Correct it, or pass it to --missing-values.",
            ),
        ]

    _as_dates = _as_numbers

    def _doubts(self, text: DistinctCells) -> list[Fault]:
        if self.rules.holds != "levels" or self.options.date_order:
            return []
        return [Fault(text.dates.ambiguous & ~self._is_missing(text), *OPEN_ORDER)]

    def _is_missing(self, text: DistinctCells) -> Mask:
        missing = super()._is_missing(text)
        return missing | ~np.isnan(self._numbers(text)) if self.rules.holds == "words" else missing

    def _numbers(self, text: DistinctCells) -> Floats:
        return np.where(text.numerals.like, super()._numbers(text), np.nan)

    def _standard_spellings(self, text: DistinctCells, chosen: Mask) -> list[str]:
        if self.rules.holds != "levels":
            # By value, since other cells decide whether a number is stored as text or as a number.
            numbers = np.where(text.numerals.with_unit(""), self._numbers(text), np.nan)
            return ["" if np.isnan(value) else str(value) for value in numbers[chosen]]
        dates, mark = text.dates.values, self.mark or "point"
        usual = dates[self.options.date_order or "dmy"]
        days = np.where(np.isnan(usual), np.fmin(*dates.values()), usual)[chosen]
        forms = (text.numerals.spellings(each, chosen) for each in (mark, OTHER_MARK[mark]))
        return [
            usual_form or other or ("" if np.isnan(day) else iso(day))
            for usual_form, other, day in zip(*forms, days, strict=True)
        ]
