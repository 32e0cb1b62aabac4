"""The losses of support vector machines, whose corners can be rounded."""

from dataclasses import dataclass

import numpy as np

from unpooled.arrays import Floats
from unpooled.stats.base import Loss, Terms


def _ramp(excess: Floats, width: Floats) -> Terms:
    """Return max(0, excess), with its corner rounded over an interval of `width` about it."""
    share = np.clip(excess / width + 0.5, 0.0, 1.0)
    tangent = share * excess
    smooth = tangent + 0.5 * width * share * (1.0 - share)
    return Terms(np.maximum(excess, 0.0), smooth, tangent, share)


@dataclass(frozen=True)
class Hinge(Loss):
    """max(0, margin - y * score), for y = +1 or -1. The one-class loss has margin 0 and y = +1."""

    margin: float = 1.0
    kinked = True
    name = "hinge_loss"

    def terms(self, scores: Floats, labels: Floats, width: Floats) -> Terms:
        ramp = _ramp(self.margin - labels * scores, width)
        return ramp._replace(derivatives=-labels * ramp.derivatives)


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """max(0, |y - score| - epsilon), which is one hinge on each side of the tube."""

    epsilon: float
    kinked = True

    def terms(self, scores: Floats, labels: Floats, width: Floats) -> Terms:
        over = _ramp(scores - labels - self.epsilon, width)
        under = _ramp(labels - scores - self.epsilon, width)
        return Terms(
            over.exact + under.exact,
            over.smooth + under.smooth,
            over.tangent + under.tangent,
            over.derivatives - under.derivatives,
        )
