"""What each model minimises: a mean loss over rows, plus a penalty on the weights.

Weights have a row for each output, whose last entry is its intercept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.rows import Rows
from unpooled.models.linear.options import LinearStudy
from unpooled.stats.base import Loss, Terms
from unpooled.stats.links import IDENTITY

Intercept = Literal["none", "penalised", "free", "absorbed"]  # the last, by a baseline hazard


@dataclass(frozen=True)
class FeatureStatistics:
    """What the agreed statistics say about the pooled rows."""

    mean: Floats
    variance: Floats
    score_scale: float  # the size that scores are expected to have
    label_mean: float = 0.0
    start: float = 0.0  # the intercept from which training begins
    curvature: float = 1.0  # a smooth loss's there, roughly


class LossSums(NamedTuple):
    """The loss and its gradient, added up over rows. The losses have one entry per problem."""

    exact: Floats
    smooth: Floats
    tangent: Floats
    gradient: Floats

    def flatten(self) -> Floats:
        return np.concatenate([part.ravel() for part in self])


@dataclass(frozen=True)
class Objective:
    loss: Loss
    outputs: int
    ridge: float
    intercept: Intercept
    lasso: float = 0.0
    nu: float = 0.0  # the one-class objective adds nu * (1 + intercept)

    @property
    def problems(self) -> int:
        """Count the separate problems: one for each class against the rest, or one in all."""
        return 1 if self.loss.ties_outputs else self.outputs

    @property
    def has_intercept(self) -> bool:
        return self.intercept in ("penalised", "free")

    @property
    def absorbs_means(self) -> bool:
        """Whether a column can be shifted, or a level left out, without moving the optimum."""
        return self.intercept in ("free", "absorbed") and not self.nu and self.has_optimum

    @property
    def has_optimum(self) -> bool:
        """Whether the minimum is a useful model. The Perceptron's is at zero weights."""
        return self.ridge > 0 or not self.loss.kinked

    @property
    def provable(self) -> bool:
        """Whether every weight is penalised, so that tangents of the loss bound the optimum."""
        return self.ridge > 0 and self.lasso == 0 and self.intercept != "free"

    def ridges(self, weights: Floats) -> Floats:
        ridges = np.full(weights.shape, self.ridge)
        ridges[:, -1] *= self.intercept != "free"
        return ridges

    def lassos(self, weights: Floats) -> Floats:
        lassos = np.full(weights.shape, self.lasso)
        lassos[:, -1] = 0.0
        return lassos

    def penalty(self, weights: Floats) -> float:
        total = 0.5 * np.vdot(self.ridges(weights) * weights, weights)
        if self.lasso:
            total += self.lasso * np.abs(weights[:, :-1]).sum()
        return float(total + self.nu * (1 + weights[0, -1]))

    def penalty_gradient(self, weights: Floats) -> Floats:
        """Return the gradient of the penalty without its lasso part, which has none."""
        gradient = self.ridges(weights) * weights
        gradient[:, -1] += self.nu
        return gradient

    def terms(self, rows: Rows, weights: Floats, widths: Floats | None = None) -> Terms:
        widths = np.ones(1) if widths is None else widths
        terms = self.loss.terms(rows.scores(weights), rows.targets, widths[:, np.newaxis])
        return (
            terms
            if rows.sample_weights is None
            else Terms(*(t * rows.sample_weights for t in terms))
        )

    def sample_weights(self, codes: Indices, class_weights: Floats) -> Floats:
        """Weight each row by its class, but not as one of "the rest", as in scikit-learn."""
        weights = class_weights[codes][np.newaxis]
        if self.problems == 1:
            return weights
        return np.where(class_targets(codes, len(class_weights)) > 0, weights, 1.0)

    def unflatten(self, flat: Floats) -> LossSums:
        exact, smooth, tangent = flat[: 3 * self.problems].reshape(3, -1)
        return LossSums(exact, smooth, tangent, flat[3 * self.problems :].reshape(self.outputs, -1))

    def value(self, rows: Rows, weights: Floats) -> float:
        return float(self.terms(rows, weights).exact.sum()) / len(rows) + self.penalty(weights)


ObjectiveOf = Callable[[LinearStudy, int], Objective]  # from a study and its number of outputs


def class_targets(codes: Indices, classes: int) -> Floats:
    """Return +1 for a row of the output's class and -1 elsewhere; two classes share one output."""
    output_classes = np.arange(classes) if classes > 2 else np.array([1])
    return np.asarray(2.0 * (codes == output_classes[:, np.newaxis]) - 1.0)


def goes_by_loss(study: LinearStudy, loss: Loss) -> bool:
    """Whether --cv scores a fold by the model's own loss."""
    return study.metric in (None, loss.name) if study.classifies else loss.link is not IDENTITY
