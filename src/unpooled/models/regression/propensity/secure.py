"""A program that fits the propensity model, and then runs another with the rows' weights.

Who sends what: beside the other program's inputs, each party hands in the rows of the propensity
model in the same order, as for a logistic regression.
Who learns what: the bits by which that regression steers, the balance, and whatever the other
program opens. No coefficient, score or weight of the propensity model is opened.
What is assumed: as for `protocols.secure`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, TypeVar

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.openings import HIDDEN_TERMS
from unpooled.models.linear.secure.inputs import pooled_inputs
from unpooled.models.linear.secure.problem import Refusal
from unpooled.models.linear.secure.results import Outcome
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.regression.secure.training import RegressionTrainer, RegressionTraining
from unpooled.models.weighting import EstimandName
from unpooled.mpc.arithmetic import exponential, logistic
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.floating import inverse_sqrt
from unpooled.mpc.functions import any_of, where
from unpooled.mpc.job import Inputs, Job, Program
from unpooled.mpc.matrices import inner
from unpooled.mpc.opened import REFUSAL, Opening, Rule
from unpooled.mpc.quadratic import normalised
from unpooled.mpc.secret import RangeTests, Secret, concatenate, stack
from unpooled.mpc.shares import Layout
from unpooled.privacy.disclosure.outside import is_thin, outside
from unpooled.stats.numbers import divisors
from unpooled.wire.codec import encode

BALANCE = Opening(
    "balance",
    "With `--propensity`, the standardised difference of each of its columns, before and after "
    "weighting. No score, weight or coefficient of that model is opened.",
    Rule(
        "Hidden if a column rests on 1 to k-1 outside rows of either group. The others lose about "
        "two rows' worth. Each group's outside weights must be worth k rows.",
        hides=True,
        rounds=True,
    ),
)
PREFIX = "propensity "  # of the names of its inputs
MOST_CELLS = 20_000_000  # rows times parties times columns, whose leverages are all judged
_LEAST_OVERLAP = 0.1  # of what it would be if the covariates said nothing of the treatment
_ROWS_LOST, _FINEST_STEP = 4, 2.0**-20

T = TypeVar("T")
Fault = Literal["size", "no overlap", "little overlap", "few rows", "singling"]


class Weighed(msgspec.Struct, frozen=True):
    """The other program's encoded result with the balance, or else why there is none."""

    result: bytes = b""
    balance: dict[int, tuple[float, float]] = {}  # by encoded column
    omitted: list[int] = []  # the thin columns that the propensity model went without
    fault: Fault | None = None
    refusal: Outcome = Outcome()  # its cause, if the regression has refused; the columns at fault


class _Unweighable(Exception):
    def __init__(self, fault: Fault, columns: Flags | None = None) -> None:
        places = [] if columns is None else np.flatnonzero(columns).tolist()
        self.result = Weighed(fault=fault, refusal=Outcome(columns=places))


class WeightedProgram(Program, frozen=True, kw_only=True):
    propensity: Settings
    estimand: EstimandName
    opens_balance: bool
    name: str  # of the other program
    settings: bytes

    @property
    def other(self) -> Program:
        named = partial(Job, name=self.name, settings=self.settings)
        return named(round=0, engine="builtin", roles=(), openings=(), shares=[]).program

    def modules(self) -> list[str]:
        fitting = RegressionTraining(settings=self.propensity)
        return [*super().modules(), *fitting.modules(), *self.other.modules()]

    def pair_traffic(self, layouts: Sequence[Layout]) -> float:
        fitting = RegressionTraining(settings=self.propensity)
        return fitting.pair_traffic([*map(_own_part, layouts)]) + self.other.pair_traffic(layouts)

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        try:
            model = _PropensityModel(engine, self.propensity, list(map(_own_part, inputs)))
            weights = model.weights(self.estimand)
        except _Unweighable as fault:
            engine.range_tests = RangeTests()  # no figure rests on them
            return Findings.public(fault.result)
        except Refusal as refusal:
            engine.range_tests = RangeTests()
            columns = [] if refusal.columns is None else np.flatnonzero(refusal.columns).tolist()
            outcome = Outcome(cause=refusal.cause, columns=columns, rows=refusal.rows)
            return Findings.public(Weighed(refusal=outcome))
        balance = {"balance": model.balance()} if self.opens_balance else {}
        other = self.other.compute(engine, [a | b for a, b in zip(inputs, weights, strict=True)])

        def result(opened: Mapping[str, Floats]) -> Weighed:
            pairs = zip(
                model.columns, opened.get("balance", np.zeros((2, 0))).T.tolist(), strict=False
            )
            shown = {place: (pair[0], pair[1]) for place, pair in pairs if not np.isnan(pair[0])}
            return Weighed(encode(other.result(opened)), shown, model.omitted)

        # If the other program has refused, it has no figure, and then neither has the balance.
        return Findings({**other.figures, **balance} if other.figures else {}, result)


class _PropensityModel(RegressionTrainer):
    """A logistic regression of the treatment, which goes without any thin columns.

    A thin level would give its few rows a weight of their own, and so take them out of the result.
    """

    def __init__(self, engine: Engine, settings: Settings, inputs: Inputs) -> None:
        rows = sum(len(own["size"]) for own in inputs)
        if rows * len(inputs) * (settings.width + 4) > MOST_CELLS:
            raise _Unweighable("size")
        super().__init__(engine, settings, inputs)
        self._inputs, self._records, self._table = inputs, self._table, self._by_party
        self.columns: list[int] = np.flatnonzero(~self._needless).tolist()
        if self._signs.any():
            raise _Unweighable("no overlap", self._signs != 0)
        if self._flat.any():
            raise Refusal("collinearity", self._flat)
        judged = self._used(with_references=False)
        self._hiding.judge_leverage(self._by_party, ~self._needless, judged, self._encoded)
        if (singling := self._hiding.hidden & ~self._rare).any():
            raise _Unweighable("singling", singling)
        self._hiding.hide_as_thin(self._rare)
        self.omitted: list[int] = np.flatnonzero(self._rare & ~self._needless).tolist()

    def _set_aside(self, outcomes: Secret) -> None:
        """Note the levels that have only one treatment. They end the analysis."""
        self._find_unvaried(outcomes)

    def _used(self, with_references: bool) -> Flags:
        return super()._used(with_references) & ~self._rare

    def weights(self, estimand: EstimandName) -> list[dict[str, Secret]]:
        """Fit the model, and return each party's weights as further inputs of another program."""
        problem = self._problem(self._settings.penalties[0])
        try:
            solution = self._solve(problem)
        except Refusal as refusal:
            if refusal.cause == "separation":
                raise _Unweighable("no overlap", refusal.columns) from None
            raise
        if not solution.converged:
            raise Refusal("unfinished")
        kept = np.append(problem.used[~self._needless], True)
        against = (problem.table @ solution.weights) * -problem.signs
        self._weights = by_record = _weights_of(against, problem.targets, estimand)
        self._judge(-inner(self._newton.residuals, problem.signs), estimand)
        rows = records = self._moments.sizes
        if "repeated rows" in self._inputs[0]:
            treated = pooled_inputs(self._inputs, "repeated treated")
            against = (self._records[:, kept] @ solution.weights) * (1 - 2 * treated)
            by_record, records = _weights_of(against, treated, estimand), [2 * n for n in rows]
        scaled = normalised(self._weights)[0].scaled(problem.row_bits // 2 - 1)
        return [
            {"weights": own, "row weights": row_weights}
            for own, row_weights in zip(
                _split(by_record, records), _split(scaled, rows), strict=True
            )
        ]

    def _judge(self, misses: Secret, estimand: EstimandName) -> None:
        """Refuse groups that hardly overlap, or in which a few outside rows have all the weight.

        `misses` is the sum of each row's chance of the treatment that it did not get.
        """
        sizes, fewest, weights = self._moments.sizes, self._settings.min_count, self._weights
        arms = concatenate([1 - self._targets, self._targets], axis=1)
        small = normalised(weights)[0].scaled(self._moments.rows.bit_length() // 2)
        terms = stack([arms, arms * small, arms * (small * small).rounded()], axis=1)
        sums = outside(stack([own.sum(axis=0) for own in _split(terms, sizes)]))
        counts = arms.sum(axis=0)
        by_chance = (2 * counts[0] * counts[1]) / self._moments.rows
        # A party with no outside row in a group has sums of 0, and passes.
        is_few = sums[:, 1] * sums[:, 1] < (fewest - 1e-6) * sums[:, 2]
        little, few = decide(
            REFUSAL, stack([misses < by_chance * _LEAST_OVERLAP, is_few.sum() > 0])
        )
        if little and estimand != "overlap":
            raise _Unweighable("little overlap")
        if few:
            raise _Unweighable("few rows")

    def balance(self) -> Figure:
        """Declare each column's standardised difference, before and after weighting.

        Both are divided by the root of the groups' mean variance before weighting.
        """
        table, treated = self._by_party[:, :-1], self._targets
        arms = concatenate([1 - treated, treated], axis=1)
        weights = concatenate([arms, arms * self._weights], axis=1).as_factor()
        (totals,) = divisors(weights.sum(axis=0).reshape(-1, 1), least=2.0**-20)
        per_total = (1 / totals).unbounded
        means = ((weights.T @ table).rounded() * per_total).as_factor()
        squares = (arms.T @ (table * table).rounded()) * per_total[:2]
        variance = (squares - means[:2] * means[:2]).sum(axis=0).scaled(-1)
        differences = (means[1::2] - means[::2]) * inverse_sqrt(variance).fixed
        hidden = self._rare[~self._needless]
        if self._settings.check is None:
            return Figure(BALANCE, differences, None, hidden, 0 * differences + _FINEST_STEP**2)
        counts = stack([own["group counts"][:, ~self._needless] for own in self._inputs])
        is_few = any_of(is_thin(counts, self._settings.min_count))
        hidden = hidden | decide(HIDDEN_TERMS, is_few * ~hidden)
        step = (_ROWS_LOST * per_total[:2].sum()).rounded()
        return Figure(BALANCE, differences, None, hidden, 0 * differences + step * step)


def _weights_of(against: Secret, treated: Secret, estimand: EstimandName) -> Secret:
    """Return the weights, from each row's log odds of the treatment that it did not get."""
    if estimand == "overlap":
        return logistic(against).probability.as_factor()
    odds = exponential(against).value.rounded()
    return (1 + odds if estimand == "ate" else where(treated, 1, odds)).as_factor()


def _split(values: Secret, sizes: Sequence[int]) -> list[Secret]:
    return [values[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def _own_part(inputs: Mapping[str, T]) -> dict[str, T]:
    return {
        name.removeprefix(PREFIX): own for name, own in inputs.items() if name.startswith(PREFIX)
    }
