"""The dealer, who chooses the masks and hands out shares of their products (Beaver, 1997).

Who sends what: a fresh key to each holder, from which it draws its masks. The first holder draws
its shares of the products too, and the second is sent the rest. The dealer holds no share of any
secret, and receives nothing but what `Engine.decide` shows and how much has been used.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring
from unpooled.mpc.builtin.carries import digit_carries, fans, subset_products, subsets
from unpooled.mpc.builtin.groups import BITS, NUMBERS, WORDS, Group, bits_of, packed, unsliced
from unpooled.mpc.builtin.role import WINDOW_BYTES, Pair, Role, termwise
from unpooled.mpc.channel import Channel
from unpooled.mpc.engine import out_of_step
from unpooled.mpc.randomness import RandomStream, new_key
from unpooled.mpc.ring import Product, Ring, Shape, Words
from unpooled.mpc.schedule import Message, Turns

_BATCH_BYTES = 2**18


class Dealer(Role):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        keys = [new_key() for _ in self.holders]
        for holder, key in zip(self.holders, keys, strict=True):
            channel.send(holder, key)
        self._streams = [RandomStream(key) for key in keys]
        self._unsent: list[NDArray[Any]] = []
        self._unsent_bytes = self._ahead_bytes = 0
        self._early_halves: deque[bytes] = deque()  # of decided bits, from the second holder

    def flush(self) -> None:
        if self._unsent_bytes:
            self._send(self.holders[1], *self._unsent)
        self._ahead_bytes += self._unsent_bytes
        self._unsent, self._unsent_bytes = [], 0
        while self._ahead_bytes >= 2 * WINDOW_BYTES:
            self._hear_second_holder()

    def reshared(self, part: Ring | None, shape: Shape) -> Ring:
        self._deal(NUMBERS, np.zeros(shape, ring.ELEMENT) if part is None else part)
        return self.zeros(shape)

    def _hear_second_holder(self) -> None:
        if content := self.channel.receive(self.holders[1]):
            self._early_halves.append(content)
        else:
            self._ahead_bytes -= WINDOW_BYTES

    def _opening(self, shares: Ring) -> Turns:
        mask = ring.add(*self._masks(NUMBERS, shares.shape))
        yield []
        return [mask]

    def _product(
        self,
        product: Product,
        x: Ring,
        y: Ring,
        left: Sequence[Ring],
        right: Sequence[Ring],
        pairs: Sequence[Pair],
    ) -> Ring:
        for pair in pairs:
            sides = termwise(product, left[pair.left], right[pair.right])
            if not (pair.left or pair.right):
                self._deal(NUMBERS, product(left[0], right[0]))
            elif pair.bits <= 64:
                self._deal_low(np.multiply(*(ring.words(x)[..., 0] for x in sides)), pair.bits)
            else:
                self._deal(NUMBERS, ring.multiply(*sides))
        return product(x, y)

    def _truncation(self, shares: Ring, bits: int) -> Turns:
        both = np.bitwise_and(*self._masks(BITS, (-(-len(shares) // 64),)))
        yield []
        self._deal_low(bits_of(both, len(shares)), bits)
        return [shares]

    def _masked_truncation(self, shares: Ring, bits: int) -> Turns:
        mask, extension, top = self._short_mask(shares.shape, bits)
        yield []
        self._deal_low(np.stack([extension, top]), bits)
        return shares, mask, ring.from_words(top, 0)

    def _small_truncation(self, shares: Ring, bits: int) -> Turns:
        mask, extension, _ = self._short_mask(shares.shape, bits)
        yield []
        self._deal_low(extension, bits)
        return shares, mask

    def _short_mask(self, shape: Shape, bits: int) -> tuple[Ring, Words, Words]:
        """Return a mask whose top `bits` follow its sign, what that added to them, and the sign."""
        drawn = ring.add(*self._masks(NUMBERS, shape))
        mask, top = ring.sign_extended(drawn, bits)
        return mask, (ring.words(mask)[:, 1] - ring.words(drawn)[:, 1]) >> np.uint64(64 - bits), top

    def _sign(self, shares: Ring, rough: bool) -> Turns:
        digit, *tree = fans(rough, len(shares))
        count, width = (64 if rough else 128) // digit, -(-len(shares) // 64)
        tables = self._masks(BITS, (2**digit, count * width))
        yield []
        self._deal(BITS, digit_carries(*tables))
        for fan in tree:
            count, (_, several, last) = count // fan, subsets(fan)
            generates, propagates = np.bitwise_xor(*self._masks(BITS, (2, fan, count * width)))
            yield []
            passed = subset_products(propagates)
            carried = passed[several - 2**last] & generates[last]
            self._deal(BITS, np.stack([carried, passed[several]]))
        flip = np.bitwise_xor(*self._masks(BITS, (width,)))
        yield []
        self._deal(NUMBERS, mask := ring.from_words(unsliced(flip, len(shares)), 0))
        return shares, np.zeros_like(mask), mask

    def _decision(self, shares: Ring) -> Turns:
        yield []
        self.flush()
        first = self._receive(self.holders[0], shares.shape, np.dtype(np.uint8))
        while not self._early_halves:
            self._hear_second_holder()
        if len(second := self._early_halves.popleft()) != len(first):
            raise out_of_step(self.holders[1])
        return [first ^ np.frombuffer(second, np.uint8)]

    def _exchange(self, sent: Message) -> Message:
        return sent

    def _masks(self, group: Group, shape: Shape) -> tuple[Any, Any]:
        """Draw each holder's part of a fresh mask."""
        first, second = (stream.draw(shape, group.dtype) for stream in self._streams)
        return first, second

    def _deal(self, group: Group, values: NDArray[Any]) -> None:
        self._queue(self._second_share(group, values))

    def _deal_low(self, values: NDArray[Any], bits: int) -> None:
        """Deal words of which only so many low bits count."""
        padded: Words = np.zeros(-(-values.size // 8) * 8, ring.WORD)
        padded[: values.size] = values.ravel()
        self._queue(packed(self._second_share(WORDS, padded), -(-bits // 8)))

    def _second_share(self, group: Group, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(group.subtract(values, self._streams[0].draw(values.shape, group.dtype)))

    def _queue(self, share: NDArray[Any]) -> None:
        self._unsent.append(share)
        self._unsent_bytes += share.nbytes
        if self._unsent_bytes >= _BATCH_BYTES:
            self.flush()
