"""C4.5 on split columns, in one secure job.

Each node that may be split has a secret weight for each row. Several classes share one element of
the ring, so one product with the table gives all their histograms.
"""

import numpy as np

from unpooled.models.trees.c45.grower import Grower, OpenNode
from unpooled.models.trees.openings import GROWTH
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.split_columns.boosting import MatchedRows
from unpooled.models.trees.split_columns.table import routing
from unpooled.mpc.exit import decide
from unpooled.mpc.lanes import Lanes
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.protocols.decisions.joint import BITS, is_checked
from unpooled.protocols.decisions.within_job import WithinJob


class MatchedRowsGrower(Grower):
    def __init__(self, party: WithinJob[TreeStudy], rows: MatchedRows) -> None:
        table, labels, self._gaps = rows
        super().__init__(party, table.bins, len(labels))
        self._table, self._bits = table, BITS * any(self._gaps)  # of a row's weight
        most = min(Lanes.most(self._bits, table.rows), len(labels))
        self._lanes = Lanes([self._bits] * most, table.rows)
        padded = concatenate([labels, np.zeros((-len(labels) % most, table.rows))])
        by_lane = [padded[lane::most].scaled(-self._bits) for lane in range(most)]
        self._labels = self._lanes.packed(by_lane).as_factor()
        self._members = {0: party.engine.constant(np.ones(table.rows), 0).as_factor()}
        self._sums: dict[int, Secret] = {}  # of each node that was looked at, by slot and class
        self._weights.append(labels.sum(axis=1)[:, np.newaxis])

    async def grow(self, rows: int) -> None:
        """Leave the root whole if it has only a few rows outside its largest class.

        The label's holder could choose those, and the split would close in on them.
        """
        is_nearly_pure = self._weights[0] > rows - self._party.study.min_count
        if not (is_checked(self._party) and decide(GROWTH, is_nearly_pure.sum())):
            await super().grow(rows)

    def _running_sums(self, open_nodes: list[OpenNode]) -> Secret:
        bins, members = (
            self._bins,
            [self._members[n.number].widened(self._bits) for n in open_nodes],
        )
        packed = self._table.sums(members, self._labels).scaled(self._bits)
        up_to = stack(self._lanes.unpacked(packed), axis=1).reshape(-1, len(members), bins.width)
        up_to = up_to[: self._classes]
        self._sums |= {node.number: up_to[:, place].T for place, node in enumerate(open_nodes)}
        earlier = up_to[..., bins.counts[:1]] * bins.slots.owners
        return concatenate([np.zeros((self._classes, len(members), 1)), up_to + earlier], axis=2)

    def _descend(self, first: int, open_nodes: list[OpenNode]) -> None:
        growing, members = {node.number for node in open_nodes}, {}
        for number in dict.fromkeys(node.parent for node in self.nodes[first:]):
            node = self.nodes[number]
            branches = np.arange(self._bins.counts[node.column])
            if not self._bins.categorical[node.column]:
                branches = (branches > node.cut).astype(np.intp)
            # In a column with few gaps, the rows that have one count as absent.
            if_missing = [self.nodes[k].share * self._gaps[node.column] for k in node.children]
            shares = routing(branches, if_missing)
            weights = self._table.routed(self._sums[number], node.column, shares)
            self._weights.append(weights.T)
            for branch, child in enumerate(node.children):
                if child in growing:
                    route = self._table.routes(node.column, shares[branch : branch + 1])[0]
                    members[child] = self._members[number].times(route).as_factor(BITS)
        self._members, self._sums = members, {}
