"""One party's run, driven from its journal. `advance` serves a live run and a restart alike."""

from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any

from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.protocols.link import Slot
from unpooled.protocols.secure import SecureStep
from unpooled.runs.mailbox import Mailbox
from unpooled.runs.presence import Presence
from unpooled.runs.result import Outcome
from unpooled.runs.roster import Roster
from unpooled.wire.envelope import Incomplete, Rejected


class Participant:
    def __init__(
        self,
        mailbox: Mailbox,
        part: Coroutine[Any, Any, Outcome],
        listener: Listener,
        charge: Callable[[], bool],
        used: Collection[str] = (),
    ) -> None:
        """`charge` is called before each commit, until it says that it is done. It may refuse.

        `used` are the journals of input parties whose files earlier runs have taken up.
        """
        self.mailbox, self.presence, self.roster = mailbox, Presence(mailbox), Roster(mailbox, used)
        self.awaited = [Slot(mailbox.plan.first, 0, "welcome")]
        self.incomplete: set[str] = set()  # names of envelopes that have only partly arrived
        self.step: SecureStep | None = None  # the job that it awaits, in place of any slot
        self.finished = False
        self.result: Outcome = None  # a helper gets none
        self._part, self._listener = part, listener
        self._has_returned = False  # the protocol, whose last messages may still await a run key
        self._charge: Callable[[], bool] | None = charge

    @property
    def round(self) -> int:
        """The earliest in which it waits."""
        return self.step.round if self.step else min((s.round for s in self.awaited), default=0)

    def advance(self, incoming: Iterable[tuple[str, bytes]]) -> None:
        """Take in envelopes, do what can be done, and commit. Only then may the outbox leave."""
        journal = self.mailbox.journal
        for name, envelope in incoming:
            self.incomplete.discard(name)
            try:
                self.mailbox.accept(name, envelope)
            except Incomplete:
                self.incomplete.add(name)
            except Rejected as why:
                self._listener.warn(f"Rejected {name}: {why}. It counts as not yet arrived.")
        try:
            found = self.presence.find_run()
            if diverged := self.presence.divergence():
                raise diverged
            if found and (absent := self.roster.awaited(self.presence.last_start_ups)):
                self.awaited = absent
            elif found:
                self.mailbox.seal_held()
                self._step()
                self.presence.say_hello()
                self._await_keys()
        except (InputError, PrivacyError):
            # The same rows would fail the same way again, so this run is over for everyone.
            self.give_up()
            raise
        if self.finished and self.result is not None:
            journal.note(result=self.result.to_json())
        if self.finished:
            journal.end("finished")
        journal.commit()

    def give_up(self) -> None:
        self.presence.say_failed()
        self.mailbox.journal.end("failed")

    def close(self) -> None:
        self._part.close()

    def _await_keys(self) -> None:
        """Wait also for those whose run keys a message needs, and do not finish without them."""
        lacking, named = self.mailbox.keys_awaited, {slot.sender for slot in self.awaited}
        if self.step is None:
            keys = [Slot(name, 0, "hello") for name in lacking if name not in named]
            self.awaited = [*self.awaited, *keys]
        self.finished = self._has_returned and not lacking

    def _step(self) -> None:
        if self._has_returned:
            self.awaited = []
            return
        try:
            while (answer := self._answer()) is not None or self.step is None:
                wanted = self._part.send(answer)
                if not isinstance(wanted, SecureStep):
                    self.step, self.awaited = None, wanted
                    break
                self.step, self.awaited = wanted, []
        except StopIteration as end:
            self.step, self.awaited, self._has_returned, self.result = None, [], True, end.value
        finally:
            self._enter_in_ledger()
        # A helper's calls and the offers of attempts are in round 0, however far the run has come.
        if not self.mailbox.plan.study.privacy.uses_engine:
            self.mailbox.journal.forget_delivered(self.round)

    def _answer(self) -> bytes | None:
        """What the awaited job gives this role, once its leader has finished it."""
        if self.step is None:
            return None
        if self.step.until is None:
            return self.mailbox.journal.recorded_job(self.step.round)
        return b"" if self.mailbox.journal.holds(self.step.until) else None

    def _enter_in_ledger(self) -> None:
        try:
            if self._charge is not None and self._charge():
                self._charge = None
        except BaseException:
            self.mailbox.journal.rollback()
            raise
