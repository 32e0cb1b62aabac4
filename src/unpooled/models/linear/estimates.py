"""The table of estimates with their intervals, in the columns' original units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import UNSET

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.evidence import Estimate, RatioKind
from unpooled.models.linear.design import Design
from unpooled.models.linear.task import Optimum
from unpooled.schema.types import Schema
from unpooled.stats.captions import conditions, spline_bases
from unpooled.stats.inference import Covariance, Sampling, wald_table
from unpooled.text import counted

FEWEST_CLUSTERS = 10
MOST_COLUMNS = 1000  # of a Hessian in the clear


def estimates_at(
    design: Design, weights: Floats, optimum: Optimum, aside: Sequence[int] = ()
) -> tuple[Estimate, ...]:
    """Return the estimates of a model that was trained in the clear.

    The weights that are not free must be 0, but for those of the levels that were set `aside`.
    """
    task, schema, free = design.task, design.schema, np.array(optimum.free)
    _, centre, scale = schema.scaling()
    units = np.diag(np.append(1 / scale, 1.0)[free])
    if has_intercept := free[-1] == schema.width:
        units[-1, :-1] = -(centre / scale)[free[:-1]]
    values = units @ weights[free]
    values[-1] += schema.label.centre * has_intercept
    factor, middle = optimum.covariance
    variances = Covariance(units @ factor[free], middle).variances()

    rare, absent, unvaried = (np.isin(range(schema.width + 1), k) for k in (*task.scarce, aside))
    hidden, references = rare | unvaried, {}
    if task.objective.absorbs_means:
        references = task.contrasts.names(schema, hidden, absent)
        stands_for_few = hidden[task.contrasts.references(hidden, absent)].any()
        hidden[-1] = stands_for_few or hidden[:-1].all()
    loss, shown = task.objective.loss, ~hidden[free]
    squared_error = 2 * optimum.loss if loss.has_scale and task.study.errors == "model" else None
    sampling = Sampling(task.total_rows - len(free), squared_error, optimum.clusters)
    table = wald_table(values[shown], variances[shown], sampling)
    return named_estimates(schema, free[shown], references, table, loss.ratio)


def named_estimates(
    schema: Schema,
    columns: Indices,
    references: Mapping[int, str],
    table: Floats,
    ratio: RatioKind | None,
) -> tuple[Estimate, ...]:
    """Give each row of a `wald_table` the name of its encoded column, and any ratio."""
    names, ends = [*schema.encoded_names(), "(intercept)"], {"ratio": 0, "low": 2, "high": 3}
    bases, holds_at = spline_bases(schema), conditions(schema, references)

    def estimate(column: int, row: list[float]) -> Estimate:
        more: dict[str, Any] = {"at": holds_at.get(column, UNSET)}
        for end, place in ends.items() if ratio else ():
            more[f"{ratio}_{end}"] = None if column in bases else _exp(row[place])
        value, error, low, high, p_value = row
        against = references.get(column)
        return Estimate(names[column], against, value, error, low, high, p_value, **more)

    return tuple(map(estimate, columns.tolist(), table.tolist()))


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
