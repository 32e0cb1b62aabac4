"""Three roles of which no two collude (Mohassel and Rindal, ABY3, 2018).

SPU's shares are replicated: each role holds its own additive share and the next role's. Ours become
so when each role passes its share back, under a sharing of zero (Araki and others, 2016).
"""

import math
from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from unpooled.mpc import ring
from unpooled.mpc.randomness import KEY_BYTES, RandomStream, new_key
from unpooled.mpc.ring import Ring, Shape
from unpooled.mpc.secret import Secret
from unpooled.mpc.spu.engine import SpuEngine
from unpooled.mpc.spu.runtime import (
    AS_NUMBER,
    DOT,
    IS_NEGATIVE,
    MULTIPLY,
    Runtime,
    TopicChannel,
    Value,
)

_PAIR, _BIT_PAIR = np.dtype("V32"), np.dtype("V2")
# SPU's product of small matrices takes several times as long for each term beyond so many terms.
_BLOCK_TERMS, _SMALL_MATRIX = 128, 64**2


class Aby3(SpuEngine):
    def __init__(self, channel: TopicChannel) -> None:
        super().__init__(channel)
        rank = self.holders.index(channel.name)
        self._previous, self._next = self.holders[rank - 1], self.holders[(rank + 1) % 3]
        channel.send(self._previous, key := new_key())
        theirs = self._receive(self._next, (KEY_BYTES,), np.dtype(np.uint8))
        self._streams = RandomStream(key), RandomStream(theirs.tobytes())
        self._runtime = cache(partial(Runtime, channel, 128))  # one for each shift
        self._latest = self.zeros((0,)), np.empty(0, _PAIR)  # SPU's last result, in both forms

    def prepare(self, secrets: Sequence[Secret]) -> None:
        replicated = self._replicated([secret.share for secret in secrets])
        for secret, pairs in zip(secrets, replicated, strict=True):
            secret.prepared = pairs

    def _for_opening(self, shares: Ring) -> Ring:
        return self._masked(shares)

    def _product(self, left: Secret, right: Secret) -> Ring:
        return self._run(MULTIPLY, [_factor(left), _factor(right)], left.shape)

    def _matrix_product(self, left: Secret, right: Secret) -> Ring:
        shape = len(left), right.shape[1]
        if min(shape) == 1 or math.prod(shape) > _SMALL_MATRIX or len(right) <= 2 * _BLOCK_TERMS:
            return self._run(DOT, [_factor(left), _factor(right)], shape)
        blocks = (slice(at, at + _BLOCK_TERMS) for at in range(0, len(right), _BLOCK_TERMS))
        return reduce(ring.add, (self._matrix_product(left[:, at], right[at]) for at in blocks))

    def _truncate(self, shares: Ring, bits: int) -> Ring:
        """Divide by 2**bits, as a product with SPU's smallest fraction: it truncates only then.

        SPU rounds as if the value were 1 greater, so both copies of the leader's share give that up
        first.
        """
        pairs = self._replicated([shares])[0].view(ring.ELEMENT).reshape(-1, 2)
        ones = ring.from_words([self.leads, self._next == self.holders[0]], 0)
        value = _numbers(ring.subtract(pairs, ones).ravel().view(_PAIR))._replace(element="f64")
        unit = Value(np.broadcast_to(ring.integer(1), shares.shape), "Pub2k<FM128>", "f64")
        return self._kept(self._runtime(bits).run(MULTIPLY, [value, unit], shares.shape, "f64"))

    def _sign(self, shares: Ring, rough: bool) -> Ring:
        value = _numbers(self._replicated([shares])[0])
        signs = self._runtime(1).run(IS_NEGATIVE, [value], shares.shape, "i1")
        bits = Value(np.frombuffer(signs, _BIT_PAIR), "aby3.BShr<PT_U8,1>", "i1")
        return self._run(AS_NUMBER, [bits], shares.shape)

    def _run(self, code: str, values: Sequence[Value], shape: Shape) -> Ring:
        return self._kept(self._runtime(1).run(code, values, shape)).reshape(shape)

    def _kept(self, result: bytes) -> Ring:
        """Return this role's additive share of a result, keeping the pair for the next step."""
        self._latest = np.frombuffer(result, ring.ELEMENT)[::2].copy(), np.frombuffer(result, _PAIR)
        return self._latest[0]

    def _replicated(self, parts: Sequence[Ring]) -> list[Ring]:
        local, pairs = self._latest
        whole = len(parts) == 1 and parts[0].size == local.size and parts[0].flags.c_contiguous
        if not (whole and parts[0].base is local):
            local = self._masked(np.concatenate([part.ravel() for part in parts]))
            self._send(self._previous, local)
            theirs = self._receive(self._next, local.shape, ring.ELEMENT)
            pairs = np.stack([local, theirs], axis=-1).ravel().view(_PAIR)
        ends = np.cumsum([part.size for part in parts]).tolist()
        return [
            pairs[end - part.size : end].reshape(part.shape)
            for part, end in zip(parts, ends, strict=True)
        ]

    def _masked(self, shares: Ring) -> Ring:
        """Return fresh shares of the same value.

        A bare share would tell a neighbour more than the value: an input has only two shares, and
        the neighbour may hold the other.
        """
        local, theirs = (stream.draw(shares.shape, ring.ELEMENT) for stream in self._streams)
        return ring.add(shares, ring.subtract(local, theirs))


def _factor(secret: Secret) -> Value:
    assert secret.prepared is not None
    return _numbers(secret.prepared)


def _numbers(pairs: Ring) -> Value:
    return Value(pairs, "aby3.AShr<FM128>")
