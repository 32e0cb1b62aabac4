"""Summed gradients under differential privacy.

Who sends what: for a number of rounds fixed in advance, the first party proposes weights, and every
party answers in a masked sum with its rows' clipped gradients plus noise. No loss is sent, and
nothing that the rows show can end the run early.

Who learns what: every party learns the weights and the noisy sums.

Assumes: each party adds the full noise itself, so its guarantee holds whatever the others do.
"""

from functools import partial

import numpy as np

from unpooled.arrays import Floats
from unpooled.learners.momentum import Momentum, clip_length
from unpooled.learners.objective import Objective
from unpooled.learners.rows import Rows
from unpooled.listener import Progress
from unpooled.privacy.clipping import BOUND, ClippedRows
from unpooled.privacy.gate import Budget, Release
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.noisy_agree import joint_noise
from unpooled.protocols.party import Party
from unpooled.protocols.summed import Proposal, Step
from unpooled.protocols.task import Fit, Task


async def noisy_gradients(party: Party, task: Task, budget: Budget) -> Fit:
    objective, steps = task.objective, task.study.max_rounds
    clip = clip_length(objective, task.shape) * task.heaviest_class
    cost = budget.cost(BOUND, steps)
    unit = clip / BOUND / task.total_rows
    momentum = Momentum(objective, task.shape, steps, joint_noise(party, cost) * unit)

    def answer(proposal: Proposal) -> Release[Floats]:
        work = partial(_clipped_sum, objective, proposal, clip)
        return Release("weighted", task.rows.crew.total(task.rows, work, 1).ravel(), cost=cost)

    party.link.round += 1
    step = Step(proposal=Proposal(momentum.proposal, momentum.widths))
    step = await party.announce("start", Step, step, "the starting weights")
    for number in range(1, steps + 1):
        assert step.proposal is not None
        party.link.round += number > 1
        about = "the clipped gradient with noise"
        total, _ = await gather(party, "gradient", partial(answer, step.proposal), about)
        if total is not None:
            weights = step.proposal.weights
            momentum.observe(weights, unit * total.reshape(weights.shape))
            if number < steps:
                step = Step(total, proposal=Proposal(momentum.proposal, momentum.widths))
            else:
                step = Step(
                    total, fit=Fit(weights=momentum.result, rounds=steps, stopped="max_rounds")
                )
        about = "the noisy gradient added over all parties, and the next weights"
        step = await party.announce("step", Step, step, about)
        party.report(Progress(number))
    assert step.fit is not None
    return step.fit


def _clipped_sum(objective: Objective, proposal: Proposal, clip: float, rows: Rows) -> Floats:
    """Whole numbers, so that sums over any pieces of a table add up exactly."""
    if "clipped" not in rows.memo:
        rows.memo["clipped"] = ClippedRows(rows.features, float(objective.has_intercept))
    clipped: ClippedRows = rows.memo["clipped"]
    with np.errstate(all="ignore"):
        slopes = objective.terms(rows, proposal.weights, proposal.widths).slopes
    return clipped.sum(slopes, clip)
