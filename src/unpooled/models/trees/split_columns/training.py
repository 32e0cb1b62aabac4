"""The secure job that grows trees on split columns. The label's holder leads it."""

import numpy as np

from unpooled.models.trees.boosting.learner import Boosted
from unpooled.models.trees.c45.learner import learn_tree
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.split_columns.boosting import MatchedRows, boost_matched_rows
from unpooled.models.trees.split_columns.c45 import MatchedRowsGrower
from unpooled.models.trees.split_columns.forest import Columns
from unpooled.models.trees.split_columns.table import BinTable, joined_digits
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.protocols.decisions.within_job import WithinJob
from unpooled.protocols.link import run_alone


class GrowTrees(Program, frozen=True, kw_only=True):
    """Gives the trees in the bins' numbers. One tree of probabilities has no start."""

    study: TreeStudy
    columns: Columns
    gaps: list[bool]
    class_weights: list[float] | None

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        party, bins = WithinJob(engine, self.study), self.columns.bins
        (labels,) = (own["labels"].T for own in inputs if "labels" in own)
        table = BinTable(joined_digits(inputs, bins, self.columns.owners), bins)
        rows = MatchedRows(table, labels, self.gaps)
        if self.study.fits("trees"):
            weights = None if self.class_weights is None else np.array(self.class_weights)
            return Findings.public(run_alone(boost_matched_rows(party, rows, weights)))
        tree = run_alone(learn_tree(party, MatchedRowsGrower(party, rows), bins, table.rows))
        return Findings.public(Boosted([], 1.0, [tree], max(len(party.history), 1), None))
