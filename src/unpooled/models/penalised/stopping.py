"""When a smooth objective has converged, and which weights the rows do not pin down.

A quasi-Newton method knows the curvature only along the steps that it has taken. Where columns are
nearly collinear, a tiny gradient can hide a long valley that no step has followed yet. So what the
method expects to gain is not enough: the gradient must be too small to hide such a valley.

All of this follows from the weights and summed gradients, which every party sees.
"""

from collections import deque

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.history import memory_length
from unpooled.models.linear.objective import Objective
from unpooled.models.penalised.curvature import Geometry
from unpooled.stats.links import IDENTITY

_FLATTEST = 1e-16  # a valley's curvature, beside that of uncorrelated columns
_RESOLVED = 1e-13  # a flatter one is near the limit of floating point
_ILL_CONDITIONED = 1e-6
_EPSILON = 2.0**-52
_FINEST_TOL = 1e-6  # beyond it, the gradient would have to be smaller than its rounding


class StoppingRule:
    def __init__(self, objective: Objective, geometry: Geometry) -> None:
        self._objective, self._geometry = objective, geometry
        self._spreads = np.sqrt(geometry.variance[:, :-1])
        self._ridge = objective.ridge / max(float(geometry.variance.max()), 1.0)
        self._separable = objective.loss.link is not IDENTITY and not objective.ridge
        self._first_value = 0.0
        self._value = self._promise = self._steepness = self._lasso_gap = np.inf
        self._record, self._stalled = np.inf, 0  # the rounds since the steepness last halved
        self._calm = deque([np.inf, np.inf], maxlen=2)  # the last promises, as shares
        self._flattest, self._valley = 1.0, np.zeros(geometry.mean.shape)
        self._path: deque[tuple[float, Floats]] = deque(maxlen=memory_length(geometry.mean.size))

    def learn(self, step: Floats, change: Floats) -> None:
        """Take in how the gradient changed over a step."""
        bent, usual = float(step @ change), self._geometry.along(step)
        if 0 < bent < self._flattest * usual:
            self._flattest, self._valley = bent / usual, step.reshape(self._valley.shape)

    def observe(self, weights: Floats, value: float, gradient: Floats, promise: float) -> None:
        """Take in the point that the next step starts from, and the fall that it promises."""
        self._first_value = self._first_value or value
        self._value, self._promise = value, promise
        self._calm.append(promise / self._size if promise else 0.0)
        if self._objective.lasso:  # the shortest subgradient
            lassos, signs = self._objective.lassos(weights).ravel(), np.sign(weights).ravel()
            gradient = gradient + np.where(signs, signs * lassos, -gradient.clip(-lassos, lassos))
            # No weights that do better can be longer than the value over the lasso.
            self._lasso_gap = 2 * value * float(np.abs(gradient).max()) / self._objective.lasso
        self._steepness = float(gradient @ self._geometry.solve(1.0, gradient)) / 2
        if self._flattest > _RESOLVED:  # large weights leave their rounding in the gradient
            rounding = _EPSILON**2 * float(np.sum(self._geometry.variance * weights**2))
            self._steepness = max(self._steepness - min(rounding, 1e-20 * self._first_value), 0.0)
        if self._steepness < self._record / 2:
            self._record, self._stalled = self._steepness, 0
        else:
            self._stalled += 1
        if self._separable and not (self._path and self._path[-1][1] is weights):
            self._path.append((value, weights))

    def converged(self, tol: float) -> bool:
        """Whether the weights, and so not only the objective, are within tol."""
        calm = max(self._calm) <= max(0.01 * min(tol, 1.0) ** 2, 1e-16)
        return calm and self._hides_at_most(tol, self._worst)

    def close(self, tol: float) -> bool:
        """Whether the objective is within tol, for a run that can take no more rounds."""
        suspected = min(self._flattest, 100 * self._flattest**2) if self._stalled < 2 else 0.0
        small = self._promise <= 0.01 * tol * self._size
        return small and self._hides_at_most(tol, max(suspected, self._worst))

    def collinear(self) -> Flags:
        """Flag the columns of the flattest valley that a step has followed, if it is very flat."""
        parts = (np.abs(self._valley[:, :-1]) * self._spreads).max(axis=0)
        return np.asarray((parts > 0.01 * parts.max()) & (self._flattest < _ILL_CONDITIONED))

    def diverging(self) -> Flags:
        """Flag the columns whose weights kept growing after the objective had all but stopped."""
        window = max(1e-8 * self._size, 100 * self._promise)
        near = [point for point in self._path if point[0] - self._value <= window]
        if len(near) < 4:
            return np.zeros(self._spreads.shape[1], bool)
        marks = near[0], near[len(near) // 2], near[-1]
        first, middle, last = (np.abs(weights[:, :-1]) * self._spreads for _, weights in marks)
        growth, gains = last - first, -np.diff([value for value, _ in marks])
        steady = (growth > 0.05 * last) & (growth < 0.7 * last) & (last - middle > 0.1 * growth)
        large = growth > 0.02 * max(growth.max(), 1.0)
        # On the way into a valley of collinear columns the steps and the gains would grow instead.
        fading = gains[0] > gains[1] > self._promise
        return np.asarray((steady & large & fading).any(axis=0))

    @property
    def _size(self) -> float:
        return max(self._value, 1e-6 * self._first_value)

    @property
    def _worst(self) -> float:
        """The flattest valley to allow for. Where one is very flat, there is often a flatter."""
        return min(_FLATTEST, 1e-6 * self._flattest)

    def _hides_at_most(self, tol: float, curvature: float) -> bool:
        """Whether a valley with this curvature could fall by no more than tol."""
        hidden = min(self._steepness / (curvature + self._ridge), self._lasso_gap, self._value)
        # A separation is a valley too, but one without a floor to reach.
        return hidden <= max(tol, _FINEST_TOL) * self._size or bool(self.diverging().any())
