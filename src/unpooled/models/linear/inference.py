"""Standard errors and confidence intervals at an unpenalised optimum."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import UNSET

from unpooled.arrays import Flags, Floats, Indices
from unpooled.errors import InputError
from unpooled.evidence import Estimate, RatioKind
from unpooled.models.linear.likelihood import Curve
from unpooled.models.linear.options import LinearStudy
from unpooled.schema.types import Schema
from unpooled.stats.base import Loss
from unpooled.stats.captions import conditions, spline_bases
from unpooled.stats.contrasts import Contrasts, reference_error
from unpooled.stats.links import LOGIT
from unpooled.text import counted

_COLLINEAR = 1e-13  # an eigenvalue of the Hessian, scaled to a unit diagonal
_LAST_STEP = 0.01  # the most that the finishing step may measure, in squared standard errors
FEWEST_CLUSTERS = 10


class NoIntervals(Exception):
    """`columns` are those at fault."""

    def __init__(self, cause: str, columns: list[str]) -> None:
        self.cause, self.columns = cause, columns


def estimates(
    schema: Schema,
    weights: Floats,
    curve: Curve,
    spreads: Floats,
    loss: Loss,
    rare: Sequence[int],
) -> tuple[tuple[Estimate, ...], Floats]:
    """From weights on all levels and one Hessian. Also gives the weights after one Newton step."""
    known_variance, rows = not loss.has_dispersion, round(curve.weight)
    hidden, contrasts = np.isin(np.arange(len(weights)), rare), Contrasts.of(schema)
    absent = hidden & (np.diag(curve.hessian) == 0)
    references = contrasts.names(schema, hidden, absent)
    kept, theta = _against_references(contrasts, weights, hidden, absent)
    every_name = [*schema.encoded_names(), "(intercept)"]
    hidden[-1] |= hidden[:-1].all()
    names, shown = [every_name[k] for k in kept], ~hidden[kept]
    if (freedom := rows - len(kept)) < 1:
        raise NoIntervals("rows", [])
    perfect = loss.link is LOGIT and curve.loss < 1e-6 * rows
    covariance = _inverse(curve.hessian[np.ix_(kept, kept)], names, perfect)
    step = covariance @ curve.gradient[kept]
    if known_variance:
        # Towards a separation the Newton steps do not shrink, and the errors explode.
        sizes = np.append(spreads, 1.0)[kept]
        moving = np.abs(step) * sizes > 0.01
        if (runaway := shown & moving & (np.sqrt(np.diag(covariance)) * sizes > 5)).any():
            raise NoIntervals("separation", [names[k] for k in np.flatnonzero(runaway[:-1])])
    decrement = float(step @ curve.gradient[kept])
    variance = 1.0 if known_variance else max(2 * curve.loss - decrement, 0.0) / freedom
    exact_fit = 1e-12 * float(weights @ weights)
    if decrement > _LAST_STEP * max(variance, exact_fit):
        raise NoIntervals("unfinished", [])
    finished = weights.copy()
    finished[kept] -= step
    values, errors = in_original_units(schema, kept, theta - step, covariance * variance)
    degrees = None if known_variance else freedom
    table = estimate_table(
        schema, kept[shown], references, values[shown], errors[shown], degrees, loss.ratio
    )
    return table, finished


def in_original_units(
    schema: Schema, columns: Indices, weights: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """The coefficients of these encoded columns, any intercept last, and their standard errors."""
    _, centre, scale = schema.scaling()
    units = np.diag(np.append(1 / scale, 1.0)[columns])
    if has_intercept := columns[-1] == schema.width:
        units[-1, :-1] = -(centre / scale)[columns[:-1]]
    values = units @ weights
    values[-1] += schema.label.centre * has_intercept
    return values, np.sqrt(np.einsum("ij,jk,ik->i", units, covariance, units).clip(min=0))


def estimate_table(
    schema: Schema,
    columns: Indices,
    references: Mapping[int, str],
    values: Floats,
    errors: Floats,
    freedom: int | None,
    ratio: RatioKind | None,
) -> tuple[Estimate, ...]:
    """Intervals and p-values, by Student's t with this `freedom`, or else by the normal."""
    from scipy import special

    names, ends = [*schema.encoded_names(), "(intercept)"], {"ratio": 0, "low": 2, "high": 3}
    sizes = -np.abs(values) / np.maximum(errors, 1e-150)
    tails = special.ndtr(sizes) if freedom is None else special.stdtr(freedom, sizes)
    reach = errors * (special.ndtri(0.975) if freedom is None else special.stdtrit(freedom, 0.975))
    table = np.column_stack([values, errors, values - reach, values + reach, 2 * tails]).tolist()

    bases, holds_at = spline_bases(schema), conditions(schema, references)

    def estimate(column: int, row: list[float]) -> Estimate:
        more: dict[str, Any] = {"at": holds_at.get(column, UNSET)}
        for end, place in ends.items() if ratio else ():
            more[f"{ratio}_{end}"] = None if column in bases else _exp(row[place])
        value, error, low, high, p_value = row
        against = references.get(column)
        return Estimate(names[column], against, value, error, low, high, p_value, **more)

    return tuple(map(estimate, columns.tolist(), table))


def check_references(schema: Schema, rare: Sequence[int], study: LinearStudy) -> None:
    if (unfit := Contrasts.of(schema).unfit(np.isin(np.arange(schema.width), rare))).any():
        raise reference_error(schema, unfit, study.min_count)


def check_clusters(clusters: int | None) -> None:
    if clusters is not None and clusters < FEWEST_CLUSTERS:
        raise InputError(
            f"--cluster gives {counted(clusters, 'cluster')}, and clustered errors need at least "
            f"{FEWEST_CLUSTERS}: with fewer they are far too small. Leave --cluster out, and give "
            'the model a term for that column instead, as in "y ~ x + party".'
        )


def cluster_freedom(clusters: int | None) -> int | None:
    """Give the degrees of freedom of Student's t for clustered errors, and else None."""
    return None if clusters is None else clusters - 1


def _against_references(
    contrasts: Contrasts, weights: Floats, hidden: Flags, absent: Flags
) -> tuple[Indices, Floats]:
    """The intercept becomes `hidden` too, if it has to stand for a rare level."""
    theta, kept = weights.copy(), ~absent
    for own, first in zip(contrasts.categories, contrasts.references(hidden, absent), strict=True):
        theta[-1] += theta[first]
        theta[own.start : own.stop] -= theta[first]
        kept[first] = False
        hidden[-1] |= hidden[first]
    return np.flatnonzero(kept), theta[kept]


def _inverse(hessian: Floats, names: list[str], separated: bool) -> Floats:
    if separated:
        raise NoIntervals("separation", [])
    scale = np.sqrt(np.diag(hessian))
    scale = np.where(scale > 1e-10 * scale.max(), scale, np.inf)
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    if (flat := values < _COLLINEAR * len(names)).any():
        involved = np.abs(vectors[:, flat]).max(axis=1) > 1e-3
        raise NoIntervals(
            "collinearity", [n for n, bad in zip(names, involved, strict=True) if bad]
        )
    return np.asarray((vectors / values) @ vectors.T / np.outer(scale, scale))


def _exp(value: float) -> float | None:
    return float(np.exp(value)) if value < 700 else None
