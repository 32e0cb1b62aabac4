"""A table as an Excel workbook, in which text stays text."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from unpooled.errors import InputError
from unpooled.text import escaped

_MOST_ROWS, _MOST_COLUMNS = 2**20 - 1, 2**14
# What XML cannot hold, and an underscore that Excel would take for the start of such an escape.
_TO_ESCAPE = re.compile("[\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def workbook_bytes(columns: Mapping[str, Sequence[Any]]) -> bytes:
    """Return a workbook of one sheet, with the names of the columns in its first row."""
    if len(columns) > _MOST_COLUMNS or any(len(cells) > _MOST_ROWS for cells in columns.values()):
        raise InputError(
            f"A workbook holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, and this table is "
            "larger. Give the file a name that ends in .csv."
        )
    book, content = Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("Result")
    sheet.append([_cell(sheet, name) for name in columns])
    for row in zip(*columns.values(), strict=True):
        sheet.append([_cell(sheet, value) for value in row])
    book.save(content)
    return content.getvalue()


def _cell(sheet: Any, value: Any) -> Any:
    """Mark text as text, so that "5-9" is no date and "=1+1" no formula, even once it is edited."""
    if isinstance(value, float) and math.isinf(value):  # which a workbook has no number for
        value = str(value)
    if not isinstance(value, str):
        return value
    text = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", escaped(value))
    cell = WriteOnlyCell(sheet, text)
    cell.data_type, cell.number_format = "s", "@"
    return cell
