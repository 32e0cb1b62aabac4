"""Giving freed memory back to the system, so that it no longer counts against the process."""

import ctypes
import sys

import pyarrow as pa


def release_unused() -> None:
    """Give back the freed memory that Arrow and glibc would keep for later."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
