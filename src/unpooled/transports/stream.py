"""A live, sealed stream among the roles of a secure computation, whatever carries it.

Each direction between two roles has its own key. Frames are sealed with AES-GCM under a counter, so
one that is altered, dropped, repeated or reordered ends the stream. A stream keeps no time limit:
it says who is `missing`, and its owner decides how long to wait.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from unpooled.errors import PeerError
from unpooled.wire.hub_api import FRAME_BYTES

ALTERED = "A frame of the stream was altered on its way, and was rejected."

_PART, _LAST, _PULSE, _FAREWELL = b"p", b"l", b".", b"f"  # the first sealed byte of a frame
_PULSE_SECONDS, _SILENT_SECONDS = 1.0, 3.0


class Session(NamedTuple):
    """One role's view of one stream. No process may open the same session twice."""

    run: str
    id: str
    name: str
    names: tuple[str, ...]  # the roles, in order
    keys: Mapping[str, tuple[bytes, bytes]]  # for each other role, to send with and to receive with


class _Direction:
    def __init__(self, key: bytes) -> None:
        self._cipher, self._count = AESGCM(key), 0
        self.turn = threading.Lock()  # frames must leave in the order of their nonces

    def seal(self, content: bytes) -> bytes:
        return self._cipher.encrypt(self._nonce(), content, None)

    def open(self, content: bytes | memoryview) -> bytes:
        return self._cipher.decrypt(self._nonce(), content, None)

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)


class Stream(ABC):
    """A subclass moves the frames. It must take them in even while a `send` waits, or two roles
    that send each other more than the link holds would both wait for ever."""

    def __init__(self, session: Session) -> None:
        self.name, self.names, keys = session.name, session.names, session.keys
        self.failure: str | None = None
        # Told the recipient and size of each piece of a message, before it goes.
        self.leaving: Callable[[str, int], None] = lambda recipient, size: None
        self._out = {peer: _Direction(pair[0]) for peer, pair in keys.items()}
        self._in = {peer: _Direction(pair[1]) for peer, pair in keys.items()}
        self._queues: dict[str, SimpleQueue[bytes | None]] = {peer: SimpleQueue() for peer in keys}
        self._parts: dict[str, list[bytes]] = {peer: [] for peer in keys}
        self._heard = dict.fromkeys(keys, time.monotonic())
        self._absent = frozenset(keys)
        self._departed: set[str] = set()
        self._change = threading.Condition()
        self._ended = threading.Event()  # this role has no more to say
        self._pulses = threading.Thread(target=self._pulse, daemon=True)

    @property
    def missing(self) -> list[str]:
        """The roles that have not come, or else those that have fallen silent."""
        since = time.monotonic() - _SILENT_SECONDS
        silent = {peer for peer, heard in self._heard.items() if heard < since} - self._departed
        return [name for name in self.names if name in (self._absent or silent)]

    @property
    def trouble(self) -> str | None:
        """A fault at this role that explains why another is `missing`, if there is one."""
        return None

    def wait_for_all(self) -> None:
        self._wait_until(lambda: not self._absent)

    def send(self, recipient: str, content: bytes) -> None:
        """Waits while the link is full."""
        for start in range(0, max(len(content), 1), FRAME_BYTES):
            self._wait_until(lambda: self._has_room(recipient))
            piece = memoryview(content)[start : start + FRAME_BYTES]
            self.leaving(recipient, len(piece))
            self._frame(recipient, (_LAST if start + len(piece) == len(content) else _PART) + piece)

    def receive(self, sender: str) -> bytes:
        if (content := self._queues[sender].get()) is None:
            self._queues[sender].put(None)
            raise PeerError(self.failure or f"{sender} left the secure computation.")
        return content

    def finish(self) -> None:
        """Say that this role has sent all that it will, so that its leaving is no failure."""
        self._ended.set()
        for peer in self._out:
            self._frame(peer, _FAREWELL)

    def close(self) -> None:
        """Any thread that waits on the stream gets a PeerError."""
        finished = self._ended.is_set() and not self.failure
        self._fail("This party has left the secure computation.")
        if self._pulses.is_alive():
            self._pulses.join()
        self._disconnect(finished)

    @abstractmethod
    def _has_room(self, recipient: str) -> bool:
        """When this may have become true, call `_wake`."""

    @abstractmethod
    def _write(self, recipient: str, frame: bytes) -> None:
        """Pass a frame on, whether or not there is room."""

    @abstractmethod
    def _disconnect(self, finished: bool) -> None:
        """If this role has `finished`, its last frames should still arrive."""

    def _frame(self, recipient: str, content: bytes) -> None:
        with (direction := self._out[recipient]).turn:
            if not self.failure:
                self._write(recipient, direction.seal(content))

    def _take(self, sender: str, frame: bytes | memoryview) -> None:
        if self.failure:
            return
        try:
            content = memoryview(self._in[sender].open(frame))
        except InvalidTag:
            self._fail(ALTERED)
            return
        self._heard[sender], kind = time.monotonic(), content[:1]
        if kind == _FAREWELL:
            self._departed = self._departed | {sender}
            self._queues[sender].put(None)
        elif kind != _PULSE:
            self._parts[sender].append(content[1:].tobytes())
        if kind == _LAST:
            self._queues[sender].put(b"".join(self._parts[sender]))
            self._parts[sender] = []

    def _await_only(self, absent: frozenset[str]) -> None:
        self._heard = dict.fromkeys(self._heard, time.monotonic())
        self._absent = absent
        self._wake()

    def _pulse(self) -> None:
        while not self._ended.is_set():
            for peer in self._out:
                self._frame(peer, _PULSE)
            self._ended.wait(_PULSE_SECONDS)

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        with self._change:
            self._change.wait_for(lambda: self.failure or ready())
        if self.failure:
            raise PeerError(self.failure)

    def _wake(self) -> None:
        with self._change:
            self._change.notify_all()

    def _fail(self, why: str) -> None:
        self.failure = self.failure or why
        self._ended.set()
        self._wake()
        for queue in self._queues.values():
            queue.put(None)
