"""Secure training of a model that may choose among the engine's solvers."""

from unpooled.models.linear.secure.likelihood import SecureRowLikelihood
from unpooled.models.linear.secure.newton import SecureNewton
from unpooled.models.linear.secure.problem import Problem, Solution
from unpooled.models.linear.secure.training import LinearTraining, Trainer
from unpooled.models.penalised.secure.accelerated import Accelerated
from unpooled.models.penalised.secure.hinges import Hinges, hinge_losses
from unpooled.models.penalised.secure.lasso import Lasso
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret
from unpooled.stats.base import Likelihood


class PenalisedTraining(LinearTraining, frozen=True, kw_only=True):
    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _PenalisedTrainer(engine, self.settings, inputs)


class _PenalisedTrainer(Trainer):
    def _solve(self, problem: Problem, intervals: bool = False) -> Solution:
        if (loss := self._settings.smooth_loss) is None:
            return Hinges(problem).solve()
        if problem.lassos is not None:
            return Lasso(problem, loss).solve()
        if self._settings.by_newton(problem.width) and (intervals or not problem.is_wide):
            assert isinstance(loss, Likelihood)
            return SecureNewton(SecureRowLikelihood(problem, loss), intervals).solve()
        return Accelerated(problem, loss).solve()

    def _mean_loss(self, held: Problem, weights: Secret) -> Secret:
        if (loss := self._settings.smooth_loss) is None:
            return hinge_losses(held, held.table @ weights).sum() / held.rows
        return held.weighted(held.terms(loss, held.table @ weights)[0]).sum() / held.rows
