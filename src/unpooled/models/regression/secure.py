"""Secure training by `--solver newton`, which adds weights, offsets, counts and robust errors."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.scan import Segments
from unpooled.errors import InputError
from unpooled.models.linear.extras import has_fractions
from unpooled.models.linear.secure.inputs import OwnPart, pooled_inputs
from unpooled.models.linear.secure.likelihood import PoissonLikelihood, SecureLikelihood
from unpooled.models.linear.secure.newton import Newton
from unpooled.models.linear.secure.problem import Problem, Refusal, Solution
from unpooled.models.linear.secure.settings import Penalty, Settings
from unpooled.models.linear.secure.training import LinearTraining, Trainer
from unpooled.mpc.arithmetic import reciprocal
from unpooled.mpc.engine import Engine
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Input

_WIDE_BITS, _LOWEST, _HIGHEST = 60, -30, 36  # of weights and counts, and of their mean
_LARGEST_COUNT = 2.0**_HIGHEST
_MOST_INFORMATION = 33  # bits of total weight, at which an error of 1e-7 would show


def column(values: Floats, bits: int = 40) -> Input:
    return Input(np.asarray(values, np.float64).reshape(-1, 1), bits)


class RegressionTraining(LinearTraining, frozen=True, kw_only=True):
    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return RegressionTrainer(engine, self.settings, inputs)

    def arranged(self, own: OwnPart) -> tuple[OwnPart, dict[str, Input]]:
        own = own.taken(self.order(own))
        assert own.labels is not None
        if "offset" in own.extras and self.settings.regresses:
            own = own._replace(labels=own.labels - own.extras["offset"])
        inputs = self.row_inputs(own) | self._outcomes(own)
        if self.settings.errors is None:
            inputs["fractions"] = column(np.array(has_fractions(own.extras["weights"])), 0)
        return own, inputs

    def order(self, own: OwnPart) -> Indices:
        return np.argsort(own.extras.get("cluster", np.zeros(own.features.shape[0])), kind="stable")

    def row_inputs(self, own: OwnPart) -> dict[str, Input]:
        inputs = {}
        if "weights" in own.extras:
            inputs["weights"] = column(own.extras["weights"], _WIDE_BITS)
        if "offset" in own.extras and not self.settings.regresses:
            inputs["offset"] = column(own.extras["offset"])
        if "cluster" in own.extras:
            inputs["cluster"] = column(np.diff(own.extras["cluster"], prepend=-1) == 0, 0)
        return inputs

    def _outcomes(self, own: OwnPart) -> dict[str, Input]:
        """For each level, its rows with an event and those without."""
        if not self.settings.sets_aside or own.labels is None:
            return {}
        levels = own.features[:, self.settings.contrasts.levels(self.settings.width)]
        return {"outcomes": Input(np.array([own.labels > 0, own.labels <= 0], float) @ levels, 0)}


class RegressionTrainer(Trainer):
    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        if settings.errors is None:
            whole = engine.decide("whole weights", pooled_inputs(inputs, "fractions").sum() < 1)
            settings = msgspec.structs.replace(settings, errors="model" if whole else "robust")
        super().__init__(engine, settings, inputs)
        self._extras: dict[str, Secret] = {
            name: pooled_inputs(inputs, name) for name in ("offset", "cluster") if name in inputs[0]
        }
        self._unit: Exponent | None = None  # the power of two that the loss is divided by
        if "weights" in inputs[0]:
            self._weigh(pooled_inputs(inputs, "weights"))
        if settings.sets_aside:
            self._set_aside(sum((own["outcomes"] for own in inputs[1:]), inputs[0]["outcomes"]))

    def _weigh(self, weights: Secret) -> None:
        self._divide_by(weights)
        assert self._unit is not None
        weights = self._unit.divide(weights).rounded()
        self._weigh_again(weights)
        self._note_mean_weight(Floating(weights.sum() / len(weights), self._unit.value))

    def _weigh_again(self, weights: Secret) -> None:
        given = self._sample_weights
        self._sample_weights = (weights if given is None else given * weights).as_factor()

    def _note_mean_weight(self, mean: Floating) -> None:
        """Its mantissa is from 1/2 to 4."""
        inverse = reciprocal(mean.mantissa.reshape(1).scaled(-2), 1 / 8)[0].scaled(-2)
        self._costs = self._costs._replace(
            weight=mean, per_weight=Floating(inverse, -mean.exponent)
        )

    def _divide_by(self, values: Secret) -> None:
        """Take the loss in units of their mean, to within a power of two."""
        settings, engine = self._settings, self._engine
        mean = values.sum().scaled(-round(math.log2(len(values))))
        self._unit = unit = Exponent.of(mean, _LOWEST - 1, _HIGHEST)
        if engine.decide("refusal", 1 - unit.reaches[0]):
            raise Refusal("no events" if settings.loss == "Poisson" else "tiny weights")
        exact = settings.intervals and settings.errors == "model" and not settings.regresses
        most = _MOST_INFORMATION - round(math.log2(len(values)))
        if exact and engine.decide("refusal", unit.reaches[most - _LOWEST]):
            raise Refusal("huge weights")
        self._costs = self._costs._replace(exponent=unit.value)

    def _set_aside(self, outcomes: Secret) -> None:
        """Give no weight to the rows of a level in which the outcome never varies."""
        settings, contrasts = self._settings, self._settings.contrasts
        levels = contrasts.levels(settings.width)
        lacking = np.zeros((2, settings.width), bool)
        asked = np.array([[True], [bool(settings.classes)]]) & ~self._rare[levels]
        lacking[:, levels] = self._engine.decide("unvaried levels", (outcomes < 1) * asked)
        aside = contrasts.aside(lacking[0] | lacking[1], self._absent | self._rare)
        self.signs = np.where(lacking[0], -1.0, 1.0) * aside
        if aside.any():
            places = np.flatnonzero(aside[~self._needless])
            self._weigh_again((self._table[:, places] > 2.0**-12).sum(axis=1).reshape(-1, 1) < 1)

    def _problem(self, penalty: Penalty) -> Problem:
        return replace(super()._problem(penalty), extras=self._extras)

    def _solve(self, problem: Problem, intervals: bool = False) -> Solution:
        robust = intervals and self._settings.errors != "model"
        unit = None if robust or self._settings.regresses else self._unit
        independent = self._independent if robust else None
        return Newton(self._likelihood(problem), intervals, unit, independent).solve()

    def _independent(self, residuals: Secret) -> Secret:
        """The score residuals added up within each cluster, in its last row."""
        if (continues := self._extras.get("cluster")) is None:
            return residuals
        self.clusters = round(self._engine.open("cluster count", (1 - continues).sum()).item())
        totals: Secret = Segments(continues).totals(residuals)
        return totals

    def _score(self, held: Problem, weights: Secret) -> Secret:
        if self._settings.regresses:
            return super()._score(held, weights)
        loss = -self._likelihood(held).curve(held.table, weights).loss / held.rows
        return loss if self._unit is None else loss * self._unit.look_up(2**self._unit.candidates)


class PoissonTraining(RegressionTraining, frozen=True, kw_only=True):
    """A row of weight w is one of w times the count and w times the exposure."""

    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _PoissonTrainer(engine, self.settings, inputs)

    def row_inputs(self, own: OwnPart) -> dict[str, Input]:
        assert own.labels is not None
        weights = own.extras.get("weights", np.ones(len(own.labels)))
        counts, offsets = weights * own.labels, own.extras.get("offset", 0) + np.log(weights)
        if (counts > _LARGEST_COUNT).any():
            raise InputError(
                f"{own.source}: a count, times any weight, is beyond {_LARGEST_COUNT:.0e}, which "
                "would overflow secure computation. Give it in larger units."
            )
        # IRLS starts halfway between the counts and what this party's own rate would give.
        exposures = np.exp((offsets - offsets.max(initial=-np.inf)).clip(min=-30))
        total = counts.sum() or weights.sum() / max(2 * len(counts), 1)
        means = (counts + total * exposures / (exposures.sum() or 1.0)) / 2
        slopes = means - counts - means * (np.log(means) - offsets)
        inputs = super().row_inputs(own)
        if "weights" in inputs:
            inputs["weight"] = column(inputs.pop("weights").values.sum(), _WIDE_BITS)
        return inputs | {
            "offset": column(offsets),
            "log counts": column(np.log(np.where(counts > 0, counts, 1.0))),
            "wide": Input(np.column_stack([counts, means, slopes]), _WIDE_BITS),
        }


class _PoissonTrainer(RegressionTrainer):
    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        super().__init__(engine, settings, inputs)
        wide = pooled_inputs(inputs, "wide")
        self._divide_by(wide[:, 0])
        unit = self._unit
        assert unit is not None
        if "weight" in inputs[0]:
            self._note_mean_weight(Floating.of(pooled_inputs(inputs, "weight").sum() / len(wide)))
        wide, log_unit = unit.divide(wide).rounded(), unit.look_up(unit.candidates * math.log(2))
        self._targets = wide[:, :1].as_factor()
        self._extras |= {
            "start means": wide[:, 1:2],
            "start slopes": wide[:, 2:],
            "offset": self._extras["offset"] - log_unit,
            "log counts": pooled_inputs(inputs, "log counts") - log_unit,
        }

    def _likelihood(self, problem: Problem) -> SecureLikelihood:
        return PoissonLikelihood(problem)
