"""Reading several cells back out of one number that is the sum of their parts.

Cells have few decimals, so a precise sum often fits only one choice of them. The choices are
searched from both ends, half of the columns each (Horowitz and Sahni, 1974).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.attempt import Allowance
from unpooled.audit.results.sites import Cells, Scale

_MOST_CHOICES = 4_000_000  # in either half
_SEARCH_WORK = 100  # for one choice


class Part(NamedTuple):
    """The values that one column can have, and what each adds to the sum."""

    column: str
    values: Cells
    amounts: Floats

    @classmethod
    def of(cls, column: str, scale: Scale, slope: float) -> "Part | None":
        """Return the part of a number, unless it has too many possible values."""
        if not scale.step or scale.high - scale.low > _MOST_CHOICES * scale.step:
            return None
        return cls(column, values := scale.between(scale.low, scale.high), slope * values)


class Unpacker:
    def __init__(self, halves: Sequence[Sequence[Part]]) -> None:
        self._halves = halves
        self._small, large = (_sums(half) for half in halves)
        self._order = np.argsort(large)
        self._large = large[self._order]

    @classmethod
    def of(cls, parts: Sequence[Part | None], sums: int, allowance: Allowance) -> "Unpacker | None":
        """Prepare to unpack so many sums, or return None if that is too much work."""
        known = [part for part in parts if part is not None]
        halves: tuple[list[Part], list[Part]] = [], []
        for part in sorted(known, key=lambda part: -len(part.values)):
            min(halves, key=_size).append(part)
        small, large = sorted(halves, key=_size)
        if len(known) < len(parts) or _size(large) > _MOST_CHOICES:
            return None
        work = _SEARCH_WORK * (_size(large) + sums * _size(small))
        return cls([small, large]) if allowance.spend(work) else None

    def cells(self, low: float, high: float) -> dict[str, Any]:
        """Return the cells that are the same in every choice whose sum is in this range."""
        starts = np.searchsorted(self._large, low - self._small)
        counts = np.searchsorted(self._large, high - self._small, "right") - starts
        if not len(small := np.flatnonzero(counts)):
            return {}
        # The ranges overlap, so list only what each adds to those that start before it.
        small = small[np.argsort(starts[small])]
        stops = np.maximum.accumulate(starts[small] + counts[small])
        firsts = np.maximum(starts[small], np.append(0, stops[:-1]))
        lengths = stops - firsts
        fitting = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        found = {}
        for half, choices in zip(self._halves, (small, self._order[fitting]), strict=True):
            picks = np.unravel_index(choices, [len(part.values) for part in half]) if half else ()
            for part, pick in zip(half, picks, strict=True):
                if pick.min() == pick.max():
                    found[part.column] = part.values.item(pick[0])
        return found


def _size(parts: Sequence[Part]) -> int:
    return math.prod(len(part.values) for part in parts)


def _sums(parts: Sequence[Part]) -> Floats:
    sums = np.zeros(1)
    for part in parts:
        sums = np.add.outer(sums, part.amounts).ravel()
    return sums
