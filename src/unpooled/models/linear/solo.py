"""Training on one table, with nothing sent: what a party could do alone."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.models.linear.likelihood import Likelihood
from unpooled.models.linear.newton_steps import NewtonSteps
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.sums import summarise
from unpooled.models.linear.task import Task
from unpooled.models.penalised.lbfgs import Descents
from unpooled.models.relays.online import OnlineLearner
from unpooled.study.base import USUAL_TOL

_MOST_STEPS = 500


def fit_alone(task: Task, rows: Rows) -> Floats | None:
    """The weights, or None if these rows hold a single class."""
    study, objective, statistics = task.study, task.objective, task.statistics
    if study.classifies and (rows.targets == rows.targets[:, :1]).all():
        return None
    if not objective.has_optimum:
        learner = OnlineLearner(study, objective, len(statistics.mean))
        state = learner.start()
        for number in range(study.max_rounds):
            state = learner.turn(state, rows, (study.seed, number)).state
        return learner.weights(state)
    descents = Descents(objective, statistics, study.tol or USUAL_TOL)
    for _ in range(_MOST_STEPS):
        weights = descents.proposal
        summary, _ = summarise(objective, rows, weights, descents.widths)
        descents.observe(weights, objective.unflatten(summary.flatten() / len(rows)))
        if descents.converged:
            break
    return descents.best


def newton_alone(likelihood: Likelihood, objective: Objective) -> NewtonSteps:
    """Weights that the rows leave open stay as small as they can."""
    sizes = np.append(np.sqrt(np.mean(likelihood.rows.dense() ** 2, axis=0)), 1.0)
    free, ridges = (
        np.append(sizes[:-1] > 0, objective.has_intercept),
        objective.ridges(sizes[None])[0],
    )
    first, rows, dispersion = (
        likelihood.curve(None),
        len(likelihood.rows),
        objective.loss.has_dispersion,
    )
    steps = NewtonSteps(first, rows, sizes, free, np.zeros_like(free), ridges, dispersion)
    for _ in range(_MOST_STEPS):
        steps.observe(likelihood.curve(steps.proposal), 0.0)
        if steps.finished:
            break
    return steps
