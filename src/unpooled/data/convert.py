"""From the cells of a column to numbers, dates, levels and missing values.

Conventions are settled on the whole column; a fault counts only if it is in the rows asked for.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unpooled.data import arrays
from unpooled.data.arrays import Floats, Mask
from unpooled.data.cells import Kind, Text, Typed
from unpooled.data.conventions import MARKS, ORDERS, Conventions
from unpooled.data.dates import Order, has_short_year, iso
from unpooled.data.missing import among_categories, doubtful
from unpooled.data.numerals import Mark
from unpooled.data.reading import Reading
from unpooled.data.text import level_key, quoted

Rows: TypeAlias = NDArray[np.intp] | slice

# Column fills in the name.
CORRECT_IT = "Correct it, or pass --categorical {name}."
_NOT_FINITE = ("is not finite", "Correct it, or leave the cell empty.")


class CellError(Exception):
    """A cell cannot be converted. `row` counts within the rows that were asked for."""

    def __init__(self, row: int, cell: str, problem: str, advice: str = CORRECT_IT) -> None:
        super().__init__(f"{quoted(cell)} {problem}.")
        self.row = row
        self.advice = advice


class Distinct(NamedTuple):
    """The different cells in some rows, before those with one key are joined."""

    codes: NDArray[np.intp]  # per row that is not missing
    keys: list[str]
    spellings: list[str]


def _declared_numbers(reading: Reading) -> list[float]:
    if not reading.missing_values:
        return []
    cells = arrays.from_strings([level_key(value) for value in reading.missing_values])
    plain = arrays.matches(cells, r"-?[0-9]+(?:\.[0-9]+)?")
    return list(arrays.parse_floats(cells, plain)[plain].tolist())


class TypedConverter:
    def __init__(self, cells: Typed, reading: Reading) -> None:
        self._cells = cells
        self._reading = reading
        self.kind: Kind = cells.kind

    def missing(self, rows: Rows) -> Mask:
        missing = self._cells.blank()[rows]
        values = self._cells.values[rows]
        if self.kind == "number":
            for number in _declared_numbers(self._reading):
                missing |= values == number
        elif self._reading.missing_values:
            declared = Text(arrays.from_strings(self._reading.missing_values))
            missing |= np.isin(values, declared.dates.values["dmy"])
        return missing

    def numbers(self, rows: Rows) -> Floats:
        return self._values(rows, "number")

    def dates(self, rows: Rows) -> Floats:
        return self._values(rows, "date")

    def distinct(self, rows: Rows) -> Distinct:
        values, codes = np.unique(self._cells.values[rows], return_inverse=True)
        spellings = [self._spell(value) for value in values]
        return Distinct(codes, [level_key(spelling) for spelling in spellings], spellings)

    def notes(self) -> list[str]:
        return ["decimal comma"] if self._cells.mark == "comma" else []

    def _values(self, rows: Rows, kind: Kind) -> Floats:
        values = self._cells.values[rows].astype(np.float64)
        values[self.missing(rows)] = np.nan
        bad = np.isinf(values) if kind == self.kind else ~np.isnan(values)
        if not bad.any():
            return values
        row = int(bad.argmax())
        cell = self._spell(values[row])
        if kind == self.kind:
            raise CellError(row, cell, *_NOT_FINITE)
        raise CellError(row, cell, f"is not a {kind}")

    def _spell(self, value: float) -> str:
        return iso(value) if self.kind == "date" else str(value).removesuffix(".0")


class TextConverter:
    def __init__(self, text: Text, conventions: Conventions) -> None:
        self._text = text
        self._file = conventions
        self._reading = conventions.reading
        declared = self._reading.missing_values
        self._filled = text.filled(declared)
        self.kind = text.kind(self._filled)
        self._doubtful = doubtful(text, self.kind, self._filled) & ~text.declared(declared)
        if self._reading.na == "text" and self._doubtful.any():
            self._filled = self._filled | self._doubtful
            self.kind = text.kind(self._filled)

    def missing(self, rows: Rows) -> Mask:
        self._refuse_doubtful(rows)
        return self._missing[self._text.codes[rows]]

    def numbers(self, rows: Rows) -> Floats:
        wanted = self._filled & ~self._sentinels
        self._refuse(wanted & ~self._text.numerals.like, rows, "is not a number")
        self._refuse_doubtful(rows)
        if self._mark is None:
            problem = "could have a decimal mark or a thousands separator"
            advice = "Pass --decimal point or --decimal comma."
            self._refuse(wanted & self._text.numerals.ambiguous, rows, problem, advice)
        other: Mark = "point" if self._mark == "comma" else "comma"
        problem = f"has a decimal {other}, unlike other numbers in the column"
        self._refuse(wanted & self._text.numerals.proves(other), rows, problem)
        if (bad := wanted & ~np.isfinite(self._numbers)).any():
            infinite = np.isinf(self._numbers) | arrays.matches(self._text.lower, ".?(?:inf.*|∞)")
            self._refuse(bad & infinite, rows, *_NOT_FINITE)
            self._refuse(bad, rows, "is not a number")
        self._refuse(wanted & self._odd_unit, rows, "has another unit than the rest of the column")
        return np.where(wanted, self._numbers, np.nan)[self._text.codes[rows]]

    def dates(self, rows: Rows) -> Floats:
        if self._order is None:
            problem = "could have the day or the month first"
            advice = "Pass --date-order dmy or --date-order mdy."
            self._refuse(self._filled & self._text.dates.ambiguous, rows, problem, advice)
        values = self._text.dates.values[self._order or "dmy"]
        bad = self._filled & np.isnan(values)
        other: Order = "dmy" if self._order == "mdy" else "mdy"
        problem = "has its day and month in another order than other dates in the column"
        self._refuse(bad & self._text.dates.proves(other), rows, problem)
        short = np.zeros_like(bad)
        short[bad] = [
            has_short_year(self._text.value(code)) for code in np.flatnonzero(bad).tolist()
        ]
        advice = "Save the dates with four-digit years, or pass --categorical {name}."
        self._refuse(short, rows, "does not say which century it is in", advice)
        self._refuse(bad, rows, "is not a date")
        return np.where(self._filled, values, np.nan)[self._text.codes[rows]]

    def distinct(self, rows: Rows) -> Distinct:
        codes = self._text.codes[rows]
        used = np.bincount(codes, minlength=len(self._filled)) > 0
        spellings = arrays.select(self._text.values, used).to_pylist()
        standard = self._standard_spellings(used)
        keys = [level_key(new or old) for new, old in zip(standard, spellings, strict=True)]
        return Distinct((np.cumsum(used) - 1)[codes], keys, spellings)

    def notes(self) -> list[str]:
        notes = self._number_notes() if self.kind == "number" else []
        if self.kind == "date" and self._order and self._order_matters():
            notes.append("day first" if self._order == "dmy" else "month first")
        for cells, meaning in (
            (self._missing & (arrays.lengths(self._text.values) > 0), "missing"),
            (self._doubtful & (self._reading.na == "text"), "a category"),
        ):
            if spellings := sorted(set(arrays.select(self._text.values, cells).to_pylist())):
                notes.append(f"{', '.join(map(quoted, spellings[:5]))} read as {meaning}")
        return notes

    def _refuse(self, bad: Mask, rows: Rows, problem: str, advice: str = CORRECT_IT) -> None:
        if not bad.any():
            return
        codes = self._text.codes[rows]
        if (found := np.flatnonzero(bad[codes])).size:
            row = int(found[0])
            raise CellError(row, self._text.value(int(codes[row])), problem, advice)

    def _refuse_doubtful(self, rows: Rows) -> None:
        if self._reading.na is None:
            advice = "Pass --na missing or --na text."
            self._refuse(self._doubtful, rows, "could be a missing cell or a category", advice)

    def _weight(self, cells: Mask) -> int:
        return int(self._text.counts[cells & self._filled].sum())

    @cached_property
    def _missing(self) -> Mask:
        missing = among_categories(self._text) if self.kind == "text" else ~self._filled
        missing[self._doubtful] = self._reading.na == "missing"
        return missing | self._text.declared(self._reading.missing_values) | self._sentinels

    @cached_property
    def _sentinels(self) -> Mask:
        """Other spellings of the numbers that --missing-values names: -999,0 for -999."""
        declared = _declared_numbers(self._reading)
        return np.isin(self._numbers, declared) if declared else np.zeros_like(self._filled)

    @cached_property
    def _mark(self) -> Mark | None:
        numerals = self._text.numerals
        votes = {mark: self._weight(numerals.proves(mark)) for mark in MARKS}
        if any(votes.values()):
            return max(MARKS, key=votes.__getitem__)
        if not self._weight(numerals.ambiguous):
            return "point"
        return self._file.mark() or (None if self._file.may_use_commas else "point")

    @cached_property
    def _numbers(self) -> Floats:
        return self._text.numerals.values(self._mark or "point")

    @cached_property
    def _unit(self) -> str:
        """The commonest currency or percent sign, if any cell has one."""
        numerals = self._text.numerals
        if numerals.units is None:
            return ""
        units = set(arrays.select(numerals.units, self._filled & numerals.like).to_pylist()) - {""}
        return str(
            max(sorted(units), key=lambda u: self._weight(numerals.with_unit(u)), default="")
        )

    @cached_property
    def _odd_unit(self) -> Mask:
        numerals = self._text.numerals
        signed, bare = numerals.with_unit(self._unit), numerals.with_unit("")
        if self._unit != "%":
            return ~(signed | bare)
        # A bare 12 among percentages could be 12% or 1200%. Only zero is the same either way.
        usual = signed if self._weight(signed) >= self._weight(bare) else bare
        odd: Mask = ~usual & (self._numbers != 0)
        return odd

    @cached_property
    def _order(self) -> Order | None:
        votes = {order: self._weight(self._text.dates.proves(order)) for order in ORDERS}
        if any(votes.values()):
            return max(ORDERS, key=votes.__getitem__)
        return self._file.order() if self._weight(self._text.dates.ambiguous) else "dmy"

    def _order_matters(self) -> bool:
        dates = self._text.dates
        return self._weight(dates.ambiguous | dates.proves("dmy") | dates.proves("mdy")) > 0

    def _standard_spellings(self, used: Mask) -> list[str]:
        """Numbers and dates as every party would write them, and "" for any other cell."""
        if self.kind == "date" and self._order:
            days = self._text.dates.values[self._order][used].tolist()
            return ["" if np.isnan(day) else iso(day) for day in days]
        numerals = self._text.numerals
        if not numerals.like.any() or self._mark is None:
            return [""] * int(used.sum())
        plain = arrays.select(numerals.plain(self._mark), used).to_pylist()
        fits = (numerals.fits[self._mark] & numerals.with_unit(""))[used].tolist()
        return [cell if fit else "" for cell, fit in zip(plain, fits, strict=True)]

    def _number_notes(self) -> list[str]:
        notes = ["decimal comma"] if self._mark == "comma" else []
        group = r"\." if self._mark == "comma" else ","
        grouped = arrays.matches(self._text.values, f".*[0-9](?:{group}|[^0-9.,eE])[0-9]{{3}}.*")
        if self._mark and (found := np.flatnonzero(grouped & np.isfinite(self._numbers))).size:
            example = quoted(self._text.value(int(found[0])))
            notes.append(f"thousands separators: {example} is {self._numbers[found[0]]:.15g}")
        if self._unit:
            notes.append("percentages: 12% is 0.12" if self._unit == "%" else f"in {self._unit}")
        if self._weight(arrays.matches(self._text.values, "0[0-9]+")):
            notes.append("leading zeros: if these are codes, pass --categorical")
        return notes
