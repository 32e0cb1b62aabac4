"""Secure training with the log link. Each party hands in the start of IRLS for its own rows."""

import math
from typing import cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import BeyondEngine, InputError
from unpooled.models.linear.secure.inputs import PartyRows, pooled_inputs
from unpooled.models.linear.secure.problem import Refusal
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import Trainer
from unpooled.models.regression.secure.training import (
    HIGHEST_MEAN,
    MOST_INFORMATION,
    WIDE_BITS,
    RegressionTrainer,
    RegressionTraining,
    column,
)
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import decide
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.job import Inputs
from unpooled.mpc.opened import REFUSAL
from unpooled.mpc.secret import stack
from unpooled.mpc.shares import Input, RowInput
from unpooled.stats.base import Likelihood
from unpooled.stats.numbers import Numbers

_LARGEST_COUNT = 1e6  # whose mean the exponential can give


class CountTraining(RegressionTraining, frozen=True, kw_only=True):
    """Secure training of any likelihood with the log link, for counts up to a million."""

    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _CountTrainer(engine, self.settings, inputs)

    def row_inputs(self, part: PartyRows) -> dict[str, Input]:
        counts = cast(Floats, part.labels)
        if (counts > _LARGEST_COUNT).any():
            raise BeyondEngine(
                f"{part.source}: a count is beyond {_LARGEST_COUNT:,.0f}, the most that secure "
                "computation takes for this model. --model poisson takes larger ones."
            )
        offsets = part.extras.get("offset", np.zeros(len(counts)))
        loss = cast(Likelihood, self.settings.smooth_loss)
        saturated = loss.saturated(counts)
        columns = [
            counts,
            *_start(loss, counts, offsets, 0.5),
            0 * counts if saturated is None else saturated,
        ]
        return super().row_inputs(part) | {"labels": RowInput(np.column_stack(columns))}


class _CountTrainer(RegressionTrainer):
    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        super().__init__(engine, settings, inputs)
        columns = pooled_inputs(inputs, "labels")
        counts = columns[:, :1].as_factor()
        total = (counts if self._sample_weights is None else counts * self._sample_weights).sum()
        most: Numbers = 2.0**MOST_INFORMATION
        if self._unit is not None and settings.errors == "model":
            most = self._unit.look_up(np.minimum(most * 2.0**-self._unit.candidates, 2.0**44))
        none, huge = decide(REFUSAL, stack([counts.sum() - 0.5, most - total]) < 0)
        if none or huge:
            raise Refusal("no events" if none else "huge counts")
        self._targets = counts.within(0, _LARGEST_COUNT)
        names = ("start curvature", "start slope", "saturated")
        self._extras |= {name: columns[:, k : k + 1] for k, name in enumerate(names, 1)}


class RescaledCountTraining(RegressionTraining, frozen=True, kw_only=True):
    """Secure training of Poisson's likelihood, which keeps its form when counts are rescaled.

    So counts of any size are brought to a mean near 1, and a row of weight w becomes one of w times
    the count and w times the exposure.
    """

    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _RescaledCountTrainer(engine, self.settings, inputs)

    def row_inputs(self, part: PartyRows) -> dict[str, Input]:
        assert part.labels is not None
        weights = part.extras.get("weights", np.ones(len(part.labels)))
        counts, offsets = weights * part.labels, part.extras.get("offset", 0) + np.log(weights)
        if (counts > 2.0**HIGHEST_MEAN).any():
            raise InputError(
                f"{part.source}: a count, times any weight, is beyond {2.0**HIGHEST_MEAN:.0e}, "
                "which would overflow secure computation. Give it in larger units."
            )
        loss = cast(Likelihood, self.settings.smooth_loss)
        start = _start(loss, counts, offsets, weights.sum() / max(2 * len(counts), 1))
        inputs = super().row_inputs(part)
        if "weights" in inputs:
            inputs["weight"] = column(inputs.pop("weights").values.sum(), WIDE_BITS)
        return inputs | {
            "offset": column(offsets),
            "log counts": column(np.log(np.where(counts > 0, counts, 1.0))),
            "labels": RowInput(np.column_stack([counts, *start]), WIDE_BITS),
        }


class _RescaledCountTrainer(RegressionTrainer):
    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        super().__init__(engine, settings, inputs)
        columns = pooled_inputs(inputs, "labels")
        self._divide_by(columns[:, 0], "no events")
        unit = cast(Exponent, self._unit)
        if "weight" in inputs[0]:
            self._note_mean_weight(
                Floating.of(pooled_inputs(inputs, "weight").sum() / len(columns))
            )
        columns = unit.divide(columns).rounded()
        log_unit = unit.look_up(unit.candidates * math.log(2))
        self._targets = counts = columns[:, :1].as_factor()
        self._extras |= {
            "start curvature": columns[:, 1:2],
            "start slope": columns[:, 2:],
            "offset": self._extras["offset"] - log_unit,
            "saturated": counts * (1 + log_unit - pooled_inputs(inputs, "log counts")),
        }


def _start(
    loss: Likelihood, counts: Floats, offsets: Floats, least: float
) -> tuple[Floats, Floats]:
    """Return the curvature and the slope at zero weights of the parabola that IRLS starts from.

    It lies halfway between the counts and what this party's own rate would give. A party with no
    events takes `least` for their number.
    """
    exposures = np.exp((offsets - offsets.max(initial=-np.inf)).clip(min=-30))
    scores = loss.start(counts, (counts.sum() or least) * exposures / (exposures.sum() or 1.0))
    _, slopes, curvatures, *_ = loss.derivatives(scores, counts)
    return curvatures, slopes - curvatures * (scores - offsets)
