"""Letting input parties into a run, which they joined before it had an id.

Who sends what: an input party sends the roles a start-up notice, and writes to them at once, under
the nonce of its journal. When every input party has done so, the leader takes the latest notice of
each that no earlier run has used, and tells the other roles these nonces, the *roster*. So all
roles compute on the same files, and no party's shares serve two runs.

Who learns what: nothing that is computed from rows.
"""

from collections.abc import Callable, Collection, Mapping

from unpooled.protocols.link import Slot, malformed
from unpooled.runs.mailbox import Mailbox
from unpooled.runs.notices import Nonce, StartUp
from unpooled.wire import codec


class Roster:
    def __init__(self, mailbox: Mailbox, used: Collection[str]) -> None:
        self._mailbox, self._used = mailbox, used
        self.stale: list[str] = []  # input parties whose last start-up an earlier run has used

    def awaited(self, last_start_ups: Callable[[], Mapping[str, StartUp]]) -> list[Slot]:
        """Do this party's part, once the run is known."""
        mailbox, plan = self._mailbox, self._mailbox.plan
        if mailbox.is_input_party or not plan.input_parties or mailbox.roster:
            return []
        if mailbox.identity.name == plan.first:
            start_ups = last_start_ups().items()
            ready = {
                name: k.nonce for name, k in start_ups if k.ready and name in plan.input_parties
            }
            self.stale = [name for name, nonce in ready.items() if nonce in self._used]
            if absent := [n for n in plan.input_parties if n not in ready or n in self.stale]:
                return [Slot(name, 0, "knock") for name in absent]
            mailbox.send(
                mailbox.others, 0, "roster", codec.encode(ready), "whose files the run takes up"
            )
        elif not mailbox.journal.holds(slot := Slot(plan.first, 0, "roster")):
            return [slot]
        else:
            ready = self._told(slot)
        for name, nonce in ready.items():
            mailbox.note_journal(name, nonce)
        return []

    def _told(self, slot: Slot) -> dict[str, str]:
        try:
            roster = codec.decode(self._mailbox.journal.message(slot), dict[str, Nonce])
        except codec.MalformedError:
            raise malformed(slot.sender) from None
        if roster.keys() != set(self._mailbox.plan.input_parties):
            raise malformed(slot.sender)
        return roster
