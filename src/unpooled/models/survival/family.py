"""The Cox model as a family."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, cast

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import Local, Metrics, Validation
from unpooled.models.family import FittedModel
from unpooled.models.linear.design import Design
from unpooled.models.linear.family import ITERATIVE, VALIDATED
from unpooled.models.linear.hypotheses import hazard_test_name
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.model import Model
from unpooled.models.regression.family import BY_NEWTON, NewtonFamily
from unpooled.models.survival import timed
from unpooled.models.survival.openings import COX_OPENINGS, CURVE_POINTS, CURVE_TIMES
from unpooled.models.survival.options import CoxStudy
from unpooled.models.survival.partial_likelihood import PartialLoss
from unpooled.models.survival.points import times_left_out
from unpooled.models.survival.risk_sets import rounded_times
from unpooled.models.survival.secure import CoxTraining
from unpooled.models.survival.solver import CoxSolver
from unpooled.models.survival.validation import joint_concordance
from unpooled.mpc.opened import Opening
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.party_table import PartyTable, among
from unpooled.schema.targets import times_in
from unpooled.schema.types import Schema
from unpooled.stats.concordance import concordance
from unpooled.stats.links import LOG
from unpooled.stats.terms import term_columns
from unpooled.study.base import PARTY, Study
from unpooled.text import counted, listed, quoted

_ONE_BASELINE = (
    "--times opens the one baseline that all rows share, so it takes --privacy mpc and no "
    "--strata. Make those columns terms of the model, or leave out --times."
)
_SOLVER = CoxSolver()


class Cox(NewtonFamily):
    name, estimator_type, Options, link = "cox", "survival", CoxStudy, LOG
    what = "Cox proportional hazards regression"
    takes = ITERATIVE | VALIDATED | BY_NEWTON | {"solver", "alpha", "positive"}
    solvers = MappingProxyType({"newton": _SOLVER})

    async def fit(self, party: Party[LinearStudy], table: AgreedTable) -> FittedModel:
        study = cast(CoxStudy, party.study)
        if study.times and study.strata and party.others:
            raise InputError(_ONE_BASELINE)
        if study.times and not study.intervals:
            party.listener.warn("--times gives no baseline for a model that has no intervals.")
        for warning in timed.repeated_ids(table.local, study):
            party.listener.warn(warning)
        return await super().fit(party, table)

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
            has_entries=options.entry is not None,
            tests_hazards=options.tests_hazards,
            times=options.times if options.opens_baseline else (),
            other_times=options.other_times,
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

    def why_unmeasured(self, study: Study) -> str:
        if cast(CoxStudy, study).entry is None:
            return ""
        return "A model with --entry has no concordance, which takes all rows as at risk from 0."

    def measure(self, scores: Floats, truth: Floats, schema: Schema) -> Metrics:
        return {"concordance": concordance(scores[:, 0], *truth.T)}

    def truth(self, party_table: PartyTable, schema: Schema, study: LinearStudy) -> Floats:
        times = rounded_times(times_in(party_table.column(str(study.duration))))
        return np.column_stack([times, super().truth(party_table, schema, study)])

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> LinearStudy:
        study = cast(CoxStudy, super().make_study(timed.with_rising_times(given), trained))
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
        yield from timed.timed_conflicts(study)
        # A single party has its baseline in the clear, as its own stratum.
        is_single = not study.privacy.uses_engine and len(study.strata) == 1
        if study.times and study.strata and not is_single:
            yield _ONE_BASELINE
        if study.times and study.offset:
            yield "--times opens no baseline for a model with an --offset. Leave one of them out."
        if (study.holdout or study.leave_party_out) and (reason := self.why_unmeasured(study)):
            yield f"{reason} Leave out --holdout and --leave-party-out."
        yield from super().conflicts(study)

    def alone(self, study: LinearStudy) -> LinearStudy:
        study = cast(CoxStudy, super().alone(study))
        strata = study.strata if study.has_local_risk_sets else (*study.strata, PARTY)
        return msgspec.structs.replace(study, strata=strata)

    def lacks(self, flag: str, study: LinearStudy) -> str:
        return "a party sorts all its rows by time, in its own memory"

    def check_rows(self, party_table: PartyTable, study: LinearStudy) -> None:
        study = cast(CoxStudy, study)
        if study.has_local_risk_sets and not party_table.named_party:
            raise InputError(
                f'{party_table.table.source} has a column "party", so --strata party is unclear. '
                "Rename the column."
            )
        timed.check_follow_up(party_table, study, opens_survival=bool(study.times))
        super().check_rows(party_table, study)

    def releases(self, study: LinearStudy) -> list[str]:
        if study.privacy.uses_engine:
            said = "Secret shares of each row's time and stratum, and of any entry."
        else:
            said = "In a masked sum: the number of events. No time leaves."
        pairs = (
            "For --holdout: the held-out rows' times and events likewise, or counts of their pairs."
        )
        return [*super().releases(study), said, *[pairs] * bool(study.holdout)]

    def openings(self, study: LinearStudy) -> list[Opening]:
        baseline = [CURVE_TIMES, CURVE_POINTS] * cast(CoxStudy, study).opens_baseline
        return [*super().openings(study), *COX_OPENINGS, *baseline]

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        yield from super().hidden_or_rounded(model)
        study = cast(CoxStudy, model.study)
        if model.evidence.rare and study.strata and not study.has_local_risk_sets:
            yield (
                "A stratum in which a party meets only a few rows of the others hides the terms "
                "that one party alone holds. Merge such a stratum with another."
            )
        terms = term_columns(study.parsed_formula, model.schema)
        untested = [name for name in terms if not _has_hazard_test(model, name)]
        if untested and model.evidence.tests is not None:
            yield (
                f"No test of proportional hazards takes in {listed(untested)}: such a term is "
                "hidden, or would tell the times of a few events."
            )
        if (baseline := model.evidence.baseline) is not None:
            yield from times_left_out(study, study.times, [[own.time for own in baseline.points]])

    def notes_on_tests(self, model: Model) -> Iterator[str]:
        yield from super().notes_on_tests(model)
        if _has_hazard_test(model, None):
            yield "A small p for proportional hazards says that a hazard ratio changes over time."

    def details(self, model: Model) -> Iterator[str]:
        strata = cast(CoxStudy, model.study).strata
        naming = model.naming
        columns = naming.listed(strata)
        baseline = f"was stratified by {columns}" if strata else "was shared by all parties"
        about = "about " * ("events" in model.training.rounded)
        yield (
            f"There were {about}{counted(model.training.events or 0, 'event')}. Ties were handled "
            f"by Efron's method, and the baseline hazard {baseline}."
        )
        if entry := cast(CoxStudy, model.study).entry:
            yield f"Each row came at risk after its {naming.label(entry)}."
        if _has_hazard_test(model, None):
            yield (
                "Proportional hazards were checked by Grambsch and Therneau's score test, on the "
                f"Kaplan-Meier scale of time{' within each stratum' * bool(strata)}."
            )
        if model.evidence.baseline:
            yield "The baseline survival was that of Breslow's cumulative hazard."
        yield from super().details(model)


def _has_hazard_test(model: Model, term: str | None) -> bool:
    return any(test.name == hazard_test_name(term) for test in model.evidence.tests or ())


COX = Cox()
