"""One pass of an online learner over a party's rows, compiled with Numba.

Pegasos (Shalev-Shwartz, Singer, Srebro and Cotter, 2011) is kept in its unscaled form: after t
steps the weights are `sums / (alpha * t)`, where `sums` adds up the rows that broke their margin.
A step then touches only the row's own columns, which suits sparse rows, and the Perceptron is the
same loop with no scaling.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from unpooled.arrays import Floats, Indices
from unpooled.arrays.prefetch import prefetch
from unpooled.arrays.shuffle import ShuffleBlock
from unpooled.models.linear.compiled.row import LOOP, add, dot

PERCEPTRON, HINGE, TUBE, ONE_CLASS = range(4)

# A score this close to its margin counts as meeting it. Exact ties are common in 0/1 data, and
# without this the last bit of a sum would decide them.
_TIE = 1e-10
_ROWS_AHEAD = 12


class Rule(NamedTuple):
    kind: int
    alpha: float
    epsilon: float
    constant: float  # the value of the intercept's column: 1, or 0 for none


@njit(inline="always")
def _direction(rule: Rule, score: float, target: float, offset: float) -> float:
    """Return the multiple of the row that the step adds: 1, -1, or 0 if it keeps its margin."""
    if rule.kind == PERCEPTRON:
        return target if target * score <= 0 else 0.0
    if rule.kind == HINGE:
        return target if target * score < 1 - _TIE else 0.0
    if rule.kind == TUBE:
        error = target - score
        return float(np.sign(error)) if abs(error) > rule.epsilon + _TIE * abs(score) else 0.0
    return 1.0 if score + offset < -_TIE * abs(offset) else 0.0


@njit(cache=True, **LOOP)
def run_pass(
    table: Any,
    order: Indices,
    targets: Floats,
    sample_weights: Floats,
    rule: Rule,
    steps: int,
    state: tuple[Floats, Floats, Floats],
) -> float:
    """Update one output of the model in place, and give the sum of its tangents' heights.

    `state` is the sums; the same rows times the steps before them, for averaging; and room for the
    multiple of each row that went in, in the order of the visits. The second is empty if it is not
    wanted, and `sample_weights` if all rows weigh the same. The last of the sums is the
    intercept's; in the one-class rule it is the offset itself, which takes plain gradient steps.
    """
    sums, late, factors = state
    tally = 0.0
    for position in range(len(order)):
        later = order[min(position + _ROWS_AHEAD, len(order) - 1)]
        prefetch(targets, later)
        row, done = order[position], steps + position
        score = dot(table, row, sums, later) + rule.constant * sums[-1]
        if rule.kind != PERCEPTRON:
            score *= 1 / (rule.alpha * max(done, 1))
        factor = _direction(rule, score, targets[row], sums[-1])
        if rule.kind == ONE_CLASS:
            sums[-1] += (factor - rule.alpha) / (rule.alpha * (done + 1))
        if factor != 0:
            if len(sample_weights):
                factor *= sample_weights[row]
            add(table, row, factor, sums)
            sums[-1] += factor * rule.constant
            if len(late):
                add(table, row, factor * done, late)
                late[-1] += factor * done * rule.constant
            tally += factor * targets[row] - rule.epsilon * abs(factor)
        factors[position] = factor
    return tally


@njit(cache=True, nogil=True)
def shuffled(block: ShuffleBlock, seed: np.uint64) -> Indices:
    """Shuffle a block's rows by Fisher-Yates on SplitMix64, several times as fast as NumPy."""
    order, row, left = np.empty(block.size, np.intp), block.start, block.run
    for filled in range(block.size):
        seed += np.uint64(0x9E3779B97F4A7C15)
        bits = (seed ^ seed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        place = (bits >> np.uint64(32)) * np.uint64(filled + 1) >> np.uint64(32)
        order[filled] = order[place]
        order[place] = row
        row, left = row + 1, left - 1
        if not left:
            row, left = row + block.stride - block.run, block.run
    return order
