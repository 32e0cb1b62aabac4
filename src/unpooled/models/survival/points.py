"""From a cumulative hazard to the points of a survival curve, rounded and with their intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import CurvePoint
from unpooled.models.survival.openings import CURVE_POINTS, CURVE_TIMES
from unpooled.models.survival.timed import Timed
from unpooled.models.weighting import propensity_of
from unpooled.mpc.exit import Figure, decide
from unpooled.mpc.floating import Floating
from unpooled.mpc.functions import exp, minimum
from unpooled.mpc.secret import Secret
from unpooled.privacy.disclosure.curves import FollowUp
from unpooled.study.base import Study
from unpooled.text import listed

_COARSEST_STEP, _STEPS_IN_ERROR = 2.0**-10, 16  # to which survival is rounded
_VARIANCE_DIGITS, _HAZARD_DIGITS, _ALL_DIGITS = 8, 9, 24  # binary ones
_PLACES = 8  # decimal ones, to which figures are stored
_NORMAL = 1.959964  # leaves 2.5% of the normal distribution on either side


def curve_figures(
    follow_up: FollowUp,
    times: Floats,
    shown: Flags,
    hazards: Secret,
    variances: Floating,
    is_baseline: bool,
) -> dict[str, Figure]:
    """Declare the figures of the `shown` points, by time and group.

    `variances` are those of the cumulative `hazards`. A baseline is raised to each row's relative
    hazard, which would magnify the rounding of its survival. So its hazard is opened instead.
    """
    hidden, (at_risk, is_few) = ~shown, follow_up.at_risk(times, shown)
    digits = _VARIANCE_DIGITS if follow_up.is_checked else _ALL_DIGITS
    figures = {"variance": Figure(CURVE_POINTS, variances, digits, hidden)}
    if is_baseline or not follow_up.is_checked:
        figures["hazard"] = Figure(CURVE_POINTS, hazards, max(digits, _HAZARD_DIGITS), hidden)
    else:
        survival = exp(-hazards.unbounded).rounded()
        squared_errors = (survival * survival) * variances.fixed(0).rounded()
        steps = minimum(squared_errors * (1 / _STEPS_IN_ERROR**2), _COARSEST_STEP**2)
        figures["survival"] = Figure(CURVE_POINTS, survival, hidden=hidden, squared_step=steps)
    if follow_up.is_checked:
        hidden = hidden | decide(CURVE_TIMES, is_few * shown)
    return figures | {"at risk": Figure(CURVE_POINTS, at_risk, hidden=hidden)}


def opened_points(times: Floats, opened: Mapping[str, Floats], group: int) -> Iterator[CurvePoint]:
    """Yield the points of one group that `curve_figures` has opened."""
    survivals = np.exp(-opened["hazard"]) if "hazard" in opened else opened["survival"]
    columns = (own[:, group].tolist() for own in (opened["at risk"], survivals, opened["variance"]))
    for time, at_risk, survival, variance in zip(times.tolist(), *columns, strict=True):
        if not math.isnan(survival):
            yield point(time, None if math.isnan(at_risk) else round(at_risk), survival, variance)


def point(time: float, at_risk: int | None, survival: float, variance: float) -> CurvePoint:
    """Add the interval on the scale of log(-log(survival)), from the variance of log(survival)."""
    if not 0 < (survival := min(round(survival, _PLACES), 1.0)) < 1:
        return CurvePoint(time, at_risk, survival, survival, survival)
    reach = _NORMAL * math.sqrt(max(variance, 0)) / -math.log(survival)
    low, high = np.round(survival ** np.exp([min(reach, 50), -reach]), _PLACES).tolist()
    return CurvePoint(time, at_risk, survival, low, high)


def times_left_out(
    study: Study, times: Sequence[float], shown: Sequence[Sequence[float]]
) -> Iterator[str]:
    """Say which of the `times` some curve lacks, why, and how to get more."""
    stated, fewest = cast(Timed, study).times, study.min_count
    if not (lacking := [time for time in times if not all(time in own for own in shown)]):
        return
    rule = (
        f"A time is shown only if {fewest} events since the last one shown, and {fewest} rows "
        "that outlast it, lie outside any one party."
    )
    if study.weights or propensity_of(study):
        rule += " Those events must weigh twice as much as the heaviest row."
    if getattr(study, "other_times", ()):
        rule += " As many events must part it from the times that the study's other analyses state."
    if stated:
        which = listed((f"{time:.10g}" for time in lacking), quote=False)
        yield f"Survival is left out at {which}{' for some group' * (len(shown) > 1)}. {rule}"
        yield "For a figure at each, ask for fewer --times, further apart."
    else:
        yield f"Some round times are left out. {rule} To try others, pass --times."
