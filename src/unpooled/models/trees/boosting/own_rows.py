"""Boosting where each party holds whole rows, and adds up its own.

Under `basic` only the smaller child of a split is added up, and the first party gets the other by
subtraction.
"""

from collections.abc import Coroutine, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Flags, Floats
from unpooled.arrays.threads import shared
from unpooled.models.expression import Tree
from unpooled.models.trees.binning import Bins, kernels, transposed
from unpooled.models.trees.boosting.grower import ABOUT, Branching, Grower, OpenNode, batches
from unpooled.models.trees.boosting.leaves import LeafSums
from unpooled.models.trees.boosting.splitting import Split, best_splits
from unpooled.models.trees.boosting.start import Start, residuals_of
from unpooled.models.trees.examples import Census, Examples
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.predictor import add_leaves
from unpooled.protocols.checkpoint import checkpointed
from unpooled.protocols.decisions.joint import BITS, in_secret, is_checked
from unpooled.protocols.masked_sum import gather_integers
from unpooled.protocols.party import Party
from unpooled.stats.links import LOGIT

Integers = NDArray[np.int64]

_MOST_SLOTS = 2**18  # in one masked sum
_STANDS_OUT = 2  # times the size of a party's gradient that is `min_count`-th largest
_ROWS_FOR_A_LIMIT = 4  # times `min_count`; with fewer, that gradient is no large one


class _Descent(NamedTuple):
    """How the rows of one tree move down past its latest splits."""

    output: int
    columns: NDArray[np.uint16]  # the column that each node splits
    onward: NDArray[np.uint16]  # the next node, by node and bin; a leaf leads to itself


class OwnRowsGrower(Grower):
    def __init__(
        self,
        party: Party[TreeStudy],
        bins: Bins,
        census: Census,
        start: Start,
        alpha: float,
        examples: Examples,
        held_out: Examples | None,
    ) -> None:
        super().__init__(party, bins, census.gaps, start, alpha)
        self._examples, self._held_out = examples, held_out
        self._scores = _start_scores(examples, start)
        self._held_out_scores = _start_scores(held_out, start) if held_out else np.empty(0)
        self._codes = bins.coded(examples)
        self._by_column = transposed(examples, self._codes, np.arange(len(bins.counts)))
        self._pairs = examples.storage.array((*self._scores.shape, 2), np.int64)
        self._places = examples.storage.array(self._scores.shape, np.uint16)  # each row's node
        self._curvature_bits = _curvature_bits(census.rows)
        self._units = 2.0 ** -np.array([BITS, self._curvature_bits])  # of the two derivatives
        self._cuts_off = party.study.regresses and is_checked(party)
        self._totals: list[Integers] = []  # at the first party, of the last depth's open nodes
        self._descents: list[_Descent] = []  # the splits that the rows have yet to pass

    async def resumable(self, growing: Coroutine[Any, Any, list[Tree]]) -> tuple[list[Tree], bool]:
        trees, recalled = await checkpointed(self._party, list[Tree], growing)
        if recalled:
            self.add(trees)
        if held := self._held_out:
            add_leaves(trees, held.values, self._held_out_scores.T, held.storage)
        return trees, recalled

    def add(self, trees: Sequence[Tree]) -> None:
        add_leaves(trees, self._examples.values, self._scores.T, self._examples.storage)

    def held_out_loss(self) -> Floats:
        examples = self._held_out
        assert examples is not None
        sums = np.array([0.0, 0.0, len(examples.labels)])
        for chunk in examples.storage.chunks(len(examples.labels), 4 * len(self._scores)):
            scores, labels = self._held_out_scores[:, chunk].T, examples.labels[chunk]
            if self._party.study.classifies:
                losses = -LOGIT.log_inverse(scores)[range(len(labels)), labels.astype(np.intp)]
            else:
                losses = ((scores[:, 0] - labels) / self._start.unit) ** 2
                losses = losses.clip(max=1.0) if self._cuts_off else losses
            weights = np.ones(len(labels)) if examples.weights is None else examples.weights[chunk]
            sums[:2] += losses @ weights, weights.sum()
        return sums

    def residuals(self) -> Floats:
        sums = np.zeros(3)
        for residuals, weights in residuals_of(self._examples, self._scores[0]):
            cut_off = (residuals / self._start.unit).clip(-1, 1)
            sums += weights @ cut_off, weights.sum(), len(weights)
        return sums

    def _begin(self) -> None:
        def begin(rows: slice) -> None:
            self._derive(rows)
            self._places[:, rows] = 0

        self._over_rows(begin)
        if self._cuts_off:
            self._cut_off(self._own_limit())

    def _derive(self, rows: slice) -> None:
        examples, classifies = self._examples, self._party.study.classifies
        units = np.array([2.0**BITS / self._start.unit, 2.0**self._curvature_bits])
        weights = np.zeros(0) if examples.weights is None else examples.weights
        span = rows.start, rows.stop
        kernels().derivatives(
            self._scores, examples.labels, weights, classifies, units, span, self._pairs
        )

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

    def _bin_sums(self, open_nodes: list[OpenNode]) -> tuple[Floats, Floats]:
        bins, slots, sums = (
            self._bins,
            self._bins.slots,
            self._histograms(open_nodes).swapaxes(0, 1),
        )
        upto = sums.cumsum(axis=2)
        upto -= (upto - sums)[..., slots.starts[slots.owners]]
        units = np.append(self._units, 1.0)[:, np.newaxis]
        reach = np.add.reduceat(np.abs(sums[0]), slots.starts, axis=1).max(axis=1)
        bounds = np.array([reach, upto[1, :, bins.counts[0]]]) * units[:2]
        return np.where(bins.ordered, upto, sums) * units[..., np.newaxis], bounds

    async def _choose(self, open_nodes: list[OpenNode]) -> list[Split | None]:
        """Under `basic`, have the first party choose from masked sums of the histograms.

        Past the roots, the nodes come in pairs, of which the first has fewer rows.
        """
        if in_secret(self._party):
            return await super()._choose(open_nodes)
        party, totals, splits, paired = self._party, [], [], open_nodes[0].parent >= 0
        for batch in batches(open_nodes[:: 1 + paired], _MOST_SLOTS // self._bins.width):
            add_up = partial(self._histograms, batch)
            total = await gather_integers(party.next_round(), "histograms", add_up, ABOUT)
            if total is None:
                continue
            sums = [total.reshape(len(batch), 3, -1)]
            if paired:
                sums.append(np.array([self._totals[node.parent] for node in batch]))
                sums[1] -= sums[0]
            found = [
                best_splits(side, self._bins, self._rule, self._penalty, self._curvature_bits)
                for side in sums
            ]
            splits += [split for pair in zip(*found, strict=True) for split in pair]
            totals += [side for pair in zip(*sums, strict=True) for side in pair]
        self._totals = totals
        return await party.latest.announce("splits", list[Split | None], splits, "the splits")

    def _descend(self, branchings: list[Branching]) -> None:
        outputs = dict.fromkeys(branching.node.output for branching in branchings)
        self._descents = [
            _descent([own for own in branchings if own.node.output == output], self._bins)
            for output in outputs
        ]

    def _histograms(self, open_nodes: list[OpenNode]) -> Integers:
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

    def _leaf_sums(self, leaves: Flags) -> LeafSums:
        if self._cuts_off:  # the leaves are safe with the joint limit alone, which biases them less
            self._over_rows(self._derive)
            self._cut_off(np.inf)

        def add(rows: slice) -> Integers:
            sums = np.zeros((*leaves.shape, 2), np.int64)
            for output, by_node in enumerate(sums):
                kernels().add_by_node(
                    self._pairs[output, rows], self._places[output, rows], by_node
                )
            return sums

        derivatives = (self._added(add)[leaves] * self._units).T
        if not is_checked(self._party):
            return LeafSums(derivatives)
        return LeafSums(derivatives, *self._variances(leaves.shape[1])[:, leaves])

    def _add_leaves(self, leaves: Flags, values: Floats) -> None:
        def move(rows: slice) -> None:
            for output, by_node in enumerate(values):
                places, scores = self._places[output, rows], self._scores[output, rows]
                kernels().add_leaves(places, by_node, scores)

        self._over_rows(move)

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


def _start_scores(examples: Examples, start: Start) -> Floats:
    scores = examples.storage.array((len(start.scores), len(examples.labels)))
    for chunk in examples.storage.chunks(*scores.shape[::-1]):
        scores[:, chunk] = np.array(start.scores)[:, np.newaxis]
    return scores


def _descent(branchings: list[Branching], bins: Bins) -> _Descent:
    nodes = np.arange(branchings[-1].first_child + 2, dtype=np.uint16)
    columns, onward = np.zeros_like(nodes), nodes[:, np.newaxis].repeat(bins.counts.max() + 1, 1)
    for node, column, sides, first_child in branchings:
        onward[node.number, : len(sides)], columns[node.number] = first_child + sides, column
    return _Descent(branchings[0].node.output, columns, onward)


def _curvature_bits(rows: int) -> int:
    """Return how many bits a curvature keeps after the point.

    The kernel adds up curvatures in 45 bits, and a weight is 1 on average.
    """
    return min(22, 44 - rows.bit_length())
