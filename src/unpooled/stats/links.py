"""Link functions: from the mean of a label, or the probabilities of its classes, to a score."""

import math
from abc import ABC, abstractmethod

import numpy as np

from unpooled.arrays import Floats


class LinkFunction(ABC):
    @abstractmethod
    def link(self, mean: float) -> float:
        """Return the score that gives this mean."""

    @abstractmethod
    def inverse(self, scores: Floats) -> Floats:
        """Return the means. `scores` has a column for each output."""


class IdentityLink(LinkFunction):
    def link(self, mean: float) -> float:
        return mean

    def inverse(self, scores: Floats) -> Floats:
        return scores


class LogLink(LinkFunction):
    def link(self, mean: float) -> float:
        return math.log(max(mean, 1e-12))

    def inverse(self, scores: Floats) -> Floats:
        return np.exp(np.minimum(scores, 700.0))


class ProbabilityLink(LinkFunction):
    """A link that gives each class a probability. A subclass need only write `log_odds`."""

    @abstractmethod
    def log_odds(self, scores: Floats) -> Floats:
        """Return the log odds of the second class for each score.

        They must rise with the score and be 0 at 0, where the predicted class changes.
        """

    def link(self, mean: float) -> float:
        from scipy.optimize import brentq

        wanted = LOGIT.link(mean)
        return float(brentq(lambda score: self.log_odds(np.array(score)) - wanted, -1e9, 1e9))

    def inverse(self, scores: Floats) -> Floats:
        """Return the probabilities, with a column for each class."""
        return np.exp(self.log_inverse(scores))

    def log_inverse(self, scores: Floats) -> Floats:
        """Return the logarithms of the probabilities, with a column for each class."""
        logits = self.log_odds(scores)
        if logits.shape[1] == 1:
            logits = np.column_stack([np.zeros(len(logits)), logits])
        return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


class LogitLink(ProbabilityLink):
    """The score is the log odds. With a score for each class, the inverse is the softmax."""

    def log_odds(self, scores: Floats) -> Floats:
        return scores

    def link(self, mean: float) -> float:
        return math.log(mean / (1 - mean))


IDENTITY, LOG, LOGIT = IdentityLink(), LogLink(), LogitLink()
