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
from unpooled.protocols.decisions.joint import BITS, in_secret, joint_ratios, jointly
from unpooled.protocols.masked_sum import gather_integers
from unpooled.protocols.party import Party

Integers = NDArray[np.int64]

ABOUT = "histograms of gradients at the trees' nodes"
_MOST_SLOTS, _MOST_CANDIDATES = 2**18, 2**17  # in one masked sum, and in one secure job
_LONGEST_STEP = 2.0  # in log-odds; a Newton step overshoots far where a class is rare


class Bud(NamedTuple):
    """A node that may yet be split."""

    output: int
    node: int
    parent: int = -1  # its place among the buds of the depth before


@dataclass
class _Sapling:
    nodes: list[Node] = field(default_factory=lambda: [Node()])
    turns: dict[int, NDArray[Any]] = field(default_factory=dict)  # of each split, for each bin


class Grower:
    def __init__(
        self, party: Party[TreeStudy], own: Examples, bins: Bins, census: Census, outputs: int
    ) -> None:
        self._party, self._own, self._bins, self._rule = party, own, bins, Rule.of(party.study)
        self._codes, count = bins.coded(own), len(own.labels)
        self._turned = transposed(own, self._codes, np.arange(len(bins.counts)))
        self._pairs = own.storage.array((outputs, count, 2), np.int64)
        self._places = own.storage.array((outputs, count), np.uint16)  # the node of each row
        self._curvature_bits = curvature_bits(census.rows)
        self._step = BestSplits(
            counts=bins.counts.tolist(),
            categorical=bins.categorical.tolist(),
            gaps=census.gaps,
            rule=self._rule,
        )
        self._totals: list[Integers] = []  # at the first party, of the last depth's buds

    async def grow(self, scores: Floats, unit: float) -> list[Tree]:
        """A tree for each output, which is added to `scores`. `unit` is the labels' size."""
        study, own = self._party.study, self._own
        units = np.array([2.0**BITS / unit, 2.0**self._curvature_bits])
        weights = np.zeros(0) if own.weights is None else own.weights
        for_rows = partial(
            kernels().derivatives, scores, own.labels, weights, study.classifies, units
        )

        def start(rows: slice) -> None:
            for_rows((rows.start, rows.stop), self._pairs)
            self._places[:, rows] = 0

        self._over_rows(start)
        saplings = [_Sapling() for _ in scores]
        buds = [Bud(output, 0) for output in range(len(scores))]
        for _ in range(study.depth):
            choose = self._choose_in_secret if in_secret(self._party) else self._choose_in_clear
            if not (buds := self._branch(saplings, buds, await choose(buds))):
                break
        return await self._leaves(saplings, scores, unit)

    async def _choose_in_secret(self, buds: list[Bud]) -> list[Split | None]:
        if not self._step.size:
            return [None] * len(buds)
        splits: list[Split | None] = []
        for batch in _batches(buds, _MOST_CANDIDATES // self._step.size):
            own = split_inputs(self._histograms(batch), self._bins, self._curvature_bits)
            splits += await jointly(self._party, self._step, own, list[Split | None], ABOUT)
        return splits

    async def _choose_in_clear(self, buds: list[Bud]) -> list[Split | None]:
        """Past the roots, the buds come in pairs, of which the first has fewer rows."""
        party, totals, splits, paired = self._party, [], [], buds[0].parent >= 0
        for batch in _batches(buds[:: 1 + paired], _MOST_SLOTS // self._bins.width):
            own = partial(self._histograms, batch)
            total = await gather_integers(party.next_round(), "histograms", own, ABOUT)
            if total is None:
                continue
            sums = [total.reshape(len(batch), 3, -1)]
            if paired:
                sums.append(np.array([self._totals[bud.parent] for bud in batch]))
                sums[1] -= sums[0]
            found = [best_splits(own, self._bins, self._rule, self._curvature_bits) for own in sums]
            splits += [split for pair in zip(*found, strict=True) for split in pair]
            totals += [own for pair in zip(*sums, strict=True) for own in pair]
        self._totals = totals
        return await party.latest.announce("splits", list[Split | None], splits, "the splits")

    def _branch(
        self, saplings: list[_Sapling], buds: list[Bud], splits: list[Split | None]
    ) -> list[Bud]:
        bins, later = self._bins, []
        for place, (bud, split) in enumerate(zip(buds, splits, strict=True)):
            if split is None:
                continue
            sapling, column = saplings[bud.output], int(bins.slots.owners[split.slot])
            first, cut, turns = (
                len(sapling.nodes),
                bins.slots.places[split.slot],
                turns_of(split, bins),
            )
            is_cut = not bins.categorical[column] and cut < bins.counts[column] - 1
            sapling.nodes[bud.node] = Node(
                share=sapling.nodes[bud.node].share,
                column=column,
                threshold=float(bins.thresholds[column][cut]) if is_cut else None,
                routes=tuple(turns[:-1].tolist()) if bins.categorical[column] else (),
                children=(first, first + 1),
            )
            sapling.nodes += [Node(share=float(side == turns[-1])) for side in (0, 1)]
            sapling.turns[bud.node] = first + turns
            later += [Bud(bud.output, first + (split.smaller ^ side), place) for side in (0, 1)]
        for sapling, places in zip(saplings, self._places, strict=True):
            if sapling.turns:
                self._descend(sapling, places)
        return later

    def _descend(self, sapling: _Sapling, places: NDArray[np.uint16]) -> None:
        count = len(sapling.nodes)
        onward = np.tile(np.arange(count, dtype=np.uint16)[:, None], self._bins.counts.max() + 1)
        columns = np.zeros(count, np.uint16)
        for node, turns in sapling.turns.items():
            onward[node, : len(turns)], columns[node] = turns, sapling.nodes[node].column or 0
        descend = kernels().descend
        self._over_rows(lambda own: descend(self._turned, own.start, columns, onward, places[own]))
        sapling.turns = {}

    def _histograms(self, buds: list[Bud]) -> Integers:
        """By bud, then gradients, curvatures and rows, and then by slot."""
        starts, owners = self._bins.slots.starts.astype(np.uint32), [bud.output for bud in buds]
        groups = []
        for output in dict.fromkeys(owners):
            nodes = [bud.node for bud in buds if bud.output == output]
            places = np.full(2 << self._party.study.depth, len(nodes), np.uint16)
            places[nodes] = range(len(nodes))
            groups.append(
                (output, places, slice(first := owners.index(output), first + len(nodes)))
            )

        def add(rows: slice) -> Integers:
            sums = np.zeros((len(buds), 3, self._bins.width), np.int64)
            for output, places, own in groups:
                pairs, nodes = self._pairs[output, rows], self._places[output, rows]
                kernels().add_derivatives(
                    self._codes[rows], starts, pairs, nodes, places, sums[own]
                )
            return sums

        return self._added(add)

    async def _leaves(self, saplings: list[_Sapling], scores: Floats, unit: float) -> list[Tree]:
        party, most = self._party, max(len(sapling.nodes) for sapling in saplings)

        def add(rows: slice) -> Integers:
            sums = np.zeros((len(saplings), most, 2), np.int64)
            for output, own in enumerate(sums):
                kernels().add_by_node(self._pairs[output, rows], self._places[output, rows], own)
            return sums

        leaves = np.zeros((len(saplings), most), bool)
        for own, sapling in zip(leaves, saplings, strict=True):
            own[: len(sapling.nodes)] = [node.column is None for node in sapling.nodes]
        slopes, curvatures = self._added(add)[leaves].T
        below = curvatures * 2.0**-self._curvature_bits + RIDGE * party.leads
        steps = await joint_ratios(party, slopes * -(2.0**-BITS), below, "gradients in each leaf")
        reach = _LONGEST_STEP if party.study.classifies else np.inf
        values = np.zeros(leaves.shape)
        values[leaves] = (steps * unit * party.study.learning_rate).clip(-reach, reach)

        def move(rows: slice) -> None:
            for output, own in enumerate(values):
                kernels().add_leaves(self._places[output, rows], own, scores[output, rows])

        self._over_rows(move)
        pairs = zip(saplings, values.tolist(), strict=True)
        return [_finished(sapling.nodes, own) for sapling, own in pairs]

    def _over_rows(self, work: Any) -> None:
        for _ in self._parts(work, 8 * len(self._pairs)):
            pass

    def _added(self, work: Any) -> Integers:
        parts = self._parts(work, len(self._bins.counts))
        if (total := next(parts, None)) is None:
            total = work(slice(0, 0))
        for part in parts:
            total += part
        return np.asarray(total)

    def _parts(self, work: Any, cost: int) -> Iterator[Any]:
        """What `work` gives for each slice of the rows. `cost` is in cells for a row."""
        width = len(self._bins.counts) // 8 + 4 * len(self._pairs)
        for piece in self._own.storage.pieces(len(self._codes), width):
            count, first = piece.stop - piece.start, piece.start

            def part(start: int, stop: int, first: int = first) -> Any:
                return work(slice(first + start, first + stop))

            yield from shared(part, count, count * cost)


def _finished(nodes: list[Node], values: list[float]) -> Tree:
    """With the leaves' values, and the nodes in the order of their parents."""
    order, tree = [0], []
    for place in order:
        if (node := nodes[place]).children:
            tree.append(msgspec.structs.replace(node, children=(len(order), len(order) + 1)))
            order += node.children
        else:
            tree.append(msgspec.structs.replace(node, value=(values[place],)))
    return tuple(tree)


def curvature_bits(rows: int) -> int:
    """After the point. The kernel adds up curvatures in 45 bits, and a weight is 1 on average."""
    return min(22, 44 - rows.bit_length())


def turns_of(split: Split, bins: Bins) -> NDArray[np.intp]:
    """The side of each bin of the split's column, and then of its missing cells."""
    count, cut = bins.counts[bins.slots.owners[split.slot]], bins.slots.places[split.slot]
    return np.asarray(1 - np.append(split.levels_left or np.arange(count) <= cut, split.rest_left))


def _batches(buds: list[Bud], size: int) -> list[list[Bud]]:
    return [buds[start : start + max(size, 1)] for start in range(0, len(buds), max(size, 1))]
