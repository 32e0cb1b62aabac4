"""Growing the tree, one depth at a time.

Who sends what: for the nodes that are still growing, each party's weight of each class in each bin.

Who learns what, and what is assumed: see `decisions.joint`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.storage import rows_in_chunk
from unpooled.listener import Progress
from unpooled.models.trees.binning import Bins, kernels
from unpooled.models.trees.c45.splitting import ChooseSplits, Splits
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Cuts, Groups
from unpooled.protocols.decisions.joint import BITS, in_secret, is_checked, jointly, whole
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.party import Party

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


class _OpenNode(NamedTuple):
    """A node that may yet be split."""

    number: int  # its place among the tree's nodes
    ranges: Indices  # the first and last bin of each column that its rows can have


class _Fragments(NamedTuple):
    """Where a chunk's rows are. One that lacked a value on its way is at several nodes."""

    rows: NDArray[np.int32]
    nodes: NDArray[np.int32]
    weights: NDArray[np.int32]  # in units of 2**-BITS


class Grower:
    def __init__(
        self, party: Party[TreeStudy], examples: Examples, bins: Bins, classes: int
    ) -> None:
        self._party, self._examples, self._bins, self._classes = party, examples, bins, classes
        self._codes, self.nodes = bins.coded(examples), [Grown(-1, 0, 1.0)]
        self._weights: list[Floats] = []  # of each class here, for the nodes of each depth
        count, step = len(examples.labels), rows_in_chunk(len(bins.counts))
        self._chunks = [
            _Fragments(rows, np.zeros_like(rows), np.full_like(rows, 2**BITS))
            for start in range(0, count, step)
            for rows in [np.arange(start, min(start + step, count), dtype=np.int32)]
        ]

    @property
    def class_weights(self) -> Floats:
        """The weight of this party's rows, by class and node."""
        return np.hstack(self._weights) * 2.0**-BITS

    async def grow(self, rows: int) -> None:
        party, bins = self._party, self._bins
        many = bins.categorical & (bins.counts - 1 >= _MANY_LEVELS * rows)
        self._averaged = ~many | many.all()
        open_nodes = [_OpenNode(0, np.array([0 * bins.counts, bins.counts - 1]))]
        self._count(0)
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
            self._descend()
            self._count(first)
            party.report(Progress(depth + 1))
            if not party.shares_a_terminal:
                party.listener.milestone("depth", depth + 1, None)

    def _batches(self, open_nodes: list[_OpenNode]) -> Iterator[list[_OpenNode]]:
        most = _MOST_SECRET_SUMS if in_secret(self._party) else _MOST_SUMS
        least = self._bins.width * most / (4 * _MOST_SUMS)  # for this party's own histograms
        sizes = [
            (self._classes + 1) * max(np.ptp(node.ranges, axis=0).sum(), least)
            for node in open_nodes
        ]
        batches = np.cumsum(sizes) // most
        for batch in np.unique(batches):
            yield [open_nodes[k] for k in np.flatnonzero(batches == batch)]

    async def _split(self, open_nodes: list[_OpenNode]) -> list[_OpenNode]:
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
        terms = {name: Input(values * 2.0**-BITS, BITS) for name, values in sums.items()}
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
        self._party.link.observe(self._party.latest.slot("ranges"), (low, high))
        cuts, start, later = iter(splits.cuts), 0, list[_OpenNode]()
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
        self, parent: _OpenNode, column: int, cut: int, shares: list[Any], growing: list[Any]
    ) -> Iterator[_OpenNode]:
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
            yield _OpenNode(first + branch, ranges)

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

    def _running_sums(self, open_nodes: list[_OpenNode]) -> NDArray[np.int64]:
        """Return, by class and node, the weight in all the slots before each slot."""
        places = np.full(len(self.nodes), -1, np.int32)
        places[[node.number for node in open_nodes]] = range(len(open_nodes))
        sums = np.zeros((self._classes, len(open_nodes), 1 + self._bins.width), np.int64)
        starts, labels = 1 + self._bins.slots.starts, self._examples.labels
        for rows, nodes, weights in self._chunks:
            kernels().add_class_weights(
                self._codes, starts, rows, places[nodes], weights, labels, sums
            )
            self._examples.storage.release()
        return sums.cumsum(axis=2)  # only differences are used, so it may wrap round

    def _descend(self) -> None:
        """Move the rows one level down. A row that lacks the value is shared among the branches."""
        facts = [(n.column, n.cut, n.children.start, len(n.children)) for n in self.nodes]
        columns, cuts, firsts, counts = np.array(facts).T
        shares = np.array([node.share for node in self.nodes])
        for place, (rows, nodes, weights) in enumerate(self._chunks):
            rows, nodes, weights = (part[columns[nodes] >= 0] for part in (rows, nodes, weights))
            column = columns[nodes]
            codes = self._codes[rows, column]
            missing = codes == self._bins.counts[column]
            branch = np.where(self._bins.categorical[column], codes, codes > cuts[nodes])
            copies = Segments(np.where(missing, counts[nodes], 1))
            of = copies.owners
            onward = firsts[nodes][of] + np.where(missing[of], copies.places, branch[of])
            parts = np.rint(weights[of] * np.where(missing[of], shares[onward], 1.0))
            self._chunks[place] = _Fragments(
                *(part[parts > 0].astype(np.int32) for part in (rows[of], onward, parts))
            )
            self._examples.storage.release()

    def _count(self, first: int) -> None:
        weights = np.zeros((self._classes, len(self.nodes) - first), np.int64)
        for rows, nodes, parts in self._chunks:
            labels = self._examples.labels[rows].astype(np.intp)
            np.add.at(weights, (labels, nodes - first), parts.astype(np.int64))
        self._weights.append(weights.astype(np.float64))


def _rows_behind(
    terms: dict[str, Input], cells: Segments, numeric: Flags
) -> dict[str, Groups | Cuts]:
    """Say how many of this party's rows are behind each of its sums by class."""
    lefts = terms["cells"].values
    rights = terms["known"].values[:, cells.owners] - lefts
    right_rows = np.where(numeric[cells.owners], rights.sum(axis=0), np.inf)
    groups = {name: Groups(values.sum(axis=0)) for name, (values, _) in terms.items()}
    return {**groups, "cells": Cuts(lefts.sum(axis=0), right_rows, rights)}
