"""Opening a trained model. Each figure is put in its original units and rounded while secret."""

from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.secure.problem import Cause, Covariance, Problem, Refusal, Solution
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.matrices import inner
from unpooled.mpc.secret import Secret, concatenate
from unpooled.stats.secure_moments import Moments, Support, flags, precision

_WEIGHT_BITS, _FIGURE_BITS, _EXCESS_BITS = 36, 24, 8
_HEADROOM_BITS = 14  # a variance can be 2**72 times another


class Scaling(msgspec.Struct, frozen=True):
    """For each column and any label. What is not shown is 0."""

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
    fold_scores: Floats | None
    signs: Floats  # of the infinite weights of the levels that were set aside
    robust: bool  # whether the variances are the sandwich's
    clusters: int | None
    events: int | None


class Outcome(msgspec.Struct, frozen=True):
    scaling: Scaling | None = None
    trained: Trained | None = None
    cause: Cause | None = None
    columns: list[int] = []
    rows: int = 0

    @classmethod
    def refused(cls, refusal: Refusal, used: Flags | None = None) -> Self:
        columns = np.zeros(0, bool) if refusal.columns is None else refusal.columns
        if refusal.columns is not None and used is not None and not refusal.of_all:
            columns = _among_all(columns, used)
        return cls(cause=refusal.cause, columns=np.flatnonzero(columns).tolist(), rows=refusal.rows)


class Costs(NamedTuple):
    """The engine's loss is the true one over 2**exponent. A mean loss is over the mean `weight`."""

    exponent: Secret | int = 0
    weight: Floating | None = None
    per_weight: Floating | None = None

    def to_engine(self, value: Floating) -> Floating:
        return (value.times(self.weight) if self.weight else value).shifted(-self.exponent)

    def from_engine(self, value: Floating) -> Floating:
        return (value.times(self.per_weight) if self.per_weight else value).shifted(self.exponent)


class Units(NamedTuple):
    moments: Moments
    used: Flags
    score: Floating
    costs: Costs


def open_scaling(moments: Moments) -> Outcome:
    opened = _open({"spreads": _spreads(moments)})
    return Outcome(_scaling(moments, moments.rounded_means().means, opened["spreads"]))


def open_result(
    settings: Settings,
    problem: Problem,
    solution: Solution,
    units: Units,
    fold_scores: Floats | None,
    **found: Any,
) -> Outcome:
    """`found` are those fields of the result that have been opened already."""
    moments, used, score, costs = units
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

    unit = score.times(score) if settings.smooth and settings.regresses else score
    unit = costs.from_engine(unit.times(settings.cost_unit / problem.fill))
    figures = {
        "spreads": _spreads(moments),
        "weights": (weights, _WEIGHT_BITS),
        "objective": (_in_unit(solution.objective, unit), _FIGURE_BITS),
    }
    if solution.excess is not None:
        figures["gap bound"] = (_in_unit(solution.excess, unit), _EXCESS_BITS)
    shows_intercept = settings.has_intercept and not (
        (hidden.all() and hidden.any())
        or (support.rare[: len(used)] & _is_reference(settings, units)).any()
    )
    shown = np.append(~hidden, shows_intercept)
    if settings.intervals:
        covariance = solution.covariance
        assert covariance is not None
        variances = _variances(covariance, per_unit, moments.zeros[places])
        if covariance.exponent is not None:
            variances = variances.times(score.times(score)).shifted(covariance.exponent)
        elif settings.regresses:
            variances = costs.to_engine(variances)
        else:
            variances = variances.shifted(-costs.exponent)
        figures["standard errors"] = (variances.shifted(-problem.row_bits).at(shown), _FIGURE_BITS)
    opened = _open(figures)

    model = np.zeros((len(used) + 1, settings.outputs))
    model[[*places[kept], -1]] = opened["weights"].reshape(-1, settings.outputs)
    spread = None
    if settings.intervals:
        spread = np.zeros(len(used) + 1)
        spread[np.append(places, -1)[shown]] = opened["standard errors"]
    excess = opened.get("gap bound")
    collinear = used & False if solution.collinear is None else _among_all(solution.collinear, used)
    trained = Trained(
        weights=model.T,
        used=used.tolist(),
        objective=opened["objective"].item() + settings.nu,
        excess=None if excess is None else excess.item() * (1 + 2.0 ** (1 - _EXCESS_BITS)),
        steps=solution.steps,
        converged=solution.converged,
        settled=solution.settled,
        collinear=np.flatnonzero(collinear).tolist(),
        variances=spread,
        fold_scores=fold_scores,
        **found,
    )
    return Outcome(_scaling(moments, rounded.means, opened["spreads"]), trained)


def _is_reference(settings: Settings, units: Units) -> Flags:
    levels = flags(settings.columns, "level") & ~np.array(units.moments.support.constant)
    return np.asarray(levels[: settings.width] & ~units.used)


def _in_unit(value: Secret, unit: Floating) -> Floating:
    """A value that may be tiny keeps its digits, since it is normalised before it is rounded."""
    size = value.scaled(10).rounded(50)
    return Floating(size.times(unit.mantissa.rounded(30)), unit.exponent - 10)


def _variances(covariance: Covariance, per_unit: Floating, zeros: Secret) -> Floating:
    """Of each slope, and of the score where all columns are 0, which may be very far away."""
    engine, far, factor = zeros.engine, 24, covariance.factor
    if len(factor) == len(zeros):  # there is no intercept
        factor = concatenate([factor, 0 * factor[:1]])
    point = concatenate([zeros.rounded(), engine.constant(np.ones(1))])
    small = point.scaled(-far)
    length = Exponent.of(inner(small, small), -2 * far, 40, step=2).halved()
    length = Exponent(length.reaches, length.candidates + far)
    rows = per_unit.mantissa.reshape(-1, 1) * factor[:-1]
    rows = concatenate([rows, length.divide(point).reshape(1, -1) @ factor])
    rows = rows.scaled(-_HEADROOM_BITS).as_factor()
    exponents = concatenate([per_unit.exponent, length.value.reshape(1)]) + _HEADROOM_BITS
    return Floating(((rows @ covariance.middle) * rows).sum(axis=1), 2 * exponents)


def _spread_is_shown(moments: Moments) -> Flags:
    varies = ~np.array(moments.support.constant)
    return np.asarray(moments.shown & flags(moments.columns, "scaled") & varies)


def _spreads(moments: Moments) -> tuple[Floating, int]:
    return moments.spreads.at(_spread_is_shown(moments)), precision(moments.rows) + 1


def _scaling(moments: Moments, means: Floating, spreads: Floats) -> Scaling:
    figures = np.zeros((2, len(moments.columns)))
    if moments.shown.any():
        figures[0, moments.shown] = means.open("means")
    figures[1, _spread_is_shown(moments)] = spreads
    return Scaling(moments.rows, moments.support, figures[0], figures[1])


def _open(figures: dict[str, tuple[Floating, int]]) -> dict[str, Floats]:
    """Round them all in the messages of one."""
    sizes = [own.mantissa.share.size for own, _ in figures.values()]
    bits = np.repeat([bits for _, bits in figures.values()], sizes).astype(np.float64)
    rounded = Floating.joined([own for own, _ in figures.values()]).significant(bits)
    ends = np.cumsum(sizes).tolist()
    return {
        name: rounded.at(slice(end - size, end)).open(name) if size else np.zeros(0)
        for name, size, end in zip(figures, sizes, ends, strict=True)
    }


def _among_all(marked: Flags, used: Flags) -> Flags:
    """From a problem's columns, which may end with its intercept."""
    among = np.zeros(len(used), bool)
    among[used] = marked[: int(used.sum())]
    return among
