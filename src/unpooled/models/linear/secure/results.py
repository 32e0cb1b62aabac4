"""The figures of a trained model, put in their original units while they are secret."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.openings import (
    DISPERSION,
    GAP_BOUND,
    MEANS,
    OBJECTIVE,
    SPREADS,
    STANDARD_ERRORS,
    WEIGHTS,
)
from unpooled.models.linear.secure.problem import Cause, Problem, Refusal, Solution
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.task import places_of
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.matrices import inner
from unpooled.mpc.secret import RangeTests, Secret, concatenate
from unpooled.stats.inference import Covariance
from unpooled.stats.secure_moments import Moments, RoundedMeans, Support, flags, precision

_WEIGHT_BITS, _FIGURE_BITS, _EXCESS_BITS = 36, 24, 8
_HEADROOM_BITS = 14  # a variance can be 2**72 times another


class Scaling(msgspec.Struct, frozen=True):
    """The opened mean and spread of each column and any label, with 0 for those not opened."""

    rows: int
    support: Support
    means: Floats
    spreads: Floats


class Trained(msgspec.Struct, frozen=True, kw_only=True):
    weights: Floats  # in original units; last, the score where each centred column has its mean
    used: list[bool]  # the columns that were fitted
    objective: float
    excess: float | None
    steps: int
    converged: bool
    settled: bool
    collinear: list[int]
    variances: Floats | None  # of the weights and of the score at 0, before any dispersion
    penalty: int
    signs: Floats  # of the infinite weights of the levels that were set aside
    robust: bool  # whether the variances are the sandwich's
    fold_scores: Floats | None = None
    clusters: int | None = None
    events: int | None = None
    dispersion: float | None = None


class Outcome(msgspec.Struct, frozen=True):
    scaling: Scaling | None = None
    trained: Trained | None = None
    cause: Cause | None = None
    columns: list[int] = []
    rows: int = 0


class Costs(NamedTuple):
    """The factors between the engine's loss and the true one.

    The engine's loss is the true one over 2**exponent. A mean loss is over the mean `weight`.
    """

    exponent: Secret | int = 0
    weight: Floating | None = None
    per_weight: Floating | None = None

    def to_engine(self, value: Floating) -> Floating:
        return (value.times(self.weight) if self.weight else value).shifted(-self.exponent)

    def from_engine(self, value: Floating) -> Floating:
        return (value.times(self.per_weight) if self.per_weight else value).shifted(self.exponent)


class Units(NamedTuple):
    moments: Moments
    score: Floating
    costs: Costs


def refusal_findings(engine: Engine, refusal: Refusal) -> Findings:
    engine.range_tests = RangeTests()  # no figure rests on them
    columns = [] if refusal.columns is None else np.flatnonzero(refusal.columns).tolist()
    outcome = Outcome(cause=refusal.cause, columns=columns, rows=refusal.rows)
    return Findings({}, lambda opened: outcome)


def scaling_findings(moments: Moments) -> Findings:
    figures = _scaling_figures(moments, moments.rounded_means())
    return Findings(figures, lambda opened: Outcome(_scaling(moments, opened)))


def model_findings(
    settings: Settings,
    problem: Problem,
    solution: Solution,
    units: Units,
    further: Mapping[str, Figure],
    public: Mapping[str, Any],
) -> Findings:
    """Declare the figures of a trained model to open, and how they make up its `Outcome`.

    `public` has those fields of `Trained` that all roles know, and `further` other figures.
    """
    (moments, score, costs), used = units, problem.used
    places, support = np.flatnonzero(used), moments.support
    # A column that hardly any row fills is fitted, and then left out of the model.
    kept, hidden = ~np.array(support.seldom)[places], support.rare[places]
    per_unit, rounded = moments.inverse_units.at(places), moments.rounded_means()
    slopes = solution.weights[: len(places)].rounded()
    at_means = (rounded.standardised[places] * kept).reshape(1, -1) @ slopes
    at_means += solution.weights[len(places) :].sum(axis=0)
    if settings.regresses:
        at_means -= rounded.standardised[-1]
    at_means *= int(settings.intercept != "absorbed")
    weights = Floating.plain(slopes).times(per_unit.at((slice(None), np.newaxis))).at(kept)
    weights = Floating.joined([weights, Floating.plain(at_means)]).times(score)

    unit = score.times(score) if settings.loss and settings.regresses else score
    unit = costs.from_engine(unit.times(settings.cost_unit / problem.fill))
    figures = _scaling_figures(moments, rounded) | {
        "weights": Figure(WEIGHTS, weights, _WEIGHT_BITS),
        "objective": Figure(OBJECTIVE, _in_unit(solution.objective, unit), _FIGURE_BITS),
        **further,
    }
    if solution.excess is not None:
        figures["excess"] = Figure(GAP_BOUND, _in_unit(solution.excess, unit), _EXCESS_BITS)
    if solution.dispersion is not None:
        dispersion = Floating.plain(solution.dispersion)
        figures["dispersion"] = Figure(DISPERSION, dispersion, _FIGURE_BITS)
    shows_intercept = settings.has_intercept and not (
        (hidden.all() and hidden.any())
        or (support.rare[: len(used)] & _is_reference(settings, moments, used)).any()
    )
    shown = np.append(~hidden, shows_intercept)
    if (covariance := solution.covariance) is not None:
        variances = _variances(covariance, per_unit, moments.zeros[places])
        if solution.sandwich_exponent is not None:
            variances = variances.times(score.times(score)).shifted(solution.sandwich_exponent)
        elif settings.regresses:
            variances = costs.to_engine(variances)
        else:
            variances = variances.shifted(-costs.exponent)
        variances = variances.shifted(-problem.row_bits).at(shown)
        figures["variances"] = Figure(STANDARD_ERRORS, variances, _FIGURE_BITS)

    def outcome(opened: Mapping[str, Floats]) -> Outcome:
        model, variances = np.zeros((len(used) + 1, settings.outputs)), None
        model[[*places[kept], -1]] = opened["weights"].reshape(-1, settings.outputs)
        if "variances" in opened:
            variances = np.zeros(len(used) + 1)
            variances[np.append(places, -1)[shown]] = opened["variances"]
        excess, fold_scores = opened.get("excess"), opened.get("fold_scores")
        loss_unit = settings.cost_unit if settings.metric is None else 1.0
        counts: dict[str, Any] = {
            name: round(opened[name].item()) for name in ("clusters", "events") if name in opened
        }
        trained = Trained(
            weights=model.T,
            used=used.tolist(),
            objective=opened["objective"].item() + settings.nu,
            excess=None if excess is None else excess.item() * (1 + 2.0 ** (1 - _EXCESS_BITS)),
            steps=solution.steps,
            converged=solution.converged,
            settled=solution.settled,
            collinear=[] if solution.collinear is None else list(places_of(solution.collinear)),
            variances=variances,
            fold_scores=None if fold_scores is None else fold_scores * loss_unit,
            dispersion=opened["dispersion"].item() if "dispersion" in opened else None,
            **counts,
            **public,
        )
        return Outcome(_scaling(moments, opened), trained)

    return Findings(figures, outcome)


def _is_reference(settings: Settings, moments: Moments, used: Flags) -> Flags:
    levels = flags(settings.columns, "level") & ~np.array(moments.support.constant)
    return np.asarray(levels[: settings.width] & ~used)


def _in_unit(value: Secret, unit: Floating) -> Floating:
    """Multiply a value by its unit, scaling it up before rounding so that it keeps its digits."""
    size = value.scaled(10).rounded(50)
    return Floating(size.times(unit.mantissa.rounded(30)), unit.exponent - 10)


def _variances(covariance: Covariance, per_unit: Floating, zeros: Secret) -> Floating:
    """Return the variance of each slope, and of the score at 0, which may be very far away."""
    engine, far, factor = zeros.engine, 24, covariance.factor.rounded()
    if len(factor) == len(zeros):  # there is no intercept
        factor = concatenate([factor, 0 * factor[:1]])
    point = concatenate([zeros.rounded(), engine.constant(np.ones(1))])
    small = point.scaled(-far)
    length = Exponent.of(inner(small, small), -2 * far, 40, step=2).halved()
    length = Exponent(length.reaches, length.candidates + far)
    rows = per_unit.mantissa.reshape(-1, 1) * factor[:-1]
    rows = concatenate([rows, length.divide(point).reshape(1, -1) @ factor])
    variances = Covariance(rows.scaled(-_HEADROOM_BITS), covariance.middle).variances()
    exponents = concatenate([per_unit.exponent, length.value.reshape(1)]) + _HEADROOM_BITS
    return Floating(variances, 2 * exponents)


def _spread_is_shown(moments: Moments) -> Flags:
    varies = ~np.array(moments.support.constant)
    return np.asarray(moments.shown & flags(moments.columns, "scaled") & varies)


def _scaling_figures(moments: Moments, rounded: RoundedMeans) -> dict[str, Figure]:
    spreads = moments.spreads.at(_spread_is_shown(moments))
    return {
        "means": Figure(MEANS, rounded.means),
        "spreads": Figure(SPREADS, spreads, precision(moments.rows) + 1),
    }


def _scaling(moments: Moments, opened: Mapping[str, Floats]) -> Scaling:
    means, spreads = np.zeros((2, len(moments.columns)))
    means[moments.shown], spreads[_spread_is_shown(moments)] = opened["means"], opened["spreads"]
    return Scaling(moments.rows, moments.support, means, spreads)
