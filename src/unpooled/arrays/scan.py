"""Running sums that start again at each segment, with no branch on where that is.

It is Brent and Kung's (1982) scan with Blelloch's (1990) flags, so it serves secret arrays too.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

A = TypeVar("A", bound=Any)  # NumPy's arrays, or secrets


class Segments(Generic[A]):
    def __init__(self, continues: A, concatenate: Callable[[Sequence[A]], A]) -> None:
        """`continues` is a column, with 1 in each row that belongs with the one before."""
        self._continues, self._concatenate = continues, concatenate
        self._pairs: Segments[A] | None = None
        if len(continues) > 1:
            self._pairs = Segments(continues[1::2] * continues[:-1:2], concatenate)

    def running_sums(self, values: A) -> A:
        if self._pairs is None:
            return values
        odd = self._pairs.running_sums(values[1::2] + self._continues[1::2] * values[:-1:2])
        parts, count = [values[:1], odd], len(values)
        if count > 2:
            parts.append(values[2::2] + self._continues[2::2] * odd[: (count - 1) // 2])
        places = np.concatenate([[0], np.arange(1, count, 2), np.arange(2, count, 2)])
        ordered: A = self._concatenate(parts)[places.argsort()]
        return ordered

    def totals(self, values: A) -> A:
        """Return each segment's sum in its last row, and 0 in the others."""
        sums = self.running_sums(values)
        totals: A = sums - following(self._continues) * sums
        return totals


def cumulative_sums(values: A, concatenate: Callable[[Sequence[A]], A]) -> A:
    """Return the running sums down the rows of a table. On secrets they need no message."""
    everywhere: Any = np.ones((len(values), 1))
    sums: A = Segments(everywhere, concatenate).running_sums(values)
    return sums


def following(continues: A) -> A:
    """1 in each row that belongs with the one after. The first row's flag must be 0."""
    moved: A = continues[np.roll(np.arange(len(continues)), -1)]
    return moved
