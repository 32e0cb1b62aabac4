"""Runs of unequal length along the last axis, such as the candidates of each node and column."""

from collections.abc import Callable, Sequence

import numpy as np

from unpooled.arrays import Indices
from unpooled.stats.numbers import Numbers, below_zero

# Secret segments are summed in one step if padding them to one length adds few enough items.
_MOST_PADDING = 4


class Segments:
    """The lengths of consecutive runs. None may be empty if its items are to be combined."""

    def __init__(self, lengths: Sequence[int] | Indices) -> None:
        self.lengths = np.asarray(lengths, np.intp)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.owners = np.repeat(np.arange(len(self.lengths)), self.lengths)
        self.places = np.arange(len(self.owners)) - self.starts[self.owners]

    def __len__(self) -> int:
        return len(self.lengths)

    def ahead(self, steps: int) -> Indices:
        """Return, for each item, the one so many further on, or the end of its segment."""
        place = np.clip(self.places + steps, 0, self.lengths[self.owners] - 1)
        return np.asarray(self.starts[self.owners] + place)

    def sums(self, items: Numbers) -> Numbers:
        """Add up the items of each segment."""
        if isinstance(items, np.ndarray):
            return np.add.reduceat(items, self.starts, axis=-1)
        steps = np.arange(self.lengths.max(initial=0))[:, np.newaxis]
        if not 0 < len(steps) * len(self) <= _MOST_PADDING * len(self.owners):
            return self.reduced(items, lambda first, second: first + second)
        places = np.where(steps < self.lengths, self.starts + steps, len(self.owners))
        padded = np.concatenate([items, np.zeros((*items.shape[:-1], 1))], -1)
        return padded[..., places].sum(axis=-2)

    def best(self, fields: Numbers, margin: float) -> Numbers:
        """Return the fields of each segment's item whose first field is largest.

        Of two that are within `margin` of each other, the earlier wins.
        """

        def better(first: Numbers, second: Numbers) -> Numbers:
            return first + below_zero(first[0] + margin - second[0]) * (second - first)

        return self.reduced(fields, better)

    def reduced(self, items: Numbers, combine: Callable[[Numbers, Numbers], Numbers]) -> Numbers:
        """Combine each segment's items by a tournament, whose rounds are one batch each."""
        runs = self
        while len(runs.owners) > len(runs):
            firsts = np.flatnonzero(runs.places % 2 == 0)
            paired = (runs.places + 1 < runs.lengths[runs.owners])[firsts]
            combined = combine(items[..., firsts[paired]], items[..., firsts[paired] + 1])
            order = np.where(paired, np.cumsum(paired), paired.sum() + np.cumsum(~paired)) - 1
            items = np.concatenate([combined, items[..., firsts[~paired]]], -1)[..., order]
            runs = Segments((runs.lengths + 1) // 2)
        return items
