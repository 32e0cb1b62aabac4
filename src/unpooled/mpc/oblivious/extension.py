"""As many correlated transfers as are needed, from the base transfers and AES.

This is SoftSpokenOT (Roy, CRYPTO 2022) for parties that follow the protocol, with the repetition
code and a field of 16 elements. A transfer costs its chooser 31 bits, and its sender nothing.

The sender has one secret `offset` of 128 bits, and a key for each transfer. The chooser has a
random bit for each, and that key plus the bit times the offset. Here "plus" is XOR.
"""

from collections.abc import Generator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring
from unpooled.mpc.oblivious import kernels
from unpooled.mpc.oblivious.base import Exchange, all_but_one
from unpooled.mpc.randomness import RandomStream, new_key
from unpooled.mpc.ring import Words
from unpooled.mpc.schedule import Message

Bits: TypeAlias = NDArray[np.uint8]  # a zero or a one in each byte

_FIELD_BITS = 4
_GROUPS = 128 // _FIELD_BITS
_BATCH_WORDS = 2**12  # of 64 transfers each; a group's streams then fit the cache


class Transfers(NamedTuple):
    """Some correlated transfers in each direction."""

    first: int  # the number of the first. No two transfers of one direction have the same.
    choices: Bits
    chosen: Words  # the peer's keys, plus its offset where the choice is 1
    keys: Words  # for the peer's choices


class Extension:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self.offset = exchange, np.frombuffer(new_key()[:16], ring.WORD)
        bits = np.unpackbits(self.offset.view(np.uint8), bitorder="little")
        self._offset_bits = bits.reshape(_GROUPS, _FIELD_BITS).astype(bool)
        digits = (self._offset_bits @ 2 ** np.arange(_FIELD_BITS)).tolist()
        seeds = all_but_one(exchange, digits, 2**_FIELD_BITS)
        self._offered = [dict(enumerate(map(RandomStream, group))) for group in seeds.offered]
        # Renumbered so that the missed seed is number 0, which is in no sum but the total.
        self._received = [
            {place ^ digit: RandomStream(seed) for place, seed in group.items()}
            for group, digit in zip(seeds.received, digits, strict=True)
        ]
        self._stock = Transfers(0, np.empty(0, np.uint8), *np.empty((2, 0, 2), ring.WORD))

    def random(self, count: int) -> Transfers:
        """Use up so many transfers with random choices. It takes a turn if too few are in stock."""
        if (lacking := count - len(self._stock.choices)) > 0:
            self._extend(-(-lacking // (64 * _BATCH_WORDS)))
        first, choices, chosen, keys = self._stock
        self._stock = Transfers(first + count, choices[count:], chosen[count:], keys[count:])
        return Transfers(first, choices[:count], chosen[:count], keys[:count])

    def choose(self, choices: Bits) -> Generator[Message, Message, Transfers]:
        """Make transfers with these choices, by telling where they differ from random ones.

        This is due to Beaver (CRYPTO 1995).
        """
        transfers = self.random(len(choices))
        (flips,) = yield [np.packbits(choices ^ transfers.choices)]
        kernels.add_offset(transfers.keys, np.unpackbits(flips), self.offset)
        return transfers._replace(choices=choices)

    def _extend(self, batches: int) -> None:
        kept, step = len(self._stock.choices), 64 * _BATCH_WORDS
        choices = np.empty(kept + batches * step, np.uint8)
        chosen, keys = np.empty((2, len(choices), 2), ring.WORD)
        choices[:kept], chosen[:kept], keys[:kept] = self._stock[1:]
        parts, corrections = [slice(at, at + step) for at in range(kept, len(keys), step)], []
        for part in parts:
            totals, rows = _sums(self._offered)
            choices[part] = np.unpackbits(totals[0].view(np.uint8), bitorder="little")
            corrections.append(totals[1:] ^ totals[0])  # so that all groups have the same choices
            _transpose(rows, chosen[part])
        for part, theirs in zip(parts, self._exchange(corrections), strict=True):
            _, rows = _sums(self._received)
            groups, places = np.nonzero(self._offset_bits[1:])
            rows[groups + 1, places] ^= theirs[groups]
            _transpose(rows, keys[part])
        self._stock = Transfers(self._stock.first, choices, chosen, keys)


def _sums(groups: list[dict[int, RandomStream]]) -> tuple[Words, Words]:
    """Draw from each group's streams. Return their total, and a sum for each bit of their numbers.

    That sum is over the streams whose number has the bit.
    """
    totals = np.zeros((_GROUPS, _BATCH_WORDS), ring.WORD)
    rows = np.zeros((_GROUPS, _FIELD_BITS, _BATCH_WORDS), ring.WORD)
    for streams, total, sums in zip(groups, totals, rows, strict=True):
        for number, stream in streams.items():
            kernels.add_stream(stream.draw((_BATCH_WORDS,), ring.WORD), number, total, sums)
    return totals, rows


def _transpose(rows: Words, keys: Words) -> None:
    """Fill in a key for each column of these 128 rows of bits."""
    for word, half in enumerate(rows.reshape(2, 64, _BATCH_WORDS)):
        ring.kernels().transpose_bits(half)
        keys.reshape(_BATCH_WORDS, 64, 2)[..., word] = half.T
