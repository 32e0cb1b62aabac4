"""Several numbers side by side in one element of the ring, so that one product serves them all."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from unpooled.mpc.secret import Secret

_ROOM = 124  # bits, in all lanes together


class Lanes(NamedTuple):
    """Lanes for numbers of at most 1 in size, which may be weighted and added up over rows."""

    bits: Sequence[int]  # each lane's fraction bits, from the lowest lane up
    rows: int

    @classmethod
    def most(cls, bits: int, rows: int) -> int:
        """Return how many lanes with so many fraction bits one element has room for."""
        return _ROOM // cls([bits], rows)._offsets[-1]

    def packed(self, values: Sequence[Secret]) -> Secret:
        """Put each array into its lane. The result counts as whole numbers."""
        assert self._offsets[-1] <= _ROOM
        lanes = zip(values, self.bits, self._offsets, strict=False)
        shifted = (x.unbounded.rounded(bits).scaled(bits + offset) for x, bits, offset in lanes)
        return reduce(operator.add, shifted)

    def unpacked(self, sums: Secret) -> list[Secret]:
        """Take sums of packed numbers apart, exactly."""
        offsets = self._offsets[:-1]
        from_each = [sums, *(_nearest(sums, offset) for offset in offsets[1:])]
        lanes = [
            from_each[k] - from_each[k + 1].scaled(offsets[k + 1] - offsets[k])
            for k in range(len(offsets) - 1)
        ]
        return [x.scaled(-bits) for x, bits in zip([*lanes, from_each[-1]], self.bits, strict=True)]

    @property
    def _offsets(self) -> list[int]:
        """Where each lane begins. It has a bit for its sign, and one to keep it from the next."""
        return [0, *accumulate(bits + self.rows.bit_length() + 2 for bits in self.bits)]


def _nearest(sums: Secret, offset: int) -> Secret:
    """Return the whole number that is nearest to a sum over 2**offset."""
    raised = sums + 2.0 ** (offset - 1)
    guess = raised.scaled(-offset).rounded(0)
    return guess - (guess.scaled(offset) > raised)
