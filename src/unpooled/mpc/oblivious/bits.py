"""Products of one party's bit and the other's value, each in one turn and from one transfer.

The sender has two random pads, and the chooser has one of them. In the same turn the chooser says
how its bit differs from its random choice, and the sender gives its value less both pads.
"""

from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring
from unpooled.mpc.oblivious import kernels
from unpooled.mpc.oblivious.extension import Bits
from unpooled.mpc.oblivious.link import Link
from unpooled.mpc.ring import Ring
from unpooled.mpc.schedule import Message

_CHUNK = 2**12  # keys that are hashed at once, which then stay in the cache


class Products(NamedTuple):
    """This party's shares of two products."""

    chosen: NDArray[Any]  # of its bits and the peer's values
    offered: NDArray[Any]  # of the peer's bits and its values


def times_numbers(link: Link, bits: Bits, values: Ring) -> Generator[Message, Message, Products]:
    """Return additive shares of each bit times each value, both ways."""
    choices, chosen, both = _pads(link, len(bits), ring.ELEMENT)
    masked = ring.subtract(values, ring.add(both[:, 0], both[:, 1]))
    flips, theirs = yield [np.packbits(bits ^ choices), masked]
    return Products(
        np.where(bits, ring.add(theirs, chosen), ring.subtract(ring.integer(0), chosen)),
        np.where(np.unpackbits(flips, count=len(bits)), both[:, 1], both[:, 0]),
    )


def times_bits(link: Link, bits: Bits, values: Bits) -> Generator[Message, Message, Products]:
    """Return shares by XOR of each bit times its column of up to eight bits, both ways."""
    choices, chosen, both = _pads(link, len(bits), np.dtype(np.uint8))
    places = np.arange(len(values), dtype=np.uint8)[:, np.newaxis]
    chosen, first, second = (pads >> places & 1 for pads in (chosen, *both.T.copy()))
    (theirs,) = yield [np.packbits(np.vstack([bits ^ choices, values ^ first ^ second]))]
    theirs = np.unpackbits(theirs, count=len(bits) + values.size).reshape(-1, len(bits))
    return Products(chosen ^ (bits & theirs[1:]), first ^ (theirs[0] & (first ^ second)))


def _pads(link: Link, count: int, kind: np.dtype[Any]) -> tuple[Bits, NDArray[Any], NDArray[Any]]:
    """Return random choices, the pad that each has chosen, and both pads for the peer's."""
    transfers = link.extension.random(count)
    chosen, both = np.empty(count, kind), np.empty((count, 2), kind)
    for start in range(0, count, _CHUNK):
        part = slice(start, min(start + _CHUNK, count))
        numbers = transfers.first + np.arange(part.start, part.stop)
        keys = kernels.both_keys(transfers.keys[part], link.extension.offset)
        both[part] = link.as_sender(keys, numbers).view(kind)[..., 0]
        hashes = link.as_chooser(transfers.chosen[part, np.newaxis], numbers)
        chosen[part] = hashes.view(kind)[:, 0, 0]
    return transfers.choices, chosen, both
