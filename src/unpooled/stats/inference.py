"""From a covariance to standard errors, confidence intervals and p-values."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import HypothesisTest
from unpooled.stats.numbers import Numbers, reused

STATISTIC_DIGITS = 10  # binary ones, which give a test statistic three decimal ones
_SINGULAR = 1e-12  # an eigenvalue of a matrix of correlations


class Covariance(NamedTuple):
    """A covariance in the form factor @ middle @ factor.T, of floats or of secrets."""

    factor: Numbers
    middle: Numbers

    def variances(self) -> Numbers:
        """Return the diagonal of the covariance."""
        factor = reused(self.factor)
        return ((factor @ self.middle) * factor).sum(axis=1)


class Sampling(NamedTuple):
    """What the distribution of the estimates depends on, besides their covariance."""

    residual_freedom: int  # the rows, less the weights that were estimated
    squared_error: float | None = None  # its sum, if the variances are multiples of its mean
    clusters: int | None = None

    @property
    def scale(self) -> float:
        """The factor of every variance."""
        if self.squared_error is None:
            return 1.0
        return self.squared_error / max(self.residual_freedom, 1)

    @property
    def freedom(self) -> int | None:
        """The degrees of freedom of Student's t, or None for the normal distribution."""
        if self.clusters is not None:
            return self.clusters - 1
        return None if self.squared_error is None else self.residual_freedom


def wald_table(
    estimates: Floats, variances: Floats, sampling: Sampling, digits: int | None = None
) -> Floats:
    """Return a row for each estimate: itself, its error, its 95% interval and its p-value.

    The errors are first rounded to any significant `digits`.
    """
    from scipy import special

    errors, freedom = np.sqrt(variances.clip(min=0) * sampling.scale), sampling.freedom
    if digits is not None:
        errors = np.array([float(f"{error:.{digits}g}") for error in errors])
    sizes = -np.abs(estimates) / np.maximum(errors, 1e-150)
    tails = special.ndtr(sizes) if freedom is None else special.stdtr(freedom, sizes)
    reach = errors * (special.ndtri(0.975) if freedom is None else special.stdtrit(freedom, 0.975))
    return np.column_stack([estimates, errors, estimates - reach, estimates + reach, 2 * tails])


def chi_squared_test(
    name: str, statistic: float, df: int, sampling: Sampling | None = None
) -> HypothesisTest:
    """Add the p-value. Where intervals use Student's t, it is that of F: the statistic over df."""
    from scipy import special

    scale, freedom = (sampling.scale, sampling.freedom) if sampling else (1.0, None)
    statistic = min(max(statistic, 0.0) / max(scale, 1e-300), 1e300)
    if freedom is None:
        return HypothesisTest(name, statistic, df, float(special.chdtrc(df, statistic)))
    return HypothesisTest(name, statistic, df, float(special.fdtrc(df, freedom, statistic / df)))


def wald_statistic(estimates: Floats, covariance: Floats) -> float | None:
    """Return estimates.T @ inverse(covariance) @ estimates, or None if that has no inverse."""
    errors = np.sqrt(np.diag(covariance).clip(min=1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    if values.min() < _SINGULAR:
        return None
    return float(np.square(vectors.T @ (estimates / errors)) @ (1 / values))
