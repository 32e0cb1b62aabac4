"""The steps of a truncation that each of two holders takes by itself.

Each shifts its share. For a value that is made positive, the shares wrap if either has its top bit
set (Huang, Lu, Hong and Ding, Cheetah, 2022). So an engine need only multiply those two bits.
"""

import numpy as np

from unpooled.mpc import ring
from unpooled.mpc.ring import Ring, Words


def made_positive(shares: Ring, bits: int, leads: bool) -> Ring:
    """Add 2**126. The second holder also rounds up, so that dropping `bits` has no bias."""
    return shares if leads else ring.add(shares, ring.integer(2**126 + 2**bits - 1))


def top_bits(shares: Ring) -> Words:
    return ring.words(shares)[:, 1] >> np.uint64(63)


def shifted(positive: Ring, bits: int, leads: bool, both: Words) -> Ring:
    """Return shares of the value over 2**bits. `both` has shares of the top bits' product."""
    shares = ring.shift_right(positive, bits)
    ring.words(shares)[:, 1] -= (top_bits(positive) - both) << np.uint64(64 - bits)
    return shares if leads else ring.subtract(shares, ring.integer(2 ** (126 - bits)))
