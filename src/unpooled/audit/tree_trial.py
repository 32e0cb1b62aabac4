"""The trial of trees. A row is recovered if the bin of each of its cells is."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.audit.attempt import Guess
from unpooled.audit.histograms import TreeView, from_histograms, from_leaves
from unpooled.audit.marking import Truth
from unpooled.audit.trial import FEWEST_TESTED, Recovery, Trial
from unpooled.evaluation.metrics import auc
from unpooled.listener import Listener
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.fit import fit_trees
from unpooled.models.trees.predictor import TreePredictor
from unpooled.protocols.party import Party
from unpooled.protocols.secure import dismiss_helper
from unpooled.runs.protocol import begin, finish
from unpooled.runs.result import Result
from unpooled.schema.ordinal import columns_of, ordinal
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category
from unpooled.stats.links import LOGIT


class _BinnedTruth(Truth):
    bins: Bins

    @cached_property
    def values(self) -> Floats:
        return ordinal(self.table, self.schema, lambda text: None)

    @cached_property
    def features(self) -> Floats:
        return self.bins.coded(Examples(self.values, self.labels)).astype(np.float64)


class TreeTrial(Trial):
    recoveries = (
        Recovery("histograms", "Linked histograms", from_histograms),
        Recovery("leaves", "Model: leaves", from_leaves, from_result=True),
    )
    precision = "to the bin of every cell"

    def play(self, listener: Listener) -> None:
        async def part(party: Party[Any], table: PartyTable) -> tuple[Result, Bins]:
            fitted, bins = await fit_trees(party, await begin(party, table))
            dismiss_helper(party)
            return await finish(party, fitted), bins

        self.outcome, self._bins = self.simulation.play(part)[self.names[0]]
        self._predictor = cast(TreePredictor, self.outcome.model.predictor)
        self.schema, self.rows = self._predictor.schema, self.outcome.model.training.rows

    def truth_of(self, own: PartyTable, held_out: Flags | None = None) -> Truth:
        truth = _BinnedTruth(own, self.schema, self.simulation.study, held_out)
        truth.bins = self._bins
        return truth

    def readable(self, guess: Guess) -> dict[str, float | str]:
        values: dict[str, float | str] = {}
        places = guess.row.astype(np.intp)
        for column, cuts, at in zip(
            columns_of(self.schema), self._bins.thresholds, places, strict=True
        ):
            if isinstance(column, Category):
                values[column.name] = (*column.levels, OTHER_LEVEL, MISSING_LEVEL)[at]
            else:
                ends = [-np.inf, *cuts, np.inf]
                present = at <= len(cuts)
                values[column.name] = (
                    f"{ends[at]:g} to {ends[at + 1]:g}" if present else MISSING_LEVEL
                )
        return values

    def seen_by(self, members: Sequence[str]) -> tuple[TreeView]:
        links = [self.simulation.network.links[name] for name in members]
        return (TreeView(links, self._bins, self._predictor, self.simulation.study),)

    def membership_auc(self, members: Sequence[str], absent: Mapping[str, Truth]) -> float | None:
        """A model fits the rows that it was trained on better (Yeom and others, 2018)."""
        results = []
        for name in (name for name in self.names if name not in members and name in absent):
            inside, outside = (self._fits(own) for own in (self.truths[name], absent[name]))
            took_part = np.arange(len(inside) + len(outside)) < len(inside)
            results.append((auc(np.append(inside, outside), took_part), len(outside)))
        areas, counts = np.array(results).reshape(-1, 2).T
        return float(np.average(areas, weights=counts)) if counts.sum() >= FEWEST_TESTED else None

    def _fits(self, truth: Truth) -> Floats:
        scores = self._predictor.scores_of(cast(_BinnedTruth, truth).values)
        if not self.schema.label.classes:
            return np.asarray(-np.abs(scores[:, 0] - truth.labels))
        return LOGIT.log_inverse(scores)[range(len(scores)), truth.labels.astype(np.intp)]
