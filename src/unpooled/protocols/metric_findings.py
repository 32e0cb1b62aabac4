"""Rounds secret metrics for the exit, which opens each or only that it lacks support."""

from collections.abc import Iterable, Mapping

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Metrics
from unpooled.mpc.arithmetic import nearest
from unpooled.mpc.exit import Figure
from unpooled.mpc.secret import together
from unpooled.protocols.validation_openings import CALIBRATION_PLOT, HOLDOUT_METRICS
from unpooled.stats.metrics import Metric, reported
from unpooled.stats.numbers import Numbers

_STEPS = 10_000  # to a unit; more digits would show the counts behind a share
_SHIFT = 100  # makes every metric positive, so that 0 can stand for one that is not shown


def metric_figures(metrics: Mapping[str, Metric], plot: Numbers = None) -> dict[str, Figure]:
    """Round the metrics to four decimals, and any plot's points to whole steps."""
    values, supported = (np.stack(parts) for parts in zip(*metrics.values(), strict=True))
    unrounded = [(values + _SHIFT) * _STEPS] + ([] if plot is None else [plot])
    steps, *points = together(nearest, *unrounded)
    figures = {"metrics": Figure(HOLDOUT_METRICS, steps * supported)}
    return figures | ({"plot": Figure(CALIBRATION_PLOT, points[0])} if points else {})


def opened_metrics(names: Iterable[str], steps: Floats) -> Metrics:
    """Read what the exit has opened of the metrics in `metric_figures`."""
    found = (Metric(round(step / _STEPS - _SHIFT, 4), step > 0) for step in steps.tolist())
    return reported(dict(zip(names, found, strict=True)))
