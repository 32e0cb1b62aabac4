"""From a table to the numbers that the weights apply to, by the agreed schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from unpooled.arrays import Features, Floats
from unpooled.data import heap
from unpooled.data.cells import Typed
from unpooled.data.column import Column
from unpooled.data.holding import as_table
from unpooled.data.levels import category_codes
from unpooled.data.scaling import finish
from unpooled.data.shelf import shelf_in
from unpooled.data.stored import Stored
from unpooled.data.table import Matrix, Table
from unpooled.data.text import counted, listed, quoted
from unpooled.errors import InputError
from unpooled.schema import Block, Category, Number, Schema

Warn = Callable[[str], None]


def encode(table: Table | Matrix, schema: Schema, warn: Warn) -> Features:
    return finish(unscaled(table, schema, warn), schema)


def unscaled(table: Table | Matrix, schema: Schema, warn: Warn) -> Features:
    """The encoded columns in their original units, with NaN for a missing number.

    A table gives a fresh array in its room. A matrix may give its own, which must not be changed.
    """
    first = schema.features[0]
    if isinstance(first, Block):
        return _block(table, first, warn)
    names = [feature.name for feature in schema.features if not isinstance(feature, Block)]
    if isinstance(table, Matrix):
        if table.libsvm or table.values.shape[1] != len(names):
            raise InputError(f"{table.source} does not have the model's columns: {listed(names)}.")
        if not isinstance(table.values, np.ndarray):
            table = Matrix(table.source, table.values.toarray())
        table = as_table(table, names)
    columns = [table.find(name) for name in names]
    if absent := [name for name, column in zip(names, columns, strict=True) if column is None]:
        raise InputError(
            f"{table.source} lacks {listed(absent)}, which the model needs. "
            f"Its columns are {listed(table.names)}."
        )
    features = [feature for feature in schema.features if not isinstance(feature, Block)]
    return _encoded(table, features, [c for c in columns if c is not None], warn)


def clipped(
    values: Floats, bounds: tuple[float, float] | None, column: Column, warn: Warn
) -> Floats:
    if bounds is None:
        return values
    _warn_of_clipping(_outside(values, bounds), bounds, column, warn)
    return values.clip(*bounds)


def _encoded(
    table: Table, features: Sequence[Number | Category], columns: list[Column], warn: Warn
) -> Floats:
    shelf = shelf_in(table.room)
    starts = [0, *accumulate(feature.width for feature in features)]
    numbers: list[_Numbers] = []
    categories: list[tuple[int, Stored]] = []
    for feature, column, start in zip(features, columns, starts, strict=False):
        if isinstance(feature, Category):
            categories.append((start, _codes(column, feature, Stored(shelf.another()), warn)))
        else:
            column.check("date" if feature.date else "number")
            numbers.append(_Numbers(start, feature, column))
    encoded = table.room.array((table.n_rows, starts[-1]))
    groups = _side_by_side(numbers)
    for slab in table.room.slabs(table.n_rows, starts[-1]):
        out = encoded[slab]
        for group in groups:
            _fill(out[:, group[0].start : group[-1].start + 1], group, slab)
        for start, stored in categories:
            codes = stored[slab]
            rows = np.flatnonzero(codes >= 0)
            out[:, start:][rows, codes[rows]] = 1.0
    for each in numbers:
        if each.feature.bounds is not None:
            _warn_of_clipping(each.outside, each.feature.bounds, each.column, warn)
    if table.room.limit is not None:
        heap.release_unused()
    return encoded


@dataclass
class _Numbers:
    start: int
    feature: Number
    column: Column
    outside: int = 0  # of the bounds, so far

    def read(self, slab: slice) -> Floats:
        values = self.column.dates(slab) if self.feature.date else self.column.numbers(slab)
        if (bounds := self.feature.bounds) is not None:
            self.outside += _outside(values, bounds)
            values.clip(*bounds, out=values)
        return values


def _side_by_side(numbers: list[_Numbers]) -> list[list[_Numbers]]:
    runs = groupby(enumerate(numbers), lambda pair: pair[1].start - pair[0])
    return [[each for _, each in run] for _, run in runs]


def _fill(out: Floats, group: list[_Numbers], slab: slice) -> None:
    """Write whole rows: one column at a time would pass over the slab once for each."""
    columns = np.empty(out.shape[::-1])
    for values, each in zip(columns, group, strict=True):
        values[:] = each.read(slab)
    out[:] = columns.T


def _codes(column: Column, category: Category, stored: Stored, warn: Warn) -> Stored:
    codes = category_codes(column, category, np.min_scalar_type(-category.width - 1))
    if count := int(np.count_nonzero(codes < 0)):
        became = 'the level "(other)"' if category.other else "no level"
        warn(
            f"{column.source}, column {quoted(column.name)}: {counted(count, 'row')} with a rare "
            f"or unseen level, counted as {became}."
        )
    if category.other:
        codes[codes < 0] = category.width - 1
    stored.append(Typed(codes))
    return stored


def _outside(values: Floats, bounds: tuple[float, float]) -> int:
    return int(np.count_nonzero(values < bounds[0]) + np.count_nonzero(values > bounds[1]))


def _warn_of_clipping(count: int, bounds: tuple[float, float], column: Column, warn: Warn) -> None:
    if count:
        warn(
            f"{column.source}, column {quoted(column.name)}: {counted(count, 'value')} "
            f"clipped to the bounds {bounds[0]:g} and {bounds[1]:g}."
        )


def _block(table: Table | Matrix, block: Block, warn: Warn) -> Features:
    values: Any
    if isinstance(table, Matrix):
        values = table.values
    elif block.first_index is None:
        names = block.encoded_names()
        columns = [table.find(n) for n in (names if table.find(names[0]) else table.names)]
        if table.find(names[0]) is None:
            warn(
                f"The model was trained on unnamed columns, so {table.source}'s are taken in order."
            )
        found = [column for column in columns if column is not None]
        values = _encoded(table, [Number(name=column.name) for column in found], found, warn)
    else:
        raise InputError(f"The model was trained on LIBSVM files, and {table.source} is not one.")
    if isinstance(table, Matrix) and table.libsvm:
        first = 1 if block.first_index is None else block.first_index
        inside = values[:, min(first, values.shape[1]) : first + block.width]
        if beyond := values.nnz - inside.nnz:
            warn(f"{table.source}: ignored {counted(beyond, 'value')} at unknown indices.")
        inside.resize((table.n_rows, block.width))
        return inside
    if values.shape[1] != block.width:
        raise InputError(
            f"{table.source} has {values.shape[1]} columns, and the model needs {block.width}."
        )
    return values
