"""Converting text under the verdict on its column. Each distinct cell is looked at once."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.data import arrays
from unpooled.data.arrays import Floats, Mask, Rows
from unpooled.data.cells import Text
from unpooled.data.converter import (
    CORRECT_IT,
    NOT_FINITE,
    CellError,
    Distinct,
    Wanted,
    compact,
    declared_numbers,
    tally,
)
from unpooled.data.dates import Order, has_short_year, iso
from unpooled.data.missing import among_categories
from unpooled.data.numerals import GROUPED, LEADING_ZERO, Mark
from unpooled.data.text import level_key, quoted
from unpooled.data.verdict import Verdict


class Fault(NamedTuple):
    cells: Mask
    problem: str
    advice: str = CORRECT_IT


class Outcome:
    """What each distinct cell becomes. Of several faults, the first in the list is reported."""

    def __init__(self, values: NDArray[Any], faults: list[Fault]) -> None:
        self.values = values
        self.gravity = np.zeros(len(values), np.uint8)  # 0 is no fault
        self.reasons = [(fault.problem, fault.advice) for fault in reversed(faults)]
        for gravity, fault in enumerate(reversed(faults), 1):
            self.gravity[fault.cells] = gravity
        self.faulty = bool(self.gravity.any())


class TextConverter:
    def __init__(self, text: Text, verdict: Verdict) -> None:
        self.kind = verdict.kind
        self._text = text
        self._verdict = verdict
        self._reading = verdict.reading
        self._doubtful = arrays.among(text.values, verdict.doubtful)
        self._filled = text.filled(self._reading.missing_values)
        if self._reading.na == "text":
            self._filled |= self._doubtful
        self._outcomes: dict[Wanted, Outcome] = {}

    def outcome(self, wanted: Wanted) -> Outcome:
        if wanted not in self._outcomes:
            make = {"missing": self._as_missing, "number": self._as_numbers, "date": self._as_dates}
            self._outcomes[wanted] = make[wanted]()
        return self._outcomes[wanted]

    def check(self, wanted: Wanted, rows: Rows) -> None:
        outcome = self.outcome(wanted)
        if outcome.faulty and (gravity := outcome.gravity[self._text.codes[rows]]).any():
            row = int(gravity.argmax())
            cell = self._text.value(int(self._text.codes[rows][row]))
            raise CellError(row, cell, *outcome.reasons[gravity[row] - 1])

    def convert(self, wanted: Wanted, rows: Rows) -> NDArray[Any]:
        self.check(wanted, rows)
        return self.outcome(wanted).values.take(self._text.codes[rows])

    def distinct(self, rows: Rows) -> Distinct:
        codes = self._text.codes[rows].copy()
        counts = tally(codes, len(self._filled))
        used = (counts > 0) & ~self._missing
        spellings = arrays.select(self._text.values, used).to_pylist()
        standard = self._standard_spellings(used)
        keys = [level_key(new or old) for new, old in zip(standard, spellings, strict=True)]
        return Distinct(compact(codes, used), keys, spellings, counts[used])

    def notes(self) -> list[str]:
        notes = self._number_notes() if self.kind == "number" else []
        if self.kind == "date" and self._verdict.order and self._order_matters():
            notes.append("day first" if self._verdict.order == "dmy" else "month first")
        for cells, meaning in (
            (self._missing & (arrays.lengths(self._text.values) > 0), "missing"),
            (self._doubtful & (self._reading.na == "text"), "a category"),
        ):
            if spellings := sorted(set(arrays.select(self._text.values, cells).to_pylist())):
                notes.append(f"{', '.join(map(quoted, spellings[:5]))} read as {meaning}")
        return notes

    def _as_missing(self) -> Outcome:
        return Outcome(self._missing, [self._doubt()])

    def _as_numbers(self) -> Outcome:
        numerals, mark = self._text.numerals, self._verdict.mark
        other: Mark = "point" if mark == "comma" else "comma"
        wanted = self._filled & ~self._sentinels
        infinite = bad = wanted & ~np.isfinite(self._numbers)
        if bad.any():
            infinite = np.isinf(self._numbers) | arrays.matches(self._text.lower, ".?(?:inf.*|∞)")
        faults = [
            Fault(wanted & ~numerals.like, "is not a number"),
            self._doubt(),
            Fault(
                wanted & numerals.ambiguous & (mark is None),
                "could have a decimal mark or a thousands separator",
                "Pass --decimal point or --decimal comma.",
            ),
            Fault(
                wanted & numerals.proves(other),
                f"has a decimal {other}, unlike other numbers in the column",
            ),
            Fault(bad & infinite, *NOT_FINITE),
            Fault(bad, "is not a number"),
            Fault(wanted & self._odd_unit(), "has another unit than the rest of the column"),
        ]
        return Outcome(np.where(wanted, self._numbers, np.nan), faults)

    def _as_dates(self) -> Outcome:
        dates, order = self._text.dates, self._verdict.order
        other: Order = "dmy" if order == "mdy" else "mdy"
        values = dates.values[order or "dmy"]
        bad = self._filled & np.isnan(values)
        short = bad & self._text.date_like
        short[short] = [has_short_year(self._text.value(c)) for c in np.flatnonzero(short).tolist()]
        faults = [
            Fault(
                self._filled & dates.ambiguous & (order is None),
                "could have the day or the month first",
                "Pass --date-order dmy or --date-order mdy.",
            ),
            Fault(
                bad & dates.proves(other),
                "has its day and month in another order than other dates in the column",
            ),
            Fault(
                short,
                "does not say which century it is in",
                "Save the dates with four-digit years, or pass --categorical {name}.",
            ),
            Fault(bad, "is not a date"),
        ]
        return Outcome(np.where(self._filled, values, np.nan), faults)

    def _doubt(self) -> Fault:
        return Fault(
            self._doubtful & (self._reading.na is None),
            "could be a missing cell or a category",
            "Pass --na missing or --na text.",
        )

    @cached_property
    def _missing(self) -> Mask:
        missing = ~self._filled
        if self.kind == "text":
            missing = among_categories(self._text, self._verdict.signs)
        missing[self._doubtful] = self._reading.na == "missing"
        return missing | self._text.declared(self._reading.missing_values) | self._sentinels

    @cached_property
    def _sentinels(self) -> Mask:
        """Other spellings of the numbers that --missing-values names: -999,0 for -999."""
        declared = declared_numbers(tuple(self._reading.missing_values))
        return np.isin(self._numbers, declared) if declared else np.zeros_like(self._filled)

    @cached_property
    def _numbers(self) -> Floats:
        return self._text.numerals.values(self._verdict.mark or "point")

    def _odd_unit(self) -> Mask:
        numerals, unit = self._text.numerals, self._verdict.unit
        signed, bare = numerals.with_unit(unit), numerals.with_unit("")
        if unit != "%":
            return ~(signed | bare)
        # A bare 12 among percentages could be 12% or 1200%. Only zero is the same either way.
        odd: Mask = ~(signed if self._verdict.mostly_with_unit else bare) & (self._numbers != 0)
        return odd

    def _order_matters(self) -> bool:
        dates = self._text.dates
        telling = dates.ambiguous | dates.proves("dmy") | dates.proves("mdy")
        return bool((telling & self._filled).any())

    def _standard_spellings(self, used: Mask) -> list[str]:
        """Numbers and dates as every party would write them, and "" for any other cell."""
        if self.kind == "date" and (order := self._verdict.order):
            days = self._text.dates.values[order][used].tolist()
            return ["" if np.isnan(day) else iso(day) for day in days]
        numerals = self._text.numerals
        if not numerals.like.any() or (mark := self._verdict.mark) is None:
            return [""] * int(used.sum())
        plain = arrays.select(numerals.plain(mark), used).to_pylist()
        fits = (numerals.fits[mark] & numerals.with_unit(""))[used].tolist()
        return [cell if fit else "" for cell, fit in zip(plain, fits, strict=True)]

    def _number_notes(self) -> list[str]:
        mark, unit = self._verdict.mark, self._verdict.unit
        notes = ["decimal comma"] if mark == "comma" else []
        grouped = arrays.matches(self._text.values, GROUPED[mark or "point"])
        if mark and (found := np.flatnonzero(grouped & np.isfinite(self._numbers))).size:
            example = quoted(self._text.value(int(found[0])))
            notes.append(f"thousands separators: {example} is {self._numbers[found[0]]:.15g}")
        if unit:
            notes.append("percentages: 12% is 0.12" if unit == "%" else f"in {unit}")
        if (arrays.matches(self._text.values, LEADING_ZERO) & self._filled).any():
            notes.append("leading zeros: if these are codes, pass --categorical")
        return notes
