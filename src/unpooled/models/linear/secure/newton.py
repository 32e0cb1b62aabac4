"""Newton's method on secrets, for a smooth loss of one output.

The columns are whitened first, so that the Hessian's eigenvalues lie between 0 and 1 however nearly
collinear the columns are. A step that raises the objective is cut back, without anyone seeing that
it was. One bit is opened for each step: whether to stop.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags
from unpooled.models.linear.secure.basis import Basis, whitened
from unpooled.models.linear.secure.likelihood import TABLE_BITS, Curve, SecureLikelihood
from unpooled.models.linear.secure.problem import Covariance, Refusal, Solution
from unpooled.mpc import matrices
from unpooled.mpc.arithmetic import negative, select
from unpooled.mpc.floating import Exponent
from unpooled.mpc.matrices import diagonal, gram, inner
from unpooled.mpc.secret import PRODUCT_BITS, Secret, concatenate, stack

_FLATTEST_BITS = 28  # the Hessian is inverted down to an eigenvalue of 2 to minus this
# What rounding can leave in a Hessian. It is added, so that none has a negative eigenvalue, and
# counts towards the inverse's shortfall.
_ROUNDING = 2.0**-38
_DECREMENT = 1e-5  # in squared standard errors; the last step is taken too
# The last step's squared change of the scores, added up over the rows. The errors come from the
# curvature before that step, which one row may dominate, so they need a smaller one.
_MOVEMENT, _MOVEMENT_FOR_ERRORS = 1e-2, 1e-5
_STALLED, _PATIENCE = 1e-7, 16  # a decrement that points to separation, after this many steps
_RUNNING = 0.1  # the least movement of a step towards an infinite estimate
_ROBUST_BITS = 17  # `_DECREMENT` as a power of two
_FINEST_BITS = 40  # of the least robust variance, on the scale of the scores, that can be measured
_MOST_STEPS = 50
_SHORTFALL = 2e-3  # of the inverse, and so the most that a variance is too low
_SLACK = 1e-3  # by which an objective may seem to have risen
_LARGEST_RATIO_BITS = 24  # of a weight to its standard error
_HEADROOM_BITS = 12  # weights on nearly collinear columns are huge
_MEAT_BITS = 10  # of its trace, so that a small robust variance keeps its digits


class _Point(NamedTuple):
    weights: Secret
    objective: Secret  # added up over the rows, as is the decrement
    step: Secret
    decrement: Secret  # twice the fall that the step promises
    inverse: matrices.Inverse
    curve: Curve


class Newton:
    def __init__(
        self,
        loss: SecureLikelihood,
        intervals: bool,
        unit: Exponent | None = None,
        independent: Callable[[Secret], Secret] | None = None,
    ) -> None:
        """`unit` is the power of two that the loss was divided by, if errors shrink with it.

        For robust errors, `independent` sums the score residuals within each cluster.
        """
        self._independent = independent
        self._problem = problem = loss.problem
        self._loss, self._intervals, self._engine = loss, intervals, problem.engine
        factor, flat = whitened(problem, loss.stiffness, problem.ridges, loss.start_weights)
        self._collinear = self._find_collinear(flat := flat.as_factor())
        self._factor, self._table, self._penalty = Basis.of(problem, factor, TABLE_BITS)
        self._damping = None if self._collinear is None else flat.T @ flat
        self._fixed_inverse: matrices.Inverse | None = None
        self._limit = problem.zeros() + _DECREMENT
        if unit is not None:
            self._limit = unit.look_up(np.minimum(2.0**-unit.candidates, 1.0)) * _DECREMENT

    def solve(self) -> Solution:
        problem, width, independent = self._problem, self._problem.width, self._independent
        weights, objective, step, *_ = self._evaluate(problem.zeros(width, 1), 0)
        for steps in range(1, problem.max_steps + 1):
            trial = self._evaluate((weights + step).as_factor(), steps)
            better, converged, hopeless = self._judge(trial, objective, steps)
            old = concatenate([weights, step.scaled(-2), objective.reshape(1, 1)])
            new = concatenate([trial.weights, trial.step, trial.objective.reshape(1, 1)])
            state = select(better, new, old)
            objective, state = state[-1, 0], state[:-1].rounded()
            weights, step = state[:width], state[width:]
            self._engine.progress(steps)
            if problem.tol and self._engine.decide("finished", converged + hopeless):
                break
        verdict = self._engine.decide("convergence", stack([converged, hopeless]))
        if verdict[1]:
            raise self._diagnosis(trial)
        if self._intervals and not verdict[0]:
            raise Refusal("unfinished")
        if not verdict[0]:
            found = problem.averaged(objective)
            return Solution(self._factor @ weights, found, steps, converged=False, settled=False)
        weights = self._factor @ (trial.weights + trial.step)
        objective = trial.objective - trial.decrement.scaled(-1)
        if self._intervals and self._loss.has_dispersion:
            self._check_errors(weights, objective)
        covariance = Covariance(self._factor, trial.inverse.matrix)
        return Solution(
            weights,
            problem.averaged(objective),
            steps,
            converged=True,
            settled=True,
            covariance=covariance if independent is None else self._sandwich(trial, independent),
            collinear=self._collinear,
        )

    def _find_collinear(self, flat: Secret) -> Flags | None:
        shares = diagonal(flat @ flat.T)
        found, involved = negative(2.0**-4 - shares.sum(), shares.sum().scaled(-22) - shares)
        columns = self._engine.decide("refusal", found * involved)
        if columns.any() and self._intervals:
            raise Refusal("collinearity", columns)
        return columns if columns.any() else None

    def _evaluate(self, weights: Secret, steps: int) -> _Point:
        problem, table = self._problem, self._table
        curve = self._loss.curve(table, weights) if steps else self._loss.start(table)
        objective, gradient = curve.loss, curve.gradient
        if self._penalty is not None and steps:
            pull = (self._penalty @ weights).rounded().scaled(problem.row_bits)
            objective, gradient = objective + inner(weights, pull).scaled(-1), gradient + pull
        gradient, inverse = gradient.as_factor(), self._inverse(curve, steps)
        step = problem.averaged(-(inverse.matrix @ gradient)).as_factor()
        return _Point(weights, objective, step, -inner(gradient, step), inverse, curve)

    def _inverse(self, curve: Curve, steps: int) -> matrices.Inverse:
        problem, size, loss = self._problem, self._problem.width, self._loss
        if curve.hessian is None:
            return matrices.Inverse(self._engine.constant(np.eye(size)), problem.zeros())
        if self._fixed_inverse is not None:
            return self._fixed_inverse
        hessian, error = problem.averaged(curve.hessian().rounded()), _SHORTFALL / (2 * size)
        for extra in (self._penalty, self._damping):
            hessian = hessian if extra is None else hessian + extra
        if loss.has_dispersion:
            self._fixed_inverse = matrices.inverse(hessian, 2.0**-4, error)
            return self._fixed_inverse
        # Curvature fades by a few times in each step, so the early ones need a shallow inverse.
        if loss.bounded:
            return matrices.inverse(hessian, 2.0 ** -min(2 * steps, _FLATTEST_BITS), error)
        bits = min(6 + size.bit_length() + 2 * steps, _FLATTEST_BITS) if steps else _FLATTEST_BITS
        damped = hessian.rounded(56) + _ROUNDING * np.eye(size)
        trace = Exponent.of(2 * diagonal(damped).sum(), -20, 24)
        inverse, shortfall = matrices.inverse(trace.divide(damped).rounded(), 2.0**-bits, error)
        inverse = trace.divide(inverse).rounded()
        shortfall += diagonal(inverse).sum() * _ROUNDING
        if not steps and self._engine.decide("refusal", shortfall > _SHORTFALL):
            flat = -(inverse @ hessian).rounded() + np.eye(size)
            raise Refusal("collinearity", self._involved(flat))
        return matrices.Inverse(inverse, shortfall)

    def _judge(self, trial: _Point, objective: Secret, steps: int) -> list[Secret]:
        """Whether the trial is no worse, whether it is the optimum, and whether there is none.

        An overflow leaves a random number, so the tests that pass a result have two sides.
        """
        problem, decrement, loss, limit = self._problem, trial.decrement, self._loss, self._limit
        if loss.has_dispersion:  # a like share of the variance, and room for an exact fit
            floor = self._fine(problem.rows * problem.width * 2.0**-70)
            limit = problem.averaged(trial.objective).scaled(-16).rounded(PRODUCT_BITS) + floor
        elif self._independent is not None:
            limit = self._robust_limit(trial.curve)
        movement = self._movement(trial.step)
        lower, sound, small, positive, still, running, inverted, tiny, perfect = negative(
            trial.objective - objective - _SLACK,
            loss.least * problem.rows - _SLACK - trial.objective,
            decrement + trial.curve.beyond - limit,
            -_DECREMENT - decrement,
            movement - (_MOVEMENT_FOR_ERRORS if self._intervals else _MOVEMENT),
            _RUNNING - movement,
            trial.inverse.shortfall - _SHORTFALL,
            decrement - _STALLED,
            trial.objective - (loss.separated_under + loss.least * problem.rows),
        )
        stalled = tiny * (1 - inverted * (1 - running)) if steps >= _PATIENCE else 0 * tiny
        pairs = stack([lower, small, still, 1 - stalled]) * stack(
            [sound, positive, inverted, 1 - perfect]
        )
        both = pairs[:2] * stack([1 - pairs[3], pairs[2]])
        converged, stopped = pairs[0] * both[1], both[0]
        if steps >= _MOST_STEPS:
            return [pairs[0], converged, 1 - converged]
        return [pairs[0], converged, stopped - stopped * both[1]]

    def _movement(self, step: Secret) -> Secret:
        """Return the squared change of the scores, added up over the rows."""
        loss = self._loss
        if loss.start_weights is None or loss.has_dispersion:  # the whitened step has that length
            return inner(step, step).scaled(self._problem.row_bits - loss.stiffness)
        changes = self._table @ step  # in which rows of little weight count too
        return inner(changes, changes)

    def _fine(self, value: float) -> Secret:
        return self._engine.constant(value, PRODUCT_BITS)

    def _robust_limit(self, curve: Curve) -> Secret:
        """Return the decrement at which to stop. Robust errors are as small as the residuals."""
        assert curve.residuals is not None
        squares = self._problem.averaged(inner(curve.residuals, curve.residuals))
        floor = self._fine(self._problem.rows * 2.0 ** -(_FINEST_BITS + _ROBUST_BITS))
        return squares.scaled(-_ROBUST_BITS).rounded(PRODUCT_BITS) + floor

    def _diagnosis(self, trial: _Point) -> Refusal:
        if self._loss.has_dispersion:
            return Refusal(
                "precision" if self._collinear is None else "collinearity", self._collinear
            )
        return Refusal("separation", self._involved(trial.step))

    def _involved(self, directions: Secret) -> Flags:
        """The columns that have a large part in these directions of the whitened weights."""
        moves = (self._factor @ directions).scaled(-_HEADROOM_BITS).as_factor()
        squares = (moves * moves).sum(axis=1)
        share = squares.sum().scaled(-8).rounded(PRODUCT_BITS)
        return self._engine.decide("refusal", squares > share)

    def _check_errors(self, weights: Secret, objective: Secret) -> None:
        """Refuse a fit so close that rounding could be a share of a standard error."""
        small = weights.scaled(-_HEADROOM_BITS)
        size = inner(small, small) + 4.0**-_HEADROOM_BITS
        least = size.scaled(2 * (self._problem.row_bits + _HEADROOM_BITS - _LARGEST_RATIO_BITS))
        if self._engine.decide("refusal", 2 * objective < least.rounded(PRODUCT_BITS)):
            raise Refusal("exact fit")

    def _sandwich(self, trial: _Point, independent: Callable[[Secret], Secret]) -> Covariance:
        assert trial.curve.score_residuals is not None
        residuals = independent(trial.curve.score_residuals().rounded())
        meat = self._problem.averaged(gram(residuals)).rounded(PRODUCT_BITS)
        trace = Exponent.of(diagonal(meat).sum(), -60, 36)
        # The exponential is good to about 1e-8, which must be a small share of a standard error.
        least = self._problem.row_bits + self._problem.width.bit_length() - _FINEST_BITS
        too_fine = 1 - trace.reaches[least - int(trace.candidates[1])]
        if self._loss.has_fine_errors and self._engine.decide("refusal", too_fine):
            raise Refusal("exact fit")
        meat = trace.divide(meat).scaled(_MEAT_BITS).rounded()
        bread = (self._factor @ trial.inverse.matrix).rounded()
        return Covariance(bread, meat, trace.value - _MEAT_BITS)
