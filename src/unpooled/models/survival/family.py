"""The Cox model as a family."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, cast

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import Local, Metrics, Validation
from unpooled.models.linear.design import Design
from unpooled.models.linear.family import ITERATIVE, VALIDATED
from unpooled.models.linear.likelihood import TableLikelihood
from unpooled.models.linear.messages import few_events
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.task import Fit, Task
from unpooled.models.model import Model
from unpooled.models.regression.family import BY_NEWTON, NewtonFamily
from unpooled.models.regression.solver import NewtonSolver
from unpooled.models.survival.likelihood import LocalPartialLikelihood
from unpooled.models.survival.openings import COX_OPENINGS
from unpooled.models.survival.options import CoxStudy
from unpooled.models.survival.partial_likelihood import PartialLoss
from unpooled.models.survival.risk_sets import rounded_times
from unpooled.models.survival.secure import CoxTraining
from unpooled.models.survival.validation import joint_concordance
from unpooled.mpc.opened import Opening
from unpooled.privacy.releases import Budget, ColumnTotals
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.schema.party_table import PartyTable, among
from unpooled.schema.targets import check_events, label_numbers, own_label, times_in
from unpooled.schema.types import Schema
from unpooled.stats.concordance import concordance
from unpooled.stats.links import LOG
from unpooled.study.base import PARTY
from unpooled.text import counted, listed, quoted


class _CoxSolver(NewtonSolver):
    def likelihood(self, task: Task) -> TableLikelihood:
        return LocalPartialLikelihood(task.rows, task.extras["time"], task.extras["stratum"])

    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        here = ColumnTotals(task.rows.targets.sum(axis=1))
        total = await masked_sum(party.opening, "events", lambda: here, "the number of events")
        if (events := round(total[0])) < party.study.min_count:
            raise InputError(few_events(party.study))
        return msgspec.structs.replace(await super().train(party, task, budget), events=events)


_SOLVER = _CoxSolver()


class Cox(NewtonFamily):
    name, estimator_type, Options, link = "cox", "survival", CoxStudy, LOG
    what = "Cox proportional hazards regression"
    takes = ITERATIVE | VALIDATED | BY_NEWTON | {"solver", "alpha", "positive"}
    solvers = MappingProxyType({"newton": _SOLVER})

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        return Objective(PartialLoss(), 1, study.alpha, "absorbed")

    def program(self, study: LinearStudy, settings: Settings) -> CoxTraining:
        options = cast(CoxStudy, study)
        merges = not options.has_local_risk_sets
        judges = merges and bool(options.strata) and study.checks_disclosure
        return CoxTraining(
            settings=settings,
            merges=merges,
            has_strata=bool(options.strata) or not merges,
            judges_strata=judges,
        )

    async def validate(
        self, party: Party[LinearStudy], design: Design, predictor: LinearPredictor
    ) -> Validation | None:
        held, weights = design.held_out, predictor.weights
        assert held is not None
        times, events = design.held_extras["time"], held.targets[0]
        return await joint_concordance(party, held.scores(weights)[0], times, events)

    def look_locally(self, design: Design, weights: Floats) -> Local | None:
        if (held := design.held_out) is None or not len(held):
            return None
        truth, alone = np.column_stack([design.held_extras["time"], held.targets[0]]), None
        if design.task.rows.targets.any():
            found, steps = _SOLVER.newton_alone(design.task)
            scores = held.scores(found[np.newaxis]).T
            alone = self.measure(scores, truth, design.schema) if steps.converged else None
        return Local(
            len(held), True, self.measure(held.scores(weights).T, truth, design.schema), alone, None
        )

    def measure(self, scores: Floats, truth: Floats, schema: Schema) -> Metrics:
        return {"concordance": concordance(scores[:, 0], *truth.T)}

    def truth(self, party_table: PartyTable, schema: Schema, study: LinearStudy) -> Floats:
        times = rounded_times(times_in(party_table.column(str(study.duration))))
        return np.column_stack([times, super().truth(party_table, schema, study)])

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> LinearStudy:
        study = cast(CoxStudy, super().make_study(given, trained))
        if study.label is not None or not (study.time and study.event):
            raise InputError(
                "--model cox takes --time COLUMN and --event COLUMN, with no --label, and only the "
                'right side of a --formula, as in "age + arm".'
            )
        return msgspec.structs.replace(study, label=study.event)

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        study = cast(CoxStudy, study)
        if study.kernel != "linear":
            yield "--model cox is linear. Leave out --kernel."
        if not (study.privacy.uses_engine or study.has_local_risk_sets):
            yield (
                "One baseline hazard for all parties needs their event times merged, which only "
                "secure computation does in secret. Leave out --privacy, or pass --strata party."
            )
        for name in study.absorbed_terms:
            yield (
                f"{quoted(name)} is constant within --strata, so it has no coefficient. Take it "
                f"out of one. For an effect of x that differs with it, write x:{name} or "
                f"x + x:{name}."
            )
        if among(study.features, study.time or ""):
            yield f"{quoted(study.time or '')} is the time, so take it out of the terms."
        yield from super().conflicts(study)

    def alone(self, study: LinearStudy) -> LinearStudy:
        study = cast(CoxStudy, super().alone(study))
        strata = study.strata if study.has_local_risk_sets else (*study.strata, PARTY)
        return msgspec.structs.replace(study, strata=strata)

    def lacks(self, flag: str, study: LinearStudy) -> str:
        return "a party sorts all its rows by time, in its own memory"

    def check_rows(self, party_table: PartyTable, study: LinearStudy) -> None:
        study = cast(CoxStudy, study)
        assert study.time is not None and party_table.label is not None
        if study.has_local_risk_sets and not party_table.named_party:
            raise InputError(
                f'{party_table.table.source} has a column "party", so --strata party is unclear. '
                "Rename the column."
            )
        if not party_table.n_rows:
            return
        times_in(party_table.column(study.time))
        events = label_numbers(party_table.label, own_label(study), study, lambda text: None)
        check_events(party_table.label, events)

    def releases(self, study: LinearStudy) -> list[str]:
        if study.privacy.uses_engine:
            said = "Secret shares of each row's time and stratum."
        else:
            said = "In a masked sum: the number of events. No time leaves."
        pairs = (
            "For --holdout: the held-out rows' times and events likewise, or counts of their pairs."
        )
        return [*super().releases(study), said, *[pairs] * bool(study.holdout)]

    def openings(self, study: LinearStudy) -> list[Opening]:
        return [*super().openings(study), *COX_OPENINGS]

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        yield from super().hidden_or_rounded(model)
        study = cast(CoxStudy, model.study)
        if model.evidence.rare and study.strata and not study.has_local_risk_sets:
            yield (
                "A stratum in which a party meets only a few rows of the others hides the terms "
                "that one party alone holds. Merge such a stratum with another."
            )

    def details(self, model: Model) -> Iterator[str]:
        strata = cast(CoxStudy, model.study).strata
        baseline = f"was stratified by {listed(strata)}" if strata else "was shared by all parties"
        about = "about " * ("events" in model.training.rounded)
        yield (
            f"There were {about}{counted(model.training.events or 0, 'event')}. Ties were handled "
            f"by Efron's method, and the baseline hazard {baseline}."
        )
        yield from super().details(model)


COX = Cox()
