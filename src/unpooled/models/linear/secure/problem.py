"""What a secure solver is given, and what it gives back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.mpc.engine import Engine
from unpooled.mpc.secret import PRODUCT_BITS, Secret, together
from unpooled.stats.base import Loss
from unpooled.stats.inference import Covariance

Cause = Literal[
    "size", "few rows", "one class", "too fine", "penalty", "fold",
    "collinearity", "separation", "exact fit", "unfinished", "precision",
    "reference", "no events", "few events", "tiny weights", "huge weights", "huge counts",
    "few outside", "singled out", "lone class", "few supports", "thin strata",
    "few updates", "scale", "one subgroup",
]  # fmt: skip


@dataclass
class Refusal(Exception):
    """Raised by all computing roles alike, in place of a result that could be wrong."""

    cause: Cause
    columns: Flags | None = None  # those at fault; a solver counts only its problem's
    rows: int = 0


@dataclass(frozen=True)
class Problem:
    """The problem of minimising `mean loss + ridges * weights**2 / 2 + lassos * |weights|`.

    Each column of the table has a mean square of at most 1, and so has a label that is a number.
    """

    table: Secret  # with ones for any intercept, last
    targets: Secret  # a column for each output: the number, or 1 for a row of that class
    sample_weights: Secret | None  # one column, or one for each output
    tol: float
    max_steps: int
    used: Flags  # the table's columns, among all that were handed in
    row_counts: Indices  # how many rows each stands for; all 1, unless the table is condensed
    ridges: Secret | None = None  # a row for each column of the table; times `fill`, as are these
    lassos: Secret | None = None
    plain_ridge: Secret | None = None  # that of a standardised column
    penalised: Floats = field(default_factory=lambda: np.ones(1))  # 0 for a free intercept
    tube: Secret | None = None  # svr's epsilon
    alpha: float = 0.0  # the ridge as it was given, by which steps may be paced
    nu: float = 0.0
    widest: int = 0  # the most columns whose curvature is inverted
    extras: Mapping[str, Secret] = field(default_factory=dict)  # further columns, such as offsets
    classifies: bool = False
    own_start: Secret | None = None  # each row's curvature and slope, from its party's own fit

    @property
    def engine(self) -> Engine:
        return cast(Engine, self.table.engine)

    @cached_property
    def rows(self) -> int:
        return int(self.row_counts.sum())

    @property
    def width(self) -> int:
        return self.table.shape[1]

    @property
    def is_wide(self) -> bool:
        return self.width > self.widest

    @cached_property
    def signs(self) -> Secret:
        """+1 for a row of the output's class, and -1 for any other."""
        return 2 * self.targets - 1

    @property
    def labels(self) -> Secret:
        """The labels as a loss takes them."""
        return self.signs.within(-1, 1) if self.classifies else self.targets

    def terms(self, loss: Loss, scores: Secret) -> tuple[Secret, Secret]:
        """Return a smooth loss at each row, and its derivatives in the scores."""
        found = loss.terms(scores.T, self.labels.T, None)
        return found.exact.T, found.derivatives.T

    def among_all(self, marked: Flags) -> Flags:
        """Turn flags for the table's columns and any intercept into flags for all columns."""
        among = np.zeros(len(self.used), bool)
        among[self.used] = marked[: int(self.used.sum())]
        return among

    @property
    def row_bits(self) -> int:
        return math.ceil(math.log2(self.rows))

    @property
    def fill(self) -> float:
        """Solvers divide sums by 2**row_bits, which is free. That is a mean times this."""
        return math.ldexp(self.rows, -self.row_bits)

    def averaged(self, total: Secret) -> Secret:
        return total.scaled(-self.row_bits)

    def mean(self, terms: Secret) -> Secret:
        """Return the mean over the rows, added up over the outputs, times `fill`."""
        return self.averaged(terms.sum()).rounded(PRODUCT_BITS)

    def weighted(self, terms: Secret, rows: slice = slice(None)) -> Secret:
        return terms if self.sample_weights is None else terms * self.sample_weights[rows]

    def zeros(self, *shape: int) -> Secret:
        return self.engine.constant(np.zeros(shape))

    def part(self, rows: Indices) -> "Problem":
        weights = None if self.sample_weights is None else self.sample_weights[rows]
        part = replace(
            self,
            table=self.table[rows],
            targets=self.targets[rows],
            sample_weights=weights,
            row_counts=self.row_counts[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
        )
        factor = part.fill / self.fill
        penalties = {name: getattr(self, name) for name in ("ridges", "lassos", "plain_ridge")}
        given = {name: penalty for name, penalty in penalties.items() if penalty is not None}
        scaled = (
            together(lambda penalty: (penalty * factor).rounded(), *given.values()) if given else []
        )
        changes: dict[str, Any] = dict(zip(given, scaled, strict=True))
        return replace(part, **changes)


def stiffness_of(loss: Loss) -> int:
    """Return a power of two that the curvature of a smooth loss in the scores does not exceed."""
    return math.ceil(math.log2(loss.most_curvature)) + loss.ties_outputs


class Precision(NamedTuple):
    """What the errors of the weights are made of. Arrays have a row for each weight."""

    curvatures: Secret  # of the averaged loss, without the penalty
    dispersion: Secret  # the variance of a row's gradient, over its curvature
    unit: Secret | int = 1  # what an error is then multiplied by
    variances: Secret | None = None  # those that are reported, if they may be the smaller


class Solution(NamedTuple):
    weights: Secret  # a column for each output
    objective: Secret | None  # times `Problem.fill`; None if it is not to be opened
    steps: int
    converged: bool  # to within `tol`
    settled: bool  # near enough to be used, if not to within `tol`
    excess: Secret | None = None  # the most by which the objective is proven to exceed its least
    covariance: Covariance | None = None  # of the weights, times 2**row_bits
    sandwich_exponent: Secret | None = None  # for robust errors, the power of two that it lacks
    collinear: Flags | None = None
    dispersion: Secret | None = None
    precision: Callable[[], Precision] | None = None
    rounding: Secret | None = None  # the weights' steps, if they do not follow from their errors
    support: Callable[[], Secret] | None = None  # flags the support vectors, for each output
