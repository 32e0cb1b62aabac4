"""Cox's (1972) partial likelihood, for floats and for secrets."""

from typing import Any, NamedTuple, Self

import numpy as np

from unpooled.models.survival.risk_sets import RiskSets
from unpooled.stats.base import Loss, Terms
from unpooled.stats.numbers import Numbers, divisor, gram, inner, reused


class PartialLoss(Loss):
    """A placeholder that gives the partial likelihood's name and ratio where a `Loss` is wanted."""

    name, ratio = "partial_log_likelihood", "hazard"

    def terms(self, scores: Numbers, labels: Numbers, width: Any) -> Terms:
        raise TypeError("the partial likelihood is not a sum over rows")


class Events(NamedTuple):
    """The events and weights of the rows, as columns in `risk_order`."""

    happened: Numbers  # 1 for a row that ends in the event
    weights: Numbers  # of the rows
    observed: Numbers  # each row's weight, if it ends in the event
    counts: Numbers  # the same, but each of the tied events counts with their mean weight

    @classmethod
    def of(cls, sets: RiskSets, happened: Numbers, weights: Numbers | None) -> Self:
        if weights is None:
            return cls(happened := reused(happened), 1, happened, happened)
        observed = reused(happened * weights)
        return cls(happened, weights, observed, reused(sets.tie_means(observed)))


class PartialLikelihood:
    """The negative log partial likelihood at some scores, with its derivatives in the weights."""

    def __init__(self, sets: RiskSets, events: Events, table: Numbers, scores: Numbers) -> None:
        self._sets, self._events, self._table = sets, events, table
        self._risks = risks = reused(events.weights * np.exp(scores))
        totals = sets.totals(np.concatenate([risks, risks * table], axis=1))
        at_risk = divisor(np.where(events.happened, totals[:, :1], 1))
        shares = reused(events.happened / at_risk)
        self._means = reused(totals[:, 1:] * shares)  # of the columns, in each event's risk set
        self._jumps = events.counts * shares  # of the cumulative baseline hazard
        self.expected = reused(risks * sets.cumulative(self._jumps))  # each row's expected events
        self.residuals = self.expected - events.observed
        self.loss = inner(events.counts, np.log(at_risk)) - inner(events.observed, scores)
        self.gradient = table.T @ self.residuals

    def hessian(self) -> Numbers:
        return gram(self._table, self.expected) - gram(self._means, self._events.counts)

    def score_residuals(self) -> Numbers:
        """Return the score residuals of Therneau and Grambsch (2000), with Efron's ties."""
        at_event = self._events.observed * self._sets.tie_means(self._means)
        while_at_risk = self._risks * self._sets.cumulative(self._jumps * self._means)
        return self.residuals * self._table + at_event - while_at_risk
