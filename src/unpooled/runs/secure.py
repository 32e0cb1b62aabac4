"""A role's part in the secure jobs of a real run: attempts, until one has given the result.

The engine keeps its state in memory, so an attempt that is cut off starts again from the shares
that were handed in. It runs in a thread, and meanwhile the run's loop goes on reading the mail.
"""

import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from unpooled.errors import InputError, PeerError
from unpooled.listener import Listener, Progress
from unpooled.models.registry import offer_for, offering_other_levels
from unpooled.mpc.channel import Checkpoints
from unpooled.mpc.roles import run_job
from unpooled.mpc.spu.host import require_spu
from unpooled.protocols.link import Slot, malformed
from unpooled.protocols.secure import SecureStep
from unpooled.runs.journal import Journal
from unpooled.runs.mailbox import Mailbox
from unpooled.runs.sessions import Offers
from unpooled.runs.stream_log import StreamLog
from unpooled.study.plan import Plan
from unpooled.text import listed
from unpooled.transports.base import Transport
from unpooled.transports.stream import Stream

_MOST_FAILURES = 10  # of one job in one process; a fault that is always there must not go round


def check_can_compute(plan: Plan, name: str, waits: bool) -> None:
    """Refuse, before anything is sent, a role that could not play its part."""
    if name not in plan.roles:
        return
    if not waits:
        offer = offer_for(plan.study_file or plan.study)
        raise InputError(
            f"In secure computation {listed(plan.roles, quote=False)} compute together, and must "
            "be online at the same time. Leave --no-wait out, and use a hub or a shared folder. "
            f"Only a party that does not compute can carry its files by hand.{offer}"
        )
    if name != plan.helper:
        with offering_other_levels(plan.study_file or plan.study):
            require_spu(plan.study)


class _JournalCheckpoints(Checkpoints):
    def __init__(self, journal: Journal, round_: int) -> None:
        self._journal, self._round, self._kept = journal, round_, list[bytes]()
        while (content := journal.recorded(round_, f"checkpoint-{len(self._kept)}")) is not None:
            self._kept.append(content)

    def keep(self, content: bytes) -> None:
        self._journal.record(self._round, f"checkpoint-{len(self._kept)}", content)
        self._journal.commit()
        self._kept.append(content)

    def recall(self) -> list[bytes]:
        return list(self._kept)


class _LoggedChannel:
    def __init__(self, stream: Stream, log: StreamLog, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints
        self.name, self.names, self.opening = stream.name, stream.names, log.opening
        self.send, self.receive, stream.leaving = stream.send, stream.receive, log.leaving


class _Attempt:
    def __init__(
        self, session: str, stream: Stream, step: SecureStep, journal: Path, listener: Listener
    ) -> None:
        self.session, self.stream, self.began = session, stream, False
        self.outcome: bytes | BaseException | None = None
        self.thread = threading.Thread(target=self._run, args=(step, journal, listener))
        self.thread.daemon = True
        self.thread.start()

    def _run(self, step: SecureStep, path: Path, listener: Listener) -> None:
        stream, result = self.stream, None
        peers = [name for name in stream.names if name != stream.name]
        try:
            stream.wait_for_all()
            self.began = True
            # A connection of its own, so that its commits take nothing of the loop's with them.
            with closing(Journal(path)) as journal:
                log = StreamLog(journal, self.session, peers, step.round, step.about)
                try:
                    channel = _LoggedChannel(stream, log, _JournalCheckpoints(journal, step.round))
                    result = run_job(channel, step.job, lambda n: listener.progress(Progress(n)))
                    stream.finish()
                finally:
                    log.end(finished=result is not None)
            self.outcome = result
        except BaseException as error:
            self.outcome = error


class SecureHost:
    def __init__(self, mailbox: Mailbox, transport: Transport, listener: Listener) -> None:
        self._mailbox, self._transport, self._listener = mailbox, transport, listener
        self._step: SecureStep | None = None
        self._offers: Offers | None = None
        self._early: Offers | None = None  # for a job whose shares have yet to come
        self._attempt: _Attempt | None = None
        self._used: set[str] = set()
        self._failures = 0

    @property
    def is_busy(self) -> bool:
        """Whether an attempt is open, and may end before any mail comes."""
        return self._attempt is not None and not self._is_spent(self._attempt)

    @property
    def missing(self) -> list[str]:
        """Whom this role waits for. Nobody, while the job is running."""
        assert self._step is not None and self._offers is not None
        if self._attempt is None:
            return self._offers.missing
        if self._step.until and self._is_spent(self._attempt):
            return [self._step.until.sender]
        return self._attempt.stream.missing

    @property
    def trouble(self) -> str | None:
        """A fault at this role that keeps it from hearing another."""
        return self._attempt.stream.trouble if self._attempt else None

    def wait(self, seconds: float) -> bool:
        """Wait for the open attempt, and say whether it has finished. The leader records that."""
        assert self._attempt is not None and self._step is not None
        self._attempt.thread.join(seconds)
        journal, result = self._mailbox.journal, self._attempt.outcome
        leads, round_ = self._step.until is None, self._step.round
        if leads and isinstance(result, bytes) and journal.recorded_job(round_) is None:
            journal.record_job(round_, result)
        return isinstance(result, bytes)

    def expect(self, awaited: Sequence[Slot]) -> None:
        """Offer an attempt at a job whose shares are awaited, so that the offers cost no turn."""
        rounds = [slot.round for slot in awaited if slot.tag == "shares"]
        if rounds and not (self._early and self._early.round == rounds[0]):
            self._early = Offers(self._mailbox, rounds[0], self._mailbox.plan.roles)

    def attend(self, step: SecureStep | None) -> None:
        """Bring this role's offer into line with the job at hand and with its last attempt."""
        if step is not self._step:
            self._stop()
            self._step, self._failures = step, 0
            if step and not set(step.job.roles) <= set(self._mailbox.plan.names):
                raise malformed(self._mailbox.plan.names[0])
            self._offers = step and self._offers_for(step)
        if step is None or self._offers is None:
            return
        outcome = self._attempt.outcome if self._attempt else None
        if isinstance(outcome, BaseException):
            self._give_up_attempt(outcome)
            self._offers.renew()

    def connect(self) -> None:
        """Begin an attempt, if the latest offers name a new session."""
        if (step := self._step) is None or self._offers is None:
            return
        outcome = self._attempt.outcome if self._attempt else None
        if isinstance(outcome, bytes) and step.until is None:
            return  # the next `wait` records it
        if isinstance(outcome, BaseException):
            return  # the next `attend` deals with it
        session = self._offers.session()
        if session and session.id not in self._used:
            if self._attempt and self._attempt.began and outcome is None:
                self._say_cut_off("Another role has started again.")
            self._stop()
            stream = self._transport.stream(session)
            self._used.add(session.id)
            path = self._mailbox.journal.path
            self._attempt = _Attempt(session.id, stream, step, path, self._listener)

    def close(self) -> None:
        self._mailbox.journal.rollback()  # what an interruption left open would hold up the log
        self._stop()

    def _offers_for(self, step: SecureStep) -> Offers:
        early, self._early, roles = self._early, None, step.job.roles
        if early and early.round == step.round and set(early.roles) == set(roles):
            early.roles = roles  # a job may have them in another order
            return early
        return Offers(self._mailbox, step.round, roles)

    def _is_spent(self, attempt: _Attempt) -> bool:
        return isinstance(attempt.outcome, bytes) and bool(self._step and self._step.until)

    def _give_up_attempt(self, error: BaseException) -> None:
        began = self._attempt is not None and self._attempt.began
        self._stop()
        if not isinstance(error, PeerError):
            raise error
        self._failures += 1
        if self._failures == _MOST_FAILURES:
            raise PeerError(
                f"The secure computation was cut off {_MOST_FAILURES} times. {error} Nothing is "
                "lost: when that is put right, run the same command to carry on."
            )
        if began:
            self._say_cut_off(str(error))

    def _say_cut_off(self, why: str) -> None:
        self._listener.note(
            f"The secure computation was cut off. {why} It starts afresh once all roles are there."
        )

    def _stop(self) -> None:
        if (attempt := self._attempt) is not None:
            self._attempt = None
            attempt.stream.close()
            attempt.thread.join()
