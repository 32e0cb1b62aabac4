"""Excel and OpenDocument workbooks."""

import datetime as dt
import io
import zipfile
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from unpooled.errors import InputError
from unpooled.tables import arrow
from unpooled.tables.cells import Cells
from unpooled.tables.file import InputFile
from unpooled.tables.frames import append_objects, spell
from unpooled.tables.header import HEAD_RECORDS, find_layout
from unpooled.tables.options import Hints
from unpooled.tables.records import Record
from unpooled.tables.spelling import name_key
from unpooled.tables.table import RawTable, Remarks
from unpooled.tables.tidy import Grid, tidy
from unpooled.tables.xlsx import check_archive, hidden_faults
from unpooled.text import counted, quoted

NAME = "a ZIP archive or a workbook"
IN_FOLDERS = False


class _Sheet(NamedTuple):
    name: str
    rows: dict[int, list[Any]]  # those that are not empty, by their number
    merged: list[int]  # the first row of each merged range

    def head(self, start: int = 1) -> list[Record]:
        numbers = islice((number for number in self.rows if number >= start), HEAD_RECORDS)
        return [Record(number, list(map(spell, self.rows[number]))) for number in numbers]


def recognises(file: InputFile) -> bool:
    return file.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read(file: InputFile) -> RawTable:
    options, hints, remarks = file.options, file.hints, file.remarks
    sheet = _choose(_load(file, options.sheet), hints, remarks)
    remarks.note(f"workbook, sheet {quoted(sheet.name)}")
    if hints.rowwise:
        rows = {n: row + [""] * (len(hints.columns) - len(row)) for n, row in sheet.rows.items()}
        sheet = sheet._replace(rows=rows)
    else:
        sheet = _without_margin(sheet, len(hints.columns))
    head = sheet.head(options.header_line or 1)
    layout = find_layout(head, hints, options.header_line, remarks, "row")
    start = (
        head[layout.first_row - 1].line + 1 if layout.has_header else head[layout.first_row].line
    )
    numbers = [number for number in sheet.rows if number >= start]
    width = len(head[0].cells)
    columns = [_cells([sheet.rows[number][index] for number in numbers]) for index in range(width)]
    if numbers and (gaps := numbers[-1] - start + 1 - len(numbers)):
        (remarks.note if width > 1 else remarks.warn)(f"skipped {counted(gaps, 'empty row')}")
    if merged := [number for number in sheet.merged if number >= start]:
        remarks.warn(
            f"cells are merged, first in row {min(merged)}; only the first of each group has "
            "the value, and the others are missing"
        )
    names = layout.names + [""] * (width - len(layout.names))
    grid = Grid(names, columns, "row", Cells.of(arrow.from_numpy(np.array(numbers, np.int64))))
    return tidy(grid, layout.has_header, remarks, hints.rowwise)


def _without_margin(sheet: _Sheet, n_names: int) -> _Sheet:
    """Drop empty columns on the left, unless --columns has a name for each."""
    rows = sheet.rows
    width = len(next(iter(rows.values())))
    margin = next(i for i in range(width) if any(row[i] != "" for row in rows.values()))
    if not margin or width == n_names:
        return sheet
    return sheet._replace(rows={number: row[margin:] for number, row in rows.items()})


def _cells(items: list[Any]) -> Cells:
    # A duration has no meaning as a feature, but may stand among a sheet's other cells.
    items = [str(item) if isinstance(item, dt.timedelta) else item for item in items]
    append_objects(cells := Cells(), [None if item == "" else item for item in items])
    return cells


def _load(file: InputFile, wanted: str | None) -> list[_Sheet]:
    """Load the wanted sheet, or else every visible one."""
    file.check_unstreamed("a workbook")
    with file.binary() as stream:
        data = stream.read()
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        if archive is not None:
            file.check_unstreamed("a workbook", sum(m.file_size for m in archive.infolist()))
            check_archive(archive, file.name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return [_sheet(book, archive, name, file.name) for name in _names(book, wanted, file)]
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except PasswordError:
        raise InputError(f"{file.name} has a password. Save a copy without one.") from None
    except BaseException:  # a panic in calamine's Rust code is not an Exception
        raise InputError(
            f"{file.name} is damaged, or is not a workbook. Save it again as .xlsx or CSV."
        ) from None


def _names(book: CalamineWorkbook, wanted: str | None, file: InputFile) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if matching := [name for name in names if name_key(name) == name_key(wanted)]:
        return [wanted] if wanted in names else matching[:1]
    raise InputError(
        f"{file.name} has no sheet {quoted(wanted)}. "
        f"Pass --sheet with one of {', '.join(map(quoted, names))}."
    )


def _sheet(
    book: CalamineWorkbook, archive: zipfile.ZipFile | None, name: str, source: str
) -> _Sheet:
    faults = hidden_faults(archive, name, f"{source}, sheet {quoted(name)}") if archive else {}
    sheet = book.get_sheet_by_name(name)
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    width = max([*map(len, grid[:1]), *(column + 1 for _, column in faults)], default=0)
    for (row, column), text in faults.items():
        grid.extend([] for _ in range(row + 1 - len(grid)))
        grid[row].extend([""] * (width - len(grid[row])))
        grid[row][column] = text
    rows = {
        number: row + [""] * (width - len(row))
        for number, row in enumerate(grid, 1)
        if any(not isinstance(cell, str) or cell.strip() for cell in row)
    }
    return _Sheet(name, rows, [first[0] + 1 for first, _ in sheet.merged_cell_ranges or ()])


def _choose(sheets: list[_Sheet], hints: Hints, remarks: Remarks) -> _Sheet:
    filled = [sheet for sheet in sheets if sheet.rows]
    if not filled:
        raise InputError(f"{remarks.source} is empty, or the sheet that was asked for is.")
    if len(filled) == 1:
        return filled[0]
    wanted = {name_key(name) for name in hints.expect}
    holding = [sheet for sheet in filled if wanted and _may_hold(sheet, wanted)]
    holding = holding or [sheet for sheet in filled if _is_table(sheet) and not hints.rowwise]
    if len(holding) == 1:
        remarks.warn(
            f"read sheet {quoted(holding[0].name)}, the only one of {len(filled)} that looks "
            "like the table; pass --sheet for another"
        )
        return holding[0]
    raise InputError(
        f"{remarks.source} has several sheets. "
        f"Pass --sheet with one of {', '.join(quoted(sheet.name) for sheet in filled)}."
    )


def _is_table(sheet: _Sheet) -> bool:
    return sum(sum(map(bool, record.cells)) > 1 for record in sheet.head()) > 1


def _may_hold(sheet: _Sheet, wanted: set[str]) -> bool:
    found = (len(wanted & set(map(name_key, record.cells))) for record in sheet.head())
    return any(2 * count > len(wanted) for count in found)
