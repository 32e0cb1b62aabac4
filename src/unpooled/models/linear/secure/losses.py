"""The smooth losses, on secrets."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from unpooled.mpc import arithmetic, floating
from unpooled.mpc.secret import Secret


class Derivatives(NamedTuple):
    value: Secret  # a column
    first: Secret
    second: Secret | None = None  # None: 1 in every row


class SecureLoss(ABC):
    stiffness: int  # its curvature in a score is at most 2 to this power
    has_dispersion = False
    separated_under = -1.0  # a loss over all rows that proves that there is no optimum

    @abstractmethod
    def derivatives(self, scores: Secret, targets: Secret) -> Derivatives: ...

    def at_zero(self, targets: Secret) -> Derivatives:
        return self.derivatives(0 * targets, targets)


class SecureSquared(SecureLoss):
    stiffness, has_dispersion = 0, True

    def derivatives(self, scores: Secret, targets: Secret) -> Derivatives:
        residuals = (scores - targets).as_factor()
        return Derivatives((residuals * residuals).scaled(-1), residuals)


class SecureLogistic(SecureLoss):
    stiffness = -2
    separated_under = 0.5  # a row on the wrong side costs more

    def derivatives(self, scores: Secret, targets: Secret) -> Derivatives:
        # Of the margin, so that a row that is predicted well has a small loss and a precise one.
        signs = 1 - 2 * targets
        wrong, loss = arithmetic.logistic(signs * scores)
        wrong = wrong.as_factor()
        return Derivatives(loss, signs * wrong, wrong - wrong * wrong)

    def at_zero(self, targets: Secret) -> Derivatives:
        return Derivatives(0 * targets + math.log(2), 0.5 - targets)


class SecureMultinomial(SecureLoss):
    """It gives no second derivative, so only a first-order method can use it."""

    stiffness = -1

    def derivatives(self, scores: Secret, targets: Secret) -> Derivatives:
        classes = scores.shape[1]
        behind = arithmetic.largest(scores.T).reshape(-1, 1) - scores
        odds = arithmetic.decay(behind - arithmetic.ramps(behind - arithmetic.FLAT, rough=True)[0])
        total = odds.rounded().sum(axis=1).reshape(-1, 1)
        # The rough maximum lets the total stray a little beyond 1 and the number of classes.
        bits = (classes + 1).bit_length()
        share = arithmetic.reciprocal(total.scaled(-bits), 0.99 * 2.0**-bits).scaled(-bits)
        own = (behind * targets).sum(axis=1).reshape(-1, 1)
        return Derivatives(floating.log(total, -1, bits) + own, odds * share - targets)


SMOOTH = {  # by the name of the loss in the clear
    "Logistic": SecureLogistic(),
    "Multinomial": SecureMultinomial(),
    "Squared": SecureSquared(),
}
