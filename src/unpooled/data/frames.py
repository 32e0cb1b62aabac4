"""Tables whose columns have types: pandas, polars and Arrow in memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from unpooled.data import typed
from unpooled.data.cells import Cells
from unpooled.data.column import Column, make_column
from unpooled.data.conventions import Conventions
from unpooled.data.header import check_names
from unpooled.data.places import Places
from unpooled.data.reading import Reading
from unpooled.data.table import Remarks, Table, make_table
from unpooled.data.text import name_key
from unpooled.data.tidy import is_index_name
from unpooled.errors import InputError


def is_frame(obj: object) -> bool:
    """Whether this is a pandas or polars DataFrame, or an Arrow table or record batch."""
    return _library(obj) is not None


def from_frame(frame: object, source: str, reading: Reading = Reading()) -> Table:  # noqa: B008
    """The columns of a frame. The index of a pandas frame is not among them."""
    library = _library(frame)
    if library is None:
        raise InputError(
            f"{source} is a {type(frame).__name__}, not a pandas, polars or Arrow table."
        )
    return frame_table(frame, library, Remarks(source, [f"{library} table"]), reading)


def column_from_values(values: ArrayLike, name: str, source: str) -> Column:
    """A column of a one-dimensional array. `None` as text, and `NA` among codes, are levels."""
    if isinstance(values, list | tuple) and len(set(map(type, values))) > 1:
        array = np.array(values, object)  # NumPy would turn NaN among strings into "nan"
    elif isinstance(values, np.ma.MaskedArray):
        array = np.array(values.tolist(), object)
    else:
        array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(f"{source}: {name} must have one dimension, not the shape {array.shape}.")
    cells = typed.from_numpy(array)
    conventions = Conventions([cells], Reading(na="text"))
    return make_column(name, source, Places.counting(len(array)), cells, conventions)


def _library(obj: object) -> str | None:
    if isinstance(obj, pa.Table | pa.RecordBatch):
        return "Arrow"
    for kind in type(obj).__mro__:
        library = kind.__module__.partition(".")[0]
        if kind.__name__ == "DataFrame" and library in ("pandas", "polars"):
            return library
    return None


def usable_names(given: Iterable[object], remarks: Remarks) -> dict[int, str]:
    """The name of each column by its position, less those that have none."""
    names = [_name(name) for name in given]
    check_names(names, remarks.source)
    usable = {}
    for index, name in enumerate(names):
        if not name_key(name) or is_index_name(name):
            remarks.warn(f"left out column {index + 1}, a row index or unnamed; name it to use it")
        else:
            usable[index] = name
    return usable


def frame_table(frame: Any, library: str, remarks: Remarks, reading: Reading) -> Table:
    names = usable_names(frame.column_names if library == "Arrow" else frame.columns, remarks)
    columns: dict[str, Cells] = {}
    for index, name in names.items():
        if library == "pandas":
            columns[name] = _pandas_cells(frame.iloc[:, index])
        elif library == "polars":
            columns[name] = _polars_cells(frame.to_series(index))
        else:
            columns[name] = typed.from_arrow(frame.column(index))
    table = make_table(columns, Places.counting(len(frame)), remarks, reading)
    for index, dtype in enumerate(frame.dtypes) if library == "pandas" else ():
        if dtype.name == "category" and (column := table.find(names.get(index, ""))) is not None:
            column.coded = dtype.categories.dtype.kind in "iuf"
    return table


def _name(name: object) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return " ".join(str(part) for part in parts if part is not None).strip()


def _pandas_cells(series: Any) -> Cells:
    if isinstance(series.dtype, np.dtype):
        return typed.from_numpy(series.to_numpy())
    if series.dtype.name == "category" and series.cat.categories.dtype.name.startswith("interval"):
        series = series.cat.rename_categories(str)  # the bands that pandas.cut makes
    try:
        return typed.from_arrow(pa.array(series))
    except (pa.ArrowException, TypeError, ValueError):
        return typed.from_objects(series.tolist())


def _polars_cells(series: Any) -> Cells:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return typed.from_objects(series.to_list())
    return typed.from_arrow(series.to_arrow())
