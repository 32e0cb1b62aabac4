"""What a loss and a likelihood are. Solvers, the guard and the intervals ask these, never a name.

A loss gives its derivative in each row's score. The gradient is then the sum of the table's rows
weighted by those derivatives, which is the form in which the guard examines it.
"""

import copy
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import RatioKind
from unpooled.stats.links import IDENTITY, LinkFunction, LogLink
from unpooled.stats.numbers import Numbers

LOSSES: dict[str, type["Loss"]] = {}  # by `Loss.key`
_LARGEST_LOG_SCORE = 50.0  # an optimiser's trial beyond it must not overflow a masked sum


class Terms(NamedTuple):
    """A loss at each row. A loss that ties its outputs together gives one row of each value."""

    exact: Numbers
    smooth: Numbers  # what the optimiser descends
    tangent: Numbers  # height of a line with these derivatives that lies nowhere above the loss
    derivatives: Numbers


class Loss(ABC):
    """The cost of each row's score. It is never negative."""

    link: LinkFunction = IDENTITY
    kinked: bool = False  # whether it has corners, and so uses the smoothing width
    ties_outputs: bool = False  # else each output is a problem of its own
    most_curvature: float = 1.0  # in a score; for a loss that has no bound, a typical value
    name: str = "loss"  # as a metric
    has_scale: bool = False  # whether it is the squared error, whose variance must be estimated
    has_parameter: bool = False  # whether it is a `DispersedLikelihood`
    ratio: RatioKind | None = None  # what the exponential of a coefficient is a ratio of
    key: str  # by which every computing role finds this class in its own package

    def __init_subclass__(cls) -> None:
        cls.key = f"{cls.__module__}.{cls.__qualname__}"
        LOSSES[cls.key] = cls

    @abstractmethod
    def terms(self, scores: Numbers, labels: Numbers, width: Any) -> Terms:
        """Return the loss of each row. The arrays have a row for each output."""

    def check_labels(self, labels: Floats) -> tuple[Flags, str] | None:
        """If only some numbers can be labels, say which of these can, and describe them."""
        return None


class Likelihood(Loss):
    """A generalised linear model. Its `derivatives` run on floats and on secrets alike.

    The labels of two classes are -1 and +1.
    """

    @abstractmethod
    def derivatives(self, scores: Numbers, labels: Numbers) -> tuple[Numbers, ...]:
        """Return minus each row's log-likelihood, and its first two derivatives in the score."""

    def saturated(self, labels: Floats) -> Floats | None:
        """Return the least that each row's loss can be, unless that is 0.

        It is taken off the loss, which leaves half the deviance.
        """
        return None

    def in_the_clear(self, scores: Floats, labels: Floats) -> tuple[Floats, ...]:
        """Return half the deviance with its derivatives, at scores too small to overflow."""
        if isinstance(self.link, LogLink):
            scores = scores.clip(-14 * _LARGEST_LOG_SCORE, _LARGEST_LOG_SCORE)
        loss, *derivatives = self.derivatives(scores, labels)
        least = self.saturated(labels)
        return loss if least is None else loss - least, *derivatives

    def start(self, labels: Floats, mean: Floats | float) -> Floats:
        """Return the scores from which IRLS begins: those of means halfway to the labels."""
        if isinstance(self.link, LogLink):
            return np.log((labels + mean) / 2)
        return np.zeros(len(labels))

    def terms(self, scores: Numbers, labels: Numbers, width: Any) -> Terms:
        at = self.in_the_clear if isinstance(scores, np.ndarray) else self.derivatives
        loss, first, *_ = at(scores, labels)
        return Terms(loss, loss, loss, first)


class DispersedLikelihood(Likelihood):
    """A likelihood with one further parameter, which is fitted with the weights.

    The parameter starts at 0 and cannot go below it. A change of 1 should be a large one.
    `derivatives` gives three more arrays: the first and second derivative in the parameter, and
    the mixed derivative in the parameter and the score.
    """

    has_parameter = True
    parameter: Numbers = 0.0
    label_mean: Numbers = 1.0  # over all rows

    def at(self, parameter: Numbers, label_mean: Numbers) -> Self:
        """Return this likelihood at another value of its parameter."""
        moved = copy.copy(self)
        moved.parameter, moved.label_mean = parameter, label_mean
        return moved

    @property
    def raised(self) -> Numbers:
        """A much larger parameter, from which a second search for the optimum starts."""
        return self.parameter + 4

    @property
    @abstractmethod
    def dispersion(self) -> Numbers:
        """The figure that is reported. It is 0 where the parameter is."""
