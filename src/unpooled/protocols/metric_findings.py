"""Hands secret metrics to the exit, which opens those that the check allows in decimal steps."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Metrics
from unpooled.mpc.exit import Figure, decide
from unpooled.mpc.secret import Secret, stack
from unpooled.protocols.metric_check import STEPS_PER_UNIT, TIE_BREAK, Verdict, steps_per_unit
from unpooled.protocols.validation_openings import HIDDEN_METRICS, HOLDOUT_METRICS
from unpooled.stats.metrics import Metric, reported


def metric_figure(metrics: Mapping[str, Metric], verdicts: Mapping[str, Verdict]) -> Figure:
    """Return each metric as a number of steps, above the number of its steps to a unit.

    With no verdicts the check is off, and each metric gets four decimals.
    """
    values, supported = (stack(parts).unbounded for parts in zip(*metrics.values(), strict=True))
    per_unit: Any = np.full(len(metrics), STEPS_PER_UNIT[-1])
    if verdicts:
        hidden, rows = zip(*(verdicts[name] for name in metrics), strict=True)
        supported = supported & ~stack(hidden)
        per_unit = steps_per_unit(stack([0 * values[0], *rows])[1:].unbounded)
    steps: Secret = stack([values * per_unit + TIE_BREAK, per_unit])
    hidden_flags = decide(HIDDEN_METRICS, ~supported)
    return Figure(HOLDOUT_METRICS, steps, hidden=hidden_flags, squared_step=np.ones(()))


def opened_metrics(names: Iterable[str], opened: Floats) -> Metrics:
    """Read what the exit has opened of a `metric_figure`."""
    found = (Metric(value, not np.isnan(value)) for value in opened[0] / opened[1] + 0.0)
    return reported(dict(zip(names, found, strict=True)))
