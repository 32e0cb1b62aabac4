"""A likelihood added up over secret rows, with its gradient and its Hessian."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, cast

import numpy as np

from unpooled.models.linear.secure.problem import Problem, stiffness_of
from unpooled.mpc.functions import departures
from unpooled.mpc.matrices import gram
from unpooled.mpc.scratch import chunks
from unpooled.mpc.secret import FRACTION_BITS, PRODUCT_BITS, Secret, concatenate
from unpooled.mpc.tall import settled, stacked, summed
from unpooled.stats.base import DispersedLikelihood, Likelihood, Loss
from unpooled.stats.newton import Curve, InParameter, Newton
from unpooled.stats.numbers import Numbers

_ROW_TEMPORARIES = 10  # that a row counts for in a chunk, beside its cells
TABLE_BITS = 36  # of a whitened row
_CURVATURE_BITS = 51  # what two such factors leave of the ring, for a curvature and a sum over rows


class Evaluation(NamedTuple):
    """A likelihood at one point."""

    curve: Curve
    residuals: Secret  # each row's derivative in its score
    score_residuals: Callable[[], Secret]  # each row's part of the gradient


class _Terms(NamedTuple):
    """What a chunk of rows adds to an evaluation."""

    sums: list[Secret]  # the loss, the gradient, and the three parts of any `InParameter`
    by_row: list[Secret]  # two derivatives in the score, and one in any further parameter


def _settled(terms: _Terms) -> _Terms:
    """Let go of all that a chunk's terms were worked out from, its range tests too."""
    engine = terms.sums[0].engine
    if (strays := departures(engine)) is not None:
        engine.range_tests.failures.append(strays)
    return _Terms(terms.sums, list(map(settled, terms.by_row)))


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

    For counts the parties hand in the start of IRLS, and for a large table of two classes their own
    fits. Any other model starts from zero scores.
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
        problem, loss, hessian = self.problem, self.problem.zeros() + Newton.unknown, None
        if (own := problem.own_start) is not None:
            # A first step that does worse than zero scores is cut back.
            at_zero = float(np.float32(self.loss.derivatives(np.zeros(1), np.ones(1))[0][0]))
            loss = problem.weighted(problem.zeros(len(own), 1) + 1).sum() * at_zero
            slopes, hessian = own[:, 1:], partial(self._hessian, table, own[:, :1])
        elif "start slope" in problem.extras:
            slopes = problem.extras["start slope"]
        else:
            slopes = self._slopes_at_zero()
            if "offset" in problem.extras:
                slopes += problem.extras["offset"].scaled(self.stiffness)
        slopes = problem.weighted(slopes)
        gradient = summed(table.shape, lambda rows: table[rows].T @ slopes[rows])
        return Curve(loss, gradient, hessian)

    def at(self, table: Secret, variables: Secret) -> Evaluation:
        loss = self.at_parameter(variables[-1, 0]) if len(variables) > table.shape[1] else self.loss
        parts = []
        for rows in chunks(len(table), table.shape[1] + _ROW_TEMPORARIES):
            parts.append(self._terms(loss, table[rows], variables, rows))
            if rows.start or rows.stop < len(table):
                parts[-1] = _settled(parts[-1])
        sums, by_row = (list(zip(*side, strict=True)) for side in zip(*parts, strict=True))
        total, gradient, *in_parameter = (reduce(operator.add, terms) for terms in sums)
        first, second, *slopes = map(concatenate, by_row)

        def score_residuals(rows: slice) -> Secret:
            further = [slope[rows] for slope in slopes]
            return concatenate([table[rows] * first[rows], *further], axis=1).rounded()

        border = InParameter(*(x.rounded() for x in in_parameter)) if in_parameter else None
        curve = Curve(
            total.rounded(PRODUCT_BITS), gradient, partial(self._hessian, table, second), border
        )
        return Evaluation(curve, first, partial(stacked, table.shape, score_residuals))

    def _hessian(self, table: Secret, curvatures: Secret) -> Secret:
        problem = self.problem
        if self.loss.has_scale:
            return gram(table, problem.sample_weights)
        if not self.bounded:
            return gram(table, problem.weighted(curvatures))
        bits = min(_CURVATURE_BITS - problem.row_bits, FRACTION_BITS)
        return gram(table, problem.weighted(curvatures).rounded(bits), exact=True)

    def _terms(self, loss: Likelihood, table: Secret, variables: Secret, rows: slice) -> _Terms:
        problem, extras = self.problem, self.problem.extras
        scores = table @ variables[: table.shape[1]]
        scores += extras["offset"][rows] if "offset" in extras else 0
        # Where the labels have a range, all that follows from them is kept within one.
        scores = scores.bounded if problem.labels.range else scores
        values, first, second, *further = (
            x.unbounded for x in loss.derivatives(scores, problem.labels[rows])
        )
        first = problem.weighted(first, rows)
        values -= extras["saturated"][rows] if "saturated" in extras else 0
        terms = _Terms([problem.weighted(values, rows).sum(), table.T @ first], [first, second])
        if further:
            both = problem.weighted(concatenate(further, axis=1), rows).rounded()
            sums = both.sum(axis=0)
            terms.sums.extend([sums[0], sums[1], table.T @ both[:, 2:]])
            terms.by_row.append(both[:, :1])
        return terms

    def at_parameter(self, parameter: Secret) -> DispersedLikelihood:
        return cast(DispersedLikelihood, self.loss).at(parameter.bounded, self._label_mean)

    def _slopes_at_zero(self) -> Secret:
        targets = self.problem.targets
        if self.loss.has_scale:
            return -targets
        # Rounded, since machines differ in the last bits and must multiply by the same numbers.
        slopes = self.loss.derivatives(np.zeros(2), np.array([-1.0, 1.0]))[1].astype(np.float32)
        return targets * float(slopes[1] - slopes[0]) + float(slopes[0])
