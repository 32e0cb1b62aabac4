"""The optimiser behind summed gradients: told a loss and a gradient, it proposes the next weights.

Every trial costs a round, so there is no separate line search. A step that disappoints still
teaches the curvature, and the next one starts again from the last good point. The exception is a
flat stretch that ends in a wall, as when a plane separates the classes: that is searched along.

A loss with corners is smoothed, and the smoothing narrows in stages: whenever what is left to gain
on the smooth objective is small beside what the smoothing itself costs.
"""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.cutting_planes import CuttingPlanes, relative_gap
from unpooled.models.linear.objective import FeatureStatistics, LossSums, Objective
from unpooled.models.penalised.curvature import Curvature, Geometry
from unpooled.models.penalised.stopping import StoppingRule

_NARROWING = 4.0
_STAGE_DONE = 0.03
_NARROWEST = 1e-12
_FLAT = 0.9
_WILD = 1e9  # times the last value, as where a step has run up an exponential
_ROUNDING = 1e-11  # of an objective, where large weights cancel


class _Point(NamedTuple):
    weights: Floats
    value: float  # of the smooth objective
    gradient: Floats
    smoothing_cost: float


def _where_tangents_meet(near: _Point, far: _Point) -> Floats:
    step = far.weights - near.weights
    down, up = (float(point.gradient @ step.ravel()) for point in (near, far))
    share = (near.value - far.value + up) / (up - down) if up > down else 0.5
    return near.weights + float(np.clip(share, 0.01, 0.95)) * step


class Descent:
    """One problem's optimiser."""

    def __init__(self, objective: Objective, statistics: FeatureStatistics, tol: float) -> None:
        outputs = objective.outputs // objective.problems
        self.proposal = np.zeros((outputs, len(statistics.mean) + 1))
        self.proposal[:, -1] = statistics.start
        self.width = 2.0 * statistics.score_scale
        self.best, self.value = self.proposal, np.inf
        self.converged = False
        self.planes = CuttingPlanes(objective, self.proposal.size)
        self._objective, self._tol = objective, tol
        self._narrowest = _NARROWEST * self.width
        self._base: _Point | None = None
        self._flat = False  # whether the last good step found next to no curvature
        self._wall: _Point | None = None  # a point beyond the end of that flat stretch
        self._promise = np.inf  # the fall that the model of the curvature still expects
        geometry = Geometry(
            np.tile(np.append(statistics.mean, float(objective.has_intercept)), (outputs, 1)),
            np.tile(np.append(statistics.variance, 0.0), (outputs, 1)),
            objective.ridges(self.proposal),
        )
        self._curvature = Curvature(
            geometry, 2.0 / self.width if objective.loss.kinked else statistics.curvature
        )
        self.stopping = StoppingRule(objective, geometry)

    def observe(
        self, weights: Floats, exact: float, smooth: float, tangent: float, slope: Floats
    ) -> None:
        """Take in the mean loss and its gradient at `weights`, and set the next `proposal`."""
        objective = self._objective
        if exact < -_ROUNDING:
            raise ValueError(f"{type(objective.loss).__name__} is negative; a loss must not be")
        penalty = objective.penalty(weights)
        gradient = slope + objective.penalty_gradient(weights)
        point = _Point(weights, smooth + penalty, gradient.ravel(), exact - tangent)
        if exact + penalty <= self.value:
            self.best, self.value = weights, exact + penalty
        base, limit = self._judge(point)
        step, fall = self._step(base)
        if not objective.nu:  # no objective falls below zero, so a longer step must overshoot
            limit = min(limit, 2 * base.value)
        self._promise = fall / 2
        self.proposal = base.weights + (step * (limit / fall) if fall > limit else step)
        if self._wall is not None:
            self.proposal = _where_tangents_meet(base, self._wall)
        self._base = base
        if objective.loss.kinked:
            self.planes.add(tangent - float(np.vdot(slope, weights)), slope)
            self._advance_stage(base)
        else:
            value = base.value
            if value <= self.value * (1 + _ROUNDING):
                self.best, self.value = base.weights, value
            self.stopping.observe(base.weights, value, base.gradient, self._promise)
            self.converged = self._tol > 0 and self.stopping.converged(self._tol)

    def _judge(self, point: _Point) -> tuple[_Point, float]:
        """Return the point to step from, and the largest first-order fall to aim at."""
        base = self._base
        if base is None:
            return point, np.inf
        step = (point.weights - base.weights).ravel()
        aimed = self._fall(base, point.weights)
        good = point.value <= base.value - 1e-4 * aimed + 1e-15 * abs(base.value)
        if not self._objective.loss.kinked:
            if point.value > _WILD * base.value > 0:  # its curvature would only mislead
                return base, 0.1 * max(aimed, 0.0)
            self.stopping.learn(step, point.gradient - base.gradient)
            if abs(point.value - base.value) <= _ROUNDING * base.value:
                # The values are too close to compare, and the slopes are not (Hager and Zhang).
                good = float((point.gradient - base.gradient) @ step) <= 1.9 * aimed
        if self._flat and not good and aimed > 0:
            # Its curvature belongs far from here, and would shrink the next steps to a crawl.
            self._wall = point
            return base, np.inf
        self._curvature.learn(step, point.gradient - base.gradient)
        if good:
            still_falling = -float(point.gradient @ step)
            self._flat = self._objective.loss.kinked and still_falling > _FLAT * aimed > 0
            self._wall = self._wall if self._flat else None
            return point, np.inf
        self._wall = None
        # Back off to twice the minimum of the parabola through what was seen, within limits.
        share = aimed / (point.value - base.value + aimed) if aimed > 0 else 0.0
        return base, max(aimed, 0.0) * float(np.clip(share, 0.2, 0.9))

    def _fall(self, base: _Point, weights: Floats) -> float:
        """Return how far the objective would fall on the way to `weights`, were the loss linear."""
        fall = float(base.gradient @ (base.weights - weights).ravel())
        if lasso := self._objective.lasso:
            fall += lasso * float((np.abs(base.weights) - np.abs(weights))[:, :-1].sum())
        return fall

    def _step(self, base: _Point) -> tuple[Floats, float]:
        if self._objective.lasso:
            from unpooled.models.penalised.coordinate_descent import lasso_target

            lassos = self._objective.lassos(base.weights).ravel()
            hessian = self._curvature.factors()
            sweeps = max(20, min(5000, 40_000_000 // hessian[1].size))
            start = base.weights.ravel().copy()
            step = lasso_target(start, base.gradient, lassos, hessian, sweeps) - start
        else:
            step = -self._curvature.solve(base.gradient)
        step = step.reshape(base.weights.shape)
        return step, max(self._fall(base, base.weights + step), 0.0)

    def _advance_stage(self, base: _Point) -> None:
        if self._tol and self._promise <= 3 * self._tol * abs(self.value):
            self.planes.tighten(self.best, self.value)
            self.converged = self.planes.within(self.value, self._tol)
        settled = self._promise <= _STAGE_DONE * base.smoothing_cost
        if settled and len(self._curvature.pairs) > 1 and self.width > self._narrowest:
            self.width /= _NARROWING
            self._flat, self._wall = False, None
            self._base = None  # its value belongs to the old smoothing
            # From here on the extra curvature lies along few directions, which the pairs find.
            self._curvature.adapts = False


class Descents:
    """The optimisers of all problems of one objective, which share their rounds."""

    def __init__(self, objective: Objective, statistics: FeatureStatistics, tol: float) -> None:
        self._objective, self._tol = objective, tol
        self._parts = [Descent(objective, statistics, tol) for _ in range(objective.problems)]

    def observe(self, weights: Floats, mean: LossSums) -> None:
        count = len(self._parts)
        blocks = zip(np.split(weights, count), np.split(mean.gradient, count), strict=True)
        for k, (part, (block, slope)) in enumerate(zip(self._parts, blocks, strict=True)):
            if not part.converged:
                part.observe(block, mean.exact[k], mean.smooth[k], mean.tangent[k], slope)

    @property
    def proposal(self) -> Floats:
        return np.vstack([part.best if part.converged else part.proposal for part in self._parts])

    @property
    def widths(self) -> Floats:
        return np.array([part.width for part in self._parts])

    @property
    def best(self) -> Floats:
        return np.vstack([part.best for part in self._parts])

    @property
    def value(self) -> float:
        return float(sum(part.value for part in self._parts))

    @property
    def converged(self) -> bool:
        return all(part.converged for part in self._parts)

    @property
    def gap_bound(self) -> float | None:
        if not (self._objective.provable and self._objective.loss.kinked):
            return None
        return relative_gap(self.value, sum(part.planes.lowest for part in self._parts))

    @property
    def collinear(self) -> Flags:
        return np.asarray(np.any([part.stopping.collinear() for part in self._parts], axis=0))

    @property
    def diverging(self) -> Flags:
        return np.asarray(np.any([part.stopping.diverging() for part in self._parts], axis=0))

    def conclude(self, tol: float) -> bool:
        """Make the bound as tight as it can be, and say whether `tol` has been met after all."""
        if not self._objective.loss.kinked:
            return all(part.converged or part.stopping.close(tol) for part in self._parts)
        for part in self._parts:
            part.planes.tighten(part.best, part.value)
        if (gap := self.gap_bound) is not None and gap <= tol:
            return True
        return all(part.planes.within(part.value, tol) for part in self._parts)
