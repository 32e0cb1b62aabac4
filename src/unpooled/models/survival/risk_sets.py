"""Sums over risk sets, with Efron's (1977) share of tied events. They serve secret arrays too."""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.scan import Segments, following
from unpooled.mpc.cached import cached_secret
from unpooled.stats.numbers import Numbers, reused, within

_TIME_DIGITS, _SOUND_DIGITS = 7, 11


def rounded_times(times: Floats) -> Floats:
    """Round times to seven digits, or to a whole number if that is finer.

    Times that differ only by how they were worked out or written down are then tied. The first,
    finer rounding keeps the noise of a subtraction from deciding which way a half goes.
    """
    magnitudes = np.floor(np.log10(np.where(times > 0, times, 1.0)))
    for digits in (_SOUND_DIGITS, _TIME_DIGITS):
        scales = 10.0 ** (digits - 1 - magnitudes).clip(0, 300)
        times = np.rint(times * scales) / scales
    return times


def risk_order(strata: Floats, times: Floats, events: Floats) -> Indices:
    """Order rows by stratum and falling time, events last, so a risk set is all rows so far."""
    return np.lexsort((events, -times, strata))


class _Scans(NamedTuple):
    """Running sums within some segments of the rows, from either end."""

    so_far: Callable[[Numbers], Numbers]
    in_reverse: Callable[[Numbers], Numbers]  # of rows that have been reversed

    @classmethod
    def of(cls, carried: Numbers) -> Self:
        """Build the scans in which a row takes over `carried` of the sum before it."""
        return cls(Segments(carried).running_sums, Segments(following(carried)[::-1]).running_sums)

    def from_here(self, values: Numbers) -> Numbers:
        return self.in_reverse(values[::-1])[::-1]


_WHOLE_TABLE = _Scans(*[partial(np.cumsum, axis=0)] * 2)  # which on secrets takes no message


class RiskSets:
    """Sums over the risk sets of a table. All arrays have their rows in `risk_order`."""

    def __init__(self, same_stratum: Numbers, tied: Numbers, has_strata: bool = True) -> None:
        """Take flags for rows that share the stratum, or also the outcome, of the row before."""
        self.same_stratum, self._tied = same_stratum, tied
        self._strata = _Scans.of(same_stratum) if has_strata else _WHOLE_TABLE
        self._ties = _Scans.of(tied)
        self._ranks, self._tie_sizes = self._tie_sums(np.ones_like(tied))

    @cached_secret
    def _per_tie(self) -> Numbers:
        return reused(1 / within(self._tie_sizes, 1, len(self._tied)))

    @cached_secret
    def _shares(self) -> Numbers:
        """The share of the tied events that each finds still at risk."""
        return self._ranks * self._per_tie

    def discounted(self, factors: Numbers) -> Self:
        """Return the same sets for values that each have a unit of their own.

        Each factor is the previous row's unit over this row's, and must be 1 within a tie.
        """
        sets = copy.copy(self)
        sets._strata = _Scans.of(self.same_stratum * factors)
        return sets

    def at_end_of_tie(self, values: Numbers) -> Numbers:
        """Give each row the value of the last row that is tied with it."""
        return self.tie_totals(values - following(self._tied) * values)

    def so_far(self, values: Numbers) -> Numbers:
        """Sum the values over each row and all before it in its stratum, whose times are later."""
        return self._strata.so_far(values)

    def from_here(self, values: Numbers) -> Numbers:
        """Sum the values over each row and all after it in its stratum, whose times are earlier."""
        return self._strata.from_here(values)

    def before(self, values: Numbers) -> Numbers:
        """Sum the values over the times before each event."""
        return self._strata.from_here(values) - self._ties.from_here(values)

    def at_risk(self, values: Numbers) -> Numbers:
        """Sum the values over the rows at risk just before each event, with all that are tied."""
        return self._strata.so_far(values) + self._ties.from_here(values) - values

    def tie_totals(self, values: Numbers) -> Numbers:
        return self._tie_sums(values)[1]

    def totals(self, values: Numbers) -> Numbers:
        """Sum the values over the rows at risk at each event, with its share of the tied."""
        so_far, of_ties = self._tie_sums(values)
        return self._strata.so_far(values) - so_far + self._shares * of_ties

    def cumulative(self, values: Numbers) -> Numbers:
        """Sum over the events at which each row is at risk: the transpose of `totals`."""
        shared = self._shares * values
        earlier_ties = self._ties.so_far(shared) - shared
        return self._strata.from_here(values) + earlier_ties - self._ties.from_here(values - shared)

    def tie_means(self, values: Numbers) -> Numbers:
        return self.tie_totals(values) * self._per_tie

    def _tie_sums(self, values: Numbers) -> tuple[Numbers, Numbers]:
        """Sum the values over the ties so far, and over all the ties."""
        so_far = self._ties.so_far(values)
        return so_far, so_far + self._ties.from_here(values) - values
