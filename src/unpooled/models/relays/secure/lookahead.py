"""Several steps of an online learner in the messages of one.

A row's score depends on which of the rows before it made an update. So each row is tested under
every outcome of those rows, all in one batch of comparisons. The tests form a tree, and exactly one
path through it agrees with all of its own tests. Nobody learns which.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.mpc.arithmetic import all_of
from unpooled.mpc.secret import Secret, concatenate

# By the number of edges that a score can cross. One more row would double or triple the work.
ROWS_AT_ONCE = {1: 6, 2: 4}
_DIRECTIONS = (0, 1, -1)  # no update, one for a score that is too low, and one for too high


class _Tree(NamedTuple):
    rows: Indices  # the row that each node tests
    earlier: Floats  # node, row: the directions that lead to the node, and 0 from its own row on
    paths: Floats  # path, row: the direction taken
    nodes: Indices  # row, path: the node that the path passes
    branches: Indices  # row, path: the place of its direction there in `_DIRECTIONS`


def directions(scores: Secret, effects: Secret, edges: Secret) -> Secret:
    """Return the direction of each row's update, by output and row: 0, 1 or -1.

    `scores` are those before any of these updates, by output and row. `effects[k, j, i]` is what an
    update by row i adds to the score of row j. The direction is 1 if the score is under `edges[0]`,
    and -1 if its negative is under any `edges[1]`.
    """
    tree, sides = _tree(scores.shape[1], len(edges)), np.array(_DIRECTIONS[1 : 1 + len(edges)])
    possible = scores[:, tree.rows] + (effects[:, tree.rows] * tree.earlier).sum(axis=-1)
    crossed = possible[np.newaxis] * sides.reshape(-1, 1, 1) < edges[..., tree.rows]
    outcomes = concatenate([1 - crossed.sum(axis=0)[np.newaxis], crossed])
    is_taken = all_of(outcomes[tree.branches, :, tree.nodes])
    return is_taken.T @ tree.paths


@cache
def _tree(rows: int, edges: int) -> _Tree:
    def histories(length: int) -> list[tuple[int, ...]]:
        return list(itertools.product(range(edges + 1), repeat=length))

    nodes, paths = [node for row in range(rows) for node in histories(row)], histories(rows)
    places, signs = {node: place for place, node in enumerate(nodes)}, np.array(_DIRECTIONS, float)
    return _Tree(
        rows=np.array([len(node) for node in nodes]),
        earlier=signs[[node + (0,) * (rows - len(node)) for node in nodes]],
        paths=signs[paths],
        nodes=np.array([[places[path[:row]] for path in paths] for row in range(rows)]),
        branches=np.array(paths).T,
    )
