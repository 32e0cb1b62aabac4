"""Inferring a column's format from its cells, and from the other columns where those leave it open.

Rules that count rows see every row. Rules that look at the different values see a sample: the
first ones, and every spelling that bears on what is missing.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from unpooled.tables import arrow
from unpooled.tables.arrow import Mask
from unpooled.tables.cells import Cells
from unpooled.tables.column_format import ColumnFormat, Kind
from unpooled.tables.dates import ORDERS, Order
from unpooled.tables.distinct import EXACT, DistinctCells, dictionary_of
from unpooled.tables.missing import MAYBE_MISSING, MISSING, SIGNS, among_levels, doubtful
from unpooled.tables.numerals import MARKS, Mark
from unpooled.tables.options import ReadOptions
from unpooled.tables.spelling import level_key, yes_no
from unpooled.tables.stored import holds_dates, stored_spellings, stored_values

T = TypeVar("T")

SAMPLE_VALUES = 10_000
_SAMPLE_BYTES = 2**20
_MEASUREMENT = r"[<>~]? ?[+-]?[0-9]+(?:[.,][0-9]+)? [^0-9]{1,8}|[+-]?[0-9]+[.,][0-9]+[^0-9]{1,8}"
_MANY_MEASUREMENTS = 20
_MANY_NUMBERS = 5


class FormatClues:
    """What one column's own cells show."""

    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        self.rows: Counter[str] = Counter()  # filled rows, by their traits
        self.units: Counter[str] = Counter()
        self.doubtful: tuple[str, ...] = ()
        self.missing = (*MISSING, *MAYBE_MISSING)
        unfilled = (*self.missing, *options.missing_values)
        for _, run in cells.runs() if cells.has_text or cells.has_dates else ():
            if isinstance(run, DistinctCells):
                self._count(run, ~run.spelt(*unfilled))
            else:
                count = len(run) - int(np.count_nonzero(np.isnan(stored_values(run))))
                self.rows["filled"] += count
                self.rows["date" if holds_dates(run) else "number"] += count
        self.kind: Kind = "date" if self.rows["date"] > self.rows["number"] else "number"
        if not cells.has_text:
            return
        sample = sample_of(cells)
        filled = ~sample.spelt(*unfilled)
        self.kind = self._kind(sample, filled)
        unsure = doubtful(sample, self.kind, filled) & ~sample.spelt(*options.missing_values)
        self.doubtful = tuple(sample.strings(unsure))
        if options.na == "text" and self.doubtful:
            as_text = cells.where(lambda text: arrow.among(text.values, self.doubtful))
            self.rows["filled"] += int(as_text.sum())
            self.kind = self._kind(sample, filled | unsure)
        if self.kind == "text":
            self.missing = among_levels(sample)

    def _count(self, text: DistinctCells, filled: Mask) -> None:
        numerals, dates = text.numerals, text.dates
        traits: dict[str, Mask] = {
            "filled": filled,
            "number": numerals.like,
            "date": dates.like,
            "open mark": numerals.ambiguous,
            "open order": dates.ambiguous,
            **{mark: numerals.proves(mark) for mark in MARKS},
            **{order: dates.proves(order) for order in ORDERS},
        }
        if numerals.ambiguous.any():
            traits["open comma"] = numerals.ambiguous & text.matches(".*,.*")
        if not numerals.like[filled].all():
            traits["measurement"] = text.matches(_MEASUREMENT) & ~numerals.like
        self.rows.update({trait: text.rows(cells & filled) for trait, cells in traits.items()})
        for unit in numerals.units_among(filled):
            self.units[unit] += text.rows(numerals.with_unit(unit) & filled & numerals.like)

    def _kind(self, sample: DistinctCells, filled: Mask) -> Kind:
        """Say what most of the filled cells are. The rest are then mistakes, not categories."""
        numbers, like = self.rows["number"], sample.numerals.like
        if not filled.any():
            return "empty"
        if numbers == self.rows["filled"] and sample.numerals.readable[filled].all():
            return "number"
        if filled.sum() <= 50 and only_answers(sample.strings(filled)):
            return "yesno"
        if self._mostly(self.rows["date"], sample.dates.like, filled):
            return "date"
        if (measured := sample.matches(_MEASUREMENT)).sum() >= _MANY_MEASUREMENTS:
            numbers, like = numbers + self.rows["measurement"], like | measured
        return "number" if self._mostly(numbers, like, filled) else "text"

    def _mostly(self, rows: int, like: Mask, filled: Mask) -> bool:
        # Or many different numbers beside one frequent remark, such as "<0.5" or "not measured".
        values, remarks = int((like & filled).sum()), int((filled & ~like).sum())
        return 2 * rows >= self.rows["filled"] or values >= max(_MANY_NUMBERS, 2 * remarks + 1)


class TableFormat:
    """The formats of a table's columns, each inferred when it is first asked for."""

    def __init__(self, columns: Sequence[Cells], options: ReadOptions) -> None:
        self.options = options
        self._columns = columns
        self._evidence: dict[tuple[Cells, tuple[str, ...]], FormatClues] = {}

    def options_with(self, codes: tuple[str, ...]) -> ReadOptions:
        """Return the options for a column that has these further spellings of missing."""
        every = (*self.options.missing_values, *codes)
        return replace(self.options, missing_values=every) if codes else self.options

    def evidence(self, cells: Cells, codes: tuple[str, ...] = ()) -> FormatClues:
        if (cells, codes) not in self._evidence:
            self._evidence[cells, codes] = FormatClues(cells, self.options_with(codes))
        return self._evidence[cells, codes]

    def of(self, cells: Cells, codes: tuple[str, ...] = ()) -> ColumnFormat:
        seen = self.evidence(cells, codes)
        unit = max(sorted(set(seen.units) - {""}), key=seen.units.__getitem__, default="")
        bare = seen.rows["number"] - sum(n for other, n in seen.units.items() if other)
        mark = cells.mark or _commonest(MARKS, seen.rows)
        order = _commonest(ORDERS, seen.rows)
        return ColumnFormat(
            self.options_with(codes),
            seen.kind,
            seen.missing,
            seen.doubtful,
            mark or (self._mark_for(seen) if seen.rows["open mark"] else "point"),
            order or (self._order if seen.rows["open order"] else "dmy"),
            unit,
            seen.units[unit] >= bare,
            "" if self.options.decimal or seen.kind != "number" else self._doubt(seen, mark),
        )

    def _mark_for(self, seen: FormatClues) -> Mark | None:
        return (self._is_thinly_proven(seen) and self.options.decimal) or self._mark

    def _is_thinly_proven(self, seen: FormatClues) -> bool:
        """Say whether fewer cells prove the table's mark than it makes into thousands here."""
        if self._mark is None or any(cells.mark for cells in self._columns):
            return False
        commas = seen.rows["open comma"]
        thousands = commas if self._mark == "point" else seen.rows["open mark"] - commas
        proofs = sum(clues.rows[self._mark] for clues in self._of_kind("number"))
        return 0 < proofs < min(thousands, _MANY_NUMBERS)

    def _doubt(self, seen: FormatClues, column_mark: Mark | None) -> str:
        if column_mark is None and seen.rows["open mark"] and self._is_thinly_proven(seen):
            cell, other = ("1.100", "point") if self._mark == "comma" else ("1,100", "comma")
            return (
                f"has cells like {cell}, which were read as 1100, since a few cells elsewhere have "
                f"a decimal {self._mark}. If they are 1.1, pass --decimal {other}."
            )
        stored = any(cells.mark == "point" for cells in self._columns)
        if column_mark == "comma" and (
            stored or any(c.rows["point"] for c in self._of_kind("number"))
        ):
            return (
                'has cells like "1,2", which were read as 1.2, though other cells have decimal '
                "points. If they list ticked boxes, pass --categorical {name}."
            )
        return ""

    @cached_property
    def _mark(self) -> Mark | None:
        numeric = self._of_kind("number")
        stored = {cells.mark for cells in self._columns}
        marks = [m for m in MARKS if m in stored or any(seen.rows[m] for seen in numeric)]
        if len(marks) == 1 or self.options.decimal:
            return marks[0] if len(marks) == 1 else self.options.decimal
        commas = any(seen.rows["open comma"] and not seen.rows["point"] for seen in numeric)
        return None if marks or commas else "point"

    @cached_property
    def _order(self) -> Order | None:
        dated = self._of_kind("date")
        orders = [order for order in ORDERS if any(seen.rows[order] for seen in dated)]
        return orders[0] if len(orders) == 1 else self.options.date_order

    def _of_kind(self, kind: Kind) -> list[FormatClues]:
        every = (self.evidence(cells) for cells in self._columns if cells.has_text)
        return [seen for seen in every if seen.kind == kind]


def sample_of(cells: Cells) -> DistinctCells:
    """Return a column's first distinct cells, and any later ones that tell what is missing."""
    sample, full = None, False
    for _, run in cells.runs():
        if not isinstance(run, DistinctCells):
            if full:
                continue
            spellings = stored_spellings(run.unique()[:SAMPLE_VALUES])
            run = DistinctCells.of([_marked(text, holds_dates(run)) for text in spellings])
        sample = run if sample is None else _of_values([sample.marked, run.marked])
        early = arrow.lengths(sample.values).cumsum() <= _SAMPLE_BYTES
        early[SAMPLE_VALUES:] = False
        if not early.all():
            telling = sample.spelt(*MISSING, *MAYBE_MISSING) | sample.matches(SIGNS)
            sample, full = _of_values([arrow.select(sample.marked, early | telling)]), True
    return sample or DistinctCells.of([])


def _marked(spelling: str, is_date: bool) -> str:
    return EXACT + spelling if spelling[-1:].isdigit() and not is_date else spelling


def _of_values(values: list[arrow.Arrow]) -> DistinctCells:
    return DistinctCells(dictionary_of(pa.concat_arrays(values)))


def _commonest(choices: Sequence[T], rows: Counter[str]) -> T | None:
    proven = [choice for choice in choices if rows[str(choice)]]
    return max(proven, key=lambda choice: rows[str(choice)], default=None)


def only_answers(cells: list[str]) -> bool:
    keys = set(map(level_key, cells))
    # F, T and J are as often a sex or a grade, so they count only beside their opposite.
    partners = {"f": "t", "t": "f", "j": "n"}
    return all(yes_no(key) is not None and partners.get(key, key) in keys for key in keys)
