"""What secure Newton asks of the rows: a loss, with its gradient and its Hessian."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from unpooled.models.linear.secure.losses import SecureLoss
from unpooled.models.linear.secure.problem import Problem
from unpooled.mpc.arithmetic import exponential
from unpooled.mpc.matrices import gram
from unpooled.mpc.secret import FRACTION_BITS, PRODUCT_BITS, Secret

TABLE_BITS = 36  # of a whitened row
_CURVATURE_BITS = 51  # what two such factors leave of the ring, for a curvature and a sum over rows
UNKNOWN_LOSS = 2.0**42  # of a start that any first step improves on


class Curve(NamedTuple):
    """Added up over the rows of a whitened table."""

    loss: Secret
    gradient: Secret
    hessian: Callable[[], Secret] | None = None  # None: the identity, once it is averaged
    residuals: Secret | None = None  # each row's derivative in its score
    score_residuals: Callable[[], Secret] | None = None  # each row's part of the gradient
    beyond: Secret | int = 0  # how many rows are outside the range in which the rest is right


class SecureLikelihood(ABC):
    stiffness = 0  # its curvature at the start is at most 2 to this power, times `start_weights`
    has_dispersion = False  # and so a constant Hessian
    bounded = True  # whether the curvature is nowhere greater than at the start
    has_fine_errors = False  # whether robust errors can be finer than its approximations
    least = 0.0  # a bound on the loss of a row
    separated_under = -1.0  # a loss over all rows that proves that there is no optimum

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.start_weights = problem.sample_weights

    @abstractmethod
    def curve(self, table: Secret, weights: Secret) -> Curve: ...

    def start(self, table: Secret) -> Curve:
        """Where Newton's first step comes from, at zero weights."""
        return self.curve(table, self.problem.zeros(table.shape[1], 1))

    def scores(self, table: Secret, weights: Secret) -> Secret:
        return table @ weights + self.problem.extras.get("offset", 0)

    def total(self, losses: Secret) -> Secret:
        return self.problem.weighted(losses).sum().rounded(PRODUCT_BITS)


class RowLikelihood(SecureLikelihood):
    def __init__(self, problem: Problem, loss: SecureLoss) -> None:
        super().__init__(problem)
        self._loss, self.stiffness, self.has_dispersion = loss, loss.stiffness, loss.has_dispersion
        if not problem.alpha and problem.sample_weights is None:
            self.separated_under = loss.separated_under

    def start(self, table: Secret) -> Curve:
        value, first, _ = self._loss.at_zero(self.problem.targets)
        loss = self.total(value)
        if (offsets := self.problem.extras.get("offset")) is not None:
            loss, first = 0 * loss + UNKNOWN_LOSS, first + offsets.scaled(self.stiffness)
        return Curve(loss, table.T @ self.problem.weighted(first))

    def curve(self, table: Secret, weights: Secret) -> Curve:
        problem = self.problem
        value, first, second = self._loss.derivatives(self.scores(table, weights), problem.targets)
        first = problem.weighted(first)

        def hessian() -> Secret:
            if second is None:
                return gram(table, problem.sample_weights)
            bits = min(_CURVATURE_BITS - problem.row_bits, FRACTION_BITS)
            return gram(table, problem.weighted(second).rounded(bits), exact=True)

        return Curve(self.total(value), table.T @ first, hessian, first, lambda: table * first)


class PoissonLikelihood(SecureLikelihood):
    """The counts have a mean near 1. Their unit and the rows' weights are in the offsets."""

    bounded, has_fine_errors = False, True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.start_weights = problem.weighted(problem.extras["start means"])

    def start(self, table: Secret) -> Curve:
        problem = self.problem
        gradient = table.T @ problem.weighted(problem.extras["start slopes"])
        return Curve(problem.zeros() + UNKNOWN_LOSS, gradient)

    def curve(self, table: Secret, weights: Secret) -> Curve:
        problem, counts = self.problem, self.problem.targets
        means, beyond = exponential(scores := self.scores(table, weights))
        means = means.rounded()
        deviances = means - counts + counts * (problem.extras["log counts"] - scores)
        first, second = problem.weighted(means - counts), problem.weighted(means)
        return Curve(
            self.total(deviances),
            table.T @ first,
            partial(gram, table, second),
            first,
            lambda: table * first,
            beyond.sum(),
        )
