"""What a file holds beside its table: unnamed columns, repeated headers, units and footers."""

import re
from dataclasses import dataclass

import numpy as np

from unpooled.errors import InputError
from unpooled.tables import arrow
from unpooled.tables.arrow import Floats, Mask
from unpooled.tables.cells import Cells
from unpooled.tables.distinct import DistinctCells
from unpooled.tables.header import by_name, is_index_name
from unpooled.tables.inference import FormatClues
from unpooled.tables.locations import FileRows
from unpooled.tables.numerals import looks_like_number
from unpooled.tables.options import ReadOptions
from unpooled.tables.spelling import name_key
from unpooled.tables.stored import stored_values
from unpooled.tables.table import RawTable, Remarks
from unpooled.text import counted, quoted

_TOTAL = (
    "(?:(?:grand |sub-?|sub )?total(?:s|e|es)?|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|"
    "zwischensumme|somme|suma|totaal|mean|average|avg|median|mittelwert|durchschnitt|moyenne)"
)
_TOTAL_LABEL = re.compile(rf"{_TOTAL}(?:[ :(].{{0,30}})?")
_UNIT = re.compile(r"[-=+\u2013\u2014]*|[(\[](?:-|%|1|[^\W\d][^,]*)[)\]]")
_MAX_FOOTER_ROWS = 10


@dataclass(frozen=True)
class Grid:
    """The cells under a header, with the number of each row's line."""

    names: list[str]
    columns: list[Cells]
    word: str  # "line" or "row"
    numbers: Cells

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, row: int) -> str:
        return FileRows(self.word, self.numbers).where(row)

    def keep(self, rows: Mask) -> "Grid":
        columns = [column.keep(rows) for column in self.columns]
        return Grid(self.names, columns, self.word, self.numbers.keep(rows))

    def between(self, start: int, stop: int) -> "Grid":
        rows = np.zeros(len(self), np.bool_)
        rows[start:stop] = True
        return self.keep(rows)


def tidy(grid: Grid, has_header: bool, remarks: Remarks, rowwise: bool) -> RawTable:
    """Drop what is not data. Under `rowwise`, only warn of what other rows give away."""
    if has_header:
        grid = _without_units(_without_repeated_headers(grid, remarks), remarks, rowwise)
    grid = _without_footer(grid, remarks, rowwise)
    _warn_of_subtotals(grid, remarks)
    return RawTable(_named_columns(grid, remarks), FileRows(grid.word, grid.numbers))


def _named_columns(grid: Grid, remarks: Remarks) -> dict[str, Cells]:
    named: dict[int, str] = {}
    empty = 0
    for number, (name, column) in enumerate(zip(grid.names, grid.columns, strict=True), 1):
        if name_key(name) and not is_index_name(name):
            named[number - 1] = name
        elif column.blank().all():
            empty += 1
        else:
            role = "" if named else ", as a row index"
            remarks.warn(f"left out column {number}, which has no name{role}; name it to use it")
    if empty:
        remarks.note(f"skipped {counted(empty, 'empty column')} without a name")
    return by_name(named, grid.columns.__getitem__)


def _without_repeated_headers(grid: Grid, remarks: Remarks) -> Grid:
    """Drop the headers that files keep when they are joined end to end."""
    named = [(n, c) for n, c in zip(grid.names, grid.columns, strict=True) if name_key(n)]
    texts, spellings = [column for _, column in named], [name for name, _ in named]
    suspect = np.full(len(grid), bool(named))
    for column in texts:
        suspect &= column.where(lambda text: text.spelt(*spellings))
        if not suspect.any():
            return grid
    keys = [name_key(name) for name in spellings]
    for row in np.flatnonzero(suspect).tolist():
        cells = [name_key(text.cell(row)) for text in texts]
        suspect[row] = cells == keys
        if cells != keys and sorted(cells) == sorted(keys):
            raise InputError(
                f"{remarks.source}, {grid.where(row)} repeats the header with its columns "
                "in another order. Put the columns of both parts in one order."
            )
    if not suspect.any():
        return grid
    first = grid.where(int(suspect.argmax()))
    remarks.warn(f"skipped {counted(int(suspect.sum()), 'repeated header')}, from {first} on")
    return grid.keep(~suspect)


def _say_skipped(place: str, what: str, remarks: Remarks, kept: bool) -> None:
    remarks.warn(
        f"{place} seems to hold {what}, but --privacy dp reads it as data; delete it if it is none"
        if kept
        else f"skipped {place}, which holds {what}"
    )


def _without_units(grid: Grid, remarks: Remarks, keep: bool) -> Grid:
    """Drop a row under the header that has only dashes, or units in brackets."""
    if len(grid) < 2:
        return grid
    cells = [column.cell(0) for column in grid.columns]
    if sum(map(bool, cells)) < 2 or not all(map(_UNIT.fullmatch, cells)):
        return grid
    _say_skipped(grid.where(0), "units or a rule and no values", remarks, keep)
    return grid if keep else grid.between(1, len(grid))


def _without_footer(grid: Grid, remarks: Remarks, keep: bool) -> Grid:
    end = len(grid)
    while end > max(1, len(grid) - _MAX_FOOTER_ROWS) and (what := _footer(grid, end - 1, remarks)):
        end -= 1
        _say_skipped(grid.where(end), what, remarks, keep)
    return grid if keep or end == len(grid) else grid.between(0, end)


def _footer(grid: Grid, row: int, remarks: Remarks) -> str | None:
    """Say what this last row is, if it is no data. A doubtful row stays, with a warning."""
    cells = [column.cell(row) for column in grid.columns]
    filled = [index for index, cell in enumerate(cells) if cell]
    if not filled or len(cells) < 2:
        return None
    first, text = grid.columns[filled[0]], cells[filled[0]]
    worded = len(filled) == 1 and re.search(r"[^\W\d]{2}.*[ :]|^[#*]", text) is not None
    labelled = _TOTAL_LABEL.fullmatch(name_key(text)) is not None
    lone = (worded or labelled) and _count(first, text) == 1
    total, note = lone and labelled, lone and worded
    if _sums_columns(grid, row, filled, at_least=1 if total else 2):
        return "the sums of the columns"
    if not (total or note):
        return None
    if FormatClues(first, ReadOptions()).kind in ("number", "date"):
        return f"{'a summary' if total else 'a note'} ({quoted(text)})"
    if note and re.match(r"[#*]|(?:source|notes?|quelle|generated|exported)\b", text.lower()):
        return f"a note ({quoted(text)})"
    remarks.warn(
        f"{grid.where(row)} ({quoted(text)}) was read as data; "
        "delete it if it is a summary or a note"
    )
    return None


def _count(column: Cells, cell: str) -> int:
    return sum(text.rows(arrow.among(text.values, [cell])) for text in column.texts())


def _sums_columns(grid: Grid, row: int, filled: list[int], at_least: int) -> bool:
    """Say whether this row's numbers, or any if it says "total", add up those above."""
    sums = 0
    for index in filled[:50]:
        column = grid.columns[index]
        if not looks_like_number(column.cell(row)):
            continue
        value, total, nonzero, recurs = _last_and_sum(column, row)
        if not np.isfinite(value):
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            adds_up = bool(np.isclose(total, value, rtol=1e-4, atol=0))
        if not adds_up and at_least > 1:
            return False
        # In a few rows of small whole numbers a sum can come about by chance, and so it can
        # among values of both signs, such as -1 and 1. A folder has many last rows to try.
        by_chance = nonzero < 2 * at_least or (recurs and at_least > 1)
        sums += bool(adds_up and value != 0 and not by_chance)
    return sums >= at_least


def _last_and_sum(column: Cells, row: int) -> tuple[float, float, int, bool]:
    """Return this row's number, the sum above, how many of those are not 0, and if it recurs."""
    comma = any(text.numerals.proves("comma").any() for text in column.texts())
    value = float(_rough_numbers(column.run_at(row), comma)[0])
    total, nonzero, recurs = 0.0, 0, False
    for _, run in column.runs():
        above = _rough_numbers(run, comma)
        above, row = above[: max(row, 0)], row - len(above)
        above = above[np.isfinite(above)]
        with np.errstate(over="ignore", invalid="ignore"):
            total += float(above.sum())
        nonzero += int(np.count_nonzero(above))
        recurs |= bool((above == value).any())
    return value, total, nonzero, recurs


def _rough_numbers(run: DistinctCells | arrow.Arrow, comma: bool) -> Floats:
    if not isinstance(run, DistinctCells):
        return np.asarray(stored_values(run), np.float64)
    return run.numerals.values("comma" if comma else "point")[run.codes]


def _warn_of_subtotals(grid: Grid, remarks: Remarks) -> None:
    """Warn of a row that says "total" and leaves empty a column which all others fill."""
    for column in grid.columns[:3]:
        rows = column.where(lambda text: text.matches(f"(?i){_TOTAL}(?:[ :].*)?|.* total"))
        if not rows[:-1].any():
            continue
        stated = column.where(lambda text: text.matches("(?i)(?:sub.?total|zwischensumme).*")).any()
        if stated or any(np.array_equal(other.blank(), rows) for other in grid.columns):
            row = int(rows.argmax())
            remarks.warn(
                f"{grid.where(row)} ({quoted(column.cell(row))}) was read as data; "
                "delete it and any like it if they are subtotals"
            )
            return
