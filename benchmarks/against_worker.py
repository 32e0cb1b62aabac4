"""The workloads of `against.py`, and the process that runs them on one tree of the source.

The process reads a workload's name from each line of its input, and answers with a line of JSON.
It must run on earlier commits too, so it gives every option whose default has changed, and imports
the package only inside functions.
"""

import gc
import io
import json
import os
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

PARTIES = ("a", "b", "c")
Run = Callable[[], Any]  # returns the simulation, if it has traffic to count


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    turns: int
    bytes_sent: int  # by the party that sends most


def synthetic_table(outcome: str, rows: int, columns: int) -> pa.Table:
    """Make correlated columns and a noisy outcome: a class, a number, a count or a time."""
    random = np.random.default_rng(0)
    X = (random.normal(size=(columns, rows)) + random.normal(size=rows)).round(6)
    scores = sum(weight * x for weight, x in zip(random.normal(size=columns), X, strict=True))
    scores /= scores.std()
    if outcome == "class":
        labels = {"y": 1 * (2 * scores + random.logistic(size=rows) > 0)}
    elif outcome == "number":
        labels = {"y": scores + random.normal(size=rows)}
    elif outcome == "count":
        labels = {"y": random.poisson(np.exp(1 + scores / 2))}
    else:
        days = np.ceil(random.exponential(365 * np.exp(scores / 2)))
        labels = {"days": days, "died": 1 * (random.random(rows) < 0.7)}
    return pa.table({f"x{j}": x for j, x in enumerate(X)} | labels)


def divided(table: pa.Table) -> dict[str, pa.Table]:
    parts = np.array_split(np.arange(len(table)), len(PARTIES))
    return {name: table.take(rows) for name, rows in zip(PARTIES, parts, strict=True)}


def survey_table(rows: int) -> pa.Table:
    """Make what a register holds: counts with gaps, categories, dates and times."""
    random = np.random.default_rng(0)
    words = np.array(["Bern", "Zürich", "St. Gallen", "Basel, Stadt", 'the "old" town'])
    columns = {}
    for j in range(4):
        columns[f"count{j}"] = pa.array(random.poisson(40, rows), mask=random.random(rows) < 0.1)
        columns[f"town{j}"] = random.choice(words, rows)
        columns[f"date{j}"] = np.datetime64("2000-01-01") + random.integers(9_000, size=rows)
    columns["time"] = np.datetime64("2000-01-01", "s") + random.integers(10**9, size=rows)
    return pa.table(columns)


def csv_text(table: pa.Table) -> bytes:
    csv.write_csv(table, text := io.BytesIO())
    return text.getvalue()


def numbers_csv(rows: int, columns: int) -> bytes:
    return csv_text(synthetic_table("class", rows, columns))


def survey_csv(rows: int) -> bytes:
    return csv_text(survey_table(rows))


def integers_csv(rows: int, columns: int) -> bytes:
    counts = np.random.default_rng(0).poisson(40, (columns, rows))
    return csv_text(pa.table({f"x{j}": x for j, x in enumerate(counts)}))


def european_csv(rows: int, columns: int) -> bytes:
    """Write numbers as Excel does in Germany: with semicolons, decimal commas and CRLF."""
    text = numbers_csv(rows, columns)
    return text.translate(bytes.maketrans(b",.", b";,")).replace(b"\n", b"\r\n")


def reading(make_text: Callable[[], bytes], folder: Path) -> Run:
    """Read a CSV and convert each column, since a column is converted only at first use."""
    from unpooled.tables.read import read_table

    (path := folder / f"{os.getpid()}.csv").write_bytes(make_text())

    def run() -> None:
        table = read_table(path)
        for column in map(table.find, table.names):
            conversions = {"number": column.numbers, "date": column.dates}
            conversions.get(column.kind(), column.levels)()

    return run


def read(make_text: Callable[..., bytes], *shape: int) -> Callable[[Path], Run]:
    return partial(reading, partial(make_text, *shape))


def command(folder: Path) -> Run:
    """Run `unpooled simulate` on small files, from the start of its process to the end."""
    arguments: list[Any] = [sys.executable, "-m", "unpooled", "simulate"]
    for name, table in divided(synthetic_table("class", 900, 10)).items():
        csv.write_csv(table, path := folder / f"{name}.csv")
        arguments.append(path)
    arguments += ["--label", "y", "--model", "logistic", "--privacy", "basic"]

    def run() -> None:
        subprocess.run(arguments, check=True, capture_output=True, cwd=folder)

    return run


def fitting(outcome: str, rows: int, columns: int, options: dict[str, Any], folder: Path) -> Run:
    """Simulate a study, from the parties' tables in memory to the model."""
    from unpooled.runs.simulation import Simulation
    from unpooled.tables.frames import from_frame

    try:
        from unpooled.models.registry import make_study
    except ModuleNotFoundError:
        from unpooled.families.registry import make_study

    frames = divided(synthetic_table(outcome, rows, columns))

    def run() -> Any:
        tables = {name: from_frame(frame, name) for name, frame in frames.items()}
        simulated = Simulation(tables, make_study(options))
        simulated.run(looks_locally=False)
        return simulated

    return run


def fit(
    privacy: str, model: str, rows: int, columns: int, **options: object
) -> Callable[[Path], Run]:
    outcomes = {"linear": "number", "elastic-net": "number", "poisson": "count", "cox": "time"}
    labels = {"cox": {"time": "days", "event": "died"}, "describe": {"by": "y"}}
    options |= {"privacy": privacy, "model": model, **labels.get(model, {"label": "y"})}
    return partial(fitting, outcomes.get(model, "class"), rows, columns, options)


basic, guarded, secure = (partial(fit, level) for level in ("basic", "guarded", "mpc"))
INTERVALS = {"intervals": True, "errors": "model", "alpha": 0}
NEWTON = {"solver": "newton", **INTERVALS}
LBFGS = {"solver": "lbfgs", "alpha": 1e-4, "tol": 1e-4}
PASSES = {"tol": 0, "max_rounds": 20}

WORKLOADS: dict[str, Callable[[Path], Run]] = {
    "read-small": read(numbers_csv, 1_000, 20),
    "read-long": read(numbers_csv, 200_000, 30),
    "read-wide": read(numbers_csv, 300, 3_000),
    "read-integers": read(integers_csv, 200_000, 30),
    "read-survey": read(survey_csv, 200_000),
    "read-european": read(european_csv, 200_000, 30),
    "svm": basic("svm", 200_000, 54, **LBFGS),
    "logistic": basic("logistic", 200_000, 54, **LBFGS),
    "elastic-net": basic("elastic-net", 200_000, 54, l1_ratio=0.5, **LBFGS),
    "linear-newton": basic("linear", 200_000, 54, **NEWTON),
    "logistic-newton": basic("logistic", 200_000, 54, **NEWTON),
    "poisson-newton": basic("poisson", 200_000, 54, **NEWTON),
    "cox": basic("cox", 100_000, 10, strata=["party"], **INTERVALS),
    "pegasos": basic("svm", 200_000, 54, solver="pegasos", alpha=1e-4, **PASSES),
    "perceptron": basic("perceptron", 200_000, 54, **PASSES),
    "guarded": guarded("logistic", 200_000, 54, **LBFGS),
    "holdout": basic("logistic", 200_000, 54, holdout=0.2, **LBFGS),
    "tree": basic("tree", 20_000, 20),
    "boosting": basic("boosted-classifier", 100_000, 54, trees=20, max_depth=5),
    "describe": basic("describe", 200_000, 20),
    "command": command,
    "mpc-logistic": secure("logistic", 10_000, 30, alpha=1e-3, intervals=False),
    "mpc-intervals": secure("logistic", 10_000, 30, **INTERVALS),
    "mpc-svm": secure("svm", 10_000, 30, alpha=1e-3),
    "mpc-linear": secure("linear", 10_000, 30, **INTERVALS),
    "mpc-poisson": secure("poisson", 10_000, 30, **INTERVALS),
    "mpc-elastic-net": secure("elastic-net", 10_000, 30, alpha=1e-2, l1_ratio=0.5),
    "mpc-lasso": secure("elastic-net", 10_000, 30, alpha=1e-2, l1_ratio=1),
    "mpc-cox": secure("cox", 10_000, 10, **INTERVALS),
    "mpc-holdout": secure("logistic", 3_000, 10, alpha=1e-3, holdout=0.2),
    "mpc-cox-holdout": secure("cox", 1_500, 5, holdout=0.2, **INTERVALS),
    "mpc-cv": secure("logistic", 600, 10, cv=3, alpha=[1e-3, 1e-1]),
    "mpc-small": secure("logistic", 600, 10, alpha=1e-3),
    "mpc-cv5": secure("logistic", 600, 10, cv=5, alpha=[1e-3, 1e-2, 1e-1]),
    "mpc-describe": secure("describe", 3_000, 10),
    "mpc-tree": secure("tree", 3_000, 8, max_depth=4),
    "mpc-boosting": secure("boosted-classifier", 3_000, 8, trees=5, max_depth=3),
}


def cpu_seconds() -> float:
    """Return the processor time of this process and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(run: Run) -> Cost:
    gc.collect()
    start, cpu_start = time.perf_counter(), cpu_seconds()
    simulated = run()
    times = time.perf_counter() - start, cpu_seconds() - cpu_start
    if simulated is None:
        return Cost(*times, 0, 0)
    sent = max(sum(message.size for message in log) for log in simulated.logs.values())
    return Cost(*times, simulated.network.turns, sent)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    prepared = lru_cache(maxsize=1)(lambda name: WORKLOADS[name](folder))
    for line in sys.stdin:
        print(json.dumps(measure(prepared(line.strip()))), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
