"""Each cell as the number of its bin. A category has a bin for each level and one for the rest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.threads import shared
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.options import MAX_BINS, TreeStudy
from unpooled.models.trees.thresholds import find_thresholds
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.party import Party
from unpooled.schema.ordinal import columns_of
from unpooled.schema.types import Category, Schema

Codes = NDArray[Any]


def kernels() -> Any:
    from unpooled.models.trees import kernels  # loading Numba takes a second

    return kernels


@dataclass(frozen=True)
class Bins:
    """The bins of every column. A histogram has a slot for each, then one for the missing cells."""

    thresholds: list[Floats]  # a category's lie between the places of its levels
    categorical: Flags

    @cached_property
    def counts(self) -> Indices:
        return np.array([len(cuts) + 1 for cuts in self.thresholds])

    @cached_property
    def slots(self) -> Segments:
        return Segments(self.counts + 1)

    @cached_property
    def ordered(self) -> Flags:
        """Whether each slot is a number's bin, and so no level and not the missing cells."""
        owners = self.slots.owners
        return np.asarray(~self.categorical[owners] & (self.slots.places < self.counts[owners]))

    @property
    def width(self) -> int:
        return len(self.slots.owners)

    def coded(self, examples: Examples) -> Codes:
        kind = np.uint8 if self.counts.max() <= MAX_BINS else np.uint16
        codes = examples.storage.array(examples.values.shape, kind)
        table = np.full((len(self.counts), MAX_BINS), np.inf)
        for row, thresholds in zip(table, self.thresholds, strict=True):
            row[: len(thresholds)] = thresholds[:MAX_BINS]
        for piece in examples.storage.pieces(*codes.shape):
            values, out = examples.values[piece], codes[piece]

            def code(start: int, stop: int, values: Floats = values, out: Codes = out) -> None:
                rows = slice(start, stop)
                kernels().code(values[rows], table, self.counts, self.categorical, out[rows])

            shared(code, len(out), out.size)
        return codes


async def find_bins(party: Party[TreeStudy], schema: Schema, examples: Examples) -> Bins:
    columns = columns_of(schema)
    categorical = np.array([isinstance(column, Category) for column in columns])
    found = iter(await find_thresholds(party, _sorted(examples, np.flatnonzero(~categorical))))
    thresholds: list[Any] = [
        np.arange(len(column.keys)) + 0.5 if isinstance(column, Category) else next(found)
        for column in columns
    ]
    return Bins(thresholds, categorical)


def transposed(examples: Examples, table: NDArray[Any], columns: Indices) -> NDArray[Any]:
    """Copy some columns of a table of this party's rows, so that each is contiguous."""
    by_column = examples.storage.array((len(columns), len(table)), table.dtype)
    for piece in examples.storage.pieces(*table.shape):

        def copy(start: int, stop: int, first: int = piece.start) -> None:
            kernels().transpose(table, columns, first + start, first + stop, by_column)

        shared(copy, piece.stop - piece.start, table[piece].size)
    return by_column


def _sorted(examples: Examples, columns: Indices) -> list[Floats]:
    by_column = transposed(examples, examples.values, columns)
    for piece in examples.storage.pieces(*by_column.shape):
        part = by_column[piece]
        shared(lambda start, stop, part=part: part[start:stop].sort(), len(part), part.size)  # type: ignore[misc]
    return [values[: np.searchsorted(values, np.nan)] for values in by_column]
