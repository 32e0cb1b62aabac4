"""One of two parties that compute alone. Oblivious transfer does the dealer's work.

Who sends what: public keys, once; then choices under random bits, and values under pads of which
the peer lacks one. So all that a party receives looks random, apart from what `Engine.open` and
`Engine.decide` show.
"""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring
from unpooled.mpc.channel import Channel
from unpooled.mpc.engine import Engine, out_of_step
from unpooled.mpc.oblivious.base import MalformedPoint
from unpooled.mpc.oblivious.bits import times_bits, times_numbers
from unpooled.mpc.oblivious.extension import Bits
from unpooled.mpc.oblivious.link import Link
from unpooled.mpc.oblivious.products import Factor, multiply
from unpooled.mpc.ring import Product, Ring
from unpooled.mpc.schedule import Message, Schedule, Turns, awaited, later
from unpooled.mpc.secret import Secret
from unpooled.mpc.strands import T, side_by_side
from unpooled.mpc.truncation import made_positive, shifted, top_bits

Shares = Generator[Message, Message, Ring]  # a protocol's run, which gives this party's shares

_MOST_TRANSFERS = 2**20  # of one protocol in one turn, which bounds the memory in use
_MOST_TERMS = 2**17  # of products and signs that wait to share their turns, likewise


class ObliviousHolder(Engine):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, holders=2)
        try:
            self._link = Link.set_up(self._exchange)
        except MalformedPoint:
            raise out_of_step(self.holders[1 if self.leads else 0]) from None
        self._schedule, self._waiting_terms = Schedule(self._exchange), 0

    def prepare(self, secrets: Sequence[Secret]) -> None:
        """Do nothing, since no work on a factor carries over from one product to the next."""

    def multiply(self, left: Secret, right: Secret, product: Product) -> Ring:
        shape = product(*(np.empty(side.shape, ring.ABSENT) for side in (left, right))).shape
        if not (left.size and right.size):
            return self.zeros(shape)

        def protocol(_: Ring) -> Turns:
            first, second = (Factor(awaited(x.share), x.most_bits, x.binary) for x in (left, right))
            return [(yield from self._product(first, second, product)).ravel()]

        # The schedule starts a protocol once its one input has come. This comes with both factors.
        start = later(lambda *_: np.empty(shape, ring.ABSENT), left.share, right.share, shape=shape)
        terms = start.size * (1 if product is ring.multiply else len(right))
        return self._paced(self._schedule.request(protocol, start, 1)[0], terms)

    def side_by_side(self, parts: Sequence[Callable[[], T]], at_once: int) -> list[T]:
        return side_by_side(self, self._schedule, parts, at_once)

    def truncate(self, shares: Ring, bits: int) -> Ring:
        return self._schedule.request(self._truncations, shares, 1, bits)[0]

    def negative(self, shares: Ring, rough: bool) -> Ring:
        return self._paced(self._schedule.request(self._signs, shares, 1, rough)[0], shares.size)

    def _paced(self, result: Ring, terms: int) -> Ring:
        """Return a pending result, or wait for it if too much work has been put off."""
        self._waiting_terms += terms
        if self._waiting_terms <= _MOST_TERMS:
            return result
        self._waiting_terms = 0
        return awaited(result)

    def _product(self, left: Factor, right: Factor, product: Product) -> Shares:
        for flags, other in ((left, right), (right, left)):
            if flags.binary and product is ring.multiply:
                sides = (side.ravel() for side in np.broadcast_arrays(flags.share, other.share))
                return _in_batches(self._selection, _MOST_TRANSFERS, *sides)
        return multiply(self._link, self.leads, left, right, product)

    def _truncations(self, shares: Ring, bits: int) -> Turns:
        protocol = partial(self._truncation, bits=bits)
        return [(yield from _in_batches(protocol, _MOST_TRANSFERS, shares))]

    def _signs(self, shares: Ring, rough: bool) -> Turns:
        protocol = partial(self._sign, rough=rough)
        return [(yield from _in_batches(protocol, _MOST_TRANSFERS // 64, shares))]

    def _selection(self, flags: Ring, values: Ring) -> Shares:
        """Multiply by zeros and ones. With lowest bits a and b, a flag is a + b (1 - 2a)."""
        bits = (ring.words(flags)[:, 0] & 1).astype(np.uint8)
        signed = np.where(bits, ring.subtract(ring.integer(0), values), values)
        crossed = yield from times_numbers(self._link, bits, signed)
        return ring.add(np.where(bits, values, ring.integer(0)), ring.add(*crossed))

    def _truncation(self, shares: Ring, bits: int) -> Shares:
        shares = made_positive(shares, bits, self.leads)
        both = yield from self._both(top_bits(shares).astype(np.uint8))
        return shifted(shares, bits, self.leads, ring.words(both)[:, 0])

    def _sign(self, shares: Ring, rough: bool) -> Shares:
        """Find the top bit of the shares' sum by a tree of carries, on bits shared by XOR.

        This follows Goldreich, Micali and Wigderson (1987), and Demmler, Schneider and Zohner (ABY,
        2015).
        """
        content = shares.view(np.uint8).reshape(-1, 16)[:, 8 if rough else 0 :]
        propagates = np.unpackbits(content.T.copy(), axis=0, bitorder="little")
        top, propagates[-1] = propagates[-1].copy(), 0
        choices, values = self._halves(propagates.ravel())
        crossed = yield from times_bits(self._link, choices, values[np.newaxis])
        generates = self._joined(*(half[0] for half in crossed)).reshape(propagates.shape)
        propagates[-1] = self.leads  # the top place only passes the carry on
        while len(generates) > 1:
            upper, lower = propagates[1::2], np.stack([generates[::2], propagates[::2]])
            crossed = yield from times_bits(self._link, upper.ravel(), lower.reshape(2, -1))
            carried, propagates = (upper & lower) ^ np.bitwise_xor(*crossed).reshape(lower.shape)
            generates = generates[1::2] ^ carried
        both = yield from self._both(sign := top ^ generates[0])
        return ring.subtract(ring.from_words(sign, 0), ring.add(both, both))

    def _both(self, bits: Bits) -> Shares:
        """Return additive shares of 1 where both parties' bits are 1, and else of 0."""
        choices, values = self._halves(np.append(bits, bits[: len(bits) % 2]))
        crossed = yield from times_numbers(self._link, choices, ring.from_words(values, 0))
        return self._joined(*crossed)[: len(bits)]

    def _halves(self, bits: Bits) -> tuple[Bits, Bits]:
        """Return the half of the bits with which this party chooses, and the half it offers."""
        first, second = np.split(bits, 2)
        return (first, second) if self.leads else (second, first)

    def _joined(self, chosen: NDArray[Any], offered: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([chosen, offered] if self.leads else [offered, chosen])


def _in_batches(protocol: Callable[..., Shares], most: int, *arrays: Ring) -> Shares:
    """Run a protocol on flat arrays, so many numbers at a time."""
    parts = []
    for start in range(0, len(arrays[0]), most):
        parts.append((yield from protocol(*(array[start : start + most] for array in arrays))))
    return np.concatenate(parts)
