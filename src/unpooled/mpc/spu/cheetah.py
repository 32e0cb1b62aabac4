"""Two parties alone, by oblivious transfer and homomorphic encryption (Huang, Lu, Hong and Ding,
Cheetah, 2022). Its shares are additive, as ours are."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from unpooled.mpc import ring
from unpooled.mpc.ring import Ring, Shape
from unpooled.mpc.secret import FRACTION_BITS, Secret
from unpooled.mpc.spu.engine import SpuEngine
from unpooled.mpc.spu.runtime import (
    AS_NUMBER,
    DOT,
    IS_NEGATIVE,
    MULTIPLY,
    SELECT,
    Runtime,
    Value,
)

_FEW_TERMS = 3000  # which cost as much, one by one, as the smallest encrypted matrix product
_FEW_COMPARISONS = 2000  # for which setting up oblivious transfer in a second ring does not pay


class Cheetah(SpuEngine):
    @cached_property
    def _wide(self) -> Runtime:
        return Runtime(self.channel, 128)

    @cached_property
    def _narrow(self) -> Runtime:
        return Runtime(self.channel, 64)

    def prepare(self, secrets: Sequence[Secret]) -> None:
        for secret in secrets:
            secret.prepared = secret.share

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
        """Divide by 2**bits as `Holder.truncate` does, since SPU may be off by more than a unit.

        With top bits a and b, the shares wrap (a + b + (a XOR b)) / 2 times.
        """
        if not self.leads:
            shares = ring.add(shares, ring.integer(2**126 + 2**bits - 1))
        top = ring.words(shares)[:, 1] >> 63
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
