"""One round of a protocol, from one party's side: all that it may send, receive and record."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, TypeVar, cast

import msgspec

from unpooled.privacy.releases import ColumnNames, Release
from unpooled.protocols.link import Slot
from unpooled.protocols.member import Member

T = TypeVar("T")

MOST_RECORDED = 2**17


class SlotReused(RuntimeError):
    """A fault in a protocol. Two values under one mask would give away their difference."""


class Scope:
    """One round's messages and records. Within it, each tag is sent once and recorded once."""

    def __init__(self, party: Member[Any], round_: int, name: str = "") -> None:
        self.party, self.round, self._prefix = party, round_, f"{name}-" if name else ""
        self._used: set[tuple[str, str]] = set()  # a tag with its recipient, or with this party

    def slot(self, tag: str, sender: str | None = None) -> Slot:
        return Slot(sender or self.party.name, self.round, self._prefix + tag)

    def record(self, tag: str, kind: type[T], compute: Callable[[], T]) -> T:
        """Compute a value once. After a restart, give the stored one instead."""
        self._use(tag, [self.party.name])
        return self.party.link.record(self.slot(tag), kind, compute)

    def send(self, recipients: Sequence[str], tag: str, message: object, about: str) -> None:
        """Send a message. `about` says in plain words what it is, for the party's log."""
        self._use(tag, recipients)
        self.party.link.send(recipients, self.slot(tag), message, self.party.title + about)

    async def receive(self, sender: str, tag: str, kind: type[T]) -> T:
        return (await self.party.link.receive([self.slot(tag, sender)], kind))[0]

    async def receive_from_others(self, tag: str, kind: type[T]) -> list[T]:
        return await self.party.link.receive([self.slot(tag, n) for n in self.party.others], kind)

    async def exchange(self, tag: str, kind: type[T], message: T, about: str) -> list[T]:
        """Tell everyone `message`, and get what each party told, in the order of the ring."""
        self.send(self.party.others, tag, message, about)
        told = await self.receive_from_others(tag, kind)
        told.insert(self.party.index, message)
        return told

    async def announce(self, tag: str, kind: type[T], decided: T | None, about: str) -> T:
        """Give everyone what the first party has `decided`; the others pass None."""
        if not self.party.leads:
            return await self.receive(self.party.first, tag, kind)
        message = self.record(tag, kind, lambda: cast(T, decided))
        self.send(self.party.others, tag, message, about)
        return message

    def release(self, tag: str, kind: type[T], compute: Callable[[], Release[T]]) -> T | None:
        """Put something computed from rows through the gate. None means that it may not leave."""
        gate, fresh = self.party.gate, []

        def prepare() -> Release[T]:
            gate.check_kind(computed := compute())
            fresh.append(gate.prepare(computed))
            return _lean(fresh[0])

        release: Release[T] = self.record(tag, _any_of(gate.knows, cast(Any, kind)), prepare)
        self.party.has_released |= not isinstance(release, ColumnNames)
        whole = release
        if gate.withholds and getattr(release, "row_weights", ()) is None:
            whole = fresh[0] if fresh else compute()
        admitted = gate.admit(whole)
        return release.value if self.record(f"{tag}?", bool, lambda: admitted) else None

    def _use(self, tag: str, parties: Sequence[str]) -> None:
        if not self._used.isdisjoint(uses := {(tag, party) for party in parties}):
            raise SlotReused(f"{self.slot(tag)} was used twice")
        self._used |= uses


@cache
def _any_of(kinds: tuple[Any, ...], value: Any) -> Any:
    return reduce(operator.or_, (kind[value] for kind in kinds))


def _lean(release: Release[T]) -> Release[T]:
    """Drop very many row weights, which are cheaper to recompute after a restart than to record."""
    weights = getattr(release, "row_weights", None)
    if weights is None or weights.size <= MOST_RECORDED:
        return release
    return msgspec.structs.replace(release, row_weights=None)
