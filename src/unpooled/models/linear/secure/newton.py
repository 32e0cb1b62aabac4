"""Newton's method on secrets: the linear solve, and the checks that fixed point needs.

The columns are whitened first, so that the Hessian's eigenvalues lie between 0 and 1 however nearly
collinear the columns are. At most one bit is opened for each step: whether to stop.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from unpooled.arrays import Flags
from unpooled.models.linear.openings import CONVERGENCE
from unpooled.models.linear.secure.basis import Basis, second_moments
from unpooled.models.linear.secure.likelihood import TABLE_BITS, SecureLikelihood
from unpooled.models.linear.secure.problem import Precision, Refusal, Solution
from unpooled.mpc import matrices, ring
from unpooled.mpc.arithmetic import negative
from unpooled.mpc.exit import decide
from unpooled.mpc.floating import Exponent
from unpooled.mpc.matrices import diagonal, gram, inner
from unpooled.mpc.opened import FINISHED, REFUSAL
from unpooled.mpc.secret import PRODUCT_BITS, Secret, stack
from unpooled.mpc.tall import stacked
from unpooled.stats.inference import Covariance
from unpooled.stats.newton import Curve, Inverse, Newton, Point, Tolerances

_FLATTEST_BITS = 28  # the Hessian is inverted down to an eigenvalue of 2 to minus this
# What rounding can leave in a Hessian. It is added, so that none has a negative eigenvalue, and
# counts towards the inverse's shortfall.
_ROUNDING = 2.0**-38
_HESSIAN_BITS = 59  # which one truncation leaves of the most that it can have
_DECREMENT = 1e-5  # in squared standard errors; the last step is taken too
# The last step's squared change of the scores, added up over the rows. The errors come from the
# curvature before that step, which one row may dominate, so they need a smaller one.
_MOVEMENT, _MOVEMENT_FOR_ERRORS = 1e-2, 1e-5
_STALLED, _PATIENCE = 1e-7, 16  # a decrement that points to separation, after this many steps
_RUNNING = 0.1  # the least movement of a step towards an infinite estimate
_SEPARATED = 0.5  # a loss over all rows that is less than that of one row on the wrong side
_ROBUST_BITS = 17  # `_DECREMENT` as a power of two
_FINEST_BITS = 40  # of the least robust variance, on the scale of the scores, that can be measured
_MOST_STEPS = 50
_OWN_START_BITS = 8  # by which the curvature may have faded at the parties' own fits
_UNASKED_STEPS = 2  # from zero scores, after which hardly any fit but least squares has ended
_LARGEST_RATIO_BITS = 24  # of a weight to its standard error
_HEADROOM_BITS = 12  # weights on nearly collinear columns are huge
_MEAT_BITS = 10  # of its trace, so that a small robust variance keeps its digits


class SecureNewton(Newton):
    def __init__(
        self,
        likelihood: SecureLikelihood,
        intervals: bool,
        unit: Exponent | None = None,
        sum_by_cluster: Callable[[Secret], Secret] | None = None,
    ) -> None:
        """Whiten the columns, and start Newton's method.

        `unit` is the power of two that the loss was divided by, if errors shrink with it. Errors
        are robust if `sum_by_cluster` is given, which takes the score residuals.
        """
        self._likelihood, self._loss = likelihood, likelihood.loss
        self._intervals, self._sum_by_cluster, self._unit = intervals, sum_by_cluster, unit
        self._problem = problem = likelihood.problem
        weights = likelihood.start_weights
        self._moments = second_moments(problem, likelihood.stiffness, problem.ridges, weights)
        factor, flat = matrices.whitening(self._moments)
        self._collinear = self._find_collinear(flat := flat.as_factor())
        self.whitening, self._table, self._penalty = Basis.of(problem, factor, TABLE_BITS)
        if weights is None:  # no cell exceeds the length of its whitened column
            self._table.short(1.5 * math.sqrt(2.0 ** (problem.row_bits - likelihood.stiffness)))
        self._damping = None if self._collinear is None else flat.T @ flat
        self._fixed_inverse: Inverse | None = None
        self._limit = problem.zeros() + _DECREMENT
        if unit is not None:
            self._limit = unit.look_up(np.minimum(2.0**-unit.candidates, 1.0)) * _DECREMENT
        super().__init__(likelihood.start(self._table), self._loss.has_parameter)

    def solve(self) -> Solution:
        has_converged = self._search()
        while has_converged and self.searches_left and self.steps < self._problem.max_steps:
            self.search_again(lambda at: self._likelihood.at_parameter(at).raised.unbounded)
            has_converged = self._search()
        has_converged &= not self.searches_left
        if self._intervals and not has_converged:
            raise Refusal("unfinished")
        if not has_converged:
            return self._solution(self.best, self.objective, converged=False)
        objective = self.objective - self.trial.decrement.scaled(-1)
        solution = self._solution(self.proposal, objective, converged=True)
        if not self._intervals:
            return solution
        if self._loss.has_scale:
            self._check_errors(solution.weights, objective)
        if self._sum_by_cluster is None:
            return solution._replace(covariance=self.covariance(self.whitening))
        meat, trace = self._meat(self._sum_by_cluster)
        covariance = self.covariance(self.whitening, meat)
        return solution._replace(
            covariance=covariance,
            sandwich_exponent=trace.value - _MEAT_BITS,
            precision=partial(self._robust_precision, covariance, trace),
        )

    def _search(self) -> bool:
        """Take steps until they end, and return whether they did so at an optimum."""
        problem, first = self._problem, self.steps
        unasked = _UNASKED_STEPS if self._likelihood.bounded and not self._loss.has_scale else 0
        while self.steps < problem.max_steps:
            self._evaluation = self._likelihood.at(self._table, self.proposal)
            _, converged, hopeless = self.observe(self._evaluation.curve)
            hopeless = ~converged if self.steps - first >= _MOST_STEPS else hopeless
            problem.engine.progress(self.steps)
            asks = (problem.tol or self.searches_left) and self.steps > unasked
            if asks and decide(FINISHED, converged + hopeless):
                break
        has_converged, is_hopeless = decide(CONVERGENCE, stack([converged, hopeless]))
        if is_hopeless:
            raise self._diagnosis()
        return bool(has_converged)

    def averaged(self, total: Secret) -> Secret:
        return self._problem.averaged(total)

    def pull(self, variables: Secret) -> Secret | None:
        if self._penalty is None:
            return None
        return (self._penalty @ variables).rounded().scaled(self._problem.row_bits)

    def inverse(self, curve: Curve) -> Inverse:
        problem, size, steps = self._problem, self._problem.width, self.steps
        if curve.hessian is None:
            return Inverse(problem.engine.constant(np.eye(size)), problem.zeros())
        if self._fixed_inverse is not None:
            return self._fixed_inverse
        hessian = self._hessian = problem.averaged(curve.hessian()).rounded(_HESSIAN_BITS)
        error = self.most_shortfall / (2 * size)
        for extra in (self._penalty, self._damping):
            hessian = hessian if extra is None else hessian + extra
        if self._loss.has_scale:
            self._fixed_inverse = Inverse(*matrices.inverse(hessian, 2.0**-4, error))
            return self._fixed_inverse
        # Curvature fades by a few times in each step, so the early ones need a shallow inverse.
        if self._likelihood.bounded:
            bits = min(
                2 * steps + _OWN_START_BITS * (problem.own_start is not None), _FLATTEST_BITS
            )
            return Inverse(*matrices.inverse(hessian, 2.0**-bits, error))
        bits = min(6 + size.bit_length() + 2 * steps, _FLATTEST_BITS) if steps else _FLATTEST_BITS
        damped = hessian.rounded(56) + _ROUNDING * np.eye(size)
        trace = Exponent.of(2 * diagonal(damped).sum(), -20, 24)
        inverse, shortfall = matrices.inverse(trace.divide(damped).rounded(), 2.0**-bits, error)
        inverse = trace.divide(inverse).rounded()
        shortfall += diagonal(inverse).sum() * _ROUNDING
        if not steps and decide(REFUSAL, shortfall > self.most_shortfall):
            flat = -(inverse @ hessian).rounded() + np.eye(size)
            raise Refusal("collinearity", self._involved(flat))
        return Inverse(inverse, shortfall)

    def movement(self, step: Secret) -> Secret:
        likelihood = self._likelihood
        if likelihood.start_weights is None or self._loss.has_scale:  # the whitened step's length
            return inner(step, step).scaled(self._problem.row_bits - likelihood.stiffness)
        # Rows of little weight count too.
        changes = stacked(self._table.shape, lambda rows: self._table[rows] @ step)
        return inner(changes, changes)

    def tolerances(self, trial: Point, movement: Secret) -> Tolerances:
        problem, likelihood = self._problem, self._likelihood
        plain = problem.classifies and not problem.alpha and problem.sample_weights is None
        least = likelihood.least * problem.rows
        return Tolerances(
            decrement=self._decrement_limit(trial),
            slack=likelihood.slack,
            still=_MOVEMENT_FOR_ERRORS if self._intervals else _MOVEMENT,
            running=_RUNNING,
            stalled=_STALLED if self.steps >= _PATIENCE else -1.0,
            least=least - likelihood.slack,
            separated=_SEPARATED if plain else least - 1 - likelihood.slack,
        )

    def _decrement_limit(self, trial: Point) -> Secret:
        problem = self._problem
        if self._loss.has_scale:  # a like share of the variance, and room for an exact fit
            share, floor = problem.averaged(trial.objective).scaled(-16), problem.width * 2.0**-70
        elif self._sum_by_cluster is not None:  # robust errors are as small as the residuals
            squares = inner(self._evaluation.residuals, self._evaluation.residuals)
            share = problem.averaged(squares).scaled(-_ROBUST_BITS)
            floor = 2.0 ** -(_FINEST_BITS + _ROBUST_BITS)
        else:
            return self._limit
        return share.rounded(PRODUCT_BITS) + problem.engine.constant(
            problem.rows * floor, PRODUCT_BITS
        )

    def _solution(self, variables: Secret, objective: Secret, converged: bool) -> Solution:
        dispersion = None
        if (border := self.trial.border) is not None:
            dispersion = (
                self._likelihood.at_parameter(variables[-1, 0]).dispersion.unbounded
                * border.is_free
            )
        return Solution(
            self.whitening @ variables[: self._problem.width],
            self._problem.averaged(objective),
            self.steps,
            converged,
            settled=converged,
            collinear=self._collinear if converged else None,
            dispersion=dispersion,
            precision=partial(self._precision, objective),
        )

    @property
    def residuals(self) -> Secret:
        """Each row's derivative in its score, at the last trial."""
        return self._evaluation.residuals

    def unwhitening(self) -> Secret:
        """Return the transposed inverse of `whitening`, which turns a gradient back."""
        rough = self._moments.times(self.whitening, ring.matmul).rounded()
        near_identity = (self.whitening.T @ rough).scaled(-1)
        return (rough @ matrices.inverse(near_identity, 0.25, 1e-9).matrix).scaled(-1)

    def _curvatures(self) -> Secret:
        """Return the diagonal of the last Hessian, in the weights as they were before whitening."""
        unwhitening = self._moments.times(self.whitening, ring.matmul).rounded()
        return ((unwhitening @ self._hessian) * unwhitening).sum(axis=1).reshape(-1, 1)

    def _precision(self, objective: Secret) -> Precision:
        problem = self._problem
        dispersion = (
            problem.averaged(objective).scaled(1) if self._loss.has_scale else problem.zeros() + 1
        )
        unit = 1 if self._unit is None else self._unit.power(-0.5)
        return Precision(self._curvatures(), dispersion, unit)

    def _robust_precision(self, covariance: Covariance, trace: Exponent) -> Precision:
        small = Covariance(covariance.factor.scaled(-_HEADROOM_BITS - 2), covariance.middle)
        variances = small.variances().scaled(2 * _HEADROOM_BITS + 4 - _MEAT_BITS).reshape(-1, 1)
        dispersion = self._problem.zeros() + 1 / self._problem.width
        return Precision(self._curvatures(), dispersion, trace.power(0.5), variances)

    def _find_collinear(self, flat: Secret) -> Flags | None:
        shares = diagonal(flat @ flat.T)
        found, involved = negative(2.0**-4 - shares.sum(), shares.sum().scaled(-22) - shares)
        columns = decide(REFUSAL, found * involved)
        if columns.any() and self._intervals:
            raise Refusal("collinearity", self._problem.among_all(columns))
        return self._problem.among_all(columns) if columns.any() else None

    def _diagnosis(self) -> Refusal:
        if not self._loss.has_scale:
            return Refusal("separation", self._involved(self.trial.step[: self._problem.width]))
        return Refusal("precision" if self._collinear is None else "collinearity", self._collinear)

    def _involved(self, directions: Secret) -> Flags:
        """Find the columns that have a large part in these directions of the whitened weights."""
        moves = (self.whitening @ directions).scaled(-_HEADROOM_BITS).as_factor()
        squares = (moves * moves).sum(axis=1)
        share = squares.sum().scaled(-8).rounded(PRODUCT_BITS)
        return self._problem.among_all(decide(REFUSAL, squares > share))

    def _check_errors(self, weights: Secret, objective: Secret) -> None:
        """Refuse a fit so close that rounding could be a share of a standard error."""
        small = weights.scaled(-_HEADROOM_BITS)
        size = inner(small, small) + 4.0**-_HEADROOM_BITS
        least = size.scaled(2 * (self._problem.row_bits + _HEADROOM_BITS - _LARGEST_RATIO_BITS))
        if decide(REFUSAL, 2 * objective < least.rounded(PRODUCT_BITS)):
            raise Refusal("exact fit")

    def _meat(self, sum_by_cluster: Callable[[Secret], Secret]) -> tuple[Secret, Exponent]:
        """Return the averaged products of the score residuals, scaled by their trace, and that."""
        residuals = sum_by_cluster(self._evaluation.score_residuals().rounded())
        meat = self._problem.averaged(gram(residuals)).rounded(PRODUCT_BITS)
        trace = Exponent.of(diagonal(meat).sum(), -60, 36)
        # The exponential is good to about 1e-8, which must be a small share of a standard error.
        least = self._problem.row_bits + self._problem.width.bit_length() - _FINEST_BITS
        too_fine = 1 - trace.reaches[least - int(trace.candidates[1])]
        if "start slope" in self._problem.extras and decide(REFUSAL, too_fine):
            raise Refusal("exact fit")
        return trace.divide(meat).scaled(_MEAT_BITS).rounded(), trace
