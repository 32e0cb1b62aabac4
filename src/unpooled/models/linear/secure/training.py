"""The programs that train a linear model on secret shares.

Who sends what: every party has handed in its rows, or its columns, as `inputs.py` prepares them.
Who learns what: all computing roles see the bits by which a program steers. The leader opens the
result, once it has passed its checks.
What is assumed: the roles follow the protocol, and no two of them pool what they see.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.models.linear.openings import BEST_ALPHA, FOLD_SCORES
from unpooled.models.linear.secure import costs
from unpooled.models.linear.secure.combinations import Combinations
from unpooled.models.linear.secure.fold_scores import fold_score
from unpooled.models.linear.secure.hiding import Hiding, Tables
from unpooled.models.linear.secure.inputs import (
    SMALLER,
    PartyRows,
    pooled_inputs,
    repeated_tables,
    row_folds,
    sizes_of,
)
from unpooled.models.linear.secure.own_start import pooled_start
from unpooled.models.linear.secure.problem import Problem, Refusal, Solution
from unpooled.models.linear.secure.results import (
    Costs,
    Units,
    model_findings,
    refusal_findings,
    scaling_findings,
)
from unpooled.models.linear.secure.rounding import figure_digits
from unpooled.models.linear.secure.settings import Penalty, Settings
from unpooled.models.linear.secure.thin import AverageLevels
from unpooled.mpc.arithmetic import nearest, reciprocal
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.floating import Floating
from unpooled.mpc.job import EngineName, Inputs, Program
from unpooled.mpc.opened import REFUSAL, ROW_COUNTS
from unpooled.mpc.secret import Secret, concatenate
from unpooled.mpc.shares import Input, Layout
from unpooled.mpc.tall import stacked
from unpooled.stats.base import Likelihood
from unpooled.stats.cross_validation import CrossValidation, is_beaten
from unpooled.stats.secure_moments import flags, ones_of

_LARGEST_RIDGE_BITS = 12
_RARE_RIDGE = 2.0**-18  # gives a finite weight to a rare level whose rows are all of one class
_EMPTY_RIDGE = 2.0**-30  # gives one to a column that may hold no row
_SCORE_BITS = 24
_CELLS_AT_ONCE, _MOST_AT_ONCE = 2**23, 64  # of the folds' tables and trainings that share messages


class Standardisation(Program, frozen=True, kw_only=True):
    """The program that opens only the rounded means and spreads, which a kernel needs first."""

    settings: Settings

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        try:
            return scaling_findings(engine, _standardised(engine, self.settings, inputs))
        except Refusal as refusal:
            return refusal_findings(engine, refusal)


class LinearTraining(Program, frozen=True, kw_only=True):
    settings: Settings

    def arranged(self, part: PartyRows) -> tuple[PartyRows, dict[str, Input]]:
        """Return a party's rows as they are to be handed in, and what it hands in beside them."""
        return part, {}

    def trainer(self, engine: Engine, inputs: Inputs) -> "Trainer":
        raise NotImplementedError

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        try:
            return self.trainer(engine, inputs).fit()
        except Refusal as refusal:
            return refusal_findings(engine, refusal)

    def modules(self) -> list[str]:
        loss = self.settings.smooth_loss
        return [*super().modules(), *([type(loss).__module__] if loss else [])]

    def forecast(self, layouts: Sequence[Layout], engine: EngineName, roles: int) -> str:
        rows = self._rows(layouts)
        return "" if self.too_large(rows) else costs.forecast(self.expense(rows, engine, roles))

    def pair_traffic(self, layouts: Sequence[Layout]) -> float:
        return self.expense(self._rows(layouts), "builtin", 2).bytes

    def expense(self, rows: int, engine: EngineName, roles: int) -> costs.Expense:
        return costs.estimate(self.settings, rows, engine, roles)

    def _rows(self, layouts: Sequence[Layout]) -> int:
        sizes = [layout["size"][0][0] for layout in layouts]
        return sizes[0] if self.settings.by_columns else sum(sizes)

    def too_large(self, rows: int) -> str:
        """Say why so many rows cannot be served, and what to do. The text is empty if they can."""
        reason = self.settings.too_large(rows)
        return reason and f"{reason} {SMALLER}"


def _standardised(engine: Engine, settings: Settings, inputs: Inputs) -> Hiding:
    engine.opened.enter(ROW_COUNTS)  # the shapes of the shares show them
    rows = sum(sizes_of(settings, inputs))
    if settings.too_large(rows):
        raise Refusal("size", rows=rows)
    if rows < settings.min_count:
        raise Refusal("few rows", rows=rows)
    return Hiding(settings, inputs)


class Trainer(ABC):
    """Standardises the secret rows and poses the problem, which a subclass solves."""

    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        self._engine, self._settings = engine, settings
        self._hiding = hiding = _standardised(engine, settings, inputs)
        self._moments = moments = hiding.moments
        self._rare, self._absent, width = hiding.thin, hiding.absent, settings.width
        constant, seldom = np.array([moments.support.constant, moments.support.seldom])[:, :width]
        centred, level = (flags(settings.columns[:width], name) for name in ("centred", "level"))
        self._needless = self._absent | (centred & constant)
        self._flat = constant & ~level & ~seldom
        self._flat[settings.products] &= ~self._absent[settings.products]
        self._signs = np.zeros(width)  # of the infinite weights of levels set aside
        self._counts: dict[str, Figure] = {}  # further figures, by their fields in `Trained`
        self._costs, self._average = Costs(), None
        if hiding.omitted and (level & ~self._needless).any():
            self._average = AverageLevels(
                moments, settings.contrasts, ~self._needless, settings.min_count
            )
        labels = moments.standardised(
            np.arange(len(settings.columns)) >= width + len(settings.beside)
        )
        self._targets, self._sample_weights = self._labels(labels, inputs)
        # A subclass may put the rows of `_table` in another order.
        self._table = self._by_party = self._encoded()
        if repeated := repeated_tables(inputs):
            self._table = self._encoded(repeated)
        loss = cast(Likelihood, settings.smooth_loss)
        self._own_start = pooled_start(loss, inputs) if settings.starts_at_own_fits else None
        self._score_unit = self._find_score_unit()

    def _encoded(self, tables: Tables | None = None) -> Secret:
        """Return the needed columns and any ones, of all rows or of those in `tables`."""
        settings, by_party = self._settings, self._hiding.row_counts(tables)
        needed = np.pad(~self._needless, (0, len(settings.columns) - settings.width))
        standardise, counts = self._moments.standardiser(needed, tables), np.concatenate(by_party)
        parties = np.repeat(range(len(by_party)), list(map(len, by_party)))

        def encode(rows: slice) -> Secret:
            part = standardise(rows)
            part = self._average(part, parties[rows], counts[rows]) if self._average else part
            ones = ones_of(counts[rows])[:, : int(settings.has_intercept)]
            return concatenate([part, self._engine.constant(ones)], axis=1).rounded()

        return stacked((len(counts), len(needed)), encode, as_factor=True)

    @abstractmethod
    def _solve(self, problem: Problem, intervals: bool = False) -> Solution: ...

    @abstractmethod
    def _mean_loss(self, held: Problem, weights: Secret) -> Secret:
        """Return the model's own loss on some held-out rows."""

    def fit(self) -> Findings:
        settings, figures = self._settings, self._counts
        if settings.intervals and self._flat.any():
            raise Refusal("collinearity", self._flat)
        judged = self._used(with_references=settings.intercept == "none")
        self._hiding.judge_leverage(self._by_party, ~self._needless, judged, self._encoded)
        problems, best = list(map(self._problem, settings.penalties)), 0
        if settings.folds:
            best, figures["fold_scores"] = self._cross_validate(problems)
        problems[best], solution = self._final_fit(problems[best])
        units = Units(self._hiding, self._score_unit, self._costs)
        public = {"signs": self._signs, "penalty": best, "robust": settings.errors == "robust"}
        parts = self._further_findings(problems[best], solution, units)
        findings = model_findings(settings, problems[best], solution, units, figures, public, parts)
        if solution.support:  # last, so that the figures are worked out in its turns
            self._hiding.judge_support(solution.support)
        return findings

    def _final_fit(self, problem: Problem) -> tuple[Problem, Solution]:
        """Return the problem that was solved in the end, and its solution."""
        return problem, self._solve(problem, self._settings.intervals)

    def _further_findings(
        self, problem: Problem, solution: Solution, units: Units
    ) -> dict[str, Findings]:
        """Declare what else follows from the secret fit, by its field in `Trained`."""
        if solution.covariance is None:
            return {}
        return Combinations(self._settings, problem, solution, units).findings()

    def _labels(self, numbers: Secret, inputs: Inputs) -> tuple[Secret, Secret | None]:
        settings, rows = self._settings, len(numbers)
        if settings.regresses:
            return numbers, None
        if not settings.classes:
            return self._engine.constant(np.zeros((rows, 1)), 0), None
        classes = pooled_inputs(inputs, "classes")
        sizes = classes.sum(axis=0)
        if decide(REFUSAL, (sizes > rows - 1).sum()):
            raise Refusal("one class")
        self._hiding.judge_classes()
        targets = (classes if settings.classes > 2 else classes[:, 1:]).as_factor()
        if settings.class_weights is None:
            return targets, None
        weights: Secret | Floats = np.array(settings.class_weights)
        if not settings.class_weights:
            weights = reciprocal(sizes / rows, 1 / rows) / settings.classes
        row_weights = (classes @ weights.reshape(-1, 1)).rounded()
        if settings.classes > 2 and settings.loss is None:
            # As in scikit-learn, "the rest" against one class is left unweighted.
            row_weights = targets * row_weights + (1 - targets) * (1 / settings.cost_unit)
        return targets, row_weights.as_factor()

    def _find_score_unit(self) -> Floating:
        """Return the size of the scores, in which the solvers measure them."""
        if not ((settings := self._settings).regresses or settings.nu):
            return Floating.plain(self._engine.constant(1, 0))
        units = self._moments.units
        if settings.regresses:
            return units.at(-1)
        # One-class weights are a mean of rows, so its scores are the rows' products.
        scaled, least = flags(settings.columns, "scaled"), [c.least_unit for c in settings.columns]
        squares = (units.times(units).fixed(28) - np.square(least)) * ~scaled + scaled
        return Floating.of(squares.sum().rounded() * 0.1 + 2.0**-20)

    def _used(self, with_references: bool) -> Flags:
        """Flag the columns to fit, which may leave out a reference level of each category."""
        contrasts, check = self._settings.contrasts, self._settings.check
        aside = contrasts.with_nested(self._signs != 0)
        used: Flags = (
            ~self._needless & ~aside & ~(self._hiding.hidden & bool(check and check.penalised))
        )
        if not with_references:
            used[contrasts.references(self._rare | aside, self._absent)] = False
        return used

    def _problem(self, penalty: Penalty) -> Problem:
        settings = self._settings
        measures = not penalty.alpha and settings.intercept in ("free", "absorbed")
        unusable = (
            settings.contrasts.with_nested(self._signs != 0) | self._rare & ~self._hiding.hidden
        )
        if measures and (unfit := settings.contrasts.unfit(unusable)).any():
            raise Refusal("reference", unfit)
        used = self._used(with_references=not measures)
        kept = np.append(used[~self._needless], [True] * settings.has_intercept)
        if not kept.any():
            raise Refusal("few rows", rows=self._moments.rows)
        table = self._table
        if not kept.all():
            table = stacked(
                table.shape, lambda rows: self._table[rows][:, kept > 0], as_factor=True
            )
        problem = Problem(
            table,
            self._targets,
            self._sample_weights,
            settings.tol,
            settings.max_steps,
            used,
            self._moments.row_counts,
            classifies=bool(settings.classes),
            own_start=self._own_start,
            alpha=penalty.ridge,
            nu=settings.nu,
            widest=costs.widest_inverted(len(self._engine.channel.names)),
        )
        if penalty.alpha:
            return self._penalised(problem, penalty)
        if not (rare := self._by_weight(self._rare[used], intercept=0.0)).any():
            return problem
        ridge = _EMPTY_RIDGE if settings.regresses else _RARE_RIDGE
        return replace(problem, ridges=self._engine.constant(ridge * rare))

    def _penalised(self, problem: Problem, penalty: Penalty) -> Problem:
        """Put the penalties in the solver's units, so that the optimum is the same."""
        settings, moments = self._settings, self._moments
        units = moments.model_units.at(np.flatnonzero(problem.used))
        units = Floating.joined([units, Floating.plain(self._engine.constant(np.ones(1)))])
        ridges = self._costs.to_engine(units.times(units).times(penalty.ridge * problem.fill))
        parts = [ridges if settings.loss else ridges.times(self._score_unit)]
        if settings.regresses:
            per_label = moments.inverse_units.at(-1)
            parts.append(units.times(per_label).times(penalty.lasso * problem.fill))
            parts.append(per_label.times(settings.epsilon))
        elif penalty.lasso:
            parts.append(units.times(penalty.lasso * problem.fill))
        fixed = Floating.joined(parts).fixed(_LARGEST_RIDGE_BITS + 6).rounded().reshape(-1, 1)
        width, count = problem.width, len(units.mantissa)
        if decide(REFUSAL, fixed[:count].sum() > count * 2**_LARGEST_RIDGE_BITS):
            raise Refusal("penalty")
        penalised = self._by_weight(np.ones(count - 1), settings.intercept != "free")
        return replace(
            problem,
            ridges=fixed[:width] * penalised,
            lassos=fixed[count : count + width] * penalised if penalty.lasso else None,
            plain_ridge=fixed[count - 1],
            penalised=penalised,
            tube=fixed[-1, 0] if settings.regresses and settings.loss is None else None,
        )

    def _by_weight(self, values: Floats | Flags, intercept: float) -> Floats:
        last = [intercept] * self._settings.has_intercept
        return np.append(values, last).astype(np.float64)[:, np.newaxis]

    def _cross_validate(self, problems: list[Problem]) -> tuple[int, Figure]:
        """Return the best problem and every mean score. No fold's model or score is opened."""
        settings, sizes = self._settings, self._moments.sizes
        folds = np.concatenate([row_folds(settings, size) for size in sizes])
        if np.bincount(folds, self._moments.row_counts, settings.folds).min() < settings.min_count:
            raise Refusal("fold")
        validation = CrossValidation(folds, settings.folds)
        parts = [
            partial(self._fold_score, problem, *split)
            for split in validation.splits()
            for problem in problems
        ]
        at_once = min(max(_CELLS_AT_ONCE // self._table.size, 1), _MOST_AT_ONCE)
        found = self._engine.side_by_side(parts, at_once)
        for start in range(0, len(found), len(problems)):
            validation.record(found[start : start + len(problems)])
        means = validation.mean_scores()
        rounded = nearest(means.scaled(_SCORE_BITS))
        best = int(decide(BEST_ALPHA, is_beaten(rounded)).argmin())
        scores = Floating.plain(rounded).shifted(-_SCORE_BITS)
        if settings.metric == "rmse":
            scores = Floating.plain(means).times(self._score_unit)
        digits = figure_digits(sum(sizes)) if settings.check else _SCORE_BITS - 4
        return best, Figure(FOLD_SCORES, scores, digits)

    def _fold_score(self, problem: Problem, training: Indices, held_out: Indices) -> Secret:
        weights, held = self._solve(problem.part(training)).weights, problem.part(held_out)
        if self._settings.metric is None:
            return -self._mean_loss(held, weights)
        scores = held.table @ weights + held.extras.get("offset", 0)
        return fold_score(held, scores, self._settings)
