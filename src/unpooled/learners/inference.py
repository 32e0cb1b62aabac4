"""Standard errors and confidence intervals from the Hessian at an unpenalised optimum."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.evidence import Estimate
from unpooled.schema import Category, Schema

_COLLINEAR = 1e-13  # an eigenvalue of the Hessian, scaled to a unit diagonal


class NoIntervals(Exception):
    """`columns` are those at fault."""

    def __init__(self, cause: str, columns: list[str]) -> None:
        self.cause, self.columns = cause, columns


class Curve(NamedTuple):
    """The loss about the final weights, added up over all rows."""

    rows: int
    loss: float
    gradient: Floats
    hessian: Floats


def estimates(
    schema: Schema, weights: Floats, curve: Curve, spreads: Floats, logistic: bool
) -> tuple[Estimate, ...]:
    """Each category is measured against its first level. One Newton step finishes the weights."""
    from scipy import special

    kept, references, theta = _against_references(schema, weights)
    names = [[*schema.encoded_names(), "(intercept)"][k] for k in kept]
    freedom = curve.rows - len(kept)
    if freedom < 1:
        raise NoIntervals("rows", [])
    covariance = _inverse(
        curve.hessian[np.ix_(kept, kept)], names, logistic and curve.loss < 1e-6 * curve.rows
    )
    step = covariance @ curve.gradient[kept]
    if logistic:
        # Towards a separation the Newton steps do not shrink, and the errors explode.
        sizes = np.append(spreads, 1.0)[kept]
        moving = np.abs(step) * sizes > 0.01
        if (runaway := moving & (np.sqrt(np.diag(covariance)) * sizes > 5)).any():
            raise NoIntervals(
                "separation", [n for n, bad in zip(names, runaway, strict=True) if bad]
            )
        if step @ curve.gradient[kept] > 0.01:
            raise NoIntervals("unfinished", [])
    else:
        covariance *= max(2 * curve.loss - float(step @ curve.gradient[kept]), 0.0) / freedom
    _, centre, scale = schema.scaling()
    units = np.diag(np.append(1 / scale, 1.0)[kept])
    units[-1, :-1] = -(centre / scale)[kept[:-1]]
    values = units @ (theta - step)
    values[-1] += schema.label.centre
    errors = np.sqrt(np.einsum("ij,jk,ik->i", units, covariance, units).clip(min=0))
    ratios = -np.abs(values) / np.maximum(errors, 1e-150)
    tails = special.ndtr(ratios) if logistic else special.stdtr(freedom, ratios)
    reach = errors * (special.ndtri(0.975) if logistic else special.stdtrit(freedom, 0.975))
    table = np.column_stack([values, errors, values - reach, values + reach, 2 * tails]).tolist()
    return tuple(
        Estimate(name, references.get(k), *row, *(_odds(row[i]) for i in (0, 2, 3) if logistic))
        for name, k, row in zip(names, kept.tolist(), table, strict=True)
    )


def _against_references(schema: Schema, weights: Floats) -> tuple[Indices, dict[int, str], Floats]:
    theta, kept = weights.copy(), np.ones(len(weights), bool)
    references: dict[int, str] = {}
    for feature, span in schema.spans():
        if isinstance(feature, Category):
            theta[-1] += theta[span.start]
            theta[span] -= theta[span.start]
            kept[span.start] = False
            first = feature.encoded_names()[0][len(feature.name) + 1 :]
            references |= dict.fromkeys(range(span.start, span.stop), first)
    return np.flatnonzero(kept), references, theta[kept]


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


def _odds(log_odds: float) -> float | None:
    return float(np.exp(log_odds)) if log_odds < 700 else None
