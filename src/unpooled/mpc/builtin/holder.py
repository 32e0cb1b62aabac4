"""A holder of shares. Each method has a counterpart in `dealer.py`, which draws in the same order.

Who sends what: the two holders exchange values under masks that the dealer chose. Each mask is
used for one value, and neither holder knows the other's part of it. So all that a holder receives
is uniformly random, apart from what `Engine.open` and `Engine.decide` show.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring
from unpooled.mpc.builtin.groups import BITS, NUMBERS, WORDS, Group, bit_rows, unsliced
from unpooled.mpc.channel import Channel
from unpooled.mpc.engine import Engine, out_of_step
from unpooled.mpc.randomness import KEY_BYTES, RandomStream
from unpooled.mpc.ring import Product, Ring, Shape, Words
from unpooled.mpc.secret import Secret


class Holder(Engine):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, holders=2)
        self._peer, self._dealer = channel.names[1 if self.leads else 0], channel.names[2]
        key = self._receive(self._dealer, (KEY_BYTES,), np.dtype(np.uint8))
        self._random = RandomStream(key.tobytes())
        self._unread = memoryview(b"")

    def prepare(self, secrets: Sequence[Secret]) -> None:
        """Open each factor under its mask, once however often it is used.

        This follows Mohassel and Zhang (SecureML, 2017).
        """
        masked = self._open_masked(NUMBERS, [secret.share for secret in secrets])
        for secret, value in zip(secrets, masked, strict=True):
            secret.prepared = value

    def multiply(self, left: Secret, right: Secret, product: Product) -> Ring:
        assert left.prepared is not None and right.prepared is not None
        group = NUMBERS._replace(multiply=product)
        shares: Ring = self._beaver(group, left.share, left.prepared, right.share, right.prepared)
        return shares

    def truncate(self, shares: Ring, bits: int) -> Ring:
        """Divide by 2**bits: each holder shifts its share, and they take out the wrap-around.

        For a value that is made positive, the shares wrap if either has its top bit set (Huang, Lu,
        Hong and Ding, Cheetah, 2022). The second holder rounds up, so that there is no bias.
        """
        flat = shares.ravel()
        if not self.leads:
            flat = ring.add(flat, ring.integer(2**126 + 2**bits - 1))
        top = ring.words(flat)[:, 1] >> np.uint64(63)
        wrapped = top - self._cross_product(WORDS, top)
        shifted = ring.shift_right(flat, bits)
        ring.words(shifted)[:, 1] -= wrapped << (64 - bits)
        if not self.leads:
            shifted = ring.subtract(shifted, ring.integer(2 ** (126 - bits)))
        return shifted.reshape(shares.shape)

    def negative(self, shares: Ring, rough: bool) -> Ring:
        """Return shares of the sign, which is the top bit of the sum of the shares.

        It comes from a tree of carries on bits that are shared by XOR (Goldreich, Micali and
        Wigderson, 1987; Demmler, Schneider and Zohner, ABY, 2015).
        """
        low, high = ring.words(shares.ravel()).T
        propagates = bit_rows(high) if rough else np.vstack([bit_rows(low), bit_rows(high)])
        top, propagates[-1] = propagates[-1].copy(), 0
        generates = self._cross_product(BITS, propagates)
        propagates[-1] = 2**64 - 1 if self.leads else 0  # the top place only passes the carry on
        while len(generates) > 1:
            upper, lower = propagates[1::2], np.stack([generates[::2], propagates[::2]])
            masked_upper, masked_lower = self._open_masked(BITS, [upper, lower])
            carried, propagates = self._beaver(BITS, upper, masked_upper, lower, masked_lower)
            generates = generates[1::2] ^ carried
        return self._as_numbers(top ^ generates[0], shares.size).reshape(shares.shape)

    def _as_numbers(self, bits: Words, count: int) -> Ring:
        """Turn bits that are shared by XOR into additive shares.

        This uses a random bit that is shared in both forms (Rotaru and Wood, daBits, 2019).
        """
        (masked,) = self._open_masked(BITS, [bits])
        flipped, mask = unsliced(masked, count), self._dealt(NUMBERS, (count,))
        return np.where(flipped, ring.subtract(ring.integer(int(self.leads)), mask), mask)

    def _beaver(self, group: Group, x: Any, masked_x: Any, y: Any, masked_y: Any) -> Any:
        """Return shares of x times y, from their values under masks a and b (Beaver, 1991).

        The identity is xy = (x - a) y + x (y - b) - (x - a)(y - b) + ab.
        """
        if self.leads and x.size < y.size:
            x = group.subtract(x, masked_x)
        elif self.leads:
            y = group.subtract(y, masked_y)
        known = group.add(group.multiply(masked_x, y), group.multiply(x, masked_y))
        return group.add(known, self._dealt(group, known.shape))

    def _cross_product(self, group: Group, local: Words) -> Words:
        """Return shares of this holder's values times the other's (Du and Atallah, 2001)."""
        mask = self._mask(group, local.shape)
        (theirs,) = self._exchange([group.subtract(local, mask)])
        known = group.multiply(local if self.leads else mask, theirs)
        return np.asarray(group.add(known, self._dealt(group, local.shape)))

    def _open_masked(self, group: Group, shares: list[Any]) -> list[Any]:
        masked = [group.subtract(share, self._mask(group, share.shape)) for share in shares]
        return list(map(group.add, masked, self._exchange(masked)))

    def _exchange(self, local: list[Any]) -> list[Any]:
        self._send(self._peer, *local)
        ends = np.cumsum([part.size for part in local]).tolist()
        theirs = self._receive(self._peer, (ends[-1],), local[0].dtype)
        return [
            theirs[end - part.size : end].reshape(part.shape)
            for part, end in zip(local, ends, strict=True)
        ]

    def _mask(self, group: Group, shape: Shape) -> NDArray[Any]:
        """Draw this holder's part of a fresh mask."""
        return self._random.draw(shape, group.dtype)

    def _dealt(self, group: Group, shape: Shape) -> NDArray[Any]:
        """Return this holder's share of what the dealer worked out from the masks."""
        size = math.prod(shape) * group.dtype.itemsize
        if self.leads or not size:
            return self._random.draw(shape, group.dtype)
        if not self._unread:
            self._unread = memoryview(self.channel.receive(self._dealer))
        if len(self._unread) < size:
            raise out_of_step(self._dealer)
        share, self._unread = self._unread[:size], self._unread[size:]
        return np.frombuffer(share, group.dtype).reshape(shape)
