"""Sums over risk sets, with Efron's (1977) share of tied events. They serve secret arrays too."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.scan import A, Segments, following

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
    """By stratum and falling time, with events last. A risk set is then all rows so far."""
    return np.lexsort((events, -times, strata))


class RiskSets(Generic[A]):
    """All arrays have a row for each of the table's, in `risk_order`."""

    def __init__(
        self,
        same_stratum: A,
        tied: A,
        concatenate: Callable[[Sequence[A]], A],
        reciprocal: Callable[[A], A],
    ) -> None:
        """The flags say whether a row has the stratum, or also the outcome, of the one before."""
        self._concatenate, self._rows = concatenate, len(tied)
        self.same_stratum, self._tied = same_stratum, tied
        self._forward, self._backward = self._scans(same_stratum)
        _, rank, size = self._sums(tied * 0 + 1)
        self._per_tie = reciprocal(size)
        self._shares = rank * self._per_tie  # of the tied events, that each finds still at risk

    def discounted(self, factors: A) -> Self:
        """Return the same sets for values that each have a unit of their own.

        Each factor is the previous row's unit over this row's, and must be 1 within a tie.
        """
        sets = copy.copy(self)
        sets._forward, sets._backward = self._scans(self.same_stratum * factors)
        return sets

    def at_end_of_tie(self, values: A) -> A:
        """Give each row the value of the last row that is tied with it."""
        last: A = self._sums(values - following(self._tied) * values)[2]
        return last

    def totals(self, values: A) -> A:
        """For each event, the sum over the rows at risk."""
        running, so_far, of_ties = self._sums(values)
        totals: A = running - so_far + self._shares * of_ties
        return totals

    def cumulative(self, values: A) -> A:
        """For each row, the sum over the events at which it is at risk: the transpose of that."""
        shared = self._shares * values
        sums = self._backward.running_sums(
            self._concatenate([values[::-1], shared, (values - shared)[::-1]])
        )
        later, earlier_ties, later_ties = self._thirds(sums)
        total: A = later[::-1] + earlier_ties - shared - later_ties[::-1]
        return total

    def tie_means(self, values: A) -> A:
        means: A = self._sums(values)[2] * self._per_tie
        return means

    def _scans(self, carried: A) -> tuple[Segments[A], Segments[A]]:
        """`carried` is the share of the sum so far that each row takes over."""
        join, ties = self._concatenate, [self._tied, following(self._tied)[::-1]]
        backward = following(carried)[::-1]
        return Segments(join([carried, *ties]), join), Segments(join([backward, *ties]), join)

    def _sums(self, values: A) -> tuple[Any, Any, Any]:
        """Over the stratum so far, over the ties so far, and over all the ties."""
        sums = self._forward.running_sums(self._concatenate([values, values, values[::-1]]))
        running, so_far, from_here = self._thirds(sums)
        return running, so_far, so_far + from_here[::-1] - values

    def _thirds(self, values: A) -> list[Any]:
        return [values[k * self._rows : (k + 1) * self._rows] for k in range(3)]
