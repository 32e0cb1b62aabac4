"""Storing a large file's plain numbers as numbers, which take less room than their text.

This is decided chunk by chunk. A chunk that holds anything else stays text, so no file has to be
read again when a column turns out to be messy.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow
from unpooled.tables.missing import MAYBE_MISSING, MISSING
from unpooled.tables.numerals import MARKS, Mark
from unpooled.tables.options import Hints, ReadOptions

# Up to this size a table costs little, so every cell keeps its spelling.
LARGE_BYTES = 2**20

# Fractions that cannot be read as thousands, and so prove their decimal mark.
_PROOF = {
    mark: re.compile(rf"(?![+-]?[1-9]\d{{0,2}}{sign}\d{{3}}$)[+-]?\d*{sign}\d+(?:[eE][+-]\d+)?")
    for mark, sign in zip(MARKS, (r"\.", ","), strict=True)
}
_PLAIN = re.compile("(?!0[0-9])[-+.,0-9eE]+")
_INTEGER = re.compile("-?[0-9]+")
_MINUS, _ZERO, _NINE = b"-09"


class Compactor:
    """One serves all the files of a table, which so keeps to one decimal mark."""

    def __init__(self, options: ReadOptions, hints: Hints) -> None:
        self.large = False
        self.mark: Mark | None = (options.decimal or "point") if hints.rowwise else None
        self._missing = _cases([*MISSING, *([] if options.na == "text" else ["na"])])
        # What is missing among fractions. Read by itself, a "-" may yet become a level.
        self.nulls = self._missing if hints.rowwise else _cases([*MISSING, *MAYBE_MISSING])
        self._bytes = 0

    def count(self, size: int) -> None:
        self._bytes += size
        self.large = self._bytes > LARGE_BYTES

    def holds_fractions(self, sample: Sequence[str]) -> bool:
        """Say whether a sample proves the table's decimal mark. The first such one sets it."""
        cells = set(map(str.strip, sample)).difference(self.nulls)
        for mark in [self.mark] if self.mark else MARKS:
            if any(map(_PROOF[mark].fullmatch, cells)) and all(map(_PLAIN.fullmatch, cells)):
                self.mark = mark
                return True
        return False

    def as_fractions(self, strings: Arrow) -> Arrow:
        """Convert strings to floats, but only if each is a plain finite number or missing."""
        cells = arrow.trim(strings)
        filled = ~arrow.among(cells, self.nulls)
        if self.mark == "comma":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        try:
            values = arrow.parse_floats(cells, filled)
        except pa.ArrowInvalid:
            return strings
        return arrow.from_numpy(values) if np.isfinite(values[filled]).all() else strings

    def as_integers(self, chunk: Arrow) -> Arrow:
        """Convert strings to integers, but only if each is spelt as its number or missing."""
        chunk = arrow.whole(chunk)
        if not all(map(_INTEGER.fullmatch, set(chunk[:8].to_pylist()).difference(self._missing))):
            return chunk
        # Arrow's tests of each string would add a quarter to the time of reading such a file.
        offsets, data = arrow.to_bytes(chunk)
        absent = offsets[1:] == offsets[:-1]
        if len(data) and (data.min() < _MINUS or data.max() > _NINE):
            absent = arrow.among(chunk, self._missing)
        filled = arrow.select(chunk, ~absent)
        offsets, data = arrow.to_bytes(filled)
        zeros = (data[offsets[:-1]] == _ZERO) & (np.diff(offsets) > 1)  # they mark a code
        if (
            zeros.any()
            or data.max(initial=0) > _NINE
            or (data[1:][data[:-1] == _MINUS] == _ZERO).any()
        ):
            return chunk
        try:
            found = arrow.to_numpy(filled.cast(pa.int64()), np.int64)
        except pa.ArrowInvalid:
            return chunk
        greatest = max(int(found.max(initial=0)), -int(found.min(initial=0)) - 1)
        values = np.zeros(len(chunk), np.min_scalar_type(-greatest - 1))
        values[~absent] = found
        return arrow.from_numpy(values, absent)


def _cases(spellings: list[str]) -> list[str]:
    return sorted({*spellings, *map(str.upper, spellings), *map(str.title, spellings), "NaN"})
