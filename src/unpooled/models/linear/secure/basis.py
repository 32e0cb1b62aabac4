"""A change of variables after which the objective's curvature is at most 1 in every direction.

It only sets the solvers' pace: an error in it slows a run and does not move the optimum.
"""

from typing import NamedTuple, Self

import numpy as np

from unpooled.models.linear.secure.problem import Problem
from unpooled.mpc.floating import inverse_sqrt
from unpooled.mpc.matrices import diagonal_matrix, gram, inner, whitening
from unpooled.mpc.secret import Secret
from unpooled.mpc.tall import stacked

_DAMPING = 2.0**-30
_POWER_STEPS, _POWER_MARGIN = 8, 1.25


class Basis(NamedTuple):
    """The table and the penalty in the new variables.

    `factor` and `penalty` are matrices, or for a wide table columns that stand for diagonals.
    """

    factor: Secret  # from the new variables to the weights
    table: Secret
    penalty: Secret | None  # the ridges

    @classmethod
    def of(cls, problem: Problem, factor: Secret, bits: int) -> Self:
        """Change the variables by `factor`, and round the new table to `bits` fraction bits."""
        factor, ridges = factor.as_factor(), problem.ridges

        def changed(rows: slice) -> Secret:
            return applied(factor, problem.table[rows].T, True).T.rounded(bits)

        table = stacked(problem.table.shape, changed, as_factor=True)
        if ridges is None:
            return cls(factor, table, None)
        return cls(factor, table, applied(factor, ridges * factor, True).as_factor())

    def weights(self, variables: Secret) -> Secret:
        return applied(self.factor, variables)


def applied(matrix: Secret, vectors: Secret, transposed: bool = False) -> Secret:
    if matrix.shape[1] == 1:
        return matrix * vectors
    return (vectors.T @ matrix).T if transposed else matrix @ vectors


def second_moments(
    problem: Problem, stiffness: int, diagonal: Secret | None, weights: Secret | None
) -> Secret:
    """Return 2**stiffness times the rows' weighted second moments, plus a diagonal."""
    moments = problem.averaged(gram(problem.table, weights)).scaled(stiffness).rounded(64)
    return moments if diagonal is None else moments + diagonal_matrix(diagonal)


def preconditioner(
    problem: Problem, stiffness: int, diagonal: Secret | None, weights: Secret | None = None
) -> Secret:
    """Return the whitening factor, or for a wide table a diagonal from its top eigenvalue."""
    diagonal = (problem.zeros(problem.width, 1) if diagonal is None else diagonal) + _DAMPING
    if not problem.is_wide:
        return whitening(second_moments(problem, stiffness, diagonal, weights)).factor
    return inverse_sqrt(_top_eigenvalue(problem, weights).scaled(stiffness) + diagonal).fixed


def _top_eigenvalue(problem: Problem, weights: Secret | None) -> Secret:
    """Estimate the top eigenvalue of the second moments by the power method, from a fixed start."""
    start = np.random.RandomState(0).normal(size=(problem.width, 1))
    vector = problem.engine.constant(start / np.linalg.norm(start))
    for _ in range(_POWER_STEPS):
        scores = problem.table @ vector
        scores = scores if weights is None else scores * weights
        image = problem.averaged(problem.table.T @ scores).as_factor()
        shrink = inverse_sqrt(square := inner(image, image)).fixed
        vector = image * shrink
    return (square * shrink * _POWER_MARGIN).rounded()
