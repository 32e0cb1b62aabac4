"""How a column is written, and the parsing of its cells by that format."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow, Floats, Mask
from unpooled.tables.dates import Order, has_short_year, iso
from unpooled.tables.distinct import DistinctCells
from unpooled.tables.missing import MAYBE_MISSING, MISSING
from unpooled.tables.numerals import GROUPED, OTHER_MARK, Mark
from unpooled.tables.options import ReadOptions
from unpooled.tables.spelling import level_key
from unpooled.tables.stored import holds_dates, stored_spellings, stored_values
from unpooled.text import quoted

Kind: TypeAlias = Literal["number", "date", "yesno", "text", "empty"]
Target: TypeAlias = Literal["missing", "number", "date"]  # what cells are parsed as

NOT_FINITE = ("is not finite", "Correct it, or leave the cell empty.")
OPEN_MARK = (
    "could have a decimal mark or a thousands separator",
    "Pass --decimal point or --decimal comma.",
)
OPEN_ORDER = (
    "could have the day or the month first",
    "Pass --date-order dmy or --date-order mdy.",
)


class Fault(NamedTuple):
    """Cells that cannot be parsed. The column puts its name into the advice."""

    cells: Mask
    problem: str
    advice: str = "Correct it, or pass --categorical {name}."


# The values, and the faults in the order in which they are to be reported.
Parsed: TypeAlias = tuple[NDArray[Any], list[Fault]]


class RunLevels(NamedTuple):
    """The distinct cells of a run as levels. Several may have one key."""

    codes: NDArray[np.int32]  # for each row, its place among the distinct cells
    present: Mask  # the distinct cells that are not missing
    keys: list[str]  # of those
    spellings: list[str]


@dataclass(frozen=True)
class ColumnFormat:
    options: ReadOptions
    kind: Kind
    missing: tuple[str, ...]  # the spellings of a missing cell
    doubtful: tuple[str, ...] = ()  # the cells that --na must settle
    mark: Mark | None = None  # None if the file leaves it open
    order: Order | None = None
    unit: str = ""  # a currency or a percent sign
    mostly_with_unit: bool = False
    doubt: str = ""  # to follow the column's name in a warning

    def with_levels(self, levels: tuple[str, ...]) -> "ColumnFormat":
        """Return a format in which these lower-case spellings are levels, and not missing."""
        if not levels:
            return self
        missing = tuple(text for text in self.missing if text not in levels)
        doubtful = tuple(text for text in self.doubtful if text.lower() not in levels)
        return replace(self, kind="text", missing=missing, doubtful=doubtful)

    def parse(self, text: DistinctCells, target: Target) -> Parsed:
        if target == "missing":
            return self._is_missing(text), self._doubts(text)
        return self._as_numbers(text) if target == "number" else self._as_dates(text)

    def values(self, chunk: Arrow) -> NDArray[Any]:
        """Return stored numbers or dates, with NaN for those that --missing-values names."""
        values = stored_values(chunk)
        for code in self._missing_days if holds_dates(chunk) else self._missing_numbers:
            values = np.where(values == code, np.nan, values)
        return values

    def stored_faults(self, chunk: Arrow, target: Target) -> list[Fault]:
        if holds_dates(chunk) == (target == "date"):
            return [Fault(np.isinf(stored_values(chunk)), *NOT_FINITE)]
        return [Fault(~np.isnan(self.values(chunk)), f"is not a {target}")]

    def levels(self, run: DistinctCells | Arrow) -> RunLevels:
        if isinstance(run, DistinctCells):
            codes, present = run.codes, ~self._is_missing(run)
            spellings, standard = run.strings(present), self._standard_spellings(run, present)
        else:
            encoded = run.dictionary_encode(null_encoding="encode")
            codes = arrow.to_numpy(encoded.indices, np.int32)
            present = ~np.isnan(self.values(encoded.dictionary))
            spellings = standard = stored_spellings(arrow.select(encoded.dictionary, present))
        keys = [level_key(new or old) for new, old in zip(standard, spellings, strict=True)]
        return RunLevels(codes, present, keys, spellings)

    def notes(self, sample: DistinctCells) -> list[str]:
        """Describe in plain words how the column is read."""
        notes = self._number_notes(sample) if self.kind == "number" else []
        dmy, mdy = sample.dates.values.values()
        if self.kind == "date" and self.order and not np.array_equal(dmy, mdy, equal_nan=True):
            notes.append("day first" if self.order == "dmy" else "month first")
        for cells, meaning in (
            (self._is_missing(sample) & ~sample.spelt(""), "missing"),
            (self._is_doubtful(sample) & (self.options.na == "text"), "a category"),
        ):
            if spellings := sorted(set(sample.strings(cells))):
                notes.append(f"{', '.join(map(quoted, spellings[:5]))} read as {meaning}")
        return notes

    def _as_numbers(self, text: DistinctCells) -> Parsed:
        numerals, numbers = text.numerals, self._numbers(text)
        other = OTHER_MARK[self.mark or "point"]
        filled = self._is_filled(text) & ~self._is_missing_number(text)
        bad = filled & ~np.isfinite(numbers)
        return np.where(filled, numbers, np.nan), [
            Fault(filled & ~numerals.like, "is not a number"),
            *self._doubts(text),
            Fault(filled & numerals.ambiguous & (self.mark is None), *OPEN_MARK),
            Fault(
                filled & numerals.proves(other),
                f"has a decimal {other}, unlike other numbers in the column",
            ),
            Fault(bad & self._is_infinite(text) if bad.any() else bad, *NOT_FINITE),
            Fault(bad, "is not a number"),
            Fault(
                filled & self._has_odd_unit(text), "has another unit than the rest of the column"
            ),
        ]

    def _as_dates(self, text: DistinctCells) -> Parsed:
        dates, filled = text.dates, self._is_filled(text)
        days = dates.values[self.order or "dmy"]
        bad = filled & np.isnan(days)
        short = bad & dates.like
        short[short] = list(map(has_short_year, text.strings(short)))
        return np.where(filled, days, np.nan), [
            Fault(filled & dates.ambiguous & (self.order is None), *OPEN_ORDER),
            Fault(
                bad & dates.proves("dmy" if self.order == "mdy" else "mdy"),
                "has its day and month in another order than other dates in the column",
            ),
            Fault(
                short,
                "does not say which century it is in",
                "Save the dates with four-digit years, or pass --categorical {name}.",
            ),
            Fault(bad, "is not a date"),
        ]

    def _doubts(self, text: DistinctCells) -> list[Fault]:
        unsettled = self._is_doubtful(text) & (self.options.na is None)
        advice = "Pass --na missing or --na text."
        return [Fault(unsettled, "could be a missing cell or a category", advice)]

    def _is_doubtful(self, text: DistinctCells) -> Mask:
        return arrow.among(text.values, self.doubtful)

    def _is_missing(self, text: DistinctCells) -> Mask:
        missing = text.spelt(*self.missing, *self.options.missing_values)
        missing[self._is_doubtful(text)] = self.options.na == "missing"
        return missing | self._is_missing_number(text)

    def _is_filled(self, text: DistinctCells) -> Mask:
        """Mark the cells that must be a number or a date, if the column is read as such."""
        filled = ~text.spelt(*MISSING, *MAYBE_MISSING, *self.options.missing_values)
        return filled | (self._is_doubtful(text) & (self.options.na == "text"))

    def _is_missing_number(self, text: DistinctCells) -> Mask:
        """Mark any spelling of a number that --missing-values names, as -999,0 for -999."""
        if not self._missing_numbers:
            return np.zeros(len(text.values), np.bool_)
        return np.isin(self._numbers(text), self._missing_numbers)

    def _is_infinite(self, text: DistinctCells) -> Mask:
        return np.isinf(self._numbers(text)) | text.matches("(?i).?(?:inf.*|∞)")

    def _has_odd_unit(self, text: DistinctCells) -> Mask:
        signed, bare = text.numerals.with_unit(self.unit), text.numerals.with_unit("")
        if self.unit != "%":
            return ~(signed | bare)
        # A bare 12 among percentages could be 12% or 1200%. Only zero is the same either way.
        odd: Mask = ~(signed if self.mostly_with_unit else bare) & (self._numbers(text) != 0)
        return odd

    def _numbers(self, text: DistinctCells) -> Floats:
        return text.numerals.values(self.mark or "point")

    def _standard_spellings(self, text: DistinctCells, chosen: Mask) -> list[str]:
        """Spell numbers and dates as every party would, and give "" for any other cell."""
        if self.kind == "date" and self.order:
            days = text.dates.values[self.order][chosen].tolist()
            return ["" if np.isnan(day) else iso(day) for day in days]
        return text.numerals.spellings(self.mark, chosen) if self.mark else [""] * chosen.sum()

    def _number_notes(self, sample: DistinctCells) -> list[str]:
        notes, numbers = ["decimal comma"] if self.mark == "comma" else [], self._numbers(sample)
        grouped = sample.matches(GROUPED[self.mark or "point"]) & np.isfinite(numbers)
        if self.mark and grouped.any():
            example = quoted(sample.strings(grouped)[0])
            notes.append(f"thousands separators: {example} is {numbers[grouped][0]:.15g}")
        if self.unit:
            notes.append("percentages: 12% is 0.12" if self.unit == "%" else f"in {self.unit}")
        if (sample.matches("0[0-9]+") & self._is_filled(sample)).any():
            notes.append("leading zeros: if these are codes, pass --categorical")
        return notes

    @cached_property
    def _missing_numbers(self) -> list[float]:
        if not self.options.missing_values:
            return []
        given = self.options.missing_values
        plain = [key for key in map(level_key, given) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", key)]
        numerals = DistinctCells.of(list(given)).numerals
        written = numerals.values(self.mark or "point")[numerals.with_unit("")]
        return list({*map(float, plain), *written[np.isfinite(written)].tolist()})

    @cached_property
    def _missing_days(self) -> list[float]:
        days = DistinctCells.of(list(self.options.missing_values)).dates.values["dmy"]
        return list(days[~np.isnan(days)].tolist())
