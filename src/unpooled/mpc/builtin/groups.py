"""The three kinds of value that the built-in engine shares and masks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unpooled.mpc import ring


class Group(NamedTuple):
    dtype: np.dtype[Any]
    add: Callable[[Any, Any], Any]
    subtract: Callable[[Any, Any], Any]
    multiply: Callable[[Any, Any], Any]


NUMBERS = Group(ring.ELEMENT, ring.add, ring.subtract, ring.multiply)  # modulo 2**128
WORDS = Group(ring.WORD, np.add, np.subtract, np.multiply)  # modulo 2**64
BITS = Group(ring.WORD, np.bitwise_xor, np.bitwise_xor, np.bitwise_and)  # 64 to a word


def bit_rows(words: ring.Words) -> ring.Words:
    """Slice a flat array by bits, so that row k holds bit k of every word."""
    rows = np.zeros((64, -(-len(words) // 64)), ring.WORD)
    rows.ravel()[: len(words)] = words
    ring.kernels().transpose_bits(rows)
    return rows


def unsliced(row: ring.Words, count: int) -> ring.Words:
    """Unpack one row of `bit_rows` into a word of 0 or 1 for each value."""
    return ((row >> np.arange(64, dtype=ring.WORD)[:, np.newaxis]) & np.uint64(1)).ravel()[:count]
