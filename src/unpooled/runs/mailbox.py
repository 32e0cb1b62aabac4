"""A party's envelopes: sealing them into its journal's outbox, and opening them into its inbox.

For forward secrecy, each journal has a key for its run alone. Every envelope of the run bears its
sender's, under the signature. A message is sealed to its recipient's run key, and waits here until
that is known. Only the few kinds that open a run may be sealed to a long-term key, so that learning
the run keys costs no turn.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from unpooled.errors import Diverged
from unpooled.protocols.link import Link, Slot
from unpooled.runs.journal import Journal
from unpooled.runs.notices import StartUp
from unpooled.study.plan import Plan
from unpooled.wire import codec
from unpooled.wire.envelope import (
    NO_RUN,
    VERSION,
    Address,
    OtherRunKey,
    Rejected,
    parse_name,
    seal,
    unseal,
    version_of,
)
from unpooled.wire.keys import Identity

T = TypeVar("T")

# These say nothing of rows, and must reach even a journal that has another run key.
_ABOUT_THE_RUN = ("knock-", "welcome-", "waiting-", "failed-", "hello", "roster")
# A protocol's first message: a public key for masks, or the columns.
_FIRST_MESSAGES = ("key", "header")


class _Unsealed(NamedTuple):
    address: Address
    content: bytes
    about: str


class Mailbox:
    def __init__(
        self, journal: Journal, plan: Plan, identity: Identity, online: bool = True
    ) -> None:
        """An input party that is not `online` has one trip, so it cannot wait for run keys."""
        self.journal, self.plan, self.identity = journal, plan, identity
        self.everyone = [name for name in plan.names if name != identity.name]
        self.others = [name for name in self.everyone if name not in plan.input_parties]
        self.is_input_party = identity.name in plan.input_parties
        self.waits_for_keys = online or not self.is_input_party
        self._unsealed: list[_Unsealed] = []  # after a restart the protocol sends these again

    @property
    def run(self) -> str | None:
        return self.journal.fact("run")

    @property
    def roster(self) -> dict[str, str]:
        """Return the nonce of each input party's journal, once the leader has named them."""
        nonces = {name: self.journal_of(name) for name in self.plan.input_parties}
        return {name: nonce for name, nonce in nonces.items() if nonce}

    def run_with(self, party: str) -> str | None:
        """Return the id that binds envelopes to and from this party.

        An input party writes before there is a run, so the nonce of its journal stands in.
        """
        return self.journal_of(party) if party in self.plan.input_parties else self.run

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
        sender = self.identity.name
        for recipient in recipients:
            bound = run or self.run_with(recipient) or NO_RUN
            address = Address(self.plan.digest, bound, sender, recipient, round_, tag, sent=0)
            if self.journal.sent_at(address.name) is None:
                self._seal_or_hold(_Unsealed(address, content, about))

    @property
    def keys_awaited(self) -> list[str]:
        """Return the parties for whom a message waits, since their run keys have not come."""
        return list(dict.fromkeys(message.address.recipient for message in self._unsealed))

    def seal_held(self) -> None:
        """Seal the waiting messages whose recipients' run keys have come."""
        held, self._unsealed = self._unsealed, []
        for message in held:
            self._seal_or_hold(message)

    def _seal_or_hold(self, message: _Unsealed) -> None:
        address, run_key = message.address, None
        if not address.tag.startswith(_ABOUT_THE_RUN):
            run_key = self._run_key_of(address.recipient, self.run)
            if run_key is None and self.waits_for_keys and address.tag not in _FIRST_MESSAGES:
                self._unsealed.append(message)
                return
        run = None if address.run == NO_RUN else self.run
        address = msgspec.structs.replace(
            address,
            sent=time.time(),
            journal=self.journal.nonce,
            heard=self.journal.last_received(run or NO_RUN, address.recipient),
            run_key=self.journal.run_key if run else None,
            sealed_to=run_key,
        )
        envelope = seal(address, message.content, self.identity, self.plan)
        self.journal.send(address, envelope, message.about)

    def _run_key_of(self, party: str, run: str | None) -> bytes | None:
        known = self.journal.fact(f"run key {run} {party}")
        return bytes.fromhex(known) if known else None

    def journal_of(self, party: str, run: str | None = None) -> str | None:
        """Return the nonce of the journal that a party uses in the run."""
        return self.journal.fact(f"journal {run or self.run} {party}")

    def note_journal(self, party: str, nonce: str, run: str | None = None) -> None:
        self.journal.note(**{f"journal {run or self.run} {party}": nonce})

    def is_for_now(self, name: str) -> bool:
        """Say whether a name claims an envelope that belongs in this journal."""
        claim = parse_name(name)
        if claim is None or claim.plan != self.plan.digest[:4].hex():
            return False
        if claim.run == NO_RUN:
            return claim.tag.startswith(("knock-", f"failed-{self.journal.nonce}"))
        if self.run or self.is_input_party:
            return claim.run == self.run_with(claim.sender)
        return claim.tag == f"welcome-{self.journal.nonce}" and claim.sender in self.others

    def accept(self, name: str, envelope: bytes) -> None:
        """Open an envelope into the inbox. Raises Rejected, and then changes nothing."""
        try:
            address, content = unseal(
                envelope, self.identity, self.plan, self.journal.secret.opening
            )
        except OtherRunKey as error:
            address, content = error.address, None
        claim = parse_name(name)
        if claim is None or address.run != claim.run:
            raise Rejected("it was replayed from another run")
        if address.name != name or not self.is_for_now(name):
            raise Rejected("it belongs in another slot")
        if (version := version_of(envelope)) != VERSION:
            if not address.tag.startswith("knock-"):
                raise Rejected(f"it has format version {version}; all need the same unpooled")
            content = codec.encode(StartUp(NO_RUN, ready=False, version=version))
        if content is None:  # it belongs here, so its sender has heard from another journal
            raise Diverged("forked", self.identity.name)
        run = address.run
        if run != NO_RUN:
            self._check_history(address, run := self.run or run)
        self.journal.receive(address, content, run)

    def _check_history(self, address: Address, run: str) -> None:
        """Stop if the sender has changed journals, or has heard what this journal never sent."""
        if (known := self.journal_of(address.sender, run)) is None:
            self.note_journal(address.sender, address.journal, run)
        elif known != address.journal:
            raise Diverged("forked", address.sender)
        if address.run_key and self._run_key_of(address.sender, run) is None:
            self.journal.note(**{f"run key {run} {address.sender}": address.run_key.hex()})
        elif address.run_key != self._run_key_of(address.sender, run):
            raise Diverged("forked", address.sender)
        if address.heard and self.journal.sent_at(address.heard.name) != address.heard.sent:
            raise Diverged("forked", self.identity.name)


class JournalLink(Link):
    """After a restart a protocol runs again from its top, and finds its earlier results here."""

    def __init__(self, mailbox: Mailbox) -> None:
        super().__init__(mailbox.identity.name)
        self._mailbox, self._journal = mailbox, mailbox.journal

    def record(self, slot: Slot, kind: type[T], compute: Callable[[], T]) -> T:
        content = self._journal.recorded(slot.round, slot.tag)
        if content is not None:
            return codec.decode(content, kind)
        value = compute()
        self._journal.record(slot.round, slot.tag, codec.encode(value))
        return value

    def recall(self, slot: Slot, kind: type[T]) -> T | None:
        content = self._journal.recorded(slot.round, slot.tag)
        return None if content is None else codec.decode(content, kind)

    def _post(self, recipients: Sequence[str], slot: Slot, content: bytes, about: str) -> None:
        self._mailbox.send(recipients, slot.round, slot.tag, content, about)

    def _holds(self, slot: Slot) -> bool:
        return self._journal.holds(slot)

    def _fetch(self, slot: Slot) -> bytes:
        return self._journal.message(slot)
