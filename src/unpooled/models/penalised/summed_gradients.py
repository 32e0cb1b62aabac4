"""Summed gradients.

Who sends what: in each round the first party proposes weights, and every party answers with its
loss and gradient in a masked sum. The first party takes a quasi-Newton step and tells everyone the
sum together with its next proposal, or with the final model.

Who learns what: every party learns each round's weights and the loss and gradient over all rows.
(The proposals are a known function of those sums, so keeping the sums back would hide nothing.)
No Hessian travels. The result does not depend on how the rows are divided.

Assumes: parties follow the protocol. A gradient is a weighted sum of rows, and enough of them can
give a row away; that is for each party's gate to prevent.
"""

from functools import partial

import msgspec

from unpooled.arrays import Floats
from unpooled.listener import Progress
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.sums import summarise
from unpooled.models.linear.task import Fit, Task, places_of
from unpooled.models.penalised.lbfgs import Descents
from unpooled.privacy.releases import Release
from unpooled.protocols.masked_sum import Gathered, gather
from unpooled.protocols.party import Party
from unpooled.study.base import USUAL_TOL


class Proposal(msgspec.Struct, frozen=True):
    weights: Floats
    widths: Floats  # of the smoothing, one for each problem


class Step(msgspec.Struct, frozen=True):
    """What the first party announces between rounds."""

    total: Floats | None = None  # of the round just ended
    objective: float | None = None
    gap_bound: float | None = None
    proposal: Proposal | None = None
    fit: Fit | None = None


async def summed_gradients(party: Party[LinearStudy], task: Task) -> Fit:
    descents = Descents(task.objective, task.statistics, task.study.tol) if party.leads else None
    first = Step(proposal=Proposal(descents.proposal, descents.widths)) if descents else None
    first_gradient = None
    for number, scope in party.rounds():
        if number == 1:
            step = await scope.announce("start", Step, first, "the starting weights")
        assert step.proposal is not None
        answer = partial(_answer, task, step.proposal, party.gate.withholds)
        gathered = await gather(scope, "gradient", answer, "the loss and its gradient")
        decided = _decide(descents, task, step.proposal, gathered, number) if descents else None
        about = "the loss and gradient added over all parties, and the next weights"
        step = await scope.announce("step", Step, decided, about)
        if step.total is not None:
            party.report(Progress(number, step.objective, step.gap_bound))
            if number == 1:
                first_gradient = task.objective.unflatten(step.total).gradient
        if step.fit is not None:
            return msgspec.structs.replace(step.fit, first_gradient=first_gradient)
    raise AssertionError("the rounds have no end")


def _answer(task: Task, proposal: Proposal, guarded: bool) -> Release[Floats]:
    weights, widths = proposal.weights, proposal.widths
    summary, row_weights = summarise(
        task.objective, task.rows, weights, widths, derivatives=guarded
    )
    return task.weighted(summary.flatten(), row_weights)


def _decide(
    descents: Descents, task: Task, proposal: Proposal, gathered: Gathered, rounds: int
) -> Step:
    total, refused_by = gathered
    if total is not None:
        descents.observe(proposal.weights, task.objective.unflatten(total / task.total_rows))
        if not descents.converged and rounds < task.study.max_rounds:
            following = Proposal(descents.proposal, descents.widths)
            return Step(total, descents.value, descents.gap_bound, proposal=following)
    elif rounds == 1:
        return Step(fit=Fit(weights=None, rounds=0, stopped="guard", refused_by=refused_by))
    settled = descents.conclude(task.study.tol or USUAL_TOL)
    converged = settled and task.study.tol > 0
    fit = Fit(
        weights=descents.best,
        rounds=rounds - (total is None),
        stopped="converged" if converged else "guard" if refused_by else "max_rounds",
        objective=descents.value,
        gap_bound=descents.gap_bound,
        refused_by=refused_by,
        settled=settled,
        diverging=places_of(descents.diverging) if settled else (),
        collinear=() if settled else places_of(descents.collinear),
    )
    return Step(total, fit.objective, fit.gap_bound, fit=fit)
