"""Boosting in the clear beside its pooled peers, and secure trees on Adult, as Markdown tables.

The second table needs UNPOOLED_DATA_DIR.
"""

import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from timing import medians
from workloads import dense, thirds

import unpooled
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation
from unpooled.tables.frames import from_frame

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import adult, divided, tables


def in_the_clear(rows: int = 500_000) -> None:
    """Time 100 trees of depth 5 on 54 correlated columns with noisy labels."""
    (X, y), (new, truth) = dense(rows), dense(50_000, seed=1)
    ours = unpooled.GradientBoostingClassifier(privacy="basic")
    fits = {
        "`basic`, three parties": partial(ours.fit, parties=thirds(rows)),
        "scikit-learn": HistGradientBoostingClassifier(
            max_depth=5, max_leaf_nodes=None, early_stopping=False
        ).fit,
        "LightGBM": LGBMClassifier(max_depth=5, num_leaves=32, n_jobs=0, verbose=-1).fit,
    }
    times = medians(*(partial(fit, X, y) for fit in fits.values()), repeats=3)
    print("| Boosting | Seconds | Over scikit-learn | AUC |\n|---|--:|--:|--:|")
    for (name, fit), seconds in zip(fits.items(), times, strict=True):
        area = roc_auc_score(truth, fit(X, y).predict_proba(new)[:, 1])
        print(f"| {name} | {seconds:.1f} | {seconds / times[1]:.2f} | {area:.4f} |", flush=True)


def in_secret(name: str, train: pd.DataFrame, test: pd.DataFrame, **options: object) -> None:
    study = make_study({"label": "income", **options})
    run, start = Simulation(tables(divided(train, 3)), study), time.perf_counter()
    model = run.run(looks_locally=False)["a"].model
    seconds, sent = (
        time.perf_counter() - start,
        [sum(s.size for s in log) for log in run.logs.values()],
    )
    scores = model.predictor.scores(from_frame(test, "test"), study, lambda text: None)[:, 0]
    right = np.mean((scores > 0) == (test.income == ">50K"))
    figures = f"{max(sent) / 1e6:,.0f} | {run.network.turns:,} | {right:.2%}"
    area = roc_auc_score(test.income, scores)
    print(f"| {name} | {len(train):,} | {seconds:.1f} | {figures} | {area:.4f} |", flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    if "secure" not in sys.argv:
        in_the_clear()
    data = Path(os.environ["UNPOOLED_DATA_DIR"])
    train, test = adult(data).sort_values("income"), adult(data, "test")
    unpooled.C45Classifier().fit(*dense(300, 2), parties=thirds(300))  # loads the compiled code
    print("\n| Model | Rows | Seconds | MB sent | In turn | Accuracy | AUC |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    in_secret("`tree`", train, test, model="tree")
    in_secret("`boosted-classifier`", train, test, model="boosted-classifier")
    small = {"model": "boosted-classifier", "trees": 10, "max_depth": 3}
    in_secret("Ten trees of depth 3", train, test, **small)
    tenfold = {"min_count": 50, "min_leaf": 200, **small}
    in_secret("The same, each row ten times", train.loc[train.index.repeat(10)], test, **tenfold)


if __name__ == "__main__":
    main()
