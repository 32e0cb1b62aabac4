"""A smooth loss by Nesterov's method, under a fixed bound on the Hessian (Böhning, 1992).

It serves what Newton's method would find too dear: several classes, and very wide tables.
"""

from unpooled.models.linear.secure.basis import Basis, applied, preconditioner
from unpooled.models.linear.secure.problem import Problem, stiffness_of
from unpooled.models.penalised.secure.descent import Check, Descent
from unpooled.mpc.matrices import inner
from unpooled.mpc.secret import FRACTION_BITS, Secret
from unpooled.stats.base import Loss


class Accelerated(Descent):
    settles_at = 1e-4

    def __init__(self, problem: Problem, loss: Loss) -> None:
        super().__init__(problem)
        self.converges_at = problem.tol / 1000  # the bound on the Hessian hides some of the excess
        factor = preconditioner(problem, stiffness_of(loss), problem.ridges, problem.sample_weights)
        self._loss, self._basis = loss, Basis.of(problem, factor, FRACTION_BITS)
        self._variables = self._leading = problem.zeros(problem.width, problem.targets.shape[1])

    def step(self, number: int) -> None:
        problem, (_, table, penalty) = self.problem, self._basis
        self._point = point = self._leading.as_factor()
        self._losses, slopes = problem.terms(self._loss, table @ point)
        self._pull = 0 * point if penalty is None else applied(penalty, point)
        summed = problem.averaged(table.T @ problem.weighted(slopes))
        self._gradient, previous = (summed + self._pull).rounded(), self._variables
        self._variables = point - self._gradient
        self._leading = self._variables + (self._variables - previous) * (number / (number + 3))

    def check(self) -> Check:
        """Estimate the objective at the last gradient, less the fall that its step is sure of."""
        fall = inner(self._gradient, self._gradient)
        loss = self.problem.mean(self.problem.weighted(self._losses))
        objective = loss + (inner(self._point, self._pull) - fall).scaled(-1)
        return Check(objective, fall, objective)

    def weights(self) -> Secret:
        return self._basis.weights(self._variables)
