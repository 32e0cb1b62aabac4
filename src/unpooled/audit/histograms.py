"""Rows from trees: from the histograms that the first party sees at `basic`, and from the leaves.

A row that is alone in its bin shows its own gradient there, and it has the same gradient in every
column and at every depth of one tree. So such bins can be linked (compare TimberStrike, arXiv
2506.07605). In C4.5 a row shows whole at a node where it is the outsiders' only one of its class.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.audit.attempt import Allowance, Attempt, Guess
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.predictor import TreePredictor
from unpooled.protocols.decisions.joint import BITS
from unpooled.protocols.decisions.segments import Segments
from unpooled.runs.simulation import MemoryLink
from unpooled.study.base import Study

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class TreeView:
    members: Sequence[MemoryLink]
    bins: Bins
    predictor: TreePredictor
    study: Study

    def sums(self, tag: str) -> Iterator[tuple[int, Integers]]:
        """Each round's sum over the outsiders, which only the first party gets."""
        for link in self.members:
            for (number, name), total in link.records.items():
                if name == f"{tag}-sum":
                    yield number, total - sum(own.records[number, tag] for own in self.members)


def from_histograms(view: TreeView, allowance: Allowance) -> Attempt:
    if view.study.privacy.uses_engine:
        return Attempt.none("no histogram was opened")
    if not (tried := len(list(view.sums("sums")))):
        return Attempt.none("only the first party sees the histograms")
    found = _by_gradient(view) if view.predictor.start else _by_class(view)
    first = {guess.row.tobytes(): guess for guess in reversed(list(found))}
    return Attempt(list(first.values()), tried=tried)


def _by_gradient(view: TreeView) -> Iterator[Guess]:
    two = len(view.predictor.schema.label.classes) == 2
    # The depths of one tree come in consecutive rounds, and a round for its leaves follows.
    for _, run in groupby(enumerate(view.sums("histograms")), lambda own: own[1][0] - own[0]):
        rounds, sums = zip(*(own for _, own in run), strict=True)
        histograms = np.concatenate(sums).reshape(-1, 3, view.bins.width)
        for row, gradient in _linked(histograms, view.bins):
            yield Guess(row, float(gradient < 0) if two else np.nan, rounds[0])


def _by_class(view: TreeView) -> Iterator[Guess]:
    bins, classes = view.bins, len(view.predictor.schema.label.classes)
    for number, flat in view.sums("sums"):
        if (ranges := view.members[0].records.get((number, "ranges"))) is None:
            continue
        low, high = ranges
        nodes, columns = np.nonzero(low < high)
        cells = Segments((high - low)[nodes, columns] + bins.categorical[columns])
        ends = np.cumsum([len(low), len(nodes), len(cells.owners)]) * classes
        totals, known, upto = (own.reshape(classes, -1) for own in np.split(flat, ends)[:3])
        for label, node in np.argwhere(totals == 2**BITS).tolist():
            row = low[node].astype(np.float64)
            for test in np.flatnonzero(nodes == node):
                own = np.append(upto[label, cells.owners == test], 1)
                gap = bins.counts[column := columns[test]]
                row[column] = row[column] + np.argmax(own > 0) if known[label, test] else gap
            yield Guess(row, float(label), number)


def _linked(sums: Integers, bins: Bins) -> Iterator[tuple[Any, int]]:
    """The gradients that show in one bin of every column, and never in two of one."""
    nodes, slots = np.nonzero(sums[:, 2] == 1)
    found: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
    for slot, pair in zip(slots.tolist(), sums[nodes, :2, slots].tolist(), strict=True):
        found[pair[0], pair[1]].add(slot)
    for (gradient, _), own in found.items():
        held = np.array(sorted(own))
        if np.array_equal(bins.slots.owners[held], range(len(bins.counts))):
            yield bins.slots.places[held].astype(np.float64), gradient


def from_leaves(view: TreeView, allowance: Allowance) -> Attempt:
    """A leaf holds some rows. If the way to it leaves one bin in each column, that is the row."""
    attempt, bins = Attempt(), view.bins
    for tree in view.predictor.trees:
        boxes = {0: bins.slots.places < bins.counts[bins.slots.owners]}
        for place, node in enumerate(tree):
            box = boxes.pop(place)
            if node.column is None:
                attempt.tried += 1
                if box.sum() == len(bins.counts) and (node.share or view.predictor.start):
                    label = np.nan if view.predictor.start else float(np.argmax(node.value))
                    attempt.guesses.append(Guess(bins.slots.places[box] * 1.0, label, 0))
                continue
            cuts, own = bins.thresholds[node.column], bins.slots.owners == node.column
            upper = np.append(cuts, np.inf) > (np.inf if node.threshold is None else node.threshold)
            for branch, child in enumerate(node.children):
                boxes[child] = box.copy()
                takes = np.array(node.routes or upper) == branch
                boxes[child][own] &= np.append(takes, False)
    return attempt
