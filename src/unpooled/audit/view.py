"""What a party, or a coalition, can work out about the others from its own journal.

Nothing here reads anything but the members' inboxes and records.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar, cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.learners.online import Baton, OnlineLearner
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
    """Each known state of the learner, then the differences that outsiders made between them."""
    learner = OnlineLearner(task.study, task.objective.lines, len(task.shape.mean))
    places, count = {names.index(member.name): member for member in members}, len(names)
    states: dict[int, Baton] = {0: learner.start()}  # by the number of turns taken
    for number in range(1, members[0].round + 1):
        begun = (number - 1) * count
        for place, member in places.items():
            handed = heard(member, Slot(names[place - 1], number, "baton"), Handover)
            if handed and handed.baton:
                states[begun + (place or count)] = handed.baton
            if member.records.get((number, "turn?")):
                states[begun + place + 1] = member.records[number, "turn"].value
        call = heard(members[0], Slot(names[0], number, "call"), Call)
        if call and call.complete and call.measure is not None and not task.study.average:
            shown = learner.baton_of(call.measure, number * task.total_rows)
            states.setdefault(begun + count, shown)
    groups: dict[tuple[int, int, bool], list[_Seen]] = {}
    for (start, before), (end, after) in pairwise(sorted(states.items())):
        if start % count in places:
            continue
        number, weights = (end - 1) // count + 1, learner.weights(after)
        key = (start % count, end - start)
        groups.setdefault((*key, False), []).append(
            _Seen(number, before.sums() - after.sums(), weights)
        )
        if before.late is not None and after.late is not None:
            groups.setdefault((*key, True), []).append(
                _Seen(number, before.late - after.late, weights)
            )
    return list(groups.values())
