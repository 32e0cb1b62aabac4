"""Scores, losses and gradient in one compiled pass, while the rows are still in the cache.

These are the losses of `unpooled.stats` over again, for speed; a test holds the two equal.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from unpooled.arrays import Floats
from unpooled.models.linear.compiled.row import LOOP, STEP, add, borrowed, dot, trailing_zeros
from unpooled.stats.base import Loss
from unpooled.stats.hinges import EpsilonInsensitive, Hinge
from unpooled.stats.smooth import Logistic, Multinomial, Squared

HINGE, TUBE, SQUARED, LOGISTIC, MULTINOMIAL = range(5)

_ROWS_AHEAD = 16
_EXACT, _SMOOTH, _TANGENT = range(3)


class FusedPass(NamedTuple):
    kind: int
    corner: float  # the hinge's margin, or the tube's epsilon
    weights: Floats
    widths: Floats


def job_of(loss: Loss, weights: Floats, widths: Floats) -> FusedPass | None:
    """Return the settings of a compiled pass, or None if the loss has no compiled form."""
    kinds = {
        Hinge: HINGE,
        EpsilonInsensitive: TUBE,
        Squared: SQUARED,
        Logistic: LOGISTIC,
        Multinomial: MULTINOMIAL,
    }
    if type(loss) not in kinds:
        return None
    corner = getattr(loss, "margin", getattr(loss, "epsilon", 0.0))
    return FusedPass(
        kinds[type(loss)], float(corner), np.array(weights, order="C"), np.array(widths)
    )


@njit(inline="always")
def _ramp(excess: float, width: float) -> tuple[float, float, float, float]:
    share = min(max(excess * (1 / width) + 0.5, 0.0), 1.0)
    tangent = share * excess
    return max(excess, 0.0), tangent + 0.5 * width * share * (1.0 - share), tangent, share


@njit(inline="always")
def _terms(kind: int, corner: float, score: float, target: float, width: float) -> Any:
    if kind == HINGE:
        exact, smooth, tangent, share = _ramp(corner - target * score, width)
        return exact, smooth, tangent, -target * share
    if kind == TUBE:
        over, under = _ramp(score - target - corner, width), _ramp(target - score - corner, width)
        return over[0] + under[0], over[1] + under[1], over[2] + under[2], over[3] - under[3]
    value = 0.5 * (score - target) ** 2
    return value, value, value, score - target


@njit(**STEP, fastmath={"reassoc", "contract", "nsz"})
def _separately(
    job: FusedPass, width: float, scores: Floats, labels: tuple[Floats, Floats], totals: Floats
) -> None:
    """Turn one output's scores into derivatives in place, and add its losses to `totals`."""
    targets, sample_weights = labels
    exact = smooth = tangent = 0.0
    for i in range(len(scores)):
        terms = _terms(job.kind, job.corner, scores[i], targets[i], width)
        cost = sample_weights[i] if len(sample_weights) else 1.0
        exact += cost * terms[0]
        smooth += cost * terms[1]
        tangent += cost * terms[2]
        scores[i] = cost * terms[3]
    totals[_EXACT] += exact
    totals[_SMOOTH] += smooth
    totals[_TANGENT] += tangent


@njit(inline="always")
def _logistic(scores: Floats, targets: Floats, sample_weights: Floats) -> float:
    """Turn scores into derivatives, and give the loss. Rows of equal weight share a logarithm."""
    total = grown = 0.0  # the product of each 1 + decay, less 1, which keeps a tiny loss exact
    for i in range(len(scores)):
        margin = targets[i] * scores[i]
        decay, cost = math.exp(-abs(margin)), sample_weights[i] if len(sample_weights) else 1.0
        if len(sample_weights):
            total += cost * math.log1p(decay)
        else:
            grown += decay + grown * decay
        total -= cost * min(margin, 0.0)
        scores[i] = -cost * targets[i] * (decay if margin > 0 else 1.0) / (1.0 + decay)
    return total + math.log1p(grown)


@njit(inline="always")
def _multinomial(scores: Floats, targets: Floats, cost: float) -> float:
    """Turn one row's class scores into derivatives in place, and return its loss."""
    top, total, true_score = -math.inf, 0.0, 0.0
    for k in range(len(scores)):
        top = max(top, scores[k])
    for k in range(len(scores)):
        true_score += (scores[k] - top) * (targets[k] > 0)
        scores[k] = math.exp(scores[k] - top)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] = cost * (scores[k] / total - (targets[k] > 0))
    return cost * (math.log(total) - true_score)


@njit(**STEP)
def _score(table: Any, start: int, last: int, weights: Floats, scores: Floats) -> None:
    intercept = weights[-1]
    for i in range(len(scores)):
        scores[i] = dot(table, start + i, weights, min(start + i + _ROWS_AHEAD, last)) + intercept


@njit(**STEP)
def _gather(table: Any, start: int, derivatives: Floats, gradient: Floats) -> None:
    """Add each row times its derivative to the gradient.

    A bit mask skips the rows whose derivative is 0; a branch would be mispredicted.
    """
    sloping, constant = np.uint64(0), 0.0
    for i in range(len(derivatives)):
        sloping |= np.uint64(derivatives[i] != 0) << np.uint64(i)
    while sloping:
        i = trailing_zeros(sloping)
        add(table, start + int(i), derivatives[i], gradient)
        constant += derivatives[i]
        sloping &= sloping - np.uint64(1)
    gradient[-1] += constant


@njit(cache=True, **LOOP)
def add_blocks(
    table: Any,
    labels: tuple[Floats, Floats],
    job: FusedPass,
    blocks: tuple[int, int, int],
    out: tuple[Floats, Floats, Floats],
    batch: Floats,
) -> None:
    """Sum the losses and the gradient of each block; `blocks` is (first, last, rows in each).

    `labels` is the targets and the costs; `out` is each block's losses and gradient, and each row's
    derivatives. Sample weights, gradients and derivatives may be empty. `batch` is room for the
    scores of up to 64 rows, which are found together so that one need not wait for the last.
    """
    table, labels, job, out, batch = borrowed((table, labels, job, out, batch))
    (targets, sample_weights), (first, last, step), (totals, gradients, derivatives) = (
        labels,
        blocks,
        out,
    )
    outputs, rows = targets.shape
    for block in range(first, last):
        end = min(block * step + step, rows)
        for start in range(block * step, end, batch.shape[1]):
            count = min(batch.shape[1], end - start)
            span = slice(start, start + count)
            for k in range(outputs):
                _score(table, start, rows - 1, job.weights[k], batch[k, :count])
            if job.kind == MULTINOMIAL:
                for i in range(count):
                    cost = sample_weights[0, start + i] if sample_weights.size else 1.0
                    loss = _multinomial(batch[:, i], targets[:, start + i], cost)
                    totals[block, _EXACT, 0] += loss
            elif job.kind == LOGISTIC:
                loss = _logistic(batch[0, :count], targets[0, span], sample_weights[0, span])
                totals[block, _EXACT, 0] += loss
            else:
                for k in range(outputs):
                    labelled = (
                        targets[k, span],
                        sample_weights[k if len(sample_weights) > 1 else 0, span],
                    )
                    _separately(job, job.widths[k], batch[k, :count], labelled, totals[block, :, k])
            for k in range(outputs if gradients.size else 0):
                _gather(table, start, batch[k, :count], gradients[block, k])
                for i in range(count if derivatives.size else 0):
                    derivatives[k, start + i] = batch[k, i]
        if job.kind >= LOGISTIC:
            totals[block, _SMOOTH, 0] = totals[block, _TANGENT, 0] = totals[block, _EXACT, 0]
