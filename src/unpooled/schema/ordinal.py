"""A table with one column for each of its own: a number, or the place of a level."""

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.schema.encode import Warn, located, unscaled
from unpooled.schema.levels import matcher
from unpooled.schema.types import Block, Category, Label, Number, Schema
from unpooled.tables.column import Column
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted

_MOST_CELLS = 200_000_000  # of a sparse table, which is made dense


def with_every_level(schema: Schema) -> Schema:
    """So that a missing cell is told from a rare level, whether or not any party has either."""
    features = [
        msgspec.structs.replace(own, missing=True, other=True) if isinstance(own, Category) else own
        for own in schema.features
    ]
    return msgspec.structs.replace(schema, features=tuple(features))


def columns_of(schema: Schema) -> list[Number | Category]:
    """A block has one for each of its own."""
    if isinstance(first := schema.features[0], Block):
        return [Number(name=name) for name in first.encoded_names()]
    return schema.columns


def ordinal(table: Table | Matrix, schema: Schema, warn: Warn) -> Floats:
    """NaN for a missing cell. A rare or unseen level comes after the named ones."""
    if isinstance(schema.features[0], Block):
        values = unscaled(table, schema, warn)
        if not isinstance(values, np.ndarray) and np.prod(values.shape) > _MOST_CELLS:
            raise InputError(f"{table.source} is too large to make dense. Use a linear model.")
        return np.ascontiguousarray(values if isinstance(values, np.ndarray) else values.toarray())
    table, columns = located(table, schema)
    numbers = [k for k, own in enumerate(schema.columns) if isinstance(own, Number)]
    plain = Schema(features=tuple(schema.columns[k] for k in numbers), label=Label())
    if len(numbers) == len(columns):
        return np.asarray(unscaled(table, plain, warn))
    values = table.storage.array((table.n_rows, len(columns)))
    read = unscaled(table, plain, warn) if numbers else values[:, :0]
    for chunk in table.storage.chunks(*values.shape):
        values[chunk, numbers] = read[chunk]
    for place, (own, column) in enumerate(zip(schema.columns, columns, strict=True)):
        if isinstance(own, Category):
            codes = _level_places(column, own)
            if rare := int(np.count_nonzero(codes == len(own.keys))):
                rows = counted(rare, "row")
                warn(f'{column.title}: {rows} with a rare or unseen level, counted as "(other)".')
            for chunk in table.storage.chunks(*values.shape):
                values[chunk, place] = np.where(codes[chunk] < 0, np.nan, codes[chunk])
    return values


def _level_places(column: Column, category: Category) -> Indices:
    match, places = matcher(category.yes_no), {key: at for at, key in enumerate(category.keys)}
    column = column.limited_to(category.keys)
    return column.recoded(lambda key: places.get(match(key), len(places)), -1, np.int16)
