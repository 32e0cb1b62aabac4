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
from unpooled.learners.online import Baton, OnlineLearner, Turn
from unpooled.learners.referee import Referee
from unpooled.learners.sums import total_loss
from unpooled.listener import Progress
from unpooled.privacy.gate import Release
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.protocols.task import Fit, Task


class Handover(msgspec.Struct, frozen=True):
    baton: Baton | None
    refused_by: tuple[str, ...] = ()  # with no baton: whose guard ended the round


class Call(msgspec.Struct, frozen=True):
    """The first party's word at the end of a round."""

    complete: bool  # whether every party took its turn
    measure: Baton | None = None  # a model whose loss is to be added up
    fit: Fit | None = None
    objective: float | None = None
    gap_bound: float | None = None


async def relay(party: Party, task: Task) -> Fit:
    learner = OnlineLearner(task.study, task.objective.lines, len(task.shape.mean))
    referee = Referee(task.study, task.objective, learner)
    before = party.names[party.index - 1]
    after = party.names[(party.index + 1) % len(party.names)]
    unreported = np.zeros(task.objective.lines)
    for number in range(1, task.study.max_rounds + 1):
        party.link.round += 1
        if party.leads:
            handover = Handover(referee.opening())
        else:
            handover = await party.link.receive(before, "baton", Handover)
        handover, tally = _take_turn(party, task, learner, handover, number)
        if party.others:
            about = "the model, after a pass" if handover.baton else "a refusal by a guard"
            party.link.send([after], "baton", handover, about)
            if party.leads:
                handover = await party.link.receive(before, "baton", Handover)

        call = _call(referee, handover) if party.leads else None
        call = await party.announce("call", Call, call, "the round's end, at times with the model")
        unreported += tally * call.complete
        if call.measure is not None:
            call = await _measure(party, task, referee, call, unreported, handover.refused_by)
            unreported[:] = 0
        if call.complete:
            party.report(Progress(number, call.objective, call.gap_bound))
        if call.fit is not None:
            return call.fit
    raise AssertionError("the last round always ends with a fit")


def _take_turn(
    party: Party, task: Task, learner: OnlineLearner, handover: Handover, number: int
) -> tuple[Handover, Floats]:
    """The model after a pass over this party's rows, and the pass's tally for the gap bound."""
    if (baton := handover.baton) is None:
        return handover, np.zeros(task.objective.lines)

    @cache
    def turn() -> Turn:
        seed = (task.study.seed, number, party.index)
        return learner.turn(baton, task.rows, seed, weighed=party.gate.withholds)

    passed = party.release("turn", Baton, lambda: task.weighted(turn().baton, turn().row_weights))
    tally = party.link.record("tally", np.ndarray, lambda: turn().tally)
    return Handover(passed, () if passed else (party.name,)), tally


def _call(referee: Referee, handover: Handover) -> Call:
    measure = referee.end_round(handover.baton)
    if referee.rounds == 0:
        fit = Fit(weights=None, rounds=0, stopped="guard", refused_by=handover.refused_by)
        return Call(False, fit=fit)
    return Call(handover.baton is not None, measure)


async def _measure(
    party: Party,
    task: Task,
    referee: Referee,
    call: Call,
    tally: Floats,
    refused_by: tuple[str, ...],
) -> Call:
    def answer() -> Release[Floats]:
        assert call.measure is not None
        losses = total_loss(task.objective, task.rows, referee.learner.weights(call.measure))
        return Release("totals", np.concatenate([losses, tally]))

    total, _ = await gather(party, "loss", answer, "the loss, and a tally of the updates")
    verdict = None
    if total is not None:
        losses, tallies = np.split(total, 2)
        stopped = referee.judge(losses / task.total_rows, tallies)
        weights, objective, gap_bound = referee.result(stopped)
        fit = stopped and Fit(
            weights=weights,
            rounds=referee.rounds,
            stopped=stopped,
            objective=objective,
            gap_bound=gap_bound,
            refused_by=refused_by,
        )
        verdict = Call(call.complete, None, fit, objective, gap_bound)
    return await party.announce("verdict", Call, verdict, "the objective; at the end, the model")
