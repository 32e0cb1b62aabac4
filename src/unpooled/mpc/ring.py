"""Arrays of integers modulo 2**128, in which shares are held.

An element is 16 opaque bytes to NumPy, so arrays can be sliced and joined but not added by mistake.
A role that holds no shares has arrays of the type `ABSENT`, which have a shape and no content.
"""

import math
from collections.abc import Callable
from functools import cache
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unpooled.arrays import Floats

Ring: TypeAlias = NDArray[np.void]
Words: TypeAlias = NDArray[np.uint64]
Shape: TypeAlias = tuple[int, ...]
Product: TypeAlias = Callable[[Ring, Ring], Ring]  # `multiply`, or a product of matrices

ELEMENT, WORD, ABSENT = np.dtype("V16"), np.dtype("<u8"), np.dtype([])


@cache
def kernels() -> Any:
    from unpooled.mpc import kernels  # loading Numba takes a second

    return kernels


def words(values: Ring) -> Words:
    """View ring elements with one more axis, which holds the low word and then the high one."""
    return values[..., np.newaxis].view(WORD)


def from_words(low: ArrayLike, high: ArrayLike) -> Ring:
    values = np.empty(np.broadcast(low, high).shape, ELEMENT)
    pairs = words(values)
    pairs[..., 0], pairs[..., 1] = low, high
    return values


def integer(value: int) -> Ring:
    return np.frombuffer((value % 2**128).to_bytes(16, "little"), ELEMENT).reshape(())


def encode(values: ArrayLike, bits: int) -> Ring:
    """Return the nearest integers to `values * 2**bits`, as ring elements."""
    if isinstance(values, int | float) and abs(values) < 2.0 ** (127 - bits):
        return integer(round(math.ldexp(values, bits)))
    scaled = np.rint(np.ldexp(np.asarray(values, np.float64), bits))
    size = np.abs(scaled)
    if not size.max(initial=0.0) < 2.0**127:
        raise OverflowError("a number is beyond the range of the ring")
    high = np.floor(np.ldexp(size, -64))
    plain = from_words((size - np.ldexp(high, 64)).astype(WORD), high.astype(WORD))
    return np.where(scaled < 0, subtract(integer(0), plain), plain)


def decode(values: Ring, bits: int) -> Floats:
    negative = words(values)[..., 1] >= 2**63
    size = words(np.where(negative, subtract(integer(0), values), values)).astype(np.float64)
    return np.asarray(
        np.ldexp(size[..., 0] + np.ldexp(size[..., 1], 64), -bits) * (1 - 2 * negative)
    )


def picked(values: Ring, index: Any) -> Ring:
    """Return `values[index]`. For places on the last axis, `take` needs a third of the time."""
    match index:
        case (EllipsisType(), np.ndarray() as places) if places.dtype == np.intp:
            if not values.itemsize:
                return np.empty(values.shape[:-1] + places.shape, values.dtype)
            return np.asarray(values.take(places, -1), values.dtype)
    return np.asarray(values[index], values.dtype)


def add(left: Ring, right: Ring) -> Ring:
    return _elementwise("add", left, right)


def subtract(left: Ring, right: Ring) -> Ring:
    return _elementwise("subtract", left, right)


def multiply(left: Ring, right: Ring) -> Ring:
    return _elementwise("multiply", left, right)


def matmul(left: Ring, right: Ring, upper: bool = False) -> Ring:
    """Multiply two matrices. With `upper`, the product is left 0 below the diagonal."""
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != len(right):
        raise ValueError(f"cannot multiply matrices of shapes {left.shape} and {right.shape}")
    out = np.zeros((len(left), right.shape[1]), _type_of(left, right))
    if out.itemsize:
        kernels().add_matrix_product(words(left), words(right), words(out), upper)
    return out


def upper_matmul(left: Ring, right: Ring) -> Ring:
    """Return the upper triangle of a product that is known to be symmetric, at half the cost."""
    return matmul(left, right, upper=True)


def total(values: Ring, axis: int) -> Ring:
    moved = np.moveaxis(values, axis, 0)
    ones = np.broadcast_to(integer(1), (1, len(moved)))
    flat = moved.reshape(len(moved), math.prod(moved.shape[1:]))
    return matmul(ones, flat).reshape(moved.shape[1:])


def shift_right(values: Ring, bits: int) -> Ring:
    """Shift the values right as unsigned integers, by 1 to 64 bits."""
    out = np.empty(values.shape, ELEMENT)
    kernels().shift_right(_flat(values, out.shape), bits, _flat(out, out.shape))
    return out


def sign_extended(values: Ring, bits: int) -> tuple[Ring, Words]:
    """Replace the top 1 to 64 `bits` by copies of the next bit, and return that bit too."""
    low, high = words(values).T
    top = (high >> np.uint64(63 - bits) if bits < 64 else low >> np.uint64(63)) & np.uint64(1)
    kept = np.uint64(2 ** (64 - bits) - 1)
    return from_words(low, (high & kept) | (-top & ~kept)), top


def _elementwise(kernel: str, left: Ring, right: Ring) -> Ring:
    shape = left.shape if left.shape == right.shape else np.broadcast(left, right).shape
    out = np.empty(shape, _type_of(left, right))
    if out.nbytes:
        getattr(kernels(), kernel)(_flat(left, shape), _flat(right, shape), _flat(out, shape))
    return out


def _flat(values: Ring, shape: Shape) -> Words:
    if values.shape != shape and values.size != 1:  # the loops repeat a single number themselves
        values, given = np.empty(shape, ELEMENT), values
        values[...] = given
    return values.ravel().view(WORD)


def _type_of(left: Ring, right: Ring) -> np.dtype[np.void]:
    return ELEMENT if left.itemsize and right.itemsize else ABSENT
