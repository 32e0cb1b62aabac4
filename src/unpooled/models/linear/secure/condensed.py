"""A party's rows on its own scale, and the few rows that have the same sums of products.

Least squares depends on a table only through its Gram matrix. The triangle R of the table's QR
decomposition has the same one, so a party hands that in, and the engine treats it as rows (Golub
and Van Loan, Matrix Computations, 2013, section 5.3). The column of ones comes first, so its part
of R is public: the root of the number of rows, and then zeros.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.rows import Rows
from unpooled.mpc import scratch
from unpooled.stats.own_columns import OwnScale

_LEAST_SINGULAR_VALUE = 1e-10  # as a share of the greatest


@dataclass(frozen=True)
class Cells:
    """Turns rows into a one, each column's deviation, and a flag for each cell that is filled.

    The rows' targets are the columns that follow the features, and last the fold of each row.
    """

    scale: OwnScale
    gaps: Flags  # the columns that get such a flag

    @property
    def width(self) -> int:
        return 1 + len(self.gaps) + int(self.gaps.sum())

    def __call__(self, rows: Rows) -> Floats:
        values = np.hstack([rows.dense(), rows.targets[:-1].T])
        filled = ~np.isnan(values[:, self.gaps])
        return np.column_stack([np.ones(len(rows)), self.scale.deviations(values), filled])

    def table(self, rows: Rows) -> Floats:
        """Return the cells of all rows, on disk if they are many."""
        table = scratch.array((len(rows), self.width), np.float64)
        for chunk in scratch.chunks(*table.shape):
            table[chunk] = self(rows.view(chunk))
        return table

    def weighted(self, rows: Rows) -> Floats:
        """Multiply by any weights, since a weighted fit sees the labels through such cells."""
        return self(rows) if rows.sample_weights is None else self(rows) * rows.sample_weights.T


def triangles(rows: Rows, cells: Cells, folds: int) -> list[Floats]:
    """Return the triangle of each fold's cells. It has no more rows than the fold has."""
    found = [np.zeros((0, cells.width))] * folds
    for _, parts in rows.executor.map(rows, partial(_triangles, cells, folds), 1):
        found = list(map(joined, found, parts))
    return found


def _triangles(cells: Cells, folds: int, rows: Rows) -> list[Floats]:
    found = [np.zeros((0, cells.width))] * folds
    for chunk in rows.in_chunks(8 * cells.width):
        table, fold = cells.weighted(chunk), chunk.targets[-1]
        found = [joined(triangle, table[fold == k]) for k, triangle in enumerate(found)]
    return found


def joined(*tables: Floats) -> Floats:
    """Return the triangle of some tables on top of each other, with its first cell positive."""
    triangle = np.asarray(np.linalg.qr(np.vstack(tables), mode="r"))
    return np.asarray(triangle * np.sign(triangle[:1, :1].sum()))


def leverages(rows: Rows, cells: Cells, triangle: Floats, used: Flags) -> Floats:
    """Return each row's leverage in the `used` cells, given the triangle of all cells."""
    inverse = np.zeros(triangle.shape[::-1])
    inverse[used] = np.linalg.pinv(triangle[:, used], _LEAST_SINGULAR_VALUE)
    parts = rows.executor.map(rows, partial(_leverages, cells, inverse), 1)
    return np.concatenate([np.zeros(0), *(part for _, part in parts)])


def _leverages(cells: Cells, inverse: Floats, rows: Rows) -> Floats:
    chunks = rows.in_chunks(8 * cells.width)
    parts = (np.square(cells.weighted(chunk) @ inverse).sum(axis=1) for chunk in chunks)
    return np.concatenate([np.zeros(0), *parts])


def rows_of_triangles(size: int, width: int, folds: int) -> tuple[Indices, Indices]:
    """Return how many rows each row of a party's triangles stands for, and its fold.

    The first row of a triangle stands for all, since it alone has a part in the column of ones.
    """
    counts = np.array([len(range(fold, size, folds)) for fold in range(folds)])
    fold_of_row = np.repeat(range(folds), np.minimum(counts, width))
    return counts[fold_of_row] * (np.diff(fold_of_row, prepend=-1) > 0), fold_of_row
