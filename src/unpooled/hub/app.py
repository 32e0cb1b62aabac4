"""The hub's routes. It checks who signed each envelope, and can open none."""

import asyncio
import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from unpooled.hub.admission import Admission, log
from unpooled.hub.store import Conflict, Full, Store
from unpooled.hub.streams import Streams
from unpooled.plan import Plan
from unpooled.wire import codec
from unpooled.wire.envelope import Rejected, verify
from unpooled.wire.hub_api import PARTY_HEADER, Poll

T = TypeVar("T")

_POLL_BYTES = 2**22
_BATCH_BYTES = 2**20  # small envelopes travel together
_TOO_LARGE = "This is larger than the hub's --max-size."


class Hub:
    def __init__(self, store: Store, admission: Admission, largest: int) -> None:
        self._store, self._admission, self._largest = store, admission, largest
        self._disk = ThreadPoolExecutor(1)  # one thread owns the store, and keeps the loop free
        self._bells: defaultdict[tuple[bytes, str], asyncio.Event] = defaultdict(asyncio.Event)
        self._streams = Streams()
        self.app = Starlette(
            lifespan=self._expiring,
            routes=[
                Route("/", self.about),
                Route("/v1/challenge", self.challenge),
                Route("/v1/plans/{plan}/envelopes", self.put, methods=["POST"]),
                Route("/v1/plans/{plan}/envelopes/{name}", self.get),
                Route("/v1/plans/{plan}/inbox", self.poll, methods=["POST"]),
                WebSocketRoute("/v1/plans/{plan}/streams/{run}", self.stream),
            ],
        )

    @contextlib.asynccontextmanager
    async def _expiring(self, app: Starlette) -> AsyncIterator[None]:
        async def hourly() -> None:
            while True:
                await asyncio.sleep(3600)
                with contextlib.suppress(HTTPException):
                    await self._on_disk(self._store.expire)

        task = asyncio.create_task(hourly())
        yield
        task.cancel()

    async def about(self, request: Request) -> Response:
        return PlainTextResponse("An unpooled hub.\n")

    async def challenge(self, request: Request) -> Response:
        self._admission.count(_caller(request))
        return PlainTextResponse(self._admission.challenge(), headers={"Cache-Control": "no-store"})

    async def put(self, request: Request) -> Response:
        plan, party = self._admit(request)
        envelopes = await _body(request, list[bytes], self._largest + _BATCH_BYTES)
        if max(map(len, envelopes), default=0) > self._largest:
            raise HTTPException(413, _TOO_LARGE)
        try:
            checked = [(verify(envelope, plan), envelope) for envelope in envelopes]
            if any(address.sender != party for address, _ in checked):
                raise Rejected("it is another party's")
            await self._on_disk(lambda: self._store.put(plan.digest, checked))
        except Rejected as why:
            log.warning("Rejected an envelope from %s: %s.", party, why)
            raise HTTPException(400, f"The envelope was rejected: {why}.") from None
        except Conflict:
            raise HTTPException(
                409,
                "This slot already holds another envelope, so a second journal has spoken for this "
                "party. All parties must start a new run, each with a new --state.",
            ) from None
        except Full:
            raise HTTPException(507, "This plan has used up the hub's --max-storage.") from None
        for address, _ in checked:
            if bell := self._bells.pop((plan.digest, address.recipient), None):
                bell.set()
        return Response()

    async def get(self, request: Request) -> Response:
        plan, party = self._admit(request)
        name = request.path_params["name"]
        return _packed(await self._on_disk(lambda: self._store.get(plan.digest, party, name)))

    async def poll(self, request: Request) -> Response:
        plan, party = self._admit(request)
        poll = await _body(request, Poll, _POLL_BYTES)
        same_store = poll.store == self._store.id
        after = poll.after if same_store else 0
        bell = self._bells[plan.digest, party]  # taken first, so that no arrival is missed
        if poll.done:
            await self._on_disk(lambda: self._store.drop(plan.digest, party, poll.done))
        listing = await self._on_disk(lambda: self._store.listing(plan.digest, party, after))
        if same_store and not listing.envelopes:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(bell.wait(), poll.wait)
                listing = await self._on_disk(
                    lambda: self._store.listing(plan.digest, party, after)
                )
        return _packed(codec.encode(listing))

    async def stream(self, socket: WebSocket) -> None:
        try:
            plan, party = self._admit(socket)
        except HTTPException:
            await socket.close()
        else:
            await self._streams.serve(socket, plan, party)

    def wake_all(self) -> None:
        for bell in self._bells.values():
            bell.set()

    def _admit(self, request: HTTPConnection) -> tuple[Plan, str]:
        credentials = request.headers.get(PARTY_HEADER, "")
        return self._admission.admit(request.path_params["plan"], credentials, _caller(request))

    async def _on_disk(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._disk, work)
        except sqlite3.OperationalError as error:
            log.error("Cannot write the store: %s.", error)
            raise HTTPException(507, "The hub's disk is full or failing.") from None


def _caller(request: HTTPConnection) -> str:
    return request.client.host if request.client else ""


def _packed(content: bytes) -> Response:
    return Response(content, 200, {"Cache-Control": "no-store"}, "application/octet-stream")


async def _body(request: Request, kind: type[T], largest: int) -> T:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > largest:
                raise HTTPException(413, _TOO_LARGE)
        return codec.decode(bytes(body), kind)
    except (codec.MalformedError, ClientDisconnect):
        raise HTTPException(400, "The request is malformed.") from None
