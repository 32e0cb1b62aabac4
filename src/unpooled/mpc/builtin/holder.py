"""A holder of shares. Each protocol has its other side in `dealer.py`, drawn in the same order.

Who sends what: the two holders exchange values under masks that the dealer chose. Each mask is
used for one value, and neither holder knows the other's part of it. So all that a holder receives
is uniformly random, apart from what `Engine.open` and `Engine.decide` show.
"""

import math
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring, truncation
from unpooled.mpc.builtin.carries import (
    ONES,
    digit_carries,
    fans,
    grouped,
    one_hot,
    places_of,
    subsets,
)
from unpooled.mpc.builtin.groups import (
    BITS,
    NUMBERS,
    WORDS,
    Group,
    bits_of,
    low_bytes,
    unpacked,
    unsliced,
)
from unpooled.mpc.builtin.role import WINDOW_BYTES, Pair, Role, termwise
from unpooled.mpc.channel import Channel
from unpooled.mpc.engine import out_of_step
from unpooled.mpc.randomness import KEY_BYTES, RandomStream, new_key
from unpooled.mpc.ring import Product, Ring, Shape, Words
from unpooled.mpc.schedule import Message, Turns

_BYTE = np.dtype(np.uint8)


class Holder(Role):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._peer, self._dealer = channel.names[1 if self.leads else 0], channel.names[2]
        if self.leads:
            channel.send(self._peer, key := new_key())
        self._random = RandomStream(self._key_from(self._dealer))
        # Both holders have this stream, and the dealer does not.
        self._common = RandomStream(key if self.leads else self._key_from(self._peer))
        self._unread, self._taken_bytes = memoryview(b""), 0

    def reshared(self, part: Ring | None, shape: Shape) -> Ring:
        dealt = self._dealt(NUMBERS, shape)
        return dealt if part is None else ring.add(dealt, part)

    def _opening(self, shares: Ring) -> Turns:
        opened, _ = yield from self._open_masked(NUMBERS, shares)
        return [opened]

    def _product(
        self,
        product: Product,
        x: Ring,
        y: Ring,
        left: Sequence[Ring],
        right: Sequence[Ring],
        pairs: Sequence[Pair],
    ) -> Ring:
        """Return shares of x times y, from their values under masks a and b (Beaver, 1991).

        The identity is xy = (x - a) y + x (y - b) - (x - a)(y - b) + ab.
        """
        if self.leads and x.size < y.size:
            x = ring.subtract(x, left[0])
        elif self.leads:
            y = ring.subtract(y, right[0])
        shares = ring.add(product(left[0], y), product(x, right[0]))
        for pair in pairs:
            if pair.left or pair.right:
                sides = termwise(product, left[pair.left], right[pair.right])
                self._add_terms(shares, pair, *sides)
            else:
                shares = ring.add(shares, self._dealt(NUMBERS, shares.shape))
        return shares

    def _add_terms(self, shares: Ring, pair: Pair, left: Ring, right: Ring) -> None:
        """Add the dealt products of two masks, times the coefficients that they have."""
        shape = np.broadcast(left, right).shape
        coefficients = [side for side, place in ((left, pair.left), (right, pair.right)) if place]
        is_matrix = len(shape) > shares.ndim
        if pair.bits <= 64:  # they reach only the high word
            words = np.multiply(self._dealt_low(shape, pair.bits), np.uint64(pair.factor >> 64))
            for coefficient in coefficients:
                words = np.multiply(words, ring.words(coefficient)[..., 0])
            ring.words(shares)[..., 1] += words.sum(axis=0) if is_matrix else words
            return
        terms = self._dealt(NUMBERS, shape)
        for coefficient in coefficients + [ring.integer(pair.factor)] * (pair.factor != 1):
            terms = ring.multiply(terms, coefficient)
        shares[...] = ring.add(shares, ring.total(terms, 0) if is_matrix else terms)

    def _truncation(self, shares: Ring, bits: int) -> Turns:
        """Divide by 2**bits. The product of the two top bits is Du and Atallah's (2001)."""
        top = truncation.top_bits(shares := truncation.made_positive(shares, bits, self.leads))
        mask = self._mask(BITS, (-(-len(top) // 64),))
        sent = np.packbits(np.resize(top.astype(bool), 64 * len(mask))).view(ring.WORD) ^ mask
        (received,) = yield [sent]
        own, theirs, mask = (bits_of(words, len(top)) for words in (sent, received, mask))
        both = self._dealt_low(top.shape, bits) * (1 - 2 * theirs)
        both = both * (1 - 2 * own) + theirs * (top if self.leads else mask * (1 - 2 * own))
        return [truncation.shifted(shares, bits, self.leads, both)]

    def _masked_truncation(self, shares: Ring, bits: int) -> Turns:
        """Divide by 2**bits: each holder shifts its share, and they open the sum under a mask.

        The sum is right but for its top `bits`. As the value is made positive, the top bits of the
        opened value and of the mask tell the wrap-around (Escudero and others, 2020).
        """
        shifted = ring.shift_right(truncation.made_positive(shares, bits, self.leads), bits)
        opened, top, shares = yield from self._open_shifted(shifted, bits)
        opened = ring.subtract(opened, ring.integer(2 ** (126 - bits)))
        extension, mask_top = self._dealt_low((2, len(top)), bits)
        ring.words(shares)[:, 1] += (extension + top * mask_top) << np.uint64(64 - bits)
        return ring.add(shares, opened) if self.leads else shares, opened, ring.from_words(top, 0)

    def _small_truncation(self, shares: Ring, bits: int) -> Turns:
        """Divide as `_masked_truncation` does, for values too small to wrap around under the mask.

        The chance that one does is its size over 2**128 (Mohassel and Zhang, SecureML, 2017).
        """
        rounded_up = shares if self.leads else ring.add(shares, ring.integer(2**bits - 1))
        opened, _, shares = yield from self._open_shifted(ring.shift_right(rounded_up, bits), bits)
        ring.words(shares)[:, 1] += self._dealt_low(shares.shape, bits) << np.uint64(64 - bits)
        return ring.add(shares, opened) if self.leads else shares, opened

    def _open_shifted(
        self, shares: Ring, bits: int
    ) -> Generator[Message, Message, tuple[Ring, Words, Ring]]:
        """Open all but the top `bits` under a fresh mask, as a signed number.

        Return that, its sign, and this holder's part of the mask.
        """
        mask, size = self._mask(NUMBERS, shares.shape), 16 - bits // 8
        masked, theirs = ring.subtract(shares, mask), np.zeros_like(shares)
        (low_bytes(theirs, size)[:],) = yield [low_bytes(masked, size).copy()]
        return *ring.sign_extended(ring.add(masked, theirs), bits), mask

    def _sign(self, shares: Ring, rough: bool) -> Turns:
        """Find the top bit of the sum of the shares, by a tree of carries.

        That bit is opened under a random one, of which the dealer gives additive shares (Rotaru
        and Wood, daBits, 2019).
        """
        places = places_of(ring.words(shares)[:, int(rough) :])
        top, places[0] = places[0].copy(), ONES * self.leads  # it only passes the carry on
        digit, *tree = fans(rough, len(shares))
        carries = yield from self._digit_carries(grouped(places, digit))
        for fan in tree:
            groups = [grouped(row.reshape(-1, len(top)), fan) for row in carries]
            carries = yield from self._joined_carries(np.stack(groups))
        masked, _ = yield from self._open_masked(BITS, carries[0] ^ top)
        flipped, mask = unsliced(masked, len(shares)), self._dealt(NUMBERS, shares.shape)
        shares = np.where(flipped, ring.subtract(ring.integer(int(self.leads)), mask), mask)
        return shares, ring.from_words(flipped, 0), ring.from_words(-flipped | 1, -flipped)

    def _digit_carries(self, places: Words) -> Generator[Message, Message, Words]:
        """Share the scalar products of the holders' tables of their digits (Du and Atallah)."""
        table = one_hot(places if self.leads else ~places)
        if self.leads:
            table = np.bitwise_xor.accumulate(table[::-1])[::-1]
        mask = self._mask(BITS, table.shape)
        (theirs,) = yield [table ^ mask]
        known = digit_carries(table, theirs) if self.leads else digit_carries(theirs, mask)
        return np.asarray(known ^ self._dealt(BITS, known.shape))

    def _joined_carries(self, groups: Words) -> Generator[Message, Message, Words]:
        """Share whether each group generates a carry and passes one on, from its places' shares."""
        opened, masks = yield from self._open_masked(BITS, groups)
        _, fan, width = groups.shape
        single, several, _ = subsets(fan)
        carried, passed = products = np.empty((2, 2**fan, width), ring.WORD)
        products[:, 0], products[:, single] = ONES * self.leads, masks
        products[:, several] = self._dealt(BITS, (2, len(several), width))
        ring.kernels().join_carries(*opened, carried, passed)
        return np.stack([carried[1], passed[0]])

    def _decision(self, shares: Ring) -> Turns:
        """Show the lowest bits to all. The dealer's two halves are masked alike, to hide each."""
        own = (ring.words(shares)[:, 0] & 1).astype(_BYTE)
        self._send(self._dealer, own ^ self._common.draw(own.shape, _BYTE))
        (theirs,) = yield [own]
        return [own ^ theirs]

    def _open_masked(
        self, group: Group, shares: NDArray[Any]
    ) -> Generator[Message, Message, tuple[Any, Any]]:
        """Return the value less a fresh mask, and this holder's part of that mask."""
        mask = self._mask(group, shares.shape)
        masked = group.subtract(shares, mask)
        (theirs,) = yield [masked]
        return group.add(masked, theirs), mask

    def _key_from(self, sender: str) -> bytes:
        return self._receive(sender, (KEY_BYTES,), _BYTE).tobytes()

    def _mask(self, group: Group, shape: Shape) -> NDArray[Any]:
        """Draw this holder's part of a fresh mask."""
        return self._random.draw(shape, group.dtype)

    def _dealt(self, group: Group, shape: Shape) -> NDArray[Any]:
        """Return this holder's share of what the dealer worked out from the masks."""
        size = math.prod(shape) * group.dtype.itemsize
        if self.leads or not size:
            return self._random.draw(shape, group.dtype)
        if not self._unread:
            self._take_dealt()
        if len(self._unread) < size:
            raise out_of_step(self._dealer)
        share, self._unread = self._unread[:size], self._unread[size:]
        return np.frombuffer(share, group.dtype).reshape(shape)

    def _take_dealt(self) -> None:
        """Receive the dealer's next message, and send an empty one for each window that it ends."""
        self._unread = memoryview(self.channel.receive(self._dealer))
        windows, self._taken_bytes = divmod(self._taken_bytes + len(self._unread), WINDOW_BYTES)
        for _ in range(windows):
            self.channel.send(self._dealer, b"")

    def _dealt_low(self, shape: Shape, bits: int) -> Words:
        """Return shares of words that are right only in so many low bits."""
        count, size = math.prod(shape), -(-bits // 8)
        padded = -(-count // 8) * 8
        words = self._dealt(WORDS, (padded if self.leads else padded * size // 8,))
        return (words if self.leads else unpacked(words, size))[:count].reshape(shape)
