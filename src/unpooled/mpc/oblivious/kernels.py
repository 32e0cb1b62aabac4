"""Compiled loops for oblivious transfer. A key, like a ring element, is a low and a high word."""

from typing import Any

import numpy as np
from numba import njit, types

from unpooled.mpc.kernels import multiply_add


def _given(kind: Any, axes: int) -> Any:
    return types.Array(kind, axes, "C", readonly=True)


_WORDS, _PAIRS, _ROWS = (_given(types.uint64, axes) for axes in (1, 2, 3))
_BYTES, _INDICES = _given(types.uint8, 1), _given(types.int64, 1)
_NEW_PAIRS, _NEW_ROWS = types.uint64[:, ::1], types.uint64[:, :, ::1]
_LOOP: dict[str, Any] = {"nogil": True, "cache": True}
_ZERO, _ONE = np.uint64(0), np.uint64(1)


@njit(types.void(_WORDS, types.int64, types.uint64[::1], _NEW_PAIRS), **_LOOP)
def add_stream(stream: Any, number: int, total: Any, sums: Any) -> None:
    """Add a stream to the total, and to the sum of each bit that its number has."""
    for k in range(len(stream)):
        total[k] ^= stream[k]
    for bit in range(len(sums)):
        if number >> bit & 1:
            row = sums[bit]
            for k in range(len(stream)):
                row[k] ^= stream[k]


@njit(types.void(_NEW_PAIRS, _BYTES, _WORDS), **_LOOP)
def add_offset(keys: Any, flags: Any, offset: Any) -> None:
    for k in range(len(keys)):
        mask = _ZERO - np.uint64(flags[k])
        keys[k, 0] ^= offset[0] & mask
        keys[k, 1] ^= offset[1] & mask


@njit(_NEW_ROWS(_PAIRS, _WORDS), **_LOOP)
def both_keys(keys: Any, offset: Any) -> Any:
    """Return each key, and beside it that key plus the offset."""
    out = np.empty((len(keys), 2, 2), np.uint64)
    for k in range(len(keys)):
        out[k, 0, 0], out[k, 0, 1] = keys[k, 0], keys[k, 1]
        out[k, 1, 0], out[k, 1, 1] = keys[k, 0] ^ offset[0], keys[k, 1] ^ offset[1]
    return out


@njit(_NEW_ROWS(_ROWS, _INDICES, _INDICES), **_LOOP)
def tweaked(keys: Any, numbers: Any, lengths: Any) -> Any:
    """Repeat each row of keys `lengths` times, with its number and the count added."""
    out, row = np.empty((lengths.sum(), keys.shape[1], 2), np.uint64), 0
    for k in range(len(keys)):
        for count in range(lengths[k]):
            for place in range(keys.shape[1]):
                out[row, place, 0] = keys[k, place, 0] ^ np.uint64(count)
                out[row, place, 1] = keys[k, place, 1] ^ np.uint64(numbers[k])
            row += 1
    return out


@njit(types.void(_NEW_ROWS, _ROWS, _INDICES), **_LOOP)
def feed_forward(hashes: Any, keys: Any, lengths: Any) -> None:
    """Add each row of keys to the `lengths` rows that were made from it."""
    out, given, width, start = hashes.ravel(), keys.ravel(), 2 * keys.shape[1], 0
    for k in range(len(keys)):
        for _ in range(lengths[k]):
            for word in range(width):
                out[np.uint64(start + word)] ^= given[np.uint64(k * width + word)]
            start += width


@njit(types.Tuple((_NEW_ROWS, _NEW_PAIRS))(_ROWS, _ROWS), **_LOOP)
def next_level(nodes: Any, hashes: Any) -> Any:
    """Return each tree's left children followed by its right ones, and the right ones' sum."""
    trees, width, _ = nodes.shape
    out, sums = np.empty((trees, 2 * width, 2), np.uint64), np.zeros((trees, 2), np.uint64)
    for k in range(trees):
        for place in range(width):
            for word in range(2):
                right = nodes[k, place, word] ^ hashes[k, place, word]
                out[k, place, word], out[k, width + place, word] = hashes[k, place, word], right
                sums[k, word] ^= right
    return out, sums


@njit(types.void(_NEW_ROWS, _BYTES, _PAIRS), **_LOOP)
def correct_children(nodes: Any, digits: Any, corrections: Any) -> None:
    """Add a correction to both children of the node that each tree's digit leads through."""
    width = nodes.shape[1] // 2
    for k in range(len(nodes)):
        parent = digits[k] & (width - 1)
        for word in range(2):
            nodes[k, parent, word] ^= corrections[k, word]
            nodes[k, parent + width, word] ^= corrections[k, word]


@njit(inline="always")
def _pad_sums(pads: Any, row: int) -> Any:
    """Return the sum of a row of pads in the ring, and their sum when each is times its place."""
    total = weighted = _ZERO, _ZERO
    for place in range(pads.shape[1] - 1, -1, -1):
        weighted = multiply_add(weighted, total, (_ONE, _ZERO))
        total = multiply_add(total, (pads[row, place, 0], pads[row, place, 1]), (_ONE, _ZERO))
    return total, weighted


@njit(inline="always")
def _add_shifted(out: Any, place: int, value: Any, shift: int) -> None:
    bit = _ONE << np.uint64(shift % 64)
    power = (bit, _ZERO) if shift < 64 else (_ZERO, bit)
    out[place, 0], out[place, 1] = multiply_add((out[place, 0], out[place, 1]), value, power)


@njit(inline="always")
def _signed(value: int) -> Any:
    return np.uint64(value), np.uint64(value >> 63)


@njit(types.uint8[::1](_ROWS, *[_INDICES] * 5, _PAIRS, _NEW_PAIRS), **_LOOP)
def offer_terms(
    pads: Any,
    lengths: Any,
    shifts: Any,
    targets: Any,
    sources: Any,
    signs: Any,
    values: Any,
    out: Any,
) -> Any:
    """Add the sender's shares to `out`, and return its values less their pads.

    The bytes that a digit's shift would push out of the ring are left off.
    """
    message, row, start = np.empty((lengths * (16 - shifts // 8)).sum(), np.uint8), 0, 0
    for k in range(len(lengths)):
        for term in range(lengths[k]):
            total, weighted = _pad_sums(pads, row)
            _add_shifted(out, targets[k] + term, weighted, shifts[k])
            value = values[sources[k] + term, 0], values[sources[k] + term, 1]
            masked = multiply_add((_ZERO, _ZERO), total, _signed(-1))
            low, high = multiply_add(masked, value, _signed(signs[k]))
            for _ in range(16 - shifts[k] // 8):
                message[np.uint64(start)], start = np.uint8(low), start + 1
                low, high = low >> np.uint64(8) | high << np.uint64(56), high >> np.uint64(8)
            row += 1
    return message


@njit(types.void(_ROWS, *[_INDICES] * 3, _BYTES, _BYTES, _NEW_PAIRS), **_LOOP)
def take_terms(
    pads: Any, lengths: Any, shifts: Any, targets: Any, digits: Any, message: Any, out: Any
) -> None:
    """Add the chooser's shares to `out`. The pad that it lacks cancels, whatever stands for it."""
    row, end = 0, 0
    for k in range(len(lengths)):
        size = 16 - shifts[k] // 8
        for term in range(lengths[k]):
            low, high, end = _ZERO, _ZERO, end + size
            for place in range(end - 1, end - size - 1, -1):
                high = high << np.uint64(8) | low >> np.uint64(56)
                low = low << np.uint64(8) | np.uint64(message[np.uint64(place)])
            total, weighted = _pad_sums(pads, row)
            value = multiply_add(total, (low, high), (_ONE, _ZERO))
            share = multiply_add((_ZERO, _ZERO), weighted, _signed(-1))
            share = multiply_add(share, value, (np.uint64(digits[k]), _ZERO))
            _add_shifted(out, targets[k] + term, share, shifts[k])
            row += 1
