"""The partial likelihood of one party's rows, whose risk sets are all its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.linear.likelihood import TableLikelihood
from unpooled.models.survival.partial_likelihood import Events, PartialLikelihood
from unpooled.models.survival.risk_sets import RiskSets, risk_order
from unpooled.stats.clear_newton import Sums

_LARGEST_SCORE = 150.0


@dataclass(frozen=True)
class LocalPartialLikelihood(TableLikelihood):
    """The partial likelihood in the clear.

    Its sums have a place for an intercept, which stays 0.
    """

    times: Floats
    strata: Floats

    def sums(self, weights: Floats | None) -> Sums:
        found, given = self._at(weights), self.rows.sample_weights
        total = len(self.rows) if given is None else given.sum()
        return Sums(
            total, found.loss, np.append(found.gradient, 0), np.pad(found.hessian(), (0, 1))
        )

    def row_weights(self, weights: Floats | None) -> Floats:
        found = self._at(weights)
        return np.hstack([found.residuals, found.expected])[self._order.argsort()].T

    def score_residuals(self, weights: Floats) -> Iterator[Floats]:
        yield np.pad(self._at(weights).score_residuals()[self._order.argsort()], ((0, 0), (0, 1)))

    def _at(self, weights: Floats | None) -> PartialLikelihood:
        table, offsets = self._table, self.rows.offsets
        scores = table @ (np.zeros(table.shape[1]) if weights is None else weights[:-1])
        scores += 0.0 if offsets is None else offsets[0, self._order] - offsets.mean()
        scores = scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE)[:, np.newaxis]
        return PartialLikelihood(self._sets, self._events, table, scores)

    @cached_property
    def _order(self) -> Indices:
        return risk_order(self.strata, self.times, self.rows.targets[0])

    @cached_property
    def _table(self) -> Floats:
        """The rows about their own medians, so that one extreme cell moves no other's score."""
        table = self.rows.dense()[self._order]
        return np.asarray(table - np.median(table, axis=0)) if len(table) else table

    @cached_property
    def _events(self) -> Events:
        given, happened = self.rows.sample_weights, self.rows.targets.T[self._order]
        return Events.of(self._sets, happened, None if given is None else given.T[self._order])

    @cached_property
    def _sets(self) -> RiskSets:
        keys = np.column_stack([self.strata, self.times, self.rows.targets[0]])[self._order]
        same = np.cumprod(np.diff(keys, axis=0, prepend=np.nan) == 0, axis=1).astype(np.float64)
        return RiskSets(same[:, :1], same[:, 2:])
