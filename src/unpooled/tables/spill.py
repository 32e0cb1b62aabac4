"""A temporary file of Arrow arrays, which holds a table's cells under a memory limit."""

import mmap
import weakref
from contextlib import suppress
from typing import BinaryIO

import pyarrow as pa

from unpooled.arrays.storage import DiskStorage, Storage
from unpooled.tables.arrow import Arrow

_RESIDENT_BYTES = 16 * 2**20
_PAGED_IN_BYTES = 2**16  # what the system maps round even the smallest read


class SpillFile:
    """Arrays are written once and mapped when read. One file serves all columns."""

    def __init__(self, storage: DiskStorage) -> None:
        self._storage = storage
        self._file = storage.file()
        self._mapping: mmap.mmap | None = None
        self._resident = 0
        weakref.finalize(self, _discard, self._file)

    def write(self, array: Arrow) -> int:
        """Append an array, and return the offset by which `read` finds it."""
        batch, sink = pa.RecordBatch.from_arrays([array], [""]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        try:
            offset = self._file.tell()
            self._file.write(sink.getvalue())
            self._file.flush()
        except OSError as error:
            raise self._storage.failure(error) from None
        return offset

    def read(self, offset: int) -> Arrow:
        if self._mapping is None or offset >= len(self._mapping):
            try:
                self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError as error:
                raise self._storage.failure(error) from None
        # Mapped pages count as the process's memory until they are given back.
        if self._resident > _RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)
            self._resident = 0
        stream = pa.BufferReader(pa.py_buffer(self._mapping).slice(offset))
        array = pa.ipc.RecordBatchStreamReader(stream).read_next_batch().column(0)
        self._resident += stream.tell() + _PAGED_IN_BYTES
        return array


def spill_file(storage: Storage) -> SpillFile | None:
    """Open a new file if the storage has a memory limit."""
    return SpillFile(storage) if isinstance(storage, DiskStorage) else None


def _discard(file: BinaryIO) -> None:
    with suppress(OSError):  # closing tries once more to write what a full disk refused
        file.close()
