"""Harrell's concordance index, without going through all pairs."""

import numpy as np

from unpooled.arrays import Flags, Floats, Indices


def concordance(risks: Floats, times: Floats, events: Floats) -> float | None:
    """Of the pairs in which one row is known to have had its event first, the share in which that
    row has the higher risk. Equal risks count half. A row censored at a time outlives its events.
    """
    right, comparable = concordant_pairs(risks, times, events)
    return right / comparable if comparable else None


def concordant_pairs(risks: Floats, times: Floats, events: Floats) -> tuple[float, int]:
    """With the number of comparable ones."""
    order, ranks = 2 * np.unique_inverse(times)[1] + (events == 0), np.unique_inverse(risks)[1]
    failed, anyone, span = events > 0, np.ones(len(risks), bool), 2 * len(risks)

    def pairs(groups: Indices, first: Flags, later: Flags) -> int:
        """Those within a group."""
        keys = np.sort((groups * span + order)[later])
        ends = keys.searchsorted((groups[first] + 1) * span)
        return int(np.sum(ends - keys.searchsorted((groups * span + order)[first], "right")))

    right = pairs(ranks, failed, anyone) / 2
    for bit in range(
        int(ranks.max(initial=0)).bit_length()
    ):  # the highest in which two ranks differ
        high = (ranks >> bit) % 2 == 1
        right += pairs(ranks >> (bit + 1), failed & high, ~high)
    return right, pairs(0 * ranks, failed, anyone)
