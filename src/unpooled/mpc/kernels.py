"""Compiled loops for integers of 128 bits, which NumPy lacks. Each is a low and a high word."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

_WORDS = types.Array(types.uint64, 1, "C", readonly=True)
_MATRIX = types.Array(types.uint64, 3, "A", readonly=True)
_ROWS = types.Array(types.uint64, 2, "C", readonly=True)
_OUT = types.uint64[::1]
_LOOP: dict[str, Any] = {"nogil": True, "cache": True}
_BLOCK = 512  # terms of a matrix product whose factors stay in the cache


@intrinsic
def multiply_add(context: Any, total: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, pairs: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)

        def joined(pair: Any) -> Any:
            low, high = (builder.zext(builder.extract_value(pair, k), wide) for k in (0, 1))
            return builder.or_(low, builder.shl(high, wide(64)))

        total, left, right = map(joined, pairs)
        total = builder.add(total, builder.mul(left, right))
        words = [builder.trunc(part, word) for part in (total, builder.lshr(total, wide(64)))]
        return context.make_tuple(builder, signature.return_type, words)

    return total(total, left, right), generate


@njit(inline="always")
def _at(values: Any, k: Any) -> Any:
    """Return an array's number at this place. An array of one number has it everywhere."""
    place = np.uint64(2 * k * (len(values) > 2))
    return values[place], values[place + np.uint64(1)]


@njit(types.void(_WORDS, _WORDS, _OUT), **_LOOP)
def add(left: Any, right: Any, out: Any) -> None:
    for k in range(len(out) // 2):
        x, y = _at(left, k), _at(right, k)
        low = x[0] + y[0]
        out[2 * k], out[2 * k + 1] = low, x[1] + y[1] + np.uint64(low < x[0])


@njit(types.void(_WORDS, _WORDS, _OUT), **_LOOP)
def subtract(left: Any, right: Any, out: Any) -> None:
    for k in range(len(out) // 2):
        x, y = _at(left, k), _at(right, k)
        out[2 * k], out[2 * k + 1] = x[0] - y[0], x[1] - y[1] - np.uint64(x[0] < y[0])


@njit(types.void(_WORDS, _WORDS, _OUT), **_LOOP)
def multiply(left: Any, right: Any, out: Any) -> None:
    zero = np.uint64(0), np.uint64(0)
    for k in range(len(out) // 2):
        out[2 * k], out[2 * k + 1] = multiply_add(zero, _at(left, k), _at(right, k))


@njit(types.void(_WORDS, types.uint64, _OUT), **_LOOP)
def shift_right(values: Any, bits: Any, out: Any) -> None:
    one = np.uint64(1)  # in two steps, since a shift by 64 is undefined
    for k in range(len(out) // 2):
        low, high = values[2 * k], values[2 * k + 1]
        out[2 * k] = (low >> one >> (bits - one)) | (high << (np.uint64(64) - bits))
        out[2 * k + 1] = high >> one >> (bits - one)


@njit(types.void(_MATRIX, _MATRIX, types.uint64[:, :, ::1], types.boolean), **_LOOP)
def add_matrix_product(left: Any, right: Any, out: Any, upper: bool) -> None:
    """The products of a low and a high word need no carry, so they are added up apart."""
    zero = np.uint64(0)
    for start in range(0, len(right), _BLOCK):
        rows, columns = left[:, start : start + _BLOCK], right[start : start + _BLOCK]
        for i in range(out.shape[0]):
            for j in range(i if upper else 0, out.shape[1]):
                row, column, total, crossed = rows[i], columns[:, j], (out[i, j, 0], zero), zero
                for k in range(np.uint64(len(column))):
                    total = multiply_add(total, (row[k, 0], zero), (column[k, 0], zero))
                    crossed += row[k, 0] * column[k, 1] + row[k, 1] * column[k, 0]
                out[i, j, 0], out[i, j, 1] = total[0], out[i, j, 1] + total[1] + crossed


@njit(types.void(types.uint64[:, ::1]), **_LOOP)
def transpose_bits(rows: Any) -> None:
    """Transpose each column of 64 words as a square of bits, in place.

    See Warren, Hacker's Delight, section 7-3.
    """
    width, mask = 32, np.uint64(0xFFFFFFFF)
    while width:
        for row in range(64):
            if not row & width:
                upper, lower = rows[row], rows[row + width]
                for k in range(len(upper)):
                    swap = ((upper[k] >> np.uint64(width)) ^ lower[k]) & mask
                    upper[k] ^= swap << np.uint64(width)
                    lower[k] ^= swap
        width //= 2
        mask ^= mask << np.uint64(width)


@njit(types.void(_ROWS, _ROWS, types.uint64[:, ::1], types.uint64[:, ::1]), **_LOOP)
def join_carries(generates: Any, propagates: Any, carried: Any, passed: Any) -> None:
    """Work out shares of whether a group of places generates a carry, and whether it passes one.

    The first two have each place's bits under their masks, from the highest place down. `passed`
    has shares of the product of each subset of the masks on `propagates`. `carried` has the same,
    but with the last place's mask on `generates`. The results replace `carried[1]` and `passed[0]`.
    """
    fan, width = propagates.shape
    for place in range(fan):
        for row in range(1 << place):
            for k in range(width):
                carried[(1 << place) + row, k] ^= generates[place, k] & passed[row, k]
    for place in range(fan - 1, -1, -1):
        half = 1 << place
        for row in range(half):
            for k in range(width):
                bits = propagates[place, k]
                passed[row, k] = (passed[row, k] & bits) ^ passed[half + row, k]
            if place < fan - 1:
                for k in range(width):
                    lower = carried[2 * half + row, k] & propagates[place, k]
                    carried[half + row, k] ^= lower ^ carried[3 * half + row, k]
