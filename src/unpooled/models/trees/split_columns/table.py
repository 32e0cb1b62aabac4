"""The matched rows as a secret table of zeros and ones, from which trees take their histograms.

For each slot of each column, the table says whether a row's bin is that one or an earlier one. So
a histogram is a product with the table, and the branch that a row takes is a sum of its entries. A
party hands in only the binary digits of its bins, and the engine spreads them out.
"""

from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.trees.binning import Bins, Codes
from unpooled.mpc import tall
from unpooled.mpc.job import Inputs
from unpooled.mpc.scratch import chunks
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input, RowInput
from unpooled.protocols.decisions.segments import Segments

_SHARE_BITS = 24  # of the share of a row that takes a branch
_SLOTS_AT_ONCE = 32  # in one product with the table, of which only those need be in memory


def digit_inputs(codes: Codes, bins: Bins) -> dict[str, Input]:
    """Return what a party hands in of its own columns' bins."""
    digits = _digits(bins.counts)
    return {"digits": RowInput(1.0 * (codes[:, digits.owners] >> digits.places & 1), 0)}


def joined_digits(inputs: Inputs, bins: Bins, owners: Sequence[int]) -> Secret:
    """Join the parties' `digit_inputs`, in the order of the columns that have these owners."""
    by_party = np.array(owners)[_digits(bins.counts).owners].argsort(kind="stable")
    return concatenate([party["digits"] for party in inputs], axis=1)[:, by_party.argsort()]


def routing(branches: Indices, shares: Sequence[float]) -> Floats:
    """Return how much of a row takes each branch, by its slot.

    `branches` has that of each bin, and `shares` divide a row whose cell is missing.
    """
    return np.column_stack([branches == np.arange(len(shares))[:, np.newaxis], shares])


class BinTable:
    def __init__(self, digits: Secret, bins: Bins) -> None:
        self.bins, self.rows = bins, len(digits)
        self._up_to = tall.stacked(
            (self.rows, bins.width), lambda rows: self._spread(digits[rows].T), True, axis=1
        )

    def sums(self, weights: Sequence[Secret], values: Secret) -> Secret:
        """Add up the weighted values up to each slot, by value, weights and slot."""
        found = []
        for some in chunks(len(weights), values.size):
            terms = stack(weights[some]).times(values[:, np.newaxis]).reshape(-1, self.rows)
            terms = terms.as_factor(terms.bits).T
            firsts = range(0, self.bins.width, _SLOTS_AT_ONCE)
            sums = concatenate([self._up_to[k : k + _SLOTS_AT_ONCE] @ terms for k in firsts])
            found.append(sums.T.reshape(len(values), -1, self.bins.width))
        return concatenate(found, axis=1)

    def routes(self, column: int, shares: Floats) -> Secret:
        """Return how much of each row takes each branch of a `routing`."""
        return self.routed(self._up_to, column, shares)

    def routed(self, up_to: Secret, column: int, shares: Floats) -> Secret:
        """Turn sums that run up to each slot, along the first axis, into the branches' parts."""
        bits = 0 if (np.rint(shares) == shares).all() else _SHARE_BITS
        shares = np.rint(shares * 2**bits) / 2**bits
        steps = -np.diff(shares, axis=1, append=0.0)
        places = np.flatnonzero(steps.any(axis=0))
        found = tall.combined(
            steps[:, places], up_to[self.bins.slots.starts[column] + places], bits
        )
        found.binary = not bits and up_to is self._up_to
        return found

    def _spread(self, digits: Secret) -> Secret:
        """Find the entries from the highest digit down. Each costs one product.

        A bin is below an odd multiple of a digit's value if it is below the multiple before; or if
        it is below the next, and lacks that digit.
        """
        slots, starts = self.bins.slots, _digits(self.bins.counts).starts
        lacks, ends = (
            (1 - digits).as_factor(),
            np.arange(2.0)[:, np.newaxis] + np.zeros(digits.shape[1]),
        )
        found, edges = concatenate([lacks[:0], ends]), slots.places + 1
        is_last = edges == slots.lengths[slots.owners]
        places = np.ones(len(edges), np.intp)  # of each slot's entries, among those found
        for digit in reversed(range(int(self.bins.counts.max()).bit_length())):
            step = 1 << digit
            new = np.flatnonzero((edges % (2 * step) == step) & ~is_last)
            below = found[np.where(edges[new] > step, places[(new - step).clip(min=0)], 0)]
            last = (slots.starts + self.bins.counts)[slots.owners[new]]
            is_lower = lacks[starts[slots.owners[new]] + digit].within(0, 1).unbounded
            between = is_lower * (found[places[np.minimum(new + step, last)]] - below)
            places[new] = len(found) + np.arange(len(new))
            found = concatenate([found, (below + between).as_factor()])
        return found[places].within(0, 1).unbounded


def _digits(counts: Indices) -> Segments:
    """Return each column's binary digits, from the lowest. A missing cell comes after the bins."""
    return Segments([count.bit_length() for count in counts.tolist()])
