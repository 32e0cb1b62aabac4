"""The figures of a trained model, put in their original units while they are secret."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import CurvePoint
from unpooled.models.linear.openings import (
    DISPERSION,
    GAP_BOUND,
    MEANS,
    OBJECTIVE,
    SPREADS,
    STANDARD_ERRORS,
    WEIGHTS,
)
from unpooled.models.linear.secure.hiding import Hiding, Verdict
from unpooled.models.linear.secure.problem import Cause, Problem, Refusal, Solution
from unpooled.models.linear.secure.rounding import VARIANCE_DIGITS, figure_digits, weight_steps
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.task import places_of
from unpooled.mpc.arithmetic import reciprocal
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.matrices import inner
from unpooled.mpc.secret import RangeTests, Secret, concatenate
from unpooled.stats.inference import Covariance
from unpooled.stats.secure_moments import RoundedMeans, Support, flags

_WEIGHT_BITS, _FIGURE_BITS, _EXCESS_BITS = 36, 24, 8
_COUNTS = ("clusters", "events", "events_rounded")
_HEADROOM_BITS = 14  # a variance can be 2**72 times another


class Scaling(msgspec.Struct, frozen=True):
    """The opened mean and spread of each column and any label, with 0 for those not opened."""

    rows: int
    support: Support
    means: Floats
    spreads: Floats
    verdict: Verdict


class Statistic(msgspec.Struct, frozen=True):
    place: int | None  # among the model's hypotheses or terms; None for all terms together
    df: int
    value: float


class Trained(msgspec.Struct, frozen=True, kw_only=True):
    weights: Floats  # in original units; last, the score where each centred column has its mean
    used: list[bool]  # the columns that were fitted
    objective: float | None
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
    events_rounded: int = 0  # 1 if that is not their exact number
    dispersion: float | None = None
    tests: list[Statistic] = []  # of `Settings.hypotheses`, before any dispersion
    bands: dict[int, Floats] = {}  # the variances along `Settings.splines`, likewise
    hazard_tests: list[Statistic] = []  # that the hazards of `Settings.terms` are proportional
    baseline: list[CurvePoint] | None = None  # the survival at the opened means


class Outcome(msgspec.Struct, frozen=True):
    scaling: Scaling | None = None
    trained: Trained | None = None
    cause: Cause | None = None
    columns: list[int] = []
    rows: int = 0
    components: int = 0  # how many Fourier features a kernel may have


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
    hiding: Hiding
    score: Floating
    costs: Costs


def refusal_findings(engine: Engine, refusal: Refusal) -> Findings:
    engine.range_tests = RangeTests()  # no figure rests on them
    columns = [] if refusal.columns is None else np.flatnonzero(refusal.columns).tolist()
    outcome = Outcome(cause=refusal.cause, columns=columns, rows=refusal.rows)
    return Findings({}, lambda opened: outcome)


def scaling_findings(engine: Engine, hiding: Hiding) -> Findings:
    """Declare what a kernel needs before its features can be worked out."""
    figures = _scaling_figures(hiding, hiding.moments.rounded_means())
    components = hiding.most_components(engine)
    return Findings(
        figures, lambda opened: Outcome(_scaling(hiding, opened), components=components)
    )


def model_findings(
    settings: Settings,
    problem: Problem,
    solution: Solution,
    units: Units,
    further: Mapping[str, Figure],
    public: Mapping[str, Any],
    parts: Mapping[str, Findings],
) -> Findings:
    """Declare the figures of a trained model to open, and how they make up its `Outcome`.

    `public` has those fields of `Trained` that all roles know, `further` those that are a
    figure, and `parts` those that follow from findings of their own.
    """
    (hiding, score, costs), used = units, problem.used
    rounded = hiding.moments.rounded_means(bool(settings.check) and not settings.intervals)
    digits = figure_digits(problem.rows) if settings.check else _FIGURE_BITS
    unit = score.times(score) if settings.loss and settings.regresses else score
    unit = costs.from_engine(unit.times(settings.cost_unit / problem.fill))
    figures = _scaling_figures(hiding, rounded) | {
        "weights": _weights_figure(settings, problem, solution, units, rounded),
        **further,
    }
    if solution.objective is not None:
        figures["objective"] = Figure(OBJECTIVE, _in_unit(solution.objective, unit), digits)
    if solution.excess is not None:
        figures["excess"] = Figure(GAP_BOUND, _in_unit(solution.excess, unit), _EXCESS_BITS)
    if solution.dispersion is not None:
        figures["dispersion"] = Figure(DISPERSION, Floating.plain(solution.dispersion), digits)
    if solution.covariance is not None:
        figures["variances"] = _variances_figure(settings, problem, solution, units)

    for field, part in parts.items():
        figures |= {f"{field} {key}": figure for key, figure in part.figures.items()}

    def among_all(opened: Floats) -> Floats:
        """Give each column and the intercept a row, with 0 for whatever has no figure."""
        whole = np.zeros((len(used) + 1, *opened.shape[1:]))
        whole[np.append(used, True)] = np.nan_to_num(opened)
        return whole

    def outcome(opened: Mapping[str, Floats]) -> Outcome:
        excess, fold_scores = opened.get("excess"), opened.get("fold_scores")
        loss_unit = settings.cost_unit if settings.metric is None else 1.0
        counts: dict[str, Any] = {
            name: round(opened[name].item()) for name in _COUNTS if name in opened
        }
        for field, part in parts.items():
            counts[field] = part.result({key: opened[f"{field} {key}"] for key in part.figures})
        trained = Trained(
            weights=among_all(opened["weights"]).T,
            used=used.tolist(),
            objective=opened["objective"].item() + settings.nu if "objective" in opened else None,
            excess=None if excess is None else excess.item() * (1 + 2.0 ** (1 - _EXCESS_BITS)),
            steps=solution.steps,
            converged=solution.converged,
            settled=solution.settled,
            collinear=[] if solution.collinear is None else list(places_of(solution.collinear)),
            variances=among_all(opened["variances"]) if "variances" in opened else None,
            fold_scores=None if fold_scores is None else fold_scores * loss_unit,
            dispersion=opened["dispersion"].item() if "dispersion" in opened else None,
            **counts,
            **public,
        )
        return Outcome(_scaling(hiding, opened), trained)

    return Findings(figures, outcome)


def origins_of(hiding: Hiding, rounded: RoundedMeans) -> Secret:
    """Return where each column's opened mean, or else its 0, lies on the engine's scale."""
    is_shown = _mean_is_shown(hiding)
    return rounded.standardised * is_shown + hiding.moments.zeros * ~is_shown


def _weights_figure(
    settings: Settings, problem: Problem, solution: Solution, units: Units, rounded: RoundedMeans
) -> Figure:
    """Return the slopes in original units, and then the score at the opened means.

    That score takes a column with no opened mean at 0, or if it is `averaged` at its secret mean.
    """
    hiding, places = units.hiding, np.flatnonzero(problem.used)
    moments, origins = hiding.moments, origins_of(hiding, rounded)
    slopes = solution.weights[: len(places)].rounded()
    at_means = (origins[places] * ~hiding.averaged[places]).reshape(1, -1) @ slopes
    at_means += solution.weights[len(places) :].sum(axis=0)
    if settings.regresses:
        at_means -= origins[-1]
    at_means *= int(settings.intercept != "absorbed")
    one = Floating.plain(problem.engine.constant(np.ones(1)))
    per_unit = Floating.joined([moments.inverse_units.at(places), one]).times(units.score)
    factors, exponents = per_unit.at((slice(None), np.newaxis))
    factors = factors.as_factor()
    weights = Floating(concatenate([slopes, at_means.rounded()]) * factors, exponents)
    hidden = np.append(hiding.hidden[places], False) | settings.unopened[[*places, -1]]
    hidden = hidden[:, np.newaxis]
    if settings.check is None:
        return Figure(WEIGHTS, weights, _WEIGHT_BITS, hidden)
    steps = weight_steps(settings, problem, solution)
    steps = steps[np.minimum(range(len(factors)), len(steps) - 1)] * factors
    return Figure(WEIGHTS, weights, hidden=hidden, squared_step=steps * steps)


def _variances_figure(
    settings: Settings, problem: Problem, solution: Solution, units: Units
) -> Figure:
    hiding, places = units.hiding, np.flatnonzero(problem.used)
    assert solution.covariance is not None
    per_unit, zeros = hiding.moments.inverse_units.at(places), hiding.moments.zeros[places]
    variances = _variances(solution.covariance, per_unit, zeros)
    variances = in_true_units(variances, settings, problem, solution, units)
    has_intercept = settings.has_intercept and not hiding.averaged[places].any()
    hidden = np.append(hiding.hidden[places], not has_intercept) | settings.unopened[[*places, -1]]
    digits = VARIANCE_DIGITS if settings.check else _FIGURE_BITS
    return Figure(STANDARD_ERRORS, variances, digits, hidden)


def in_true_units(
    variances: Floating, settings: Settings, problem: Problem, solution: Solution, units: Units
) -> Floating:
    """Give variances from the solution's covariance the factors that it lacks."""
    hiding, score, costs = units
    if solution.sandwich_exponent is not None:
        variances = variances.times(score.times(score)).shifted(solution.sandwich_exponent)
    elif settings.regresses:
        variances = _with_true_freedom(costs.to_engine(variances), problem, hiding)
    else:
        variances = variances.shifted(-costs.exponent)
    return variances.shifted(-problem.row_bits)


def _with_true_freedom(variances: Floating, problem: Problem, hiding: Hiding) -> Floating:
    """Give back the degrees of freedom of the hidden columns that hold nothing."""
    if not len(thin := np.flatnonzero(problem.used & hiding.thin)):
        return variances
    freedom = problem.rows - problem.width
    regained = hiding.moments.constant[thin].sum().reshape(1) / freedom
    return variances.times(Floating.plain(reciprocal((1 + regained).scaled(-2), 0.25).scaled(-2)))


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


def _mean_is_shown(hiding: Hiding) -> Flags:
    shown = flags(hiding.moments.columns, "shows_mean") & ~hiding.moments.support.rare
    shown[: len(hiding.hidden)] &= ~hiding.hidden
    return shown


def _scaling_figures(hiding: Hiding, rounded: RoundedMeans) -> dict[str, Figure]:
    moments, shown = hiding.moments, _mean_is_shown(hiding)
    is_scaled = flags(moments.columns, "scaled") & ~np.array(moments.support.constant)
    return {
        "means": Figure(MEANS, rounded.means, hidden=~shown),
        "spreads": Figure(SPREADS, rounded.spreads, hidden=~(shown & is_scaled)),
    }


def _scaling(hiding: Hiding, opened: Mapping[str, Floats]) -> Scaling:
    return Scaling(
        rows=hiding.moments.rows,
        support=hiding.moments.support,
        means=np.nan_to_num(opened["means"]),
        spreads=np.nan_to_num(opened["spreads"]),
        verdict=hiding.verdict(),
    )
