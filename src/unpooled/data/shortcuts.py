"""Columns of plain numbers in a large file, which are kept as numbers and not as text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unpooled.data import arrays
from unpooled.data.arrays import Arrow
from unpooled.data.blocks import NULLS
from unpooled.data.cells import Typed
from unpooled.data.conventions import MARKS
from unpooled.data.numerals import Mark, looks_like_number
from unpooled.data.records import Record
from unpooled.data.text import name_key

# Below this size a table costs little, so every cell keeps its spelling.
LARGE_BYTES = 2**20
# Fractions that cannot be read as thousands.
_FRACTION: dict[Mark, re.Pattern[str]] = {
    mark: re.compile(rf"(?![+-]?[1-9]\d{{0,2}}{sign}\d{{3}}$)[+-]?\d*{sign}\d+(?:[eE][+-]?\d+)?")
    for mark, sign in zip(MARKS, (r"\.", ","), strict=True)
}
_INTEGER = re.compile("(?:-?[0-9]+)?")
_MINUS, _ZERO, _NINE = b"-09"


class Shortcuts(NamedTuple):
    """The keys of the columns for which each is tried."""

    mark: Mark = "point"
    floats: frozenset[str] = frozenset()  # varied fractions, whose text is not worth keeping
    integers: frozenset[str] = frozenset()


def find_shortcuts(names: Sequence[str], sample: list[Record]) -> Shortcuts:
    rows = [record.cells for record in sample if len(record.cells) == len(names)]
    found: dict[Mark, set[str]] = {"point": set(), "comma": set()}
    integers = set()
    for key, column in zip(map(name_key, names), zip(*rows, strict=True), strict=False):
        if looks_like_number(key) or (key and key in NULLS):
            continue  # a repeated header would pass for a row
        distinct = {cell.strip() for cell in column}
        if all(map(_INTEGER.fullmatch, column)):
            integers.add(key)
        elif key and len(distinct) > max(4, len(rows) // 4):
            for mark, fraction in _FRACTION.items():
                if any(map(fraction.fullmatch, distinct)):
                    found[mark].add(key)
    mark = max(found, key=lambda mark: len(found[mark]))
    floats = found[mark] - found["point" if mark == "comma" else "comma"]
    return Shortcuts(mark, frozenset(floats), frozenset(integers))


def as_floats(column: Arrow, mark: Mark) -> Typed | None:
    """The column, if it holds only plain finite numbers and missing cells."""
    if column.type == pa.float64():
        column = arrays.whole(column)
        values = arrays.to_numpy(column, np.float64)
        if column.null_count:
            values = np.where(arrays.to_mask(column.is_null()), np.nan, values)
    else:
        cells = arrays.trim(column)
        filled = ~arrays.among(pc.utf8_lower(cells), NULLS)
        if mark == "comma":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        try:
            values = arrays.parse_floats(cells, filled)
        except pa.ArrowInvalid:
            return None
    return None if np.isinf(values).any() else Typed(values, mark=mark)


def as_integers(column: Arrow) -> Typed | None:
    """The column, if each cell is empty or is spelt as its number is, so that nothing is lost."""
    column = arrays.whole(column)
    offsets, data = arrays.to_bytes(column)
    sizes = np.diff(offsets)
    if not len(data) or data.min() < _MINUS or data.max() > _NINE or sizes.max() > 18:
        return None
    first = data.take(offsets[:-1], mode="clip")
    if ((first == _ZERO) & (sizes > 1)).any() or (data[1:][data[:-1] == _MINUS] == _ZERO).any():
        return None
    absent = sizes == 0
    try:
        found = arrays.to_numpy(arrays.select(column, ~absent).cast(pa.int64()), np.int64)
    except pa.ArrowInvalid:
        return None
    narrowest = np.min_scalar_type(-max(int(found.max()), -int(found.min())) - 1)
    if len(found) == len(sizes):
        return Typed(found.astype(narrowest))
    values = np.zeros(len(sizes), narrowest)
    values[~absent] = found
    return Typed(values, absent)
