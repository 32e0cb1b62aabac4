"""Link functions: from the mean of a label, or the probabilities of its classes, to a score."""

import math
from abc import ABC, abstractmethod

import numpy as np

from unpooled.arrays import Floats


class LinkFunction(ABC):
    @abstractmethod
    def link(self, mean: float) -> float: ...

    @abstractmethod
    def inverse(self, scores: Floats) -> Floats:
        """`scores` has a column for each output."""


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


class LogitLink(LinkFunction):
    """Its inverse has a column for each class: the softmax, with 0 as the first of two scores."""

    def link(self, mean: float) -> float:
        return math.log(mean / (1 - mean))

    def inverse(self, scores: Floats) -> Floats:
        return np.exp(self.log_inverse(scores))

    def log_inverse(self, scores: Floats) -> Floats:
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        return np.asarray(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))


IDENTITY, LOG, LOGIT = IdentityLink(), LogLink(), LogitLink()
