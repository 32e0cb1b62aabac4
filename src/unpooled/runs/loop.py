"""The loop of a real run: collect, advance, deliver; and what to say when nothing comes."""

import time
from contextlib import suppress
from dataclasses import dataclass

from unpooled.errors import PeerError, Waiting
from unpooled.listener import Listener
from unpooled.runs.delivery import Delivery
from unpooled.runs.participant import Participant
from unpooled.runs.result import Outcome
from unpooled.runs.secure import SecureHost
from unpooled.text import listed
from unpooled.transports.base import Unreachable
from unpooled.wire.envelope import VERSION

_RESUME = "Nothing is lost: run the same command to carry on."
_FAILING = "The transport is failing, and will be tried again: {}."
_AFRESH = (
    "This party left its last run of the plan unfinished, in a state folder that is lost or "
    "elsewhere. So this is a new run, which the others must join too, each with a new --state. If "
    "they have finished, ask one of them for the model file."
)
_AGAIN = (
    "This party has written files for the plan before, from a state folder that is lost or "
    "elsewhere. The new ones take their place, unless the computation has begun. If it has "
    "finished, ask another party for the results."
)
_STALE = (
    "The files from {} went into an earlier run, and serve no second one. Each of those parties "
    "must join again with a new --state."
)
_UNSENT = (
    "This party's shares have not left, since it has no keys for this run from {}. Those come once "
    "every party has joined. To hand the shares in now, without forward secrecy, pass --no-wait."
)
_GRACE = 2.0  # before acting on a failure, for envelopes that were sent ahead of its notice
_SAY_AFTER = 10.0
_LOOK_EVERY = 0.25, 1.0  # at the mail, while a stream awaits a role and while it runs


@dataclass
class Loop:
    participant: Participant
    delivery: Delivery
    listener: Listener
    timeout: float
    secure: SecureHost

    def __post_init__(self) -> None:
        self._presence = self.participant.presence
        self._journal = self.participant.mailbox.journal
        self._since = time.monotonic()  # when the present wait began
        self._said: list[str] = []  # whom the others have been told that this party awaits
        self._failure_seen: float | None = None
        self._trouble: Unreachable | None = None

    def run(self) -> Outcome:
        """Go on until the run ends, or until one wait has lasted `timeout`."""
        self._turn(0)
        while not (self.participant.finished and self._trouble is None):
            if self.participant.step and not (self._awaited or self._trouble):
                self._stop_waiting()
            waited = time.monotonic() - self._since
            if waited >= self.timeout:
                if not self.participant.finished:
                    self._stop_for_failures(patient=False)
                raise self._timeout_error()
            speak_at = min(self.timeout / 4, _SAY_AFTER)
            if not self.participant.finished:
                self._stop_for_failures(patient=True)
                self._say_who_is_awaited(long=waited >= speak_at)
            due = (self.timeout if self._said else speak_at) - waited
            self._turn(max(0.05, min(due, _GRACE) if self._failure_seen else due))
        return self.participant.result

    def run_without_waiting(self) -> Outcome:
        while self._turn(0):
            pass
        if self._trouble:
            raise PeerError(f"The transport failed: {self._trouble}. {_RESUME}")
        if self.participant.finished:
            return self.participant.result
        self._stop_for_failures(patient=False)
        for hint in self._hints():
            self.listener.warn(hint)
        raise Waiting(self._awaited, {})

    @property
    def _awaited(self) -> list[str]:
        if self.participant.step:
            return self.secure.missing
        return [slot.sender for slot in self.participant.awaited]

    def _say_who_is_awaited(self, long: bool) -> None:
        awaited, round_ = self._awaited, self.participant.round
        if not awaited:
            return
        if trouble := self.secure.trouble:  # the fault is here, so nobody else is to be named
            if long:
                self.listener.warn(_FAILING.format(trouble))
            return
        if long and awaited != self._said:
            self._presence.say_waiting(round_, awaited)
            self._journal.commit()
            self._said = awaited
            if stale := self.participant.roster.stale:
                self.listener.note(_STALE.format(listed(stale, quote=False)))
        missing = self._presence.missing(round_, awaited) if self._said else awaited
        self.listener.waiting(missing, bool(self._said))

    def _stop_waiting(self) -> None:
        """A running job sends no envelope, so the others would go on naming whom it awaited."""
        if self._said:
            self._presence.say_waiting(self.participant.round, [])
            self._journal.commit()
        self._since, self._said = time.monotonic(), []
        self.listener.waiting([], False)

    def _turn(self, wait: float) -> bool:
        """Says whether anything arrived, or the run became known."""
        participant, incoming = self.participant, []
        before, run = (participant.awaited, participant.round), participant.mailbox.run
        try:
            self.delivery.deliver()
            if not participant.finished:
                left = self._give_way_to_job(wait)
                incoming = [] if left is None else self.delivery.collect(left)
                participant.advance(incoming)
                if (participant.awaited, participant.round) != before:
                    self._since, self._said = time.monotonic(), []
                self.secure.expect(participant.awaited)
                self.secure.attend(participant.step)
                self.delivery.deliver()
                self.secure.connect()  # last, so that no envelope waits for its round trips
            self._trouble = None
        except Unreachable as trouble:
            waited = time.monotonic() - self._since
            if self._trouble and waited > min(self.timeout / 2, _SAY_AFTER):
                self.listener.warn(_FAILING.format(trouble))
            if self._trouble and wait:  # one dropped connection is tried again at once
                time.sleep(min(wait, 0.05 + waited / 10, 5.0))
            self._trouble = trouble
            return False
        return bool(incoming) or run != participant.mailbox.run

    def _give_way_to_job(self, wait: float) -> float | None:
        """Wait for an open attempt in place of the mail, and return the time left for the mail.

        Return None if the attempt has finished, so that no poll holds its result up.
        """
        if not self.secure.is_busy:
            return 0 if self._trouble and self.participant.step else wait
        return None if self.secure.wait(min(wait, _LOOK_EVERY[not self._awaited])) else 0

    def _stop_for_failures(self, patient: bool) -> None:
        failed, absent = self._presence.failed(), self._not_started()
        if not (failed or absent) or self._presence.result_is_coming():
            self._failure_seen = None
            return
        self._failure_seen = self._failure_seen or time.monotonic()
        if patient and time.monotonic() < self._failure_seen + _GRACE:
            return
        if failed:
            self._presence.pass_on_failure(failed[0])
            self._journal.end("failed")
            with suppress(Unreachable, PeerError):  # the next call sends it again
                self.delivery.put_outgoing()
            raise PeerError(
                f"{listed(failed, quote=False)} could not go on, so this run has ended; only that "
                "party sees why. When it is put right, all run the same command for a new run."
            )
        self._journal.note(**dict.fromkeys(absent, "told"))
        self._journal.commit()
        raise PeerError(" ".join([*absent.values(), _RESUME]))

    def _not_started(self) -> dict[str, str]:
        """Return why parties cannot take part, by the tags of their start-up notices.

        Each peer's failure is reported once. Run again, this party waits for the correction.
        """
        reasons = {}
        for name, (notice, start_up) in self._presence.not_started().items():
            why = f"{name} could not read or use its table; only that party sees why."
            if start_up.version != VERSION:
                age = "an older" if start_up.version < VERSION else "a newer"
                why = (
                    f"{name} last joined with {age} unpooled (envelope version {start_up.version}; "
                    f"this one has {VERSION}). All parties need the same version."
                )
                left_over = self.delivery.watermark.has_run_since(notice.sent)
                if self._journal.fact(notice.tag) or left_over:
                    self.listener.warn(why)
                    continue
            if not self._journal.fact(notice.tag):
                reasons[notice.tag] = why
        return reasons

    def _timeout_error(self) -> PeerError:
        if trouble := self._trouble or self.secure.trouble:
            return PeerError(f"The transport failed for {self.timeout:g} s: {trouble}. {_RESUME}")
        awaited = (
            self._awaited or self.participant.mailbox.others
        )  # if all came at this very moment
        missing = listed(self._presence.missing(self.participant.round, awaited), quote=False)
        said = [f"Nothing came from {missing} for {self.timeout:g} s.", *self._hints()]
        return PeerError(" ".join(said if _AFRESH in said else [*said, _RESUME]))

    def _hints(self) -> list[str]:
        hints = [
            f"{name} has arrived only in part." for name in sorted(self.participant.incomplete)
        ]
        if stale := self.participant.roster.stale:
            hints.append(_STALE.format(listed(stale, quote=False)))
        if self.participant.mailbox.is_input_party and self.participant.mailbox.keys_awaited:
            hints.append(_UNSENT.format(listed(self.participant.mailbox.keys_awaited, quote=False)))
        alone = not self._journal.last_heard(self.participant.mailbox.run or "")
        if alone and self.delivery.watermark.left_a_run_open():
            hints.append(_AGAIN if self.participant.mailbox.is_input_party else _AFRESH)
        elif self.delivery.sees_another_run:
            hints.append(
                "Envelopes of another run of this plan are there. If this party was also started "
                "with another --state, the others may be in that run."
            )
        if self.participant.round == 0 and (
            others := self.delivery.other_plans & set(self._awaited)
        ):
            hints.append(
                f"{listed(sorted(others), quote=False)} has written under another plan; check that "
                f"its plan's fingerprint is {self.participant.mailbox.plan.fingerprint}."
            )
        return hints
