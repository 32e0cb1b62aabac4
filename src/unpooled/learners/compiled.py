"""What the compiled loops do with one row, written once for dense and for sparse tables."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from unpooled.arrays import Features, Floats

# These loops allocate nothing, and Numba's counting of references would take half their time.
LOOP: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
STEP = {**LOOP, "forceinline": True}
_REORDERED = {**STEP, "fastmath": {"reassoc", "contract"}}
_FETCHED = 128  # values; the processor follows a longer row by itself


def plain(features: Features) -> Any:
    """The table in a form that Numba takes."""
    if isinstance(features, np.ndarray):
        return features
    return features.data, features.indices, features.indptr


@intrinsic
def prefetch(context: Any, array: Any, offset: Any) -> Any:
    """Ask the processor for `array.flat[offset]` early; shuffled rows defeat its own guesses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = cgutils.int32_t
        kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


# A table is a dense array or the (data, indices, indptr) of a CSR array. Numba picks the form of
# these by the table's type. Unsigned indices spare it the test for negative ones.
def dot(table: Any, row: int, sums: Floats) -> Any: ...
def add(table: Any, row: int, factor: float, sums: Floats) -> None: ...
def fetch(table: Any, row: int) -> None: ...
def is_dense(table: Any) -> Any: ...


@overload(dot, jit_options=_REORDERED, strict=False)
def _dense_dot(table: Any, row: Any, sums: Any) -> Any:
    def dense(table: Any, row: Any, sums: Any) -> Any:
        total = 0.0
        for j in range(table.shape[1]):
            total += table[np.uint64(row), j] * sums[j]
        return total

    return dense if isinstance(table, types.Array) else None


@overload(dot, jit_options=STEP, strict=False)
def _sparse_dot(table: Any, row: Any, sums: Any) -> Any:
    """Two sums by hand: left free, the compiler would use gather instructions, which are slow."""

    def sparse(table: Any, row: Any, sums: Any) -> Any:
        data, indices, starts = table
        start, end = starts[np.uint64(row)], starts[np.uint64(row + 1)]
        even = odd = 0.0
        for pair in range((end - start) // 2):
            k, next_k = np.uint64(start + 2 * pair), np.uint64(start + 2 * pair + 1)
            even += data[k] * sums[np.uint32(indices[k])]
            odd += data[next_k] * sums[np.uint32(indices[next_k])]
        if (end - start) % 2:
            even += data[np.uint64(end - 1)] * sums[np.uint32(indices[np.uint64(end - 1)])]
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


@overload(fetch, jit_options=STEP, strict=False)
def _fetch(table: Any, row: Any) -> Any:
    def dense(table: Any, row: Any) -> None:
        for j in range(0, min(table.shape[1] + 7, _FETCHED), 8):
            prefetch(table, row * table.shape[1] + j)

    def sparse(table: Any, row: Any) -> None:
        data, indices, starts = table
        start, end = starts[np.uint64(row)], starts[np.uint64(row + 1)]
        for k in range(start, min(end + 7, start + _FETCHED), 8):
            prefetch(data, k)
        for k in range(start, min(end + 15, start + _FETCHED), 16):
            prefetch(indices, k)

    return dense if isinstance(table, types.Array) else sparse


@overload(is_dense, jit_options=STEP, strict=False)
def _is_dense(table: Any) -> Any:
    dense = isinstance(table, types.Array)
    return lambda table: dense
