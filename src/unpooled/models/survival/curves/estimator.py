"""Kaplan and Meier's (1958) estimator and the log-rank test, for floats and for secrets.

Weights count rows, unless their `squares` are given. Then, as in Xie and Liu (2005), a risk set is
worth its squared sum of weights over its sum of squared weights.
"""

from typing import NamedTuple

import numpy as np

from unpooled.models.survival.risk_sets import RiskSets
from unpooled.stats.numbers import Numbers, divisors, reused, within

_LEAST = 2.0**-20  # stands for a risk set that has run out


class Records(NamedTuple):
    """Exits and entries in `risk_order`, with a column for each group. Weights average about 1."""

    ended: Numbers  # 1 for an event in the group
    present: Numbers  # the row's weight at its exit, and minus that at its entry
    observed: Numbers  # one column: the row's weight at its event
    squares: Numbers | None = None  # as `present`, with the squares of the weights
    one_row: Numbers = 1  # what a single row weighs, where weights count rows

    def divisors(self, *sums: Numbers) -> list[Numbers]:
        return divisors(*(within(own, 0, 4 * len(self.ended)) for own in sums), least=_LEAST)


class ProductLimit:
    """Takes tied events one after another, which gives the same products and sums."""

    def __init__(self, sets: RiskSets, records: Records) -> None:
        self._sets, self._records, self._ended = sets, records, reused(records.ended)
        at_risk = self._of_own_group(sets.so_far(records.present))
        self._before, self._after = records.divisors(at_risk, at_risk - records.observed)

    def falls(self) -> Numbers:
        """Return what each record takes from the logarithm of survival."""
        return self._ended * (np.log(self._before) - np.log(self._after))

    def variances(self) -> Numbers:
        """Return what each record adds to Greenwood's variance of that logarithm."""
        sets, records, terms = self._sets, self._records, 1 / self._after - 1 / self._before
        if records.squares is not None:
            (weight,) = records.divisors(self._of_own_group(sets.at_risk(records.present)))
            terms = terms * (self._of_own_group(sets.at_risk(records.squares)) / weight)
        return self._ended * terms

    def _of_own_group(self, values: Numbers) -> Numbers:
        return (self._ended * values).sum(axis=1)[:, np.newaxis]


def log_rank(sets: RiskSets, records: Records) -> tuple[Numbers, Numbers]:
    """Return the observed less the expected events of all groups but one, and their covariance.

    Where weights count rows, the covariance is in units of `one_row`.
    """
    by_group, observed = sets.at_risk(records.present), reused(records.observed)
    # Between events a risk set can be empty but for rounding, which no division may magnify.
    happened = records.ended.sum(axis=1)[:, np.newaxis]
    at_risk = by_group.sum(axis=1)[:, np.newaxis] + (1 - happened)
    per_weight = reused(1 / records.divisors(at_risk)[0])
    shares = square_shares = reused(by_group * per_weight)
    if records.squares is not None:
        square_shares = reused(sets.at_risk(records.squares) * per_weight)
    mean_weight = square_shares.sum(axis=1)[:, np.newaxis]
    (others,) = records.divisors(at_risk - mean_weight * records.one_row)
    counted = reused(observed * ((at_risk - sets.tie_totals(observed)) / others))
    half = (counted * (square_shares - 0.5 * (mean_weight * shares))).T @ shares
    covariance = (counted.T @ square_shares) * np.eye(len(half)) - half - half.T
    return (observed.T @ (records.ended - shares))[0, 1:], covariance[1:, 1:]
