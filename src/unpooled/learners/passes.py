"""One pass of an online learner over a party's rows, compiled with Numba.

Pegasos (Shalev-Shwartz, Singer, Srebro and Cotter, 2011) is kept in its unscaled form: after t
steps the weights are `sums / (alpha * t)`, where `sums` adds up the rows that broke their margin.
A step then touches only the row's own columns, which suits sparse rows, and the Perceptron is the
same loop with no scaling.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from unpooled.arrays import Floats, Indices

PERCEPTRON, HINGE, TUBE, ONE_CLASS = range(4)

# A score this close to its margin counts as meeting it. Exact ties are common in 0/1 data, and
# without this the last bit of a sum would decide them.
_TIE = 1e-10
_ROWS_AHEAD = 8
_FAST = {"reassoc", "contract"}


class Rule(NamedTuple):
    kind: int
    alpha: float
    epsilon: float
    constant: float  # the value of the intercept's column: 1, or 0 for none


@intrinsic
def _prefetch(context: Any, array: Any, offset: Any) -> Any:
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
def _dot(table: Any, row: int, sums: Floats) -> Any: ...
def _add(table: Any, row: int, factor: float, sums: Floats) -> None: ...
def _fetch(table: Any, row: int) -> None: ...


@overload(_dot, jit_options={"fastmath": _FAST}, strict=False)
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


@overload(_add, strict=False)
def _add_for(table: Any, row: Any, factor: Any, sums: Any) -> Any:
    def dense(table: Any, row: Any, factor: Any, sums: Any) -> None:
        for j in range(table.shape[1]):
            sums[j] += factor * table[row, j]

    def sparse(table: Any, row: Any, factor: Any, sums: Any) -> None:
        data, indices, starts = table
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            sums[np.uint32(indices[k])] += factor * data[k]

    return dense if isinstance(table, types.Array) else sparse


@overload(_fetch, strict=False)
def _fetch_for(table: Any, row: Any) -> Any:
    def dense(table: Any, row: Any) -> None:
        for j in range(0, min(table.shape[1] + 7, 128), 8):
            _prefetch(table, row * table.shape[1] + j)

    def sparse(table: Any, row: Any) -> None:
        data, indices, starts = table
        for k in range(starts[row], min(starts[row + 1] + 7, starts[row] + 128), 8):
            _prefetch(data, k)
            _prefetch(indices, k)

    return dense if isinstance(table, types.Array) else sparse


@njit(inline="always")
def _direction(rule: Rule, score: float, target: float, offset: float) -> float:
    """The multiple of the row that the step adds: 1, -1, or 0 if the row keeps its margin."""
    if rule.kind == PERCEPTRON:
        return target if target * score <= 0 else 0.0
    if rule.kind == HINGE:
        return target if target * score < 1 - _TIE else 0.0
    if rule.kind == TUBE:
        error = target - score
        return float(np.sign(error)) if abs(error) > rule.epsilon + _TIE * abs(score) else 0.0
    return 1.0 if score + offset < -_TIE * abs(offset) else 0.0


@njit(cache=True, nogil=True)
def run_pass(
    table: Any,
    order: Indices,
    targets: Floats,
    costs: Floats,
    rule: Rule,
    steps: int,
    sums: Floats,
    row_weights: Floats,
) -> None:
    """Update one line of `sums` in place, and note the multiple of each row that went into it.

    `costs` is empty when all rows weigh the same. The last entry of `sums` is the intercept's; in
    the one-class rule it is the offset itself, which takes plain gradient steps.
    """
    for position in range(len(order)):
        if position + 2 * _ROWS_AHEAD < len(order):
            _prefetch(targets, order[position + 2 * _ROWS_AHEAD])
            _prefetch(row_weights, order[position + 2 * _ROWS_AHEAD])
            _fetch(table, order[position + _ROWS_AHEAD])
        row, done = order[position], steps + position
        score = _dot(table, row, sums) + rule.constant * sums[-1]
        if rule.kind != PERCEPTRON:
            score /= rule.alpha * max(done, 1)
        factor = _direction(rule, score, targets[row], sums[-1])
        if rule.kind == ONE_CLASS:
            sums[-1] += (factor - rule.alpha) / (rule.alpha * (done + 1))
        if factor != 0:
            if len(costs):
                factor *= costs[row]
            _add(table, row, factor, sums)
            sums[-1] += factor * rule.constant
            row_weights[row] = factor
