"""What a party, or a coalition, can work out about the others from its own journal.

Nothing here reads anything but the members' inboxes, records and rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple, TypeVar, cast

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.rows import Rows
from unpooled.evidence import Bins
from unpooled.models.linear.base import Solver
from unpooled.models.linear.design import Design
from unpooled.models.penalised.intervals import Inference
from unpooled.models.penalised.summed_gradients import Step
from unpooled.models.regression.newton import Step as NewtonStep
from unpooled.models.regression.solver import NewtonSolver
from unpooled.models.relays.online import LearnerState, OnlineLearner
from unpooled.models.relays.protocol import Handover, RoundEnd
from unpooled.models.relays.solvers import Relay
from unpooled.protocols.link import Slot
from unpooled.runs.simulation import MemoryLink
from unpooled.schema.types import Block, Category, Schema
from unpooled.stats.clear_newton import Sums
from unpooled.wire import codec

T = TypeVar("T")

NO_GRADIENTS = "no exact summed gradients were released"
HIDDEN_BY_KERNEL = "the RBF kernel mixes the columns"

_SHARP = np.array([1e-6])  # the width of a hinge's corner


@dataclass(frozen=True)
class Stream:
    """One group of outsiders' weighted sums, round by round, signed as gradients."""

    rounds: list[int]
    sums: Floats  # round, output, column
    weights: Floats  # the model that each sum answers
    widths: Floats | None  # the smoothing; None in a relay, whose rows have whole weights


class _Seen(NamedTuple):
    """One round of a stream."""

    round: int
    sums: Floats
    weights: Floats
    widths: Floats | None = None


class Totals(NamedTuple):
    """The outsiders' part of agreement, for each encoded column in its original units."""

    rows: int
    filled: Floats
    origin: Floats  # the joint mean,
    sums: Floats  # about which the cells are added up,
    squares: Floats  # and squared


class HessianShare(NamedTuple):
    """The outsiders' gradient and Hessian at the final weights."""

    round: int
    gradient: Floats
    hessian: Floats


class ScoreBins(NamedTuple):
    """The outsiders' held-out rows, in bins of their score."""

    round: int
    joined: Indices  # each narrow bin's wide one
    narrow: Floats | None  # the rows in each; only the first party learns it
    own_narrow: Floats
    rows: Floats  # in each wide bin
    sums: Floats  # in each wide bin: positives; or, in two rows, scores and residuals


@dataclass(frozen=True)
class View:
    members: Sequence[MemoryLink]
    names: Sequence[str]
    design: Design  # only its public parts are used
    solver: Solver
    weights: Floats | None  # the final model
    own: Sequence[Rows]  # those that each member trained on
    last_round: int

    @property
    def outsider_rows(self) -> int:
        return self.design.task.total_rows - sum(map(len, self.own))

    def at_optimum(self, shift: float = 0.0, units: Floats | float = 1.0) -> Floats:
        """The outsiders' summed gradient, if the final model is the optimum.

        `shift` is added to the scores of the members' own rows. `units` are the spreads by
        which the penalty went, as shares of those that the model holds.
        """
        task, weights = self.design.task, self.weights
        assert weights is not None
        objective, moved = task.objective, weights.copy()
        pull = objective.penalty_gradient(weights) * np.square(units)
        total = task.total_rows * (pull + objective.lassos(weights) * np.sign(weights) * units)
        moved[:, -1] += shift
        for rows in self.own:
            derivatives = objective.terms(rows, moved, _SHARP).derivatives
            total += rows.weighted_sum(derivatives, objective.has_intercept)
        return -total

    @cached_property
    def final(self) -> list[Stream]:
        """The same, as the one gradient that can be had where training showed none."""
        if self.weights is None:
            return []
        return [_stream([_Seen(self.last_round, self.at_optimum(), self.weights)])]

    @cached_property
    def streams(self) -> list[Stream]:
        if isinstance(self.solver, Relay) and not self.design.task.study.privacy.uses_engine:
            return [_stream(group) for group in self._relay_updates()]
        seen = [one for training in self._trainings for one in training]
        return [_stream(seen)] if seen else []

    @cached_property
    def after_replay(self) -> list[Stream]:
        """An online learner's final sums, less those of the members who took the first turns."""
        task, study, weights = self.design.task, self.design.task.study, self.weights
        on_shares = isinstance(self.solver, Relay) and study.privacy.uses_engine
        if weights is None or not on_shares or study.average:
            return []
        learner = OnlineLearner(study, task.objective, len(task.statistics.mean))
        state, tables = (
            learner.start(),
            dict(zip((m.name for m in self.members), self.own, strict=True)),
        )
        for place, name in enumerate(takewhile(tables.__contains__, self.names)):
            state = learner.turn(state, tables[name], (study.seed, 1, place)).state
        sums = weights * (task.objective.ridge * task.total_rows * self.last_round or 1.0)
        return [_stream([_Seen(self.last_round, state.sums() - sums, weights)])]

    @cached_property
    def training(self) -> Stream | None:
        """The exact summed gradients of one training on all rows, and not on a fold."""
        study = self.design.task.study
        if isinstance(self.solver, Relay) or study.privacy.adds_noise or not self._trainings:
            return None
        seen = self._trainings[0 if study.privacy.has_guard else -1]
        return _stream(seen) if seen else None

    @cached_property
    def totals(self) -> Totals | None:
        schema = self.design.schema
        if self.design.task.study.privacy.adds_noise:
            return None
        number, means = self._told("means-sum", np.ndarray)
        _, spreads = self._told("spreads-sum", np.ndarray)
        if means is None or spreads is None:
            return None
        start, width = 1 + len(schema.label.classes), len(spreads) // 2
        count, plain = means[start : start + 2 * width].reshape(2, width)
        means = self._outsiders(means, number, "means")
        spreads = self._outsiders(spreads, number, "spreads")
        used = _columns_kept(schema, count)
        origin, (sums, squares) = plain / np.maximum(count, 1.0), spreads.reshape(2, width)
        filled = np.rint(means[start : start + width])
        return Totals(round(means[0]), filled[used], origin[used], sums[used], squares[used])

    @cached_property
    def curvature(self) -> HessianShare | None:
        if isinstance(self.solver, NewtonSolver):
            rounds = list(self._newton_rounds())
            return HessianShare(rounds[-1][0], *rounds[-1][2][2:]) if rounds else None
        number, inference = self._told("intervals", Inference)
        if inference is None or inference.total is None:
            return None
        rest = self._outsiders(inference.total, number, "hessian")
        return HessianShare(number, *Sums.unflatten(rest, self.design.schema.inputs + 1)[2:])

    @cached_property
    def score_bins(self) -> ScoreBins | None:
        number, edges = self._told("holdout-edges", list[int])
        _, bins = self._told("holdout-bins", Bins)
        if edges is None or bins is None or len(bins.rows) != edges[-1] + 1:
            return None
        own_narrow = -self._outsiders(np.zeros(len(edges)), number, "holdout-scores")
        own = sum(m.records[number, "holdout-binned"].value for m in self.members)
        own, rows = np.reshape(own, (-1, len(bins.rows))), np.array(bins.rows)
        if bins.positives:
            rows, sums = rows - own.sum(axis=0), np.array([bins.positives]) - own[1]
        else:
            means = [np.subtract(bins.fitted, self.design.schema.label.centre), bins.residual]
            rows, sums = rows - own[0], rows * np.array(means) - own[1:3]
        first = next((member for member in self.members if member.name == self.names[0]), None)
        narrow = None if first is None else first.records[number, "holdout-histogram"] - own_narrow
        return ScoreBins(number, np.array(edges), narrow, own_narrow, rows, sums)

    @cached_property
    def _trainings(self) -> list[list[_Seen]]:
        """The summed gradients of each training."""
        if isinstance(self.solver, NewtonSolver):
            seen = self._newton_rounds()
            return [[_Seen(k, own.gradient[None], at[None], _SHARP) for k, at, own in seen]]
        trainings: list[list[_Seen]] = []
        proposal = None
        for number in self._rounds[1:]:
            if start := self._announced(number, "start", Step):
                proposal = start.proposal
                trainings.append([])
            if not (proposal and (step := self._announced(number, "step", Step))):
                continue
            if step.total is not None:
                rest = self._outsiders(step.total, number, "gradient")
                sums = rest[-proposal.weights.size :].reshape(proposal.weights.shape)
                trainings[-1].append(_Seen(number, sums, proposal.weights, proposal.widths))
            proposal = step.proposal
        return trainings

    def _newton_rounds(self) -> Iterator[tuple[int, Floats, Sums]]:
        """Each round with its weights, and the outsiders' sums there."""
        weights, size = None, self.design.schema.inputs + 1
        for number in self._rounds[1:]:
            if (number, "newton") not in self.members[0].records:
                continue
            if (step := self._announced(number, "step", NewtonStep)) is None:
                break
            if weights is not None and step.total is not None:
                rest = self._outsiders(step.total, number, "newton")
                weight, loss, gradient, hessian = Sums.unflatten(rest, len(weights))
                sums = Sums(weight, loss, gradient[:size], hessian[:size, :size])
                yield number, weights[:size], sums
            weights = step.weights

    def _relay_updates(self) -> list[list[_Seen]]:
        """The differences that outsiders made between known states, grouped by who made them."""
        task, count = self.design.task, len(self.names)
        learner = OnlineLearner(task.study, task.objective, len(task.statistics.mean))
        insiders = {self.names.index(member.name) for member in self.members}
        groups: dict[tuple[int, int, bool], list[_Seen]] = {}
        for states in self._relay_states(learner.start()):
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

    def _relay_states(self, start: LearnerState) -> Iterator[dict[int, LearnerState]]:
        """For each training, the learner's known states by the number of turns taken."""
        states: dict[int, LearnerState] = {}
        for number in self._rounds[1:]:
            if (call := self._announced(number, "call", RoundEnd)) is None:
                continue
            begun = (number - 1) * len(self.names)
            states = states or {begun: start}
            for member in self.members:
                place = self.names.index(member.name)
                handed = _heard(member, Slot(self.names[place - 1], number, "state"), Handover)
                if handed and handed.state:
                    states[begun + (place or len(self.names))] = handed.state
                if member.records.get((number, "turn?")):
                    states[begun + place + 1] = member.records[number, "turn"].value
            if call.complete and call.measure is not None:
                states.setdefault(begun + len(self.names), call.measure)
            if (self._announced(number, "measured", RoundEnd) or call).fit:
                yield states
                states = {}

    @cached_property
    def _rounds(self) -> range:
        link = self.members[0]
        numbers = [slot.round for slot in link.inbox] + [number for number, _ in link.records]
        return range(max(numbers) + 1)

    def _announced(self, number: int, tag: str, kind: type[T]) -> T | None:
        """What the first party told everyone in this round."""
        return _heard(self.members[0], Slot(self.names[0], number, tag), kind)

    def _told(self, tag: str, kind: type[T]) -> tuple[int, T | None]:
        """An announcement that is made once, with its round."""
        for number in self._rounds:
            if (told := self._announced(number, tag, kind)) is not None:
                return number, told
        return 0, None

    def _outsiders(self, total: Floats, number: int, tag: str) -> Floats:
        """A masked sum less the members' own terms."""
        return np.asarray(total - sum(member.records[number, tag].value for member in self.members))


def _stream(group: Sequence[_Seen]) -> Stream:
    return Stream(
        [seen.round for seen in group],
        np.array([seen.sums for seen in group]),
        np.array([seen.weights for seen in group]),
        None if group[0].widths is None else np.array([seen.widths for seen in group]),
    )


def _columns_kept(schema: Schema, count: Floats) -> list[int]:
    """Where the schema's columns lie in the sums of agreement, which still had the empty ones."""
    kept: list[int] = []
    place = 0
    for feature in schema.features:
        while not (isinstance(feature, Block) or count[place]):
            place += 1
        kept += range(place, place + feature.width)
        place += feature.width + (isinstance(feature, Category) and not feature.other)
    return kept


def _heard(link: MemoryLink, slot: Slot, kind: type[T]) -> T | None:
    """A message, whether this party received it or made it."""
    if slot.sender == link.name:
        return cast(T | None, link.records.get((slot.round, slot.tag)))
    return codec.decode(link.inbox[slot], kind) if slot in link.inbox else None
