"""Negative binomial regression (NB2), whose variance is mean + dispersion * mean**2.

The textbook's log-gamma terms grow without bound and cancel as the dispersion a falls to 0. Here
they are expanded by Stirling's formula, so that every term stays small and a = 0 gives Poisson's
likelihood exactly. With y the count, m its mean, e = (y - m) / (1 + a m) and
L = log((1 + a y) / (1 + a m)), minus the log-likelihood is, up to a term in y alone,

    y - y log m - y L - e (1 - a e g(L)) + log(1 + a y) / 2 + S(a) - S(a / (1 + a y))

where g is the first result of `_log_remainders`, and S the first of `_stirling`.
"""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval

from unpooled.arrays import Flags, Floats
from unpooled.models.regression.family import Regression
from unpooled.models.regression.poisson import Poisson
from unpooled.stats.base import DispersedLikelihood
from unpooled.stats.numbers import Numbers, reused, smooth

_SERIES_UNDER = 0.05  # the size of an argument for which a series is the more precise


class NegativeBinomial(Poisson, DispersedLikelihood):
    """The NB2 likelihood. Its parameter is the log of variance / mean at the mean count."""

    @property
    def dispersion(self) -> Numbers:
        return np.maximum(np.expm1(self.parameter), 0) / self.label_mean

    @property
    def raised(self) -> Numbers:
        """The parameter of a dispersion that is larger by 1."""
        return np.log(np.exp(self.parameter) + self.label_mean)

    def derivatives(self, scores: Numbers, counts: Numbers) -> tuple[Numbers, ...]:
        a = reused(self.dispersion)
        rate = reused(a + 1 / self.label_mean)  # of a, in the parameter
        means = reused(np.exp(scores))
        at_mean, at_count = 1 + a * means, 1 + a * counts
        v, w = reused(1 / at_mean), reused(1 / at_count)
        log_ratio = np.log(at_count) - np.log(at_mean)
        e, weight = reused((counts - means) * v), reused(means * v)
        g, j = _log_remainders(log_ratio)
        r, has_count = reused(a * e), counts > 0.5
        whole, less = _stirling_of_any(a), _stirling_up_to_one(has_count * (a * w))
        gamma = whole[0] - less[0]
        loss = counts * (1 - scores - log_ratio) - e * (1 - r * g) + 0.5 * np.log(at_count)

        # Each derivative in a is multiplied by `rate`, to make it one in the parameter.
        e_rate, yw_rate, w_rate = (reused(x * rate) for x in (e, counts * w, w * w))
        gamma_slope = rate * whole[1] - w_rate * less[1]
        gamma_curvature = rate * (rate * whole[2]) + w_rate * (
            2 * yw_rate * less[1] - w_rate * less[2]
        )
        slope = 0.5 * yw_rate - e_rate * (e * g) + has_count * gamma_slope
        curvature = e_rate * (e * yw_rate - 2 * e_rate * (e * j)) - 0.5 * yw_rate**2
        curvature = curvature + has_count * gamma_curvature + slope
        return loss + has_count * gamma, -e, weight * (1 + r), slope, curvature, e_rate * weight

    def check_labels(self, counts: Floats) -> tuple[Flags, str]:
        return (counts >= 0) & (counts % 1 == 0), "whole counts of 0 or more"


@smooth(edges=(-16, -8, -4, -2, 0, 2, 4, 6, 9, 12, 16))
def _log_remainders(log: Floats) -> Sequence[Floats]:
    """With log = log(1 + r), return (r - log) / r**2 and (log - r + r**2 / 2) / r**3."""
    r = np.expm1(log)
    is_small = np.abs(r) < _SERIES_UNDER
    large = np.where(is_small, 1.0, r)
    series = polyval(-r * is_small, 1 / np.arange(3, 15))
    g = np.where(is_small, 0.5 - r * series, (r - log) / large**2)
    return g, np.where(is_small, series, (0.5 - g) / large)


def _stirling(a: Floats) -> Sequence[Floats]:
    """Return what Stirling's formula lacks of log Gamma(1 / a), and two derivatives in a."""
    from scipy.special import digamma, gammaln, polygamma

    series = Polynomial([0, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680, 0, 1 / 1188])
    z = 1 / np.maximum(a, _SERIES_UNDER)
    first, second = digamma(z) - np.log(z) + 0.5 / z, polygamma(1, z) - 1 / z - 0.5 / z**2
    value = gammaln(z) - (z - 0.5) * np.log(z) + z - 0.5 * np.log(2 * np.pi)
    exact = value, -(z**2) * first, z**4 * second + 2 * z**3 * first
    return [np.where(a < _SERIES_UNDER, series.deriv(k)(a), exact[k]) for k in range(3)]


_stirling_up_to_one = smooth(edges=(-0.001, 0.25, 0.5, 1.001))(_stirling)
_stirling_of_any = smooth(edges=(-0.001, *(1.5 ** np.arange(-5.0, 24))))(_stirling)

NEGATIVE_BINOMIAL = Regression(
    "negative-binomial",
    NegativeBinomial(),
    "negative binomial regression (NB2) with the log link",
)
