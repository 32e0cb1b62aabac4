"""Plain gradient steps, whose size follows from the agreed statistics alone."""

from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.models.linear.objective import FeatureStatistics, Objective
from unpooled.models.linear.sums import summarise

FEDAVG_ROUNDS = 100
_BATCHES = 10


def typical_length(objective: Objective, statistics: FeatureStatistics) -> float:
    """Return the root mean square length of an encoded row, its constant included."""
    return float(
        np.sqrt(np.sum(statistics.variance + statistics.mean**2) + objective.has_intercept)
    )


def stable_rate(objective: Objective, statistics: FeatureStatistics) -> float:
    """Return a step size that cannot diverge, even if all columns are alike."""
    loss = objective.loss
    curvature = 1 / statistics.score_scale if loss.kinked else loss.most_curvature
    return 2 / (curvature * typical_length(objective, statistics) ** 2)


def proximal_step(objective: Objective, moved: Floats, rate: float) -> Floats:
    """Apply the penalty to weights that have just followed the loss downhill."""
    moved[:, -1] = (moved[:, -1] - rate * objective.nu) * objective.has_intercept
    if objective.lasso:
        moved = np.sign(moved) * np.maximum(np.abs(moved) - rate * objective.lassos(moved), 0.0)
    return moved / (1 + rate * objective.ridges(moved))


def fedavg(
    objective: Objective,
    statistics: FeatureStatistics,
    parts: Sequence[Rows],
    rate: float,
    seed: int,
) -> Floats:
    """Train by federated averaging (McMahan and others, 2017).

    In each round every party makes a pass of minibatch steps, and the models are averaged by size.
    """
    random = np.random.default_rng(seed)
    batches = [
        [
            part.take(rows)
            for rows in np.array_split(random.permutation(len(part)), _BATCHES)
            if len(rows)
        ]
        for part in parts
    ]
    weights = np.zeros((objective.outputs, len(statistics.mean) + 1))
    widths = np.full(objective.problems, 1e-3 * statistics.score_scale)
    for number in range(FEDAVG_ROUNDS):
        step = rate * stable_rate(objective, statistics) * (1 - number / FEDAVG_ROUNDS)
        models = []
        for party_batches in batches:
            local = weights
            for place in random.permutation(len(party_batches)):
                gradient = summarise(objective, party_batches[place], local, widths)[0].gradient
                local = proximal_step(
                    objective, local - step * gradient / len(party_batches[place]), step
                )
            models.append(local)
        weights = np.average(models, axis=0, weights=[len(part) for part in parts])
    return weights
