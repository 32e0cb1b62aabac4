"""The calibration slope and intercept of predicted probabilities, in the clear (Cox, 1958)."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Metrics
from unpooled.stats.links import LOGIT

CALIBRATION = ("calibration_slope", "calibration_intercept")
_MOST_STEPS = 60


def calibration(log_odds: Floats, negatives: Floats, positives: Floats) -> Metrics:
    """Regress the class on the predicted log odds, and then on a constant with them as offset."""
    ones = np.ones((len(log_odds), 1))
    slope = _logistic_fit(np.column_stack([ones, log_odds]), 0 * log_odds, negatives, positives)
    intercept = _logistic_fit(ones, log_odds, negatives, positives)
    return dict(zip(CALIBRATION, (slope, intercept), strict=True))


def _logistic_fit(
    table: Floats, offsets: Floats, negatives: Floats, positives: Floats
) -> float | None:
    """Return the last coefficient, if it has a finite estimate."""

    def loss(weights: Floats) -> float:
        scores = table @ weights + offsets
        return float(negatives @ np.logaddexp(0, scores) + positives @ np.logaddexp(0, -scores))

    weights, rows = np.zeros(table.shape[1]), negatives + positives
    for _ in range(_MOST_STEPS):
        chances = LOGIT.inverse((table @ weights + offsets)[:, np.newaxis])
        hessian = table.T * (rows * chances.prod(axis=1)) @ table
        sizes = np.sqrt(np.diag(hessian))  # so that one extreme score is no sign of collinearity
        if not (sizes.all() and np.linalg.cond(hessian / np.outer(sizes, sizes)) < 1e12):
            return None
        step = np.linalg.solve(hessian, (positives - rows * chances[:, 1]) @ table)
        if np.abs(table @ step).max() < 1e-5:
            return float(weights[-1] + step[-1])
        while loss(weights + step) > loss(weights) * (1 + 1e-12):
            step /= 2
        weights += step
    return None
