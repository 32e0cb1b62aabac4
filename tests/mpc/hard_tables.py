"""Seeded tables that are hard on fixed-point arithmetic, and statsmodels' answer for each."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

KINDS = ("rare outcome", "heavy tails", "scales", "near-collinear", "separated", "strong", "gaps")


class Hard(NamedTuple):
    kind: str
    model: str
    frame: pd.DataFrame
    sites: list[pd.DataFrame]


def hard_table(seed):
    random = np.random.default_rng(seed)
    kind, logistic = KINDS[seed % len(KINDS)], seed % 4 != 3
    rows, width = int(10 ** random.uniform(1.8, 3.3)), int(random.integers(2, 7))
    Z = random.normal(size=(rows, width)) + random.normal(size=(rows, 1)) * random.random()
    if kind == "heavy tails":
        Z[:, 0] = random.standard_t(random.choice([1, 2]), rows)
        Z[:, 1] = np.exp(random.normal(size=rows) * random.uniform(1, 3))
    if kind == "near-collinear" and seed % 2:
        Z[:, 1] = Z[:, 0] + 10 ** random.uniform(-8, -1) * random.normal(size=rows)
    signal = Z @ random.normal(size=width) * (random.uniform(3, 10) if kind == "strong" else 0.7)
    if kind == "near-collinear" and not seed % 2:
        Z = (Z[:, :1] + 10 ** random.uniform(0, 1.7)) ** np.arange(1, width + 1)
    if kind == "rare outcome":
        signal += special.logit(random.uniform(3, 15) / rows) - signal.var() / 2
    if not logistic:
        y = signal + random.normal(size=rows) * 10 ** random.uniform(-4, 1)
        y = (y + random.normal() * 100) * 10 ** random.uniform(-4, 8)
    else:
        y = (random.random(rows) < special.expit(signal)).astype(int)
    if kind == "scales" or random.random() < 0.3:
        Z = (
            (Z + random.normal(size=width) * 10 ** random.uniform(-1, 4, width))
            * 10 ** random.uniform(-6, 9, width)
            / np.abs(Z).max(axis=0)
        )
    frame = pd.DataFrame(Z).add_prefix("x")
    frame["ward"] = random.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2])
    if kind == "separated" and logistic:
        y = [Z[:, 0] > np.median(Z[:, 0]), y * (frame.ward != "c"), signal > 0][seed % 3].astype(
            int
        )
    if kind == "gaps":
        frame = frame.mask(random.random(frame.shape) < [*random.uniform(0, 0.7, width), 0])
    frame["y"] = np.asarray(y)
    if random.random() < 0.5:  # sites that differ
        frame = frame.sort_values(random.choice(["y", "x0"]), ignore_index=True)
    cuts = np.sort(random.choice(np.arange(6, rows - 3), random.integers(1, 4), replace=False))
    sites = [frame[a:b] for a, b in zip([0, 3, *cuts], [3, *cuts, rows], strict=True)]
    return Hard(kind, "logistic" if logistic else "elastic-net", frame, sites)


def pooled_estimates(frame, logistic):
    """Each term's estimate and standard error. The fit is on orthonormal columns, for precision."""
    X = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", drop_first=True, dtype=float)
    X = X.astype(float).fillna(X.mean())
    y = frame.y if frame.y.dtype.kind in "ifb" else frame.y == max(frame.y)
    mean, spread = X.mean().to_numpy(), X.std().to_numpy()
    Q, R = np.linalg.qr(np.column_stack([(X - mean) / spread, np.ones(len(X))]))
    with warnings.catch_warnings(action="ignore"):
        if logistic:
            fit = sm.GLM(y.to_numpy(float), Q, sm.families.Binomial()).fit(maxiter=200, tol=1e-13)
        else:
            fit = sm.OLS(y.to_numpy(float), Q).fit()
    units = np.diag(np.append(1 / spread, 1.0))
    units[-1, :-1] = -mean / spread
    units = units @ np.linalg.inv(R)
    errors = np.sqrt(np.einsum("ij,jk,ik->i", units, fit.cov_params(), units))
    return dict(zip([*X, "(intercept)"], zip(units @ fit.params, errors, strict=True), strict=True))


def misses(intervals, expected):
    """The largest error of an estimate, in standard errors, and of a standard error, as a share."""
    pairs = [(found, expected[found["name"]]) for found in intervals]
    return (
        max(abs(found["estimate"] - value) / error for found, (value, error) in pairs),
        max(abs(found["standard_error"] / error - 1) for found, (_, error) in pairs),
    )
