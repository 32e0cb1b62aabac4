"""What a party, or a coalition, can work out about the others from its own journal.

Nothing here reads anything but the members' inboxes and records.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar, cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.learners.online import Baton, OnlineLearner
from unpooled.protocols.intervals import Inference, hessian_in
from unpooled.protocols.link import Slot
from unpooled.protocols.relay import Call, Handover
from unpooled.protocols.summed import Step
from unpooled.protocols.task import Task
from unpooled.runtime.simulation import MemoryLink
from unpooled.wire import codec

T = TypeVar("T")


@dataclass(frozen=True)
class Stream:
    """One group of outsiders' weighted sums, round by round, signed as gradients."""

    rounds: list[int]
    sums: Floats  # round, weight vector, column
    weights: Floats  # the model that each sum answers
    widths: Floats | None  # the smoothing; None in a relay, whose rows have whole weights


class _Seen(NamedTuple):
    round: int
    sums: Floats
    weights: Floats
    widths: Floats | None = None


def streams(members: Sequence[MemoryLink], names: Sequence[str], task: Task) -> list[Stream]:
    groups = (
        _relayed(members, names, task) if task.study.relays else [_summed(members, names, task)]
    )
    return [
        Stream(
            [seen.round for seen in group],
            np.array([seen.sums for seen in group]),
            np.array([seen.weights for seen in group]),
            None if task.study.relays else np.array([seen.widths for seen in group]),
        )
        for group in groups
        if group
    ]


def heard(link: MemoryLink, slot: Slot, kind: type[T]) -> T | None:
    """An announcement, whether this party received it or made it."""
    if slot.sender == link.name:
        return cast(T | None, link.records.get((slot.round, slot.tag)))
    return codec.decode(link.inbox[slot], kind) if slot in link.inbox else None


def outsiders_share(members: Sequence[MemoryLink], total: Floats, round_: int, tag: str) -> Floats:
    """A masked sum less the members' own terms."""
    return np.asarray(total - sum(member.records[round_, tag].value for member in members))


def _summed(members: Sequence[MemoryLink], names: Sequence[str], task: Task) -> list[_Seen]:
    seen, proposal = [], None
    for number in range(1, members[0].round + 1):
        if start := heard(members[0], Slot(names[0], number, "start"), Step):
            proposal = start.proposal
        if not (proposal and (step := heard(members[0], Slot(names[0], number, "step"), Step))):
            continue
        if step.total is not None:
            rest = outsiders_share(members, step.total, number, "gradient")
            sums = rest[-proposal.weights.size :].reshape(proposal.weights.shape)
            seen.append(_Seen(number, sums, proposal.weights, proposal.widths))
        proposal = step.proposal
    return seen


def _relayed(members: Sequence[MemoryLink], names: Sequence[str], task: Task) -> list[list[_Seen]]:
    """The differences that outsiders made between known states, grouped by who made them."""
    learner = OnlineLearner(task.study, task.objective.lines, len(task.shape.mean))
    insiders, count = {names.index(member.name) for member in members}, len(names)
    groups: dict[tuple[int, int, bool], list[_Seen]] = {}
    for states in _trainings(members, names, learner.start()):
        for (start, before), (end, after) in pairwise(sorted(states.items())):
            if start % count in insiders:
                continue
            number, weights = (end - 1) // count + 1, learner.weights(after)
            changes = {False: before.sums() - after.sums()}
            if before.late is not None and after.late is not None:
                changes[True] = before.late - after.late
            for late, change in changes.items():
                key = (start % count, end - start, late)
                groups.setdefault(key, []).append(_Seen(number, change, weights))
    return list(groups.values())


def _trainings(
    members: Sequence[MemoryLink], names: Sequence[str], start: Baton
) -> Iterator[dict[int, Baton]]:
    """For each training, the learner's known states by the number of turns taken."""
    states: dict[int, Baton] = {}
    for number in range(1, members[0].round + 1):
        if (call := heard(members[0], Slot(names[0], number, "call"), Call)) is None:
            continue
        begun = (number - 1) * len(names)
        states = states or {begun: start}
        for member in members:
            place = names.index(member.name)
            handed = heard(member, Slot(names[place - 1], number, "baton"), Handover)
            if handed and handed.baton:
                states[begun + (place or len(names))] = handed.baton
            if member.records.get((number, "turn?")):
                states[begun + place + 1] = member.records[number, "turn"].value
        if call.complete and call.measure is not None:
            states.setdefault(begun + len(names), call.measure)
        if (heard(members[0], Slot(names[0], number, "verdict"), Call) or call).fit:
            yield states
            states = {}


def hessian(members: Sequence[MemoryLink], names: Sequence[str], size: int) -> Floats | None:
    """The outsiders' Hessian, if the run ended with one."""
    number = members[0].round
    inference = heard(members[0], Slot(names[0], number, "intervals"), Inference)
    if inference is None or inference.total is None:
        return None
    return hessian_in(outsiders_share(members, inference.total, number, "hessian"), size)
