"""scikit-learn on the pooled table, each estimator at the loosest setting that reaches a gap."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.svm import LinearSVC
from timing import medians, seconds

ALPHA = 1e-4
TOLERANCES = [
    step * 10.0**power for power in range(0, -10, -1) for step in (3, 2, 1.4, 1, 0.7, 0.5)
]


class Entry(NamedTuple):
    name: str
    fit: Callable[[], Any]


class Problem:
    def __init__(self, model: str, X: Any, y: np.ndarray, gap: float) -> None:
        self.model, self.X, self.y, self.gap = model, X, y, gap
        self.C = 1 / (ALPHA * len(y))
        exact = (
            LinearSVC(loss="hinge", C=self.C, tol=1e-3, max_iter=100_000, random_state=0)
            if model == "svm"
            else LogisticRegression(C=self.C, solver="newton-cholesky", tol=1e-12)
        )
        self.optimum = self.objective(exact.fit(X, y))

    def objective(self, fitted: Any) -> float:
        width = self.X.shape[1]
        w, b = fitted.coef_[0, :width], fitted.coef_[0, width:].sum() + np.sum(fitted.intercept_)
        margins = (2 * self.y - 1) * (self.X @ w + b)
        if self.model == "svm":
            return ALPHA / 2 * (w @ w + b * b) + np.maximum(0, 1 - margins).mean()
        return ALPHA / 2 * w @ w + np.logaddexp(0, -margins).mean()

    def reaches(self, fitted: Any) -> bool:
        return self.objective(fitted) <= self.optimum * (1 + self.gap)

    def loosest(self, entries: Iterable[Entry], patience: float = math.inf) -> Entry | None:
        """The first that reaches the gap, unless they take longer than `patience` before that."""
        for entry in entries:
            fitted: list[Any] = []
            took = seconds(lambda: fitted.append(entry.fit()), pause=0)  # noqa: B023
            if self.reaches(fitted[0]):
                return entry
            if took > patience:
                break
        return None

    def fastest_peer(self) -> Entry:
        """The others are named on standard output."""
        found: dict[Entry, float] = {}
        for family, entries in self._families().items():
            entry = self.loosest(entries, 1.5 * min(found.values(), default=math.inf))
            if entry is None:
                print(f"    {family}: short of the gap when already slower", flush=True)
            else:
                found[entry] = medians(entry.fit, repeats=1)[0]
                print(f"    {entry.name}: {found[entry]:.3f} s", flush=True)
        return min(found, key=found.__getitem__)

    def _families(self) -> dict[str, list[Entry]]:
        X, y, C = self.X, self.y, self.C
        if self.model == "logistic":
            make = partial(LogisticRegression, C=C, max_iter=10_000, random_state=0)
            return {
                solver: [
                    Entry(
                        f"`{solver}`, tol {tol:.2g}",
                        partial(make(solver=solver, tol=tol).fit, X, y),
                    )
                    for tol in TOLERANCES
                    if tol < 0.1
                ]
                for solver in ("newton-cholesky", "lbfgs", "newton-cg", "sag", "saga")
            }
        make = partial(LinearSVC, loss="hinge", C=C, max_iter=100_000, random_state=0)
        families = {
            "LinearSVC": [
                Entry(f"`LinearSVC`, tol {tol:.2g}", partial(make(tol=tol).fit, X, y))
                for tol in TOLERANCES
            ]
        }
        # With a column of ones for its intercept, SGD has the same objective.
        ones = np.ones((len(y), 1))
        wider = sparse.hstack([X, ones], "csr") if sparse.issparse(X) else np.hstack([X, ones])
        make = partial(SGDClassifier, alpha=ALPHA, fit_intercept=False, tol=None, random_state=0)
        for name, average in [("plain", False), ("averaged", True), ("late-averaged", 2 * len(y))]:
            families[f"SGDClassifier, {name}"] = [
                Entry(
                    f"`SGDClassifier`, {name}, {passes} passes",
                    partial(make(max_iter=passes, average=average).fit, wider, y),
                )
                for passes in (round(3 * 1.4**step) for step in range(20))
            ]
        return families
