"""Gradient steps with momentum, for gradients too noisy to tell anything about curvature.

Every setting comes from public figures, and the number of steps is fixed in advance.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.learners.descent import Shape
from unpooled.learners.losses import Squared
from unpooled.learners.objective import Objective

_MOMENTUM = 0.9


def typical_length(objective: Objective, shape: Shape) -> float:
    """The root mean square length of an encoded row, its constant included."""
    return float(np.sqrt(np.sum(shape.variance + shape.mean**2) + objective.has_intercept))


def clip_length(objective: Objective, shape: Shape) -> float:
    """The length of a typical row's gradient when the row is badly predicted."""
    slope = shape.score_scale if isinstance(objective.loss, Squared) else 1.0
    return slope * typical_length(objective, shape)


def stable_rate(objective: Objective, shape: Shape) -> float:
    """A length of step that cannot diverge, even if all columns are alike."""
    if objective.loss.kinked:
        bend = 1 / shape.score_scale
    else:
        bend = 1.0 if isinstance(objective.loss, Squared) else 0.25
    return 2 / (bend * typical_length(objective, shape) ** 2)


def proximal_step(objective: Objective, moved: Floats, rate: float) -> Floats:
    """Apply the penalty to weights that have just followed the loss downhill."""
    moved[:, -1] = (moved[:, -1] - rate * objective.nu) * objective.has_intercept
    if objective.lasso:
        moved = np.sign(moved) * np.maximum(np.abs(moved) - rate * objective.lassos(moved), 0.0)
    return moved / (1 + rate * objective.ridges(moved))


class Momentum:
    def __init__(self, objective: Objective, shape: Shape, steps: int, noise: float) -> None:
        """`noise` is the standard deviation of each entry of a mean gradient."""
        self._objective, self._steps, self._taken = objective, steps, 0
        self.proposal = np.zeros((objective.lines, len(shape.mean) + 1))
        self.widths = np.full(objective.problems, shape.score_scale)
        self._previous, self._late_sum = self.proposal, np.zeros_like(self.proposal)
        # Slow enough, too, that the noise of all the steps cannot swamp the scores.
        swamping = noise * typical_length(objective, shape) * np.sqrt(steps) / (1 - _MOMENTUM)
        self._rate = min(stable_rate(objective, shape), float(2 * shape.score_scale / swamping))

    def observe(self, weights: Floats, gradient: Floats) -> None:
        moved = weights - self._rate * gradient + _MOMENTUM * (weights - self._previous)
        self._previous, self.proposal = weights, proximal_step(self._objective, moved, self._rate)
        self._taken += 1
        if self._taken > self._steps // 2:
            self._late_sum += self.proposal

    @property
    def result(self) -> Floats:
        """The mean over the second half of the steps, in which much of the noise cancels."""
        return self._late_sum / (self._steps - self._steps // 2)
