"""Summed gradients under differential privacy.

Who sends what: for a number of rounds fixed in advance, the first party proposes weights, and every
party answers in a masked sum with its rows' clipped gradients plus noise. No loss is sent, and
nothing that the rows show can end the run early.

Who learns what: every party learns the weights and the noisy sums.

Assumes: each party adds the full noise itself, so its guarantee holds whatever the others do.

To clip a gradient is to weigh a row by its label: the few who have a rare outcome would count for
less than the rest, and bend the model. So a long row is first given a smaller weight by its
features alone (as in Mallows's robust regression), and the clip leaves room for the loss's
derivative. Both limits widen as the noise falls, so that the model tends to the pooled one.
"""

import itertools
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.listener import Progress
from unpooled.models.linear.gradient_steps import typical_length
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit, Task
from unpooled.models.penalised.momentum import Momentum
from unpooled.models.penalised.summed_gradients import Proposal, Step
from unpooled.privacy.dp.clipping import BOUND, ClippedRows
from unpooled.privacy.releases import Budget, Release, WeightedSum
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.stats.smooth import Squared

_TOLERABLE_NOISE = 0.004  # of a run's mean gradient, as a share of the clip; less widens the limits


class _Limits(NamedTuple):
    """The clipping limits. They follow from public figures alone, so all parties agree on them."""

    widening: float
    row: float  # a longer row is given less weight
    gradient: float  # no row's gradient is longer


async def noisy_gradients(party: Party[LinearStudy], task: Task, budget: Budget) -> Fit:
    objective, steps = task.objective, task.study.max_rounds
    if not task.study.standardize and budget.repeats == 1:
        party.listener.warn(
            "Under noise, --no-standardize leaves the model far from the pooled one at any "
            "epsilon, unless the numbers lie around 0 with a spread near 1. If not, leave it out."
        )
    cost = budget.cost(BOUND, steps)
    limits = _limits(task, party.joint_noise(cost) / BOUND / task.total_rows)
    unit = limits.gradient / BOUND / task.total_rows
    momentum = Momentum(
        objective,
        task.statistics,
        steps,
        noise=party.joint_noise(cost) * unit,
        narrowing=limits.widening,
        heaviest_class=task.heaviest_class,
    )

    def answer(proposal: Proposal) -> Release[Floats]:
        work = partial(_clipped_sum, objective, proposal, limits)
        return WeightedSum(task.rows.executor.total(task.rows, work, 1).ravel(), cost=cost)

    step = Step(proposal=Proposal(momentum.proposal, momentum.widths))
    for number, scope in itertools.islice(party.rounds(), steps):
        if number == 1:
            step = await scope.announce("start", Step, step, "the starting weights")
        assert step.proposal is not None
        about = "the clipped gradient with noise"
        total, _ = await gather(scope, "gradient", partial(answer, step.proposal), about)
        if total is not None:
            weights = step.proposal.weights
            momentum.observe(weights, unit * total.reshape(weights.shape))
            if number < steps:
                step = Step(total, proposal=Proposal(momentum.proposal, momentum.widths))
            else:
                fit = Fit(weights=momentum.result, rounds=steps, stopped="max_rounds")
                step = Step(total, fit=fit)
        about = "the noisy gradient added over all parties, and the next weights"
        step = await scope.announce("step", Step, step, about)
        party.report(Progress(number))
    assert step.fit is not None
    return step.fit


def _limits(task: Task, noise: float) -> _Limits:
    """Choose the clipping limits that balance noise against bias.

    `noise` is that of one entry of one step's mean gradient, as a share of the clip.
    """
    objective, statistics = task.objective, task.statistics
    entries = objective.outputs * (len(statistics.mean) + 1)
    overall = noise * task.heaviest_class * math.sqrt(entries / task.study.max_rounds)
    # The noise grows with a limit, and its bias falls about as the square: a cube root evens them.
    widening = max(math.cbrt(_TOLERABLE_NOISE / overall), 1.0)
    if isinstance(objective.loss, Squared):  # its derivative, the residual, has no bound
        derivative = widening * statistics.score_scale
    else:
        steepest = math.sqrt(2 if objective.loss.ties_outputs else objective.outputs)
        derivative = min(widening, steepest)
    row = widening * typical_length(objective, statistics)
    return _Limits(widening, row, row * derivative * task.heaviest_class)


def _clipped_sum(objective: Objective, proposal: Proposal, limits: _Limits, rows: Rows) -> Floats:
    """Sum the rows' clipped gradients as whole numbers, so that partial sums add up exactly."""
    if "clipped" not in rows.memo:
        rows.memo["clipped"] = ClippedRows(rows.features, float(objective.has_intercept))
    clipped: ClippedRows = rows.memo["clipped"]
    with np.errstate(all="ignore"):
        derivatives = objective.terms(rows, proposal.weights, proposal.widths).derivatives
        derivatives = derivatives * clipped.shrinkage(limits.row)
    return clipped.sum(derivatives, limits.gradient)
