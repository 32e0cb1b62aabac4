"""A run of text cells, reduced to its distinct values so that each is parsed once."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow, Mask
from unpooled.tables.dates import Dates, date_like
from unpooled.tables.numerals import Numerals

# Put before a number that its source stored as one, where it has to stand among text. Such a
# 1.234 has a decimal point whatever the column's other cells have.
EXACT = "\0"
_EXACT_NUMBER = r"\x00-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"


def dictionary_of(strings: Arrow) -> Arrow:
    """Dictionary-encode strings for storage, with an empty cell for a null."""
    strings = arrow.whole(strings.cast(pa.large_string()))
    if strings.null_count:
        strings = strings.fill_null(arrow.from_strings([""])[0])
    return strings.dictionary_encode()


class DistinctCells:
    """Row i holds `values[codes[i]]`. Every mask here has one entry for each value."""

    def __init__(self, encoded: Arrow) -> None:
        self.codes: NDArray[np.int32] = arrow.to_numpy(encoded.indices, np.int32)
        self.marked: Arrow = arrow.trim(encoded.dictionary)
        if self.marked.nbytes < encoded.dictionary.nbytes:  # some may differ only in padding
            encoded = self.marked.dictionary_encode()
            self.codes = arrow.to_numpy(encoded.indices, np.int32)[self.codes]
            self.marked = encoded.dictionary
        self.values: Arrow = self.marked
        self._exact = arrow.to_mask(pc.starts_with(self.marked, EXACT))
        if self._exact.any():
            self._exact = arrow.matches(self.marked, _EXACT_NUMBER)
            self.values = pc.utf8_ltrim(self.marked, EXACT)

    @classmethod
    def of(cls, texts: list[str]) -> "DistinctCells":
        return cls(dictionary_of(arrow.from_strings(texts)))

    def strings(self, chosen: Mask) -> list[str]:
        return list(arrow.select(self.values, chosen).to_pylist())

    def rows(self, chosen: Mask) -> int:
        """Count the rows that hold one of the chosen values."""
        return int(self._counts @ chosen)

    def matches(self, pattern: str) -> Mask:
        return arrow.matches(self.values, pattern)

    def spelt(self, *spellings: str) -> Mask:
        """Mark the values that are one of these, whatever their letter case."""
        return arrow.among(self.lower, [spelling.strip().lower() for spelling in spellings])

    @cached_property
    def lower(self) -> Arrow:
        return pc.utf8_lower(self.values)

    @cached_property
    def numerals(self) -> Numerals:
        return Numerals(self.values, self._exact)

    @cached_property
    def dates(self) -> Dates:
        like = ~self.numerals.readable
        if like.any():
            like[like] = date_like(arrow.select(self.lower, like))
        return Dates(self.lower, like)

    @cached_property
    def _counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.values))
