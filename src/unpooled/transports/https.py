"""A hub, reached by outbound HTTPS with long polling. Large envelopes travel in parts."""

import base64
import hashlib
import math
import ssl
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import httpx

from unpooled.errors import InputError, PeerError
from unpooled.study.plan import Plan
from unpooled.transports import network
from unpooled.transports.base import Arrival, SlotTaken, Transport, Unreachable
from unpooled.transports.stream import Session, Stream
from unpooled.wire import codec
from unpooled.wire.envelope import MAX_BYTES
from unpooled.wire.hub_api import (
    LONGEST_POLL,
    PART_BYTES,
    PARTY_HEADER,
    Listed,
    Listing,
    Part,
    Poll,
    login_text,
)
from unpooled.wire.keys import Identity

T = TypeVar("T")

_MOST_DONE = 1000  # names in one poll, which then stays smaller than a part
_HUB_STATUSES = (200, 400, 401, 403, 409, 413, 429, 507)
_FIRST_PATIENCE, _SLOW_BYTES_A_SECOND = 10.0, 2**14


class _Answer(NamedTuple):
    status: int
    content: bytes
    from_hub: bool


class HubTransport(Transport):
    def __init__(
        self, url: str, plan: Plan, identity: Identity, ca: Path | None, timeout: float = math.inf
    ) -> None:
        """No request stays silent for much longer than `timeout`."""
        try:
            address = httpx.URL(url.rstrip("/") + "/v1/")
        except httpx.InvalidURL:
            raise InputError(f"--via {url} is not a valid address.") from None
        local = address.scheme == "http" and network.is_loopback(address.host)
        if not (local or (address.scheme == "https" and address.host)):
            raise InputError(
                f"--via {url} must start with https://, unless the hub is on this machine."
            )
        self.url = str(address.copy_with(userinfo=b"")).removesuffix("/v1/")
        self.trust = None if local else network.trusted(ca)
        self.proxy = None if local else network.proxy_for(address)
        self.proxy_trust = (
            network.trusted(None) if self.proxy and self.proxy.scheme == "https" else None
        )
        try:
            self._client = httpx.Client(
                base_url=address,
                verify=self.trust or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=self.proxy and httpx.Proxy(self.proxy, ssl_context=self.proxy_trust),
                trust_env=False,
            )
        except ImportError:
            raise InputError(network.NEEDS_SOCKS) from None
        self._plan, self._identity, self._timeout = plan, identity, timeout
        self._route = f"plans/{plan.digest.hex()}"
        self._credentials: dict[str, str] = {}
        self._store, self._after, self._lost = "", 0, False
        self._done: list[str] = []
        self._dropped: set[str] = set()  # those of which the hub has been told
        self._fetched: dict[str, bytearray] = {}  # the start of an envelope, if reading it failed
        self._timeouts: Counter[tuple[str, int]] = Counter()

    def put(self, envelopes: Sequence[tuple[str, bytes]]) -> None:
        batch: list[bytes] = []
        size = 0
        for name, envelope in envelopes:
            if batch and size + len(envelope) > PART_BYTES:
                self._call("POST", "envelopes", codec.encode(batch))
                batch, size = [], 0
            if len(envelope) > PART_BYTES:
                self._put_in_parts(name, envelope)
            else:
                batch.append(envelope)
                size += len(envelope)
        if batch:
            self._call("POST", "envelopes", codec.encode(batch))

    def arrivals(self, wait: float) -> list[Arrival]:
        found: list[Listed] = []
        store, after, wait = self._store, self._after, min(wait, LONGEST_POLL)
        while True:
            poll = Poll(store, after, wait, self._done[:_MOST_DONE])
            listing = self._decoded(self._call("POST", "inbox", codec.encode(poll), wait), Listing)
            found += listing.envelopes
            store, after, wait = listing.store, listing.after, 0.0
            del self._done[:_MOST_DONE]
            self._dropped.update(poll.done)
            if not (listing.more and listing.envelopes):
                break
        self._lost |= self._store not in ("", store)
        self._store, self._after = store, after
        return [Arrival(listed.name, listed.size, partial(self._read, listed)) for listed in found]

    def taken(self, names: Sequence[str]) -> None:
        self._done += names

    def discard(self, names: Sequence[str]) -> None:
        own = f"to-{self._identity.name}."  # a hub drops an envelope only for its recipient
        self._done = [name for name in names if name.startswith(own) and name not in self._dropped]
        while self._done:
            self.arrivals(0)

    def lost_its_store(self) -> bool:
        lost, self._lost = self._lost, False
        return lost

    def stream(self, session: Session) -> Stream:
        from unpooled.transports.hub_stream import HubStream  # only `mpc` needs websockets

        return HubStream(session, self, self._plan.names)

    def close(self) -> None:
        self._client.close()

    def credentials(self, fresh: bool = False) -> dict[str, str]:
        """Headers that prove who this party is: its signature of the hub's challenge."""
        if fresh or not self._credentials:
            answer = self._content(self._request("GET", "challenge", {}, b"", 0))
            if not answer.isalnum():
                raise PeerError(f"{network.foreign_answer(self.url, 200)}.")
            name, challenge = self._identity.name, answer.decode()
            signature = self._identity.signing.sign(login_text(challenge, self._plan.digest, name))
            self._credentials = {
                PARTY_HEADER: f"{name} {challenge} {base64.b64encode(signature).decode()}"
            }
        return self._credentials

    def stream_url(self, session: str) -> str:
        return f"ws{str(self._client.base_url).removeprefix('http')}{self._route}/streams/{session}"

    def _put_in_parts(self, name: str, envelope: bytes) -> None:
        """The hub answers each part with how much it holds. An empty part only asks."""
        digest, size = hashlib.sha256(envelope).digest(), len(envelope)

        def send(offset: int, length: int) -> int:
            part = Part(name, digest, size, offset, envelope[offset : offset + length])
            return self._decoded(self._call("POST", "parts", codec.encode(part), paced=True), int)

        held = send(0, 0)
        while held < size:
            if (now := send(held, PART_BYTES)) <= held:
                raise Unreachable(f"{self.url} has lost the start of {name}")
            held = now

    def _read(self, listed: Listed) -> bytes:
        if listed.content:
            return listed.content
        held = self._fetched.setdefault(listed.name, bytearray())
        while len(held) < listed.size and (
            part := self._call("GET", f"parts/{listed.name}/{len(held)}", b"", paced=True)
        ):
            held += part
        return bytes(self._fetched.pop(listed.name))

    def _decoded(self, content: bytes, kind: type[T]) -> T:
        try:
            return codec.decode(content, kind)
        except codec.MalformedError:
            raise Unreachable(network.foreign_answer(self.url, 200)) from None

    def _call(
        self, method: str, route: str, content: bytes, wait: float = 0, paced: bool = False
    ) -> bytes:
        """With `paced`, the call is one of many in a row, and yields to a limit on their rate."""
        route = f"{self._route}/{route}"
        answer = self._request(method, route, self.credentials(), content, wait)
        if answer.status == 429 and paced:
            time.sleep(1)
            answer = self._request(method, route, self.credentials(), content, wait)
        if answer.status == 401:  # the hub has restarted, or its challenge has expired
            answer = self._request(method, route, self.credentials(True), content, wait)
        return self._content(answer)

    def _content(self, answer: _Answer) -> bytes:
        status, content, from_hub = answer
        passes = status in (408, 429) or status >= 500
        if not from_hub:
            said = network.foreign_answer(self.url, status)
            raise Unreachable(said) if passes else PeerError(f"{said}.")
        if status == 200:
            return content
        said = f"{self.url} answered {status}: {content[:300].decode('ascii', 'replace')}"
        if passes or status == 401:
            raise Unreachable(said.rstrip("."))
        taken = status == 409 and b"already holds" in content
        raise (SlotTaken if taken else PeerError)(f"The hub at {said}")

    def _request(
        self, method: str, route: str, headers: dict[str, str], content: bytes, wait: float
    ) -> _Answer:
        # A silent connection may be dead, or its request may still be in the buffers of a slow
        # link. So it is given up, but the same request gets twice as long the next time.
        headers, attempt = {**headers, "Accept-Encoding": "identity"}, (route, len(content))
        patience = _FIRST_PATIENCE + len(content) / _SLOW_BYTES_A_SECOND
        patience *= 2 ** min(self._timeouts[attempt], 10)
        patience = min(patience, max(self._timeout, _FIRST_PATIENCE))
        timeout = httpx.Timeout(wait + patience, connect=patience)
        try:
            with self._client.stream(
                method, route, content=content, headers=headers, timeout=timeout
            ) as response:
                body = bytearray()
                for chunk in response.iter_raw():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise PeerError(f"{self.url} sent more than an envelope can hold.")
        except httpx.HTTPError as error:
            self._timeouts[attempt] += isinstance(error, httpx.TimeoutException)
            raise self._failure(error) from None
        del self._timeouts[attempt]
        kind, status = response.headers.get("Content-Type", ""), response.status_code
        expected = "html" not in kind if status == 200 else kind.startswith("text/plain")
        page = status != 200 and b"<" in body
        return _Answer(status, bytes(body), status in _HUB_STATUSES and expected and not page)

    def _failure(self, error: httpx.HTTPError) -> Exception:
        way = self.url
        if self.proxy:
            way += f" through the proxy {self.proxy.netloc.decode()}"
        if fault := network.certificate_fault(error):
            return PeerError(f"The certificate of {way} could not be verified: {fault}")
        if isinstance(error, httpx.ProxyError) and str(error).startswith(("403", "407")):
            return PeerError(
                f"Cannot reach {way}, which said {error}. If it wants a login, set HTTPS_PROXY to "
                "http://USER:PASSWORD@HOST:PORT; else ask its administrator to allow the hub."
            )
        return Unreachable(f"cannot reach {way}: {str(error) or type(error).__name__}")
