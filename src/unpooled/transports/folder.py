"""A folder: a network share, a synced folder, or one whose files are carried by hand."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from unpooled.errors import InputError, PeerError
from unpooled.study.plan import Plan
from unpooled.system.files import create_file, replace_file
from unpooled.transports.base import Arrival, SlotTaken, Transport, Unreachable
from unpooled.transports.folder_stream import FolderStream, clear_streams, unreadable
from unpooled.transports.stream import Session, Stream
from unpooled.wire.envelope import MAX_BYTES, Rejected, verify


class FolderTransport(Transport):
    def __init__(
        self, folder: Path, party: str, plan: Plan | None = None, flag: str = "--via"
    ) -> None:
        """Without the plan no signature can be checked, so any other file counts as damaged."""
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{flag} {folder} cannot be used as a folder: {error.strerror}. Check the path, "
                "and that the share is mounted."
            ) from None
        self._folder, self._prefix, self._plan = folder, f"to-{party}.", plan
        self._party = party
        self._seen: dict[str, tuple[int, int, int]] = {}
        self._settled: set[str] = set()

    def put(self, envelopes: Sequence[tuple[str, bytes]]) -> None:
        for name, envelope in envelopes:
            try:
                self._store(self._folder / name, envelope)
            except OSError as error:
                raise PeerError(
                    f"Cannot write to {self._folder}: {error.strerror}. Nothing is lost. Make room "
                    "or mount it again, then run the same command."
                ) from None

    def arrivals(self, wait: float) -> list[Arrival]:
        start = time.monotonic()
        while not (found := self._scan()) and (waited := time.monotonic() - start) < wait:
            time.sleep(min(wait - waited, 0.002 + waited / 10, 1.0))
        return found

    def taken(self, names: Sequence[str]) -> None:
        self._settled.update(names)  # the files stay: a synced folder may bring deletions back

    def discard(self, names: Sequence[str]) -> None:
        for name in set(names).intersection(self._names()):
            with suppress(OSError):  # if only its owner may delete it, that party does
                (self._folder / name).unlink()

    def stream(self, session: Session) -> Stream:
        return FolderStream(session, self._folder)

    def clear_streams(self, run: str) -> None:
        clear_streams(self._folder, run, self._party)

    @cached_property
    def _earlier_names(self) -> set[str]:
        """What an earlier process may have sent. To ask for a name would make a share remember
        that it is not there, and hide it for seconds from a party on the same machine."""
        return set(os.listdir(self._folder))  # noqa: PTH208

    def _store(self, path: Path, envelope: bytes) -> None:
        if path.name not in self._earlier_names and create_file(path, envelope):
            return
        held = _content(path) if path.is_file() else b""
        if held == envelope:
            return
        if self._fills(path.name, held):
            raise SlotTaken(
                f"{path} already holds another envelope, so a second journal has spoken for this "
                "party. All parties must start a new run, each with a new --state."
            )
        replace_file(path, envelope)

    def _fills(self, name: str, held: bytes) -> bool:
        """Whether these bytes are a whole envelope that its sender signed for this name."""
        try:
            return self._plan is not None and verify(held, self._plan).name == name
        except Rejected:
            return False

    def _names(self) -> list[str]:
        try:
            return os.listdir(self._folder)  # noqa: PTH208 (thousands of names, many times a second)
        except OSError as error:
            raise Unreachable(f"cannot list {self._folder}: {error.strerror}") from None

    def _scan(self) -> list[Arrival]:
        found = []
        for name in self._names():
            if name.startswith(self._prefix) and name not in self._settled:
                path = self._folder / name
                try:
                    status = path.stat()
                    stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                    is_file = stat.S_ISREG(status.st_mode)
                except FileNotFoundError:
                    continue
                except OSError:  # if the envelope is wanted, reading it will give the cause
                    stamp, is_file = (0, 0, 0), True
                if self._seen.get(name) != stamp and is_file:
                    self._seen[name] = stamp
                    found.append(Arrival(name, stamp[0], partial(self._read, path)))
        return found

    def _read(self, path: Path) -> bytes:
        try:
            return _content(path)
        except FileNotFoundError:
            self._seen.pop(path.name, None)
            return b""
        except OSError as error:
            raise Unreachable(unreadable(path, error)) from None


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1))
