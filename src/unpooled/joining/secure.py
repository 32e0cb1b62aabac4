"""Secure computation in a real run: the stream's keys, and the engine's calls over the hub."""

import secrets
from typing import Any

from unpooled.data.holding import Holding
from unpooled.data.keyed import Keyed
from unpooled.errors import InputError
from unpooled.integrations.mpc.api import require_engine
from unpooled.integrations.secure import forecaster, run_step
from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party
from unpooled.protocols.secure import SecureStep
from unpooled.protocols.start import run_any
from unpooled.result import Result
from unpooled.runtime.post import Post
from unpooled.transports.base import Transport
from unpooled.transports.https import HubTransport
from unpooled.transports.stream import HubStream


class SecureHost:
    def __init__(self, post: Post, transport: Transport, timeout: float, waits: bool) -> None:
        if not (waits and isinstance(transport, HubTransport)):
            raise InputError(
                "--privacy mpc exchanges thousands of messages, so all parties must be online "
                "together. Use a hub (--via https://...), without --no-wait."
            )
        require_engine()
        self._post, self._hub, self._timeout = post, transport, timeout
        self._keys: dict[str, tuple[bytes, bytes]] = {}
        self._stream: HubStream | None = None

    async def part(self, party: Party, holding: Holding | Keyed) -> Result:
        """The usual protocols, after each pair has swapped keys for its stream."""
        party.forecaster = forecaster
        for peer in party.others:
            ours = party.link.record(f"stream-{peer}", bytes, lambda: secrets.token_bytes(32))
            party.link.send([peer], "stream", ours, "a key for the live stream")
            self._keys[peer] = (ours, b"")
        for peer, theirs in zip(
            party.others, await party.link.receive_all(party.others, "stream", bytes), strict=True
        ):
            if len(theirs) != 32:
                raise malformed(peer)
            self._keys[peer] = (self._keys[peer][0], theirs)
        return await run_any(party, holding)

    def call(self, step: SecureStep, round_: int) -> Any:
        journal, name = self._post.journal, self._post.identity.name
        # Entered first: the log must show a stream that was cut off, and a restart must not reuse
        # the stream's keys, whose counters live only in memory.
        journal.note(streamed="yes")
        journal.note_stream(dict.fromkeys(self._post.others, 0), round_, step.about)
        journal.commit()
        if self._stream is None:
            self._stream = HubStream(name, tuple(self._post.plan.names), self._keys, self._timeout)
            self._stream.open(self._hub, self._post.run or "")
        result, sent = run_step(step, self._stream)
        journal.note_stream(sent, round_, step.about)
        return result

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
