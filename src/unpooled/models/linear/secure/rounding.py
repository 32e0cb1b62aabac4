"""How coarsely a linear model's figures are rounded before they are opened."""

import math

from unpooled.models.linear.secure.problem import Precision, Problem, Solution, stiffness_of
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.floating import Exponent
from unpooled.mpc.functions import minimum
from unpooled.mpc.secret import Secret, concatenate

VARIANCE_DIGITS = 11  # binary ones, which give an error three decimal ones
_STEPS_IN_ERROR = 100  # at least; the powers of two on the way can make it four times as many
_LOWEST, _HIGHEST = -40, 24  # of the exponents that an error is put together from
_MOST_BITS = 124 - _HIGHEST  # fraction bits with which the ring holds the highest
_LEAST_CURVATURE = 2.0**-24


def weight_steps(settings: Settings, problem: Problem, solution: Solution) -> Secret:
    """Return a step for each weight: about a hundredth of its error with the others held fixed.

    That error is the spread of the weight's part of the gradient, over its curvature. It is far
    under the standard error of a nearly collinear term, so the rounded weights still predict.
    """
    if solution.rounding is not None:
        return solution.rounding
    found = solution.precision() if solution.precision else _typical(settings, problem, solution)
    curvatures, width = found.curvatures + _LEAST_CURVATURE, problem.width
    penalised = curvatures if problem.ridges is None else curvatures + problem.ridges
    limits = [] if found.variances is None else [found.variances]
    parts = concatenate([found.dispersion.reshape(1, 1), curvatures, penalised, *limits])
    exponents = Exponent.of(parts.rounded(_MOST_BITS), _LOWEST, _HIGHEST, step=0.5)
    roots, inverses = exponents.power(0.5), exponents.power(-1) * math.sqrt(0.5)
    errors = roots[:1] * roots[1 : 1 + width] * inverses[1 + width : 1 + 2 * width]
    if limits:
        errors = minimum(errors, roots[-width:])
    return errors * found.unit / (_STEPS_IN_ERROR * math.sqrt(2**problem.row_bits))


def _typical(settings: Settings, problem: Problem, solution: Solution) -> Precision:
    """Stand in for the curvature of a solver that finds none. The errors come out too small."""
    assert solution.objective is not None
    loss, objective = settings.smooth_loss, solution.objective.rounded()
    curvatures = problem.zeros(problem.width, 1) + 2.0 ** (
        0 if loss is None else stiffness_of(loss)
    )
    if not settings.regresses:
        return Precision(curvatures, problem.zeros() + 1)
    return Precision(curvatures, objective * objective if loss is None else 2 * objective)


def figure_digits(rows: int) -> int:
    """Return the binary digits of a mean over these rows, in which about two of them are lost."""
    return max(VARIANCE_DIGITS, rows.bit_length() - 1)
