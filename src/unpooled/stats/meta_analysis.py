"""A random-effects meta-analysis of estimates that have been opened."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats


class RandomEffects(NamedTuple):
    estimate: float
    variance: float
    q: float  # Cochran's statistic
    i_squared: float  # the share of the estimates' variance that is not due to chance
    tau_squared: float  # the variance of the true effects


def random_effects(estimates: Floats, variances: Floats) -> RandomEffects:
    """Combine two estimates or more by the method of DerSimonian and Laird (1986)."""
    weights = 1 / variances
    q = float(weights @ np.square(estimates - np.average(estimates, weights=weights)))
    excess = max(q - (len(estimates) - 1), 0.0)
    tau_squared = float(excess / (weights.sum() - np.square(weights).sum() / weights.sum()))
    weights = 1 / (variances + tau_squared)
    estimate = float(np.average(estimates, weights=weights))
    return RandomEffects(estimate, 1 / float(weights.sum()), q, excess and excess / q, tau_squared)
