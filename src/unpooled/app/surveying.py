"""The task of reading a new table, to find which columns and codes it has."""

from contextlib import suppress

import numpy as np

from unpooled.app.events import Reporter, Step
from unpooled.app.folder import Folder
from unpooled.app.record import FileColumn, Survey, Value
from unpooled.errors import InputError
from unpooled.tables.column import Column
from unpooled.tables.options import ReadOptions
from unpooled.tables.read import read_table
from unpooled.tables.table import Table
from unpooled.text import quoted

MOST_VALUES = 200
_SAMPLE_ROWS = 5000


def survey(folder: Folder, reporter: Reporter) -> Survey:
    upload, plan = folder.record.incoming, folder.plan
    assert upload is not None and plan is not None
    reporter.tell(Step("Reading the file"))
    path = folder.path_of(upload)
    table = read_table(path, ReadOptions(**upload.reading), columns=plan.study.columns)
    if not table.n_rows:
        raise InputError(f"{path} has no rows under its first line. Choose the file of your table.")
    columns = []
    for place, column in enumerate(table.columns if isinstance(table, Table) else []):
        assert isinstance(table, Table)
        reporter.tell(Step(f"Looking at column {quoted(column.name)}", place, len(table.names)))
        columns.append(_surveyed(column))
    return Survey(table.n_rows, columns, list(table.notes))


def _surveyed(column: Column) -> FileColumn:
    """Describe a column as far as it can be read. Its faults are left for the check."""
    kind, values, span, usual = "mixed", None, None, None
    with suppress(InputError):
        values = _values(column)
    with suppress(InputError):
        kind = column.kind()
        if kind in ("number", "date"):
            numbers = column.dates() if kind == "date" else column.numbers()
            least, low, high, most = np.nanpercentile(numbers, [0, 5, 95, 100]).tolist()
            span, usual = (least, most), (low, high)
    return FileColumn(column.name, kind, values, span, usual)


def _values(column: Column) -> list[Value] | None:
    sample = column.take(np.arange(min(len(column), _SAMPLE_ROWS)))
    if len(sample.tally().keys) > MOST_VALUES or len((tally := column.tally()).keys) > MOST_VALUES:
        return None
    codes = {key: code for code, key in column.codebook.keys.items() if code != key}
    return [
        Value(text, rows, codes.get(key, ""))
        for key, text, rows in zip(tally.keys, tally.spellings, tally.counts.tolist(), strict=True)
    ]
