"""Cox's (1972) partial likelihood of one party's rows, whose risk sets are all its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.linear.likelihood import Curve, Likelihood
from unpooled.models.survival.risk_sets import RiskSets, risk_order
from unpooled.stats.base import Loss, Terms

_LARGEST_SCORE = 150.0


class PartialLoss(Loss):
    name, ratio = "partial_log_likelihood", "hazard"

    def terms(self, scores: Floats, targets: Floats, width: Floats) -> Terms:
        raise TypeError("the partial likelihood is not a sum over rows")


class _Hazards(NamedTuple):
    loss: float
    risks: Floats  # each row's weight times its relative hazard
    jumps: Floats  # of the cumulative baseline hazard
    expected: Floats  # each row's expected events
    means: Floats  # of the columns, in each row's risk set


@dataclass(frozen=True)
class PartialLikelihood(Likelihood):
    times: Floats
    strata: Floats

    def curve(self, weights: Floats | None) -> Curve:
        table, found = self._table, self._hazards(weights)
        gradient = (found.expected - self._observed).T @ table
        hessian = table.T @ (found.expected * table) - found.means.T @ (self._counts * found.means)
        return Curve(
            self._weights.sum(), found.loss, np.append(gradient, 0), np.pad(hessian, (0, 1))
        )

    def row_weights(self, weights: Floats | None) -> Floats:
        expected = self._hazards(weights).expected
        return np.hstack([expected - self._observed, expected])[self._order.argsort()].T

    def score_residuals(self, weights: Floats) -> Iterator[Floats]:
        """As in Therneau and Grambsch (2000), with Efron's shares."""
        found, sets = self._hazards(weights), self._sets
        residuals = (found.expected - self._observed) * self._table
        residuals += self._observed * sets.tie_means(found.means)
        residuals -= found.risks * sets.cumulative(found.jumps * found.means)
        yield np.pad(residuals[self._order.argsort()], ((0, 0), (0, 1)))

    def _hazards(self, weights: Floats | None) -> _Hazards:
        table, offsets = self._table, self.rows.offsets
        scores = table @ (np.zeros(table.shape[1]) if weights is None else weights[:-1])
        scores += 0.0 if offsets is None else offsets[0, self._order] - offsets.mean()
        scores = scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE)[:, np.newaxis]
        risks = self._weights * np.exp(scores)
        totals = self._sets.totals(np.hstack([risks, risks * table]))
        at_risk = np.where(self._counts > 0, totals[:, :1], 1.0).clip(min=1e-100)
        loss = np.sum(self._counts * np.log(at_risk) - self._observed * scores)
        jumps = self._counts / at_risk
        means = totals[:, 1:] / at_risk * (self._counts > 0)
        return _Hazards(float(loss), risks, jumps, risks * self._sets.cumulative(jumps), means)

    @cached_property
    def _order(self) -> Indices:
        return risk_order(self.strata, self.times, self.rows.targets[0])

    @cached_property
    def _table(self) -> Floats:
        """About its own medians, so that one extreme cell moves no other row's score."""
        table = self.rows.dense()[self._order]
        return np.asarray(table - np.median(table, axis=0)) if len(table) else table

    @cached_property
    def _weights(self) -> Floats:
        given = self.rows.sample_weights
        return (np.ones((1, len(self.rows))) if given is None else given).T[self._order]

    @cached_property
    def _observed(self) -> Floats:
        return self._weights * self.rows.targets.T[self._order]

    @cached_property
    def _counts(self) -> Floats:
        """Each of the tied events counts with their mean weight."""
        return np.asarray(self._sets.tie_means(self._observed))

    @cached_property
    def _sets(self) -> RiskSets:
        keys = np.column_stack([self.strata, self.times, self.rows.targets[0]])[self._order]
        same = np.cumprod(np.diff(keys, axis=0, prepend=np.nan) == 0, axis=1).astype(np.float64)
        return RiskSets(same[:, :1], same[:, 2:])
