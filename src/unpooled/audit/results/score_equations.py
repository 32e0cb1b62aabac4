"""The score equations of an opened linear model, less the attacker's own rows.

At the optimum the gradient is zero, and the gradient is linear in each label. So the Newton step
that the true labels would give is no longer than the rounding of the weights. That is one equation
for each weight that is shown. A hidden weight gives none, and its stand-in does no harm.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.audit.results.equations import Equations
from unpooled.audit.results.run import Seen
from unpooled.audit.results.sites import Cells
from unpooled.models.linear.family import LinearFamily
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.schema.types import Category
from unpooled.stats.base import DispersedLikelihood, Likelihood

# How far a weight may lie from the optimum, as a share of its error with the others held fixed.
_EXACT, _ROUNDED, _ROUGH = 1e-6, 0.002, 0.02
_PENALTY_ERROR = 0.05  # the penalty went by exact spreads, and the model holds rounded ones
_LEAST_CURVATURE = 1e-4  # for the rows of a level whose weight stands for infinity


def unreadable(seen: Seen) -> str:
    """Say why this linear model's weights give no equations, or return "" if they do."""
    model, study = seen.model, seen.model.study
    if model.unfinished or model.training.withheld or model.training.withheld_cells:
        return "the model is not the optimum on all rows"
    if len(model.schema.label.classes) > 2 or study.class_weight or model.schema.fourier:
        return "it does not serve several classes, class weights or a kernel"
    if not (study.duration or isinstance(OpenedFit(seen).objective.loss, Likelihood)):
        return "a hinge's gradient is not linear in the label"
    return ""


@dataclass(frozen=True)
class OpenedFit:
    """A linear model as an attacker reads it."""

    seen: Seen

    @cached_property
    def objective(self) -> Objective:
        model = self.seen.model
        study = cast(LinearStudy, model.study)
        if search := model.evidence.search:
            study = msgspec.structs.replace(study, alpha=search.alpha)
        return cast(LinearFamily, model.family).objective(study, 1)

    @property
    def weights(self) -> Floats:
        return np.asarray(cast(LinearPredictor, self.seen.model.predictor).weights[0])

    @cached_property
    def hidden(self) -> Flags:
        return np.isin(range(len(self.weights)), self.seen.model.evidence.rare)

    @cached_property
    def free(self) -> Flags:
        """Which weights were fitted: not a reference level, nor one that the lasso holds at 0."""
        zero, free = (self.weights == 0) & ~self.hidden, np.ones(len(self.weights), bool)
        if self.objective.lasso:
            free = ~zero
        for feature, span in self.seen.model.schema.spans():
            if isinstance(feature, Category) and zero[span].any() and not self.objective.ridge:
                free[span.start + zero[span].argmax()] = False
        free[-1] = self.objective.has_intercept
        return free

    def derivatives(self, scores: Floats, labels: Floats) -> tuple[Floats, ...]:
        """Return each row's loss and its derivatives, for labels as they are in the table."""
        model, loss = self.seen.model, cast(Likelihood, self.objective.loss)
        if isinstance(loss, DispersedLikelihood):
            loss = loss.at(np.log1p(model.training.dispersion or 0.0), 1.0)
        targets = 2 * labels - 1 if model.study.classifies else labels - model.schema.label.centre
        return loss.in_the_clear(scores, targets)

    def penalty(self, rows: float, units: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """Return the gradient and curvature of the penalty on so many rows.

        `units` are the spreads by which it went, as shares of those that the model holds.
        """
        objective, weights = self.objective, self.weights[np.newaxis]
        ridges = objective.ridges(weights) * np.square(units)
        pull = ridges * weights + objective.lassos(weights) * np.sign(weights) * units
        return rows * pull[0], rows * ridges[0]

    def equations(self, offsets: Floats | None = None) -> Equations:
        """Set up the equations in the others' labels, given their features.

        With `offsets` in the place of theirs, the unknowns are the labels less the rest of those.
        """
        seen, own, free = self.seen, len(self.seen.own), self.free
        sides = seen.own, seen.granted
        design = np.vstack([side.design for side in sides])
        if seen.model.evidence.omitted:
            self._omit_thin(design, np.concatenate([side.parties for side in sides]))
        shifts = [seen.own.extra("offset", 0.0), seen.granted.extra("offset", 0.0)]
        scores = design @ self.weights + np.append(
            shifts[0], shifts[1] if offsets is None else offsets
        )
        weights = np.concatenate([side.extra("weights", 1.0) for side in sides])
        labels, spread = seen.own.cells(seen.label), seen.scale(seen.label).spread or 1.0
        gradients = self._partial if seen.model.study.duration else self._by_row
        slopes, gradient, hessian, expected = gradients(design[:, free], scores, weights, labels)
        pull, ridges = (part[free] for part in self.penalty(weights.sum()))
        hessian += np.diag(ridges)

        residual = 1.0
        if self.objective.loss.has_scale:
            residuals = labels - expected[:own]
            residual = max(float(residuals.std()) if own > 1 else spread, 0.01 * spread)
        if offsets is not None:
            spread = max(spread, float(expected.std()), float(shifts[0].std()) if own else 0.0)
        unit = 1 / np.sqrt(hessian.diagonal().clip(min=1e-12))
        inverse = np.linalg.pinv(hessian * np.outer(unit, unit), 1e-12, hermitian=True)
        doubt = pull * unit * np.append(~seen.model.schema.one_hot(), False)[free]
        rounding = self._rounding(weights) * residual
        errors = np.hypot(rounding, _PENALTY_ERROR * np.linalg.norm(inverse * doubt, axis=1))
        steps = (inverse * unit / errors[:, np.newaxis])[~self.hidden[free]]
        gradient = gradient + pull + slopes[:own].T @ (labels - expected[:own])
        return Equations(steps @ slopes[own:].T, -steps @ gradient, expected[own:], spread)

    def _omit_thin(self, design: Floats, parties: Cells) -> None:
        """Take a thin level or flag out of its few rows, as the check of a penalised model does."""
        model, each = self.seen.model, parties == np.unique(parties)[:, np.newaxis]
        for column in design.T[:-1]:
            if len(values := np.unique(column)) != 2:
                continue
            for value, other in (values, values[::-1]):
                counts, fewest = each @ (1 * (column == value)), model.study.min_count
                outside = counts.sum() - counts
                if ((outside > 0) & (outside < fewest)).any():
                    column[each[counts < fewest].any(axis=0)] = other
        for feature, span in model.schema.spans():
            if isinstance(feature, Category) and (shown := ~self.hidden[span]).any():
                lacking = 1 - (levels := design[:, span]) @ shown
                levels += np.outer(lacking, shown / shown.sum())

    def _rounding(self, weights: Floats) -> float:
        model = self.seen.model
        if model.study.duration:
            times = np.append(self.seen.own.extra("time", 0), self.seen.granted.extra("time", 0))
            if len(np.unique(times)) < len(weights):  # Efron's ties are taken for Breslow's
                return _ROUGH
        if model.training.checked:
            return _ROUNDED
        by_newton = model.study.privacy.uses_engine or model.study.intervals
        return _EXACT if by_newton and not self.objective.lasso else _ROUGH

    def _by_row(
        self, design: Floats, scores: Floats, weights: Floats, labels: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each label's part in the gradient, then the gradient and the Hessian where the
        labels are as expected, and those labels."""
        ones = np.ones(len(scores))
        at_zero, at_one = (self.derivatives(scores, label * ones)[1] for label in (0, 1))
        expected = at_zero / (at_zero - at_one)
        curvature = self.derivatives(scores, ones if self.seen.model.study.classifies else expected)
        hessian = (design.T * weights * curvature[2].clip(min=_LEAST_CURVATURE)) @ design
        slopes = design * (weights * (at_one - at_zero))[:, np.newaxis]
        return slopes, np.zeros(design.shape[1]), hessian, expected

    def _partial(
        self, design: Floats, scores: Floats, weights: Floats, labels: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the same for Cox's partial likelihood, whose labels are the events."""
        seen = self.seen
        times, strata = (
            np.append(seen.own.extra(name, 0.0), seen.granted.extra(name, 0.0))
            for name in ("time", "stratum")
        )
        expected = np.full(len(times), (labels.sum() + 1) / (len(labels) + 2))
        risks, means = weights * np.exp(scores - scores.max()), np.zeros(design.shape)
        for stratum in np.unique(strata):
            rows = np.flatnonzero(strata == stratum)
            rows = rows[np.argsort(-times[rows])]
            last = np.searchsorted(-times[rows], -times[rows], "right") - 1
            at_risk = np.cumsum(risks[rows])[last, np.newaxis].clip(min=1e-300)
            means[rows] = np.cumsum(risks[rows, np.newaxis] * design[rows], axis=0)[last] / at_risk
        slopes = (means - design) * weights[:, np.newaxis]
        hessian = (slopes.T * expected / weights) @ slopes
        return slopes, slopes.T @ expected, hessian, expected
