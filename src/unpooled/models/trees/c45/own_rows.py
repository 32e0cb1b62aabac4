"""C4.5 where each party holds whole rows, and adds up its own."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Floats
from unpooled.arrays.storage import rows_in_chunk
from unpooled.models.trees.binning import Bins, kernels
from unpooled.models.trees.c45.grower import Grower, OpenNode
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.options import TreeStudy
from unpooled.protocols.decisions.joint import BITS
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.party import Party


class _Fragments(NamedTuple):
    """Where a chunk's rows are. One that lacked a value on its way is at several nodes."""

    rows: NDArray[np.int32]
    nodes: NDArray[np.int32]
    weights: NDArray[np.int32]  # in units of 2**-BITS


class OwnRowsGrower(Grower):
    def __init__(
        self, party: Party[TreeStudy], bins: Bins, classes: int, examples: Examples
    ) -> None:
        super().__init__(party, bins, classes)
        self._examples, self._codes = examples, bins.coded(examples)
        count, step = len(examples.labels), rows_in_chunk(len(bins.counts))
        self._chunks = [
            _Fragments(rows, np.zeros_like(rows), np.full_like(rows, 2**BITS))
            for start in range(0, count, step)
            for rows in [np.arange(start, min(start + step, count), dtype=np.int32)]
        ]
        self._count(0)

    def _as_weights(self, sums: NDArray[np.int64]) -> Floats:
        return sums.astype(np.float64) * 2.0**-BITS

    def _running_sums(self, open_nodes: list[OpenNode]) -> NDArray[np.int64]:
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

    def _descend(self, first: int, open_nodes: list[OpenNode]) -> None:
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
        self._count(first)

    def _count(self, first: int) -> None:
        weights = np.zeros((self._classes, len(self.nodes) - first), np.int64)
        for rows, nodes, parts in self._chunks:
            labels = self._examples.labels[rows].astype(np.intp)
            np.add.at(weights, (labels, nodes - first), parts.astype(np.int64))
        self._weights.append(self._as_weights(weights))
