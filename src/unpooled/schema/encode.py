"""From a table to the numbers that the weights apply to, by the agreed schema."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Features, Floats
from unpooled.errors import InputError
from unpooled.formula.nodes import Level, Variable, evaluate
from unpooled.schema.levels import matcher
from unpooled.schema.scaling import transform
from unpooled.schema.terms import refuse_infinite, term_values
from unpooled.schema.types import Block, Category, Number, Schema, Term
from unpooled.study.base import PARTY
from unpooled.tables import allocator, arrow
from unpooled.tables.cells import Cells
from unpooled.tables.column import Column
from unpooled.tables.frames import as_table
from unpooled.tables.spelling import name_key
from unpooled.tables.spill import spill_file
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted

Warn = Callable[[str], None]


def encode(table: Table | Matrix, schema: Schema, warn: Warn) -> Features:
    return transform(unscaled(table, schema, warn), schema)


def unscaled(table: Table | Matrix, schema: Schema, warn: Warn) -> Features:
    """The encoded columns in their original units, with NaN for a missing number.

    A table gives a fresh array in its storage. A matrix may give its own, which must not be
    changed.
    """
    first = schema.features[0]
    if isinstance(first, Block):
        return _block(table, first, warn)
    table, columns = located(table, schema)
    encoded = _encoded(table, schema.columns, columns, warn)
    return _with_terms(table, encoded, schema) if schema.sources else encoded


def located(table: Table | Matrix, schema: Schema) -> tuple[Table, list[Column]]:
    """The table with named columns, and in it each of `schema.columns`."""
    names = [feature.name for feature in schema.columns]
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
            + (" Add a column of that name with each row's party." if PARTY in absent else "")
        )
    return table, [column for column in columns if column is not None]


def offsets_of(table: Table | Matrix, schema: Schema) -> Floats | None:
    if not schema.offset:
        return None
    values = term_values(table, schema.offset, "--offset")
    if (missing := np.isnan(values)).any():
        where = table.where(int(missing.argmax()))
        raise InputError(f"{table.source}, {where}: a cell of --offset is missing. Fill it in.")
    return values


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
    spill, width = spill_file(table.storage), sum(feature.width for feature in features)
    codes: dict[int, Cells] = {}
    for at, (feature, column) in enumerate(zip(features, columns, strict=True)):
        if isinstance(feature, Category):
            codes[at] = Cells.of(arrow.from_numpy(_codes(column, feature, warn)), spill)
        else:
            column.check("date" if feature.date else "number")
            if column.doubt:
                warn(column.doubt)
    encoded, outside = table.storage.array((table.n_rows, width)), [0] * len(features)
    for chunk in table.storage.chunks(table.n_rows, width):
        # Filled column by column and copied at once, since `encoded` lies row by row.
        part, start = np.empty((width, chunk.stop - chunk.start)), 0
        for at, (feature, column) in enumerate(zip(features, columns, strict=True)):
            if isinstance(feature, Category):
                levels = np.arange(feature.width, dtype=np.int16)[:, np.newaxis]
                part[start : start + feature.width] = codes[at].read(chunk, np.int16) == levels
            else:
                part[start] = column.dates(chunk) if feature.date else column.numbers(chunk)
                if feature.bounds is not None:
                    outside[at] += _outside(part[start], feature.bounds)
                    part[start].clip(*feature.bounds, out=part[start])
            start += feature.width
        encoded[chunk] = part.T
    for feature, column, count in zip(features, columns, outside, strict=True):
        if isinstance(feature, Number) and feature.bounds is not None:
            _warn_of_clipping(count, feature.bounds, column, warn)
    if spill:
        allocator.release_unused()
    return encoded


def _with_terms(table: Table, columns: Floats, schema: Schema) -> Floats:
    """From the encoded `schema.columns` to the schema's features."""
    spans = Schema(features=tuple(schema.columns), label=schema.label).spans()
    starts = {name_key(own.name): at.start for own, at in spans if not isinstance(own, Block)}
    encoded = table.storage.array((table.n_rows, schema.width))

    def look_up(part: Floats, leaf: Variable | Level) -> Floats:
        return part[:, starts[name_key(leaf.name)] + (leaf.place if isinstance(leaf, Level) else 0)]

    for chunk in table.storage.chunks(table.n_rows, schema.width + columns.shape[1]):
        for feature, span in schema.spans():
            if isinstance(feature, Term):
                values = evaluate(feature.expression, partial(look_up, columns[chunk]))
                refuse_infinite(table, np.isinf(values), quoted(feature.name), chunk.start)
                encoded[chunk, span.start] = values
            elif not isinstance(feature, Block):
                start = starts[name_key(feature.name)]
                encoded[chunk, span] = columns[chunk, start : start + feature.width]
    return encoded


def _codes(column: Column, category: Category, warn: Warn) -> NDArray[Any]:
    """Each row's place among the category's columns, or -1 if it has none."""
    match, places = matcher(category.yes_no), {key: at for at, key in enumerate(category.keys)}
    missing = len(places) if category.missing else -1
    dtype = np.min_scalar_type(-category.width - 1)
    column = column.limited_to(category.keys)
    codes = column.recoded(lambda key: places.get(match(key), -1), missing, dtype)
    if count := int(np.count_nonzero(codes < 0)):
        became = 'the level "(other)"' if category.other else "no level"
        rows = counted(count, "row")
        warn(f"{column.title}: {rows} with a rare or unseen level, counted as {became}.")
    if category.other:
        codes[codes < 0] = category.width - 1
    return codes


def _outside(values: Floats, bounds: tuple[float, float]) -> int:
    return int(np.count_nonzero(values < bounds[0]) + np.count_nonzero(values > bounds[1]))


def _warn_of_clipping(count: int, bounds: tuple[float, float], column: Column, warn: Warn) -> None:
    if count:
        values = counted(count, "value")
        warn(f"{column.title}: {values} clipped to the bounds {bounds[0]:g} and {bounds[1]:g}.")


def _block(table: Table | Matrix, block: Block, warn: Warn) -> Features:
    values: Any
    if isinstance(table, Matrix):
        values = table.values
    elif block.first_index is None:
        names = block.encoded_names()
        if table.find(names[0]) is None:
            names = table.names
            warn(
                f"The model was trained on unnamed columns, so {table.source}'s are taken in order."
            )
        found = [column for column in map(table.find, names) if column is not None]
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
