"""Growing the trees of one round, a depth at a time.

Who sends what: for each node that may be split, each party's sums of gradients, curvatures and rows
in each bin; at the end, those of each leaf. Under `basic` only the smaller child of a split is
added up, and the first party gets the other by subtraction.

Who learns what, and what is assumed: see `decisions.joint`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Floats
from unpooled.arrays.threads import shared
from unpooled.models.expression import Node, Tree
from unpooled.models.trees.binning import Bins, kernels, transposed
from unpooled.models.trees.boosting.leaves import ABOUT_LEAVES, coarse_leaves
from unpooled.models.trees.boosting.splitting import (
    RIDGE,
    BestSplits,
    Rule,
    Split,
    best_splits,
    split_inputs,
)
from unpooled.models.trees.examples import Census, Examples
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.ratios import Ratios, joint_ratios
from unpooled.protocols.decisions.joint import BITS, in_secret, is_checked, jointly
from unpooled.protocols.masked_sum import gather_integers
from unpooled.protocols.party import Party

Integers = NDArray[np.int64]

ABOUT = "histograms of gradients at the trees' nodes"
_MOST_SLOTS, _MOST_CANDIDATES = 2**18, 2**17  # in one masked sum, and in one secure job
_STANDS_OUT = 2  # times the size of a party's gradient that is `min_count`-th largest
_ROWS_FOR_A_LIMIT = 4  # times `min_count`; with fewer, that gradient is no large one
_LONGEST_STEP = 2.0  # in log-odds; a Newton step overshoots far where a class is rare


class _OpenNode(NamedTuple):
    """A node that may yet be split."""

    output: int
    number: int  # its place among the tree's nodes
    parent: int = -1  # its place among the open nodes of the depth before


@dataclass
class _GrowingTree:
    nodes: list[Node] = field(default_factory=lambda: [Node()])
    sides: dict[int, NDArray[Any]] = field(default_factory=dict)  # of each split, for each bin


class _Descent(NamedTuple):
    """How the rows of one tree move down past its latest splits."""

    output: int
    columns: NDArray[np.uint16]  # the column that each node splits
    onward: NDArray[np.uint16]  # the next node, by node and bin; a leaf leads to itself


class Grower:
    def __init__(
        self, party: Party[TreeStudy], examples: Examples, bins: Bins, census: Census, outputs: int
    ) -> None:
        self._party, self._examples, self._bins, self._rule = (
            party,
            examples,
            bins,
            Rule.of(party.study),
        )
        self._codes, count = bins.coded(examples), len(examples.labels)
        self._by_column = transposed(examples, self._codes, np.arange(len(bins.counts)))
        self._pairs = examples.storage.array((outputs, count, 2), np.int64)
        self._places = examples.storage.array((outputs, count), np.uint16)  # the node of each row
        self._curvature_bits = curvature_bits(census.rows)
        self._units = 2.0 ** -np.array([BITS, self._curvature_bits])  # of the two derivatives
        self._step = BestSplits(
            counts=bins.counts.tolist(),
            categorical=bins.categorical.tolist(),
            gaps=census.gaps,
            rule=self._rule,
            is_wary=is_checked(party) and party.study.classifies,
        )
        self._totals: list[Integers] = []  # at the first party, of the last depth's open nodes
        self._descents: list[_Descent] = []  # the splits that the rows have yet to pass

    async def grow(self, scores: Floats, unit: float, depth: int) -> list[Tree]:
        """Grow a tree for each output, and add it to `scores`. `unit` is the labels' size.

        Under the disclosure check it is also the limit at which their residuals are cut off.
        """
        study, examples = self._party.study, self._examples
        units = np.array([2.0**BITS / unit, 2.0**self._curvature_bits])
        weights = np.zeros(0) if examples.weights is None else examples.weights
        for_rows = partial(
            kernels().derivatives, scores, examples.labels, weights, study.classifies, units
        )

        def start(rows: slice) -> None:
            for_rows((rows.start, rows.stop), self._pairs)
            self._places[:, rows] = 0

        self._over_rows(start)
        if cuts_off := study.regresses and is_checked(self._party):
            self._cut_off(self._own_limit())
        trees = [_GrowingTree() for _ in scores]
        open_nodes = [_OpenNode(output, 0) for output in range(len(scores))]
        for _ in range(depth):
            choose = self._choose_in_secret if in_secret(self._party) else self._choose_in_clear
            if not (open_nodes := self._branch(trees, open_nodes, await choose(open_nodes))):
                break
        if cuts_off:  # the leaves are safe with the joint limit alone, which biases them less
            self._over_rows(lambda rows: for_rows((rows.start, rows.stop), self._pairs))
            self._cut_off(np.inf)
        return await self._leaves(trees, scores, unit)

    def _own_limit(self) -> float:
        """Return a size of gradient that only a row which stands out at this party exceeds.

        Such a row would draw the splits to itself. Another party can raise the joint limit by
        padding its table, but not this one.
        """
        fewest, largest = self._party.study.min_count, np.zeros(0)
        if len(self._codes) < _ROWS_FOR_A_LIMIT * fewest:
            return np.inf
        for chunk in self._examples.storage.chunks(len(self._codes), 4):
            sizes = np.append(largest, np.abs(self._pairs[0, chunk, 0]))
            largest = np.partition(sizes, -min(fewest, len(sizes)))[-fewest:]
        return _STANDS_OUT * float(largest.min())

    def _cut_off(self, limit: float) -> None:
        """Cut the residuals off at the joint limit, which is their unit, and the gradients here."""
        weights = self._examples.weights
        for chunk in self._examples.storage.chunks(len(self._codes), 4):
            most = np.minimum(2**BITS * (1 if weights is None else weights[chunk]), limit)
            self._pairs[0, chunk, 0] = self._pairs[0, chunk, 0].clip(-most, most)

    async def _choose_in_secret(self, open_nodes: list[_OpenNode]) -> list[Split | None]:
        if not self._step.size:
            return [None] * len(open_nodes)
        splits: list[Split | None] = []
        for batch in _batches(open_nodes, _MOST_CANDIDATES // self._step.size):
            terms, behind = split_inputs(self._histograms(batch), self._bins, self._curvature_bits)
            kind = list[Split | None]
            splits += await jointly(self._party, self._step, terms, kind, ABOUT, behind)
        return splits

    async def _choose_in_clear(self, open_nodes: list[_OpenNode]) -> list[Split | None]:
        """Have the first party choose each node's split from masked sums of the histograms.

        Past the roots, the nodes come in pairs, of which the first has fewer rows.
        """
        party, totals, splits, paired = self._party, [], [], open_nodes[0].parent >= 0
        for batch in _batches(open_nodes[:: 1 + paired], _MOST_SLOTS // self._bins.width):
            add_up = partial(self._histograms, batch)
            total = await gather_integers(party.next_round(), "histograms", add_up, ABOUT)
            if total is None:
                continue
            sums = [total.reshape(len(batch), 3, -1)]
            if paired:
                sums.append(np.array([self._totals[node.parent] for node in batch]))
                sums[1] -= sums[0]
            found = [
                best_splits(side, self._bins, self._rule, self._curvature_bits) for side in sums
            ]
            splits += [split for pair in zip(*found, strict=True) for split in pair]
            totals += [side for pair in zip(*sums, strict=True) for side in pair]
        self._totals = totals
        return await party.latest.announce("splits", list[Split | None], splits, "the splits")

    def _branch(
        self, trees: list[_GrowingTree], open_nodes: list[_OpenNode], splits: list[Split | None]
    ) -> list[_OpenNode]:
        bins, later = self._bins, []
        for place, (node, split) in enumerate(zip(open_nodes, splits, strict=True)):
            if split is None:
                continue
            tree, column = trees[node.output], int(bins.slots.owners[split.slot])
            first, cut, sides = (
                len(tree.nodes),
                bins.slots.places[split.slot],
                sides_of(split, bins),
            )
            is_cut = not bins.categorical[column] and cut < bins.counts[column] - 1
            tree.nodes[node.number] = Node(
                share=tree.nodes[node.number].share,
                column=column,
                threshold=float(bins.thresholds[column][cut]) if is_cut else None,
                routes=tuple(sides[:-1].tolist()) if bins.categorical[column] else (),
                children=(first, first + 1),
            )
            tree.nodes += [Node(share=float(side == sides[-1])) for side in (0, 1)]
            tree.sides[node.number] = first + sides
            later += [
                _OpenNode(node.output, first + (split.smaller ^ side), place) for side in (0, 1)
            ]
        self._descents = [
            _descent(output, tree, bins) for output, tree in enumerate(trees) if tree.sides
        ]
        for tree in trees:
            tree.sides = {}
        return later

    def _histograms(self, open_nodes: list[_OpenNode]) -> Integers:
        """Return this party's sums by node, then gradients, curvatures and rows, then slot."""
        sizes, owners = self._bins.slots.lengths, [node.output for node in open_nodes]
        groups = []
        for output in dict.fromkeys(owners):
            nodes = [node.number for node in open_nodes if node.output == output]
            places = np.full(2 << self._party.study.depth, len(nodes), np.uint16)
            places[nodes] = range(len(nodes))
            groups.append(
                (output, places, slice(first := owners.index(output), first + len(nodes)))
            )

        def add(rows: slice) -> Integers:
            sums = np.zeros((len(open_nodes), 3, self._bins.width), np.int64)
            for output, places, group in groups:
                pairs, nodes = self._pairs[output, rows], self._places[output, rows]
                kernels().add_derivatives(
                    self._codes[rows], sizes, pairs, nodes, places, sums[group]
                )
            return sums

        return self._added(add)

    async def _leaves(self, trees: list[_GrowingTree], scores: Floats, unit: float) -> list[Tree]:
        party, most = self._party, max(len(tree.nodes) for tree in trees)

        def add(rows: slice) -> Integers:
            sums = np.zeros((len(trees), most, 2), np.int64)
            for output, by_node in enumerate(sums):
                kernels().add_by_node(
                    self._pairs[output, rows], self._places[output, rows], by_node
                )
            return sums

        leaves = np.zeros((len(trees), most), bool)
        for is_leaf, tree in zip(leaves, trees, strict=True):
            is_leaf[: len(tree.nodes)] = [node.column is None for node in tree.nodes]
        sums = (self._added(add)[leaves] * self._units).T
        if is_checked(party):
            variances, counts = self._variances(most)[:, leaves]
            steps = await coarse_leaves(party, sums, variances, counts)
        else:
            below = sums[1] + RIDGE * party.leads
            steps = await joint_ratios(party, Ratios(), -sums[0], below, ABOUT_LEAVES)
        reach = _LONGEST_STEP if party.study.classifies else np.inf
        values = np.zeros(leaves.shape)
        values[leaves] = (steps * unit * party.study.learning_rate).clip(-reach, reach)

        def move(rows: slice) -> None:
            for output, by_node in enumerate(values):
                kernels().add_leaves(self._places[output, rows], by_node, scores[output, rows])

        self._over_rows(move)
        pairs = zip(trees, values.tolist(), strict=True)
        return [_finished(tree.nodes, by_node) for tree, by_node in pairs]

    def _variances(self, nodes: int) -> Floats:
        """Return the variance of this party's sum of gradients, and its rows, by tree and node.

        The variance is the sum of their squares, or what a classifier expects if that is more.
        """
        weights, sums = self._examples.weights, np.zeros((3, len(self._pairs), nodes))
        for chunk in self._examples.storage.chunks(len(self._codes), 8):
            for output, places in enumerate(self._places[:, chunk]):
                slopes, curvatures = (self._pairs[output, chunk] * self._units).T
                expected = curvatures * (1 if weights is None else weights[chunk])
                for total, terms in zip(sums, (slopes**2, expected, None), strict=True):
                    total[output] += np.bincount(places, terms, nodes)
        return np.array([np.maximum(sums[0], sums[1] * self._party.study.classifies), sums[2]])

    def _over_rows(self, work: Any) -> None:
        for _ in self._parts(work, 8 * len(self._pairs)):
            pass

    def _added(self, work: Any) -> Integers:
        """Move the rows past the latest splits, and add up what `work` gives for each slice.

        Both are done in one pass, since waking the threads costs as much as moving the rows.
        """
        descents, self._descents = self._descents, []

        def descend_and_work(rows: slice) -> Any:
            for output, columns, onward in descents:
                places = self._places[output, rows]
                kernels().descend(self._by_column, rows.start, columns, onward, places)
            return work(rows)

        parts = self._parts(descend_and_work, len(self._bins.counts))
        if (total := next(parts, None)) is None:
            total = work(slice(0, 0))
        for part in parts:
            total += part
        return np.asarray(total)

    def _parts(self, work: Any, cost: int) -> Iterator[Any]:
        """Yield what `work` gives for each slice of the rows. `cost` is in cells for a row."""
        width = len(self._bins.counts) // 8 + 4 * len(self._pairs)
        for piece in self._examples.storage.pieces(len(self._codes), width):
            count, first = piece.stop - piece.start, piece.start

            def part(start: int, stop: int, first: int = first) -> Any:
                return work(slice(first + start, first + stop))

            yield from shared(part, count, count * cost)


def _descent(output: int, tree: _GrowingTree, bins: Bins) -> _Descent:
    nodes = np.arange(len(tree.nodes), dtype=np.uint16)
    columns, onward = np.zeros_like(nodes), nodes[:, np.newaxis].repeat(bins.counts.max() + 1, 1)
    for node, sides in tree.sides.items():
        onward[node, : len(sides)], columns[node] = sides, tree.nodes[node].column or 0
    return _Descent(output, columns, onward)


def _finished(nodes: list[Node], values: list[float]) -> Tree:
    """Return the tree with its leaves' values, and its nodes in the order of their parents."""
    order, tree = [0], []
    for place in order:
        if (node := nodes[place]).children:
            tree.append(msgspec.structs.replace(node, children=(len(order), len(order) + 1)))
            order += node.children
        else:
            tree.append(msgspec.structs.replace(node, value=(values[place],)))
    return tuple(tree)


def curvature_bits(rows: int) -> int:
    """Return how many bits a curvature keeps after the point.

    The kernel adds up curvatures in 45 bits, and a weight is 1 on average.
    """
    return min(22, 44 - rows.bit_length())


def sides_of(split: Split, bins: Bins) -> NDArray[np.intp]:
    """Return the side of each bin of the split's column, and then of its missing cells."""
    count, cut = bins.counts[bins.slots.owners[split.slot]], bins.slots.places[split.slot]
    sides = np.ones(count + 1, np.intp)
    sides[np.flatnonzero(split.levels_left) if split.levels_left else slice(cut + 1)] = 0
    sides[-1] = not split.rest_left
    return sides


def _batches(open_nodes: list[_OpenNode], size: int) -> list[list[_OpenNode]]:
    size = max(size, 1)
    return [open_nodes[start : start + size] for start in range(0, len(open_nodes), size)]
