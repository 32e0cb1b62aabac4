"""The one way in for tables: a file of any format that is read, or a frame in memory."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from unpooled.data.delimited import read_delimited
from unpooled.data.frames import column_from_values, from_frame, is_frame, read_parquet
from unpooled.data.header import Hints
from unpooled.data.libsvm import looks_like_libsvm, read_libsvm
from unpooled.data.reading import Reading
from unpooled.data.source import NotUtf8Error, Source
from unpooled.data.table import Matrix, Remarks, Table
from unpooled.errors import InputError

__all__ = ["column_from_values", "from_frame", "is_frame", "read_table"]

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_FORMATS = {
    rb"%PDF-": "a PDF document",
    rb"ARROW1": "an Arrow (Feather) file",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"RD[XA][23]\n|X\n\0\0": "an R data file",
    rb"SQLite format": "an SQLite database",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html|table)": "HTML or XML",
    rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"[^"]*"\s*:': "JSON",
    rb"(?i)(?:%[^\n]*\n|\s)*@relation": "an ARFF file",
    rb"version https://git-lfs": "a Git LFS pointer in the place of the data",
}


def read_table(
    path: str | Path,
    reading: Reading = Reading(),  # noqa: B008
    *,
    columns: Sequence[str] = (),
    expect: Sequence[str] = (),
    optional: str | None = None,
) -> Table | Matrix:
    """Read a file, whose format is told by its content. Only LIBSVM gives a Matrix.

    `columns` names the columns of a file without a header, which may lack the one named
    `optional`. `expect` holds names that are known to be wanted, and helps to find the header
    under titles. A header that holds the names of either is used in the place of `columns`.
    """
    _check_options(reading)
    name, hints = str(path), Hints(columns, expect, optional)
    try:
        if Path(path).is_dir():
            raise InputError(f"{name} is a folder. Name a file in it.")
        source = Source(Path(path), name, reading.encoding)
        try:
            return _read(source, reading, hints)
        except NotUtf8Error as error:
            source.fall_back(error.block)
        return _read(source, reading, hints)
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}.") from None


def _read(source: Source, reading: Reading, hints: Hints) -> Table | Matrix:
    remarks = Remarks(source.name)
    if source.compression:
        remarks.note(f"compressed with {source.compression}")
    if source.start.startswith(_WORKBOOKS):
        from unpooled.data.sheets import read_sheet

        return read_sheet(source, reading, hints, remarks)
    # PAR1 could also be the name of a first column.
    if re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", source.start):
        return read_parquet(source, reading, remarks)
    for start, what in _OTHER_FORMATS.items():
        if re.match(start, source.start):
            raise InputError(f"{source.name} is {what}. Save the table as CSV, Excel or Parquet.")
    # A label and a time of day look like LIBSVM, so these options have the last word.
    delimited = reading.header_line is not None or reading.separator is not None
    with closing(source.blocks()) as blocks:
        libsvm = not delimited and looks_like_libsvm(next(blocks, b""))
    if libsvm:
        return read_libsvm(source, reading, remarks)
    return read_delimited(source, reading, hints, remarks)


def _check_options(reading: Reading) -> None:
    if reading.header_line is not None and reading.header_line < 1:
        raise InputError("--header-line counts from 1.")
    for flag, value, choices in (
        ("--decimal", reading.decimal, ("point", "comma")),
        ("--date-order", reading.date_order, ("dmy", "mdy")),
        ("--na", reading.na, ("missing", "text")),
    ):
        if value is not None and value not in choices:
            raise InputError(f"{flag} must be {' or '.join(choices)}, not {value!r}.")
