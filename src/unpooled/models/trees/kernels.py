"""The passes over rows, compiled. Sums are of integers, so their order does not matter."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from unpooled.arrays.prefetch import prefetch

_LOOP: dict[str, Any] = {"nogil": True, "cache": True, "error_model": "numpy"}
_COUNT_BITS = 18  # a run of rows is counted in the low bits of the sum of its second derivatives
_RUN = 2**_COUNT_BITS - 1
_AHEAD = 12  # rows, for the memory to fetch


@intrinsic
def _add_pair(context: Any, sums: Any, place: Any, first: Any, second: Any) -> Any:
    """Add two numbers to the pair at this place of `sums`, in one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, given[0])
        pair = ir.Constant(ir.VectorType(ir.IntType(64), 2), None)
        for lane in (0, 1):
            pair = builder.insert_element(pair, given[2 + lane], ir.IntType(32)(lane))
        target = builder.gep(builder.bitcast(array.data, pair.type.as_pointer()), [given[1]])
        builder.store(builder.add(builder.load(target, align=8), pair), target, align=8)

    return types.void(sums, types.int64, types.int64, types.int64), generate


@njit(**_LOOP)
def transpose(table: Any, columns: Any, start: int, stop: int, out: Any) -> None:
    for first in range(start, stop, 256):
        for place in range(len(columns)):
            source, target = table[:, columns[place]], out[place]
            for row in range(first, min(first + 256, stop)):
                target[row] = source[row]


@njit(**_LOOP)
def code(values: Any, thresholds: Any, counts: Any, categorical: Any, out: Any) -> None:
    """Find each cell's bin by a binary search among 255 thresholds, padded with infinity."""
    for first in range(0, len(values), 256):
        for column in range(values.shape[1]):
            cuts = thresholds[column]
            for row in range(first, min(first + 256, len(values))):
                value, place = values[row, column], np.uint64(0)
                if value != value:
                    out[row, column] = counts[column]
                elif categorical[column]:
                    out[row, column] = value
                else:
                    for power in range(7, -1, -1):
                        step = np.uint64(1 << power)
                        place += step * np.uint64(cuts[place + step - np.uint64(1)] < value)
                    out[row, column] = place


@njit(**_LOOP)
def add_class_weights(
    codes: Any, starts: Any, rows: Any, places: Any, weights: Any, labels: Any, out: Any
) -> None:
    """Add the rows' weights to `out` by class, node and slot. A place below 0 skips a row."""
    for k in range(len(rows)):
        if places[k] >= 0:
            cells, sums = codes[rows[k]], out[int(labels[rows[k]]), places[k]]
            for column in range(len(starts)):
                sums[starts[column] + cells[column]] += weights[k]


@njit(**_LOOP)
def derivatives(
    scores: Any, labels: Any, weights: Any, classifies: bool, units: Any, rows: Any, out: Any
) -> None:
    """Write two derivatives of the squared error or log loss, as whole numbers of `units`."""
    outputs = len(scores)
    for row in range(rows[0], rows[1]):
        weight = weights[row] if len(weights) else 1.0
        top, total = 0.0, 0.0
        if outputs > 1:
            top = scores[:, row].max()
            for output in range(outputs):
                total += np.exp(scores[output, row] - top)
        for output in range(outputs):
            if not classifies:
                first, second = scores[0, row] - labels[row], 1.0
            elif outputs == 1:
                chance = 1 / (1 + np.exp(-scores[0, row]))
                first, second = chance - labels[row], chance * (1 - chance)
            else:
                chance = np.exp(scores[output, row] - top) / total
                first, second = chance - (labels[row] == output), chance * (1 - chance)
            out[output, row, 0] = np.int64(np.rint(weight * first * units[0]))
            out[output, row, 1] = np.int64(np.rint(weight * second * units[1]))


@njit(**_LOOP)
def add_derivatives(codes: Any, sizes: Any, pairs: Any, nodes: Any, places: Any, out: Any) -> None:
    """Add each row's derivatives to the histogram of its node. Each column has `sizes` slots.

    `out` is by node, then first derivatives, second ones and rows, and then by slot. `places` says
    where in it each node is, or is `len(out)`. Rows are taken node by node, so that one histogram
    stays in the cache.
    """
    # Evenly spaced columns spare a look-up for each cell. A power of two would crowd the cache.
    width, stride = len(sizes), sizes.max() | 4
    sums = np.zeros((width, stride, 2), np.int64)
    order = np.zeros(min(len(codes), _RUN) + _AHEAD, np.uint32)
    for first in range(0, len(codes), _RUN):
        ends = _group_by_place(nodes[first : first + _RUN], first, places, len(out), order)
        for place in range(len(out)):
            start = ends[place - 1] if place else 0
            for k in range(start, ends[place]):
                later = np.int64(order[np.uint64(k + _AHEAD)])
                prefetch(codes, later * width)
                prefetch(codes, later * width + width - 1)
                prefetch(pairs, 2 * later)
                row = order[np.uint64(k)]
                cells, slope, counted = (
                    codes[row],
                    pairs[row, 0],
                    (pairs[row, 1] << _COUNT_BITS) + 1,
                )
                for column in range(width):
                    _add_pair(sums, column * stride + cells[column], slope, counted)
            if ends[place] > start:
                _move_sums(sums, sizes, out[place])


@njit(**_LOOP)
def _group_by_place(nodes: Any, first: int, places: Any, count: int, order: Any) -> Any:
    """List the rows, numbered from `first`, in `order` by place. Return where each place ends."""
    wanted, found = np.empty(len(nodes), np.uint32), np.uint64(0)
    for row in range(len(nodes)):  # without a branch, which would often be mispredicted
        wanted[found] = row
        found += np.uint64(places[nodes[row]] < count)
    ends = np.zeros(count + 1, np.uint32)
    for row in wanted[:found]:
        ends[places[nodes[row]] + 1] += 1
    ends = np.cumsum(ends)
    for row in wanted[:found]:
        place = places[nodes[row]]
        order[ends[place]] = first + row
        ends[place] += 1
    return ends.astype(np.int64)


@njit(**_LOOP)
def _move_sums(sums: Any, sizes: Any, histogram: Any) -> None:
    """Add packed sums, which are by column and bin, to a node's histogram, and clear them."""
    start = 0
    for column in range(len(sizes)):
        packed, stop = sums[column], start + sizes[column]
        slopes, curvatures = histogram[0, start:stop], histogram[1, start:stop]
        counts = histogram[2, start:stop]
        for slot in range(sizes[column]):
            slopes[slot] += packed[slot, 0]
            curvatures[slot] += packed[slot, 1] >> _COUNT_BITS
            counts[slot] += packed[slot, 1] & _RUN
            packed[slot, 0] = packed[slot, 1] = 0
        start = stop


@njit(**_LOOP)
def descend(by_column: Any, first: int, columns: Any, onward: Any, nodes: Any) -> None:
    """Move each row one level down. `onward` is by node and bin; a leaf leads to itself."""
    for row in range(len(nodes)):
        node = nodes[row]
        nodes[row] = onward[node, by_column[columns[node], np.uint64(first + row)]]


@njit(**_LOOP)
def add_by_node(pairs: Any, nodes: Any, out: Any) -> None:
    for row in range(len(nodes)):
        _add_pair(out, np.int64(nodes[row]), pairs[row, 0], pairs[row, 1])


@njit(**_LOOP)
def add_leaves(nodes: Any, values: Any, scores: Any) -> None:
    for row in range(len(nodes)):
        scores[row] += values[nodes[row]]


@njit(**_LOOP)
def best_splits(
    histograms: Any, starts: Any, counts: Any, categorical: Any, handicaps: Any, rule: Any
) -> Any:
    """Choose each node's split in the clear, as `boosting.splitting` also does in secret.

    A node gets two numbers. The first is 0 for no split, or else 1 + twice the slot at which to
    cut + whether the rest is then on the left. The second is the side that has fewer rows.
    """
    min_leaf, min_count, support, ridge, penalty, smoothing, least_gain = rule
    ridge += penalty
    found = np.zeros((len(histograms), 2), np.int64)
    for node in range(len(histograms)):
        slopes, curvatures, rows = histograms[node, 0], histograms[node, 1], histograms[node, 2]
        slope, total = slopes[: counts[0] + 1].sum(), rows[: counts[0] + 1].sum()
        curvature = curvatures[: counts[0] + 1].sum() + 2 * ridge
        best = (least_gain + penalty / (curvature - penalty)) * float(slope) ** 2
        for column in range(len(starts) if total >= 2 * min_leaf else 0):
            order = np.arange(starts[column], starts[column] + counts[column])
            gap = order[-1] + 1
            rest_slope, rest_curvature, rest = slopes[gap], curvatures[gap], rows[gap]
            if categorical[column]:
                for slot in order[rows[order] < support]:
                    rest_slope += slopes[slot]
                    rest_curvature += curvatures[slot]
                    rest += rows[slot]
                order = order[rows[order] >= support]
                keys = slopes[order] / (curvatures[order] + smoothing)
                order = order[np.argsort(keys, kind="mergesort")]
            free = rest >= min_count
            placed = total if free else total - rest
            for side in range(1 + free):
                left_slope, left_curvature = side * rest_slope, side * rest_curvature + ridge
                left = side * rest
                for slot in order:
                    left_slope += slopes[slot]
                    left_curvature += curvatures[slot]
                    left += rows[slot]
                    if left < min_leaf or placed - left < min_leaf:
                        continue
                    lean = (left_slope * curvature - slope * left_curvature) * handicaps[slot, side]
                    spread = left_curvature * (curvature - left_curvature)
                    if lean * lean > best * spread:
                        best = lean * lean / spread
                        found[node, 0] = 1 + 2 * slot + side
                        found[node, 1] = 2 * left > placed
    return found


@njit(**_LOOP)
def predict(values: Any, forest: Any, out: Any) -> None:
    """Add the leaves that each row reaches. A missing cell sends shares of it down each branch."""
    roots, outputs, columns, thresholds, children, routes, tables, fanouts, shares, leaves = forest
    pending, parts = np.empty(len(columns), np.int64), np.empty(len(columns))
    for first in range(0, len(values), 256):
        for tree in range(len(roots)):
            for row in range(first, min(first + 256, len(values))):
                node, part, waiting = roots[tree], 1.0, 0
                while True:
                    value = values[row, max(columns[node], 0)]
                    if columns[node] < 0:
                        for k in range(leaves.shape[1]):
                            out[row, outputs[tree] + k] += part * leaves[node, k]
                    elif value != value:
                        for child in range(children[node], children[node] + fanouts[node]):
                            if shares[child] > 0:
                                pending[waiting], parts[waiting] = child, part * shares[child]
                                waiting += 1
                    elif tables[node] >= 0:
                        node = children[node] + routes[tables[node] + int(value)]
                        continue
                    else:
                        node = children[node] + np.int64(value > thresholds[node])
                        continue
                    if not waiting:
                        break
                    waiting -= 1
                    node, part = pending[waiting], parts[waiting]
