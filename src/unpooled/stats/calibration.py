"""The calibration slope and intercept of predicted probabilities, in the clear (Cox, 1958)."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Metrics
from unpooled.stats.clear_newton import ClearNewton, Columns, Sums
from unpooled.stats.smooth import Logistic

CALIBRATION = ("calibration_slope", "calibration_intercept")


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

    counts, labels = np.array([negatives, positives]), np.array([[-1.0], [1.0]])

    def sums_at(weights: Floats) -> Sums:
        terms = Logistic().derivatives(table @ weights + offsets, labels)
        losses, slopes, curvatures = (counts * terms).sum(axis=1)
        return Sums(counts.sum(), losses.sum(), slopes @ table, table.T * curvatures @ table)

    first, sizes = sums_at(np.zeros(table.shape[1])), np.sqrt(np.mean(table**2, axis=0))
    newton = ClearNewton(first, round(first.weight), Columns(sizes, np.ones(len(sizes), bool)))
    newton.objective = first.loss  # far offsets can make the first step overshoot
    newton.minimise(sums_at)
    return float(newton.weights[-1]) if newton.converged and not newton.collinear.any() else None
