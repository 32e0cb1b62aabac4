"""Accelerated gradient steps, for gradients too noisy for L-BFGS.

Nesterov's momentum, restarted when it leads uphill (O'Donoghue and Candès, 2015), with a rate that
follows the curvature along the last step (Malitsky and Mishchenko, 2020). Both heed only what
stands clear of the noise. Without them a rare outcome, whose loss is steep at the start and flat
near the optimum, carries the weights far past it. The number of steps is fixed in advance.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.linear.gradient_steps import proximal_step, stable_rate, typical_length
from unpooled.models.linear.objective import FeatureStatistics, Objective

_MOMENTUM = 0.9
_GROWTH = 1.25  # of the rate, in one step
_CLEAR = 3.0  # standard deviations of the noise
_DRIFT = 2.5  # how far the noise of all the steps may move a score, in score scales


class Momentum:
    def __init__(
        self,
        objective: Objective,
        statistics: FeatureStatistics,
        steps: int,
        *,
        noise: float,
        narrowing: float,
        heaviest_class: float,
    ) -> None:
        """Choose the range of learning rates that the noise allows.

        `noise` is the standard deviation of each entry of a mean gradient. The smoothing of corners
        narrows by the factor `narrowing` over the first half of the steps.

        The smoothing of corners narrows by the factor `narrowing` over the first half of the steps.
        """
        self._objective, self._steps, self._noise = objective, steps, noise
        self._scale, self._narrowing = statistics.score_scale, narrowing
        drift = noise * typical_length(objective, statistics) * np.sqrt(steps) / (1 - _MOMENTUM)
        self._fastest = float(_DRIFT * statistics.score_scale / drift)
        self._slowest = min(stable_rate(objective, statistics) / 2 / heaviest_class, self._fastest)
        self._rate = min(stable_rate(objective, statistics) / 2, self._fastest)
        self.proposal = np.zeros((objective.outputs, len(statistics.mean) + 1))
        self._point, self._late_sum = self.proposal, np.zeros_like(self.proposal)
        self._last: tuple[Floats, Floats] | None = None
        self._taken = self._since_restart = 0

    @property
    def widths(self) -> Floats:
        progress = min(2 * self._taken / self._steps, 1.0)
        return np.full(self._objective.problems, self._scale / self._narrowing**progress)

    def observe(self, weights: Floats, gradient: Floats) -> None:
        if self._last is not None:
            self._adapt_rate(weights - self._last[0], gradient - self._last[1])
        self._last = weights, gradient
        point = proximal_step(self._objective, weights - self._rate * gradient, self._rate)
        coasted = weights - self._point
        climb = np.vdot(weights - point, coasted) / self._rate
        uphill = climb > _CLEAR * self._noise * np.linalg.norm(coasted)
        self._since_restart = 0 if uphill else self._since_restart + 1
        momentum = min(self._since_restart / (self._since_restart + 3), _MOMENTUM)
        self._point, self.proposal = point, point + momentum * (point - self._point)
        self._taken += 1
        if self._taken > self._steps // 2:
            self._late_sum += point

    @property
    def result(self) -> Floats:
        """The mean over the second half of the steps, in which much of the noise cancels."""
        return self._late_sum / (self._steps - self._steps // 2)

    def _adapt_rate(self, step: Floats, change: Floats) -> None:
        """Adapt the learning rate to the `change` that `step` made in the gradient."""
        # The squared length of the difference of two noises: its mean and two standard deviations.
        by_chance = 2 * self._noise**2 * (change.size + 2 * np.sqrt(2 * change.size))
        rate = self._rate * _GROWTH
        if (excess := np.vdot(change, change) - by_chance) > 0:
            rate = min(rate, float(np.linalg.norm(step) / np.sqrt(excess)) / 2)
        self._rate = min(max(rate, self._slowest), self._fastest)
