"""Counts from which levels and bounds can be learnt under noise: a row adds 1 for each column."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.data.column import Column
from unpooled.data.text import level_key
from unpooled.room import MEMORY

# The edges of the bins: 0, and the powers of two from about a millionth to 1e13 with both signs.
_POWERS = 2.0 ** np.arange(-20, 45)
BINS = 2 * len(_POWERS) + 1


def magnitudes(values: Floats) -> Floats:
    """How many values lie in each bin; a value belongs to the nearest edge away from zero."""
    counts = np.zeros(BINS)
    for slab in MEMORY.slabs(len(values), 8):
        own = values[slab][~np.isnan(values[slab])]
        sizes = np.searchsorted(_POWERS, np.abs(own)).clip(max=len(_POWERS) - 1) + 1
        counts += np.bincount(len(_POWERS) + np.sign(own).astype(np.intp) * sizes, minlength=BINS)
    return counts


def bounds_from(counts: Floats, noise: float) -> tuple[float, float] | None:
    """A range from zero over all bins that stand well clear of the noise, if any does."""
    edges = np.concatenate([-_POWERS[::-1], [0.0], _POWERS])[counts > 5 * noise]
    low, high = edges.min(initial=0.0), edges.max(initial=0.0)
    return (float(low), float(high)) if low < high else None


def texts(column: Column) -> dict[str, int]:
    """How many cells hold each exact text. The commonest spelling would hang on other rows."""
    counts: dict[str, int] = {}
    for (key, spelling), count in column.spellings().items():
        text = spelling if level_key(spelling) == key else key
        counts[text] = counts.get(text, 0) + count
    return counts
