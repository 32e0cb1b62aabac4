"""The losses of least squares and of logistic regression, which penalised models share."""

import math
from typing import Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.stats.base import Likelihood, Loss, Terms
from unpooled.stats.links import LOGIT
from unpooled.stats.numbers import Numbers, logistic, reused, softmax


class Squared(Likelihood):
    """Half the squared error."""

    has_scale = True

    def derivatives(self, scores: Numbers, labels: Numbers) -> tuple[Numbers, ...]:
        residuals = reused(scores - labels)
        return 0.5 * residuals**2, residuals, np.ones_like(residuals)


class Logistic(Likelihood):
    """Minus the log of the probability of the row's class."""

    link, most_curvature, name, ratio = LOGIT, 0.25, "log_loss", "odds"

    def derivatives(self, scores: Numbers, labels: Numbers) -> tuple[Numbers, ...]:
        # By the chance of the other class, so that a row that is predicted well stays precise.
        against = -labels
        wrong, loss = logistic(against * scores)
        return loss, against * wrong, wrong - wrong * wrong

    def start(self, labels: Floats, mean: Floats | float) -> Floats:
        return math.log(3) * labels


class Multinomial(Loss):
    """Minus the log of the softmax at the row's class, which is the output whose label is +1."""

    link, most_curvature, name, ties_outputs = LOGIT, 0.25, "log_loss", True

    def terms(self, scores: Numbers, labels: Numbers, width: Any) -> Terms:
        is_class = 0.5 * (labels + 1)
        chances, surprises = softmax(scores)
        loss = (surprises * is_class).sum(axis=0)[np.newaxis]
        return Terms(loss, loss, loss, chances - is_class)
