"""Running sums that start again at each segment, with no branch on where that is.

It is Brent and Kung's (1982) scan with Blelloch's (1990) flags, so it serves secret arrays too.
"""

from functools import cached_property
from typing import Any

import numpy as np

_FEW_ROWS = 32


class Segments:
    def __init__(self, continues: Any, longest: float = np.inf) -> None:
        """`continues` has 1 in each row that belongs with the one before.

        It is one column for all the values' columns, or has one for each. Knowing the `longest`
        segment's length saves steps.
        """
        self._continues, self._pairs = continues, None
        if min(len(continues), longest) > 1:
            self._pairs = Segments(continues[1::2] * continues[:-1:2], longest / 2)

    def running_sums(self, values: Any) -> Any:
        is_short = self._pairs is not None and len(values) <= _FEW_ROWS
        if is_short and self._continues.shape[1] == 1:
            return self._matrix @ values
        return self._by_pairs(values)

    @cached_property
    def _matrix(self) -> Any:
        """What gives the running sums by one product, which on secrets takes one turn."""
        return self._by_pairs(np.eye(len(self._continues)))

    def _by_pairs(self, values: Any) -> Any:
        if self._pairs is None:
            return values
        odd = self._pairs.running_sums(values[1::2] + self._continues[1::2] * values[:-1:2])
        parts, count = [values[:1], odd], len(values)
        if count > 2:
            parts.append(values[2::2] + self._continues[2::2] * odd[: (count - 1) // 2])
        places = np.concatenate([[0], np.arange(1, count, 2), np.arange(2, count, 2)])
        return np.concatenate(parts)[places.argsort()]

    def totals(self, values: Any) -> Any:
        """Return each segment's sum in its last row, and 0 in the others."""
        sums = self.running_sums(values)
        return sums - following(self._continues) * sums


def following(continues: Any) -> Any:
    """Return 1 in each row that belongs with the one after. The first row's flag must be 0."""
    return continues[np.roll(np.arange(len(continues)), -1)]
