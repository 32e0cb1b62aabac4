"""Finding the run, and knowing who is there.

Who sends what: every party sends a start-up notice with a fresh nonce. The first party draws the
run's id and *welcomes* each party with it. A welcome counts only if it repeats the party's own
nonce, and all else is bound to the id, so nothing left over from an earlier run can be mistaken for
this one. A party that has waited long says for whom, and one that fails says so. A start-up notice
from a second journal of a party that is already in the run ends the run, since that journal has
other masks. An input party needs no welcome; see `roster`. A party says *hello* to those who would
otherwise not learn its run key in time.

Who learns what: who is there, who waits for whom, and who failed; why, only if the parties have
diverged. Nothing here is computed from rows.

Assumes: each party's own clock runs forward. Clocks need not agree, except to say who is missing.
"""

import math
import secrets
from collections.abc import Sequence

from unpooled.errors import Diverged
from unpooled.protocols.link import Slot, malformed
from unpooled.runs.journal import Received
from unpooled.runs.mailbox import Mailbox
from unpooled.runs.notices import Failure, StartUp, Wait, decoded, fresh_tag
from unpooled.wire import codec
from unpooled.wire.envelope import NO_RUN


class Presence:
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox, self._journal = mailbox, mailbox.journal
        self._name, self._first = mailbox.identity.name, mailbox.plan.first

    def announce_start(self, ready: bool, ended: dict[str, str]) -> None:
        if (before := self._journal.fact("ready")) != str(ready) or not ready:
            # Input parties are told only that this one cannot start, or that it now can.
            told = self._mailbox.others if ready and before is None else self._mailbox.everyone
            self._journal.note(ready=str(ready))
            start_up = codec.encode(StartUp(self._journal.nonce, ready, ended=ended))
            about = "that this party is ready" if ready else "that this party could not start"
            self._mailbox.send(told, 0, fresh_tag("knock"), start_up, about, NO_RUN)

    def find_run(self) -> bool:
        """Do this party's part of the handshake. Says whether the run is known."""
        if self._mailbox.is_input_party:
            self._journal.note(run=self._journal.nonce)
        if self._name != self._first:
            welcomes = [w for w in self._journal.notices("welcome") if w.sender == self._first]
            if self._mailbox.run is None and welcomes:
                self._journal.note(run=welcomes[-1].run)
            return self._mailbox.run is not None
        if self._mailbox.run is None:
            self._journal.note(run=secrets.token_hex(12))
        if not self._journal.fact("all here"):
            joined = self._last_heard()
            for sender, (_, start_up) in self._start_ups().items():
                if start_up.ready and sender in self._mailbox.others and sender not in joined:
                    self._mailbox.send(
                        [sender], 0, f"welcome-{start_up.nonce}", b"", "the run's id"
                    )
            if joined.keys() >= set(self._mailbox.others):
                self._journal.note(**{"all here": "yes"})
        return True

    def say_hello(self) -> None:
        """Show this party's run key to those whom neither a welcome nor a first message shows it.

        An input party's hello asks for the roles' keys. One that carries its files does not ask, so
        no more files go back to it.
        """
        mailbox, journal = self._mailbox, self._journal
        if mailbox.is_input_party:
            told = mailbox.others if mailbox.waits_for_keys else []
        else:
            told = [name for name in mailbox.roster if journal.holds(Slot(name, 0, "hello"))]
            if self._name != self._first:
                told += [n for n in mailbox.others if not journal.has_written(mailbox.run or "", n)]
        mailbox.send(told, 0, "hello", b"", "this party's public key for the run")

    def say_waiting(self, round_: int, awaited: Sequence[str]) -> None:
        if self._mailbox.run:
            wait = codec.encode(Wait(round_, list(awaited)))
            about = "whom this party is waiting for"
            self._mailbox.send(self._mailbox.others, 0, fresh_tag("waiting"), wait, about)

    def say_failed(self) -> None:
        about = "that this party could not go on, with no reason given"
        failure = codec.encode(Failure(after=self._journal.last_result()))
        self._mailbox.send(self._in_the_run(), 0, fresh_tag("failed"), failure, about)

    def pass_on_failure(self, party: str) -> None:
        """The leader tells the input parties, to whom a role may never have written."""
        if self._name == self._first:
            failure = codec.encode(Failure(party=party, after=self._journal.last_result()))
            about = "that another party could not go on"
            self._mailbox.send(list(self._mailbox.roster), 0, fresh_tag("failed"), failure, about)

    def say_diverged(self, error: Diverged) -> None:
        """Tell all who are in the run, and each second journal that waits to be let in."""
        failure = codec.encode(Failure(error.cause, error.party))
        about = "that the run has ended, since the parties no longer share one history"
        if self._mailbox.run:
            self._mailbox.send(self._in_the_run(), 0, fresh_tag("failed"), failure, about)
        for sender, start_up in self._newcomers().items():
            if self._mailbox.run not in start_up.ended:
                self._mailbox.send([sender], 0, f"failed-{start_up.nonce}", failure, about, NO_RUN)

    def divergence(self) -> Diverged | None:
        """Return a divergence that another party has reported, or that a second journal shows.

        What a party does after it has confirmed the model does not count, for some may have saved
        the model by then.
        """
        # A second journal need not stop once it has found a run of its own.
        found_run = self._journal.fact("all here" if self._name == self._first else "run")
        for notice in self._journal.notices("failed"):
            failure = decoded(notice, Failure)
            late = (failure.cause, failure.party) == (
                "forked",
                notice.sender,
            ) and self._has_confirmed(notice.sender)
            if failure.cause and not (late or (notice.run == NO_RUN and found_run)):
                if failure.party not in self._mailbox.plan.names:
                    raise malformed(notice.sender)
                return Diverged(failure.cause, failure.party)
        for sender, start_up in self._newcomers().items():
            if self._mailbox.run not in start_up.ended and not self.failed():
                return Diverged("forked", sender)
        return None

    def failed(self) -> list[str]:
        """Return the parties that have left this run for good."""
        run = self._mailbox.run or ""
        left = [self._blamed(n) for n in self._journal.notices("failed") if n.run == run]
        left = left or [s for s, k in self._newcomers().items() if k.ended.get(run) == "failed"]
        return [sender for sender in dict.fromkeys(left) if not self._has_confirmed(sender)]

    def result_is_coming(self) -> bool:
        """Say whether a party failed on a result that this one has yet to get."""
        run, latest = self._mailbox.run, self._journal.last_result()
        notices = (notice for notice in self._journal.notices("failed") if notice.run == run)
        gets_results = self._name != self._mailbox.plan.helper
        return gets_results and any(decoded(notice, Failure).after > latest for notice in notices)

    def not_started(self) -> dict[str, tuple[Received, StartUp]]:
        """Return the parties whose latest start-up notice says that they cannot take part."""
        start_ups = {
            sender: last for sender, last in self._start_ups().items() if not last[1].ready
        }
        joined = self._last_heard() if start_ups else {}
        return {sender: last for sender, last in start_ups.items() if sender not in joined}

    def missing(self, round_: int, awaited: Sequence[str]) -> list[str]:
        """Find who holds the run up, by following each awaited party to those that it awaits."""
        heard, waits = self._last_heard(), {}
        for notice in self._journal.notices("waiting"):
            wait = decoded(notice, Wait)
            if notice.sent >= heard.get(notice.sender, 0) and wait.round >= round_ - 1:
                waits[notice.sender] = (notice.sent, wait.awaited)
        reached = list(awaited)
        for name in reached:
            onward = waits.get(name, (0, []))[1]
            reached += [n for n in onward if n in self._mailbox.everyone and n not in reached]
        # On apparent deadlock, treat the oldest status as stale.
        return [n for n in reached if n not in waits] or [min(reached, key=lambda n: waits[n][0])]

    def last_start_ups(self) -> dict[str, StartUp]:
        return {sender: start_up for sender, (_, start_up) in self._start_ups().items()}

    def _in_the_run(self) -> list[str]:
        return [*self._mailbox.others, *self._mailbox.roster]

    def _blamed(self, notice: Received) -> str:
        failure = decoded(notice, Failure)
        passed_on = failure.cause is None and failure.party in self._mailbox.everyone
        return failure.party if passed_on else notice.sender

    def _newcomers(self) -> dict[str, StartUp]:
        """Return the start-up notices of journals newer than the one that their party uses."""
        found = {}
        for sender, (notice, start_up) in self._start_ups().items():
            speaker = self._mailbox.journal_of(sender)
            if (
                start_up.ready
                and speaker not in (None, start_up.nonce)
                and not self._has_confirmed(sender)
            ):
                start_ups = (n for n in self._journal.notices("knock") if n.sender == sender)
                began = [n.sent for n in start_ups if decoded(n, StartUp).nonce == speaker]
                first = self._journal.first_heard(self._mailbox.run or "", sender)
                if notice.sent > min([*began, first or math.inf]):
                    found[sender] = start_up
        return found

    def _has_confirmed(self, party: str) -> bool:
        return self._journal.holds(Slot(party, 0, "confirm"))

    def _start_ups(self) -> dict[str, tuple[Received, StartUp]]:
        """Return each party's latest start-up notice, as it was received and decoded."""
        notices = {notice.sender: notice for notice in self._journal.notices("knock")}
        return {sender: (notice, decoded(notice, StartUp)) for sender, notice in notices.items()}

    def _last_heard(self) -> dict[str, float]:
        return self._journal.last_heard(self._mailbox.run or "")
