"""Newton's method, for floats and for secrets.

It is told the loss and its derivatives at each point that it proposes. Separation shows as a
curvature that fades while the steps stay long. A step that raises the objective is cut back.
Nothing here branches on a value, so on secrets nobody sees that it was.

A subclass supplies the linear solve, and tolerances that suit the precision of its numbers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.stats.inference import Covariance
from unpooled.stats.numbers import Numbers, departures, inner, negative, reused

_LONGEST_PARAMETER_STEP = 2


class InParameter(NamedTuple):
    """The derivatives of the loss in a likelihood's further parameter."""

    slope: Numbers
    curvature: Numbers
    cross: Numbers  # a column: the derivative of the gradient


class Curve(NamedTuple):
    """The loss about a point, added up over the rows. Vectors are columns."""

    loss: Numbers
    gradient: Numbers
    hessian: Callable[[], Numbers] | None = None  # None: the identity, once it is averaged
    in_parameter: InParameter | None = None


class Inverse(NamedTuple):
    """The inverse of the averaged Hessian."""

    matrix: Numbers
    shortfall: Numbers = 0.0  # its relative error


class Tolerances(NamedTuple):
    """The limits by which a trial is judged. Objectives and decrements are sums over rows."""

    decrement: Numbers  # under this, the point is near the optimum
    slack: Numbers  # by which the objective may seem to have risen
    still: float  # a movement under which the scores have settled
    running: float  # and one over which they may be on their way to infinity
    stalled: Numbers  # a decrement so small for its step that it points to separation
    least: float = -np.inf  # an objective under this is what an overflow has left
    separated: float = -np.inf  # an objective under this proves that there is no optimum


class Border(NamedTuple):
    """What the further parameter adds to the inverse Hessian: weight * direction @ direction.T."""

    direction: Numbers
    weight: Numbers
    is_free: Numbers  # 0 where the step ends at the parameter's bound


class Point(NamedTuple):
    variables: Numbers  # any further parameter comes last
    objective: Numbers
    step: Numbers
    decrement: Numbers  # twice the fall that the step promises
    inverse: Inverse
    border: Border | None = None


class Verdict(NamedTuple):
    """What a trial has shown, as flags of 0 or 1. The last two exclude each other."""

    better: Numbers  # the trial is no worse than the best point so far
    converged: Numbers
    hopeless: Numbers  # there is no optimum, or none within the precision of the numbers


class Newton(ABC):
    most_shortfall = 2e-3  # of the inverse, and so the most that a variance is too low
    rounding = 1e-5  # by which a decrement may seem to be below 0
    flattest = 2.0**-20  # the least curvature in the further parameter
    unknown = 2.0**42  # an objective that any point improves on

    def __init__(self, start: Curve, has_parameter: bool) -> None:
        """Propose a first step from the curve at zero; a huge loss there accepts any first step."""
        self.steps, self._size = 0, len(start.gradient)
        step = self._point(None, start).step
        # The point to try next. After convergence it is the optimum.
        self.proposal = reused(_padded(step) if has_parameter else step)
        self.best, self.objective = np.zeros_like(self.proposal), start.loss
        self.searches_left = 2 * has_parameter

    @abstractmethod
    def averaged(self, total: Numbers) -> Numbers:
        """Bring a sum over the rows to the scale of the Hessian that is inverted."""

    @abstractmethod
    def pull(self, variables: Numbers) -> Numbers | None:
        """Return the gradient of the ridge penalty, if there is one."""

    @abstractmethod
    def inverse(self, curve: Curve) -> Inverse:
        """Invert the averaged Hessian with its penalty."""

    @abstractmethod
    def movement(self, step: Numbers) -> Numbers:
        """Return the squared change that a step makes to the scores, added up over the rows."""

    @abstractmethod
    def tolerances(self, trial: Point, movement: Numbers) -> Tolerances: ...

    def observe(self, curve: Curve) -> Verdict:
        """Take in the curve at the proposal."""
        self.steps += 1
        self.trial = trial = self._point(self.proposal, curve)
        verdict, size = self._judge(trial), len(self.best)
        nearer = self.best + 0.25 * (self.proposal - self.best)
        cut_back = [self.best, nearer, np.reshape(self.objective, (1, 1))]
        taken = [self.proposal, self.proposal + trial.step, np.reshape(trial.objective, (1, 1))]
        state = np.where(verdict.better, np.concatenate(taken), np.concatenate(cut_back))
        self.objective, points = state[-1, 0], reused(state[:-1])
        self.best, self.proposal = points[:size], points[size:]
        return verdict

    def search_again(self, raised: Callable[[Numbers], Numbers]) -> None:
        """After convergence, begin the next of the searches that are left.

        A further parameter can have one optimum at or near its bound and another far from it. So
        the second search starts at the `raised` parameter, and the last goes back to the better.
        """
        self.searches_left -= 1
        if self.searches_left:
            self._first_optimum, self._first_objective = self.proposal, self.objective
            parameter = np.reshape(raised(self.proposal[-1, 0]), (1, 1))
            start: Numbers = np.concatenate([self.proposal[:-1], parameter])
        else:
            improved = self.objective < self._first_objective
            start = np.where(improved, self.proposal, self._first_optimum)
        self.best = self.proposal = reused(start)
        self.objective = self.objective + self.unknown

    def covariance(self, basis: Numbers, meat: Numbers | None = None) -> Covariance:
        """Return the covariance of `basis @ variables` at the last trial.

        With the averaged products of the score residuals as `meat`, it is the sandwich of Huber
        (1967) and White (1980), or for clusters that of Liang and Zeger (1986).
        """
        inverse = self.trial.inverse.matrix
        if (border := self.trial.border) is not None:
            outer = (border.direction * border.weight) @ border.direction.T
            basis, inverse = _padded(basis.T).T, _padded(_padded(inverse).T) + outer
        return Covariance(basis, inverse) if meat is None else Covariance(basis @ inverse, meat)

    def _point(self, variables: Numbers | None, curve: Curve) -> Point:
        objective, gradient = curve.loss, curve.gradient
        if variables is not None and (pull := self.pull(variables[: self._size])) is not None:
            objective = objective + 0.5 * inner(variables[: self._size], pull)
            gradient = gradient + pull
        gradient, inverse = reused(gradient), self.inverse(curve)
        step = reused(-self.averaged(inverse.matrix @ gradient))
        point = Point(variables, objective, step, -inner(gradient, step), inverse)
        return point if curve.in_parameter is None else self._bordered(point, curve.in_parameter)

    def _bordered(self, point: Point, derivatives: InParameter) -> Point:
        """Add the further parameter by its Schur complement, and keep it from going below 0.

        The loss need not be convex in it, so its curvature is raised to what limits its step.
        """
        cross, parameter = reused(self.averaged(derivatives.cross)), point.variables[-1, 0]
        response = reused(-(point.inverse.matrix @ cross))
        slope = derivatives.slope + inner(derivatives.cross, point.step)
        mean_slope = reused(self.averaged(slope))
        curvature = self.averaged(derivatives.curvature) + inner(cross, response)
        least = np.abs(mean_slope) / _LONGEST_PARAMETER_STEP + self.flattest
        weight = reused(1 / np.maximum(curvature, least))
        is_free = parameter > (fall := reused(mean_slope * weight))
        change = reused(-np.where(is_free, fall, parameter))
        direction = reused(_padded(response, 1))
        return point._replace(
            step=reused(_padded(point.step) + direction * change),
            decrement=point.decrement - slope * change,
            border=Border(direction, weight * is_free, is_free),
        )

    def _judge(self, trial: Point) -> Verdict:
        """Decide whether a trial is better, has converged, or shows that there is no optimum.

        An overflow leaves a random number, so the tests that pass a result have two sides.
        """
        movement = self.movement(trial.step[: self._size])
        limits, decrement = self.tolerances(trial, movement), trial.decrement
        # The objective is known long before the step, so on secrets its tests take no turn.
        lower, sound, perfect = negative(
            trial.objective - limits.slack - self.objective,
            limits.least - trial.objective,
            trial.objective - limits.separated,
        )
        better = reused(lower & sound)
        separated = better & perfect
        small, positive, still, inverted, slow, tiny = negative(
            decrement + departures(decrement) - limits.decrement,
            -self.rounding - decrement,
            movement - limits.still,
            trial.inverse.shortfall - self.most_shortfall,
            movement - limits.running,
            decrement - limits.stalled,
        )
        optimal = (small & positive) & (still & inverted)
        stalled = (tiny & (better & ~perfect)) & ~(slow & inverted)
        return Verdict(better, better & optimal, (stalled + separated) & ~optimal)


def _padded(matrix: Numbers, value: int = 0) -> Numbers:
    """Add a last row that holds this value."""
    return np.concatenate([matrix, np.full((1, matrix.shape[1]), value)])
