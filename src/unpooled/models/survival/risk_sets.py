"""Sums over risk sets, with Efron's (1977) share of tied events. They serve secret arrays too."""

import copy
from typing import Self

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.scan import Segments, following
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


class RiskSets:
    """Sums over the risk sets of a table. All arrays have their rows in `risk_order`."""

    def __init__(self, same_stratum: Numbers, tied: Numbers) -> None:
        """Take flags for rows that share the stratum, or also the outcome, of the row before."""
        self.same_stratum, self._tied, self._rows = same_stratum, tied, len(tied)
        self._forward, self._backward = self._scans(same_stratum)
        _, rank, size = self._sums(np.ones_like(tied))
        self._per_tie = reused(1 / within(size, 1, self._rows))
        self._shares = rank * self._per_tie  # of the tied events, that each finds still at risk

    def discounted(self, factors: Numbers) -> Self:
        """Return the same sets for values that each have a unit of their own.

        Each factor is the previous row's unit over this row's, and must be 1 within a tie.
        """
        sets = copy.copy(self)
        sets._forward, sets._backward = self._scans(self.same_stratum * factors)
        return sets

    def at_end_of_tie(self, values: Numbers) -> Numbers:
        """Give each row the value of the last row that is tied with it."""
        return self._sums(values - following(self._tied) * values)[2]

    def totals(self, values: Numbers) -> Numbers:
        """Sum the values over the rows at risk at each event."""
        running, so_far, of_ties = self._sums(values)
        return running - so_far + self._shares * of_ties

    def cumulative(self, values: Numbers) -> Numbers:
        """Sum over the events at which each row is at risk: the transpose of `totals`."""
        shared = self._shares * values
        sums = self._backward.running_sums(
            np.concatenate([values[::-1], shared, (values - shared)[::-1]])
        )
        later, earlier_ties, later_ties = self._thirds(sums)
        return later[::-1] + earlier_ties - shared - later_ties[::-1]

    def tie_means(self, values: Numbers) -> Numbers:
        return self._sums(values)[2] * self._per_tie

    def _scans(self, carried: Numbers) -> tuple[Segments, Segments]:
        """Build the forward and backward scans, in which a row takes over `carried` of the sum."""
        ties = [self._tied, following(self._tied)[::-1]]
        backward = following(carried)[::-1]
        return Segments(np.concatenate([carried, *ties])), Segments(
            np.concatenate([backward, *ties])
        )

    def _sums(self, values: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Sum the values over the stratum so far, over the ties so far, and over all the ties."""
        sums = self._forward.running_sums(np.concatenate([values, values, values[::-1]]))
        running, so_far, from_here = self._thirds(sums)
        return running, so_far, so_far + from_here[::-1] - values

    def _thirds(self, values: Numbers) -> list[Numbers]:
        return [values[k * self._rows : (k + 1) * self._rows] for k in range(3)]
