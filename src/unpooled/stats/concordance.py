"""Harrell's concordance index, without going through all pairs of rows.

A pair is comparable if one row is known to have had its event first, and concordant if that row has
the higher risk. Equal risks count half. A row censored at a time outlives that time's events.
"""

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.scan import Segments
from unpooled.stats.metrics import Metric
from unpooled.stats.numbers import Numbers, divisors, inner, negative


def concordance(risks: Floats, times: Floats, events: Floats) -> float | None:
    """Return the index of rows that are at hand, or None if no pair is comparable."""
    index = harrell_index(*concordant_pairs(risks, times, events), events.sum(), 1)
    return float(index.value) if index.supported else None


def harrell_index(concordant: Numbers, comparable: Numbers, events: Numbers, fewest: int) -> Metric:
    """Return the share of comparable pairs that are concordant, which needs `fewest` events."""
    has_pairs, few_events = negative(-comparable, events - fewest)
    return Metric(concordant / divisors(comparable)[0], has_pairs & ~few_events)


def concordant_pairs(risks: Floats, times: Floats, events: Floats) -> tuple[float, int]:
    """Count the concordant and the comparable pairs of rows that are at hand."""
    order, ranks = 2 * np.unique_inverse(times)[1] + (events == 0), np.unique_inverse(risks)[1]
    failed, anyone, span = events > 0, np.ones(len(risks), bool), 2 * len(risks)

    def pairs(groups: Indices, first: Flags, later: Flags) -> int:
        """Count the pairs within a group of which a `first` row comes before a `later` one."""
        keys = np.sort((groups * span + order)[later])
        ends = keys.searchsorted((groups[first] + 1) * span)
        return int(np.sum(ends - keys.searchsorted((groups * span + order)[first], "right")))

    right = pairs(ranks, failed, anyone) / 2
    for bit in range(int(ranks.max(initial=0)).bit_length()):
        # These are the pairs whose ranks differ in no higher bit.
        high = (ranks >> bit) % 2 == 1
        right += pairs(ranks >> (bit + 1), failed & high, ~high)
    return right, pairs(0 * ranks, failed, anyone)


def binned_pairs(events: Numbers, moments: Numbers, below: Numbers) -> tuple[Numbers, Numbers]:
    """Count concordant and comparable pairs without branching, taking risks in a bin as equal.

    `events` and `moments` are columns. A moment is a whole number that rises with the time, and
    within a time is lower for an event by the number of bins or more. The rows are by rising moment
    and then by falling risk. `below` tells whether each row's risk is under each bin's lower edge.
    """
    lower = np.concatenate([0 * events, below, 0 * events + 1], axis=1)
    beaten = lower[:, 1:] + lower[:, :-1]  # twice, by a row of each bin; a tie counts once
    later = np.cumsum(beaten[::-1], axis=0)[::-1] - beaten
    doubled = (np.diff(lower) * later).sum(axis=1).reshape(-1, 1)
    # Events at one time are no pair. They lie in falling risk, so all have counted as concordant.
    keys = np.concatenate([moments, moments + below.sum(axis=1).reshape(-1, 1)], axis=1)
    same = np.concatenate([np.zeros((1, 2)), np.diff(keys, axis=0) < 1])
    counts = Segments(same).running_sums(same)
    tied, alike, rows_after = counts[:, :1], counts[:, 1:], np.arange(len(events))[::-1, np.newaxis]
    return inner(events, doubled - 2 * tied + alike) / 2, inner(events, rows_after - tied)
