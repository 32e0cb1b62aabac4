"""Interval arithmetic on the public bounds of secrets (Moore, 1966)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Range:
    """The least and the greatest value that an array can hold. Every role knows them."""

    low: float
    high: float

    @classmethod
    def of(cls, values: ArrayLike) -> "Range":
        """Return the range of some public values."""
        values = np.asarray(values, np.float64)
        return cls(float(values.min()), float(values.max())) if values.size else cls(0.0, 0.0)

    @property
    def size(self) -> float:
        """The greatest absolute value."""
        return max(-self.low, self.high)

    def __neg__(self) -> "Range":
        return Range(-self.high, -self.low)

    def __add__(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.high + other.high)

    def __mul__(self, other: "Range") -> "Range":
        ends = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Range(min(ends), max(ends))

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: "Range") -> "Range":
        """Return this range with both of its ends moved into the other."""
        return Range(*(min(max(end, other.low), other.high) for end in (self.low, self.high)))

    def times(self, factor: float) -> "Range":
        return self * Range(factor, factor)

    def squared(self) -> "Range":
        nearest = max(self.low, -self.high, 0.0)
        return Range(nearest**2, self.size**2)


UNIT = Range(0.0, 1.0)
