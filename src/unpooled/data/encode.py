"""From a table to the numbers that the weights apply to, by the agreed schema."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unpooled.arrays import Features, Floats
from unpooled.data.column import Column
from unpooled.data.holding import as_table
from unpooled.data.levels import category_codes
from unpooled.data.scaling import finish
from unpooled.data.table import Matrix, Table
from unpooled.data.text import counted, listed, quoted
from unpooled.errors import InputError
from unpooled.schema import Block, Category, Number, Schema

Warn = Callable[[str], None]


def encode(table: Table | Matrix, schema: Schema, warn: Warn) -> Features:
    return finish(unscaled(table, schema, warn), schema)


def unscaled(table: Table | Matrix, schema: Schema, warn: Warn) -> Features:
    """The encoded columns in their original units, with NaN for a missing number.

    The result may be the matrix's own array, so it must not be changed in place.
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
    encoded = np.zeros((table.n_rows, schema.width))
    for (feature, span), column in zip(schema.spans(), columns, strict=True):
        assert column is not None
        if isinstance(feature, Category):
            _one_hot(column, feature, encoded[:, span], warn)
        elif isinstance(feature, Number):
            values = column.dates() if feature.date else column.numbers()
            encoded[:, span.start] = clipped(values, feature.bounds, column, warn)
    return encoded


def clipped(
    values: Floats, bounds: tuple[float, float] | None, column: Column, warn: Warn
) -> Floats:
    if bounds is None:
        return values
    low, high = bounds
    if count := int(((values < low) | (values > high)).sum()):
        warn(
            f"{column.source}, column {quoted(column.name)}: {counted(count, 'value')} "
            f"clipped to the bounds {low:g} and {high:g}."
        )
    return values.clip(low, high)


def _one_hot(column: Column, category: Category, out: Floats, warn: Warn) -> None:
    codes = category_codes(column, category)
    if count := int((codes < 0).sum()):
        became = 'the level "(other)"' if category.other else "no level"
        warn(
            f"{column.source}, column {quoted(column.name)}: {counted(count, 'row')} with a rare "
            f"or unseen level, counted as {became}."
        )
    if category.other:
        codes[codes < 0] = category.width - 1
    rows = np.flatnonzero(codes >= 0)
    out[rows, codes[rows]] = 1.0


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
        values = np.column_stack([column.numbers() for column in columns if column is not None])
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
