"""Secure training by `--solver newton`, which adds weights, offsets and robust errors."""

import math
from dataclasses import replace
from typing import cast

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.scan import Segments
from unpooled.models.linear.extras import has_fractions
from unpooled.models.linear.openings import CLUSTER_COUNT, UNVARIED_LEVELS, WHOLE_WEIGHTS
from unpooled.models.linear.secure.inputs import PartyRows, pooled_inputs
from unpooled.models.linear.secure.likelihood import SecureLikelihood, SecureRowLikelihood
from unpooled.models.linear.secure.matched import side_by_side
from unpooled.models.linear.secure.newton import SecureNewton
from unpooled.models.linear.secure.problem import Cause, Problem, Refusal, Solution
from unpooled.models.linear.secure.settings import Penalty, Settings
from unpooled.models.linear.secure.training import LinearTraining, Trainer
from unpooled.mpc.arithmetic import reciprocal
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, decide
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.job import Inputs
from unpooled.mpc.opened import REFUSAL
from unpooled.mpc.secret import RangeTests, Secret
from unpooled.mpc.shares import Input, RowInput
from unpooled.mpc.tall import stacked
from unpooled.stats.base import Likelihood

WIDE_BITS, _LOWEST, HIGHEST_MEAN = 60, -30, 36  # of weights and counts, and of their mean
MOST_INFORMATION = 33  # bits of total weight, at which an error of 1e-7 would show


def column(values: Floats | Indices, bits: int = 40) -> Input:
    return RowInput(np.asarray(values, np.float64).reshape(-1, 1), bits)


class RegressionTraining(LinearTraining, frozen=True, kw_only=True):
    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return RegressionTrainer(engine, self.settings, inputs)

    def arranged(self, part: PartyRows) -> tuple[PartyRows, dict[str, Input]]:
        part = part if self.settings.condenses or part.split else part.taken(self.order(part))
        if part.labels is None:
            return part, {}
        if "offset" in part.extras and self.settings.regresses:
            part = part._replace(labels=part.labels - part.extras["offset"])
        inputs = self.row_inputs(part) | self._outcomes(part)
        if self.settings.errors is None:
            inputs["fractions"] = column(np.array(has_fractions(part.extras["weights"])), 0)
        return part, inputs

    def order(self, part: PartyRows) -> Indices:
        return np.argsort(
            part.extras.get("cluster", np.zeros(part.features.shape[0])), kind="stable"
        )

    def row_inputs(self, part: PartyRows) -> dict[str, Input]:
        inputs = {}
        if "weights" in part.extras:
            inputs["weights"] = column(part.extras["weights"], WIDE_BITS)
        if "offset" in part.extras and not self.settings.regresses:
            inputs["offset"] = column(part.extras["offset"])
        if "cluster" in part.extras:
            inputs["cluster"] = column(np.diff(part.extras["cluster"], prepend=-1) == 0, 0)
        return inputs

    def _outcomes(self, part: PartyRows) -> dict[str, Input]:
        """Count each level's rows with an event, and those without."""
        if not self.settings.sets_aside or part.labels is None:
            return {}
        outcomes = np.array([part.labels > 0, part.labels <= 0], float)
        if part.split:  # only the engine can count them
            return {"outcomes": RowInput(outcomes.T, 0)}
        levels = part.features[:, self.settings.contrasts.levels(self.settings.width)]
        return {"outcomes": Input(outcomes @ levels, 0)}


class RegressionTrainer(Trainer):
    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        if settings.errors is None:
            whole = decide(WHOLE_WEIGHTS, pooled_inputs(inputs, "fractions").sum() < 1)
            settings = msgspec.structs.replace(settings, errors="model" if whole else "robust")
        super().__init__(engine, settings, inputs)
        self._extras: dict[str, Secret] = {
            name: pooled_inputs(inputs, name)
            for name in ("offset", "cluster")
            if any(name in party for party in inputs)
        }
        self._unit: Exponent | None = None  # the power of two that the loss is divided by
        if "weights" in inputs[0]:
            self._weigh(pooled_inputs(inputs, "weights"))
        if settings.sets_aside and settings.by_columns:
            levels = settings.contrasts.levels(settings.width)
            held = side_by_side(settings, inputs, "nonzero")[:, : settings.width][:, levels]
            self._set_aside(pooled_inputs(inputs, "outcomes").T @ held)
        elif settings.sets_aside:
            self._set_aside(sum((party["outcomes"] for party in inputs[1:]), inputs[0]["outcomes"]))

    def _weigh(self, weights: Secret) -> None:
        self._divide_by(weights, "tiny weights")
        assert self._unit is not None
        weights = self._unit.divide(weights).rounded()
        self._weigh_again(weights)
        self._note_mean_weight(Floating(weights.sum() / len(weights), self._unit.value))

    def _weigh_again(self, weights: Secret) -> None:
        given = self._sample_weights
        self._sample_weights = (weights if given is None else given * weights).as_factor()

    def _note_mean_weight(self, mean: Floating) -> None:
        """Record the mean weight, whose mantissa must be from 1/2 to 4, and its reciprocal."""
        inverse = reciprocal(mean.mantissa.reshape(1).scaled(-2), 1 / 8)[0].scaled(-2)
        self._costs = self._costs._replace(
            weight=mean, per_weight=Floating(inverse, -mean.exponent)
        )

    def _divide_by(self, values: Secret, if_tiny: Cause) -> None:
        """Take the loss in units of the mean of `values`, to within a power of two."""
        settings = self._settings
        mean = values.sum().scaled(-round(math.log2(len(values))))
        self._unit = unit = Exponent.of(mean, _LOWEST - 1, HIGHEST_MEAN)
        if decide(REFUSAL, 1 - unit.reaches[0]):
            raise Refusal(if_tiny)
        exact = settings.intervals and settings.errors == "model" and not settings.regresses
        most = MOST_INFORMATION - round(math.log2(len(values)))
        if exact and decide(REFUSAL, unit.reaches[most - _LOWEST]):
            raise Refusal("huge weights")
        self._costs = self._costs._replace(exponent=self._costs.exponent + unit.value)

    def _set_aside(self, outcomes: Secret) -> None:
        """Give no weight to the rows of a level in which the outcome never varies."""
        if (aside := self._find_unvaried(outcomes)).any():
            places = np.flatnonzero(aside[~self._needless])

            def is_kept(rows: slice) -> Secret:
                return (self._table[rows][:, places] > 2.0**-12).sum(axis=1).reshape(-1, 1) < 1

            self._weigh_again(stacked(self._table.shape, is_kept))

    def _find_unvaried(self, outcomes: Secret) -> Flags:
        """Flag those levels, and note the signs of their infinite weights."""
        settings, contrasts = self._settings, self._settings.contrasts
        levels = contrasts.levels(settings.width)
        lacking = np.zeros((2, settings.width), bool)
        asked = np.array([[True], [bool(settings.classes)]]) & ~self._rare[levels]
        lacking[:, levels] = decide(UNVARIED_LEVELS, (outcomes < 1) * asked)
        aside = contrasts.aside(lacking[0] | lacking[1], self._absent | self._rare)
        self._signs = np.where(lacking[0], -1.0, 1.0) * aside
        return aside

    def _problem(self, penalty: Penalty) -> Problem:
        return replace(super()._problem(penalty), extras=self._extras)

    def _final_fit(self, problem: Problem) -> tuple[Problem, Solution]:
        """For subgroups, treat an effect that has no estimate as a thin one, and fit the others."""
        while True:
            self._check_subgroups(problem)
            try:
                return super()._final_fit(problem)
            except Refusal as refusal:
                is_local = refusal.cause in ("separation", "collinearity")
                if self._settings.focus is None or not is_local or refusal.columns is None:
                    raise
                if not (refusal.columns & ~self._rare).any():
                    raise
                self._hiding.hide_as_thin(refusal.columns)
            self._engine.range_tests = RangeTests()  # no figure rests on them
            problem = self._problem(self._settings.penalties[0])

    def _check_subgroups(self, problem: Problem) -> None:
        """Refuse a lone subgroup's effect, whose gap from the whole would show the other rows."""
        settings, shown = self._settings, self._hiding.shown(problem.used)
        can_compare = any(len(own.contrasts(shown)) for own in settings.hypotheses)
        if settings.focus is not None and not can_compare:
            raise Refusal("one subgroup")

    def _solve(self, problem: Problem, intervals: bool = False) -> Solution:
        robust = intervals and self._settings.errors != "model"
        unit = None if robust or self._settings.regresses else self._unit
        sum_by_cluster = self._sum_by_cluster if robust else None
        self._newton = SecureNewton(self._likelihood(problem), intervals, unit, sum_by_cluster)
        return self._newton.solve()

    def _likelihood(self, problem: Problem) -> SecureLikelihood:
        return SecureRowLikelihood(problem, cast(Likelihood, self._settings.smooth_loss))

    def _sum_by_cluster(self, residuals: Secret) -> Secret:
        """Sum the score residuals within each cluster, into its last row."""
        if (continues := self._extras.get("cluster")) is None:
            return residuals
        self._counts["clusters"] = Figure(CLUSTER_COUNT, (1 - continues).sum())
        totals: Secret = Segments(continues).totals(residuals)
        return totals

    def _mean_loss(self, held: Problem, weights: Secret) -> Secret:
        loss: Secret = self._likelihood(held).at(held.table, weights).curve.loss / held.rows
        return loss if self._unit is None else loss * self._unit.look_up(2**self._unit.candidates)
