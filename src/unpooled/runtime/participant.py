"""One party's run, driven from its journal. `advance` serves a live run and a restart alike."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from unpooled.data.holding import Holding
from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.protocols.link import Slot
from unpooled.protocols.party import Party
from unpooled.protocols.run import make_party
from unpooled.result import Result
from unpooled.runtime.post import JournalLink, Post
from unpooled.runtime.presence import Presence
from unpooled.wire.envelope import Incomplete, Rejected

Part = Callable[[Party, Holding], Coroutine[Any, Any, Result]]


class Participant:
    def __init__(
        self,
        post: Post,
        holding: Holding,
        part: Part,
        listener: Listener,
        charge: Callable[[], object],
    ) -> None:
        """`charge` is called before the first release from rows is committed, and may refuse."""
        self.post, self.presence = post, Presence(post)
        self.party = make_party(post.plan.names, post.plan.study, JournalLink(post), listener)
        self.awaited = [Slot(post.plan.names[0], 0, "welcome")]
        self.incomplete: set[str] = set()  # names of envelopes that have only partly arrived
        self.result: Result | None = None
        self._begin = lambda: part(self.party, holding)
        self._coroutine: Coroutine[Any, Any, Result] | None = None
        self._listener = listener
        self._charge: Callable[[], object] | None = charge

    def advance(self, incoming: Iterable[tuple[str, bytes]]) -> None:
        """Take in envelopes, do all that can be done, and commit. Only then may the outbox leave."""
        journal = self.post.journal
        for name, envelope in incoming:
            self.incomplete.discard(name)
            try:
                self.post.accept(name, envelope)
            except Incomplete:
                self.incomplete.add(name)
            except Rejected as why:
                self._listener.warn(f"Rejected {name}: {why}. It counts as not yet arrived.")
        try:
            if self.presence.find_run():
                self._step()
        except (InputError, PrivacyError):
            # The same rows would fail the same way again, so this run is over for everyone.
            self.presence.say_failed()
            self.end("failed")
            raise
        if self.result is not None:
            journal.note(result=self.result.to_json())
            self.end("finished")
        journal.commit()

    def end(self, how: str) -> None:
        self.post.journal.note(ended=how)
        self.post.journal.forget_workings()
        self.post.journal.commit()

    def close(self) -> None:
        if self._coroutine is not None:
            self._coroutine.close()

    def _step(self) -> None:
        self._coroutine = self._coroutine or self._begin()
        try:
            self.awaited = self._coroutine.send(None)
        except StopIteration as end:
            self.awaited, self.result = [], end.value
        finally:
            if self.party.has_released and self._charge is not None:
                self._enter_in_ledger(self._charge)
        self.post.journal.forget_delivered(self.party.link.round)

    def _enter_in_ledger(self, charge: Callable[[], object]) -> None:
        try:
            charge()
        except BaseException:
            self.post.journal.rollback()
            raise
        self._charge = None
