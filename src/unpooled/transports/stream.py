"""A live, sealed stream to the other parties: one outbound WebSocket to the hub.

Each direction between two parties has its own key, which came in an envelope. Frames are sealed
with AES-GCM under a counter, so one that is altered, dropped, repeated or reordered ends the run.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from unpooled.errors import PeerError
from unpooled.transports.base import Unreachable
from unpooled.transports.https import HubTransport
from unpooled.wire.hub_api import FRAME_BYTES

_PART, _LAST, _PULSE, _FAREWELL = b"p", b"l", b".", b"f"  # the first sealed byte of a frame
_PULSE_SECONDS = 1.0


class _Direction:
    def __init__(self, key: bytes) -> None:
        self._cipher, self._count = AESGCM(key), 0

    def seal(self, content: bytes) -> bytes:
        return self._cipher.encrypt(self._nonce(), content, None)

    def open(self, content: bytes) -> bytes:
        return self._cipher.decrypt(self._nonce(), content, None)

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)


class HubStream:
    def __init__(
        self,
        name: str,
        names: tuple[str, ...],
        keys: Mapping[str, tuple[bytes, bytes]],
        timeout: float,
    ) -> None:
        """`keys` has, for each other party, the key to send with and the key to receive with."""
        self.name, self.names, self._timeout = name, names, timeout
        self._out = {peer: _Direction(pair[0]) for peer, pair in keys.items()}
        self._in = {peer: _Direction(pair[1]) for peer, pair in keys.items()}
        self._queues: dict[str, SimpleQueue[bytes | None]] = {peer: SimpleQueue() for peer in keys}
        self._parts: dict[str, list[bytes]] = {peer: [] for peer in keys}
        self._heard = dict.fromkeys(keys, time.monotonic())  # a party leaves this with its farewell
        self._absent = set(keys)
        self._sending, self._settled, self._over = (
            threading.Lock(),
            threading.Event(),
            threading.Event(),
        )
        self._failure: str | None = None
        self._socket: ClientConnection | None = None

    def open(self, hub: HubTransport, run: str) -> None:
        """Connect, and wait until all the others have."""
        try:
            self._socket = connect(
                hub.stream_url(run),
                ssl=hub.trust,
                additional_headers=hub.credentials(fresh=True),
                proxy=True if hub.trust else None,
                compression=None,
                max_size=2 * FRAME_BYTES,
                close_timeout=2,
            )
        except (OSError, WebSocketException, Unreachable) as error:
            raise PeerError(
                f"No stream could be opened to {hub.url}: {error}. "
                "Check that the proxy lets WebSockets through."
            ) from None
        threading.Thread(target=self._read, args=(self._socket,), daemon=True).start()
        if not self._settled.wait(min(self._timeout, threading.TIMEOUT_MAX)):
            self._fail(
                f"Nothing came from {', '.join(sorted(self._absent))} for {self._timeout:g} s."
            )
        if self._failure:
            raise PeerError(self._failure)
        self._heard = dict.fromkeys(self._heard, time.monotonic())
        for duty in (self._pulse, self._watch):
            threading.Thread(target=duty, daemon=True).start()

    def send(self, recipient: str, content: bytes) -> None:
        with self._sending:
            for start in range(0, max(len(content), 1), FRAME_BYTES):
                last = start + FRAME_BYTES >= len(content)
                self._frame(
                    recipient, (_LAST if last else _PART) + content[start : start + FRAME_BYTES]
                )

    def receive(self, sender: str) -> bytes:
        if (content := self._queues[sender].get()) is None:
            self._queues[sender].put(None)
            raise PeerError(self._failure or f"{sender} left the secure computation.")
        return content

    def close(self) -> None:
        """Leave. The others are told whom this party saw fail, so that they name the same one."""
        self._over.set()
        if self._socket is not None:
            if self._sending.acquire(timeout=2):
                for peer in self._out:
                    self._frame(peer, _FAREWELL + (self._failure or "").encode())
                self._sending.release()
            self._socket.close()

    def _frame(self, recipient: str, content: bytes) -> None:
        assert self._socket is not None
        with suppress(OSError, WebSocketException):  # the reader reports a lost connection
            self._socket.send(
                bytes([self.names.index(recipient)]) + self._out[recipient].seal(content)
            )

    def _read(self, socket: ClientConnection) -> None:
        try:
            for frame in socket:
                self._take_notice(frame) if isinstance(frame, str) else self._take(frame)
        except (InvalidTag, LookupError, ValueError):
            self._fail("A frame of the stream was altered on its way, and was rejected.")
        except (OSError, WebSocketException):
            pass
        self._fail("The connection to the hub was lost.")

    def _take_notice(self, notice: str) -> None:
        kind, *places = notice.split()
        peers = {self.names[int(place)] for place in places}
        if kind == "here":
            self._absent -= peers
            if not self._absent:
                self._settled.set()
        for peer in peers & self._heard.keys() if kind == "gone" else ():
            self._fail(f"{peer} was lost in the middle of the secure computation.")

    def _take(self, frame: bytes) -> None:
        sender = self.names[frame[0]]
        content = self._in[sender].open(frame[1:])
        kind, content = content[:1], content[1:]
        if kind == _FAREWELL:
            del self._heard[sender]
            self._queues[sender].put(None) if not content else self._fail(content.decode()[:300])
            return
        self._heard[sender] = time.monotonic()
        if kind != _PULSE:
            self._parts[sender].append(content)
        if kind == _LAST:
            self._queues[sender].put(b"".join(self._parts[sender]))
            self._parts[sender] = []

    def _pulse(self) -> None:
        while not self._over.wait(_PULSE_SECONDS):
            with self._sending:
                for peer in self._out if not self._over.is_set() else ():
                    self._frame(peer, _PULSE)

    def _watch(self) -> None:
        patience = max(self._timeout, 3 * _PULSE_SECONDS)
        while not self._over.wait(_PULSE_SECONDS / 4):
            heard = self._heard.copy()
            if heard and time.monotonic() - min(heard.values()) > patience:
                self._fail(
                    f"Nothing came from {min(heard, key=heard.__getitem__)} for {patience:g} s."
                )

    def _fail(self, why: str) -> None:
        if self._failure is None and not self._over.is_set():
            self._failure = why
        self._settled.set()
        for queue in self._queues.values():
            queue.put(None)
