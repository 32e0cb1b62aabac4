"""The three kinds of value that the built-in engine shares and masks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring


class Group(NamedTuple):
    dtype: np.dtype[Any]
    add: Callable[[Any, Any], Any]
    subtract: Callable[[Any, Any], Any]


NUMBERS = Group(ring.ELEMENT, ring.add, ring.subtract)  # modulo 2**128
WORDS = Group(ring.WORD, np.add, np.subtract)  # modulo 2**64
BITS = Group(ring.WORD, np.bitwise_xor, np.bitwise_xor)  # 64 to a word


def bit_rows(words: ring.Words) -> ring.Words:
    """Slice a flat array by bits, so that row k holds bit k of every word."""
    rows = np.zeros((64, -(-len(words) // 64)), ring.WORD)
    rows.ravel()[: len(words)] = words
    ring.kernels().transpose_bits(rows)
    return rows


def unsliced(row: ring.Words, count: int) -> ring.Words:
    """Unpack one row of `bit_rows` into a word of 0 or 1 for each value."""
    return ((row >> np.arange(64, dtype=ring.WORD)[:, np.newaxis]) & np.uint64(1)).ravel()[:count]


def bits_of(words: ring.Words, count: int) -> ring.Words:
    """Undo `np.packbits`, into a word of 0 or 1 for each value."""
    return np.unpackbits(words.view(np.uint8), count=count).astype(ring.WORD)


def packed(words: ring.Words, size: int) -> ring.Words:
    """Keep so many low bytes of each word. The number of words must be a multiple of 8."""
    return low_bytes(words, size).copy().view(np.uint8).view(ring.WORD)


def unpacked(content: ring.Words, size: int) -> ring.Words:
    """Undo `packed`, with zeros for the bytes that it dropped."""
    words = np.zeros(content.nbytes // size, ring.WORD)
    low_bytes(words, size)[:] = content.view(np.uint8).view(f"V{size}")
    return words


def low_bytes(values: NDArray[Any], size: int) -> NDArray[np.void]:
    """View so many low bytes of each number in a flat array."""
    return np.ndarray(values.shape, f"V{size}", values, strides=values.strides)
