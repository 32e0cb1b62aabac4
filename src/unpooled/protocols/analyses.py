"""Several analyses in one run, so that one which fails leaves the others standing.

Who sends what: each analysis has a block of rounds to itself. A party that cannot go on with one
tells the others so, and lists the messages of that analysis that it has sent them. One who waits
for a message that is not on the list gives up too.

Who learns what: which party gave up which analysis, and at which step; never why.

Assumes: parties follow the protocol.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from unpooled.errors import PeerError
from unpooled.listener import Listener, Progress
from unpooled.protocols.link import GAVE_UP, Link, Slot, malformed, wait_for
from unpooled.protocols.party import ROUNDS_EACH, Party
from unpooled.study.base import Study

T = TypeVar("T")


class Abandoned(PeerError):
    def __init__(self, party: str) -> None:
        super().__init__(f"{party} could not go on with this analysis; only that party sees why.")
        self.party = party


class _GaveUp(msgspec.Struct, frozen=True):
    origin: str  # the party that gave up first
    sent: list[tuple[int, str]]


class AnalysisLink(Link):
    """A party's link, as one analysis uses it."""

    def __init__(self, link: Link, first_round: int, parties: Sequence[str]) -> None:
        super().__init__(link.name)
        self._link, self._round, self._parties = link, first_round, parties
        self._sent: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        self._heard: dict[str, _GaveUp] = {}

    async def receive(self, slots: Sequence[Slot], kind: type[T]) -> list[T]:
        while awaited := [slot for slot in slots if not self._holds(slot)]:
            for slot in awaited:
                word = await self._last_word(slot.sender)
                if word and (slot.round, slot.tag) not in word.sent:
                    raise Abandoned(word.origin)
            await wait_for(awaited)
        return await super().receive(slots, kind)

    def record(self, slot: Slot, kind: type[T], compute: Callable[[], T]) -> T:
        return self._link.record(slot, kind, compute)

    def recall(self, slot: Slot, kind: type[T]) -> T | None:
        return self._link.recall(slot, kind)

    def give_up(self, recipients: Sequence[str], origin: str, about: str) -> None:
        slot = Slot(self.name, self._round, GAVE_UP)
        for name in recipients:
            self._link.send([name], slot, _GaveUp(origin, self._sent[name]), about)

    async def _last_word(self, sender: str) -> _GaveUp | None:
        if sender not in self._heard and self._holds(slot := Slot(sender, self._round, GAVE_UP)):
            (self._heard[sender],) = await self._link.receive([slot], _GaveUp)
            if self._heard[sender].origin not in self._parties:
                raise malformed(sender)
        return self._heard.get(sender)

    def _post(self, recipients: Sequence[str], slot: Slot, content: bytes, about: str) -> None:
        for name in recipients:
            self._sent[name].append((slot.round, slot.tag))
        self._link._post(recipients, slot, content, about)

    def _holds(self, slot: Slot) -> bool:
        return self._link._holds(slot)

    def _fetch(self, slot: Slot) -> bytes:
        return self._link._fetch(slot)


class TitledListener(Listener):
    """A listener that puts the name of its analysis before each message."""

    def __init__(self, listener: Listener, name: str) -> None:
        self._listener, self._title = listener, f"{name}: "

    def warn(self, text: str) -> None:
        self._listener.warn(self._title + text)

    def note(self, text: str) -> None:
        self._listener.note(self._title + text)

    def progress(self, progress: Progress) -> None:
        self._listener.progress(progress)

    def milestone(self, unit: str, done: int, total: int | None) -> None:
        self._listener.milestone(self._title + unit, done, total)


def party_for(party: Party[Any], name: str, study: Study) -> Party[Any]:
    """Set this party up for its next analysis, with a gate and rounds of its own."""
    first_round = (len(party.analyses) + 1) * ROUNDS_EACH
    link = AnalysisLink(party.link, first_round, party.names)
    listener = TitledListener(party.listener, name)
    in_analysis = Party(party.names, study, link, listener, party.helper, first_round)
    in_analysis.title, in_analysis.calls, in_analysis.executor = (
        f"{name}: ",
        party.calls,
        party.executor,
    )
    in_analysis.looks_locally, in_analysis.shares_a_terminal = (
        party.looks_locally,
        party.shares_a_terminal,
    )
    party.analyses.append(in_analysis)
    return in_analysis


def give_up(party: Party[Any], origin: str) -> None:
    assert isinstance(party.link, AnalysisLink)
    hearers = party.names if party.leads or party.study.vertical else party.online
    told = [name for name in hearers if name != party.name]
    party.link.give_up(told, origin, f"{party.title}that it has no result, with no reason given")
