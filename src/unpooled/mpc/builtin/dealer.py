"""The dealer, who chooses the masks and hands out shares of their products (Beaver, 1997).

Who sends what: a fresh key to each holder, from which it draws its masks. The first holder draws
its shares of the products too, and the second is sent the rest. The dealer holds no share of any
secret, and receives nothing but what `Engine.decide` shows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Flags, Floats
from unpooled.mpc import ring
from unpooled.mpc.builtin.groups import BITS, NUMBERS, WORDS, Group, unsliced
from unpooled.mpc.channel import Channel
from unpooled.mpc.engine import Engine
from unpooled.mpc.opened import Opening
from unpooled.mpc.randomness import RandomStream, new_key
from unpooled.mpc.ring import Product, Ring, Shape
from unpooled.mpc.secret import Secret

_BATCH_BYTES = 2**18


class Dealer(Engine):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, holders=2)
        keys = [new_key() for _ in self.holders]
        for holder, key in zip(self.holders, keys, strict=True):
            channel.send(holder, key)
        self._streams = [RandomStream(key) for key in keys]
        self._unsent: list[NDArray[Any]] = []
        self._unsent_bytes = 0

    def prepare(self, secrets: Sequence[Secret]) -> None:
        for secret in secrets:
            secret.prepared = ring.add(*self._masks(NUMBERS, secret.shape))

    def multiply(self, left: Secret, right: Secret, product: Product) -> Ring:
        assert left.prepared is not None and right.prepared is not None
        self._deal(NUMBERS, masks := product(left.prepared, right.prepared))
        return self.zeros(masks.shape)

    def truncate(self, shares: Ring, bits: int) -> Ring:
        self._deal(WORDS, np.multiply(*self._masks(WORDS, (shares.size,))))
        return shares

    def negative(self, shares: Ring, rough: bool) -> Ring:
        places, width = 64 if rough else 128, -(-shares.size // 64)
        self._deal(BITS, np.bitwise_and(*self._masks(BITS, (places, width))))
        while places := places // 2:
            upper = np.bitwise_xor(*self._masks(BITS, (places, width)))
            self._deal(BITS, upper & np.bitwise_xor(*self._masks(BITS, (2, places, width))))
        mask = unsliced(np.bitwise_xor(*self._masks(BITS, (width,))), shares.size)
        self._deal(NUMBERS, ring.from_words(mask, 0))
        return shares

    def open(self, figures: Sequence[tuple[Opening, Secret]]) -> list[Floats]:
        self.flush()
        return super().open(figures)

    def decide(self, opening: Opening, flags: Secret) -> Flags:
        self.flush()
        return super().decide(opening, flags)

    def flush(self) -> None:
        if self._unsent_bytes:
            self._send(self.holders[1], *self._unsent)
        self._unsent, self._unsent_bytes = [], 0

    def _masks(self, group: Group, shape: Shape) -> tuple[Any, Any]:
        """Draw each holder's part of a fresh mask."""
        first, second = (stream.draw(shape, group.dtype) for stream in self._streams)
        return first, second

    def _deal(self, group: Group, values: NDArray[Any]) -> None:
        first = self._streams[0].draw(values.shape, group.dtype)
        self._unsent.append(group.subtract(values, first))
        self._unsent_bytes += values.nbytes
        if self._unsent_bytes >= _BATCH_BYTES:
            self.flush()
