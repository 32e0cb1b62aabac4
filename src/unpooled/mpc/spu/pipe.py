"""What a party and its own engine process say to each other."""

import socket
import struct
import threading
from enum import IntEnum

_HEADER = struct.Struct("<BHQ")


class FrameKind(IntEnum):
    JOB = 0
    MESSAGE = 1  # to or from the peer whose rank the frame bears
    PROGRESS = 2
    RESULT = 3
    REFUSED = 4
    FAILED = 5
    OPENING = 6  # the name of what the next messages may show in the clear


class Pipe:
    """Frames over a socket pair. Any thread may write; one reads."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._reader, self._lock = end, end.makefile("rb"), threading.Lock()

    def write(self, kind: FrameKind, content: bytes | memoryview, rank: int = 0) -> None:
        header = _HEADER.pack(kind, rank, len(content))
        with self._lock:
            if len(content) < 2**16:
                self._end.sendall(header + content)
            else:
                self._end.sendall(header)
                self._end.sendall(content)

    def read(self) -> tuple[FrameKind, int, bytes]:
        """Read a frame's kind, rank and content. Raises EOFError when the other side has gone."""
        kind, rank, size = _HEADER.unpack(self._exactly(_HEADER.size))
        return FrameKind(kind), rank, self._exactly(size)

    def close(self) -> None:
        with self._lock:
            self._reader.close()
            self._end.close()

    def _exactly(self, size: int) -> bytes:
        try:
            content = self._reader.read(size)
        except ConnectionError:
            raise EOFError from None
        if len(content) < size:
            raise EOFError
        return content
