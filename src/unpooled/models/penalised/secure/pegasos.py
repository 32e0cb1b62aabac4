"""Pegasos on secret shares, as one of the engine's descents. Its step is a pass over the rows.

After whole passes, the share of them in which each row made an update is a feasible dual point,
and the weights are those that go with it. So it bounds the optimum from below.
"""

from unpooled.models.linear.secure.problem import Problem, Solution
from unpooled.models.linear.secure.training import Trainer
from unpooled.models.penalised.secure.descent import Check, Descent
from unpooled.models.penalised.secure.hinges import SLACK, Hinges, hinge_losses
from unpooled.models.relays.secure.learner import OnlineProblem, SecureLearner
from unpooled.models.relays.secure.training import OnlineTrainer, OnlineTraining
from unpooled.mpc.arithmetic import magnitude, ramps
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Inputs
from unpooled.mpc.matrices import inner
from unpooled.mpc.secret import Secret


class PegasosTraining(OnlineTraining, frozen=True, kw_only=True):
    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _PegasosTrainer(engine, self, inputs)


class _PegasosTrainer(OnlineTrainer):
    def _learn(self, problem: OnlineProblem) -> tuple[Solution, Secret]:
        pegasos = _Pegasos(problem)
        return pegasos.solve(), pegasos.learner.counts

    def _mean_loss(self, held: Problem, weights: Secret) -> Secret:
        return hinge_losses(held, held.table @ weights).sum() / held.rows


class _Pegasos(Descent):
    settles_at = Hinges.settles_at

    def __init__(self, problem: OnlineProblem) -> None:
        super().__init__(problem)
        self.converges_at, self.learner = problem.tol, SecureLearner(problem)

    def step(self, number: int) -> None:
        self.learner.run_pass(number)

    def check(self) -> Check:
        problem, learner = self.problem, self.learner
        self._weights = weights = learner.weights().as_factor()
        scores = (problem.table @ weights).rounded()
        shares = problem.weighted(learner.counts.T / (learner.steps // problem.rows)).as_factor()
        pulls = shares * problem.signs if problem.classifies else shares
        # Alpha times the weights is the mean of the rows times their pulls.
        offset = weights[-1, 0] * int(problem.nu > 0)
        penalty = problem.mean(inner(pulls, scores - offset)).scaled(-1)
        self._primal = problem.mean(hinge_losses(problem, scores)) + penalty
        if problem.nu:  # its free offset leaves the shares infeasible, so the gap is an estimate
            objective = self._primal + offset * (problem.nu * problem.fill)
            imbalance = offset * (problem.nu * problem.fill - problem.mean(shares))
            return Check(objective, objective + penalty + 2 * ramps(-imbalance)[0], penalty)
        heights = shares
        if problem.tube is not None:
            heights = shares * problem.targets - magnitude(shares) * problem.tube
        self._dual = problem.mean(heights) - penalty
        return Check(self._primal, self._primal - self._dual, self._dual)

    def weights(self) -> Secret:
        return self._weights

    def proven_excess(self) -> Secret | None:
        if self.problem.nu:
            return None
        return self._primal * (1 + SLACK) + SLACK - ramps(self._dual)[0]
