"""The live stream over a shared folder: each direction is a series of files that only grow.

A role writes and deletes only its own files, so it needs no right to anyone else's. A file is open
only for one read or write: NFS shows a write once its file is closed, and Windows cannot delete an
open file. Shares remember for seconds that a name was not there, so no name is opened before it
exists: a reader finds the first file in the folder's listing, and a writer makes the next file
before it ends the last.
"""

import os
import struct
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from unpooled.transports.stream import Session, Stream
from unpooled.wire.hub_api import FRAME_BYTES

FILE_BYTES = 2**23  # a file ends with the record that takes it to this size
FILES_IN_FLIGHT = 4  # unread by their recipient; then the sender waits

_CHECKSUM = struct.Struct(">I")  # CRC-32 of the rest, which tells a record that is not all there
_HEAD = struct.Struct(">II")  # the frame's length; how many of the recipient's files have been read
_LONGEST_PAUSE = 0.05
_RETRY_PAUSES = tuple(0.01 * 2**k for k in range(10))  # after a failed write; ten seconds in all


@dataclass
class _Position:
    file: int = 0
    offset: int = 0

    def passes_an_end(self, size: int) -> bool:
        self.offset += size
        if ends := self.offset >= FILE_BYTES:
            self.file, self.offset = self.file + 1, 0
        return ends


@dataclass
class _Peer:
    written: _Position = field(default_factory=_Position)
    read: _Position = field(default_factory=_Position)
    freed: int = 0  # how many of the files written to it the peer has read
    is_listed: bool = False  # whether its first file has been seen in the folder
    fault: str | None = None  # why its present file could not be read at the last try


class FolderStream(Stream):
    def __init__(self, session: Session, folder: Path) -> None:
        super().__init__(session)
        self._folder, self._session = folder, session
        self._peers = {peer: _Peer() for peer in session.keys}
        self._quiet_since = time.monotonic()
        clear_streams(folder, session.run, self.name)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._pulses.start()
        self._reader.start()

    @property
    def trouble(self) -> str | None:
        return next(filter(None, (self._peers[name].fault for name in self.missing)), None)

    def _has_room(self, recipient: str) -> bool:
        peer = self._peers[recipient]
        return peer.written.file - peer.freed < FILES_IN_FLIGHT

    def _write(self, recipient: str, frame: bytes) -> None:
        peer = self._peers[recipient]
        head = _HEAD.pack(len(frame), peer.read.file)
        record = _CHECKSUM.pack(zlib.crc32(frame, zlib.crc32(head))) + head + frame
        for pause in (*_RETRY_PAUSES, None):
            try:
                self._append(recipient, record)
                break
            except OSError as error:
                if pause is None or self.failure:
                    self._fail(f"Cannot write to {self._folder}: {error.strerror}.")
                    break
                time.sleep(pause)
        self._quiet_since = time.monotonic()

    def _append(self, recipient: str, record: bytes) -> None:
        """Write at the record's own offset, so that a second try covers what a failed one left."""
        written = self._peers[recipient].written
        if written.offset + len(record) >= FILE_BYTES:
            self._open_to_write(recipient, written.file + 1).close()
        with self._open_to_write(recipient, written.file) as file:
            file.seek(written.offset)
            file.write(record)
        written.passes_an_end(len(record))

    def _open_to_write(self, recipient: str, number: int) -> BinaryIO:
        path = self._path(self.name, recipient, number)
        return open(
            path, "r+b", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666)
        )

    def _disconnect(self, finished: bool) -> None:
        self._reader.join()
        if not finished:
            clear_streams(self._folder, self._session.run, self.name)

    def _read(self) -> None:
        while not self.failure:
            if sum(map(self._read_from, self._peers)):
                self._quiet_since = time.monotonic()
            else:
                quiet = time.monotonic() - self._quiet_since
                time.sleep(min(0.0002 + quiet / 10, _LONGEST_PAUSE))

    def _read_from(self, sender: str) -> bool:
        """Take the whole records that are new in the present file. Says whether there were any."""
        peer, found, ended = self._peers[sender], False, False
        path = self._path(sender, self.name, peer.read.file)
        try:
            peer.is_listed = peer.is_listed or path.name in os.listdir(self._folder)  # noqa: PTH208
            if peer.is_listed:
                with path.open("rb", 0) as file:
                    file.seek(peer.read.offset)
                    while not ended and (record := _next_record(file)):
                        found, ended = True, self._take_record(sender, *record)
            peer.fault = None
        except FileNotFoundError:  # its sender has left, and cleared it away
            peer.fault = None
        except OSError as error:  # which may pass, as when a virus scanner holds the file
            peer.fault = unreadable(path, error)
        if ended:
            with self._out[sender].turn:
                self._write(sender, b"")
        return found

    def _take_record(self, sender: str, frame: bytes, freed: int) -> bool:
        """Hand a record's frame on, and say whether it was the last of its file."""
        ended = self._peers[sender].read.passes_an_end(_CHECKSUM.size + _HEAD.size + len(frame))
        if sender in self._absent:
            self._await_only(self._absent - {sender})
        if frame:
            self._take(sender, frame)
        self._free(sender, freed)
        return ended

    def _free(self, recipient: str, files: int) -> None:
        peer = self._peers[recipient]
        while peer.freed < min(files, peer.written.file):
            with suppress(OSError):  # what stays is cleared away later
                self._path(self.name, recipient, peer.freed).unlink()
            peer.freed += 1
            self._wake()

    def _path(self, sender: str, recipient: str, number: int) -> Path:
        start = _prefix(self._session.run, sender)
        return self._folder / f"{start}to-{recipient}.{self._session.id}.{number}"


def unreadable(path: Path, error: OSError) -> str:
    """Say why a file in the shared folder cannot be read, as part of a sentence."""
    cure = "; each party needs the right to read the files that the others write there"
    return f"cannot read {path}: {error.strerror}{cure * isinstance(error, PermissionError)}"


def clear_streams(folder: Path, run: str, name: str) -> None:
    """Delete this role's files, those that a killed process left included."""
    with suppress(OSError):
        for found in os.listdir(folder):  # noqa: PTH208 (most are envelopes, and need no Path)
            if found.startswith(_prefix(run, name)):
                with suppress(OSError):
                    _delete(folder / found)


def _delete(path: Path) -> None:
    for _ in range(20):
        with suppress(PermissionError):  # on Windows, while its reader has it open
            path.unlink()
            return
        time.sleep(0.01)


def _prefix(run: str, sender: str) -> str:
    return f"stream.{run}.from-{sender}."


def _next_record(file: BinaryIO) -> tuple[bytes, int] | None:
    start = file.read(_CHECKSUM.size + _HEAD.size)
    if len(start) < _CHECKSUM.size + _HEAD.size:
        return None
    (checksum,), head = _CHECKSUM.unpack_from(start), start[_CHECKSUM.size :]
    length, freed = _HEAD.unpack(head)
    frame = file.read(min(length, 2 * FRAME_BYTES))
    whole = len(frame) == length and zlib.crc32(frame, zlib.crc32(head)) == checksum
    return (frame, freed) if whole else None
