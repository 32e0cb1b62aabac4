"""Messages in turn, traffic and processor time under mpc, with three parties, as a Markdown table.

    UNPOOLED_DATA_DIR=... python benchmarks/turns.py [WORK...]

The disclosure check is on. Turns count every message of the run, from the agreement to the result.
Traffic is that of the party that sends most, and the time is that of all parties together.
"""

import os
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from unpooled.listener import Listener
from unpooled.models.analyses import make_study_file
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation, StudySimulation

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import adult, divided, tables

TERMS = [f"x{j}" for j in range(30)]
LOGISTIC = {"model": "logistic", "label": "y", "features": TERMS, "intervals": True}
PENALISED = {**LOGISTIC, "intervals": False, "alpha": 1e-3}
COX = {"model": "cox", "time": "days", "event": "died", "features": TERMS[:10]}
PAPER = {
    "baseline": {"model": "describe", "by": "y", "features": TERMS[:10]},
    "crude": {**LOGISTIC, "features": TERMS[:1]},
    "adjusted": {**LOGISTIC, "features": TERMS[:10]},
    "level": {"model": "linear", "label": "level", "features": TERMS[:10]},
    "visits": {"model": "poisson", "label": "visits", "features": TERMS[:10]},
    "survival": COX,
}


def synthetic(rows: int) -> pd.DataFrame:
    """Thirty correlated columns, and an outcome of each kind."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, len(TERMS))) + random.normal(size=(rows, 1))
    level = X @ random.normal(size=len(TERMS)) + 2 * random.normal(size=rows)
    risk = np.exp(X[:, :10] @ random.normal(size=10) / 4)
    return pd.DataFrame(X, columns=TERMS).assign(
        y=(level > 0).astype(int),
        level=level,
        visits=random.poisson(np.sqrt(risk)),
        days=np.ceil(random.exponential(365 * risk)),
        died=(random.random(rows) < 0.7).astype(int),
    )


def one(frame: pd.DataFrame, options: dict[str, object]) -> Simulation:
    run = Simulation(tables(divided(frame, 3)), make_study(options))
    run.run(looks_locally=False)
    return run


def on_synthetic(rows: int, **options: object) -> Callable[[], Simulation]:
    return lambda: one(synthetic(rows), options)


def on_adult(model: str) -> Simulation:
    frame = adult(Path(os.environ["UNPOOLED_DATA_DIR"]))
    return one(frame, {"model": model, "label": "income"})


def paper(*names: str) -> Simulation:
    analyses = [{"name": name, **PAPER[name]} for name in names]
    study = make_study_file({"version": 2, "analysis": analyses})
    run = StudySimulation(tables(divided(synthetic(3_000), 3)), study, Listener())
    assert not run.run_all(looks_locally=False)["a"].failures
    return run


LINEAR = {"model": "linear", "label": "level", "features": TERMS}
WORK: dict[str, Callable[[], Simulation]] = {
    "linear": on_synthetic(10_000, **LINEAR),
    "linear-long": on_synthetic(1_000_000, **LINEAR),
    "logistic": on_synthetic(10_000, **LOGISTIC),
    "svm": on_synthetic(10_000, model="svm", label="y", features=TERMS),
    "cox": on_synthetic(10_000, **COX),
    "tree": partial(on_adult, "tree"),
    "boosting": partial(on_adult, "boosted-classifier"),
    **{name: partial(paper, name) for name in PAPER},
    "paper": partial(paper, *PAPER),
    "one-fit": on_synthetic(3_000, **PENALISED),
    "five-folds": on_synthetic(3_000, **PENALISED, cv=5),
}


def main() -> None:
    warnings.simplefilter("ignore")
    one(synthetic(600), {**LOGISTIC, "features": TERMS[:2]})  # loads the compiled code
    print("| Work | In turn | MB sent | CPU seconds |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or WORK:
        start, run = time.process_time(), WORK[name]()
        seconds = time.process_time() - start
        sent = max(sum(message.size for message in log) for log in run.logs.values())
        print(f"| {name} | {run.network.turns:,} | {sent / 1e6:,.1f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
