"""Two parties alone, by oblivious transfer and homomorphic encryption (Huang, Lu, Hong and Ding,
Cheetah, 2022). Its shares are additive, as ours are. It assumes that parties follow the protocol.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from unpooled.mpc import ring
from unpooled.mpc.engine import Engine
from unpooled.mpc.ring import Product, Ring, Shape
from unpooled.mpc.secret import FRACTION_BITS, Secret
from unpooled.mpc.spu.runtime import (
    AS_NUMBER,
    DOT,
    IS_NEGATIVE,
    MULTIPLY,
    SELECT,
    Runtime,
    TopicChannel,
    Value,
)
from unpooled.mpc.truncation import made_positive, top_bits

_FEW_TERMS = 3000  # which cost as much, one by one, as the smallest encrypted matrix product
_FEW_COMPARISONS = 2000  # for which setting up oblivious transfer in a second ring does not pay


class Cheetah(Engine):
    """An engine that gives SPU only nonempty vectors and matrices.

    It needs exactly two roles.
    """

    channel: TopicChannel

    def __init__(self, channel: TopicChannel) -> None:
        super().__init__(channel, holders=2)

    @cached_property
    def _wide(self) -> Runtime:
        return Runtime(self.channel, 128)

    @cached_property
    def _narrow(self) -> Runtime:
        return Runtime(self.channel, 64)

    def prepare(self, secrets: Sequence[Secret]) -> None:
        for secret in secrets:
            secret.prepared = secret.share

    def multiply(self, left: Secret, right: Secret, product: Product) -> Ring:
        if product is not ring.multiply:
            if not (left.share.size and right.share.size):
                return product(left.share, right.share)
            whole = self._matrix_product(left, right)
            return np.triu(whole) if product is ring.upper_matmul else whole
        shape = np.broadcast_shapes(left.shape, right.shape)
        if 0 in shape:
            return self.zeros(shape)
        flat = (
            side.rearranged(lambda x: np.broadcast_to(x, shape).ravel()) for side in (left, right)
        )
        return self._product(*flat).reshape(shape)

    def truncate(self, shares: Ring, bits: int) -> Ring:
        return self._truncate(shares.ravel(), bits).reshape(shares.shape) if shares.size else shares

    def negative(self, shares: Ring, rough: bool) -> Ring:
        return self._sign(shares.ravel(), rough).reshape(shares.shape) if shares.size else shares

    def _product(self, left: Secret, right: Secret) -> Ring:
        for flags, other in ((left, right), (right, left)):
            if flags.binary:  # the lowest bits of its shares are shares by XOR
                bits = _bits(ring.words(flags.share)[:, 0] & 1)
                return self._run(SELECT, [bits, _numbers(other.share)], left.shape)
        return self._run(MULTIPLY, [_numbers(left.share), _numbers(right.share)], left.shape)

    def _matrix_product(self, left: Secret, right: Secret) -> Ring:
        """Multiply two secret matrices, term by term if they are small or must be exact.

        Decryption is approximate: about one entry in 100,000 is off by one in its last bit. So a
        product with few fraction bits, such as a count, is added up from its terms.
        """
        (rows, terms), columns = left.shape, right.shape[1]
        if rows * terms * columns <= _FEW_TERMS or left.bits + right.bits <= FRACTION_BITS:
            return ring.total(self.multiply(left[..., np.newaxis], right, ring.multiply), axis=1)
        return self._run(DOT, [_numbers(left.share), _numbers(right.share)], (rows, columns))

    def _truncate(self, shares: Ring, bits: int) -> Ring:
        """Divide by 2**bits as `mpc.truncation` does, since SPU may be off by more than a unit.

        With top bits a and b, the shares wrap (a + b + (a XOR b)) / 2 times.
        """
        top = top_bits(shares := made_positive(shares, bits, self.leads))
        twice = ring.add(ring.from_words(top, 0), self._run(AS_NUMBER, [_bits(top)], top.shape))
        wrapped = ring.multiply(twice, ring.integer(2 ** (127 - bits)))
        shifted = ring.subtract(ring.shift_right(shares, bits), wrapped)
        return shifted if self.leads else ring.subtract(shifted, ring.integer(2 ** (126 - bits)))

    def _sign(self, shares: Ring, rough: bool) -> Ring:
        if rough and len(shares) > _FEW_COMPARISONS:
            runtime, value = self._narrow, Value(ring.words(shares)[:, 1], "cheetah.AShr<FM64>")
        else:
            runtime, value = self._wide, _numbers(shares)
        signs = np.frombuffer(runtime.run(IS_NEGATIVE, [value], shares.shape, "i1"), np.uint8)
        return self._run(AS_NUMBER, [_bits(signs[:: value.content.itemsize] & 1)], shares.shape)

    def _run(self, code: str, values: Sequence[Value], shape: Shape) -> Ring:
        return np.frombuffer(self._wide.run(code, values, shape), ring.ELEMENT).reshape(shape)


def _numbers(shares: Ring) -> Value:
    return Value(shares, "cheetah.AShr<FM128>")


def _bits(shares: ArrayLike) -> Value:
    return Value(ring.from_words(shares, 0), "cheetah.BShr<FM128,1>", "i1")
