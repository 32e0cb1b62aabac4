"""Moving envelopes between a journal and a transport."""

from itertools import accumulate, filterfalse

from unpooled.errors import Diverged
from unpooled.listener import Listener
from unpooled.runs.mailbox import Mailbox
from unpooled.runs.watermark import Watermark
from unpooled.transports.base import Arrival, SlotTaken, Transport
from unpooled.wire.envelope import MAX_BYTES, parse_name

_BATCH_BYTES = 2**26  # of envelopes, after which the rest wait, so that few are in memory at once


class Delivery:
    def __init__(
        self, mailbox: Mailbox, transport: Transport, watermark: Watermark, listener: Listener
    ) -> None:
        self.watermark = watermark
        self._mailbox, self._transport, self._listener = mailbox, transport, listener
        self._delivered = 0  # a new process sends again all that may not have arrived
        self._unread: dict[str, Arrival] = {}
        self._handed: list[str] = []
        self.other_plans: set[str] = set()  # parties that wrote under another plan

    @property
    def sees_another_run(self) -> bool:
        """Say whether envelopes wait here for a run that this journal has not been let into."""
        return bool(self._unread) and not self._mailbox.run

    def deliver(self) -> None:
        """Send what the journal has committed, unless another journal has gone further."""
        answered = self.watermark.advance()
        try:
            self.put_outgoing()
        except SlotTaken:
            raise Diverged("forked", self._mailbox.identity.name) from None
        # A hub drops what is taken. So that a journal which has gone back in time never waits for
        # a dropped envelope unnoticed, it keeps each until an answer has left, and the welcome.
        if answered:
            safe = filter(self._mailbox.journal.has_received, self._handed)
            self._transport.taken([name for name in safe if ".welcome-" not in name])
            self._handed = []

    def put_outgoing(self) -> None:
        if self._transport.lost_its_store():
            self._delivered = 0
        while outgoing := self._mailbox.journal.outgoing(self._delivered, _BATCH_BYTES):
            self._transport.put([(entry.name, entry.envelope) for entry in outgoing])
            self._delivered = outgoing[-1].id

    def hold_back(self) -> None:
        """Withdraw the messages in the outbox that have not left yet."""
        self._mailbox.journal.hold_back(self.watermark.last_to_leave)
        self._delivered = 0

    def collect(self, wait: float) -> list[tuple[str, bytes]]:
        """Fetch the envelopes that belong in the journal and are not in it yet."""
        ready = any(map(self._mailbox.is_for_now, self._unread))
        self._unread |= {a.name: a for a in self._transport.arrivals(0 if ready else wait)}
        due = [
            arrival for arrival in self._unread.values() if self._mailbox.is_for_now(arrival.name)
        ]
        before = accumulate((arrival.size for arrival in due), initial=0)
        due = [arrival for arrival, size in zip(due, before, strict=False) if size < _BATCH_BYTES]
        incoming = []
        for name, size, read in due:
            if size > MAX_BYTES:
                self._listener.warn(f"Rejected {name}: it is over {MAX_BYTES >> 20} MiB.")
            elif not self._mailbox.journal.has_received(name):
                incoming.append((name, read()))
        for arrival in due:
            del self._unread[arrival.name]
            self._handed.append(arrival.name)
        self._set_aside_foreign()
        return incoming

    def _set_aside_foreign(self) -> None:
        """Set aside the envelopes of other plans, and of other runs once this one is known."""
        for name in list(filterfalse(self._mailbox.is_for_now, self._unread)):
            claim = parse_name(name)
            if claim and claim.plan != self._mailbox.plan.digest[:4].hex():
                self.other_plans.add(claim.sender)
            elif claim and self._mailbox.run and not self._awaits_roster(claim.sender):
                self._listener.warn(
                    "Envelopes from another run of this plan are there; they were ignored."
                )
            elif claim:
                continue
            del self._unread[name]
            self._handed.append(name)

    def _awaits_roster(self, sender: str) -> bool:
        return sender in self._mailbox.plan.input_parties and not self._mailbox.run_with(sender)
