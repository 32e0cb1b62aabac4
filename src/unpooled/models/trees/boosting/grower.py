"""Growing the trees of one round, a depth at a time.

Who sends what: for each node that may be split, the sums of gradients, curvatures and rows in each
bin; at the end, those of each leaf. A subclass holds the rows, and adds them up.

Who learns what, and what is assumed: see `decisions.joint`.
"""

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.models.expression import Node, Tree
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.boosting.leaves import LeafSums, newton_steps
from unpooled.models.trees.boosting.splitting import BestSplits, Rule, Split, split_inputs
from unpooled.models.trees.boosting.start import Start
from unpooled.models.trees.openings import TREE_SHAPES
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.joint import BITS, is_checked, jointly
from unpooled.protocols.decisions.within_job import shown_to_all
from unpooled.protocols.party import Party
from unpooled.stats.numbers import Numbers

ABOUT = "histograms of gradients at the trees' nodes"
_MOST_CANDIDATES = 2**17  # in one secure step
_LONGEST_STEP = 2.0  # in log-odds; a Newton step overshoots far where a class is rare


class OpenNode(NamedTuple):
    """A node that may yet be split."""

    output: int
    number: int  # its place among the tree's nodes
    parent: int = -1  # its place among the open nodes of the depth before


class Branching(NamedTuple):
    """How a node's rows move down to its two children."""

    node: OpenNode
    column: int
    sides: Indices  # of each bin, and then of the missing cells
    first_child: int


class Grower(ABC):
    """Grows trees for some rows, and keeps those rows' scores."""

    def __init__(
        self, party: Party[TreeStudy], bins: Bins, gaps: list[bool], start: Start, alpha: float
    ) -> None:
        self._party, self._bins, self._start = party, bins, start
        # The penalty counts in the weights' unit, which a helper is not to know. So it is a term.
        self._penalty, self._rule = alpha * start.weight_of_a_row, Rule.of(party.study)
        penalty = Input(np.array([self._penalty * party.leads]), BITS)
        self._penalty_term = {"penalty": penalty} if alpha else {}
        self._step = BestSplits(
            counts=bins.counts.tolist(),
            categorical=bins.categorical.tolist(),
            gaps=gaps,
            rule=self._rule,
            least_gain=self._rule.two_rows_gain(party.study) if is_checked(party) else 0.0,
        )

    @abstractmethod
    async def resumable(self, growing: Coroutine[Any, Any, list[Tree]]) -> tuple[list[Tree], bool]:
        """Return a round's trees, and whether they were finished before a restart."""

    @abstractmethod
    def add(self, trees: Sequence[Tree]) -> None:
        """Add to the scores some rounds that this grower has not just grown."""

    @abstractmethod
    def held_out_loss(self) -> Numbers:
        """Return the loss on the rows that are held out, their weight, and their number."""

    @abstractmethod
    def residuals(self) -> Numbers:
        """Return the weighted sum of the residuals as they are cut off, the weight and the rows."""

    async def grow(self, depth: int) -> list[Tree]:
        """Grow a tree for each output, and add it to the scores."""
        self._begin()
        trees = [[Node()] for _ in self._start.scores]
        open_nodes = [OpenNode(output, 0) for output in range(len(trees))]
        for _ in range(depth):
            if not (open_nodes := self._branch(trees, open_nodes, await self._choose(open_nodes))):
                break
        return await self._leaves(trees)

    @abstractmethod
    def _begin(self) -> None:
        """Work out the rows' derivatives, and put every row at the roots."""

    @abstractmethod
    def _bin_sums(self, open_nodes: list[OpenNode]) -> tuple[Numbers, Numbers]:
        """Return the `slots` and the `bounds` that `BestSplits` takes."""

    @abstractmethod
    def _descend(self, branchings: list[Branching]) -> None: ...

    @abstractmethod
    def _leaf_sums(self, leaves: Flags) -> LeafSums:
        """Add up the rows of the nodes that are flagged, by tree and node."""

    @abstractmethod
    def _add_leaves(self, leaves: Flags, values: Floats) -> None:
        """Add to each row's scores the value of its node in each tree."""

    async def _choose(self, open_nodes: list[OpenNode]) -> list[Split | None]:
        if not self._step.size:
            return [None] * len(open_nodes)
        party, kind, splits = self._party, list[Split | None], []
        for batch in batches(open_nodes, _MOST_CANDIDATES // self._step.size):
            terms, behind = split_inputs(*self._bin_sums(batch), self._bins)
            terms |= self._penalty_term
            splits += await jointly(party, self._step, terms, kind, ABOUT, behind)
        return shown_to_all(party, TREE_SHAPES, splits, kind)

    def _branch(
        self, trees: list[list[Node]], open_nodes: list[OpenNode], splits: list[Split | None]
    ) -> list[OpenNode]:
        bins, later, branchings = self._bins, [], []
        for place, (node, split) in enumerate(zip(open_nodes, splits, strict=True)):
            if split is None:
                continue
            tree, column = trees[node.output], int(bins.slots.owners[split.slot])
            first, cut, sides = len(tree), bins.slots.places[split.slot], _sides_of(split, bins)
            is_cut = not bins.categorical[column] and cut < bins.counts[column] - 1
            tree[node.number] = Node(
                share=tree[node.number].share,
                column=column,
                threshold=float(bins.thresholds[column][cut]) if is_cut else None,
                routes=tuple(sides[:-1].tolist()) if bins.categorical[column] else (),
                children=(first, first + 1),
            )
            tree += [Node(share=float(side == sides[-1])) for side in (0, 1)]
            branchings.append(Branching(node, column, sides, first))
            later += [
                OpenNode(node.output, first + (split.smaller ^ side), place) for side in (0, 1)
            ]
        self._descend(branchings)
        return later

    async def _leaves(self, trees: list[list[Node]]) -> list[Tree]:
        study, leaves = self._party.study, np.zeros((len(trees), max(map(len, trees))), bool)
        for is_leaf, tree in zip(leaves, trees, strict=True):
            is_leaf[: len(tree)] = [node.column is None for node in tree]
        steps = await newton_steps(self._party, self._leaf_sums(leaves), self._penalty_term)
        reach, values = _LONGEST_STEP if study.classifies else np.inf, np.zeros(leaves.shape)
        values[leaves] = (steps * self._start.unit * study.learning_rate).clip(-reach, reach)
        self._add_leaves(leaves, values)
        return list(map(_finished, trees, values.tolist()))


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


def _sides_of(split: Split, bins: Bins) -> Indices:
    """Return the side of each bin of the split's column, and then of its missing cells."""
    count, cut = bins.counts[bins.slots.owners[split.slot]], bins.slots.places[split.slot]
    sides = np.ones(count + 1, np.intp)
    sides[np.flatnonzero(split.levels_left) if split.levels_left else slice(cut + 1)] = 0
    sides[-1] = not split.rest_left
    return sides


def batches(open_nodes: list[OpenNode], size: int) -> list[list[OpenNode]]:
    size = max(size, 1)
    return [open_nodes[start : start + size] for start in range(0, len(open_nodes), size)]
