"""The loop of the first-order solvers.

Every few steps the objective is checked in secret, and one bit is opened: whether to stop.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from unpooled.models.linear.openings import CONVERGENCE
from unpooled.models.linear.secure.problem import Problem, Refusal, Solution
from unpooled.mpc.arithmetic import all_of, negative
from unpooled.mpc.exit import decide
from unpooled.mpc.opened import FINISHED
from unpooled.mpc.secret import Secret, stack

_CHECK_EVERY = 10
_NEGLIGIBLE = 2.0**-36
_SOUND = 2.0**24  # an objective beyond this is what an overflow has left


class Check(NamedTuple):
    objective: Secret
    excess: Secret  # an estimate of how far that is above its least
    size: Secret  # what the excess is measured against
    questions: tuple[Secret, ...] = ()  # whose signs `adapt` is given


class Descent(ABC):
    converges_at: float  # an excess, as a share of the size, at which to stop
    settles_at: float  # and one at which a model can be used

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def step(self, number: int) -> None: ...

    @abstractmethod
    def check(self) -> Check: ...

    @abstractmethod
    def weights(self) -> Secret:
        """Return the weights as they were at the last check."""

    def adapt(self, number: int, *answers: Secret) -> None:  # noqa: B027
        """Adjust the solver between checks, given the signs of the last one's `questions`."""

    def proven_excess(self) -> Secret | None:
        return None

    def solve(self) -> Solution:
        problem, engine = self.problem, self.problem.engine
        for steps in range(1, problem.max_steps + 1):
            self.step(steps)
            engine.progress(steps)
            if steps % _CHECK_EVERY and steps < problem.max_steps:
                continue
            objective, excess, size, questions = self.check()
            limits = (size * share + _NEGLIGIBLE for share in (self.converges_at, self.settles_at))
            ranges = (sign * value - _SOUND for value in (objective, excess) for sign in (1, -1))
            tests = negative(*(excess - limit for limit in limits), *ranges)
            if questions:  # before the decision, so that it shares those turns
                self.adapt(steps, *negative(*questions))
            if steps == problem.max_steps or (problem.tol and decide(FINISHED, tests[0])):
                break
        verdict = stack([*tests[:2], all_of(stack(tests[2:]))])
        converged, settled, sound = decide(CONVERGENCE, verdict).tolist()
        if not sound:
            raise Refusal("precision")
        return Solution(
            self.weights(), objective, steps, converged, settled or converged, self.proven_excess()
        )
