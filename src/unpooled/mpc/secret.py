"""Arrays of secret fixed-point numbers, which answer NumPy's calls.

A secret is an integer in the ring, over 2**bits. A product has the bits of both factors, and is
rounded only when it is multiplied again, so a sum of products costs one rounding. A comparison
gives zeros and ones with no fraction bits, by which anything can be multiplied exactly.

A secret may have a public `range`, which every operation passes on. It is then rounded where a
result would not fit the ring otherwise. If even that is not enough, its size is tested in secret,
and `functions.departures` counts the values that failed. So it never overflows unnoticed.

A secret with no range is for the engine's own routines, which count bits and prove their own
bounds. A product of two such secrets must stay below 2**45 in size.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unpooled.mpc import masked, ring
from unpooled.mpc.masked import Masked
from unpooled.mpc.ranges import UNIT, Range
from unpooled.mpc.ring import Product, Ring
from unpooled.mpc.schedule import later

FRACTION_BITS = 40
PRODUCT_BITS = 2 * FRACTION_BITS
SMALL_BITS = 88  # of an integer that a random mask makes wrap round the ring once in 2**40
ULP = 2.0**-FRACTION_BITS
NUMPY_CALLS: dict[str, Callable[..., Any]] = {}  # by name; `functions` fills it
_RING_BITS = 124  # a secret with a range stays under this many bits, as an integer
_SPARE_BITS = 2  # that a tested product leaves, so that a few can be added without rounding
_FREE_SHIFT = 8  # up to this power of two, a public factor only moves the point
_AGREED_STEPS = 2**8  # to a unit, in a constant on whose last bits no two machines can differ

Operand: TypeAlias = "Secret | float | NDArray[Any]"


@dataclass
class RangeTests:
    """What has to be looked at before a result that rests on it can be trusted."""

    margins: list["Secret"] = field(default_factory=list)  # none may be below 0
    failures: list["Secret"] = field(default_factory=list)  # 1 for each value out of its range
    # The work that goes with them, by the secret's id. The secret is kept so that its id is too.
    done: dict[tuple[Any, ...], tuple["Secret", Any]] = field(default_factory=dict)


class Operations(ABC):
    """What a secret needs of an engine. None of it shows anything.

    A secret is a sum of shares, so adding, slicing and scaling need no engine. An engine supplies
    the three operations that need messages: a product, a truncation and a sign. It may answer at
    once, or put the work on a `Schedule` and return shares that are pending.
    """

    range_tests: RangeTests
    holds: bool  # whether this role has shares

    @abstractmethod
    def prepare(self, secrets: Sequence["Secret"]) -> None:
        """Do what each of these needs once in order to be a factor, and keep that in it."""

    @abstractmethod
    def multiply(self, left: "Secret", right: "Secret", product: Product) -> Ring:
        """Return shares of the exact product in the ring. Both factors are prepared."""

    @abstractmethod
    def truncate(self, shares: Ring, bits: int) -> Ring:
        """Return shares of the value over 2**bits, rounded up or down, for 1 to 64 bits.

        The value must be below 2**125 in size. Nothing can go wrong within that range.
        """

    @abstractmethod
    def negative(self, shares: Ring, rough: bool) -> Ring:
        """Return shares of 1 where the value is below 0, and else of 0.

        A `rough` comparison may also give 1 for a value from 0 up to 2**64.
        """

    @abstractmethod
    def constant(self, values: ArrayLike, bits: int = FRACTION_BITS) -> "Secret":
        """Return a public value in the form of a secret. Only the leader's `values` count."""

    # An engine with a dealer also keeps track of the secrets that are `Masked`.

    def truncate_masked(
        self, shares: Ring, bits: int, is_small: bool
    ) -> tuple[Ring, Masked | None]:
        return self.truncate(shares, bits), None

    def negative_masked(self, shares: Ring, rough: bool) -> tuple[Ring, Masked | None]:
        return self.negative(shares, rough), None

    def known(self, values: NDArray[Any] | float, bits: int) -> Masked | None:
        """Return the masked form of values that are the same at every role, to the last bit."""
        return None


class Secret:
    def __init__(
        self,
        engine: Operations,
        share: Ring,
        bits: int,
        range: Range | None = None,
        masked: Masked | None = None,
    ) -> None:
        self.engine, self.share, self.bits, self.range = engine, share, bits, range
        # Whether it is known to be zeros and ones, which makes two parties' products cheap.
        self.binary = range is not None and not bits and range | UNIT == UNIT
        self.most_bits: int | None = None  # that it can have as an integer, which likewise helps
        self.prepared: Ring | None = None  # what the engine keeps of a factor, in the same shape
        self.masked = masked
        self._rounded: Secret | None = None

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in NUMPY_CALLS:
            return NotImplemented
        return NUMPY_CALLS[ufunc.__name__](*operands)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        if function.__name__ not in NUMPY_CALLS:
            return NotImplemented
        return NUMPY_CALLS[function.__name__](*arguments, **options)

    def __array__(self, *arguments: Any, **options: Any) -> NDArray[Any]:
        raise TypeError("a secret has no values to give to NumPy")

    def __bool__(self) -> bool:
        raise TypeError("a secret cannot steer a program; see Engine.decide")

    # Shape

    @property
    def shape(self) -> ring.Shape:
        return self.share.shape

    @property
    def size(self) -> int:
        return self.share.size

    @property
    def T(self) -> "Secret":
        return self.rearranged(np.transpose)

    @property
    def mT(self) -> "Secret":
        """The transpose of each matrix in a stack."""
        return self.rearranged(lambda values: np.swapaxes(values, -1, -2))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Secret":
        index = _snapshot(index)
        return self.rearranged(lambda values: ring.picked(values, index))

    def reshape(self, *shape: int) -> "Secret":
        shape = np.empty(self.shape, np.bool_).reshape(shape).shape
        return self.rearranged(lambda values: values.reshape(shape))

    def rearranged(self, move: Callable[[Ring], Ring]) -> "Secret":
        """Move the numbers about. `move` may be called later, and must then do the same."""
        form = self.masked and masked.moved(self.masked, move)
        moved = Secret(self.engine, later(move, self.share), self.bits, self.range, form)
        moved.binary, moved.most_bits = self.binary, self.most_bits
        moved.prepared = None if self.prepared is None else move(self.prepared)
        return moved

    # Range

    def within(self, low: float, high: float) -> "Secret":
        """Attach a range that the caller has proven, such as that of a count of rows."""
        return self._with_range(Range(low, high))

    def short(self, size: float) -> "Secret":
        """Note a proven bound on the size, and return this secret. Beyond it a product overflows.

        It only saves two parties alone some bytes. Unlike a range, it is not passed on to results.
        """
        self.most_bits = math.frexp(size)[1] + self.bits
        return self

    def checked(self, low: float, high: float) -> "Secret":
        """Attach this range, and test in secret that the values keep to it within 2**-30."""

        def test() -> None:
            if self.range is None or self.range.low < low:
                self.engine.range_tests.margins.append(self.unbounded - low)
            if self.range is None or self.range.high > high:
                self.engine.range_tests.margins.append(high - self.unbounded)

        self.once(("checked", low, high), test)
        return self._with_range(self.bounded.known_range & Range(low, high))

    @property
    def bounded(self) -> "Secret":
        """This secret with a range: if it has none, all that its fraction bits leave room for."""
        most = 2.0 ** (_RING_BITS - self.bits)
        return self if self.range else self.within(-most, most)

    @property
    def unbounded(self) -> "Secret":
        """This secret with no range, for a routine that proves its own bounds."""
        return self._with_range(None) if self.range else self

    @property
    def known_range(self) -> Range:
        assert self.range is not None
        return self.range

    def once(self, task: tuple[Any, ...], work: Callable[[], Any]) -> Any:
        """Do some work on this secret only once until `departures` has looked at its tests."""
        done, key = self.engine.range_tests.done, (id(self), *task)
        if key not in done:
            done[key] = self, work()
        return done[key][1]

    # Precision

    def scaled(self, exponent: int) -> "Secret":
        """Multiply by 2**exponent, which only moves the point."""
        range = self.range and self.range.times(2.0**exponent)
        moved = Secret(self.engine, self.share, self.bits - exponent, range, self.masked)
        moved.prepared, moved.most_bits = self.prepared, self.most_bits
        return moved if moved.bits >= 0 else moved.widened(0)

    def widened(self, bits: int) -> "Secret":
        """Return the same value with more fraction bits."""
        if bits <= self.bits:
            return self
        return self._multiple(2 ** (bits - self.bits), bits, self.range)

    def rounded(self, bits: int = FRACTION_BITS, total: float = math.inf) -> "Secret":
        """Round to at most these fraction bits, up or down at random and without bias.

        `total` is a proven bound on the sum of the values' sizes. If that is under 2**SMALL_BITS as
        an integer, an engine may save a turn by a truncation that fails once in 2**40 at most.
        """
        if self.bits <= bits:
            return self
        if self._rounded is None or self._rounded.bits != bits:
            dropped = min(self.bits - bits, 64)
            is_small = total <= 2.0 ** (SMALL_BITS - self.bits)
            share, form = self.engine.truncate_masked(self.share, dropped, is_small)
            range = self.range and _on_grid(self.range, self.bits - dropped)
            shorter = Secret(self.engine, share, self.bits - dropped, range, form)
            shorter.most_bits = 127 - dropped
            self._rounded = shorter.rounded(bits)
        return self._rounded

    def as_factor(self, bits: int = FRACTION_BITS) -> "Secret":
        """Round and prepare a factor, so that neither is repeated for its slices or transpose."""
        factor = self.rounded(bits)
        if factor.prepared is None:
            self.engine.prepare([factor])
        return factor

    # Sums

    def __neg__(self) -> "Secret":
        return self._multiple(-1, self.bits, self.range and -self.range)

    def __add__(self, other: Operand) -> "Secret":
        left, right = aligned([self, other], terms=2)
        range = left.range and right.range and left.range + right.range
        share = later(ring.add, left.share, right.share)
        form = masked.added(left.masked, right.masked, share.shape)
        return Secret(self.engine, share, left.bits, range, form)

    def __sub__(self, other: Operand) -> "Secret":
        return _difference(self, other)

    def __rsub__(self, other: Operand) -> "Secret":
        result = _difference(other, self)
        result.binary = self.binary and isinstance(other, int) and other == 1
        return result

    def sum(self, axis: int | None = None) -> "Secret":
        count = self.size if axis is None else self.shape[axis]
        (terms,) = aligned([self], count)
        total = later(
            lambda x: ring.total(x.ravel() if axis is None else x, axis or 0), terms.share
        )
        return Secret(self.engine, total, terms.bits, terms.range and terms.range.times(count))

    def mean(self, axis: int | None = None) -> "Secret":
        return self.sum(axis) / (self.size if axis is None else self.shape[axis])

    # Products

    def __mul__(self, other: Operand) -> "Secret":
        if (shift := _power_of_two(other)) is not None and -_FREE_SHIFT <= shift < 0:
            return self.scaled(shift)
        return _product(self, other, ring.multiply, 1)

    def __matmul__(self, other: Operand) -> "Secret":
        return _product(self, other, ring.matmul, self.shape[-1])

    def __rmatmul__(self, other: NDArray[Any]) -> "Secret":
        return (self.T @ other.T).T

    def __truediv__(self, divisor: Operand) -> "Secret":
        """Divide. A public number may be of any size, and keeps its full precision."""
        if isinstance(divisor, Secret):
            return _call("divide", self, divisor)
        if isinstance(divisor, np.ndarray):
            return self * (1 / divisor)
        mantissa, exponent = math.frexp(1 / divisor)
        return (self * (2 * mantissa)).scaled(exponent - 1).rounded()

    def __rtruediv__(self, dividend: Operand) -> "Secret":
        return _call("divide", dividend, self)

    def __pow__(self, exponent: int) -> "Secret":
        if not (isinstance(exponent, int) and exponent > 0):
            raise TypeError("a secret has only whole powers from 1 up")
        if exponent == 1:
            return self
        root = self ** (exponent // 2)
        return root * root * self if exponent % 2 else root * root

    __radd__, __rmul__ = __add__, __mul__

    def times(
        self, other: Operand, product: Product = ring.multiply, bits: int = FRACTION_BITS
    ) -> "Secret":
        """Multiply with no rounding and no range. A public factor is given these `bits`.

        Two stacks of secret matrices are multiplied pair by pair, in the messages of one pair.
        """
        if not isinstance(other, Secret):
            bits = 0 if _whole(other) else bits
            if isinstance(other, int | float) and product is ring.multiply:
                return self._multiple(round(math.ldexp(other, bits)), self.bits + bits, None)
            share = later(product, self.share, ring.encode(other, bits))
            return Secret(self.engine, share, self.bits + bits)
        fresh = {id(factor): factor for factor in (self, other) if factor.prepared is None}
        if fresh:
            self.engine.prepare(list(fresh.values()))
        if product is ring.matmul and len(self.shape) > 2:
            return stack([self[k].times(other[k], product) for k in range(len(self))])
        share = self.engine.multiply(self, other, product)
        return Secret(self.engine, share, self.bits + other.bits)

    # Comparisons, and logic on their zeros and ones

    def __lt__(self, other: Operand) -> "Secret":  # type: ignore[misc]
        return (self - other)._negative(rough=False)

    def __gt__(self, other: Operand) -> "Secret":  # type: ignore[misc]
        return _difference(other, self)._negative(rough=False)

    def __le__(self, other: Operand) -> "Secret":  # type: ignore[misc]
        return ~(self > other)

    def __ge__(self, other: Operand) -> "Secret":  # type: ignore[misc]
        return ~(self < other)

    def roughly_negative(self) -> "Secret":
        """Compare at half the cost of `< 0`. The result may also be 1 up to 2**-16."""
        return self.widened(PRODUCT_BITS)._negative(rough=True)

    def __invert__(self) -> "Secret":
        return 1 - self

    def __and__(self, other: Operand) -> "Secret":
        return self * other

    def __or__(self, other: "Secret") -> "Secret":
        return ~(~self & ~other)

    def __abs__(self) -> "Secret":
        return _call("absolute", self)

    def _negative(self, rough: bool) -> "Secret":
        share, form = self.engine.negative_masked(self.share, rough)
        flags = Secret(self.engine, share, 0, self.range and UNIT, form)
        flags.binary = True
        return flags

    def _multiple(self, factor: int, bits: int, range: Range | None) -> "Secret":
        share = later(ring.multiply, self.share, ring.integer(factor), shape=self.shape)
        form = self.masked and masked.multiple(self.masked, factor)
        return Secret(self.engine, share, bits, range, form)

    def _with_range(self, range: Range | None) -> "Secret":
        same = Secret(self.engine, self.share, self.bits, range, self.masked)
        same.binary, same.most_bits = same.binary or self.binary, self.most_bits
        same.prepared, same._rounded = self.prepared, None
        if self._rounded is not None:
            same._rounded = self._rounded._with_range(range and _on_grid(range, self._rounded.bits))
        return same


def aligned(parts: Sequence[Operand], terms: int = 1) -> list[Secret]:
    """Return secrets with equal fraction bits, and with room to add up so many `terms`."""
    secrets = [part for part in parts if isinstance(part, Secret)]
    bits = max(part.bits for part in secrets)
    if not all(isinstance(part, Secret) or _whole(part) for part in parts):
        bits = max(bits, FRACTION_BITS)
    has_range = all(part.range for part in secrets)
    if has_range and max(_range_of(part).size for part in parts) * terms > _room(bits):
        bits = min(bits, FRACTION_BITS)
        most = _room(bits) / terms
        parts = [_at_most(p.rounded(), most) if isinstance(p, Secret) else p for p in parts]

    def as_secret(part: Operand) -> Secret:
        if isinstance(part, Secret):
            return part.widened(bits)
        constant = secrets[0].engine.constant(part, bits)
        if _whole(part * _AGREED_STEPS):
            constant.masked = constant.engine.known(np.array(part), bits)
        return constant._with_range(Range.of(part)) if has_range else constant

    return list(map(as_secret, parts))


def concatenate(parts: Sequence[Operand], axis: int = 0) -> Secret:
    secrets = aligned(parts)
    ranges = [part.range for part in secrets if part.range]
    joined = Secret(
        secrets[0].engine,
        later(lambda *shares: np.concatenate(shares, axis), *(part.share for part in secrets)),
        secrets[0].bits,
        reduce(or_, ranges) if len(ranges) == len(secrets) else None,
        masked.joined([part.masked for part in secrets], axis, secrets[0].engine.holds),
    )
    if len(lengths := [part.most_bits for part in secrets if part.most_bits]) == len(parts):
        joined.most_bits = max(lengths)
    if len(kept := [part.prepared for part in secrets if part.prepared is not None]) == len(parts):
        joined.prepared = np.concatenate(kept, axis)
    return joined


def stack(parts: Sequence[Operand], axis: int = 0) -> Secret:
    return concatenate(
        [part.rearranged(lambda values: np.expand_dims(values, axis)) for part in aligned(parts)],
        axis,
    )


def together(operation: Callable[[Secret], Secret], *parts: Secret) -> list[Secret]:
    """Apply an elementwise operation to several arrays, in the messages of one."""
    done = operation(concatenate([part.reshape(-1) for part in parts]))
    ends = np.cumsum([part.size for part in parts]).tolist()
    return [
        done[end - part.size : end].reshape(*part.shape)
        for part, end in zip(parts, ends, strict=True)
    ]


def _snapshot(index: Any) -> Any:
    """Copy the arrays in an index, which its owner may change before the shares have come."""
    if isinstance(index, tuple):
        return tuple(map(_snapshot, index))
    return index.copy() if isinstance(index, np.ndarray | list) else index


def _call(name: str, *operands: Operand) -> Secret:
    result: Secret = NUMPY_CALLS[name](*operands)
    return result


def _difference(minuend: Operand, subtrahend: Operand) -> Secret:
    left, right = aligned([minuend, subtrahend], terms=2)
    range = left.range and right.range and left.range + -right.range
    share = later(ring.subtract, left.share, right.share)
    form = left.masked and masked.added(left.masked, masked.multiple(right.masked, -1), share.shape)
    return Secret(left.engine, share, left.bits, range, form)


def _product(left: Secret, right: Operand, product: Product, terms: int) -> Secret:
    """Multiply so that the result fits the ring. `terms` products are added up in each entry."""
    is_square = left is right and product is ring.multiply
    left, right = _rounded_factors(left, right)
    if left.range is None or (isinstance(right, Secret) and right.range is None):
        return left.times(right, product)
    if left.range.size * _range_of(right).size * terms > _room(left.bits + _bits_of(right)):
        left, right = _small_factors(left, right, terms)
    result = left.times(right, product)
    range = left.known_range.squared() if is_square else left.known_range * _range_of(right)
    return result._with_range(range.times(terms))


def _rounded_factors(left: Secret, right: Operand) -> tuple[Secret, Operand]:
    """Round both if their product would have too many fraction bits."""
    if not isinstance(right, Secret):
        return (left if _whole(right) else left.rounded()), right
    if not min(left.bits, right.bits) or left.bits + right.bits <= PRODUCT_BITS:
        return left, right
    both = left is not right and left._rounded is right._rounded is None
    if both and left.bits == right.bits:
        rounded = together(Secret.rounded, left.unbounded, right.unbounded)
        left._rounded, right._rounded = (
            new._with_range(old.range and _on_grid(old.range, FRACTION_BITS))
            for new, old in zip(rounded, (left, right), strict=True)
        )
    return left.rounded(), right.rounded()


def _small_factors(left: Secret, right: Operand, terms: int) -> tuple[Secret, Operand]:
    """Round both, and test the larger one or both against what the ring leaves for a product."""
    left, right = left.rounded(), right.rounded() if isinstance(right, Secret) else right
    most = _room(left.bits + _bits_of(right)) / terms
    if left.known_range.size * _range_of(right).size <= most:
        return left, right
    most /= 2**_SPARE_BITS
    if not isinstance(right, Secret):
        return _at_most(left, most / Range.of(right).size), right
    smaller = min(left.known_range.size, right.known_range.size, math.sqrt(most))
    first = _at_most(left, most / smaller)
    return first, first if right is left else _at_most(right, most / smaller)


def _at_most(secret: Secret, size: float) -> Secret:
    return secret if secret.known_range.size <= size else secret.checked(-size, size)


def _room(bits: int) -> float:
    """Return the greatest size that a secret with so many fraction bits may have."""
    return 2.0 ** (_RING_BITS - bits)


def _on_grid(range: Range, bits: int) -> Range:
    """Widen a range to what rounding to these fraction bits can give."""
    step = 2.0**-bits
    return Range(math.floor(range.low / step) * step, math.ceil(range.high / step) * step)


def _range_of(operand: Operand) -> Range:
    return operand.known_range if isinstance(operand, Secret) else Range.of(operand)


def _bits_of(operand: Operand) -> int:
    if isinstance(operand, Secret):
        return operand.bits
    return 0 if _whole(operand) else FRACTION_BITS


def _power_of_two(value: Operand) -> int | None:
    if not isinstance(value, float):
        return None
    mantissa, exponent = math.frexp(value)
    return exponent - 1 if mantissa == 0.5 else None


def _whole(values: float | NDArray[Any]) -> bool:
    if isinstance(values, int | float):
        return values == round(values)
    return bool((np.rint(values) == values).all())
