"""Bytes that are written once and read back in parts: in memory, or in one file of a room."""

import weakref
from contextlib import suppress
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from unpooled.room import DiskRoom, Room


class MemoryShelf:
    """Each column has its own, which grows in place and is freed with the column."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self._bytes = bytearray()

    def another(self) -> "MemoryShelf":
        return MemoryShelf(self.room)

    def put(self, *parts: NDArray[Any]) -> int:
        """Where the first part begins. The others follow it without a gap."""
        start = len(self._bytes)
        for part in parts:
            self._bytes += np.ascontiguousarray(part).view(np.uint8).data
        return start

    def get(self, start: int, dtype: DTypeLike, count: int) -> NDArray[Any]:
        return self.view(start, dtype, count).copy()

    def view(self, start: int, dtype: DTypeLike, count: int) -> NDArray[Any]:
        """Nothing can be put while a view lives."""
        return np.frombuffer(self._bytes, dtype, count, start)


class DiskShelf:
    """All columns share one descriptor. The file is not mapped, so it never counts as memory."""

    def __init__(self, room: DiskRoom) -> None:
        self.room = room
        self._file = room.file()
        self._size = 0
        weakref.finalize(self, _discard, self._file)

    def another(self) -> "DiskShelf":
        return self

    def put(self, *parts: NDArray[Any]) -> int:
        start = self._size
        try:
            self._file.seek(start)
            for part in parts:
                self._size += self._file.write(np.ascontiguousarray(part).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise self.room.failure(error) from None
        return start

    def get(self, start: int, dtype: DTypeLike, count: int) -> NDArray[Any]:
        try:
            self._file.seek(start)
            return np.frombuffer(self._file.read(count * np.dtype(dtype).itemsize), dtype, count)
        except OSError as error:
            raise self.room.failure(error) from None


Shelf: TypeAlias = MemoryShelf | DiskShelf


def shelf_in(room: Room) -> Shelf:
    return DiskShelf(room) if isinstance(room, DiskRoom) else MemoryShelf(room)


def _discard(file: BinaryIO) -> None:
    with suppress(OSError):  # closing tries once more to write what a full disk refused
        file.close()
