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


def product_limit(sets: RiskSets, records: Records) -> tuple[Numbers, Numbers]:
    """Return what each record adds to minus the log of survival, and to Greenwood's variance.

    Tied events are taken one after another, which gives the same products and sums.
    """
    ended = reused(records.ended)
    at_risk = _of_own_group(ended, np.cumsum(records.present, axis=0))
    before, after = records.divisors(at_risk, at_risk - records.observed)
    variances = 1 / after - 1 / before
    if records.squares is not None:
        squares = _of_own_group(ended, sets.at_risk(records.squares))
        (weight,) = records.divisors(_of_own_group(ended, sets.at_risk(records.present)))
        variances = variances * (squares / weight)
    return ended * (np.log(before) - np.log(after)), ended * variances


def log_rank(sets: RiskSets, records: Records) -> tuple[Numbers, Numbers]:
    """Return the observed less the expected events of all groups but one, and their covariance.

    Where weights count rows, the covariance is in units of `one_row`.
    """
    by_group, observed = sets.at_risk(records.present), reused(records.observed)
    at_risk = by_group.sum(axis=1)[:, np.newaxis]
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


def _of_own_group(ended: Numbers, values: Numbers) -> Numbers:
    return (ended * values).sum(axis=1)[:, np.newaxis]
