"""The losses of least squares, and of logistic and Poisson regression."""

import math

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.stats.base import Loss, SmoothLoss, Terms
from unpooled.stats.links import LOG, LOGIT


class Squared(SmoothLoss):
    """(y - score)^2 / 2."""

    has_dispersion = True

    def derivatives(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
        residuals = scores - targets
        return 0.5 * residuals**2, residuals, np.ones(residuals.shape)


class Logistic(SmoothLoss):
    """log(1 + exp(-y * score)), for y = +1 or -1."""

    link, most_curvature, name = LOGIT, 0.25, "log_loss"
    ratio = "odds"

    def start(self, targets: Floats, mean: float) -> Floats:
        return math.log(3) * targets

    def derivatives(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
        margins = targets * scores
        decay = np.exp(-np.abs(margins))
        wrong = np.where(margins > 0, decay, 1.0) / (1.0 + decay)
        return np.log1p(decay) - np.minimum(margins, 0.0), -targets * wrong, wrong * (1 - wrong)


class Poisson(SmoothLoss):
    """Half the deviance of a count whose mean is exp(score)."""

    link, name, ratio = LOG, "half_deviance", "rate"

    def derivatives(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
        means, logs = np.exp(scores), np.log(np.where(targets > 0, targets, 1.0))
        return means - targets + targets * (logs - scores), means - targets, means

    def check_target(self, y: Floats) -> tuple[Flags, str]:
        return y >= 0, "counts of 0 or more"


class Multinomial(Loss):
    """Minus the log of the softmax at the row's class, which is the output where y = +1."""

    link, most_curvature, name, ties_outputs = LOGIT, 0.25, "log_loss", True

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        own = targets > 0
        shifted = scores - scores.max(axis=0)
        odds = np.exp(shifted)
        total = odds.sum(axis=0)
        value = (np.log(total) - (shifted * own).sum(axis=0))[np.newaxis]
        return Terms(value, value, value, odds / total - own)
