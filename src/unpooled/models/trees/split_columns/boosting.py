"""Boosting on split columns, in one secure job.

Each node has a secret 0 or 1 for each row. A row's gradient, curvature and count share one element
of the ring, so one product with the table gives a node's three histograms. Its sibling's follow by
subtraction. The leader holds the label, and keeps each finished round for a later attempt.
"""

from collections import deque
from collections.abc import Coroutine, Sequence
from typing import Any, NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.expression import Tree
from unpooled.models.trees.boosting.grower import Branching, Grower, OpenNode
from unpooled.models.trees.boosting.learner import Boosted, boost
from unpooled.models.trees.boosting.leaves import LeafSums
from unpooled.models.trees.boosting.start import ClassSums, Start, class_start, mean_of
from unpooled.models.trees.openings import TREE_SHAPES
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.split_columns.forest import forest_sums, leaves_of, shape_of
from unpooled.models.trees.split_columns.table import BinTable, routing
from unpooled.mpc.cached import cached_secret
from unpooled.mpc.functions import clip, maximum
from unpooled.mpc.lanes import Lanes
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.protocols.decisions.joint import BITS, is_checked
from unpooled.protocols.decisions.within_job import WithinJob, shown_to_all
from unpooled.schema.folds import folds_of
from unpooled.stats.numbers import logistic, softmax
from unpooled.wire import codec

_CURVATURE_BITS = 24


class MatchedRows(NamedTuple):
    table: BinTable
    labels: Secret  # 0 or 1 by class and row; or one row of numbers, in the residuals' unit
    gaps: list[bool]


async def boost_matched_rows(
    party: WithinJob[TreeStudy], rows: MatchedRows, class_weights: Floats | None
) -> Boosted:
    study, count = party.study, rows.table.rows
    if study.classifies:
        sizes = rows.labels.sum(axis=1)
        start = await class_start(party, ClassSums(sizes, sizes, sizes), count, class_weights)
    else:
        labels, weight = clip(rows.labels, -1, 1)[0], np.array([float(count)])
        total, squares = labels.sum().reshape(1), (labels * labels).sum().reshape(1).rounded()
        moments = concatenate([total, weight, squares, total, weight])
        start = Start([await mean_of(party, moments, moments[1:2])])
    finished = _recalled(party)

    def grower(alpha: float, fold: int | None) -> Grower:
        is_held = folds_of(count, study.cv or 1, study.seed) == fold
        return _MatchedRowsGrower(party, start, alpha, rows, is_held, finished)

    return await boost(party, start, grower)


def _recalled(party: WithinJob[TreeStudy]) -> deque[list[Tree]]:
    """Return the rounds that earlier attempts have finished. Only the leader has their leaves."""
    rounds = [codec.decode(kept, list[Tree]) for kept in party.engine.checkpoints.recall()]
    shapes = [list(map(shape_of, trees)) for trees in rounds]
    shapes = shown_to_all(party, TREE_SHAPES, shapes, list[list[Tree]])
    return deque(rounds if party.leads else shapes)


class _Fit(NamedTuple):
    """How the scores fit each row. The first two are by output, and have no weights."""

    gradients: Secret
    curvatures: Secret
    losses: tuple[Secret, Secret]  # whose product, added up over the first axis, is the loss


class _MatchedRowsGrower(Grower):
    _party: WithinJob[TreeStudy]

    def __init__(
        self,
        party: WithinJob[TreeStudy],
        start: Start,
        alpha: float,
        rows: MatchedRows,
        is_held: Flags,
        finished: deque[list[Tree]],
    ) -> None:
        super().__init__(party, rows.table.bins, rows.gaps, start, alpha)
        self._table, self._labels, self._is_held = rows.table, rows.labels, is_held
        self._finished, self._engine, self._weights = finished, party.engine, None
        self._scores = self._engine.constant(np.outer(start.scores, np.ones(len(is_held))))
        if start.class_weights is not None:
            weights = self._engine.constant(start.class_weights[np.newaxis], BITS)
            self._weights = (weights @ rows.labels).as_factor()
        self._root = self._engine.constant(np.ones(len(is_held)), 0).as_factor()
        self._lanes = Lanes([0, _CURVATURE_BITS, BITS], len(is_held))
        # By output and node: its rows; its packed sums; and its parent and earlier sibling.
        self._members: dict[tuple[int, int], Secret] = {}
        self._sums: dict[tuple[int, int], Secret] = {}
        self._kin: dict[tuple[int, int], tuple[int, int]] = {}

    async def resumable(self, growing: Coroutine[Any, Any, list[Tree]]) -> tuple[list[Tree], bool]:
        if self._finished:
            growing.close()
            self.add(trees := self._finished.popleft())
            return trees, True
        trees = await growing
        if self._party.leads:
            self._engine.checkpoints.keep(codec.encode(trees))
        return trees, False

    def add(self, trees: Sequence[Tree]) -> None:
        count = sum(node.column is None for tree in trees for node in tree)
        leaves = self._engine.constant(
            leaves_of(trees) if self._party.leads else np.zeros((count, 1))
        )
        self._move(forest_sums(self._table, trees, leaves, len(self._scores)))

    def held_out_loss(self) -> Secret:
        first, second = (factor[:, self._is_held] for factor in self._fit.losses)
        weights = self._engine.constant(np.ones(first.shape[1]), 0)
        losses = (first * second).sum(axis=0)
        if self._weights is not None:
            weights = self._weights[0, self._is_held]
            losses = losses * weights
        return concatenate([stack([losses.sum(), weights.sum()]), np.array([len(weights)])])

    def residuals(self) -> Secret:
        return concatenate([-self._fit.gradients.sum(axis=1), np.full(2, self._table.rows)])

    @cached_secret
    def _fit(self) -> _Fit:
        scores, labels = self._scores, self._labels
        if self._party.study.regresses:
            residuals = clip(scores - labels, -1, 1).as_factor(BITS)
            ones = self._engine.constant(np.ones(scores.shape), 0)
            return _Fit(residuals, ones, (residuals, residuals))
        if len(scores) > 1:
            chances, minus_logs = softmax(scores)
        else:
            chances, softplus = (part.unbounded for part in logistic(scores))
            minus_logs = concatenate([softplus, softplus - scores])
        chances = chances.as_factor(BITS)
        return _Fit(chances - labels[-len(scores) :], chances * (1 - chances), (labels, minus_logs))

    def _move(self, steps: Secret) -> None:
        self._scores = (self._scores + steps).unbounded
        vars(self).pop("_fit", None)

    def _weighted(self, values: Secret) -> Secret:
        """Weigh each row by its class. One that is held out goes down the trees with no weight."""
        values = values * ~self._is_held if self._is_held.any() else values
        return values if self._weights is None else values.rounded(BITS) * self._weights

    def _begin(self) -> None:
        self._gradients = self._weighted(self._fit.gradients).as_factor(BITS)
        self._curvatures = self._weighted(self._fit.curvatures).rounded(_CURVATURE_BITS)
        ones = self._engine.constant(np.ones(self._scores.shape) * ~self._is_held, 0)
        self._packed = self._lanes.packed([ones, self._curvatures, self._gradients]).as_factor()
        self._members = {(output, 0): self._root for output in range(len(self._scores))}
        self._sums, self._kin = {}, {}

    def _bin_sums(self, open_nodes: list[OpenNode]) -> tuple[Secret, Secret]:
        keys, slots = [(node.output, node.number) for node in open_nodes], self._bins.slots
        for output in dict.fromkeys(output for output, _ in keys):
            if firsts := [key for key in keys if key[0] == output and key not in self._kin]:
                members = [self._members[key] for key in firsts]
                sums = self._table.sums(members, self._packed[output : output + 1])[0]
                self._sums |= {key: sums[place] for place, key in enumerate(firsts)}
        for output, number in filter(self._kin.__contains__, keys):
            parent, sibling = (self._sums[output, other] for other in self._kin[output, number])
            self._sums[output, number] = parent - sibling
        up_to = stack(self._lanes.unpacked(stack([self._sums[key] for key in keys]))[::-1])
        stands_alone = ~self._bins.ordered & (slots.places > 0)
        lefts = up_to - up_to[..., np.arange(len(slots.owners)) - 1] * stands_alone
        return lefts, up_to[[2, 1], :, self._bins.counts[0]]  # no row's gradient is over 1

    def _descend(self, branchings: list[Branching]) -> None:
        for (output, number, _), column, sides, first in branchings:
            members = self._members.pop((output, number))
            goes_left = self._table.routes(column, routing(sides[:-1], [1 - sides[-1]]))[0]
            left = (members * goes_left).within(0, 1).unbounded.as_factor()
            self._members[output, first] = left
            self._members[output, first + 1] = (members - left).within(0, 1).unbounded
            self._kin[output, first + 1] = number, first

    def _leaf_sums(self, leaves: Flags) -> LeafSums:
        self._leaf_members = [
            stack([self._members.pop((output, int(node))) for node in np.flatnonzero(is_leaf)])
            for output, is_leaf in enumerate(leaves)
        ]

        def by_leaf(values: Secret) -> Secret:
            pairs = enumerate(self._leaf_members)
            return concatenate([(rows @ values[k, :, np.newaxis])[:, 0] for k, rows in pairs])

        rows, curvatures, gradients = self._lanes.unpacked(by_leaf(self._packed))
        if not is_checked(self._party):
            return LeafSums(stack([gradients, curvatures]))
        variances = by_leaf(self._gradients * self._gradients)
        if self._party.study.classifies:
            is_weighted = self._weights is not None
            expected = by_leaf(self._weighted(self._curvatures)) if is_weighted else curvatures
            variances = maximum(variances, expected)
        return LeafSums(stack([gradients, curvatures]), variances, rows)

    def _add_leaves(self, leaves: Flags, values: Floats) -> None:
        steps = [
            self._engine.constant(own[np.newaxis, is_leaf]) @ members
            for own, is_leaf, members in zip(values, leaves, self._leaf_members, strict=True)
        ]
        self._leaf_members = []
        self._move(concatenate(steps))
