"""One party's part in a plan, from its files to the model."""

import contextlib
import math
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unpooled.arrays.storage import Storage
from unpooled.errors import Diverged, InputError, PeerError, PrivacyError, Waiting
from unpooled.listener import Listener
from unpooled.models.model_file import common_bytes
from unpooled.models.plan_file import load_plan
from unpooled.privacy.dp.gate import opendp
from unpooled.privacy.dp.ledger import Ledger
from unpooled.protocols.confirm import confirm
from unpooled.protocols.helper import take_part_as_helper
from unpooled.protocols.party import Party
from unpooled.runs.analyses import OwnTables, take_part_in_all
from unpooled.runs.capacity import Capacity
from unpooled.runs.consent_page import Consent, consent_of
from unpooled.runs.delivery import Delivery
from unpooled.runs.journal import locked
from unpooled.runs.log import Sent
from unpooled.runs.loop import Loop
from unpooled.runs.mailbox import JournalLink, Mailbox
from unpooled.runs.openings import openings_of
from unpooled.runs.own_table import earlier_use, ledger_of, read_own, usable_table
from unpooled.runs.participant import Participant
from unpooled.runs.presence import Presence
from unpooled.runs.protocol import OwnTable, take_part
from unpooled.runs.result import Outcome, Result, StudyResult
from unpooled.runs.routes import to_carry, to_carry_back, transport_for
from unpooled.runs.secure import SecureHost, check_can_compute
from unpooled.runs.source import Source
from unpooled.runs.state import current_journal, discard_shares, settle_earlier_run
from unpooled.runs.watermark import Watermark
from unpooled.study.dictionary import refuse_unknown
from unpooled.study.plan import Plan
from unpooled.system.files import exposure_warning
from unpooled.transports.base import Transport, Unreachable
from unpooled.wire import envelope
from unpooled.wire.keys import Identity, load_identity

DEFAULT_TIMEOUT = 3600.0
HELPED = "The helper's work is done. It gets no result; the model goes to the parties alone."
_NO_FORWARD_SECRECY = (
    "With --no-wait, this party's shares are sealed to the long-term keys of {} and {}. Copies of "
    "the files, with both those keys, would give its rows even years later. So leave no copy on "
    "the way."
)


@dataclass(frozen=True)
class Joining:
    """What the user gave to `join`."""

    plan: Path
    key: Path
    source: Source | None  # a helper has none
    via: str
    state: Path | None = None
    timeout: float = DEFAULT_TIMEOUT
    wait: bool = True
    ca: Path | None = None
    ledger: Path | None = None
    dp_cap: float | None = None
    memory: int | str | None = None
    scratch: Path | None = None
    scheduler: str | None = None
    carried: Path | None = None
    skip: tuple[str, ...] = ()
    models: tuple[Path, ...] = ()  # where to look for the model that a plan scores with

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.memory, self.scratch, self.scheduler)

    @property
    def ledger_path(self) -> Path:
        return self.ledger or self.key.with_suffix(".ledger")


@dataclass(frozen=True)
class Joined:
    name: str
    result: Outcome
    log: list[Sent]
    outgoing: dict[str, list[str]]  # without waiting: the files that must still reach others
    state: Path
    fingerprint: str  # of the plan


def join(
    joining: Joining,
    listener: Listener,
    consent: Callable[[str], None],
    transport: Transport | None = None,
) -> Joined:
    """`consent` is shown the terms once in a run, before anything is sent; it raises to decline."""
    plan, identity = _plan_and_identity(joining, listener)
    state = joining.state or joining.key.with_suffix(".state")
    with ExitStack() as stack:
        transport = transport or transport_for(
            joining.via, joining.carried, plan, identity, joining.ca, joining.timeout
        )
        stack.enter_context(closing(transport))
        stack.enter_context(locked(state))
        settle_earlier_run(state, plan, identity, transport)
        journal = stack.enter_context(
            closing(current_journal(state, plan, identity, joining.source, joining.skip))
        )
        stack.enter_context(journal.storage())
        mailbox = Mailbox(journal, plan, identity, online=joining.wait)
        watermark = stack.enter_context(closing(Watermark(joining.ledger_path, mailbox)))
        delivery = Delivery(mailbox, transport, watermark, listener)
        stack.callback(_clear_streams, mailbox, transport)
        stack.callback(discard_shares, journal, transport)
        if journal.fact("ended") == "finished":
            result = _finished_before(mailbox, delivery, state, listener)
        else:
            check_can_compute(plan, identity.name, joining.wait)
            if plan.study.privacy.adds_noise:
                opendp()  # so that its absence is found before anything is sent
            host = stack.enter_context(closing(SecureHost(mailbox, transport, listener)))
            run = _Run(joining, mailbox, delivery, host, listener, consent)
            result = run.as_party(joining.source) if joining.source else run.as_helper()
        outgoing = _outgoing(joining, mailbox)
        return Joined(identity.name, result, journal.log(), outgoing, state, plan.fingerprint)


def consent_for(joining: Joining, listener: Listener) -> Consent:
    """Return the consent that `join` would ask for, without beginning a run."""
    plan, identity = _plan_and_identity(joining, listener)
    if (source := joining.source) is None:
        return consent_of(plan, identity.name)
    storage = joining.capacity.storage(plan.study_file or plan.study)
    table = read_own(source, plan, joining.models, storage)
    own = usable_table(table, plan, identity.name, listener, joining.skip, joining.models)
    return consent_of(plan, identity.name, source.name, own)


@dataclass(frozen=True)
class _Run:
    joining: Joining
    mailbox: Mailbox
    delivery: Delivery
    host: SecureHost
    listener: Listener
    consent: Callable[[str], None]

    def as_party(self, source: Source) -> Outcome:
        joining, mailbox, listener, plan = (
            self.joining,
            self.mailbox,
            self.listener,
            self.mailbox.plan,
        )
        ledger = ledger_of(source, joining.ledger_path)
        storage = joining.capacity.storage(plan.study_file or plan.study)
        if joining.scheduler is not None:
            listener.note(
                f"Your encoded rows will go to the Dask cluster at {joining.scheduler}, which must "
                "be your own. The guard does not judge that, and `unpooled log` does not list it."
            )
        table: OwnTable | OwnTables | InputError | PrivacyError
        try:
            table = self._read(source, ledger, storage)
        except (InputError, PrivacyError) as error:
            table = error  # even to say that this party cannot start needs its consent
        own = None if isinstance(table, Exception) else table
        self._ask(lambda: consent_of(plan, mailbox.identity.name, source.name, own))
        party = Party(plan.parties, plan.study, JournalLink(mailbox), listener, plan.helper)
        if plan.study_file is None:  # else each analysis has its own
            party.openings = openings_of(plan.study, len(plan.parties))

        def charge() -> bool:
            if released := any(own.has_released for own in (party, *party.analyses)):
                ledger.admit(mailbox.journal.nonce, plan.study, charge=True)
            return released

        with (
            joining.capacity.executor(plan.study_file or plan.study, listener) as party.executor,
            _telling_others_of_failure(mailbox, self.delivery, joining, listener),
        ):
            if isinstance(table, Exception):
                raise table
            if not (mailbox.waits_for_keys or mailbox.journal.fact("data")):
                listener.note(_NO_FORWARD_SECRECY.format(*plan.roles[:2]))
            mailbox.journal.note(data=source.digest, reading=source.settings, table=source.name)
            mailbox.journal.note(mapping=source.mapping.digest)
            if not isinstance(table, Mapping):
                return self._drive(_confirmed_part(party, table), charge)
            assert plan.study_file is not None
            mailbox.journal.note(skipped=",".join(sorted(set(joining.skip))))
            return self._drive(take_part_in_all(party, table, plan.study_file), charge)

    def as_helper(self) -> Outcome:
        mailbox = self.mailbox
        self._ask(lambda: consent_of(mailbox.plan, mailbox.identity.name))
        with _telling_others_of_failure(mailbox, self.delivery, self.joining, self.listener):
            mailbox.journal.note(data="", helper="yes")
            plan, link = mailbox.plan, JournalLink(mailbox)
            return self._drive(take_part_as_helper(link, plan.study, plan.parties), lambda: True)

    def _read(self, source: Source, ledger: Ledger, storage: Storage) -> OwnTable | OwnTables:
        joining, plan, name = self.joining, self.mailbox.plan, self.mailbox.identity.name
        if joining.dp_cap is not None:
            ledger.set_cap(joining.dp_cap)
        if warning := earlier_use(ledger, self.mailbox.journal.nonce, plan.study):
            self.listener.warn(warning)
        table = read_own(source, plan, joining.models, storage)
        return usable_table(table, plan, name, self.listener, joining.skip, joining.models)

    def _ask(self, terms: Callable[[], Consent]) -> None:
        journal, plan = self.mailbox.journal, self.mailbox.plan
        if journal.fact("plan") is None:
            self.consent(terms().text())
            journal.note(plan=plan.digest.hex(), party=self.mailbox.identity.name)
            journal.note(privacy=plan.study.privacy, parties=",".join(plan.parties))
        journal.note(nonce=journal.nonce)
        journal.commit()

    def _drive(self, part: Coroutine[Any, Any, Outcome], charge: Callable[[], bool]) -> Outcome:
        joining, journal = self.joining, self.mailbox.journal
        used = self.delivery.watermark.used_journals()
        with closing(Participant(self.mailbox, part, self.listener, charge, used)) as participant:
            journal.note(wire=str(envelope.VERSION))
            participant.presence.announce_start(True, self.delivery.watermark.last_ended())
            journal.commit()
            loop = Loop(participant, self.delivery, self.listener, joining.timeout, self.host)
            try:
                return loop.run() if joining.wait else loop.run_without_waiting()
            except Waiting as waiting:
                raise Waiting(waiting.awaited, to_carry(journal, joining.via)) from None


async def _confirmed_part(party: Party[Any], table: OwnTable) -> Result:
    result = await take_part(party, table)
    await confirm(party, common_bytes(result.model))
    return result


def _clear_streams(mailbox: Mailbox, transport: Transport) -> None:
    if mailbox.identity.name in mailbox.plan.roles and mailbox.run:
        transport.clear_streams(mailbox.run)


@contextlib.contextmanager
def _telling_others_of_failure(
    mailbox: Mailbox, delivery: Delivery, joining: Joining, listener: Listener
) -> Iterator[None]:
    try:
        yield
    except (InputError, PrivacyError, Diverged) as error:
        if isinstance(error, Diverged):
            delivery.hold_back()
            Presence(mailbox).say_diverged(error)
            if (error.cause, error.party) == ("forked", mailbox.identity.name):
                mailbox.journal.note(forked="yes")
            mailbox.journal.end("failed")
        elif mailbox.journal.fact("data") is None:
            Presence(mailbox).announce_start(False, delivery.watermark.last_ended())
            mailbox.journal.commit()
        try:
            delivery.put_outgoing() if isinstance(error, Diverged) else delivery.deliver()
        except (Unreachable, PeerError):
            listener.warn("The other parties could not be told that this party has stopped.")
        else:
            if not joining.wait and (outgoing := to_carry(mailbox.journal, joining.via)):
                files = ", ".join(name for names in outgoing.values() for name in names)
                listener.warn(f"To tell the others that this party has stopped, carry {files}.")
        raise


def _finished_before(
    mailbox: Mailbox, delivery: Delivery, state: Path, listener: Listener
) -> Outcome:
    try:
        delivery.put_outgoing()  # the process may have died between its last commit and sending
    except Unreachable as trouble:
        listener.warn(f"If another party still waits, run this again: {trouble}.")
    stored = mailbox.journal.fact("result")
    listener.warn(
        f"The run in {state} had already finished{', and this is its result' if stored else ''}. "
        "To run the plan again, every party passes a new --state; releases from one table add up."
    )
    return (
        (StudyResult if mailbox.plan.study_file else Result).from_json(stored) if stored else None
    )


def _plan_and_identity(joining: Joining, listener: Listener) -> tuple[Plan, Identity]:
    if not joining.timeout > 0:
        raise InputError("--timeout must be a number of seconds above 0.")
    if joining.dp_cap is not None and not 0 <= joining.dp_cap <= math.inf:
        raise InputError("--dp-cap must be an epsilon, 0 or more; inf lifts the cap.")
    plan, identity = load_plan(joining.plan), load_identity(joining.key)
    if identity.member not in plan.members:
        raise InputError(
            f"The key {joining.key} ({identity.name}, {identity.member.fingerprint}) is not in the "
            f"plan, whose parties are {', '.join(plan.names)}. Use the key whose .pub file went "
            "into the plan."
        )
    _check_source(joining, plan, identity.name)
    _check_skipped(joining.skip, plan, identity.name)
    if warning := exposure_warning(joining.key):
        listener.warn(warning)
    return plan, identity


def _check_source(joining: Joining, plan: Plan, name: str) -> None:
    if name != plan.helper:
        if joining.source is None:
            raise InputError(f"{name} is a party of this plan, so it needs its table. Pass --data.")
        return
    for option in ("source", "dp_cap", "memory", "scratch", "scheduler"):
        if getattr(joining, option) is not None:
            flag = option.replace("source", "data").replace("_", "-")
            raise InputError(
                f"{name} is the plan's helper, which has no table. Leave --{flag} out."
            )


def _check_skipped(skip: Sequence[str], plan: Plan, name: str) -> None:
    if skip and (plan.study_file is None or name == plan.helper):
        raise InputError("--skip is for a party to a plan with a study file. Leave it out.")
    refuse_unknown(skip, plan.study_file.analyses if plan.study_file else (), "analysis")


def _outgoing(joining: Joining, mailbox: Mailbox) -> dict[str, list[str]]:
    """What must still be carried when this party has finished."""
    if joining.carried:
        return to_carry_back(mailbox.journal, joining.carried, mailbox.plan)
    return {} if joining.wait or mailbox.is_input_party else to_carry(mailbox.journal, joining.via)
