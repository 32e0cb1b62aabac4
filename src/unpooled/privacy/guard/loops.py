"""The guard's compiled passes over large tables."""

from typing import Any

import numpy as np
from numba import njit

from unpooled.arrays import Floats

_LOOP: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}
_STRETCH = 1024  # of every stored vector at once, so that it is still in the cache when reread


@njit(cache=True, **_LOOP)
def distances(table: Floats, mean: Floats, weights: Floats, out: Floats) -> None:
    """Write each row's weighted sum of squares about the mean to `out`."""
    for row in range(len(table)):
        total = 0.0
        for j in range(table.shape[1]):
            total += weights[j] * (table[row, j] - mean[j]) ** 2
        out[row] = total


@njit(cache=True, **_LOOP)
def take_out(
    stored: Floats, shares: Floats, vector: Floats, span: tuple[int, int], products: Floats
) -> tuple[float, float]:
    """Put `vector - shares @ stored[:-1]` in the last row of `stored`, within the span.

    Adds that rest's product with every row to `products`. Gives its largest entry, and
    the vector's squared length. Lines go four at a time, which keeps the memory busy.
    """
    count, peak, before = len(shares), 0.0, 0.0
    for at in range(span[0], span[1], _STRETCH):
        part = slice(at, min(at + _STRETCH, span[1]))
        rest, source = stored[count, part], vector[part]
        for i in range(len(rest)):
            before += source[i] * source[i]
            rest[i] = source[i]
        for k in range(count % 4):
            basis, share = stored[k, part], shares[k]
            for i in range(len(rest)):
                rest[i] -= share * basis[i]
        for k in range(count % 4, count, 4):
            a, b, c, d = (
                stored[k, part],
                stored[k + 1, part],
                stored[k + 2, part],
                stored[k + 3, part],
            )
            p, q, r, s = shares[k], shares[k + 1], shares[k + 2], shares[k + 3]
            for i in range(len(rest)):
                rest[i] -= p * a[i] + q * b[i] + r * c[i] + s * d[i]
        for k in range((count + 1) % 4):
            basis, p = stored[k, part], 0.0
            for i in range(len(rest)):
                p += basis[i] * rest[i]
            products[k] += p
        for k in range((count + 1) % 4, count + 1, 4):
            a, b, c, d = (
                stored[k, part],
                stored[k + 1, part],
                stored[k + 2, part],
                stored[k + 3, part],
            )
            p = q = r = s = 0.0
            for i in range(len(rest)):
                p, q, r, s = (
                    p + a[i] * rest[i],
                    q + b[i] * rest[i],
                    r + c[i] * rest[i],
                    s + d[i] * rest[i],
                )
            products[k] += p
            products[k + 1] += q
            products[k + 2] += r
            products[k + 3] += s
        bits, highest = rest.view(np.int64), 0  # as integers, the comparisons vectorise
        for i in range(len(rest)):
            highest = max(highest, bits[i] & 0x7FFFFFFFFFFFFFFF)
        peak = max(peak, np.int64(highest).view(np.float64))
    return peak, before
