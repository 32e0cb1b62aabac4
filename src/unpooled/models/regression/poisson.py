"""Poisson regression, for counts and rates."""

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining
from unpooled.models.regression.family import Regression
from unpooled.models.regression.secure.counts import RescaledCountTraining
from unpooled.stats.base import Likelihood
from unpooled.stats.links import LOG
from unpooled.stats.numbers import Numbers


class Poisson(Likelihood):
    """A count whose mean is exp(score)."""

    link, name, ratio = LOG, "half_deviance", "rate"

    def derivatives(self, scores: Numbers, counts: Numbers) -> tuple[Numbers, ...]:
        means = np.exp(scores)
        return means - counts * scores, means - counts, means

    def saturated(self, counts: Floats) -> Floats:
        return counts - counts * np.log(np.where(counts > 0, counts, 1.0))

    def check_labels(self, counts: Floats) -> tuple[Flags, str]:
        return counts >= 0, "counts of 0 or more"


class PoissonRegression(Regression):
    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        return RescaledCountTraining(settings=settings)


POISSON = PoissonRegression("poisson", Poisson(), "Poisson regression with the log link")
