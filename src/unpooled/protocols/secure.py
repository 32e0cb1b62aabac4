"""Handing work to the secure engine, in which no intermediate value is shown.

Who sends what: each party splits its inputs into two shares, and sends one to each of the two
holders. Those and any third role run the program over a live stream. The first of them, the leader,
sends everyone the result. A helper is sent only the program's settings and the inputs' shapes.

Who learns what: only the openings that the study has declared.

Assumes: the roles follow the engine's protocol, and of three, no two collude.
"""

import itertools
import types
from collections.abc import AsyncIterator, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from unpooled.mpc.exit import OutOfRange
from unpooled.mpc.job import OUT_OF_RANGE, Job, Program
from unpooled.mpc.randomness import key_for, new_key
from unpooled.mpc.selection import Selection
from unpooled.mpc.shares import Input, Layout, RowInput, Shares, empty_remainder, parts_of, split
from unpooled.protocols.link import Link, Slot, malformed
from unpooled.protocols.party import Party
from unpooled.protocols.scope import Scope
from unpooled.protocols.traffic import allow
from unpooled.text import listed
from unpooled.wire import codec

T = TypeVar("T")
_Call = list[Job | int]  # to a helper; an empty one ends its part

_SHAPES = "the shapes of this party's inputs, and so its number of rows"
_MASKED = "masked values, which the secure engine exchanges"


class SecureStep(NamedTuple):
    """What a protocol yields when it has a role in a job. The host sends back the job's result.

    Only the leader's result counts. An attempt that is cut off can be made again, so each other
    role must stand by until the slot `until` is filled.
    """

    job: Job
    about: str  # for the party's log
    until: Slot | None  # None at the leader

    @property
    def round(self) -> int:
        return self.job.round


class Matched(NamedTuple):
    """One party's view of the rows that a helper has matched for some use. See `mpc.selection`."""

    use: int
    size: int
    seed: bytes  # which this party and the helper share
    positions: Mapping[str, bytes]  # in the tables whose masked rows this party takes


@types.coroutine
def _hand_over(step: SecureStep) -> Generator[SecureStep, bytes, bytes]:
    return (yield step)


async def securely(
    party: Party[Any],
    program: Program,
    inputs: Mapping[str, Input],
    kind: type[T],
    about: str,
    matched: Matched | None = None,
) -> T:
    """Run a program on every party's inputs, and tell all its result. `about` names the inputs.

    Of each `RowInput`, the program gets only any `matched` rows.
    """
    return await _shown(
        party, await _run(party, program, inputs, about, party.roles, matched), kind
    )


async def securely_for(
    party: Party[Any],
    recipient: str,
    program: Program,
    inputs: Mapping[str, Input],
    kind: type[T],
    about: str,
    matched: Matched | None = None,
) -> T | None:
    """Run a program, and tell its result to one party that has a role. The others get None."""
    roles = (recipient, *(name for name in party.roles if name != recipient))
    result = await _run(party, program, inputs, about, roles, matched)
    if result is None:
        _check_range(await party.latest.receive(recipient, "result", bytes))
        return None
    ending = result if result == OUT_OF_RANGE else b""
    party.latest.send(party.others, "result", ending, "that the secure computation has finished")
    _check_range(result)
    return codec.decode(result, kind)


def taker_of(owner: str, holders: Sequence[str]) -> str:
    """Return the holder that gets a party's masked rows, and their matched positions."""
    return holders[0] if owner == holders[1] else holders[1]


def row_key(seed: bytes, round_: int) -> bytes:
    """Return the key of the mask on a party's rows in one job, which the helper can derive too."""
    return key_for(seed, f"rows of round {round_}")


async def calls_from(link: Link, first: str) -> AsyncIterator[tuple[Job | int, Slot]]:
    """Yield what the first party asks of a helper, with the slot of its next call.

    That is to deal for a job, or to match the ids that the parties send in some round.
    """
    for number in itertools.count(1):
        (call,) = await link.receive([_call_slot(first, number)], _Call)
        if not call:
            return
        yield call[0], _call_slot(first, number + 1)


async def deal_for(link: Link, job: Job, until: Slot) -> None:
    """Play the helper's role in a job."""
    try:
        [part.program for part in job.parts]
    except codec.MalformedError:
        raise malformed(until.sender) from None
    if (job.engine, job.roles[2:]) != ("builtin", (link.name,)):
        raise malformed(until.sender)
    await _hand_over(SecureStep(job, "random masks for the secure engine", until))


def ask_helper_to_match(party: Party[Any]) -> None:
    _tell_helper(party, [party.opening.round], party.title + "that the ids' tags are coming")


async def compute_together(party: Party[Any], steps: Sequence[SecureStep]) -> list[bytes]:
    """Play this party's role in some analyses' jobs, as one, and return the answer of each."""
    *others, last = steps
    titles = ", ".join(step.about.removesuffix(f": {_MASKED}") for step in steps)
    job = msgspec.structs.replace(last.job, beside=[step.job for step in others])
    answer = await _compute(
        party, SecureStep(job, f"{titles}: {_MASKED}", last.until), titles + ": "
    )
    return codec.decode(answer, list[bytes]) if others and not last.until else [answer] * len(steps)


def dismiss_helper(party: Party[Any]) -> None:
    _tell_helper(party, [], party.title + "that the helper's work is done")


async def _run(
    party: Party[Any],
    program: Program,
    inputs: Mapping[str, Input],
    about: str,
    roles: tuple[str, ...],
    matched: Matched | None,
) -> bytes | None:
    """Hand in this party's shares and play any role that it has. The leader gets the result."""
    scope, party.has_released = party.next_round(), True
    by_row = {k: own for k, own in inputs.items() if matched and isinstance(own, RowInput)}
    inputs = {name: own for name, own in inputs.items() if name not in by_row}
    halves = split(inputs, scope.record("key", bytes, new_key))
    if party.computes_as_pair:
        await _check_traffic(party, scope, program, halves[0].layout)
    for role, shares in zip(roles, halves, strict=False):
        if role in party.others:
            _hand_in(scope, role, "shares", shares, about)
    selections = await _selections(party, scope, by_row, matched, about) if matched else []
    if party.name not in roles:
        if not party.shares_a_terminal:
            computing = listed(roles, quote=False)
            party.listener.note(f"{computing} compute on the shares; {roles[0]} sends the result.")
        return None
    place, engine = roles.index(party.name), party.study.engine
    held = [
        halves[place] if name == party.name else await _take_in(scope, name, "shares", place)
        for name in party.names
    ]
    layouts = [shares.layout for shares in held]
    speaks = party.name == roles[0] or not party.shares_a_terminal
    if speaks and (forecast := program.forecast(layouts, engine, len(roles))):
        party.listener.note(forecast)
    job = Job(
        name=type(program).__name__,
        settings=codec.encode(program),
        round=scope.round,
        engine=engine,
        roles=roles,
        openings=tuple(map(str, party.openings)),
        shares=held,
        selections=selections,
    )
    return await _play(party, job)


async def _selections(
    party: Party[Any], scope: Scope, inputs: Mapping[str, Input], matched: Matched, about: str
) -> list[Selection]:
    """Hand in all this party's rows under a mask. A holder returns what it has of each party's."""
    holders, (_, masked, shapes) = party.online, split(inputs, row_key(matched.seed, scope.round))
    for holder in (name for name in holders if name != party.name):
        is_taker = holder == taker_of(party.name, holders)
        _hand_in(scope, holder, "row-shares", masked if is_taker else shapes, about)
    selections = []
    for owner in party.names if party.name in holders else ():
        place = 1 if party.name == taker_of(owner, holders) else 2
        shares = (
            shapes if owner == party.name else await _take_in(scope, owner, "row-shares", place)
        )
        positions = matched.positions.get(owner, b"")
        selections.append(Selection(shares, matched.use, matched.size, positions))
    return selections


async def _check_traffic(party: Party[Any], scope: Scope, program: Program, layout: Layout) -> None:
    """Have two parties alone compare their sizes, so that both can refuse before a share leaves."""
    if not program.pair_traffic([layout]):
        return
    scope.send(party.others, "sizes", layout, _SHAPES)
    layouts = [
        layout if name == party.name else await scope.receive(name, "sizes", Layout)
        for name in party.names
    ]
    allow(party, program.pair_traffic(layouts))


async def _play(party: Party[Any], job: Job) -> bytes | None:
    until = None if party.name == job.roles[0] else party.latest.slot("result", job.roles[0])
    step = SecureStep(job, party.title + _MASKED, until)
    gathered = party.calls.are_gathered
    result = await (_hand_over(step) if gathered else _compute(party, step, party.title))
    return None if until else result


async def _compute(party: Party[Any], step: SecureStep, title: str) -> bytes:
    if party.helper in step.job.roles:
        about = "the settings of a job, and the shapes of its inputs"
        _tell_helper(party, [step.job.without_shares], title + about)
    return await _hand_over(step)


async def _shown(party: Party[Any], result: bytes | None, kind: type[T]) -> T:
    leader = party.roles[0]
    if result is None:
        result = await party.latest.receive(leader, "result", bytes)
    else:
        party.latest.send(party.others, "result", result, "the result of the secure computation")
    _check_range(result)
    try:
        return codec.decode(result, kind)
    except codec.MalformedError:
        raise malformed(leader) from None


def _check_range(result: bytes) -> None:
    """Raise the exit's refusal, which travels as a result so that it reaches every party."""
    if result == OUT_OF_RANGE:
        raise OutOfRange


def _hand_in(scope: Scope, role: str, tag: str, shares: Shares, about: str) -> None:
    said = about if shares.key else _SHAPES
    scope.send([role], tag, Shares(shares.layout, shares.key), said)
    for number, part in enumerate(parts_of(shares.remainder)):
        scope.send([role], f"{tag}-{number}", part, about)


async def _take_in(scope: Scope, sender: str, tag: str, place: int) -> Shares:
    head = await scope.receive(sender, tag, Shares)
    shares = Shares(head.layout, head.key, empty_remainder(head.layout) if place == 1 else b"")
    if not shares.is_whole(place):
        raise malformed(sender)
    for number, room in enumerate(parts_of(shares.remainder)):
        if len(part := await scope.receive(sender, f"{tag}-{number}", bytes)) != len(room):
            raise malformed(sender)
        room[:] = part
    return shares


def _tell_helper(party: Party[Any], calls: _Call, about: str) -> None:
    if party.helper and party.leads:
        party.calls.count += 1
        slot = _call_slot(party.name, party.calls.count)
        party.link.send([party.helper], slot, calls, about)


def _call_slot(first: str, number: int) -> Slot:
    return Slot(first, 0, f"job-{number}")
