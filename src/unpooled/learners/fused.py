"""Scores, losses and gradient in one compiled pass, while the rows are still in the cache.

These are the losses of `losses.py` over again, for speed; a test holds the two equal.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from unpooled.arrays import Floats
from unpooled.learners import losses
from unpooled.learners.compiled import LOOP, add, dot, fetch, is_dense

HINGE, TUBE, SQUARED, LOGISTIC, MULTINOMIAL = range(5)

BATCH = 16  # rows whose scores are found together, so that one need not wait for the last
_EXACT, _SMOOTH, _TANGENT = range(3)


class Job(NamedTuple):
    kind: int
    corner: float  # the hinge's margin, or the tube's epsilon
    weights: Floats
    widths: Floats


def job_of(loss: losses.Loss, weights: Floats, widths: Floats) -> Job | None:
    """None for a loss that has no compiled form."""
    kinds = {
        losses.Hinge: HINGE,
        losses.EpsilonInsensitive: TUBE,
        losses.Squared: SQUARED,
        losses.Logistic: LOGISTIC,
        losses.Multinomial: MULTINOMIAL,
    }
    if type(loss) not in kinds:
        return None
    corner = getattr(loss, "margin", getattr(loss, "epsilon", 0.0))
    return Job(kinds[type(loss)], float(corner), np.array(weights, order="C"), np.array(widths))


@njit(inline="always")
def _ramp(excess: float, width: float) -> tuple[float, float, float, float]:
    share = min(max(excess / width + 0.5, 0.0), 1.0)
    tangent = share * excess
    return max(excess, 0.0), tangent + 0.5 * width * share * (1.0 - share), tangent, share


@njit(inline="always")
def _terms(
    job: Job, score: float, target: float, width: float
) -> tuple[float, float, float, float]:
    if job.kind == HINGE:
        exact, smooth, tangent, share = _ramp(job.corner - target * score, width)
        return exact, smooth, tangent, -target * share
    if job.kind == TUBE:
        over = _ramp(score - target - job.corner, width)
        under = _ramp(target - score - job.corner, width)
        return over[0] + under[0], over[1] + under[1], over[2] + under[2], over[3] - under[3]
    value = 0.5 * (score - target) ** 2
    return value, value, value, score - target


@njit(inline="always")
def _logistic(scores: Floats, targets: Floats, costs: Floats) -> float:
    """Turn scores into slopes, and give the loss. Rows that weigh the same share one logarithm."""
    total = grown = 0.0  # the product of each 1 + decay, less 1, which keeps a tiny loss exact
    for i in range(len(scores)):
        margin = targets[i] * scores[i]
        decay, cost = math.exp(-abs(margin)), costs[i] if len(costs) else 1.0
        if len(costs):
            total += cost * math.log1p(decay)
        else:
            grown += decay + grown * decay
        total -= cost * min(margin, 0.0)
        scores[i] = -cost * targets[i] * (decay if margin > 0 else 1.0) / (1.0 + decay)
    return total + math.log1p(grown)


@njit(inline="always")
def _multinomial(scores: Floats, targets: Floats, cost: float) -> float:
    """The same for one row, whose scores are those of each class."""
    top, total, own = -math.inf, 0.0, 0.0
    for k in range(len(scores)):
        top = max(top, scores[k])
    for k in range(len(scores)):
        own += (scores[k] - top) * (targets[k] > 0)
        scores[k] = math.exp(scores[k] - top)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] = cost * (scores[k] / total - (targets[k] > 0))
    return cost * (math.log(total) - own)


@njit(cache=True, **LOOP)
def add_blocks(
    table: Any,
    labels: tuple[Floats, Floats],
    job: Job,
    blocks: tuple[int, int, int],
    out: tuple[Floats, Floats, Floats],
    batch: Floats,
) -> None:
    """For the blocks from one number to another, of so many rows each, add up their own sums.

    `labels` is the targets and the costs; `out` is each block's losses and gradient, and each row's
    slopes. Costs, gradients and slopes may be empty.
    """
    (targets, costs), (first, last, step), (totals, gradients, slopes) = labels, blocks, out
    lines, rows = targets.shape
    for block in range(first, last):
        end = min(block * step + step, rows)
        for start in range(block * step, end, BATCH):
            count = min(BATCH, end - start)
            for k in range(lines):
                weights = job.weights[k]
                for i in range(count):
                    if k == 0 and is_dense(table) and start + i + BATCH < rows:
                        fetch(table, start + i + BATCH)
                    batch[k, i] = dot(table, start + i, weights) + weights[-1]
            if job.kind == MULTINOMIAL:
                for i in range(count):
                    cost = costs[0, start + i] if costs.size else 1.0
                    totals[block, _EXACT, 0] += _multinomial(
                        batch[:, i], targets[:, start + i], cost
                    )
            elif job.kind == LOGISTIC:
                own = slice(start, start + count)
                totals[block, _EXACT, 0] += _logistic(
                    batch[0, :count], targets[0, own], costs[0, own]
                )
            else:
                for k in range(lines):
                    exact = smooth = tangent = 0.0
                    line = k if len(costs) > 1 else 0
                    for i in range(count):
                        terms = _terms(job, batch[k, i], targets[k, start + i], job.widths[k])
                        cost = costs[line, start + i] if costs.size else 1.0
                        exact += cost * terms[0]
                        smooth += cost * terms[1]
                        tangent += cost * terms[2]
                        batch[k, i] = cost * terms[3]
                    totals[block, _EXACT, k] += exact
                    totals[block, _SMOOTH, k] += smooth
                    totals[block, _TANGENT, k] += tangent
            for k in range(lines if gradients.size else 0):
                gradient, constant = gradients[block, k], 0.0
                for i in range(count):
                    if batch[k, i] != 0:
                        add(table, start + i, batch[k, i], gradient)
                        constant += batch[k, i]
                gradient[-1] += constant
                for i in range(count if slopes.size else 0):
                    slopes[k, start + i] = batch[k, i]
        if job.kind >= LOGISTIC:
            totals[block, _SMOOTH, 0] = totals[block, _TANGENT, 0] = totals[block, _EXACT, 0]
