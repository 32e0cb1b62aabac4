"""The programs that train an online learner on secret shares.

Who sends what, who learns what, and what is assumed: as in `linear/secure/training.py`. Nothing is
handed round. The only bit of a pass that is shown says whether training has ended.
"""

from abc import abstractmethod
from dataclasses import fields

import numpy as np

from unpooled.models.linear.secure import costs
from unpooled.models.linear.secure.inputs import sizes_of
from unpooled.models.linear.secure.problem import Problem, Refusal, Solution
from unpooled.models.linear.secure.settings import Penalty
from unpooled.models.linear.secure.training import LinearTraining, Trainer
from unpooled.models.relays.secure.disclosure import rests_on_few_rows
from unpooled.models.relays.secure.learner import OnlineProblem, SecureLearner
from unpooled.models.relays.secure.limits import Workload
from unpooled.mpc.arithmetic import negative
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import decide
from unpooled.mpc.floating import Exponent, Floating, inverse_sqrt
from unpooled.mpc.job import EngineName, Inputs
from unpooled.mpc.matrices import inner
from unpooled.mpc.opened import FINISHED, REFUSAL, ROW_COUNTS
from unpooled.mpc.secret import Secret, stack
from unpooled.stats.secure_moments import flags

_LABEL_PACE = 2.0**-10  # the alpha of `svr` goes with its label's unit, and so can be of any size
_RATE_BITS, _SCORE_BITS = (
    26,
    44,
)  # of the most that the rates may add up to, and that a score can be
_LEAST_RATES = 2.0**-10  # under which all of a Perceptron's scores would pass for ties
_STEP_BITS = 10  # of the largest step of rounding that the exit is given
_NUDGE = 1 + 2.0**-10  # keeps a step that is a power of two from falling to the one below


class OnlineTraining(LinearTraining, frozen=True, kw_only=True):
    shuffle: bool
    average: bool
    instead: str  # how to get a model that is fitted to all rows at once

    def workload(self, rows: int) -> Workload:
        settings = self.settings
        return Workload(
            rows=rows,
            width=max(settings.width, settings.components),
            outputs=settings.outputs,
            edges=1 + settings.regresses,
            passes=settings.max_steps,
            trainings=1 + max(settings.folds - 1, 0) * len(settings.penalties),
        )

    def too_large(self, rows: int) -> str:
        return super().too_large(rows) or self.workload(rows).too_large(self.instead)

    def expense(self, rows: int, engine: EngineName, roles: int) -> costs.Expense:
        return self.workload(rows).expense(engine, roles)


class OnlineTrainer(Trainer):
    """Poses an online learner's problem, and holds its weights to the disclosure check."""

    def __init__(self, engine: Engine, program: OnlineTraining, inputs: Inputs) -> None:
        if program.too_large(rows := sum(sizes_of(program.settings, inputs))):
            engine.opened.enter(ROW_COUNTS)
            raise Refusal("size", rows=rows)
        super().__init__(engine, program.settings, inputs)
        self._program = program

    @abstractmethod
    def _learn(self, problem: OnlineProblem) -> tuple[Solution, Secret]:
        """Return the solution, and how often each row is in its weights, by output and row."""

    def _find_score_unit(self) -> Floating:
        if self._settings.regresses:
            return super()._find_score_unit()
        return Floating.plain(self._engine.constant(1, 0))

    def _problem(self, penalty: Penalty) -> OnlineProblem:
        settings, moments, problem = self._settings, self._moments, super()._problem(penalty)
        places, pace = np.flatnonzero(problem.used), penalty.ridge
        units = self._with_intercept(moments.model_units.at(places))
        # A column's size is its root mean square, as the model has it.
        sizes = inverse_sqrt(units.mantissa * units.mantissa).floating.shifted(-units.exponent)
        per_unit = sizes  # from the model's weights to the engine's
        if settings.regresses:
            pace = _LABEL_PACE
            per_unit = sizes.times(moments.inverse_units.at(-1)).times(pace / penalty.ridge)
        spreads = self._with_intercept(self._spreads().at(places))
        both = Floating.joined([per_unit.times(sizes), per_unit.times(spreads)])
        fixed = both.fixed(_RATE_BITS + 5).rounded().reshape(2, -1)
        posed = OnlineProblem(
            **{field.name: getattr(problem, field.name) for field in fields(problem)},
            owners=np.repeat(np.arange(len(moments.sizes)), moments.sizes),
            rates=fixed[0],
            typical_update=fixed[1],
            pace=pace,
            shuffle=self._program.shuffle,
            seed=settings.seed,
        )
        _check_range(posed)
        return posed

    def _with_intercept(self, by_column: Floating) -> Floating:
        ones = self._engine.constant(np.ones(int(self._settings.has_intercept)))
        return Floating.joined([by_column, Floating.plain(ones)])

    def _spreads(self) -> Floating:
        """Return each column's standard deviation as the model has it, and 1 for a level."""
        columns = self._settings.columns
        is_one = flags(columns, "scaled") | flags(columns, "level")
        if is_one[: self._settings.width].all():
            return Floating.plain(self._engine.constant(np.ones(len(columns))))
        mantissas, exponents = self._moments.rounded_means().spreads
        return Floating(mantissas * ~is_one + is_one, exponents * ~is_one)

    def _solve(self, problem: Problem, intervals: bool = False) -> Solution:
        assert isinstance(problem, OnlineProblem)
        settings, (solution, counts) = self._settings, self._learn(problem)
        if problem.rows < self._moments.rows:  # a fold's model is never opened
            return solution
        parties = len(self._moments.sizes)
        if settings.check and decide(
            REFUSAL, rests_on_few_rows(problem, counts, parties, settings.min_count)
        ):
            raise Refusal("few updates")
        scale = problem.pace * problem.rows * solution.steps or 1.0
        return self._for_the_exit(solution, problem.typical_update / (scale / _NUDGE))

    def _for_the_exit(self, solution: Solution, steps: Secret) -> Solution:
        """Attach the steps of rounding, and move to a unit of the scores in which all are small.

        Unlike an optimum's, these scores grow with the squares of the columns' sizes.
        """
        unit = Exponent.of(steps.sum().scaled(-_STEP_BITS), 0, _SCORE_BITS - _STEP_BITS)
        self._score_unit = self._score_unit.shifted(unit.value)

        def moved(figure: Secret) -> Secret:
            return unit.divide(figure.rounded()).rounded()

        return solution._replace(
            weights=moved(solution.weights),
            rounding=moved(steps[:, np.newaxis]),
            objective=None if solution.objective is None else moved(solution.objective),
            excess=None if solution.excess is None else moved(solution.excess),
        )


def _check_range(problem: OnlineProblem) -> None:
    """Refuse a table on which a score could leave the fixed point.

    The rows' squared lengths have the sum of the rates as their mean. That bounds the longest row,
    and with the mean square of the class weights it bounds the sums.
    """
    most = 2.0**_SCORE_BITS / (problem.max_steps * problem.rows**1.5)
    most, total = min(most, 2.0**_RATE_BITS), problem.rates.sum()
    margins = [most - total, total - _LEAST_RATES * (not problem.pace)]
    if (weights := problem.sample_weights) is not None:
        margins.append(most - total.rounded(16) * (inner(weights, weights) / problem.rows))
    if decide(REFUSAL, stack(negative(*margins)).sum() > 0):
        raise Refusal("scale")


class PerceptronTraining(OnlineTraining, frozen=True, kw_only=True):
    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _PerceptronTrainer(engine, self, inputs)


class _PerceptronTrainer(OnlineTrainer):
    def _learn(self, problem: OnlineProblem) -> tuple[Solution, Secret]:
        learner, passes, settled = SecureLearner(problem), 0, False
        while passes < problem.max_steps and not settled:
            passes += 1
            mistakes = learner.run_pass(passes).sum()
            settled = problem.tol > 0 and bool(decide(FINISHED, mistakes < 1))
            problem.engine.progress(passes)
        counts = learner.mean_counts() if self._program.average else learner.counts
        self._score_unit = self._score_unit.times(self._settings.cost_unit)
        # Its loss is no measure of a Perceptron, and could be that of a single row.
        return Solution(learner.weights_of(counts), None, passes, settled, settled), counts

    def _mean_loss(self, held: Problem, weights: Secret) -> Secret:
        raise AssertionError("the Perceptron has no alpha to choose by --cv")
