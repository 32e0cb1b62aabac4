"""The programs that train a linear model on secret shares.

Who sends what: every party has handed in its rows, or its columns, as `inputs.py` prepares them.
Who learns what: all computing roles see the bits by which a program steers. The leader opens the
result, once it has passed its checks.
What is assumed: the roles follow the protocol, and no two of them pool what they see.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.secure import costs
from unpooled.models.linear.secure.fold_scores import CLASS_SCORES, fold_score
from unpooled.models.linear.secure.inputs import OwnPart, pooled_columns, pooled_inputs
from unpooled.models.linear.secure.likelihood import RowLikelihood, SecureLikelihood
from unpooled.models.linear.secure.losses import SMOOTH
from unpooled.models.linear.secure.newton import Newton
from unpooled.models.linear.secure.problem import Problem, Refusal, Solution
from unpooled.models.linear.secure.results import Costs, Outcome, Units, open_result, open_scaling
from unpooled.models.linear.secure.settings import Penalty, Settings
from unpooled.models.penalised.secure.accelerated import Accelerated
from unpooled.models.penalised.secure.hinges import Hinges
from unpooled.models.penalised.secure.lasso import Lasso
from unpooled.mpc.arithmetic import nearest, reciprocal
from unpooled.mpc.engine import Engine
from unpooled.mpc.floating import Floating
from unpooled.mpc.job import EngineName, Inputs, Program
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input, Layout
from unpooled.schema.folds import folds_of
from unpooled.stats.secure_moments import Moments, flags

_LARGEST_RIDGE_BITS = 12
_RARE_RIDGE = 2.0**-18  # gives a finite weight to a rare level whose rows are all of one class
_SCORE_BITS = 24


class Standardisation(Program, frozen=True, kw_only=True):
    """Only the rounded means and spreads, which a kernel needs before training."""

    settings: Settings

    def run(self, engine: Engine, inputs: Inputs) -> Outcome:
        try:
            return open_scaling(_moments(engine, self.settings, inputs))
        except Refusal as refusal:
            return Outcome.refused(refusal)


class LinearTraining(Program, frozen=True, kw_only=True):
    settings: Settings

    def arranged(self, own: OwnPart) -> tuple[OwnPart, dict[str, Input]]:
        """A party's rows as they are to be handed in, and what it hands in beside them."""
        return own, {}

    def trainer(self, engine: Engine, inputs: Inputs) -> "Trainer":
        return Trainer(engine, self.settings, inputs)

    def run(self, engine: Engine, inputs: Inputs) -> Outcome:
        trainer: Trainer | None = None
        try:
            trainer = self.trainer(engine, inputs)
            return trainer.run()
        except Refusal as refusal:
            return Outcome.refused(refusal, trainer.used if trainer else None)

    def forecast(self, layouts: Sequence[Layout], engine: EngineName, roles: int) -> str:
        sizes = [layout["rows"][0][0] for layout in layouts]
        rows = sizes[0] if self.settings.by_columns else sum(sizes)
        return costs.forecast(self.settings, rows, engine, roles)


def _moments(engine: Engine, settings: Settings, inputs: Inputs) -> Moments:
    engine.opened.enter("row counts")  # the shapes of the shares show them
    tables = pooled_columns(inputs, settings.by_columns)
    rows = sum(len(table["rows"]) for table in tables)
    if settings.too_large(rows):
        raise Refusal("size", rows=rows)
    if rows < settings.min_count:
        raise Refusal("few rows", rows=rows)
    moments = Moments(tables, settings.columns, settings.min_count)
    if any(moments.support.too_fine):
        raise Refusal("too fine", np.array(moments.support.too_fine), of_all=True)
    moments.join()
    return moments


class Trainer:
    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        self._engine, self._settings = engine, settings
        self._moments = moments = _moments(engine, settings, inputs)
        self._rare = moments.support.rare[: settings.width]
        constant, seldom = np.array(moments.support.constant), np.array(moments.support.seldom)
        centred, level = flags(settings.columns, "centred"), flags(settings.columns, "level")
        absent = constant & np.array(moments.support.few_nonzero)
        self._absent = absent[: settings.width]
        self._needless = (absent | np.where(centred, constant, seldom))[: settings.width]
        self._flat = (constant & ~level & ~seldom)[: settings.width]
        self._flat[settings.products] &= ~self._absent[settings.products]
        self.signs: Floats = np.zeros(settings.width)  # of the infinite weights of levels set aside
        self.clusters: int | None = None
        self.events: int | None = None
        self._costs = Costs()
        self.used = ~self._needless  # the columns of the present problem, before any intercept

        table = moments.standardised(np.append(self.used, [True] * settings.regresses).astype(bool))
        self._targets, self._sample_weights = self._labels(table, inputs)
        ones = engine.constant(np.ones((moments.rows, int(settings.has_intercept))))
        self._table = concatenate([table[:, : int(self.used.sum())], ones], axis=1).as_factor()
        self._score_unit = self._find_score_unit()

    def run(self) -> Outcome:
        settings, scores = self._settings, None
        if settings.intervals and self._flat.any():
            raise Refusal("collinearity", self._flat, of_all=True)
        best = 0
        if settings.folds:
            best, scores = self._cross_validate()
        problem = self._problem(settings.penalties[best])
        solution = self._solve(problem, settings.intervals)
        units = Units(self._moments, self.used, self._score_unit, self._costs)
        found = {"signs": self.signs, "clusters": self.clusters, "events": self.events}
        found["robust"] = self._settings.errors == "robust"
        return open_result(
            settings, problem, solution, units, penalty=best, fold_scores=scores, **found
        )

    def _labels(self, table: Secret, inputs: Inputs) -> tuple[Secret, Secret | None]:
        settings, rows = self._settings, len(table)
        if settings.regresses:
            return table[:, -1:], None
        if not settings.classes:
            return self._engine.constant(np.zeros((rows, 1)), 0), None
        classes = pooled_inputs(inputs, "classes")
        sizes = classes.sum(axis=0)
        if self._engine.decide("refusal", (sizes > rows - 1).sum()):
            raise Refusal("one class")
        targets = (classes if settings.classes > 2 else classes[:, 1:]).as_factor()
        if settings.class_weights is None:
            return targets, None
        weights: Secret | Floats = np.array(settings.class_weights)
        if not settings.class_weights:
            weights = reciprocal(sizes / rows, 1 / rows) / settings.classes
        own = (classes @ weights.reshape(-1, 1)).rounded()
        if settings.classes > 2 and settings.loss not in SMOOTH:
            # As in scikit-learn, "the rest" against one class is left unweighted.
            own = targets * own + (1 - targets) * (1 / settings.cost_unit)
        return targets, own.as_factor()

    def _find_score_unit(self) -> Floating:
        """The size of the scores, in which the solvers measure them."""
        if not ((settings := self._settings).regresses or settings.nu):
            return Floating.plain(self._engine.constant(1, 0))
        units = self._moments.units
        if settings.regresses:
            return units.at(-1)
        # One-class weights are a mean of rows, so its scores are the rows' products.
        scaled, least = flags(settings.columns, "scaled"), [c.least_unit for c in settings.columns]
        squares = (units.times(units).fixed(28) - np.square(least)) * ~scaled + scaled
        return Floating.of(squares.sum().rounded() * 0.1 + 2.0**-20)

    def _problem(self, penalty: Penalty) -> Problem:
        settings, self.used = self._settings, ~self._needless
        aside = settings.contrasts.with_nested(self.signs != 0)
        self.used &= ~aside
        if not penalty.alpha and settings.intercept in ("free", "absorbed"):
            if (unfit := settings.contrasts.unfit(self._rare | aside)).any():
                raise Refusal("reference", unfit, of_all=True)
            self.used[settings.contrasts.references(self._rare | aside, self._absent)] = False
        kept = np.append(self.used[~self._needless], [True] * settings.has_intercept)
        if not kept.any():
            raise Refusal("few rows", rows=self._moments.rows)
        table = self._table if kept.all() else self._table[:, kept.astype(bool)]
        problem = Problem(
            table,
            self._targets,
            self._sample_weights,
            settings.tol,
            settings.max_steps,
            alpha=penalty.ridge,
            nu=settings.nu,
            widest=costs.widest_inverted(len(self._engine.channel.names)),
        )
        if penalty.alpha:
            return self._penalised(problem, penalty)
        rare = self._by_weight(self._rare[self.used], intercept=0.0)
        return (
            replace(problem, ridges=self._engine.constant(_RARE_RIDGE * rare))
            if rare.any()
            else problem
        )

    def _penalised(self, problem: Problem, penalty: Penalty) -> Problem:
        """The penalties in the solver's units, so that the optimum is the same."""
        settings, moments = self._settings, self._moments
        units = moments.model_units.at(np.flatnonzero(self.used))
        units = Floating.joined([units, Floating.plain(self._engine.constant(np.ones(1)))])
        ridges = self._costs.to_engine(units.times(units).times(penalty.ridge * problem.fill))
        parts = [ridges if settings.loss in SMOOTH else ridges.times(self._score_unit)]
        if settings.regresses:
            per_label = moments.inverse_units.at(-1)
            parts.append(units.times(per_label).times(penalty.lasso * problem.fill))
            parts.append(per_label.times(settings.epsilon))
        elif penalty.lasso:
            parts.append(units.times(penalty.lasso * problem.fill))
        fixed = Floating.joined(parts).fixed(_LARGEST_RIDGE_BITS + 6).rounded().reshape(-1, 1)
        width, count = problem.width, len(units.mantissa)
        if self._engine.decide("refusal", fixed[:count].sum() > count * 2**_LARGEST_RIDGE_BITS):
            raise Refusal("penalty")
        penalised = self._by_weight(np.ones(count - 1), settings.intercept != "free")
        return replace(
            problem,
            ridges=fixed[:width] * penalised,
            lassos=fixed[count : count + width] * penalised if penalty.lasso else None,
            plain_ridge=fixed[count - 1],
            penalised=penalised,
            tube=fixed[-1, 0] if settings.regresses and settings.loss not in SMOOTH else None,
        )

    def _by_weight(self, values: Floats | Flags, intercept: float) -> Floats:
        last = [intercept] * self._settings.has_intercept
        return np.append(values, last).astype(np.float64)[:, np.newaxis]

    def _solve(self, problem: Problem, intervals: bool = False) -> Solution:
        if (loss := SMOOTH.get(self._settings.loss)) is None:
            return Hinges(problem).solve()
        if problem.lassos is not None:
            return Lasso(problem, loss).solve()
        if self._settings.by_newton(problem.width) and (intervals or not problem.is_wide):
            return Newton(self._likelihood(problem), intervals).solve()
        return Accelerated(problem, loss).solve()

    def _likelihood(self, problem: Problem) -> SecureLikelihood:
        return RowLikelihood(problem, SMOOTH[self._settings.loss])

    def _cross_validate(self) -> tuple[int, Floats]:
        """The best penalty and every mean score. No fold's model or score is opened."""
        settings, engine = self._settings, self._engine
        folds = np.concatenate(
            [folds_of(n, settings.folds, settings.seed) for n in self._moments.sizes]
        )
        if np.bincount(folds, minlength=settings.folds).min() < settings.min_count:
            raise Refusal("fold")
        means = []
        for penalty in settings.penalties:
            problem, scores = self._problem(penalty), []
            for fold in range(settings.folds):
                weights = self._solve(problem.part(np.flatnonzero(folds != fold))).weights
                scores.append(self._score(problem.part(np.flatnonzero(folds == fold)), weights))
            means.append(stack(scores).sum() / settings.folds)
        rounded = nearest(stack(means).scaled(_SCORE_BITS))
        best = int(
            engine.decide("fold scores", rounded[:, np.newaxis] < rounded).any(axis=1).argmin()
        )
        if settings.metric == "rmse":
            errors = Floating.plain(stack(means)).times(self._score_unit)
            return best, errors.significant(np.array(_SCORE_BITS - 4)).open("fold scores")
        unit = 1.0 if settings.metric in CLASS_SCORES else settings.cost_unit
        return best, engine.open("fold scores", rounded) * unit / 2**_SCORE_BITS

    def _score(self, held: Problem, weights: Secret) -> Secret:
        return fold_score(held, held.table @ weights, self._settings)
