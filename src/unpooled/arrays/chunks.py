"""Parts of a table of numbers, dense or sparse, taken with no copy or a chunk at a time."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Features, Flags, Floats, Indices
from unpooled.arrays.storage import MEMORY, Storage, rows_in_chunk, storage_of
from unpooled.arrays.threads import shared

T = TypeVar("T")

_BLOCK_CELLS = 2**16  # what a core's cache holds with room to spare


def row_cells(table: Features) -> int:
    """How many numbers an average row stores."""
    return max(1, int(table.size) // max(1, int(table.shape[0])))


def view(table: Features, rows: slice) -> Features:
    if isinstance(table, np.ndarray):
        return table[rows]
    start, stop, _ = rows.indices(table.shape[0])
    first, last = table.indptr[start], table.indptr[stop]
    # SciPy's own slice, and its constructor, would copy the values.
    part = type(table)((stop - start, table.shape[1]), dtype=table.dtype)
    part.data, part.indices = table.data[first:last], table.indices[first:last]
    part.indptr = table.indptr[start : stop + 1] - first
    return part


def taken(table: Features, rows: Indices, into: Storage | None = None) -> Features:
    """A copy of these rows, which are in rising order, in the table's own storage unless told."""
    if not isinstance(table, np.ndarray):
        return table[rows]
    storage = storage_of(table)
    copy = (into or storage).array((len(rows), *table.shape[1:]), table.dtype)
    for run in _runs(rows, row_cells(table), storage):
        np.take(table, rows[run], axis=0, out=copy[run], mode="clip")
    return copy


def _runs(rows: Indices, width: int, storage: Storage) -> Iterator[slice]:
    """Parts of a rising list of rows, each of which lies within one chunk."""
    step, start = rows_in_chunk(width), 0
    while start < len(rows):
        stop = int(rows.searchsorted(rows[start] + step))
        yield slice(start, stop)
        storage.release()
        start = stop


def cut(
    table: Features, rows: Flags | None, columns: list[int] | None, in_place: bool = False
) -> Features:
    """Only these rows and columns; None is all. `in_place` reuses the table's own storage."""
    rows = None if rows is None or rows.all() else rows
    columns = None if columns is None or len(columns) == table.shape[1] else columns
    if rows is None and columns is None:
        return table
    if not isinstance(table, np.ndarray):
        assert rows is not None and columns is None
        return table[np.flatnonzero(rows)]
    storage, count = storage_of(table), len(table) if rows is None else int(np.count_nonzero(rows))
    shape = (count, *(table.shape[1:] if columns is None else [len(columns)]))
    if in_place:
        result = table.reshape(-1)[: int(np.prod(shape))].reshape(shape)
    else:
        result = storage.array(shape, table.dtype)
    filled = 0
    for chunk in storage.chunks(len(table), row_cells(table)):
        part = table[chunk] if rows is None else table[chunk][rows[chunk]]
        result[filled : filled + len(part)] = part if columns is None else part[:, columns]
        filled += len(part)
    return result


def put_columns(table: NDArray[Any], places: Indices, values: Any) -> None:
    """`table[:, places] = values`, for places in rising order that may lie far apart."""
    for run in _runs(places, len(table), storage_of(table)):
        for row, own in zip(table, values, strict=True):
            row[places[run]] = own[run]


def stored(values: NDArray[Any], storage: Storage) -> NDArray[Any]:
    """One value for each row, moved to this storage."""
    if storage_of(values) is storage:
        return values
    copy = storage.array(len(values), values.dtype)
    for chunk in storage.chunks(len(values)):
        copy[chunk] = values[chunk]
    return copy


def sampled(table: NDArray[Any], count: int) -> NDArray[Any]:
    """A copy in memory of evenly spaced rows: all, or at least `count` and under twice that."""
    return np.asarray(taken(table, np.arange(0, len(table), max(1, len(table) // count)), MEMORY))


def by_blocks(table: NDArray[Any], work: Callable[[slice], T]) -> list[T]:
    """Work on a dense table with all cores. The blocks are the same in any storage."""
    step, results = _block_rows(table), []
    for piece in storage_of(table).pieces(len(table), table.shape[1], step):

        def part(start: int, stop: int, piece: slice = piece) -> list[T]:
            starts = range(piece.start, piece.stop, step)[start:stop]
            return [work(slice(at, min(at + step, piece.stop))) for at in starts]

        for done in shared(part, -(-(piece.stop - piece.start) // step), table[piece].size):
            results += done
    return results


def added_up(table: Floats, work: Callable[[slice], Floats]) -> Floats:
    """The sum of `work` over the blocks, with the same bits in any storage."""
    total, storage = 0.0 * work(slice(0, 0)), storage_of(table)
    for run in MEMORY.chunks(len(table), 1 + table.shape[1] // 16, _block_rows(table)):

        def shifted(block: slice, start: int = run.start) -> Floats:
            return work(slice(start + block.start, start + block.stop))

        for part in by_blocks(table[run], shifted):
            total += part
        storage.release()
    return total


def tiled(values: Floats, table: Floats) -> Floats:
    """The values, repeated for each row of a block. NumPy is far quicker so than by broadcast."""
    return np.tile(values, (min(_block_rows(table), len(table)), 1))


def extremes(table: Floats) -> tuple[Floats, Floats]:
    """Return each column's least and greatest value, missing ones aside."""

    def ends(block: slice) -> list[Floats]:
        return [np.fmin.reduce(table[block]), np.fmax.reduce(table[block])]

    found = np.array([np.full((2, table.shape[1]), np.nan), *by_blocks(table, ends)])
    return np.fmin.reduce(found[:, 0]), np.fmax.reduce(found[:, 1])


def _block_rows(table: NDArray[Any]) -> int:
    return max(16, _BLOCK_CELLS // max(1, table.shape[1]))
