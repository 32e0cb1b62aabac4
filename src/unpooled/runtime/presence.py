"""Finding the run, and knowing who is there.

Who sends what: every party *knocks* with a fresh nonce. The first party draws the run's id and
*welcomes* each knock with it. A welcome counts only if it repeats the party's own nonce, and all
else is bound to the id, so nothing left over from an earlier run can be mistaken for this one.
A party that has waited long says for whom, and one that fails says so.

Who learns what: who is there, who waits for whom, and who failed; never why. Nothing here is
computed from rows.

Assumes: each party's own clock runs forward. Clocks need not agree, except to say who is missing.
"""

import secrets
from collections.abc import Sequence
from typing import Annotated

import msgspec

from unpooled.protocols.link import malformed
from unpooled.runtime.journal import Received
from unpooled.runtime.post import Post
from unpooled.wire import codec
from unpooled.wire.envelope import NO_RUN


class Knock(msgspec.Struct, frozen=True):
    nonce: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{24}\Z")]
    ready: bool  # False: it could not start, and has sent nothing else


class Wait(msgspec.Struct, frozen=True):
    round: int
    awaited: list[str]


class Presence:
    def __init__(self, post: Post) -> None:
        self._post, self._journal = post, post.journal
        self._name, self._first = post.identity.name, post.plan.names[0]

    def knock(self, ready: bool) -> None:
        if self._journal.fact("ready") != str(ready) or not ready:
            self._journal.note(ready=str(ready))
            knock = codec.encode(Knock(self._journal.nonce, ready))
            about = "that this party is ready" if ready else "that this party could not start"
            self._post.send(self._post.others, 0, _fresh("knock"), knock, about, NO_RUN)

    def find_run(self) -> bool:
        """Do this party's part of the handshake. Says whether the run is known."""
        if self._name != self._first:
            welcomes = [w for w in self._journal.notices("welcome") if w.sender == self._first]
            if self._post.run is None and welcomes:
                self._journal.note(run=welcomes[-1].run)
            return self._post.run is not None
        if self._post.run is None:
            self._journal.note(run=secrets.token_hex(12))
        if not self._journal.fact("all here"):
            joined = self._last_heard()
            for sender, (_, knock) in self._knocks().items():
                if knock.ready and sender not in joined:
                    self._post.send([sender], 0, f"welcome-{knock.nonce}", b"", "the run's id")
            if len(joined) == len(self._post.others):
                self._journal.note(**{"all here": "yes"})
        return True

    def say_waiting(self, round_: int, awaited: Sequence[str]) -> None:
        if self._post.run:
            wait = codec.encode(Wait(round_, list(awaited)))
            about = "whom this party is waiting for"
            self._post.send(self._post.others, 0, _fresh("waiting"), wait, about)

    def say_failed(self) -> None:
        about = "that this party could not go on, with no reason given"
        self._post.send(self._post.others, 0, _fresh("failed"), b"", about)

    def failed(self) -> list[str]:
        """The parties that have left this run for good."""
        return list(dict.fromkeys(notice.sender for notice in self._journal.notices("failed")))

    def not_started(self) -> dict[str, str]:
        """The parties whose last word is that they could not start, each with that knock's tag."""
        knocks = {s: notice for s, (notice, knock) in self._knocks().items() if not knock.ready}
        joined = self._last_heard() if knocks else {}
        return {sender: notice.tag for sender, notice in knocks.items() if sender not in joined}

    def restarted(self) -> list[str]:
        """The parties that were in this run and have since knocked from a new journal."""
        heard = self._last_heard()
        knocks = self._knocks().items()
        return [sender for sender, (notice, _) in knocks if notice.sent > heard.get(sender, 1e12)]

    def missing(self, round_: int, awaited: Sequence[str]) -> list[str]:
        """Who holds things up: follow each awaited party to the one that it says it waits for."""
        heard, waits = self._last_heard(), {}
        for notice in self._journal.notices("waiting"):
            wait = _decoded(notice, Wait)
            if notice.sent >= heard.get(notice.sender, 0) and wait.round >= round_ - 1:
                waits[notice.sender] = (notice.sent, wait.awaited)
        reached = list(awaited)
        for name in reached:
            onward = waits.get(name, (0, []))[1]
            reached += [n for n in onward if n in self._post.others and n not in reached]
        # If all seem to wait for each other, the oldest word is the one that no longer holds.
        return [n for n in reached if n not in waits] or [min(reached, key=lambda n: waits[n][0])]

    def _knocks(self) -> dict[str, tuple[Received, Knock]]:
        """Each party's latest."""
        notices = {notice.sender: notice for notice in self._journal.notices("knock")}
        return {sender: (notice, _decoded(notice, Knock)) for sender, notice in notices.items()}

    def _last_heard(self) -> dict[str, float]:
        return self._journal.last_heard(self._post.run or "")


def _fresh(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"


def _decoded(notice: Received, kind: type[codec.T]) -> codec.T:
    try:
        return codec.decode(notice.content, kind)
    except codec.MalformedError:
        raise malformed(notice.sender) from None
