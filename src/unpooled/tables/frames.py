"""Tables and columns whose values have types: pandas, polars, Arrow, NumPy and Python objects."""

import datetime as dt
import decimal
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from unpooled.errors import InputError
from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow
from unpooled.tables.cells import Cells
from unpooled.tables.codebook import Codebook
from unpooled.tables.column import Column, make_column
from unpooled.tables.distinct import EXACT
from unpooled.tables.header import by_name, check_names, is_index_name
from unpooled.tables.inference import TableFormat
from unpooled.tables.locations import FileRows, RowLocations
from unpooled.tables.options import Hints, ReadOptions
from unpooled.tables.spelling import name_key
from unpooled.tables.stored import stored_values
from unpooled.tables.table import Matrix, Remarks, Table, make_table
from unpooled.text import quoted

_NUMBERS = (int, float, decimal.Decimal, np.integer, np.floating)
_SCALARS = (str, bytes, bool, np.bool_, dt.date, dt.time, np.datetime64, *_NUMBERS)


def is_frame(obj: object) -> bool:
    """Say whether this is a pandas or polars DataFrame, or an Arrow table or record batch."""
    return _library(obj) is not None


def from_frame(
    frame: Any,
    source: str,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    partial: bool = False,
) -> Table:
    """Make a table of a frame's columns. The index of a pandas frame is not among them."""
    library = _library(frame)
    if library is None:
        raise InputError(
            f"{source} is a {type(frame).__name__}, not a pandas, polars or Arrow table."
        )
    remarks = Remarks(source, [f"{library} table"])

    def cells_at(index: int) -> Cells:
        cells = Cells()
        if library == "pandas":
            _append_pandas(cells, frame.iloc[:, index])
        elif library == "Arrow":
            append_arrow(cells, frame.column(index))
        elif str((series := frame.to_series(index)).dtype) in ("Object", "Int128", "UInt128"):
            append_objects(cells, series.to_list())
        else:
            append_arrow(cells, series.to_arrow())
        return cells

    names = frame.column_names if library == "Arrow" else frame.columns
    columns, rows = named_columns(names, cells_at, remarks), RowLocations.counting(len(frame))
    table = make_table(columns, rows, remarks, options, hints=Hints(partial=partial))
    for name, dtype in frame.dtypes.items() if library == "pandas" else ():
        if dtype.name == "category" and (column := table.find(_name(name))) is not None:
            column.coded = dtype.categories.dtype.kind in "iuf"
    return table


def column_from_values(values: ArrayLike, name: str, source: str) -> Column:
    """Make a column of a flat array. `None` as text, and `NA` among codes, are levels."""
    if isinstance(values, list | tuple) and len(set(map(type, values))) > 1:
        array = np.array(values, object)  # NumPy would turn NaN among strings into "nan"
    elif isinstance(values, np.ma.MaskedArray):
        array = np.array(values.tolist(), object)
    else:
        array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(f"{source}: {name} must have one dimension, not the shape {array.shape}.")
    _append_numpy(cells := Cells(), array)
    formats = TableFormat([cells], ReadOptions(na="text"))
    return make_column(name, source, RowLocations.counting(len(array)), cells, formats)


def as_table(matrix: Matrix, names: Iterable[str] | None = None) -> Table:
    """Turn a dense matrix into columns, named x0, x1 and so on unless names are given."""
    names = names or (f"x{index}" for index in range(matrix.values.shape[1]))
    columns = [
        column_from_values(values, name, matrix.source)
        for name, values in zip(names, matrix.values.T, strict=True)
    ]
    labels = [] if matrix.label is None else [matrix.label]
    rows = RowLocations.counting(matrix.n_rows)
    if matrix.lines is not None:
        rows = RowLocations([FileRows("row", Cells.of(arrow.from_numpy(matrix.lines)))])
    return Table([*columns, *labels], rows, Remarks(matrix.source))


def named_columns(
    given: Iterable[object], cells_at: Callable[[int], Cells], remarks: Remarks
) -> dict[str, Cells]:
    """Return the columns by their names, less those that have none."""
    names = [_name(name) for name in given]
    check_names(names, remarks.source)
    usable = {}
    for index, name in enumerate(names):
        if not name_key(name) or is_index_name(name):
            remarks.warn(f"left out column {index + 1}, a row index or unnamed; name it to use it")
        else:
            usable[index] = name
    return by_name(usable, cells_at)


def append_arrow(cells: Cells, array: Arrow) -> None:
    """Add an array of any Arrow type, or note that the column cannot be read."""
    kind, types = array.type, pa.types
    if isinstance(array, pa.ChunkedArray):
        for chunk in array.chunks or [pa.nulls(0, kind)]:
            append_arrow(cells, chunk)
    elif types.is_dictionary(kind):
        if kind.ordered and arrow.is_text(kind.value_type):  # else the order is that of the rows
            levels = [*cells.codebook.labels.values(), *map(spell, array.dictionary.to_pylist())]
            cells.codebook = Codebook.of_factor(list(dict.fromkeys(levels)))
        plain = pa.large_string() if arrow.is_text(kind.value_type) else kind.value_type
        append_arrow(cells, array.dictionary.cast(plain).take(array.indices))
    elif types.is_null(kind) or types.is_time(kind):
        cells.append(array.cast(pa.large_string()))
    elif types.is_boolean(kind):
        cells.append(pc.ascii_capitalize(array.cast(pa.large_string())))
    elif types.is_decimal(kind):
        cells.append(pc.utf8_replace_slice(array.cast(pa.large_string()), 0, 0, EXACT))
    elif types.is_binary(kind) or types.is_large_binary(kind):
        append_objects(cells, array.to_pylist())
    elif types.is_timestamp(kind) and kind.tz:
        append_in_zone(cells, array, kind.tz)
    elif types.is_float16(kind):
        _append_numpy(cells, stored_values(array))
    elif (
        arrow.is_text(kind)
        or types.is_integer(kind)
        or types.is_floating(kind)
        or types.is_date(kind)
        or types.is_timestamp(kind)
    ):
        cells.append(array)
    else:
        cells.refuse(f"values of type {kind}")


def append_in_zone(cells: Cells, instants: Arrow, zone: str) -> None:
    """Add instants as the clocks of a time zone show them. An empty name is this computer's."""
    import pandas as pd  # Arrow has no database of time zones on Windows
    from dateutil.tz import tzlocal

    unit, absent = instants.type.unit, arrow.to_mask(instants.is_null())
    ticks = arrow.to_numpy(instants, np.int64).view(f"datetime64[{unit}]")
    try:
        shown = pd.DatetimeIndex(ticks, tz="UTC").tz_convert(zone or tzlocal()).tz_localize(None)
    except (LookupError, ValueError, OverflowError, OSError):
        cells.refuse(f"times in the zone {quoted(zone)} that cannot be placed")
    else:
        cells.append(arrow.from_numpy(shown.asi8, absent).cast(pa.timestamp(unit)))


def append_objects(cells: Cells, items: Sequence[object]) -> None:
    """Add Python objects. None is missing, and numbers stay exact even among text."""
    kinds = set(map(type, items)) - {type(None)}
    odd = [k.__name__ for k in kinds if not issubclass(k, _SCALARS) and k.__name__ != "NAType"]
    if odd:
        cells.refuse(f"values of type {odd[0]}")
    elif kinds <= {float}:
        cells.append(arrow.from_numpy(np.array(items, np.float64)))
    else:
        try:
            cells.append(arrow.from_strings(list(map(_marked, items))))
        except UnicodeDecodeError:
            cells.refuse("bytes that are not UTF-8")


def spell(item: object) -> str:
    """Return the text that reads back as this value."""
    if isinstance(item, str):
        return item
    if item is None or type(item).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(item, float | np.floating):
        return "" if math.isnan(item) else str(item).removesuffix(".0")
    if isinstance(item, dt.date | dt.time):
        return item.isoformat().removesuffix("T00:00:00")
    return item.decode() if isinstance(item, bytes) else str(item)


def _marked(item: object) -> str:
    text = spell(item)
    return EXACT + text if "." in text and isinstance(item, _NUMBERS) else text


def _append_numpy(cells: Cells, values: NDArray[Any]) -> None:
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind in "iuf":
        size = min(max(size, 4), 8) if kind == "f" else size
        cells.append(arrow.from_numpy(values.astype(f"{kind}{size}", copy=False)))
    elif kind == "b":
        append_arrow(cells, arrow.from_numpy(values))
    elif kind == "M":
        ticks = values.astype("datetime64[us]").view(np.int64)
        cells.append(arrow.from_numpy(ticks, np.isnat(values)).cast(pa.timestamp("us")))
    elif kind == "U":
        cells.append(arrow.from_strings(values.tolist()))
    elif kind in "OST":
        append_objects(cells, values.tolist())
    else:
        cells.refuse(f"values of type {values.dtype}")


def _append_pandas(cells: Cells, series: Any) -> None:
    if isinstance(series.dtype, np.dtype):
        _append_numpy(cells, series.to_numpy())
        return
    if series.dtype.name == "category" and series.cat.categories.dtype.name.startswith("interval"):
        series = series.cat.rename_categories(str)  # the bands that pandas.cut makes
    if series.dtype.name == "category" and series.cat.categories.dtype.kind not in "mM":
        cells.codebook = Codebook.of_factor(list(map(spell, series.cat.categories)))
    try:
        array = pa.array(series)
    except (pa.ArrowException, TypeError, ValueError):
        append_objects(cells, series.tolist())
    else:
        append_arrow(cells, array)


def _library(obj: object) -> str | None:
    if isinstance(obj, pa.Table | pa.RecordBatch):
        return "Arrow"
    for kind in type(obj).__mro__:
        library = kind.__module__.partition(".")[0]
        if kind.__name__ == "DataFrame" and library in ("pandas", "polars"):
            return library
    return None


def _name(name: object) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return " ".join(str(part) for part in parts if part is not None).strip()
