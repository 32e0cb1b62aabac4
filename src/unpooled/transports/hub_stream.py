"""The live stream over a hub: one outbound WebSocket, on an event loop in a thread of its own."""

import asyncio
import ssl
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from unpooled.errors import InputError, PeerError
from unpooled.transports.base import Unreachable
from unpooled.transports.network import NEEDS_SOCKS
from unpooled.transports.stream import ALTERED, Session, Stream
from unpooled.wire.hub_api import FRAME_BYTES, FRAMES_IN_FLIGHT

_OPENING_SECONDS, _CLOSING_SECONDS = 30.0, 5.0


class Hub(Protocol):
    """How to reach a hub and log in to it, as its transport has worked out."""

    url: str
    trust: ssl.SSLContext | None
    proxy: httpx.URL | None
    proxy_trust: ssl.SSLContext | None

    def credentials(self) -> dict[str, str]: ...

    def stream_url(self, session: str) -> str: ...


class HubStream(Stream):
    def __init__(self, session: Session, hub: Hub, members: Sequence[str]) -> None:
        """`members` are the plan's. If this raises, nothing was sealed under the session's keys."""
        super().__init__(session)
        self._members = members
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._queued, self._leaving = 0, False
        try:
            connecting = self._connect(hub, session.id, hub.credentials())
            asyncio.run_coroutine_threadsafe(connecting, self._loop).result()
        except BaseException as error:
            self._stop_loop()
            if isinstance(error, OSError | ImportError | WebSocketException):
                raise _not_opened(hub.url, error) from None
            raise

    def _has_room(self, recipient: str) -> bool:
        return self._queued < FRAMES_IN_FLIGHT

    def _write(self, recipient: str, frame: bytes) -> None:
        with self._change:
            self._queued += 1
        addressed = bytes([self._members.index(recipient)]) + frame
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, addressed)

    def _disconnect(self, finished: bool) -> None:
        def leave() -> None:
            asyncio.run_coroutine_threadsafe(self._leave(finished), self._loop).result()
            self._stop_loop()

        if self._leaving:
            return
        self._leaving = True
        if finished:  # the run need not wait for an orderly close, but the process's exit does
            threading.Thread(target=leave, daemon=False).start()
        else:
            leave()

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _connect(self, hub: Hub, session: str, credentials: dict[str, str]) -> None:
        secure_proxy: dict[str, Any] = {"proxy_ssl": hub.proxy_trust} if hub.proxy_trust else {}
        self._socket: ClientConnection = await connect(
            hub.stream_url(session),
            ssl=hub.trust,
            additional_headers=credentials,
            proxy=str(hub.proxy) if hub.proxy else None,
            compression=None,
            max_size=2 * FRAME_BYTES,
            max_queue=FRAMES_IN_FLIGHT,
            open_timeout=_OPENING_SECONDS,
            ping_timeout=None,  # pings only keep proxies awake; a pong can queue behind megabytes
            close_timeout=None,
            **secure_proxy,
        )
        self._tasks = [asyncio.create_task(loop) for loop in (self._read(), self._drain())]

    async def _leave(self, finished: bool) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                if finished:
                    await self._outbox.join()
                    await self._socket.close()
        self._socket.transport.abort()
        await self._socket.wait_closed()
        for task in (rest := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)

    async def _drain(self) -> None:
        while True:
            frame = await self._outbox.get()
            with suppress(OSError, WebSocketException):  # the reader reports a lost connection
                await self._socket.send(frame)
            self._outbox.task_done()
            with self._change:
                self._queued -= 1
                self._wake()

    async def _read(self) -> None:
        try:
            async for frame in self._socket:
                if isinstance(frame, str):
                    self._take_notice(frame)
                else:
                    self._take(self._members[frame[0]], memoryview(frame)[1:])
        except (LookupError, ValueError):
            self._fail(ALTERED)
        except (OSError, WebSocketException):
            pass
        self._fail("The connection to the hub was lost.")

    def _take_notice(self, notice: str) -> None:
        """The hub drops frames for a role that is not there, so none is sent until all are."""
        kind, *places = notice.split()
        named = {self._members[int(place)] for place in places} & self._in.keys()
        if self._absent:
            self._await_only(
                frozenset(self._in) - named if kind == "here" else self._absent | named
            )
            if not self._absent:
                self._pulses.start()
        elif kind == "gone":
            for peer in named - self._departed:
                self._fail(f"{peer} was lost.")


def _not_opened(url: str, error: Exception) -> Exception:
    if isinstance(error, ImportError):
        return InputError(f"{NEEDS_SOCKS}.")
    status = error.response.status_code if isinstance(error, InvalidStatus) else None
    why = f"the answer was status {status}" if status else str(error) or type(error).__name__
    said = (
        f"stream could be opened to {url}: {why}. Each proxy on the way must let WebSockets "
        "through; docs/hub.md has the three lines that nginx needs"
    )
    # A hub that has just restarted, or that limits the rate, turns a WebSocket away with 403.
    passes = status is None or status in (403, 408, 429) or status >= 500
    return Unreachable(f"no {said}") if passes else PeerError(f"No {said}.")
