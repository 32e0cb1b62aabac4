"""What the compiled loops do with one row, written once for dense and for sparse tables."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from unpooled.arrays import Features, Floats

FAST = {"reassoc", "contract"}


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
# these three by the table's type.
def dot(table: Any, row: int, sums: Floats) -> Any: ...
def add(table: Any, row: int, factor: float, sums: Floats) -> None: ...
def fetch(table: Any, row: int) -> None: ...


@overload(dot, jit_options={"fastmath": FAST}, strict=False)
def _dot_for(table: Any, row: Any, sums: Any) -> Any:
    def dense(table: Any, row: Any, sums: Any) -> Any:
        total = 0.0
        for j in range(table.shape[1]):
            total += table[row, j] * sums[j]
        return total

    def sparse(table: Any, row: Any, sums: Any) -> Any:
        data, indices, starts = table
        total = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += data[k] * sums[np.uint32(indices[k])]
        return total

    return dense if isinstance(table, types.Array) else sparse


@overload(add, jit_options={"fastmath": FAST}, strict=False)
def _add_for(table: Any, row: Any, factor: Any, sums: Any) -> Any:
    def dense(table: Any, row: Any, factor: Any, sums: Any) -> None:
        for j in range(table.shape[1]):
            sums[j] += factor * table[row, j]

    def sparse(table: Any, row: Any, factor: Any, sums: Any) -> None:
        data, indices, starts = table
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            sums[np.uint32(indices[k])] += factor * data[k]

    return dense if isinstance(table, types.Array) else sparse


@overload(fetch, strict=False)
def _fetch_for(table: Any, row: Any) -> Any:
    def dense(table: Any, row: Any) -> None:
        for j in range(0, min(table.shape[1] + 7, 128), 8):
            prefetch(table, row * table.shape[1] + j)

    def sparse(table: Any, row: Any) -> None:
        data, indices, starts = table
        for k in range(starts[row], min(starts[row + 1] + 7, starts[row] + 128), 8):
            prefetch(data, k)
            prefetch(indices, k)

    return dense if isinstance(table, types.Array) else sparse
