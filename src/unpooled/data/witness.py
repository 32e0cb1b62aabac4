"""A bounded stand-in for a column of text, from which the same conclusions follow.

It holds every distinct cell with its count, while they are few. After that, cells that no rule of
reading tells apart form a class, and a class keeps its first cells, which carry its whole count.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unpooled.data import arrays, limits
from unpooled.data.arrays import Arrow, Mask
from unpooled.data.cells import MEASUREMENT, Text, Typed
from unpooled.data.missing import TELLING
from unpooled.data.numerals import GROUPED, LEADING_ZERO
from unpooled.data.pieces import Strings
from unpooled.data.stored import Stored, texts_of

_EXAMPLES = 2000
_FEWEST_EXAMPLES = 60  # more than a column of yes and no can have
_CLASS_BYTES = 2**17
_PATTERNS = (MEASUREMENT, LEADING_ZERO, ".*,.*", *GROUPED.values(), *TELLING)


class Witness:
    """Kept on the column's shelf, since a table may have thousands."""

    def __init__(self, column: Stored, missing_values: tuple[str, ...] = ()) -> None:
        held = Text(arrays.from_strings([]))
        for run in texts_of(column):
            held = _united(held, run)
            if (
                len(held.values) > limits.MAX_STREAMED_VALUES
                or held.values.nbytes > limits.MAX_STREAMED_BYTES
            ):
                held = _thinned(held, missing_values)
        self._cells, self._counts = Stored(column.shelf.another()), Stored(column.shelf.another())
        self._cells.append(Strings(held.values, held.exact))
        self._counts.append(Typed(held.counts))

    def text(self) -> Text:
        text = self._cells.whole()
        assert isinstance(text, Text)
        return _weighted(text, self._counts[:])


def _weighted(text: Text, weights: NDArray[np.intp]) -> Text:
    text.counts = np.bincount(text.codes, weights, len(text.values)).astype(np.intp)
    return text


def _united(held: Text, run: Text) -> Text:
    cells = pa.concat_arrays([held.values, run.values])
    text = Text(cells, np.concatenate([held.exact, run.exact]))
    return _weighted(text, np.concatenate([held.counts, run.counts]))


def _thinned(text: Text, missing_values: tuple[str, ...]) -> Text:
    classes, sizes = _classes(text), arrays.lengths(text.values)
    kept, weights = ~text.filled(missing_values), text.counts.copy()
    classes[kept] = -1
    for kind in np.unique(classes[~kept]):
        members = np.flatnonzero(classes == kind)
        fitting = int(np.searchsorted(sizes[members[:_EXAMPLES]].cumsum(), _CLASS_BYTES))
        count = max(fitting, _FEWEST_EXAMPLES)
        kept[members[:count]] = True
        weights[members[0]] += weights[members[count:]].sum()
    return _weighted(Text(arrays.select(text.values, kept), text.exact[kept]), weights[kept])


def _classes(text: Text) -> NDArray[np.int64]:
    shapes = Text(_shapes(text.values))
    numerals = shapes.numerals
    of_shape = [numerals.like, *numerals.fits.values(), numerals.ambiguous, shapes.date_like]
    classes = _number(of_shape + [arrays.matches(shapes.values, rule) for rule in _PATTERNS])
    if numerals.units is not None:
        classes += Text(numerals.units).codes.astype(np.int64) << 40
    text.date_like = shapes.date_like[shapes.codes]
    dates = text.dates
    of_cell = [text.exact, dates.ambiguous, *map(np.isnan, dates.values.values())]
    return classes[shapes.codes] << len(of_cell) | _number(of_cell)


def _number(flags: list[Mask]) -> NDArray[np.int64]:
    number = np.zeros(len(flags[0]), np.int64)
    for flag in flags:
        number = number << 1 | flag
    return number


def _shapes(cells: Arrow) -> Arrow:
    """The cells with 1 for each digit but a leading zero. Patterns see no change, in far fewer."""
    offsets, data = arrays.to_bytes(cells)
    digit = (data >= ord("0")) & (data <= ord("9"))
    follows = np.concatenate([[False], digit])
    follows[offsets] = False
    replaced = digit & (follows[:-1] | (data != ord("0")))
    return arrays.from_buffers(offsets, np.where(replaced, np.uint8(ord("1")), data))
