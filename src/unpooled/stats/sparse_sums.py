"""The column sums of a large sparse table, compiled: NumPy would take five passes over it."""

from typing import Any

import numpy as np
from numba import njit

from unpooled.arrays import Floats


@njit(cache=True, nogil=True)
def stored_sums(values: Floats, columns: Any, origin: Floats) -> Floats:
    """Return each column's count, deviations and squares about `origin`, over stored values."""
    sums = np.zeros((len(origin), 4))  # a column's figures share one line of the cache
    sums[:, 3] = origin
    for k in range(len(values)):
        column = np.uint32(columns[k])
        shifted = values[k] - sums[column, 3]
        sums[column, 0] += 1.0
        sums[column, 1] += shifted
        sums[column, 2] += shifted * shifted
    return sums[:, :3].T.copy()
