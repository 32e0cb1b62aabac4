"""The elastic net, by ADMM (Boyd and others, 2011, section 6.4).

For least squares its steps need only the second moments, and never touch a row, unless the table is
wide. Any other loss takes one step under a fixed bound on its Hessian in the place of each solve.
"""

from unpooled.models.linear.secure.basis import applied, preconditioner
from unpooled.models.linear.secure.problem import Problem, stiffness_of
from unpooled.models.penalised.secure.descent import Check, Descent
from unpooled.mpc.arithmetic import magnitude, ramps
from unpooled.mpc.matrices import gram, inner
from unpooled.mpc.secret import Secret
from unpooled.stats.base import Loss

_THRESHOLD = 1 / 16  # a modest weight, for a column and a label of spread 1
_LOG_ODDS = 1 / 2  # and one of a classifier
_RELAXATION = 1.5


class Lasso(Descent):
    settles_at = 1e-5

    def __init__(self, problem: Problem, loss: Loss) -> None:
        super().__init__(problem)
        assert problem.lassos is not None and problem.ridges is not None
        self.converges_at = problem.tol**2 if loss.has_scale else problem.tol / 1000
        self._lassos, self._ridges, table = problem.lassos, problem.ridges, problem.table
        # The coupling follows the lasso up to 1, and beyond that the threshold does.
        threshold = _THRESHOLD if loss.has_scale else _LOG_ODDS
        beyond = ramps(self._lassos - threshold)[0]
        self._couplings = (self._lassos - beyond) * (1 / threshold)
        self._thresholds = beyond + threshold * problem.penalised
        self._loss, self._gram = loss, None
        if loss.has_scale and not problem.is_wide:
            self._gram = problem.averaged(gram(table)).as_factor()
            self._cross = problem.averaged(table.T @ problem.targets).rounded()
        diagonal = self._ridges + self._couplings
        factor = preconditioner(
            problem, stiffness_of(loss), diagonal, problem.sample_weights
        ).as_factor()
        self._inverse = applied(factor, factor if problem.is_wide else factor.T).as_factor()
        self._sparse = self._dense = self._dual = problem.zeros(
            problem.width, problem.targets.shape[1]
        )

    def step(self, number: int) -> None:
        pull = self._couplings * (self._dense - self._sparse + self._dual)
        move = applied(self._inverse, self._smooth(self._dense) + pull)
        self._dense = (self._dense - move).rounded()
        relaxed = (self._dense - self._sparse).times(_RELAXATION, bits=1)
        wanted = (self._sparse + self._dual + relaxed).rounded()
        rises = ramps(wanted - self._thresholds, -wanted - self._thresholds)
        self._sparse = rises[0] - rises[1]
        self._dual = wanted - self._sparse

    def check(self) -> Check:
        """Measure the objective and its excess. Coupling times dual is a lasso subgradient."""
        problem, weights = self.problem, self._sparse
        losses = problem.terms(self._loss, problem.table @ weights)[0]
        gradient = (self._smooth(weights) + self._couplings * self._dual).as_factor()
        objective = (
            problem.mean(problem.weighted(losses)) + (self._lassos * magnitude(weights)).sum()
        )
        objective += inner(weights, self._ridges * weights).scaled(-1)
        return Check(objective, inner(gradient, applied(self._inverse, gradient)), objective)

    def weights(self) -> Secret:
        return self._sparse

    def _smooth(self, weights: Secret) -> Secret:
        """Return the gradient of the objective without its lasso part."""
        problem, pull = self.problem, self._ridges * weights
        if self._gram is not None:
            return self._gram @ weights - self._cross + pull
        slopes = problem.terms(self._loss, problem.table @ weights)[1]
        return problem.averaged(problem.table.T @ problem.weighted(slopes)) + pull
