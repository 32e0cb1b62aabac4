"""The column sums of a large table, compiled: NumPy would take several passes over it."""

from typing import Any

import numpy as np
from numba import njit

from unpooled.arrays import Floats


@njit(cache=True, nogil=True)
def dense_sums(block: Floats, origin: Floats) -> Floats:
    """Three lines: each column's count, its sum less `origin`, and the sum of those squares."""
    sums = np.zeros((3, len(origin)))
    count, total, squares = sums[0], sums[1], sums[2]
    count[:] = len(block)
    for row in range(len(block)):
        for j in range(len(origin)):
            shifted = block[row, j] - origin[j]
            total[j] += shifted
            squares[j] += shifted * shifted
    for j in range(len(origin)):
        if not np.isnan(total[j]):
            continue
        count[j] = total[j] = squares[j] = 0.0
        for row in range(len(block)):
            shifted = block[row, j] - origin[j]
            if shifted == shifted:
                count[j] += 1.0
                total[j] += shifted
                squares[j] += shifted * shifted
    return sums


@njit(cache=True, nogil=True)
def stored_sums(values: Floats, columns: Any, origin: Floats) -> Floats:
    """Three lines: how many values each column stores, their sum less `origin`, and its squares."""
    sums = np.zeros((len(origin), 4))  # a column's figures share one line of the cache
    sums[:, 3] = origin
    for k in range(len(values)):
        column = np.uint32(columns[k])
        shifted = values[k] - sums[column, 3]
        sums[column, 0] += 1.0
        sums[column, 1] += shifted
        sums[column, 2] += shifted * shifted
    return sums[:, :3].T.copy()
