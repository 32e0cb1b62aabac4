"""The partial likelihood of one party's rows, whose risk sets are all its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Baseline
from unpooled.models.linear.extras import Extras
from unpooled.models.linear.likelihood import TableLikelihood
from unpooled.models.survival.partial_likelihood import Events, PartialLikelihood, baseline_hazard
from unpooled.models.survival.points import point
from unpooled.models.survival.proportional_hazards import clock_of, weight_sums
from unpooled.models.survival.risk_sets import RiskSets
from unpooled.models.survival.timeline import Timeline
from unpooled.stats.clear_newton import Sums
from unpooled.stats.inference import Covariance

_LARGEST_SCORE = 150.0


@dataclass(frozen=True)
class LocalPartialLikelihood(TableLikelihood):
    """The partial likelihood in the clear.

    Its sums have a place for an intercept, which stays 0.
    """

    keys: Extras  # each row's time and stratum, and any entry

    def sums(self, weights: Floats | None) -> Sums:
        found, given = self._at(weights), self.rows.sample_weights
        total = len(self.rows) if given is None else given.sum()
        return Sums(
            total, found.loss, np.append(found.gradient, 0), np.pad(found.hessian(), (0, 1))
        )

    def row_weights(self, weights: Floats | None) -> Floats:
        found = self._at(weights)
        return self._by_row(np.hstack([found.residuals, found.expected])).T

    def score_residuals(self, weights: Floats) -> Iterator[Floats]:
        yield np.pad(self._by_row(self._at(weights).score_residuals()), ((0, 0), (0, 1)))

    def trend_sums(self, weights: Floats) -> Floats:
        """Return the model's Hessian, the parts of its `Trend` and the `weight_sums`, all flat."""
        found = self._at(weights)
        parts = [found.hessian(), *found.trend(self._clock), *weight_sums(self._events)]
        return np.concatenate(list(map(np.ravel, parts)))

    def trend_row_weights(self, weights: Floats) -> Floats:
        """Return each row's weight in the three parts of the `Trend`."""
        found, clock = self._at(weights), self._clock
        first, second = found.expected_by(clock), found.expected_by(clock**2)
        return self._by_row(np.hstack([first - clock * self._events.observed, first, second])).T

    def baseline(
        self, weights: Floats, covariance: Covariance, times: Sequence[float], are_sampled: bool
    ) -> Baseline:
        """Return the survival of a row of zeros, at those times to which some row is followed."""
        timeline, origin = self._timeline, -self._medians
        terms = self._at(weights).breslow(np.exp(origin @ weights[:-1]), are_sampled)
        followed = np.array([time for time in times if time <= timeline.times.max()])[:, np.newaxis]
        factor = Covariance(covariance.factor[:-1], covariance.middle)
        hazards, *variances = baseline_hazard((timeline.times <= followed) @ terms, origin, factor)
        at_risk = ((timeline.times >= followed) @ timeline.signs).astype(int)
        columns = followed, at_risk, np.exp(-hazards), sum(variances)
        return Baseline(0.0, tuple(map(point, *(np.ravel(own).tolist() for own in columns))))

    def _at(self, weights: Floats | None) -> PartialLikelihood:
        table, offsets = self._table, self.rows.offsets
        scores = table @ (np.zeros(table.shape[1]) if weights is None else weights[:-1])
        scores += 0.0 if offsets is None else offsets[0, self._timeline.rows] - offsets.mean()
        scores = scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE)[:, np.newaxis]
        return PartialLikelihood(self._sets, self._events, table, scores)

    def _by_row(self, values: Floats) -> Floats:
        """Add up the values of each row's exit and any entry, in the order of the rows."""
        ordered = values[self._timeline.rows.argsort(kind="stable")]
        return ordered[::2] + ordered[1::2] if "entry" in self.keys else ordered

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline.of(self.keys, self.rows.targets[0])

    @cached_property
    def _medians(self) -> Floats:
        table = self.rows.dense()
        return np.asarray(np.median(table, axis=0)) if len(table) else np.zeros(table.shape[1])

    @cached_property
    def _table(self) -> Floats:
        """The rows about their own medians, so that one extreme cell moves no other's score."""
        return np.asarray(self.rows.dense()[self._timeline.rows] - self._medians)

    @cached_property
    def _events(self) -> Events:
        given, (rows, _, _, happened, signs) = self.rows.sample_weights, self._timeline
        weights = None if given is None else given.T[rows]
        return Events.of(self._sets, happened[:, np.newaxis], weights, signs[:, np.newaxis])

    @cached_property
    def _clock(self) -> Floats:
        signs = self._timeline.signs[:, np.newaxis]
        return np.asarray(clock_of(self._sets, self._events.happened, signs))

    @cached_property
    def _sets(self) -> RiskSets:
        _, strata, times, events, _ = self._timeline
        keys = np.column_stack([strata, times, events])
        same = np.cumprod(np.diff(keys, axis=0, prepend=np.nan) == 0, axis=1).astype(np.float64)
        return RiskSets(same[:, :1], same[:, 2:])
