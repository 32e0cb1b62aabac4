"""Probit regression: all that a new model has to write."""

import numpy as np
from scipy.special import log_ndtr

from unpooled.models.regression.family import Regression
from unpooled.stats.base import Likelihood
from unpooled.stats.links import ProbabilityLink


class ProbitLink(ProbabilityLink):
    def log_odds(self, scores):
        return log_ndtr(scores) - log_ndtr(-scores)


class Probit(Likelihood):
    link, name = ProbitLink(), "log_loss"

    def derivatives(self, scores, labels):
        margins = labels * scores
        log_chance = log_ndtr(margins)
        mills = np.exp(-0.5 * margins**2 - log_chance) / np.sqrt(2 * np.pi)
        return -log_chance, -labels * mills, mills * (mills + margins)


PROBIT = Regression("probit", Probit())
