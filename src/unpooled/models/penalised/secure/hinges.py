"""svm, svr and one-class, by ADMM on the exact loss, in its primal-dual form.

Each of these losses is the largest of `derivative * (score - anchor) - tube * |derivative|` over an
interval of derivatives. A step moves every row's derivative by its score and clips it to that
interval, then moves the weights against the derivatives (Chambolle and Pock, 2011). The clipped
derivatives are a feasible dual point, which bounds the optimum from below.

Easy tables want a soft coupling between scores and derivatives, and noisy ones a stiff one. So the
coupling is doubled or halved in secret, to balance the two parts of the duality gap (after He, Yang
and Wang, 2000).
"""

import math
from functools import partial

import numpy as np

from unpooled.models.linear.secure.basis import Basis, applied, preconditioner
from unpooled.models.linear.secure.problem import Problem, Solution
from unpooled.models.penalised.secure.descent import Check, Descent
from unpooled.mpc.arithmetic import all_of, clipped, magnitude, ramps
from unpooled.mpc.floating import inverse_sqrt
from unpooled.mpc.matrices import inner
from unpooled.mpc.secret import PRODUCT_BITS, Secret, stack

_BITS = 30  # of the table and the state, so that a step needs few roundings
_CLIPPING_BITS = 90  # at which a rough comparison is right to 2**-26
_TO_WEIGHTS_BITS = 48  # which a product with the state leaves unrounded
_RELAXATION = 1.75
_STIFFEST = 12  # doublings of the coupling
_STIFFENS_AT, _SOFTENS_AT = 32, 4  # the loss's part of the gap, over the penalty's
_ADAPTS_UNTIL, _THEN_EVERY = 150, 50  # a coupling that kept changing could keep it from converging
_LEAST_RIDGE = 2.0**-32  # under which the dual bound would lose its precision
_LEAST_PULL = 2.0**-22  # of a support vector's derivative, which is above the clipping's error
SLACK = 2.0**-22  # for the rounding in both bounds


def hinge_losses(problem: Problem, scores: Secret) -> Secret:
    scores = scores.widened(_CLIPPING_BITS)
    if problem.tube is not None:
        errors = scores - problem.targets
        return ramps(errors - problem.tube, -errors - problem.tube, rough=True).sum(axis=0)
    if problem.nu:
        return ramps(-scores, rough=True)[0]
    return problem.weighted(ramps(1 - problem.signs * scores, rough=True)[0])


class Hinges(Descent):
    """The hinge solver. Its variables are kept times the coupling, which spares a product."""

    settles_at = 0.02

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert problem.ridges is not None and problem.plain_ridge is not None
        self.converges_at, self._ridges, targets = problem.tol, problem.ridges, problem.targets
        self._anchors = targets if problem.tube is not None or problem.nu else problem.signs
        self._low = -problem.weighted(1 - targets if problem.nu else targets)
        self._stiffness = _stiffness(problem)
        factor = preconditioner(problem, self._stiffness, self._ridges)
        self._basis = Basis.of(problem, factor, _BITS)
        self._push = np.zeros((problem.width, 1))
        self._push[-1] = problem.nu * problem.fill
        push = problem.engine.constant(_RELAXATION * self._push)
        self._basis_push = applied(self._basis.factor, push, True).rounded()

        # A large column that is not standardised has hardly any ridge, which makes the proof weak
        # long after the weights have settled. So the estimate of the gap gives it some.
        floor, free = problem.plain_ridge.scaled(-4), 1 - problem.penalised
        ridges = stack([self._ridges, floor + ramps(self._ridges - floor)[0]]) + free
        self._softness = (inverse_sqrt(ridges).fixed * problem.penalised).as_factor()

        shape = problem.width, targets.shape[1]
        self._leading = problem.engine.constant(np.zeros(shape), _BITS)
        self._old = problem.engine.constant(np.zeros(targets.shape), _BITS)
        self._couple(problem.engine.constant(np.eye(_STIFFEST + 1)[1], 0))

    def solve(self) -> Solution:
        return super().solve()._replace(support=self._support)

    def _support(self) -> Secret:
        return (stack([self._derivatives, -self._derivatives]) > _LEAST_PULL).sum(axis=0)

    def step(self, number: int) -> None:
        table, leading, old = self._basis.table, self._leading, self._old
        self._clip(old + table @ leading - self._coupled_anchors)
        relaxed = old + (self._derivatives - old).times(_RELAXATION, bits=2)
        self._old = relaxed.rounded(_BITS)
        # The relaxation times the derivatives, extrapolated by their latest change.
        ahead = 2 * relaxed - old.times(2 - _RELAXATION, bits=2)
        move = (self.problem.averaged(table.T @ ahead) + self._basis_push).scaled(self._stiffness)
        self._leading = (leading - move - applied(self._pull, leading)).rounded(_BITS)
        self._before = leading

    def check(self) -> Check:
        problem, derivatives = self.problem, self._derivatives.as_factor()
        unrelaxed = self._leading + self._before.times(_RELAXATION - 1, bits=2)
        self._weights = weights = applied(self._to_weights, unrelaxed).as_factor()
        pulled = (self._ridges * weights).as_factor()
        penalty = inner(weights, pulled).scaled(-1)
        self._primal = problem.mean(hinge_losses(problem, problem.table @ weights)) + penalty
        heights = -inner(derivatives, self._anchors)
        if problem.tube is not None:
            heights -= self._sizes.sum() * problem.tube
        pulls = (problem.averaged(problem.table.T @ derivatives) + self._push).rounded()
        self._scaled = (stack([pulls, pulls + pulled]) * self._softness).as_factor()
        self._heights = problem.mean(heights)
        objective = self._primal + (weights * self._push).sum()
        of_loss = objective - penalty - self._heights - inner(pulls, weights)
        of_penalty = inner(self._scaled[1], self._scaled[1]).scaled(-1)
        if problem.nu:  # its free offset has no ridge, and its objective may have either sign
            of_penalty += magnitude(pulls[-1, 0] * weights[-1, 0])
        excess = of_loss + of_penalty
        questions = _STIFFENS_AT * of_penalty - of_loss, of_loss - _SOFTENS_AT * of_penalty
        return Check(objective, excess, penalty if problem.nu else objective - excess, questions)

    def adapt(self, number: int, *answers: Secret) -> None:
        if number > _ADAPTS_UNTIL and number % _THEN_EVERY:
            return
        places, level = np.arange(_STIFFEST + 1), self._level
        moves = (
            np.eye(len(places))[(places + by).clip(0, _STIFFEST)] - np.eye(len(places))
            for by in (1, -1)
        )
        changes = stack([(level.reshape(1, -1) @ move)[0] for move in moves])
        leading, (doubles, halves) = self._leading, answers
        self._couple(level + (stack(answers).reshape(-1, 1) * changes).sum(axis=0))
        rise, fall = leading * (1 - level[-1]), (leading * (1 - level[0])).scaled(-1)
        self._leading = leading + doubles * rise - halves * fall

    def weights(self) -> Secret:
        return self._weights

    def proven_excess(self) -> Secret | None:
        if self.problem.nu:  # its free offset leaves the derivatives infeasible
            return None
        dual = self._heights - inner(self._scaled[0], self._scaled[0]).scaled(-1)
        # A bound under 0 is of no use, so there is no reason to show it.
        dual = all_of(self._ridges > _LEAST_RIDGE)[0] * ramps(dual)[0]
        return self._primal * (1 + SLACK) + SLACK - dual

    def _couple(self, level: Secret) -> None:
        """Set the coupling from `level`, a one-hot vector that marks the number of doublings."""
        powers, penalty = 2.0 ** np.arange(_STIFFEST + 1), self._basis.penalty
        assert penalty is not None
        self._level, self._coupling = level, (level * powers).sum()
        loosening = (level * powers[::-1]).sum().scaled(-_STIFFEST)
        self._pull = penalty.times(loosening.times(_RELAXATION, bits=2)).rounded()
        factor = (self._basis.factor * (1 / _RELAXATION)).rounded().times(loosening)
        self._to_weights = factor.scaled(-self._stiffness).rounded(_TO_WEIGHTS_BITS)
        self._coupled_anchors = (self._anchors * self._coupling).scaled(self._stiffness)
        if (tube := self.problem.tube) is not None:
            self._coupled_tube = (tube * self._coupling).scaled(self._stiffness)

    def _clip(self, wanted: Secret) -> None:
        clip = partial(clipped, bits=_BITS, finer=_CLIPPING_BITS - PRODUCT_BITS)
        if self.problem.tube is None:
            width = 1 if (weights := self.problem.sample_weights) is None else weights
            self._derivatives = self._low + clip(wanted - self._low, width)
        else:
            sides = clip(stack([wanted, -wanted]) - self._coupled_tube, 1)
            self._derivatives, self._sizes = sides[0] - sides[1], sides[0] + sides[1]


def _stiffness(problem: Problem) -> int:
    """Return the base-2 logarithm of the softest coupling."""
    if problem.nu:
        return round(math.log2(0.1 * math.sqrt(problem.nu)))
    # A regression's errors are some times smaller than a classifier's margins.
    spread = 1.0 if problem.tube is None else 5.0
    spread *= 1 if problem.sample_weights is None else 4  # a heavy class has larger derivatives
    return round(math.log2(spread * min(max(2.8 * math.sqrt(problem.alpha), 0.028), 2.0)))
