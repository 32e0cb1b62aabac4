"""A column whose cells are worked out from others, when it is first used."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from unpooled.errors import InputError
from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow
from unpooled.tables.cells import Cells
from unpooled.tables.cellwise import CellRules
from unpooled.tables.column import Column, make_column
from unpooled.tables.conversion import Conversion
from unpooled.tables.inference import TableFormat
from unpooled.tables.options import ReadOptions
from unpooled.tables.spelling import level_key
from unpooled.tables.spill import spill_file
from unpooled.tables.table import Table
from unpooled.text import listed

_MOST_LOOKED_AT = 2000


def computed_column(table: Table, name: str, compute: Callable[[bool], Iterable[Arrow]]) -> Column:
    """Make a column with a cell for each of the table's rows, kept in the table's storage.

    `compute` yields the cells in pieces. It is told whether each cell of its sources must be read
    by itself, and any error that it raises is raised wherever the column is used.
    """
    locations = table.locations.renumbered()

    @cache
    def stored(by_cell: bool) -> Column:
        cells = Cells(spill_file(table.storage))
        for piece in compute(by_cell):
            cells.append(piece)
        formats = TableFormat([cells], ReadOptions(na="text", decimal="point"))
        return make_column(name, table.source, locations, cells, formats)

    def conversion(
        rules: CellRules | None, codes: tuple[str, ...], levels: tuple[str, ...]
    ) -> Conversion:
        return stored(rules is not None)._conversions(rules, codes, levels)

    return Column(name, table.source, locations, conversion)


def with_doubts_of(table: Table, sources: Iterable[Column]) -> Table:
    """Warn of numbers that may be misread, in columns that only a computed column will read."""
    table = table.with_only(table.columns)
    for column in sources:
        with suppress(InputError):  # it is raised again if the column is used
            if column.doubt and column.doubt not in table.warnings:
                table.warnings.append(column.doubt)
    return table


def level_places(
    column: Column, place_of: Callable[[str], int | None]
) -> tuple[NDArray[np.int32], NDArray[np.intp], str]:
    """Look up a place for each row's level, with -1 for a missing cell.

    Also return the rows whose level has no place, and a list of those levels for a message.
    """
    places = column.recoded(lambda key: -2 if (at := place_of(key)) is None else at, -1, np.int32)
    rows, labels = np.flatnonzero(places == -2), column.codebook.labels
    cells = (column.cell(row).strip() for row in rows[:_MOST_LOOKED_AT].tolist())
    levels = dict.fromkeys(labels.get(level_key(cell), cell) for cell in cells)
    return places, rows, listed(levels, most=10)


def level_cells(levels: Sequence[str], places: NDArray[np.integer]) -> Arrow:
    """Return the level at each place as text. The place -1 gives an empty cell."""
    return arrow.from_strings(["", *levels]).take(arrow.from_numpy(places.astype(np.int32) + 1))
