"""Whether a state folder's latest run is carried on, refused, or followed by a new one."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from unpooled.errors import InputError, PeerError
from unpooled.runs.journal import Journal, journal_paths, next_journal_path
from unpooled.runs.source import Source
from unpooled.study.plan import Plan
from unpooled.system.shell import shell_word
from unpooled.transports.base import Transport, Unreachable
from unpooled.wire import envelope
from unpooled.wire.keys import Identity


def current_journal(
    state: Path, plan: Plan, identity: Identity, source: Source | None, skip: Sequence[str] = ()
) -> Journal:
    """The journal of the run under way in this folder, or a new one if none is."""
    for path in journal_paths(state)[-1:]:
        with ExitStack() as stack:
            journal = stack.enter_context(closing(Journal(path)))
            with journal.storage():
                if _carries_on(journal, state, plan, identity, source):
                    _check_skipped(journal, state, skip)
                    stack.pop_all()
                    return journal
    return Journal(next_journal_path(state))


def _carries_on(
    journal: Journal, state: Path, plan: Plan, identity: Identity, source: Source | None
) -> bool:
    afresh = "or have every party start a new run, each with a new --state"
    ended, began = journal.fact("ended"), journal.fact("data") is not None
    if journal.fact("party") not in (None, identity.name):
        raise InputError(f"{state} is the state of {journal.fact('party')}. Pass your own --state.")
    if journal.fact("plan") not in (None, plan.digest.hex()):
        if began and not ended:
            raise InputError(
                f"The plan has changed since the run in {state} began. Restore it, {afresh}."
            )
        return False
    if ended == "failed":
        return False
    if began and not ended and journal.fact("wire") != str(envelope.VERSION):
        raise InputError(
            f"The run in {state} began under another version of unpooled. Use that, {afresh}."
        )
    if began and not ended:
        journal.secret  # noqa: B018 (one that is lost is reported before anything is sent)
    if began and source and journal.fact("data") != source.digest:
        raise InputError(
            f"{source.name} has changed since the run in {state} began. Restore it, {afresh}."
        )
    if began and source and (journal.fact("mapping") or "") != source.mapping.digest:
        cure = "Pass the same --mapping" if journal.fact("mapping") else "Leave --mapping out"
        raise InputError(
            f"The mapping of {source.name} has changed since the run in {state} began. {cure} as "
            f"then, {afresh}."
        )
    if began and source and journal.fact("reading") != source.settings:
        raise InputError(
            f"The run in {state} began with other options for reading {source.name} "
            f"({journal.fact('reading') or 'none'}). Use those, {afresh}."
        )
    return True


def _check_skipped(journal: Journal, state: Path, skip: Sequence[str]) -> None:
    skipped = journal.fact("skipped")
    if not journal.fact("ended") and skipped not in (None, ",".join(sorted(set(skip)))):
        began = f"with --skip {shell_word(skipped)}" if skipped else "without --skip"
        raise InputError(f"The run in {state} began {began}. Carry it on in the same way.")


def settle_earlier_run(state: Path, plan: Plan, identity: Identity, transport: Transport) -> None:
    """Make sure that the others know of a run that is over, or they would wait in it for ever."""
    for path in journal_paths(state)[-2:]:
        with closing(Journal(path)) as journal, journal.storage():
            if journal.fact("ended"):
                journal.erase_secret()  # the process may have died just before it did so
            if (journal.fact("plan"), journal.fact("party")) != (plan.digest.hex(), identity.name):
                continue
            if journal.fact("ended") == "failed":
                last_words = [
                    (entry.name, entry.envelope)
                    for entry in journal.outgoing(0)
                    if ".failed-" in entry.name or ".result." in entry.name
                ]
                with suppress(Unreachable):
                    transport.put(last_words)
                discard_shares(journal, transport)


def discard_shares(journal: Journal, transport: Transport) -> None:
    """If the run has ended, delete the envelopes that carried shares from or to this party."""
    if journal.fact("ended") and (names := journal.envelopes_of_shares()):
        with suppress(Unreachable, PeerError):  # the next call tries again
            transport.discard(names)
