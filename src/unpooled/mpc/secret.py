"""Arrays of secret fixed-point numbers, with NumPy's operators.

A secret is an integer in the ring, over 2**bits. A product has the bits of both factors, and is
rounded only when it is multiplied again, so a sum of products costs one rounding. A comparison
gives zeros and ones with no fraction bits, by which anything can be multiplied exactly.

Nothing shows an overflow. A product of two ordinary secrets must stay below 2**45 in size.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unpooled.mpc import ring
from unpooled.mpc.ring import Ring

if TYPE_CHECKING:
    from unpooled.mpc.engine import Engine, Product

FRACTION_BITS = 40
PRODUCT_BITS = 2 * FRACTION_BITS
ULP = 2.0**-FRACTION_BITS

Operand: TypeAlias = "Secret | float | NDArray[Any]"


class Secret:
    __array_ufunc__ = None  # so that `array * secret` comes here

    def __init__(self, engine: "Engine", share: Ring, bits: int, binary: bool = False) -> None:
        self.engine, self.share, self.bits = engine, share, bits
        self.binary = binary  # known to be zeros and ones, which makes Cheetah's products cheap
        self.prepared: Ring | None = None  # what the engine keeps of a factor, in the same shape
        self._rounded: Secret | None = None

    @property
    def shape(self) -> ring.Shape:
        return self.share.shape

    @property
    def T(self) -> "Secret":
        return self.rearranged(np.transpose)

    def __len__(self) -> int:
        return len(self.share)

    def __bool__(self) -> bool:
        raise TypeError("a secret cannot steer a program; see Engine.decide")

    def __getitem__(self, index: Any) -> "Secret":
        return self.rearranged(lambda values: np.asarray(values[index], values.dtype))

    def reshape(self, *shape: int) -> "Secret":
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        return self.rearranged(lambda values: values.reshape(shape))

    def rearranged(self, move: Callable[[Ring], Ring]) -> "Secret":
        moved = Secret(self.engine, move(self.share), self.bits, self.binary)
        moved.prepared = None if self.prepared is None else move(self.prepared)
        return moved

    def sum(self, axis: int | None = None) -> "Secret":
        share = self.share.ravel() if axis is None else self.share
        return Secret(self.engine, ring.total(share, axis or 0), self.bits)

    def scaled(self, exponent: int) -> "Secret":
        """Times 2**exponent, which only moves the point."""
        moved = Secret(self.engine, self.share, self.bits - exponent)
        moved.prepared = self.prepared
        return moved if moved.bits >= 0 else moved.widened(0)

    def widened(self, bits: int) -> "Secret":
        """The same value with more fraction bits."""
        if bits <= self.bits:
            return self
        factor = ring.integer(2 ** (bits - self.bits))
        return Secret(self.engine, ring.multiply(self.share, factor), bits)

    def rounded(self, bits: int = FRACTION_BITS) -> "Secret":
        """With at most these fraction bits; up or down at random, without bias."""
        if self.bits <= bits:
            return self
        if self._rounded is None or self._rounded.bits != bits:
            dropped = min(self.bits - bits, 64)
            share = self.engine.truncate(self.share, dropped)
            self._rounded = Secret(self.engine, share, self.bits - dropped).rounded(bits)
        return self._rounded

    def as_factor(self, bits: int = FRACTION_BITS) -> "Secret":
        """Rounded and prepared, so that neither is repeated for its slices or its transpose."""
        factor = self.rounded(bits)
        if factor.prepared is None:
            self.engine.prepare([factor])
        return factor

    def __neg__(self) -> "Secret":
        return Secret(self.engine, ring.subtract(ring.integer(0), self.share), self.bits)

    def __add__(self, other: Operand) -> "Secret":
        return self._combined(other, ring.add)

    def __sub__(self, other: Operand) -> "Secret":
        return self._combined(other, ring.subtract)

    def __rsub__(self, other: Operand) -> "Secret":
        result = self._combined(other, lambda own, theirs: ring.subtract(theirs, own))
        result.binary = self.binary and isinstance(other, int) and other == 1
        return result

    def __mul__(self, other: Operand) -> "Secret":
        left, right = _factors(self, other)
        return left.times(right)

    def __matmul__(self, other: Operand) -> "Secret":
        left, right = _factors(self, other)
        return left.times(right, ring.matmul)

    def __rmatmul__(self, other: NDArray[Any]) -> "Secret":
        return (self.T @ other.T).T

    def __truediv__(self, divisor: float) -> "Secret":
        """By a public number of any size, to its full precision."""
        mantissa, exponent = math.frexp(1 / divisor)
        return (self * (2 * mantissa)).scaled(exponent - 1).rounded()

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Operand) -> "Secret":  # type: ignore[misc]
        return (self - other)._negative(rough=False)

    def __gt__(self, other: Operand) -> "Secret":  # type: ignore[misc]
        return (other - self)._negative(rough=False)

    def roughly_negative(self) -> "Secret":
        """At half the cost of `< 0`. It may also be 1 up to 2**-16."""
        return self.widened(PRODUCT_BITS)._negative(rough=True)

    def times(
        self, other: Operand, product: "Product" = ring.multiply, bits: int = FRACTION_BITS
    ) -> "Secret":
        """The product with neither factor rounded. A public one is given these fraction `bits`."""
        if not isinstance(other, Secret):
            bits = 0 if _whole(other) else bits
            share = product(self.share, ring.encode(other, bits))
            return Secret(self.engine, share, self.bits + bits)
        fresh = {id(factor): factor for factor in (self, other) if factor.prepared is None}
        if fresh:
            self.engine.prepare(list(fresh.values()))
        share = self.engine.multiply(self, other, product)
        return Secret(self.engine, share, self.bits + other.bits)

    def _negative(self, rough: bool) -> "Secret":
        return Secret(self.engine, self.engine.negative(self.share, rough), 0, binary=True)

    def _combined(self, other: Operand, operation: Callable[[Ring, Ring], Ring]) -> "Secret":
        if not isinstance(other, Secret):
            bits = self.bits if _whole(other) else max(self.bits, FRACTION_BITS)
            other = self.engine.constant(other, bits)
        bits = max(self.bits, other.bits)
        share = operation(self.widened(bits).share, other.widened(bits).share)
        return Secret(self.engine, share, bits)


def concatenate(parts: Sequence[Secret], axis: int = 0) -> Secret:
    bits = max(part.bits for part in parts)
    parts = [part.widened(bits) for part in parts]
    joined = Secret(parts[0].engine, np.concatenate([part.share for part in parts], axis), bits)
    if len(kept := [part.prepared for part in parts if part.prepared is not None]) == len(parts):
        joined.prepared = np.concatenate(kept, axis)
    return joined


def stack(parts: Sequence[Secret]) -> Secret:
    return concatenate([part[np.newaxis] for part in parts])


def together(operation: Callable[[Secret], Secret], *parts: Secret) -> list[Secret]:
    """An elementwise operation on several arrays, in the messages of one."""
    done = operation(concatenate([part.reshape(-1) for part in parts]))
    ends = np.cumsum([part.share.size for part in parts]).tolist()
    return [
        done[end - part.share.size : end].reshape(*part.shape)
        for part, end in zip(parts, ends, strict=True)
    ]


def _whole(values: float | NDArray[Any]) -> bool:
    if isinstance(values, int | float):
        return values == round(values)
    return bool((np.rint(values) == values).all())


def _factors(left: Secret, right: Operand) -> tuple[Secret, Operand]:
    """Each rounded, if their product would have too many fraction bits."""
    if not isinstance(right, Secret):
        return (left if _whole(right) else left.rounded()), right
    if not min(left.bits, right.bits) or left.bits + right.bits <= PRODUCT_BITS:
        return left, right
    both = left is not right and left._rounded is right._rounded is None
    if both and left.bits == right.bits:
        left._rounded, right._rounded = together(Secret.rounded, left, right)
    return left.rounded(), right.rounded()
