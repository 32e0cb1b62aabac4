"""The scores that finished trees give to rows whose columns are split.

Who sends what: each party hands in the digits of its bins, and the label's holder the leaves.

Who learns what: the roles see the trees' shapes, with bins' numbers in place of thresholds.

Assumes: as for `protocols.secure`.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.models.expression import RAREST, Node, Tree
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.split_columns.table import BinTable, joined_digits, routing
from unpooled.mpc import floating
from unpooled.mpc.arithmetic import nearest
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings
from unpooled.mpc.job import Inputs, Program, program_from
from unpooled.mpc.secret import FRACTION_BITS, Operand, Secret, concatenate
from unpooled.mpc.shares import Input
from unpooled.wire.codec import encode

_CELLS_AT_ONCE = 2**22  # of the table; larger ones would go to disk
_LEAST_POWER = -32  # of two; a smaller probability is 0
_LOG_BITS = 14  # to which logarithms are rounded, so that rows in one leaf get one score


class Columns(msgspec.Struct, frozen=True):
    """What the roles know of the columns."""

    counts: list[int]  # of each one's bins
    categorical: list[bool]
    owners: list[int]  # by their places among the parties

    @property
    def bins(self) -> Bins:
        """Bins whose thresholds lie between the bins' own numbers."""
        return Bins(
            [np.arange(0.5, count - 1) for count in self.counts], np.array(self.categorical)
        )


def rebinned(tree: Tree, old: Bins, new: Bins) -> Tree:
    """Replace each threshold by the one that has its place among other bins."""

    def moved(node: Node) -> Node:
        if node.column is None or node.threshold is None:
            return node
        place = np.searchsorted(old.thresholds[node.column], node.threshold)
        return msgspec.structs.replace(node, threshold=float(new.thresholds[node.column][place]))

    return tuple(map(moved, tree))


def shape_of(tree: Tree) -> Tree:
    """Return a tree without the values of its leaves."""
    return tuple(msgspec.structs.replace(node, value=()) for node in tree)


def leaves_of(trees: Sequence[Tree]) -> Floats:
    """Return the values of all leaves, one tree after another."""
    return np.array([node.value for tree in trees for node in tree if node.column is None])


def forest_sums(table: BinTable, trees: Sequence[Tree], leaves: Secret, outputs: int) -> Secret:
    """Add up the `leaves` that each row reaches, by output and row. Trees take outputs in turn."""
    leaves, first = leaves.as_factor(leaves.bits), 0
    sums: list[Operand] = [np.zeros((1, table.rows))] * outputs
    for number, tree in enumerate(trees):
        places = first + np.cumsum([node.column is None for node in tree]) - 1

        def value(place: int, tree: Tree = tree, places: Floats = places) -> Secret:
            if (node := tree[place]).column is None:
                return leaves[int(places[place]), :, np.newaxis]
            *others, last = map(value, node.children)
            routes = table.routes(node.column, _routing(node, tree, table.bins)[:-1])
            changes = (routes[k].times(other - last) for k, other in enumerate(others))
            return reduce(operator.add, changes, last).rounded(leaves.bits)

        sums[number % outputs], first = value(0) + sums[number % outputs], int(places[-1]) + 1
    return concatenate(sums)


def _routing(node: Node, tree: Tree, bins: Bins) -> Floats:
    assert node.column is not None
    threshold = np.inf if node.threshold is None else node.threshold
    branches = node.routes or np.arange(bins.counts[node.column]) > threshold
    return routing(np.array(branches), [tree[child].share for child in node.children])


class WithForest(Program, frozen=True, kw_only=True):
    """Adds the trees' scores to the last columns of an input, and runs another program."""

    name: str
    settings: bytes
    target: str  # the input's name
    columns: Columns
    trees: list[Tree]
    outputs: int  # of boosted trees; 0 for one tree of probabilities
    factor: float  # by which such a tree's scores are multiplied

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        (holder,) = (party for party in inputs if "leaves" in party)
        digits = joined_digits(inputs, self.columns.bins, self.columns.owners)
        step = max(_CELLS_AT_ONCE // self.columns.bins.width, 1)
        blocks = (digits[start : start + step] for start in range(0, len(digits), step))
        scores = concatenate([self._scores(block, holder["leaves"]) for block in blocks], 1).T
        padding = np.zeros((len(scores), holder[self.target].shape[1] - scores.shape[1]))
        holder[self.target] += concatenate([padding, scores], axis=1)
        return program_from(self.name, self.settings).compute(engine, inputs)

    def _scores(self, digits: Secret, leaves: Secret) -> Secret:
        table = BinTable(digits, self.columns.bins)
        if self.outputs:
            return forest_sums(table, self.trees, leaves, self.outputs)
        chances = forest_sums(table, self.trees, leaves[:, 1:], 1)
        chances = concatenate([1 - chances.sum(axis=0)[np.newaxis], chances])
        is_zero = chances < 2.0**_LEAST_POWER
        logs = floating.log(chances + is_zero, _LEAST_POWER, 0) + is_zero * math.log(RAREST)
        scores = logs[1:] - logs[:1] if len(logs) == 2 else logs
        return nearest(scores.rounded().scaled(_LOG_BITS)).scaled(-_LOG_BITS) * self.factor


class ForestPart(NamedTuple):
    """One party's inputs to the trees' scores of some rows. It is a `SecretPart`."""

    columns: Columns
    trees: list[Tree]  # in the bins' numbers; only the label's holder has the leaves' values
    outputs: int
    digits: Mapping[str, Input]
    is_holder: bool

    @property
    def size(self) -> float:
        if not self.outputs:
            return -2 * math.log(RAREST)
        return sum(np.abs(leaves_of([tree])).max(initial=0.0) for tree in self.trees)

    def added(
        self, program: Program, inputs: Mapping[str, Input], name: str, factor: float
    ) -> tuple[Program, dict[str, Input]]:
        inputs = {**inputs, **self.digits}
        if self.is_holder and self.outputs:
            inputs["leaves"] = Input(leaves_of(self.trees) * factor, inputs[name].bits)
        elif self.is_holder:
            inputs["leaves"] = Input(leaves_of(self.trees), FRACTION_BITS)
        whole = WithForest(
            name=type(program).__name__,
            settings=encode(program),
            target=name,
            columns=self.columns,
            trees=list(map(shape_of, self.trees)),
            outputs=self.outputs,
            factor=1.0 if self.outputs else factor,
        )
        return whole, inputs
