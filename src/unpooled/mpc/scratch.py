"""Where the engine keeps large arrays: in temporary files that have no name.

Their pages count as memory only while they are in use, so code goes through them by `chunks`.
"""

import math
import sys
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from unpooled.arrays.storage import DiskStorage
from unpooled.errors import InputError

CHUNK_CELLS = 2**20
MOST_IN_MEMORY = 2**22  # cells of one array

_LOCK = threading.Lock()  # in a simulation, each role is a thread


class _Disk(DiskStorage):
    def failure(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot keep the shares of a large table in {self._folder}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder."
        )


@cache
def _disk() -> _Disk:
    return _Disk(sys.maxsize)


def array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an array of zeros, which is on disk if it is large."""
    if math.prod(shape) <= MOST_IN_MEMORY:
        return np.zeros(shape, dtype)
    with _LOCK:
        return _disk().array(shape, dtype)


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Yield runs of rows that are small enough to work on at once. There is at least one."""
    step = max(CHUNK_CELLS // max(width, 1), 1)
    for start in range(0, max(rows, 1), step):
        yield slice(start, start + step)
        release()


def release() -> None:
    """Give back the memory that arrays on disk have taken. They keep their values."""
    if _disk.cache_info().currsize:
        with _LOCK:
            _disk().release()
