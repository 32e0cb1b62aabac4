"""The trial of a linear model, or of Cox's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from unpooled.arrays import Flags
from unpooled.arrays.rows import Rows
from unpooled.audit.agreement import from_agreement
from unpooled.audit.attempt import Guess
from unpooled.audit.differences import from_differences, from_own_replay
from unpooled.audit.final_model import from_lone_labels, from_lone_row
from unpooled.audit.hessian_pairs import from_hessian_pairs
from unpooled.audit.holdout import from_holdout
from unpooled.audit.knowledge import Knowledge
from unpooled.audit.lone_columns import from_lone_columns
from unpooled.audit.marking import Truth, readable
from unpooled.audit.membership import membership_scores
from unpooled.audit.rare_levels import from_rare_levels
from unpooled.audit.rounded_moments import from_rounded_moments
from unpooled.audit.trial import FEWEST_TESTED, Recovery, Trial
from unpooled.audit.view import View
from unpooled.audit.whole_table import from_whole_table
from unpooled.errors import PrivacyError
from unpooled.evaluation.metrics import auc
from unpooled.listener import Listener
from unpooled.models.linear.design import Design, PooledStatistics
from unpooled.models.linear.family import LinearFamily
from unpooled.models.linear.fit import prepare
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.models.model import Model
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.runs.protocol import begin, finish, take_part
from unpooled.runs.result import Result
from unpooled.schema.folds import held_out
from unpooled.schema.party_table import PartyTable
from unpooled.schema.scaling import apply_kernel
from unpooled.stats.moments import Moments

_WIDEST_MEMBERSHIP = 2500
_NO_ROW_LOSS = "the audit has no recovery for a partial likelihood"

_RECOVERIES = (
    Recovery("differences", "Differences", from_differences),
    Recovery("lone_columns", "Lone columns", from_lone_columns, 5e10),
    Recovery("rare_levels", "Rare levels", from_rare_levels, 6e10),
    Recovery("whole_table", "Whole table", from_whole_table, 1.2e11),
    Recovery("hessian_pairs", "Hessian pairs", from_hessian_pairs, 3e10),
    Recovery("agreement", "Agreement's sums", from_agreement, unit="cell"),
    Recovery("holdout", "Holdout histogram", from_holdout),
    Recovery("lone_labels", "Model: lone labels", from_lone_labels, unit="label", from_result=True),
    Recovery("lone_row", "Model: lone row", from_lone_row, from_result=True),
    Recovery("own_replay", "Model: own replay", from_own_replay, from_result=True),
    Recovery(
        "rounded_moments", "Model: means", from_rounded_moments, unit="cell", from_result=True
    ),
)


class LinearTrial(Trial):
    recoveries = _RECOVERIES
    family: LinearFamily

    def play(self, listener: Listener) -> None:
        study, family = self.simulation.study, self.family

        async def part(party: Party[Any], table: PartyTable) -> tuple[Design, Result | None]:
            if study.privacy.uses_engine:
                result = await take_part(party, table)
                return _design_under(result.model, family, table), result
            design = await prepare(party, family, await begin(party, table))
            try:
                return design, await finish(party, await family.train(party, design))
            except PrivacyError as error:  # what left before the refusal still has to be audited
                listener.warn(str(error))
                return design, None

        played = self.simulation.play(part)
        self.design, self.outcome = played[self.names[0]]
        self._trained = {name: design.task.rows for name, (design, _) in played.items()}
        if self.outcome and (search := self.outcome.model.evidence.search):
            self.design = replace(self.design, task=self.design.task.with_alpha(search.alpha))
        self.schema, self.rows = self.design.schema, self.design.task.total_rows

    def truth_of(self, own: PartyTable, held_out: Flags | None = None) -> Truth:
        return Truth(own, self.schema, self.simulation.study, held_out)

    def readable(self, guess: Guess) -> dict[str, float | str]:
        return readable(guess.row, self.schema)

    def seen_by(self, members: Sequence[str]) -> tuple[View, Knowledge]:
        return self._view(members), self._knowledge(members)

    def lacks(self, recovery: Recovery) -> str:
        return _NO_ROW_LOSS if self.simulation.study.duration and recovery.unit != "cell" else ""

    def membership_auc(self, members: Sequence[str], absent: Mapping[str, Truth]) -> float | None:
        outsiders = [name for name in self.names if name not in members and name in absent]
        if self.simulation.study.duration:
            return None
        view = self._view(members)
        seen = view.streams or view.final
        if not (outsiders and seen) or self.schema.inputs > _WIDEST_MEMBERSHIP:
            return None
        own = self._sampled([self.truths[name] for name in members], len(members))
        objective, results = self.design.task.objective, []
        for name in outsiders:  # party by party, or differences between sites would pass for a leak
            sides, among = [self.truths[name], absent[name]], 3 * len(outsiders)
            tested, present = self._sampled(sides, among), len(sides[0].sample(among))
            scores = np.sum([membership_scores(s, objective, own, tested) for s in seen], axis=0)
            results.append((auc(scores, np.arange(len(tested)) < present), len(tested) - present))
        areas, counts = np.array(results).T
        return float(np.average(areas, weights=counts)) if counts.sum() >= FEWEST_TESTED else None

    def _sampled(self, truths: Sequence[Truth], among: int) -> Rows:
        """A sample of these rows as a learner sees them, but for class weights."""
        features = np.vstack([truth.dense(truth.sample(among)) for truth in truths])
        labels = np.concatenate([truth.labels[truth.sample(among)] for truth in truths])
        rows = self.design.rows_of(features, np.nan_to_num(labels, nan=1.0))
        return Rows(apply_kernel(features, self.schema), rows.targets)

    def _view(self, members: Sequence[str]) -> View:
        links = [self.simulation.network.links[name] for name in members]
        final = cast(LinearPredictor, self.outcome.model.predictor) if self.outcome else None
        rounds = self.outcome.model.training.rounds if self.outcome else 0
        own = [self._trained[name] for name in members]
        solver, weights = (
            self.family.solver(self.design.task.study),
            final.weights if final else None,
        )
        return View(links, self.names, self.design, solver, weights, own, rounds)

    def _knowledge(self, members: Sequence[str]) -> Knowledge:
        own = [self.truths[name] for name in members]
        sample = np.vstack([truth.dense(truth.sample(len(own))) for truth in own])
        filled = np.sum([t.filled for name, t in self.truths.items() if name not in members], 0)
        return Knowledge(
            self.design, sample, lambda k: np.concatenate([t.cells(k) for t in own]), filled
        )


def _design_under(model: Model, family: LinearFamily, table: PartyTable) -> Design:
    """A party's training rows in a secure model's encoding, with the joint figures in that model.

    The class sizes were not opened, so its own stand in for them.
    """
    study, schema, rows = cast(LinearStudy, model.study), model.schema, model.training.rows
    if study.holdout:
        table = table.keep(~held_out(table.n_rows, study.holdout, study.seed))
    own = UnscaledRows.of(AgreedTable(schema, "", table), study, lambda text: None)
    mean, _, scale = schema.scaling()
    columns = Moments(np.full(schema.width, float(rows)), mean, scale**2)
    sizes = own.class_sizes(len(schema.label.classes)).clip(min=1)
    pooled = PooledStatistics(rows, sizes, columns, (schema.label.centre, 1.0))
    design = Design.of(study, schema, own, pooled, family.objective)
    return replace(design, rare=() if schema.fourier else model.evidence.rare)
