"""A regression as statisticians fit it: unpenalised, on complete rows, and with intervals."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, cast

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.evidence import Subgroups
from unpooled.models.family import Baselines, FittedModel
from unpooled.models.linear.design import outputs_of
from unpooled.models.linear.estimates import check_clusters
from unpooled.models.linear.extras import has_fractions, refuse_far_offsets
from unpooled.models.linear.family import INTERVALS, PENALISED, SUPERVISED, intercept_of
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.openings import DISPERSION
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.fit import fit_in_secret
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining
from unpooled.models.model import Model
from unpooled.models.penalised.solvers import LBFGS, PenalisedFamily
from unpooled.models.regression.baselines import NewtonBaselines
from unpooled.models.regression.level_events import LevelEvents, counts_events
from unpooled.models.regression.propensity.weighting import (
    Propensities,
    WeightedRun,
    check_weighting,
    weighting_openings,
    weighting_releases,
)
from unpooled.models.regression.secure.counts import CountTraining
from unpooled.models.regression.secure.level_events import LEVEL_EVENTS, LEVELS_COUNTED
from unpooled.models.regression.solver import NEWTON, NewtonSolver
from unpooled.models.regression.subgroups import (
    agree_on_subgroups,
    check_subgroups,
    fit_within,
    subgroup_conflicts,
)
from unpooled.models.weighting import WEIGHTING, refuse_alone, weighting_conflicts
from unpooled.mpc.opened import Opening
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.protocols.waves import side_by_side
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import label_numbers, own_label
from unpooled.stats.base import Likelihood
from unpooled.stats.links import IDENTITY, LogLink, ProbabilityLink
from unpooled.study.base import PARTY
from unpooled.study.privacy import Privacy

STATISTICAL = {"alpha": 0.0, "missing": "drop", "solver": "newton", "intervals": True}
BY_NEWTON = INTERVALS | WEIGHTING | {"weights", "offset", "errors", "cluster", "subgroups"}


class NewtonFamily(PenalisedFamily):
    """A model that Newton's method fits, and that so takes weights, offsets and robust errors."""

    levels: tuple[Privacy, ...] = (Privacy.MPC, Privacy.GUARDED, Privacy.BASIC)
    defaults = STATISTICAL
    robust = False  # whether its standard errors are the sandwich's unless told otherwise
    what: str  # its name in a methods paragraph

    def title(self, study: LinearStudy) -> str:
        penalised = f"{self.what} with an L2 penalty (alpha = {study.alpha:g})"
        return penalised if study.alpha else f"unpenalised {self.what}"

    async def fit(self, party: Party[LinearStudy], table: AgreedTable) -> FittedModel:
        """Fit the model, fit it again for any subgroups, and count the events in its levels."""
        study, groups = party.study, await agree_on_subgroups(party, table)
        fit_once = partial(self._fit_once, await Propensities.agree(party, table))
        within = partial(fit_within, fit_once, party, study, table)
        counts = LevelEvents(study, table, groups, self.ratio(study))
        if party.name in party.online or study.holdout:
            fitted = await fit_once(party, table)
            fitted = _with_subgroups(fitted, [await within(group) for group in groups])
            return counts.beside(fitted, await counts.open(party, fitted.evidence))
        # This party hands in for all of that before it waits, so that one trip is enough.
        parts: list[Any] = [
            fit_once(party, table),
            *map(within, groups),
            counts.open(party, None),
        ]
        fitted, *found, cells = (
            await side_by_side({str(k): p for k, p in enumerate(parts)})
        ).values()
        return counts.beside(_with_subgroups(fitted, found), cells)

    async def _fit_once(
        self, propensities: Propensities | None, party: Party[LinearStudy], table: AgreedTable
    ) -> FittedModel:
        if self.link is not IDENTITY:
            refuse_far_offsets(table.local, table.schema)
        if party.study.cluster == PARTY and table.local.named_party:
            check_clusters(len(party.names))
        if party.study.errors is None and not party.study.privacy.uses_engine:
            party.study = await _settle_errors(party, table.local)
        if propensities is None:
            return await super().fit(party, table)
        run = WeightedRun(party, table.local, propensities)
        return run.with_balance(await fit_in_secret(party, self, table, run))

    def with_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("cluster") or given.get("propensity"):
            given.setdefault("errors", "robust")
        if robust := given.get("errors") == "robust":
            given.setdefault("intervals", True)
        exact = given.get("intervals") or given.get("privacy", Privacy.MPC) == Privacy.MPC
        by_formula = given.get("formula") and given.get("intervals")
        if robust or by_formula or given.get("offset") or (exact and given.get("weights")):
            given.setdefault("solver", "newton")
        return super().with_defaults(given)

    def late_defaults(self, study: LinearStudy) -> dict[str, Any]:
        defaults = super().late_defaults(study)
        by_newton = isinstance(self.solver(study), NewtonSolver)
        if by_newton and study.intervals and (self.robust or study.weights):
            defaults["errors"] = "robust" if self.robust else None
        return defaults

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        if study.cluster and study.errors == "model":
            yield "--cluster gives robust errors. Leave out --errors model."
        if study.errors == "robust" and not study.intervals:
            yield "Robust errors are for intervals. Leave out --no-intervals."
        if study.weights and (study.cv or study.holdout or study.class_weight):
            yield "--weights does not go with --cv, --holdout or --class-weight. Leave one out."
        if study.propensity and study.errors == "model":
            yield "--propensity gives robust errors. Leave out --errors model."
        yield from weighting_conflicts(study)
        yield from subgroup_conflicts(study)
        yield from super().conflicts(study)

    def alone(self, study: LinearStudy) -> LinearStudy:
        refuse_alone(study)
        return super().alone(study)

    def check_rows(self, party_table: PartyTable, study: LinearStudy) -> None:
        check_subgroups(party_table, study)
        check_weighting(party_table, study)

    def releases(self, study: LinearStudy) -> list[str]:
        counts = "Secret shares of each level's rows, events and any person-time."
        return [
            *super().releases(study),
            *[counts] * counts_events(study, self.ratio(study)),
            *weighting_releases(study),
        ]

    def openings(self, study: LinearStudy) -> list[Opening]:
        counts = [LEVELS_COUNTED, LEVEL_EVENTS] * counts_events(study, self.ratio(study))
        return [*super().openings(study), *counts, *weighting_openings(study)]

    def baselines(
        self, model: Model, tables: Mapping[str, PartyTable], earlier: Baselines | None
    ) -> Baselines:
        study = cast(LinearStudy, model.study)
        if study.propensity:
            raise InputError(
                "compare has no pooled model with the weights of --propensity. Leave it out."
            )
        if reason := self.why_unmeasured(study):
            raise InputError(f"{reason} So compare has nothing to go by.")
        if study.weights and outputs_of(model.schema) > 1:
            raise InputError("compare takes --weights only with two classes. Leave it out.")
        if isinstance(solver := self.solver(study), NewtonSolver):
            return NewtonBaselines(self, solver, model, tables)
        if study.weights:
            return NewtonBaselines(self, NEWTON, model, tables)
        return super().baselines(model, tables, earlier)


class Regression(NewtonFamily):
    """The model of a likelihood. Its link says whether the label is a class or a number."""

    takes = SUPERVISED | PENALISED | BY_NEWTON | {"vertical"}
    solvers = MappingProxyType({"newton": NEWTON, "lbfgs": LBFGS})

    def __init__(self, name: str, likelihood: Likelihood, what: str = "") -> None:
        self.name, self.likelihood, self.link = name, likelihood, likelihood.link
        self.what, self.estimator_type = what or f"{name} regression", "regressor"
        if isinstance(self.link, ProbabilityLink):
            self.estimator_type = "classifier"
            if abs(self.link.log_odds(np.zeros(1)).item()) > 1e-9:
                raise ValueError("a score of 0 must give a probability of one half; shift the link")
        if self.link is not IDENTITY:  # its outcome is an event, or a count of events
            self.takes |= {"positive"}
        self._counts = isinstance(self.link, LogLink)
        # Real counts vary more than a law with no dispersion has it, and 0/1 outcomes less.
        self.robust = self._counts and not likelihood.has_parameter
        if likelihood.has_parameter:  # only Newton's method fits it, and the guard cannot judge it
            self.solvers = MappingProxyType({"newton": NEWTON})
            self.levels = (Privacy.MPC, Privacy.BASIC)

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        if outputs > 1:
            raise InputError(
                f"--model {self.name} needs two classes. Name the event with --positive."
            )
        return Objective(self.likelihood, 1, study.alpha, intercept_of(study, "free"))

    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        if self._counts:
            return CountTraining(settings=settings)
        return super().program(study, settings)

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        yield from super().conflicts(study)

    def beyond_engine(self, study: LinearStudy) -> str:
        if study.regresses and not (self._counts or self.likelihood.has_scale):
            return "Secure computation fits a number only by least squares or with the log link."
        return super().beyond_engine(study)

    def openings(self, study: LinearStudy) -> list[Opening]:
        return [*super().openings(study), *[DISPERSION] * self.likelihood.has_parameter]

    def check_rows(self, party_table: PartyTable, study: LinearStudy) -> None:
        super().check_rows(party_table, study)
        if not study.regresses or (column := party_table.label) is None or not len(column):
            return
        labels = label_numbers(column, own_label(study), study, lambda text: None)
        allowed, wanted = self.likelihood.check_labels(labels) or (np.True_, "")
        if (bad := ~(allowed | np.isnan(labels))).any():
            raise InputError(
                f"{column.where(int(bad.argmax()))}: --model {self.name} needs {wanted}. "
                "Correct it, or choose another model."
            )

    def details(self, model: Model) -> Iterator[str]:
        if (dispersion := model.training.dispersion) is not None:
            yield f"The dispersion was estimated with the coefficients, as {dispersion:.4g}."
        yield from super().details(model)


def _with_subgroups(fitted: FittedModel, found: list[Subgroups]) -> FittedModel:
    evidence = msgspec.structs.replace(fitted.evidence, subgroups=tuple(found))
    return fitted._replace(evidence=evidence)


async def _settle_errors(party: Party[LinearStudy], table: PartyTable) -> LinearStudy:
    """Choose robust errors unless every party's weights are whole numbers, which count rows."""
    here = ColumnTotals(np.array([has_fractions(table.weights)], float))
    about = "whether any weight is not a whole number"
    (parties,) = await masked_sum(party.opening, "fractional-weights", lambda: here, about)
    return msgspec.structs.replace(party.study, errors="robust" if parties > 0.5 else "model")
