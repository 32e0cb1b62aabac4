"""Growing the tree, one depth at a time.

Who sends what: for the nodes that are still growing, the weight of each class in each bin.

Who learns what, and what is assumed: see `decisions.joint`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.listener import Progress
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.c45.splitting import ChooseSplits, Splits
from unpooled.models.trees.openings import TREE_SHAPES
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import UNCUT, Cuts, Groups
from unpooled.protocols.decisions.joint import BITS, in_secret, is_checked, jointly, whole
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.decisions.within_job import shown_to_all
from unpooled.protocols.party import Party
from unpooled.stats.numbers import Numbers

_MOST_SUMS, _MOST_SECRET_SUMS = 2**20, 2**19  # in one step
_MANY_LEVELS = 0.3  # of the rows; the gain of a column with more is left out of the average


@dataclass
class Grown:
    """A node of the tree before it is pruned."""

    parent: int
    depth: int
    share: float  # of its parent's rows
    column: int = -1
    cut: int = 0  # the last bin of a number's first branch
    children: range = range(0)


class OpenNode(NamedTuple):
    """A node that may yet be split."""

    number: int  # its place among the tree's nodes
    ranges: Indices  # the first and last bin of each column that its rows can have


class Grower(ABC):
    """Grows a tree. A subclass holds the rows, and adds them up."""

    def __init__(self, party: Party[TreeStudy], bins: Bins, classes: int) -> None:
        self._party, self._bins, self._classes = party, bins, classes
        self.nodes = [Grown(-1, 0, 1.0)]
        self._weights: list[Numbers] = []  # of each class, for some nodes after another

    @property
    def class_weights(self) -> Numbers:
        """The weight of the rows, by class and node."""
        return np.concatenate(self._weights, 1)

    @abstractmethod
    def _running_sums(self, open_nodes: list[OpenNode]) -> Numbers:
        """Return, by class and node, the weight in all the slots before each slot."""

    def _as_weights(self, sums: Numbers) -> Numbers:
        """Convert differences of `_running_sums` to numbers of rows."""
        return sums

    @abstractmethod
    def _descend(self, first: int, open_nodes: list[OpenNode]) -> None:
        """Move the rows down to the nodes from `first` on, and note each one's class weights.

        A row that lacks the value is shared among the branches.
        """

    async def grow(self, rows: int) -> None:
        party, bins = self._party, self._bins
        many = bins.categorical & (bins.counts - 1 >= _MANY_LEVELS * rows)
        self._averaged = ~many | many.all()
        open_nodes = [OpenNode(0, np.array([0 * bins.counts, bins.counts - 1]))]
        for depth in range(party.study.depth):
            open_nodes, first = (
                [node for node in open_nodes if np.ptp(node.ranges, axis=0).any()],
                len(self.nodes),
            )
            if not open_nodes:
                break
            open_nodes = [
                node for batch in self._batches(open_nodes) for node in await self._split(batch)
            ]
            self._descend(first, open_nodes)
            party.report(Progress(depth + 1))
            if not party.shares_a_terminal:
                party.listener.milestone("depth", depth + 1, None)

    def _batches(self, open_nodes: list[OpenNode]) -> Iterator[list[OpenNode]]:
        most = _MOST_SECRET_SUMS if in_secret(self._party) else _MOST_SUMS
        least = self._bins.width * most / (4 * _MOST_SUMS)  # for this party's own histograms
        sizes = [
            (self._classes + 1) * max(np.ptp(node.ranges, axis=0).sum(), least)
            for node in open_nodes
        ]
        batches = np.cumsum(sizes) // most
        for batch in np.unique(batches):
            yield [open_nodes[k] for k in np.flatnonzero(batches == batch)]

    async def _split(self, open_nodes: list[OpenNode]) -> list[OpenNode]:
        bins, study = self._bins, self._party.study
        low, high = np.array([node.ranges for node in open_nodes]).swapaxes(0, 1)
        places, columns = np.nonzero(low < high)
        first, last = (bins.slots.starts[columns] + end[places, columns] for end in (low, high))
        numeric = ~bins.categorical[columns]
        cells = Segments(last - first + ~numeric)
        upto = self._running_sums(open_nodes)
        slots = first[cells.owners] + cells.places
        since = np.where(numeric[cells.owners], first[cells.owners], slots)
        sums = {
            "nodes": upto[:, :, bins.slots.lengths[0]],
            "known": upto[:, places, last + 1] - upto[:, places, first],
            "cells": upto[:, places[cells.owners], slots + 1]
            - upto[:, places[cells.owners], since],
        }
        if checked := is_checked(self._party):
            sums["missing"] = sums["nodes"][:, places] - sums["known"]
        terms = {name: Input(self._as_weights(values), BITS) for name, values in sums.items()}
        behind = _rows_behind(terms, cells, numeric) if checked else None
        terms |= self._kept_from_helper(columns)
        step = ChooseSplits(
            tests=np.bincount(places).tolist(),
            cells=cells.lengths.tolist(),
            numeric=numeric.tolist(),
            first_slots=first.tolist(),
            min_leaf=max(study.min_leaf, study.min_count * checked),
            min_count=study.min_count,
            exact=not in_secret(self._party),
            checked=checked,
        )
        about = "histograms of the classes at the tree's nodes"
        splits = await jointly(self._party, step, terms, Splits, about, behind)
        splits = shown_to_all(self._party, TREE_SHAPES, splits, Splits)
        self._party.link.observe(self._party.latest.slot("ranges"), (low, high))
        cuts, start, later = iter(splits.cuts), 0, list[OpenNode]()
        for test in splits.tests:
            column, count = int(columns[test]), 2 if numeric[test] else int(cells.lengths[test])
            cut = int(low[places[test], column]) + next(cuts) if numeric[test] else 0
            shares, growing = (
                told[start : start + count] for told in (splits.shares, splits.growing)
            )
            start += count
            if any(shares):
                later += self._branch(open_nodes[places[test]], column, cut, shares, growing)
        return later

    def _branch(
        self, parent: OpenNode, column: int, cut: int, shares: list[Any], growing: list[Any]
    ) -> Iterator[OpenNode]:
        node, first = self.nodes[parent.number], len(self.nodes)
        node.column, node.cut, node.children = column, cut, range(first, first + len(shares))
        self.nodes += [
            Grown(parent.number, node.depth + 1, share / sum(shares)) for share in shares
        ]
        for branch in np.flatnonzero(growing).tolist():
            ranges = parent.ranges.copy()
            if self._bins.categorical[column]:
                ranges[:, column] = branch
            else:
                ranges[1 - branch, column] = cut + branch
            yield OpenNode(first + branch, ranges)

    def _kept_from_helper(self, columns: Indices) -> dict[str, Input]:
        """Turn the rescaled thresholds, and a flag that tells of the rows, into secret inputs."""
        positions, middles = np.zeros((2, self._bins.width))
        for start, cuts in zip(self._bins.slots.starts, self._bins.thresholds, strict=True):
            if self._party.leads and len(cuts):
                at = (cuts - cuts[0]) * (2**22 / (np.ptp(cuts) or 1.0)) + np.arange(len(cuts))
                positions[start : start + len(cuts)] = at
                middles[start : start + len(cuts)] = 2 * at + 0.99 * np.append(np.diff(at), 1.0)
        return {
            "positions": Input(positions, 20),
            "middles": Input(middles, 20),
            "averaged": whole(self._averaged[columns] * self._party.leads),
        }


def _rows_behind(
    terms: dict[str, Input], cells: Segments, numeric: Flags
) -> dict[str, Groups | Cuts]:
    """Say how many of this party's rows are behind each of its sums by class."""
    lefts = terms["cells"].values
    rights = terms["known"].values[:, cells.owners] - lefts
    right_rows = rights.sum(axis=0) * numeric[cells.owners] + UNCUT * ~numeric[cells.owners]
    groups = {name: Groups(values.sum(axis=0)) for name, (values, _) in terms.items()}
    return {**groups, "cells": Cuts(lefts.sum(axis=0), right_rows, rights)}
