"""What a file holds beside its table: unnamed columns, repeated headers, units and footers."""

import re
from dataclasses import dataclass

import numpy as np

from unpooled.data import arrays
from unpooled.data.arrays import Floats, Mask
from unpooled.data.cells import Text, Typed
from unpooled.data.column import Places
from unpooled.data.reading import Reading
from unpooled.data.table import Remarks, Table, make_table
from unpooled.data.text import counted, name_key, quoted
from unpooled.errors import InputError

_INDEX_NAME = re.compile(r"unnamed: 0(?:\.\d+)?|__index_level_\d+__")
_TOTAL = (
    "(?:(?:grand |sub-?|sub )?total(?:s|e|es)?|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|"
    "zwischensumme|somme|suma|totaal|mean|average|avg|median|mittelwert|durchschnitt|moyenne)"
)
_TOTAL_LABEL = re.compile(rf"{_TOTAL}(?:[ :(].{{0,30}})?")
_UNIT = re.compile(r"[-=+\u2013\u2014]*|[(\[](?:-|%|1|[^\W\d][^,]*)[)\]]")
_MAX_FOOTER_ROWS = 10


@dataclass(frozen=True)
class Grid:
    names: list[str]
    columns: list[Text | Typed]
    places: Places

    def __len__(self) -> int:
        return len(self.places.numbers)

    def keep(self, rows: Mask) -> "Grid":
        chosen = np.flatnonzero(rows)
        columns = [column.take(chosen) for column in self.columns]
        return Grid(self.names, columns, self.places.take(chosen))


def is_index_name(name: str) -> bool:
    """Whether pandas made this name up for the row index."""
    return _INDEX_NAME.fullmatch(name_key(name)) is not None


def tidy(grid: Grid, has_header: bool, remarks: Remarks, reading: Reading) -> Table:
    if has_header:
        grid = _without_units(_without_repeated_headers(grid, remarks), remarks)
    grid = _without_footer(grid, remarks)
    _warn_of_subtotals(grid, remarks)
    return make_table(dict(_named_columns(grid, remarks)), grid.places, remarks, reading)


def _named_columns(grid: Grid, remarks: Remarks) -> dict[str, Text | Typed]:
    named: dict[str, Text | Typed] = {}
    empty = 0
    for number, (name, column) in enumerate(zip(grid.names, grid.columns, strict=True), 1):
        if name_key(name) and not is_index_name(name):
            named[name] = column
        elif column.blank().all():
            empty += 1
        else:
            role = "" if named else ", as a row index"
            remarks.warn(f"left out column {number}, which has no name{role}; name it to use it")
    if empty:
        remarks.note(f"skipped {counted(empty, 'empty column')} without a name")
    return named


def _without_repeated_headers(grid: Grid, remarks: Remarks) -> Grid:
    """Files that were joined end to end keep their headers."""
    named = [(n, c) for n, c in zip(grid.names, grid.columns, strict=True) if name_key(n)]
    texts = [column for _, column in named if isinstance(column, Text)]
    if not texts or len(texts) < len(named):
        return grid
    spellings = [name.lower() for name, _ in named]
    suspect = np.ones(len(grid), np.bool_)
    for text in texts:
        suspect &= arrays.among(text.lower, spellings)[text.codes]
        if not suspect.any():
            return grid
    keys = [name_key(name) for name in spellings]
    for row in np.flatnonzero(suspect).tolist():
        cells = [name_key(text.cell(row)) for text in texts]
        suspect[row] = cells == keys
        if cells != keys and sorted(cells) == sorted(keys):
            raise InputError(
                f"{remarks.source}, {grid.places.where(row)} repeats the header with its columns "
                "in another order. Put the columns of both parts in one order."
            )
    if not suspect.any():
        return grid
    first = grid.places.where(int(suspect.argmax()))
    remarks.warn(f"skipped {counted(int(suspect.sum()), 'repeated header')}, from {first} on")
    return grid.keep(~suspect)


def _without_units(grid: Grid, remarks: Remarks) -> Grid:
    """A row under the header with only dashes, or units in brackets, is part of the header."""
    if len(grid) < 2:
        return grid
    cells = [_cell(column, 0) for column in grid.columns]
    if sum(map(bool, cells)) < 2 or not all(map(_UNIT.fullmatch, cells)):
        return grid
    remarks.warn(f"skipped {grid.places.where(0)}, which holds units or a rule and no values")
    return grid.keep(np.arange(len(grid)) > 0)


def _without_footer(grid: Grid, remarks: Remarks) -> Grid:
    end = len(grid)
    while end > max(1, len(grid) - _MAX_FOOTER_ROWS) and (what := _footer(grid, end - 1, remarks)):
        end -= 1
        remarks.warn(f"skipped {grid.places.where(end)}, which holds {what}")
    return grid if end == len(grid) else grid.keep(np.arange(len(grid)) < end)


def _footer(grid: Grid, row: int, remarks: Remarks) -> str | None:
    """What this last row is, if it is no data. A row that is only suspect stays, with a warning."""
    cells = [_cell(column, row) for column in grid.columns]
    filled = [index for index, cell in enumerate(cells) if cell]
    if not filled or len(cells) < 2:
        return None
    first, text = grid.columns[filled[0]], cells[filled[0]]
    lone = isinstance(first, Text) and first.counts[first.codes[row]] == 1
    total = lone and _TOTAL_LABEL.fullmatch(name_key(text)) is not None
    if _sums_columns(grid, row, filled, at_least=1 if total else 2):
        return "the sums of the columns"
    worded = re.search(r"[^\W\d]{2}.*[ :]|^[#*]", text) is not None
    note = lone and len(filled) == 1 and worded
    if not (total or note):
        return None
    if isinstance(first, Text) and first.kind(first.filled()) in ("number", "date"):
        return f"{'a summary' if total else 'a note'} ({quoted(text)})"
    if note and re.match(r"[#*]|(?:source|notes?|quelle|generated|exported)\b", text.lower()):
        return f"a note ({quoted(text)})"
    remarks.warn(
        f"{grid.places.where(row)} ({quoted(text)}) was read as data; "
        "delete it if it is a summary or a note"
    )
    return None


def _cell(column: Text | Typed, row: int) -> str:
    if isinstance(column, Text):
        return column.cell(row)
    value = column.values[row]
    absent = np.isnan(value) or (column.absent is not None and column.absent[row])
    return "" if absent else str(value)


def _sums_columns(grid: Grid, row: int, filled: list[int], at_least: int) -> bool:
    """Whether this row's numbers are the sums of those above: all, or any if it says "total"."""
    sums = 0
    for index in filled[:50]:
        values = _rough_numbers(grid.columns[index])
        if not np.isfinite(values[row]):
            continue
        above = values[:row][np.isfinite(values[:row])]
        with np.errstate(over="ignore", invalid="ignore"):
            adds_up = bool(np.isclose(above.sum(), values[row], rtol=1e-4, atol=0))
        if not adds_up and at_least > 1:
            return False
        # In a few rows of small whole numbers a sum can come about by chance.
        sums += bool(adds_up and values[row] != 0 and np.count_nonzero(above) >= 2 * at_least)
    return sums >= at_least


def _rough_numbers(column: Text | Typed) -> Floats:
    if isinstance(column, Typed):
        return np.asarray(column.values, np.float64)
    comma = column.numerals.proves("comma").any()
    return column.numerals.values("comma" if comma else "point")[column.codes]


def _warn_of_subtotals(grid: Grid, remarks: Remarks) -> None:
    """A row that says "total" and leaves empty a column which every other row fills."""
    for column in grid.columns[:3]:
        if not isinstance(column, Text):
            continue
        rows = arrays.matches(column.lower, f"{_TOTAL}(?:[ :].*)?|.* total")[column.codes]
        if not rows[:-1].any():
            continue
        stated = arrays.matches(column.lower, "(?:sub.?total|zwischensumme).*").any()
        if stated or any(np.array_equal(other.blank(), rows) for other in grid.columns):
            row = int(rows.argmax())
            remarks.warn(
                f"{grid.places.where(row)} ({quoted(column.cell(row))}) was read as data; "
                "delete it and any like it if they are subtotals"
            )
            return
