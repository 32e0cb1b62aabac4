"""Data frames in R's .rds and .rda files."""

import re
from collections.abc import Iterator

import numpy as np

from unpooled.errors import InputError
from unpooled.tables import arrow, limits
from unpooled.tables.cells import Cells
from unpooled.tables.file import InputFile
from unpooled.tables.frames import named_columns
from unpooled.tables.locations import FileRows
from unpooled.tables.native import check_cells, date_cells, factor_cells, number_cells, text_cells
from unpooled.tables.readers import r_objects
from unpooled.tables.readers.r_objects import (
    DOUBLE,
    INTEGER,
    LIST,
    LOGICAL,
    PAIRLIST,
    STRINGS,
    RObject,
)
from unpooled.tables.spelling import name_key
from unpooled.tables.table import RawTable, Remarks
from unpooled.text import listed, quoted

NAME = "an R file"
IN_FOLDERS = False

_SIGNATURE = re.compile(rb"RD[XAB][23]\r?\n|X\n\0\0\0[\2\3]|A\r?\n[23]\r?\n\d{6}\r?\n\d{6}\r?\n")
_NUMERIC = (LOGICAL, INTEGER, DOUBLE)
_SECONDS_IN = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def recognises(file: InputFile) -> bool:
    return _SIGNATURE.match(file.start) is not None


def read(file: InputFile) -> RawTable:
    file.remarks.note("R file")
    try:
        frame = _choose(dict(_frames(_parse(file))), file)
        rows, names, columns = _count_rows(frame), frame.texts_of("names"), frame.values
        check_cells(file, NAME, rows * len(columns))
        named = named_columns(names, lambda at: _cells(columns[at], rows), file.remarks)
        for name, column in zip(names, columns, strict=True):
            _remark_on_units(name, column, file.remarks)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{file.name} holds text in another encoding than expected. Pass its encoding, such "
            "as --encoding cp1252 for Western Windows."
        ) from None
    except Exception:  # in a damaged file, any object can stand in the place of any other
        raise InputError(
            f"{file.name} is damaged, or holds R objects that cannot be read. Copy it again, or "
            "save the data frame by itself with saveRDS()."
        ) from None
    return RawTable(named, FileRows("row", range(1, rows + 1)))


def _parse(file: InputFile) -> RObject:
    file.check_unstreamed(NAME)
    data, strings = file.first_bytes(limits.MAX_R_BYTES + 1), 0

    def count(more: int) -> None:
        nonlocal strings
        strings += more
        if len(data) > limits.MAX_R_BYTES or strings > limits.MAX_R_STRINGS:
            raise InputError(
                f"{file.name} holds over {limits.MAX_R_BYTES // 2**20} MiB or "
                f"{limits.MAX_R_STRINGS:,} cells of text, the limits for an R file. Save only the "
                "columns that are needed, or save it as CSV or Parquet."
            )
        file.check_unstreamed(NAME, len(data) + 100 * strings)

    count(0)
    return r_objects.parse(data, file.options.encoding, count)


def _frames(found: RObject, name: str = "") -> Iterator[tuple[str, RObject]]:
    """Yield the data frames in an object, in a workspace, or in a list with names."""
    if found.type not in (LIST, PAIRLIST):
        return
    classes = found.texts_of("class")
    if "data.frame" in classes:
        yield name, found
    elif not classes:
        for part, item in zip(found.texts_of("names"), found.values, strict=False):
            yield from _frames(item, f"{name}.{part}" if name else part)


def _count_rows(frame: RObject) -> int:
    """Count a data frame's rows. R stores the row names 1 to n as NA and n."""
    names = frame.attributes["row.names"]
    is_count = names.type == INTEGER and len(names.values) == 2 and np.isnan(names.numbers()[0])
    return abs(int(names.numbers()[1])) if is_count else len(names.values)


def _name_keys(frame: RObject) -> set[str]:
    return set(map(name_key, frame.texts_of("names")))


def _choose(frames: dict[str, RObject], file: InputFile) -> RObject:
    if not frames:
        raise InputError(
            f"{file.name} holds no data frame. Save one, as with saveRDS(as.data.frame(x), ...)."
        )
    if list(frames) == [""]:
        return frames[""]
    wanted, expected = file.options.sheet, set(map(name_key, file.hints.expect))
    if wanted is not None:
        names = [wanted] if wanted in frames else []
    else:
        holding = [n for n, frame in frames.items() if expected <= _name_keys(frame)]
        names = holding or list(frames)
    if len(names) != 1:
        lack = "several data frames" if wanted is None else f"no data frame {quoted(wanted)}"
        raise InputError(f"{file.name} has {lack}. Pass --sheet with one of {listed(frames)}.")
    if wanted is None and len(frames) > 1:
        file.remarks.warn(
            f"read the data frame {quoted(names[0])}, the only one of {len(frames)} that has the "
            "columns; pass --sheet for another"
        )
    else:
        file.remarks.note(f"data frame {quoted(names[0])}")
    return frames[names[0]]


def _cells(column: RObject, rows: int) -> Cells:
    if column.type not in (STRINGS, *_NUMERIC) or len(column.values) != rows:
        return Cells.refused("R objects such as lists or matrices")
    if column.type == STRINGS:
        codes = _value_labels(column)
        named = dict(zip(codes.strings(), codes.texts_of("names"), strict=False)) if codes else {}
        return text_cells(column.strings(), named, column.texts_of("na_values"))
    classes, values = column.texts_of("class"), column.numbers()
    if "factor" in classes:
        return factor_cells(values, column.texts_of("levels"))
    if column.type == LOGICAL:
        return factor_cells(values + 1, ["False", "True"])
    if "Date" in classes:
        return date_cells(values)
    if "POSIXct" in classes:
        return date_cells(values / 86_400, zone=[*column.texts_of("tzone"), ""][0])
    if "difftime" in classes:
        days = values * _SECONDS_IN[column.texts_of("units")[0]] / 86_400
        return Cells.of(arrow.from_numpy(values if column.texts_of("units") == ["days"] else days))
    if "integer64" in classes:  # whole numbers, in the bits of doubles
        whole = column.values.view(np.int64)
        return Cells.of(arrow.from_numpy(whole, whole == np.iinfo(np.int64).min))
    return _labelled_numbers(column)


def _labelled_numbers(column: RObject) -> Cells:
    attributes, spans, labels = column.attributes, [], {}
    if "na_values" in attributes:
        spans += [(code, code) for code in attributes["na_values"].numbers().tolist()]
    if "na_range" in attributes:
        low, high = attributes["na_range"].numbers().tolist()
        spans.append((low, high))
    if (codes := _value_labels(column)) and codes.type in _NUMERIC:
        pairs = zip(codes.numbers().tolist(), codes.texts_of("names"), strict=False)
        labels = {code: text for code, text in pairs if code == code}
    return number_cells(column.numbers(), labels, spans)


def _value_labels(column: RObject) -> RObject | None:
    """Return the codes, named by their labels, as the packages haven and foreign keep them."""
    return column.attributes.get("labels", column.attributes.get("value.labels"))


def _remark_on_units(name: str, column: RObject, remarks: Remarks) -> None:
    classes = column.texts_of("class")
    if "difftime" in classes and (units := column.texts_of("units")[0]) != "days":
        remarks.warn(f"column {quoted(name)} is stored in {units}, and is read in days")
    if "POSIXct" in classes and not any(column.texts_of("tzone")[:1]):
        remarks.note(
            f"column {quoted(name)} names no time zone, so it is in this computer's, as in R"
        )
