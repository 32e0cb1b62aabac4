"""What the compiled loops do with one row, written once for dense and for sparse tables."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from unpooled.arrays import Features, Floats
from unpooled.arrays.prefetch import prefetch, prefetch_to_second_cache

LOOP: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
STEP = {**LOOP, "forceinline": True}
_REORDERED = {**STEP, "fastmath": {"reassoc", "contract"}}
_FETCHED = 128  # values of a dense row; the processor follows a longer one by itself


def plain(features: Features) -> Any:
    """Return the table in a form that Numba takes."""
    if isinstance(features, np.ndarray):
        return features
    return features.data, features.indices, features.indptr


@intrinsic
def borrowed(context: Any, arrays: Any) -> Any:
    """Return an array, or a tuple with arrays, whose slices are not reference-counted.

    Counting is atomic, so threads that share an array would wait for each other. Only for a
    function's own arguments, which its caller keeps alive.
    """

    def unowned(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            owner = context.data_model_manager[kind].get_field_position("meminfo")
            return builder.insert_value(value, value.type.elements[owner](None), owner)
        for place, inner in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
            member = unowned(context, builder, inner, builder.extract_value(value, place))
            value = builder.insert_value(value, member, place)
        return value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return unowned(context, builder, signature.args[0], arguments[0])

    return arrays(arrays), generate


@intrinsic
def trailing_zeros(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return bits(bits), generate


# A table is a dense array or the (data, indices, indptr) of a CSR array. Numba picks the form of
# these by the table's type. Unsigned indices spare it the test for negative ones.
def dot(table: Any, row: int, sums: Floats, later: int) -> Any:
    """Return a row's dot product with `sums`, and prefetch the row `later`."""


def add(table: Any, row: int, factor: float, sums: Floats) -> None: ...


@overload(dot, jit_options=_REORDERED, strict=False)
def _dense_dot(table: Any, row: Any, sums: Any, later: Any) -> Any:
    def dense(table: Any, row: Any, sums: Any, later: Any) -> Any:
        for j in range(0, min(table.shape[1] + 7, _FETCHED), 8):
            prefetch(table, later * table.shape[1] + j)
        total = 0.0
        for j in range(table.shape[1]):
            total += table[np.uint64(row), j] * sums[j]
        return total

    return dense if isinstance(table, types.Array) else None


@njit(**STEP)
def _term(table: Any, place: int, sums: Floats) -> Any:
    return table[0][np.uint64(place)] * sums[np.uint32(table[1][np.uint64(place)])]


@overload(dot, jit_options=STEP, strict=False)
def _sparse_dot(table: Any, row: Any, sums: Any, later: Any) -> Any:
    """Keep two partial sums by hand, or the compiler would use slow gather instructions."""

    def sparse(table: Any, row: Any, sums: Any, later: Any) -> Any:
        data, indices, starts = table
        start, end = np.int64(starts[np.uint64(row)]), np.int64(starts[np.uint64(row + 1)])
        apart, even, odd = starts[np.uint64(later)] - start, 0.0, 0.0
        while start + 4 <= end:
            prefetch_to_second_cache(data, start + apart)
            prefetch_to_second_cache(indices, start + apart)
            even += _term(table, start, sums) + _term(table, start + 1, sums)
            odd += _term(table, start + 2, sums) + _term(table, start + 3, sums)
            start += 4
        prefetch_to_second_cache(data, end + apart)
        prefetch_to_second_cache(indices, end + apart)
        while start < end:
            even += _term(table, start, sums)
            start += 1
        return even + odd

    return None if isinstance(table, types.Array) else sparse


@overload(add, jit_options=_REORDERED, strict=False)
def _add(table: Any, row: Any, factor: Any, sums: Any) -> Any:
    def dense(table: Any, row: Any, factor: Any, sums: Any) -> None:
        for j in range(table.shape[1]):
            sums[j] += factor * table[np.uint64(row), j]

    def sparse(table: Any, row: Any, factor: Any, sums: Any) -> None:
        data, indices, starts = table
        for k in range(np.uint64(starts[np.uint64(row)]), np.uint64(starts[np.uint64(row + 1)])):
            sums[np.uint32(indices[k])] += factor * data[k]

    return dense if isinstance(table, types.Array) else sparse
