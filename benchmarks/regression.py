"""Newton's method beside its pooled peers, and secure Cox regression, as Markdown tables."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression
from timing import medians, seconds
from workloads import thirds

import unpooled
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation
from unpooled.tables.frames import from_frame


def newton(rows: int = 200_000, columns: int = 54) -> None:
    random = np.random.default_rng(0)
    mixing = np.eye(columns) + 0.3 * random.normal(size=(columns, columns))
    X = random.normal(size=(rows, columns)) @ mixing
    y = 1 * (X @ random.normal(size=columns) / 6 + random.logistic(size=rows) > 0)
    pooled = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit()
    ours = unpooled.LogisticRegression(privacy="basic", solver="newton", alpha=0, intervals=True)
    fits = {
        "`newton` with intervals, three parties": partial(ours.fit, parties=thirds(rows)),
        "scikit-learn's `newton-cholesky`": LogisticRegression(
            C=np.inf, solver="newton-cholesky", tol=1e-6
        ).fit,
        "glum": GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-6).fit,
    }
    times = medians(*(partial(fit, X, y) for fit in fits.values()))
    print("| Fit | ms | Rounds | Furthest estimate, in standard errors |\n|---|--:|--:|--:|")
    for (name, fit), time in zip(fits.items(), times, strict=True):
        fitted = fit(X, y)
        rounds = np.max(getattr(fitted, "n_rounds_", None) or fitted.n_iter_)
        gap = np.abs((np.ravel(fitted.coef_) - pooled.params[1:]) / pooled.bse[1:]).max()
        print(f"| {name} | {1000 * time:.0f} | {rounds} | {gap:.0e} |")
    print(f"| statsmodels | | {pooled.fit_history['iteration']} | |\n")


def cox(rows: int = 10_000, columns: int = 10) -> None:
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    times = np.ceil(random.exponential(365 * np.exp(X @ random.normal(size=columns) / 4)))
    y = np.column_stack([times, random.random(rows) < 0.7])
    unpooled.CoxPH().fit(X[:300], y[:300], parties=thirds(300))  # loads the compiled code
    print("| Baseline hazard | Seconds |\n|---|--:|")
    for name, strata in {"One for each party": ["party"], "One for all": None}.items():
        fit = partial(unpooled.CoxPH(strata=strata).fit, X, y, parties=thirds(rows))
        print(f"| {name} | {seconds(fit):.1f} |", flush=True)


def counts(rows: int = 3_000, columns: int = 10) -> None:
    """Fit both models of counts in secret, to one table."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    frame["y"] = random.poisson(random.gamma(2, np.exp(frame.x0 / 2)))
    tables = {name: from_frame(frame[k::3], name) for k, name in enumerate("abc")}
    print("\n| Model | Seconds | MB sent | In turn |\n|---|--:|--:|--:|")
    for model in ("poisson", "negative-binomial"):
        run = Simulation(tables, make_study({"model": model, "label": "y"}))
        time = seconds(run.run)
        sent = max(sum(message.size for message in log) for log in run.logs.values())
        print(f"| `{model}` | {time:.1f} | {sent / 1e6:,.0f} | {run.network.turns:,} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    newton()
    cox()
    counts()
