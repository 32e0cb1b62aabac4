"""Parquet files."""

import re
from typing import Any

import pyarrow as pa

from unpooled.errors import InputError
from unpooled.tables import cells, limits
from unpooled.tables.cells import Cells
from unpooled.tables.file import InputFile
from unpooled.tables.frames import append_arrow, named_columns
from unpooled.tables.locations import FileRows
from unpooled.tables.table import RawTable

NAME = "Parquet"
IN_FOLDERS = True

_BUFFER_BYTES = 2**20
_FIRST_TEXT_ROWS = 256


def recognises(file: InputFile) -> bool:
    # PAR1 could also be the name of a first column.
    return re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", file.start) is not None


def read(file: InputFile) -> RawTable:
    """Read one column at a time, since Arrow holds a page of each column that it is reading."""
    from pyarrow import parquet

    file.remarks.note("Parquet")
    try:
        with file.binary() as stream:
            opened = parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            _check_size(opened.metadata, file.name)
            schema = opened.schema_arrow
            columns = named_columns(
                schema.names,
                lambda index: _column(opened, schema.field(index), Cells(file.job.spill)),
                file.remarks,
            )
            return RawTable(columns, FileRows("row", range(1, opened.metadata.num_rows + 1)))
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError):
        raise InputError(
            f"{file.name} is a damaged or incomplete Parquet file. Copy or export it again."
        ) from None


def _column(opened: Any, field: Any, column: Cells) -> Cells:
    append_arrow(column, pa.nulls(0, field.type))  # to learn whether the type can be read at all
    if column.unreadable:
        return column
    rows = cells.RUN_ROWS if pa.types.is_primitive(field.type) else _text_rows(opened, field.name)
    for batch in opened.iter_batches(rows, columns=[field.name], use_threads=False):
        batch.validate(full=True)
        append_arrow(column, batch.column(field.name))
    if len(column) != opened.metadata.num_rows and not column.unreadable:
        raise ValueError("the columns differ in length")
    return column


def _text_rows(opened: Any, name: str) -> int:
    """Choose a batch size for text from its first cells. Metadata give only a packed size."""
    if opened.metadata.num_rows <= _FIRST_TEXT_ROWS:
        return cells.RUN_ROWS
    first = next(opened.iter_batches(_FIRST_TEXT_ROWS, columns=[name], use_threads=False), None)
    if first is None:
        raise ValueError("the rows are missing")
    fitting = cells.RUN_BYTES * len(first) // max(first.nbytes, 1)
    return int(max(1, min(fitting, cells.RUN_ROWS // 8)))  # later cells may be longer


def _check_size(metadata: Any, source: str) -> None:
    groups = (metadata.row_group(index) for index in range(metadata.num_row_groups))
    if (
        metadata.num_rows * metadata.num_columns > limits.MAX_PARQUET_CELLS
        or sum(group.total_byte_size for group in groups) > limits.MAX_DECOMPRESSED_BYTES
    ):
        raise InputError(
            f"{source} is over the limit of {limits.MAX_PARQUET_CELLS:,} cells or "
            f"{limits.MAX_DECOMPRESSED_BYTES // 2**30} GiB. Save only the columns that are needed, "
            "or divide it into a folder of files."
        )
