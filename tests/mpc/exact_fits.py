"""Textbook maximum likelihood in NumPy, for tables whose exponentials overflow other packages.

`test_hard_sweep.py` checks it against statsmodels on tables that statsmodels can fit.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special


class Terms(NamedTuple):
    loss: float
    scores: np.ndarray  # each row's part of the gradient
    hessian: np.ndarray


def linear(X, scores, frame):
    residuals, weights = scores - frame.y.to_numpy(), frame.w.to_numpy()
    return Terms(weights @ residuals**2 / 2, X * (weights * residuals)[:, None], X.T * weights @ X)


def logistic(X, scores, frame):
    signs, weights = 1 - 2 * frame.y.to_numpy(), frame.w.to_numpy()
    wrong, right = special.expit(signs * scores), special.expit(-signs * scores)
    loss = weights @ np.logaddexp(0, signs * scores)
    return Terms(loss, X * (weights * signs * wrong)[:, None], X.T * (weights * wrong * right) @ X)


def poisson(X, scores, frame):
    means, counts, weights = np.exp(scores.clip(max=200)), frame.y.to_numpy(), frame.w.to_numpy()
    loss = weights @ (means - counts + special.xlogy(counts, counts) - counts * scores)
    return Terms(loss, X * (weights * (means - counts))[:, None], X.T * (weights * means) @ X)


def cox(X, scores, frame):
    """For times without ties. The matrices have a row for each event, and a column for each row."""
    times, events, weights = frame.time.to_numpy(), frame.y.to_numpy() > 0, frame.w.to_numpy()
    at_risk = np.where(times >= times[events, None], scores + np.log(weights), -np.inf)
    totals = special.logsumexp(at_risk, axis=1)
    shares = np.exp(at_risk - totals[:, None])
    apart = X - (shares @ X)[:, None]
    expected = weights[events, None] * shares
    observed = weights[events, None] * np.eye(len(X))[events]
    return Terms(
        weights[events] @ (totals - scores[events]),
        np.einsum("ij,ijk->jk", expected - observed, apart),
        np.einsum("ij,ijk,ijl->kl", expected, apart, apart),
    )


LIKELIHOODS = {"linear": linear, "logistic": logistic, "poisson": poisson, "cox": cox}


def exact_fit(model, frame, columns, clusters):
    """Return the estimates and their sandwich errors. `frame` has weights `w` and an `offset`."""
    centre = frame[columns].median().to_numpy()
    X, offsets = frame[columns].to_numpy() - centre, frame.offset.to_numpy()
    weights, names = np.zeros(len(columns)), columns
    to_original = np.eye(len(columns) + (model != "cox"))
    if model != "cox":
        level = np.log(frame.y.mean()) if model == "poisson" else 0.0
        X, names = np.column_stack([X, np.ones(len(X))]), [*columns, "(intercept)"]
        weights, to_original[-1, :-1] = np.append(weights, level - np.median(offsets)), -centre

    def terms_at(weights):
        return LIKELIHOODS[model](X, X @ weights + offsets, frame)

    for _ in range(100):
        terms = terms_at(weights)
        step = -np.linalg.solve(terms.hessian, terms.scores.sum(axis=0))
        if np.abs(X @ step).max() < 1e-9 * (1 + np.abs(X @ weights).max()):
            break
        while np.abs(X @ step).max() > 0.1 and terms_at(weights + step).loss > terms.loss:
            step /= 2
        weights = weights + step
    else:
        raise AssertionError("the pooled table has no finite estimate")
    terms = terms_at(weights := weights + step)
    sums = pd.DataFrame(terms.scores).groupby(np.asarray(clusters)).sum().to_numpy()
    influences = to_original @ np.linalg.solve(terms.hessian, sums.T)
    errors = np.linalg.norm(influences, axis=1)
    return pd.DataFrame({"estimate": to_original @ weights, "error": errors}, names)
