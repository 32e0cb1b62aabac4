"""What all computing roles know of a training: its options, and the kind of each column."""

import math
from typing import Self

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import BeyondEngine
from unpooled.models.linear.design import centres_label, outputs_of
from unpooled.models.linear.hypotheses import Hypothesis, hypotheses, spline_grids, subgroup_columns
from unpooled.models.linear.objective import Intercept, ObjectiveOf, goes_by_loss
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.check_settings import CheckSettings, column_traits
from unpooled.models.linear.secure.structure import sharp_parts
from unpooled.schema.labels import class_weights
from unpooled.schema.types import Schema, Term
from unpooled.stats.base import LOSSES, Likelihood, Loss
from unpooled.stats.contrasts import Contrasts
from unpooled.stats.links import IDENTITY
from unpooled.stats.secure_moments import Column
from unpooled.stats.terms import term_columns
from unpooled.wire.codec import MalformedError

MAX_ROWS = 500_000
MAX_STREAMED_ROWS, MAX_STREAMED_CELLS = 2_000_000, 200_000_000
MAX_CONDENSED_ROWS = 100_000_000
MAX_WIDTH = 4096
MAX_CELLS = 30_000_000
MAX_NEWTON_WIDTH = 256
_SMALLEST_ALPHA = 1e-8
_WIDEST_CLASS_WEIGHTS = 1e6


class Penalty(msgspec.Struct, frozen=True):
    alpha: float
    ridge: float  # in units of `Settings.cost_unit`
    lasso: float  # likewise


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The public settings of a secure training. They hold no name, so a helper may see them."""

    loss: str | None  # the `key` of a smooth loss; None for a hinge
    columns: list[Column]  # the encoded ones, any `beside` them, and the label if it is a number
    beside: list[str]  # judged with the columns: any sharp parts, the outcome, offset and weights
    check: CheckSettings | None  # None: the disclosure check is switched off
    contrasts: Contrasts
    products: list[int]  # the terms that are 0 outside some levels, which no row may hold together
    components: int  # of a kernel whose features will take the place of these columns
    classes: int
    regresses: bool  # whether the label is a number on the scale of the scores
    intercept: Intercept
    penalties: list[Penalty]
    class_weights: list[float] | None  # empty: balanced
    cost_unit: float  # what those have been divided by
    nu: float
    epsilon: float
    tol: float
    max_steps: int
    intervals: bool
    errors: str | None  # None: robust, unless all weights are whole numbers
    sets_aside: bool  # the rows of levels in which the outcome never varies
    hessian_option: str  # for whose sake Newton's method must train, however wide the table
    folds: int
    metric: str | None  # of --cv; None for the model's own loss
    seed: int
    min_count: int
    by_columns: bool
    condenses: bool  # whether a party hands in a triangle with its rows' moments, and not the rows
    streams: bool  # whether the study lets Newton's method take the rows a chunk at a time
    starts_at_own_fits: bool
    owners: list[int] = []  # with split columns, the place in the plan of the party that has each
    terms: list[list[int]] = []  # with intervals, the encoded columns of each
    hypotheses: list[Hypothesis] = []
    splines: list[Floats] = []  # for each, the combinations of coefficients that make its curve
    focus: list[int] | None = None  # for a subgroup, the only columns that get any figure

    @classmethod
    def of(cls, study: LinearStudy, schema: Schema, form: str, objective_of: ObjectiveOf) -> Self:
        """Derive the settings from a study. With a kernel, the columns are its features."""
        outputs, (weights, unit) = outputs_of(schema), _class_weights(study, schema)
        alphas = study.alphas or (study.alpha,)
        objectives = [
            objective_of(msgspec.structs.replace(study, alpha=a), outputs) for a in alphas
        ]
        objective = objectives[0]
        penalties = [
            Penalty(alpha, each.ridge / unit, each.lasso / unit)
            for alpha, each in zip(alphas, objectives, strict=True)
        ]
        _check_penalties(study, penalties, unit)
        least, contrasts = math.sqrt(max(p.ridge for p in penalties)), Contrasts.of(schema)
        columns = _columns(study, schema, form, objective.absorbs_means, least)
        products = [
            at.start for term, at in schema.spans() if isinstance(term, Term) and term.levels
        ]
        regresses, check, beside = study.regresses and objective.loss.link is IDENTITY, None, []
        if study.checks_disclosure:
            check, beside = CheckSettings.of(study, schema), _beside(study, schema, regresses)
            if not schema.fourier:
                traits = zip(columns, column_traits(schema, check.penalised), strict=True)
                columns = [msgspec.structs.replace(column, **more) for column, more in traits]
            columns += [
                Column(False, False, name != "weights", False, False, beside=True)
                for name in beside
            ]
        if regresses:
            centred = centres_label(study, objective)
            columns.append(Column(False, False, centred, scaled=False, shows_mean=centred))
        if study.within is not None:
            columns = [msgspec.structs.replace(own, shows_mean=False) for own in columns]
        is_plain = isinstance(objective.loss, Likelihood) and not (
            penalties[0].lasso or study.cv or study.vertical
        )
        return cls(
            loss=None if objective.loss.kinked else objective.loss.key,
            columns=columns,
            beside=beside,
            check=check,
            contrasts=contrasts,
            products=[] if schema.fourier else products,
            components=study.components if study.kernel == "rbf" else 0,
            classes=len(schema.label.classes),
            regresses=regresses,
            intercept=objective.intercept,
            penalties=penalties,
            class_weights=weights,
            cost_unit=unit,
            nu=objective.nu,
            epsilon=study.epsilon,
            tol=study.tol,
            max_steps=study.max_rounds,
            intervals=study.intervals,
            errors=study.errors,
            sets_aside=study.sets_levels_aside and not any(alphas) and bool(contrasts.categories),
            hessian_option=study.hessian_option,
            folds=study.cv or 0,
            metric=None if goes_by_loss(study, objective.loss) else study.metric or "r2",
            seed=study.seed,
            min_count=study.min_count,
            by_columns=study.vertical,
            condenses=needs_only_moments(study, objective.loss)
            and form not in ("sparse", "LIBSVM")
            and schema.inputs <= MAX_NEWTON_WIDTH,
            streams=is_plain and not study.cluster and study.engine != "spu",
            starts_at_own_fits=is_plain
            and study.classifies
            and outputs == 1
            and schema.inputs <= MAX_NEWTON_WIDTH
            and not (study.offset or study.class_weight or study.kernel == "rbf"),
            terms=[*term_columns(study.parsed_formula, schema).values()] if study.intervals else [],
            hypotheses=[*hypotheses(study, schema).values()],
            splines=[grid.contrasts for grid in spline_grids(study, schema)],
            focus=None if study.within is None else [*subgroup_columns(study, schema)],
        )

    @property
    def unopened(self) -> Flags:
        """Flag the columns, and then the intercept, whose figures nobody has asked for."""
        places = range(self.width + 1)
        return ~np.isin(places, places if self.focus is None else self.focus)

    @property
    def smooth_loss(self) -> Loss | None:
        if self.loss is not None and self.loss not in LOSSES:
            raise MalformedError
        return None if self.loss is None else LOSSES[self.loss]()

    @property
    def width(self) -> int:
        return len(self.columns) - len(self.beside) - self.regresses

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    @property
    def has_intercept(self) -> bool:
        return self.intercept in ("penalised", "free")

    @property
    def effort(self) -> int:
        """The time and memory of this training, as a multiple of those of logistic regression."""
        if (loss := self.smooth_loss) is not None and loss.has_parameter:
            return 8
        return 4 if self.intercept == "absorbed" else 1 + self.by_columns

    def by_newton(self, width: int) -> bool:
        serves = isinstance(self.smooth_loss, Likelihood) and width <= MAX_NEWTON_WIDTH + 1
        return serves or bool(self.hessian_option)

    def too_large(self, rows: int) -> str:
        """Say why so many rows cannot be served. The text is empty if they can."""
        width = max(self.width, self.components)
        streams = self.streams and width <= MAX_NEWTON_WIDTH
        most, cells = (MAX_STREAMED_ROWS, MAX_STREAMED_CELLS) if streams else (MAX_ROWS, MAX_CELLS)
        if rows > (most := MAX_CONDENSED_ROWS if self.condenses else most):
            return f"Secure computation takes {most:,} rows at most, and there are {rows:,}."
        if width > (most := MAX_NEWTON_WIDTH if self.hessian_option else MAX_WIDTH):
            what = (
                f"{self.hessian_option} under mpc" if self.hessian_option else "Secure computation"
            )
            return f"{what} takes {most:,} encoded columns at most, and there are {width:,}."
        # A comparison takes far more memory than a cell, and there are some for each row and class.
        if not self.condenses and rows * (width + 20 * self.outputs) * self.effort > cells:
            return (
                f"{rows:,} rows of {width:,} encoded columns, with {self.outputs:,} output(s), are "
                "more than secure computation can hold."
            )
        return ""


def needs_only_moments(study: LinearStudy, loss: Loss) -> bool:
    """Whether all that the engine works out follows from the sums of products of the columns."""
    needs_rows = study.vertical or study.weights or study.cluster or study.errors == "robust"
    return loss.has_scale and study.kernel != "rbf" and not needs_rows


def _columns(
    study: LinearStudy, schema: Schema, form: str, free: bool, least: float
) -> list[Column]:
    """Say how the engine treats each column. A `free` intercept lets any column be centred."""
    raw = Column(False, gaps=False, centred=free, scaled=False, shows_mean=False, least_unit=least)
    if schema.fourier or form == "LIBSVM":
        return [raw] * schema.inputs
    scaled, dense = study.standardize, form != "sparse"
    number = Column(
        level=False,
        gaps=dense and study.missing == "mean",
        centred=free or (study.centres and dense),
        scaled=scaled,
        shows_mean=True,
        least_unit=0.0 if scaled else least,
    )
    level = msgspec.structs.replace(raw, level=True)
    return [level if is_level else number for is_level in schema.one_hot()]


def _beside(study: LinearStudy, schema: Schema, regresses: bool) -> list[str]:
    outcome = study.supervised and not regresses and len(schema.label.classes) <= 2
    wanted = {"outcome": outcome, "offset": study.offset, "weights": study.weights}
    parts = [f"part {k}" for k in range(len(sharp_parts(study, schema)))]
    return parts + [name for name, is_given in wanted.items() if is_given]


def _class_weights(study: LinearStudy, schema: Schema) -> tuple[list[float] | None, float]:
    if not isinstance(study.class_weight, dict):
        return ([] if study.class_weight else None), 1.0
    weights = class_weights(study, schema.label, np.empty(0))
    assert weights is not None
    used = np.append(weights[weights > 0], [1.0] * (len(weights) > 2))
    if used.max() > _WIDEST_CLASS_WEIGHTS * used.min():
        raise BeyondEngine(
            "The class weights are too far apart for the fixed point of secure computation. "
            f"Keep them within a factor of {_WIDEST_CLASS_WEIGHTS:,.0f}."
        )
    unit = math.sqrt(used.max() * used.min())
    return (weights / unit).tolist(), unit


def _check_penalties(study: LinearStudy, penalties: list[Penalty], unit: float) -> None:
    for penalty in penalties:
        if study.classifies and 0 < penalty.ridge < _SMALLEST_ALPHA:
            raise BeyondEngine(
                f"--alpha {penalty.alpha:g} is too small for the fixed point of secure "
                f"computation. Use {_SMALLEST_ALPHA * unit:g} or more."
            )
    if not study.supervised and study.nu < 1e-3:
        raise BeyondEngine("Secure computation needs a --nu of 0.001 or more.")
