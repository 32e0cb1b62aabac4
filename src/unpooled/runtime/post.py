"""A party's side of the post: sealing into its journal's outbox, and opening into its inbox."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from unpooled.plan import Plan
from unpooled.protocols.link import Link, Slot
from unpooled.runtime.journal import Journal
from unpooled.wire import codec
from unpooled.wire.envelope import NO_RUN, Address, Rejected, parse_name, seal, unseal
from unpooled.wire.keys import Identity

T = TypeVar("T")


class Post:
    def __init__(self, journal: Journal, plan: Plan, identity: Identity) -> None:
        self.journal, self.plan, self.identity = journal, plan, identity
        self.others = [name for name in plan.names if name != identity.name]

    @property
    def run(self) -> str | None:
        return self.journal.fact("run")

    def send(
        self,
        recipients: Sequence[str],
        round_: int,
        tag: str,
        content: bytes,
        about: str,
        run: str | None = None,
    ) -> None:
        """Fill a slot for each recipient, unless it has been filled before."""
        run, sender = run or self.run or NO_RUN, self.identity.name
        for recipient in recipients:
            address = Address(self.plan.digest, run, sender, recipient, round_, tag, time.time())
            if not self.journal.has_sent(address.name):
                self.journal.send(address, seal(address, content, self.identity, self.plan), about)

    def is_for_now(self, name: str) -> bool:
        """Whether a name claims an envelope that belongs in this journal."""
        claim = parse_name(name)
        if claim is None or claim.plan != self.plan.digest[:4].hex():
            return False
        if claim.run == NO_RUN:
            return claim.tag.startswith("knock-")
        return claim.run == self.run if self.run else claim.tag == f"welcome-{self.journal.nonce}"

    def accept(self, name: str, envelope: bytes) -> None:
        """Open an envelope into the inbox. Raises Rejected, and then changes nothing."""
        address, content = unseal(envelope, self.identity, self.plan)
        claim = parse_name(name)
        if claim is None or address.run != claim.run:
            raise Rejected("it was replayed from another run")
        if address.name != name or not self.is_for_now(name):
            raise Rejected("it belongs in another slot")
        self.journal.receive(address, content)


class JournalLink(Link):
    """After a restart a protocol runs again from its top, and finds its earlier results here."""

    def __init__(self, post: Post) -> None:
        super().__init__(post.identity.name)
        self._mail, self._journal = post, post.journal

    def record(self, tag: str, kind: type[T], compute: Callable[[], T]) -> T:
        content = self._journal.recorded(self.round, tag)
        if content is not None:
            return codec.decode(content, kind)
        value = compute()
        self._journal.record(self.round, tag, codec.encode(value))
        return value

    def _post(self, recipients: Sequence[str], slot: Slot, content: bytes, about: str) -> None:
        self._mail.send(recipients, slot.round, slot.tag, content, about)

    def _holds(self, slot: Slot) -> bool:
        return self._journal.holds(slot)

    def _fetch(self, slot: Slot) -> bytes:
        return self._journal.message(slot)
