"""A model's score on one fold, in secret. More is better."""

import numpy as np

from unpooled.models.linear.secure.problem import Problem
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.secret import Secret
from unpooled.mpc.sorting import merged
from unpooled.stats import metrics
from unpooled.stats.numbers import Numbers, inner
from unpooled.stats.secure_moments import ones_of
from unpooled.stats.smooth import Logistic, Multinomial

_LEAST_VARIATION = 1e-5  # keeps r2 finite in a fold whose labels are all equal
_TIE = 1e-4  # by which rounding may put a score behind itself


def fold_score(held: Problem, scores: Secret, settings: Settings) -> Secret:
    """Measure the scores of the held-out rows. An error is in units of the label's spread."""
    score: Secret = _score(held, scores, settings)
    return score


def _score(held: Problem, scores: Secret, settings: Settings) -> Numbers:
    targets = held.targets
    if settings.regresses:
        ones = ones_of(held.row_counts)
        errors, deviations = scores - targets, targets - (ones.T @ targets) / held.rows * ones
        if settings.metric == "rmse":
            return -metrics.rmse(inner(errors, errors), held.rows)
        return metrics.r2(inner(errors, errors), inner(deviations, deviations) + _LEAST_VARIATION)
    if settings.metric == "auc":  # rounding breaks ties at random
        _, labels = merged([scores.rounded(), targets], [1] * held.rows)
        positives = labels[:, 0].within(0, 1)
        return metrics.auc(1 - positives, positives)
    if settings.metric == "accuracy":
        if scores.shape[1] == 1:
            return (held.signs * scores > 0).mean()
        of_true_class = (scores * targets).sum(axis=1)
        return np.all(of_true_class + _TIE > scores.T, axis=0).mean()
    # Brier's score. The derivative of a log loss is the error of the probability.
    misses = held.terms(Multinomial() if scores.shape[1] > 1 else Logistic(), scores)[1]
    return -inner(misses, misses) / held.rows
