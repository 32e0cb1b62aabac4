"""The table of estimates with their intervals, in the columns' original units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.evidence import Estimate, HypothesisTest, RatioKind, SplineCurve
from unpooled.models.linear.design import Design
from unpooled.models.linear.hypotheses import hypotheses, spline_grids
from unpooled.models.linear.task import Optimum
from unpooled.schema.types import Schema
from unpooled.stats.captions import conditions, spline_bases
from unpooled.stats.inference import (
    Covariance,
    Sampling,
    chi_squared_test,
    wald_statistic,
    wald_table,
)
from unpooled.text import counted

FEWEST_CLUSTERS = 10
MOST_COLUMNS = 1000  # of a Hessian in the clear
_ENDS = {"ratio": 0, "low": 2, "high": 3}  # and their places in a row of a `wald_table`


class Inference:
    """The estimates of a model that was trained in the clear, and their combinations."""

    def __init__(
        self, design: Design, weights: Floats, optimum: Optimum, aside: Sequence[int] = ()
    ) -> None:
        """The weights that are not free must be 0, but for those of the levels set `aside`."""
        task, schema, free = design.task, design.schema, np.array(optimum.free)
        _, centre, scale = schema.scaling()
        units = np.diag(np.append(1 / scale, 1.0))[:, free]
        if has_intercept := free[-1] == schema.width:
            units[-1, :-1] = -(centre / scale)[free[:-1]]
        self._values = units @ weights[free]
        self._values[-1] += schema.label.centre * has_intercept
        factor, middle = optimum.covariance
        self._covariance = Covariance(units @ factor[free], middle)

        places = range(schema.width + 1)
        rare, absent, unvaried = (np.isin(places, k) for k in (*task.scarce, aside))
        hidden, self._references = rare | unvaried, {}
        if task.objective.absorbs_means:
            self._references = task.contrasts.names(schema, hidden, absent)
            stands_for_few = hidden[task.contrasts.references(hidden, absent)].any()
            hidden[-1] = stands_for_few or hidden[:-1].all()
        self._design, self.shown = design, np.isin(places, free) & ~hidden
        has_scale = task.objective.loss.has_scale and task.study.errors == "model"
        squared_error = 2 * optimum.loss if has_scale else None
        self._sampling = Sampling(task.total_rows - len(free), squared_error, optimum.clusters)

    def estimates(self) -> tuple[Estimate, ...]:
        schema, shown = self._design.schema, np.flatnonzero(self.shown)
        table = wald_table(self._values[shown], self._covariance.variances()[shown], self._sampling)
        ratio = self._design.task.objective.loss.ratio
        return named_estimates(schema, shown, self._references, table, ratio)

    def tests(self) -> Iterator[HypothesisTest]:
        for name, hypothesis in hypotheses(self._design.task.study, self._design.schema).items():
            if len(contrasts := hypothesis.contrasts(self.shown)):
                factor = contrasts @ self._covariance.factor
                covariance = factor @ self._covariance.middle @ factor.T
                if (statistic := wald_statistic(contrasts @ self._values, covariance)) is not None:
                    yield chi_squared_test(name, statistic, len(contrasts), self._sampling)

    def splines(self) -> Iterator[SplineCurve]:
        factor, middle = self._covariance
        for grid in spline_grids(self._design.task.study, self._design.schema):
            if not grid.contrasts[:, ~self.shown[:-1]].any():
                variances = Covariance(grid.contrasts @ factor[:-1], middle).variances()
                yield grid.curve(self._values[:-1], variances, self._sampling)


def estimates_at(design: Design, weights: Floats, optimum: Optimum) -> tuple[Estimate, ...]:
    return Inference(design, weights, optimum).estimates()


def named_estimates(
    schema: Schema,
    columns: Indices,
    references: Mapping[int, str],
    table: Floats,
    ratio: RatioKind | None,
) -> tuple[Estimate, ...]:
    """Give each row of a `wald_table` the name of its encoded column, and any ratio."""
    names = [*schema.encoded_names(), "(intercept)"]
    bases, holds_at = spline_bases(schema), conditions(schema, references)

    def estimate(column: int, row: list[float]) -> Estimate:
        found = estimate_of(names[column], references.get(column), row, ratio)
        no_ratio = {f"{ratio}_{end}": None for end in _ENDS if ratio and column in bases}
        return msgspec.structs.replace(found, at=holds_at.get(column, UNSET), **no_ratio)

    return tuple(map(estimate, columns.tolist(), table.tolist()))


def estimate_of(
    name: str, reference: str | None, row: list[float], ratio: RatioKind | None
) -> Estimate:
    """Make an estimate from a row of a `wald_table`."""
    ratios: dict[str, Any] = {f"{ratio}_{k}": _exp(row[at]) for k, at in _ENDS.items() if ratio}
    value, error, low, high, p_value = row
    return Estimate(name, reference, value, error, low, high, p_value, **ratios)


def check_classes(schema: Schema) -> None:
    if len(schema.label.classes) > 2:
        raise InputError(
            f"The outcome has {len(schema.label.classes)} classes, and intervals need two, as does "
            "--solver newton. Name the event with --positive. For a penalised model of all "
            "classes, pass --alpha 0.001 and leave out --intervals and --solver."
        )


def check_clusters(clusters: int | None) -> None:
    if clusters is not None and clusters < FEWEST_CLUSTERS:
        raise InputError(
            f"--cluster gives {counted(clusters, 'cluster')}, and clustered errors need at least "
            f"{FEWEST_CLUSTERS}: with fewer they are far too small. Leave --cluster out, and give "
            'the model a term for that column instead, as in "y ~ x + party".'
        )


def _exp(value: float) -> float | None:
    return float(np.exp(value)) if value < 700 else None
