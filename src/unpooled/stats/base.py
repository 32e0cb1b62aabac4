"""What a loss is. Optimisers, the guard and the intervals ask this, and never a model's name.

Scores and targets have a row for each output and a column for each row of the table. A loss gives
its derivative in each score. The gradient is then the sum of the table's rows weighted by those
derivatives, which is the form in which the guard examines it.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import RatioKind
from unpooled.stats.links import IDENTITY, LinkFunction, LogLink

_LARGEST_LOG_SCORE = 50.0  # an optimiser's trial beyond it must not overflow a masked sum


class Terms(NamedTuple):
    """A loss at each row. A loss that ties its outputs together gives one row of each value."""

    exact: Floats
    smooth: Floats  # what the optimiser descends
    tangent: Floats  # height of a line with these derivatives that lies nowhere above the loss
    derivatives: Floats


class Loss(ABC):
    """Never negative: give half the deviance, not minus the log-likelihood."""

    link: LinkFunction = IDENTITY
    kinked: bool = False  # whether it has corners, and so uses the smoothing width
    ties_outputs: bool = False  # else each output is a problem of its own
    most_curvature: float = 1.0  # in a score; for a loss that has no bound, a typical value
    name: str = "loss"  # as a metric
    has_dispersion: bool = False  # whether the errors' variance is estimated from the loss
    ratio: RatioKind | None = None  # what the exponential of a coefficient is a ratio of

    @abstractmethod
    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms: ...

    def check_target(self, y: Floats) -> tuple[Flags, str] | None:
        """For a loss that takes only some numbers: which labels it can take, and those in words."""
        return None


class SmoothLoss(Loss):
    """A loss of one output with two derivatives, from which intervals follow too."""

    @abstractmethod
    def derivatives(self, scores: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
        """The loss, and its first and second derivative in the score."""

    def start(self, targets: Floats, mean: float) -> Floats:
        """The scores from which IRLS begins: those of means halfway to the labels."""
        if isinstance(self.link, LogLink):
            return np.log((targets + mean) / 2)
        return np.zeros(len(targets))

    def bounded(self, scores: Floats) -> Floats:
        if isinstance(self.link, LogLink):
            return scores.clip(-14 * _LARGEST_LOG_SCORE, _LARGEST_LOG_SCORE)
        return scores

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        value, first, _ = self.derivatives(self.bounded(scores), targets)
        return Terms(value, value, value, first)
