"""The compiled pass of `span.py`."""

import numpy as np
from numba import njit

from unpooled.arrays import Floats

_STRETCH = 1024  # of every stored vector at once, so that it is still in the cache when reread


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def take_out(
    stored: Floats, shares: Floats, vector: Floats, start: int, stop: int
) -> tuple[Floats, float, float]:
    """Put `vector - shares @ stored[:-1]` in the last line of `stored`, from `start` to `stop`.

    Gives that rest's product with every line, its largest entry, and the vector's squared length.
    """
    products, peak, before = np.zeros(len(stored)), 0.0, 0.0
    for at in range(start, stop, _STRETCH):
        end = min(at + _STRETCH, stop)
        rest, source = stored[-1, at:end], vector[at:end]
        for i in range(len(rest)):
            before += source[i] * source[i]
            rest[i] = source[i]
        for k in range(len(shares)):
            line, share = stored[k, at:end], shares[k]
            for i in range(len(rest)):
                rest[i] -= share * line[i]
        for k in range(len(stored)):
            line, product = stored[k, at:end], 0.0
            for i in range(len(rest)):
                product += line[i] * rest[i]
            products[k] += product
        bits, highest = rest.view(np.int64), 0  # as integers, the comparisons vectorise
        for i in range(len(rest)):
            highest = max(highest, bits[i] & 0x7FFFFFFFFFFFFFFF)
        peak = max(peak, np.int64(highest).view(np.float64))
    return products, peak, before
