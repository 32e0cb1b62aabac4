"""A likelihood added up over secret rows, with its gradient and its Hessian."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from unpooled.models.linear.secure.problem import Problem, stiffness_of
from unpooled.mpc.matrices import gram
from unpooled.mpc.secret import FRACTION_BITS, PRODUCT_BITS, Secret, concatenate
from unpooled.stats.base import DispersedLikelihood, Likelihood, Loss
from unpooled.stats.newton import Curve, InParameter, Newton
from unpooled.stats.numbers import Numbers

TABLE_BITS = 36  # of a whitened row
_CURVATURE_BITS = 51  # what two such factors leave of the ring, for a curvature and a sum over rows


class Evaluation(NamedTuple):
    """A likelihood at one point."""

    curve: Curve
    residuals: Secret  # each row's derivative in its score
    score_residuals: Callable[[], Secret]  # each row's part of the gradient


class SecureLikelihood(ABC):
    stiffness = 0  # its curvature at the start is at most 2 to this power, times `start_weights`
    bounded = False  # whether the curvature is nowhere greater than at the start
    least = 0.0  # a bound on the loss of a row
    slack: Numbers = 1e-3  # by which rounding may seem to have raised the loss of all rows

    def __init__(self, problem: Problem, loss: Loss) -> None:
        self.problem, self.loss, self.start_weights = problem, loss, problem.sample_weights

    @abstractmethod
    def at(self, table: Secret, variables: Secret) -> Evaluation:
        """Evaluate the likelihood on a whitened table.

        Any further parameter is the last variable.
        """

    def start(self, table: Secret) -> Curve:
        """Return the curve that Newton's first step comes from, at zero weights."""
        return self.at(table, self.problem.zeros(table.shape[1], 1)).curve

    def scores(self, table: Secret, variables: Secret) -> Secret:
        return table @ variables[: table.shape[1]] + self.problem.extras.get("offset", 0)

    def at_parameter(self, parameter: Secret) -> DispersedLikelihood:
        """Return the likelihood at this value of its further parameter."""
        raise NotImplementedError


class SecureRowLikelihood(SecureLikelihood):
    """The likelihood of a generalised linear model.

    For counts the parties hand in the start of IRLS. Any other model starts from zero scores.
    """

    loss: Likelihood

    def __init__(self, problem: Problem, loss: Likelihood) -> None:
        super().__init__(problem, loss)
        if "start curvature" in problem.extras:
            self.start_weights = problem.weighted(problem.extras["start curvature"])
        else:
            self.stiffness, self.bounded = stiffness_of(loss), True
        if loss.has_parameter:
            labels = problem.labels.known_range
            self._label_mean = problem.labels.unbounded.mean().within(1 / problem.rows, labels.high)
            # A logarithm is good to 1e-7, and is multiplied by the counts.
            self.slack += problem.weighted(problem.labels.unbounded).sum().scaled(-20).rounded()

    def start(self, table: Secret) -> Curve:
        problem = self.problem
        if (slopes := problem.extras.get("start slope")) is None:
            slopes = self._slopes_at_zero()
            if "offset" in problem.extras:
                slopes += problem.extras["offset"].scaled(self.stiffness)
        return Curve(problem.zeros() + Newton.unknown, table.T @ problem.weighted(slopes))

    def at(self, table: Secret, variables: Secret) -> Evaluation:
        problem, scores = self.problem, self.scores(table, variables)
        # Where the labels have a range, all that follows from them is kept within one.
        scores = scores.bounded if problem.labels.range else scores
        loss = self.at_parameter(variables[-1, 0]) if len(variables) > table.shape[1] else self.loss
        values, first, second, *further = (
            x.unbounded for x in loss.derivatives(scores, problem.labels)
        )
        first = problem.weighted(first)
        total = problem.weighted(values - problem.extras.get("saturated", 0)).sum()
        in_parameter, slopes = None, []
        if further:
            both = problem.weighted(concatenate(further, axis=1)).rounded()
            slopes, sums = [both[:, :1]], both.sum(axis=0)
            in_parameter = InParameter(sums[0], sums[1], (table.T @ both[:, 2:]).rounded())

        def hessian() -> Secret:
            if self.loss.has_scale:
                return gram(table, problem.sample_weights)
            if not self.bounded:
                return gram(table, problem.weighted(second))
            bits = min(_CURVATURE_BITS - problem.row_bits, FRACTION_BITS)
            return gram(table, problem.weighted(second).rounded(bits), exact=True)

        curve = Curve(total.rounded(PRODUCT_BITS), table.T @ first, hessian, in_parameter)
        return Evaluation(curve, first, lambda: concatenate([table * first, *slopes], axis=1))

    def at_parameter(self, parameter: Secret) -> DispersedLikelihood:
        return cast(DispersedLikelihood, self.loss).at(parameter.bounded, self._label_mean)

    def _slopes_at_zero(self) -> Secret:
        targets = self.problem.targets
        if self.loss.has_scale:
            return -targets
        # Rounded, since machines differ in the last bits and must multiply by the same numbers.
        slopes = self.loss.derivatives(np.zeros(2), np.array([-1.0, 1.0]))[1].astype(np.float32)
        return targets * float(slopes[1] - slopes[0]) + float(slopes[0])
