"""The relay.

Who sends what: each party runs an online learner over its rows and hands the model, with its step
count, to the next in the ring. The result is that of one learner reading all the tables in turn.
Now and then the first party shows everyone the model, and a masked sum of the loss tells how far
it is from the optimum. At the end all get the final model.

Who learns what: a party learns what the others together added to the model between its own turns;
with two parties, or from its neighbours on both sides, that is one party's own update. An update
is a weighted sum of rows and can be a single row. The dual form hides no more than the primal.

Assumes: parties follow the protocol, and each party's gate judges what its updates give away.
"""

from functools import cache

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.listener import Progress
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.sums import total_loss
from unpooled.models.linear.task import Fit, Task
from unpooled.models.relays.monitor import ConvergenceMonitor
from unpooled.models.relays.online import LearnerState, OnlineLearner, Turn
from unpooled.privacy.releases import LossTotals, Release
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.protocols.scope import Scope


class Handover(msgspec.Struct, frozen=True):
    state: LearnerState | None
    refused_by: tuple[str, ...] = ()  # with no state: whose guard ended the round


class RoundEnd(msgspec.Struct, frozen=True):
    """What the first party announces at the end of a round."""

    complete: bool  # whether every party took its turn
    measure: LearnerState | None = None  # a model whose loss is to be added up
    fit: Fit | None = None
    objective: float | None = None
    gap_bound: float | None = None


async def relay(party: Party[LinearStudy], task: Task) -> Fit:
    learner = OnlineLearner(task.study, task.objective, len(task.statistics.mean))
    monitor = ConvergenceMonitor(task.study, task.objective, learner)
    before = party.names[party.index - 1]
    after = party.names[(party.index + 1) % len(party.names)]
    unreported = np.zeros(task.objective.outputs)
    for number, scope in party.rounds():
        if party.leads:
            handover = Handover(monitor.opening())
        else:
            handover = await scope.receive(before, "state", Handover)
        handover, tally = _take_turn(scope, task, learner, handover, number)
        if party.others:
            about = "the model, after a pass" if handover.state else "a refusal by a guard"
            scope.send([after], "state", handover, about)
            if party.leads:
                handover = await scope.receive(before, "state", Handover)

        end = _round_end(monitor, handover) if party.leads else None
        end = await scope.announce(
            "call", RoundEnd, end, "the round's end, at times with the model"
        )
        unreported += tally * end.complete
        if end.measure is not None:
            end = await _measure(scope, task, monitor, end, unreported, handover.refused_by)
            unreported[:] = 0
        if end.complete:
            party.report(Progress(number, end.objective, end.gap_bound))
        if end.fit is not None:
            return end.fit
    raise AssertionError("the rounds have no end")


def _take_turn(
    scope: Scope, task: Task, learner: OnlineLearner, handover: Handover, number: int
) -> tuple[Handover, Floats]:
    """Return the model after a pass over this party's rows, and the tally for the gap bound."""
    if (state := handover.state) is None:
        return handover, np.zeros(task.objective.outputs)

    party = scope.party

    @cache
    def turn() -> Turn:
        seed = (task.study.seed, number, party.index)
        return learner.turn(state, task.rows, seed, weighed=party.gate.withholds)

    passed = scope.release(
        "turn", LearnerState, lambda: task.weighted(turn().state, turn().row_weights)
    )
    tally = scope.record("tally", np.ndarray, lambda: turn().tally)
    return Handover(passed, () if passed else (party.name,)), tally


def _round_end(monitor: ConvergenceMonitor, handover: Handover) -> RoundEnd:
    measure = monitor.end_round(handover.state)
    if monitor.rounds == 0:
        fit = Fit(weights=None, rounds=0, stopped="guard", refused_by=handover.refused_by)
        return RoundEnd(False, fit=fit)
    return RoundEnd(handover.state is not None, measure)


async def _measure(
    scope: Scope,
    task: Task,
    monitor: ConvergenceMonitor,
    end: RoundEnd,
    tally: Floats,
    refused_by: tuple[str, ...],
) -> RoundEnd:
    def answer() -> Release[Floats]:
        assert end.measure is not None
        losses = total_loss(task.objective, task.rows, monitor.learner.weights(end.measure))
        return LossTotals(np.concatenate([losses, tally]))

    total, _ = await gather(scope, "loss", answer, "the loss, and a tally of the updates")
    measured = None
    if total is not None:
        losses, tallies = np.split(total, 2)
        stopped = monitor.judge(losses / task.total_rows, tallies)
        weights, objective, gap_bound = monitor.result(stopped)
        fit = stopped and Fit(
            weights=weights,
            rounds=monitor.rounds,
            stopped=stopped,
            objective=objective,
            gap_bound=gap_bound,
            refused_by=refused_by,
        )
        measured = RoundEnd(end.complete, None, fit, objective, gap_bound)
    return await scope.announce(
        "measured", RoundEnd, measured, "the objective; at the end, the model"
    )
