"""Each model's loss, as a function of the scores.

Scores and targets have one line per weight vector and one column per row of the table. A loss
gives its slope for each score; the gradient is then the sum of the rows weighted by those slopes,
which is the form in which the guard examines it.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from unpooled.arrays import Floats


class Terms(NamedTuple):
    """A loss at each row. A loss that ties its weight vectors together gives one line, not many."""

    exact: Floats
    smooth: Floats  # what the optimiser descends
    tangent: Floats  # height of a line with these slopes that lies nowhere above the exact loss
    slopes: Floats


class Loss(Protocol):
    @property
    def kinked(self) -> bool:
        """Whether the loss has corners, and so uses the smoothing width."""

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms: ...


def _ramp(excess: Floats, width: Floats) -> Terms:
    """max(0, excess), with its corner rounded over an interval of `width` centred on it."""
    share = np.clip(excess / width + 0.5, 0.0, 1.0)
    tangent = share * excess
    smooth = tangent + 0.5 * width * share * (1.0 - share)
    return Terms(np.maximum(excess, 0.0), smooth, tangent, share)


@dataclass(frozen=True)
class Hinge:
    """max(0, margin - y * score), for y = +1 or -1. The one-class loss has margin 0 and y = +1."""

    margin: float = 1.0
    kinked = True

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        ramp = _ramp(self.margin - targets * scores, width)
        return ramp._replace(slopes=-targets * ramp.slopes)


@dataclass(frozen=True)
class EpsilonInsensitive:
    """max(0, |y - score| - epsilon), which is one hinge on each side of the tube."""

    epsilon: float
    kinked = True

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        over = _ramp(scores - targets - self.epsilon, width)
        under = _ramp(targets - scores - self.epsilon, width)
        return Terms(
            over.exact + under.exact,
            over.smooth + under.smooth,
            over.tangent + under.tangent,
            over.slopes - under.slopes,
        )


class Squared:
    """(y - score)^2 / 2."""

    kinked = False

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        residuals = scores - targets
        value = 0.5 * residuals**2
        return Terms(value, value, value, residuals)


class Logistic:
    """log(1 + exp(-y * score)), for y = +1 or -1."""

    kinked = False

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        margins = targets * scores
        decay = np.exp(-np.abs(margins))
        value = np.log1p(decay) - np.minimum(margins, 0.0)
        wrong = np.where(margins > 0, decay, 1.0) / (1.0 + decay)
        return Terms(value, value, value, -targets * wrong)


class Multinomial:
    """Minus the log of the softmax at the row's class, which is the line where y = +1."""

    kinked = False

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        own = targets > 0
        shifted = scores - scores.max(axis=0)
        odds = np.exp(shifted)
        total = odds.sum(axis=0)
        value = (np.log(total) - (shifted * own).sum(axis=0))[np.newaxis]
        return Terms(value, value, value, odds / total - own)
