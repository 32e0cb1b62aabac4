"""Sorting secret rows by Batcher's (1968) bitonic merges, whose comparisons are fixed."""

import math
from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.mpc.arithmetic import select
from unpooled.mpc.secret import Secret, concatenate

KEY_BITS = 52  # an order key is below half of 2 to this power in size


def order_keys(values: Floats) -> Floats:
    """Return whole numbers in the order of the values, whatever their size.

    Floats from 0 up have the order of their bits. The last 12 are rounded off, so values that
    differ only by the order of a sum are tied.
    """
    dropped = 64 - KEY_BITS
    bits = np.abs(values, dtype=np.float64).view(np.int64)
    return np.asarray(np.sign(values) * ((bits + 2 ** (dropped - 1)) >> dropped), np.float64)


def merged(columns: Sequence[Secret], runs: Sequence[int]) -> list[Secret]:
    """Return the rows in the rising order of the first column, in which each run already is.

    With an axis between rows and columns, each table along it is sorted in the same messages.
    """
    rows = concatenate([column.scaled(column.bits) for column in columns], axis=-1)
    lengths = np.array([length for length in runs if length])[:, np.newaxis]
    places = np.arange(_padded(lengths.max()))
    # Each run is filled up with -1, for rows that are known to come last and so need no comparing.
    slots = np.where(places < lengths, lengths.cumsum(axis=0) - lengths + places, -1)
    while len(slots) > 1:
        slots = np.pad(slots, ((0, len(slots) % 2), (0, 0)), constant_values=-1)
        distance, slots = slots.shape[1], np.hstack([slots[::2], slots[1::2, ::-1]])
        while distance:
            low, high = slots.reshape(-1, 2, distance).transpose(1, 0, 2)
            empty = low < 0
            low[empty], high[empty] = high[empty], -1
            if (both := high >= 0).any():
                rows = _exchanged(rows, low[both], high[both])
            distance //= 2
        slots = slots[:, : _padded((slots >= 0).sum(axis=1).max())]
    rows, ends = (
        rows[slots[slots >= 0]],
        np.cumsum([column.shape[-1] for column in columns]).tolist(),
    )
    return [
        rows[..., end - column.shape[-1] : end].scaled(-column.bits)
        for column, end in zip(columns, ends, strict=True)
    ]


def repeats(keys: Secret) -> Secret:
    """Flag each row that equals the one before, in a rising column of integers."""
    return concatenate([0 * keys[:1], keys[1:] - keys[:-1] < 1])


def sums_below(keys: Secret, values: Secret, bounds: Secret) -> Secret:
    """For each bound, sum the rows of `values` whose key lies below it. The keys must rise.

    The rows are cut into blocks. A bound is compared with the end of each block, and then with the
    keys of the one block that it falls in, so it takes about twice the root of their number.
    """
    count, shape = len(keys), (len(bounds), *values.shape[1:])
    if not (count and math.prod(shape)):
        return keys.engine.constant(np.zeros(shape), values.bits)
    length, bounds = math.isqrt(count), bounds.reshape(-1, 1)
    places = np.arange(-(-count // length) * length).reshape(-1, length)
    rows = places.clip(max=count - 1)
    blocks = values.reshape(count, -1)[rows] * (places < count)[..., np.newaxis].astype(np.float64)
    passed = keys[rows[:, -1]] < bounds
    current = concatenate([np.ones(bounds.shape), passed[:, :-1]], axis=1) - passed
    passed.binary = current.binary = True
    below = (current @ keys[rows] < bounds)[..., np.newaxis]
    chosen = (current @ blocks.reshape(len(rows), -1)).reshape(len(bounds), length, -1)
    return (passed @ blocks.sum(axis=1) + (below * chosen).sum(axis=1)).reshape(*shape)


def running_maximum(values: Secret) -> Secret:
    """Return the largest of the values so far, by Brent and Kung's (1982) scan."""
    if (count := len(values)) < 2:
        return values
    odd = running_maximum(_larger(values[1::2], values[:-1:2]))
    parts = [values[:1], odd]
    if count > 2:
        parts.append(_larger(values[2::2], odd[: (count - 1) // 2]))
    places = np.concatenate([[0], np.arange(1, count, 2), np.arange(2, count, 2)])
    return concatenate(parts)[places.argsort()]


def _larger(left: Secret, right: Secret) -> Secret:
    return select(left < right, right, left)


def _exchanged(rows: Secret, low: Indices, high: Indices) -> Secret:
    gaps = rows[high] - rows[low]
    moves = (gaps[..., :1] < 0) * gaps
    sources = np.arange(len(rows))
    sources[np.concatenate([low, high])] = len(rows) + np.arange(2 * len(low))
    return concatenate([rows, rows[low] + moves, rows[high] - moves])[sources]


def _padded(length: int) -> int:
    return 1 << int(length - 1).bit_length()
