"""Cox's (1972) partial likelihood, for floats and for secrets."""

from typing import Any, NamedTuple, Self

import numpy as np

from unpooled.models.survival.risk_sets import RiskSets
from unpooled.stats.base import Loss, Terms
from unpooled.stats.inference import Covariance
from unpooled.stats.numbers import Numbers, divisor, gram, inner, reused


class PartialLoss(Loss):
    """A placeholder that gives the partial likelihood's name and ratio where a `Loss` is wanted."""

    name, ratio = "partial_log_likelihood", "hazard"

    def terms(self, scores: Numbers, labels: Numbers, width: Any) -> Terms:
        raise TypeError("the partial likelihood is not a sum over rows")


class Events(NamedTuple):
    """The events and weights of the rows, as columns in `risk_order`."""

    happened: Numbers  # 1 for a row that ends in the event
    weights: Numbers  # of the rows; minus that at an entry
    observed: Numbers  # each row's weight, if it ends in the event
    counts: Numbers  # the same, but each of the tied events counts with their mean weight

    @classmethod
    def of(
        cls, sets: RiskSets, happened: Numbers, weights: Numbers | None, signs: Numbers = 1
    ) -> Self:
        if weights is None:
            return cls(happened := reused(happened), signs, happened, happened)
        observed = reused(happened * weights)
        return cls(happened, reused(signs * weights), observed, reused(sets.tie_means(observed)))


class Trend(NamedTuple):
    """The partial likelihood's derivatives in the columns' products with time. They add up."""

    gradient: Numbers  # a column
    cross: Numbers  # the second derivatives in a product and a column
    hessian: Numbers

    def score(self, gradient: Numbers, inverse: Numbers) -> tuple[Numbers, Numbers]:
        """Return the score and its covariance, once the model's own coefficients are allowed for.

        `gradient` and the `inverse` Hessian are those of the model, near its optimum.
        """
        response = reused(self.cross @ inverse)
        return self.gradient - response @ gradient, self.hessian - response @ self.cross


class PartialLikelihood:
    """The negative log partial likelihood at some scores, with its derivatives in the weights."""

    def __init__(self, sets: RiskSets, events: Events, table: Numbers, scores: Numbers) -> None:
        self._sets, self._events, self._table = sets, events, table
        self._risks = risks = reused(events.weights * np.exp(scores))
        totals = sets.totals(np.concatenate([risks, risks * table], axis=1))
        self.at_risk = at_risk = divisor(np.where(events.happened, totals[:, :1], 1))
        shares = reused(events.happened / at_risk)
        self._means = reused(totals[:, 1:] * shares)  # of the columns, in each event's risk set
        self._jumps = events.counts * shares  # of the cumulative baseline hazard
        self._hazards = sets.cumulative(self._jumps)
        self.expected = reused(risks * self._hazards)  # each row's expected events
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

    def expected_by(self, clock: Numbers) -> Numbers:
        """Return each row's expected events, where each event counts by its `clock`."""
        # A tie has one time, so Efron's share of it needs no further sum over ties.
        in_ties = self._hazards - self._sets.from_here(self._jumps)
        return self._risks * (self._sets.from_here(clock * self._jumps) + clock * in_ties)

    def trend(self, clock: Numbers) -> Trend:
        """Return the derivatives in each column's product with a function of the time of events."""
        table, events, clocks = self._table, self._events, [reused(clock)]
        clocks.append(reused(clocks[0] * clocks[0]))
        expected = [reused(self.expected_by(own)) for own in clocks]
        cross, hessian = (
            gram(table, weights) - gram(self._means, own * events.counts)
            for weights, own in zip(expected, clocks, strict=True)
        )
        return Trend(table.T @ (expected[0] - clocks[0] * events.observed), cross, hessian)

    def breslow(self, factors: Numbers, are_sampled: bool) -> Numbers:
        """Return what each record adds to Breslow's (1972) cumulative hazard, times its factor.

        Beside that stand what it adds to its variance, and to the hazard's derivatives in minus the
        weights. Rows that `are_sampled` add to the variance by the squares of their weights.
        """
        events, risks = self._events, self._risks
        totals = self._sets.at_risk(np.concatenate([risks, risks * self._table], axis=1))
        shares = reused(events.happened / divisor(np.where(events.happened, totals[:, :1], 1)))
        scaled = reused(shares * factors)
        jumps = reused(events.observed * scaled)
        variances = jumps * (jumps if are_sampled else scaled)
        return np.concatenate([jumps, variances, jumps * (totals[:, 1:] * shares)], axis=1)


def baseline_hazard(sums: Numbers, origin: Numbers, covariance: Covariance) -> tuple[Any, Any, Any]:
    """Return the cumulative hazard of the row `origin`, and the two parts of its variance.

    `sums` are those of `breslow` up to some times. The second part is what the errors of the
    weights add (Tsiatis, 1981).
    """
    slopes = sums[:, 2:] - sums[:, :1] * origin
    spread = Covariance(slopes @ covariance.factor, covariance.middle).variances()
    return sums[:, :1], sums[:, 1:2], spread[:, np.newaxis]
