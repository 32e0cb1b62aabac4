"""The carry out of the sum of the holders' shares, on bits that are shared by XOR, 64 to a word.

The shares are cut into digits, each of which may generate a carry or pass one on (Rathee and
others, CrypTFlow2, 2020). Each level of a tree then joins a `fan` of neighbours in one turn. The
holders open their bits under masks, and the dealer shares the products of all subsets of the masks,
in which any product of the bits is linear (Patra, Schneider, Suresh and Yalame, ABY2.0, 2021).
"""

from functools import cache

import numpy as np

from unpooled.arrays import Indices
from unpooled.mpc import ring
from unpooled.mpc.builtin.groups import bit_rows
from unpooled.mpc.ring import Words

ONES = np.uint64(2**64 - 1)
_FEW, _MANY = 2**8, 2**12  # comparisons


def fans(rough: bool, count: int) -> tuple[int, ...]:
    """Return the bits of a digit, and then the fan of each level, for so many comparisons.

    A wider one takes fewer turns, but its bytes double with each place.
    """
    if rough:
        return (8, 8) if count <= _FEW else (4, 4, 4)
    return (4, 4, 8) if count <= _MANY else (4, 4, 4, 2)


def places_of(words: Words) -> Words:
    """Slice numbers of one or two words by bits, with the highest place in the first row."""
    return np.vstack([bit_rows(column)[::-1] for column in words.T[::-1]])


def grouped(rows: Words, fan: int) -> Words:
    """Return a row for each place in a group of neighbours, with the groups side by side."""
    groups, width = len(rows) // fan, rows.shape[1]
    sides = rows.reshape(groups, fan, width).swapaxes(0, 1)
    return np.ascontiguousarray(sides).reshape(fan, groups * width)


def one_hot(places: Words) -> Words:
    """Return a row for each value of a digit, with 1 where these places have that value."""
    table = np.empty((2 ** len(places), places.shape[1]), ring.WORD)
    table[0] = ONES
    for k, place in enumerate(places[::-1]):
        np.bitwise_and(table[: 2**k], place, out=table[2**k : 2 ** (k + 1)])
        table[: 2**k] &= ~place
    return table


def digit_carries(reaches: Words, lacks: Words) -> Words:
    """Return whether two digits generate a carry, and whether they pass one on.

    For each value, `reaches` says whether the first digit is at least that, and `lacks` whether the
    second is so much under the largest digit. The result is linear in each.
    """
    over = np.bitwise_xor.reduce(reaches[1:] & lacks[:-1])
    return np.stack([over, over ^ np.bitwise_xor.reduce(reaches & lacks)])


def subset_products(masks: Words) -> Words:
    """Return the product of each subset of the rows. Bit k of a subset's number is for row k."""
    products = np.empty((2 ** len(masks), masks.shape[1]), ring.WORD)
    products[0] = ONES
    for k, mask in enumerate(masks):
        np.bitwise_and(products[: 2**k], mask, out=products[2**k : 2 ** (k + 1)])
    return products


@cache
def subsets(fan: int) -> tuple[Indices, Indices, Indices]:
    """Number the subsets of one place and those of several, and give the latters' last places."""
    several = np.flatnonzero(np.bitwise_count(np.arange(2**fan)) > 1)
    return 2 ** np.arange(fan), several, np.frexp(several)[1].astype(np.intp) - 1
