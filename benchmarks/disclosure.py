"""What the disclosure check costs, as Markdown tables.

    python benchmarks/disclosure.py [time] [papers] [adult]

Each figure stands beside that of `--min-count 1`, which switches the check off. `papers` and
`adult` need UNPOOLED_DATA_DIR.
"""

import argparse
import os
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_auc_score

import unpooled
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation
from unpooled.tables.frames import from_frame

sys.path[0] = str(Path(__file__).parents[1] / "tests")  # whose folder mpc this one would shadow

ROWS, COLUMNS, REPEATS = 10_000, 30, 5
FIGURES = ("n", "missing", "mean", "sd", "q1", "median", "q3")


def synthetic(parties: int, has_outlier: bool) -> dict[str, pa.Table]:
    """An outlier stands out in its own party's table alone, so that every leverage is needed."""
    random = np.random.default_rng(0)
    table = random.normal(size=(ROWS, COLUMNS)) + random.normal(size=(ROWS, 1))
    labels = (table @ random.normal(size=COLUMNS) + 2 * random.normal(size=ROWS) > 0).astype(int)
    if has_outlier:
        table[1 : ROWS // parties + 1, 0] = 0.0
    frame = pa.table({**{f"x{j}": table[:, j] for j in range(COLUMNS)}, "y": labels})
    return {f"p{k}": frame.take(at) for k, at in enumerate(np.array_split(range(ROWS), parties))}


def timed(tables: dict[str, pa.Table], **options: object) -> tuple[float, int]:
    study = make_study({"label": "y", "model": "logistic", **options})
    run = Simulation({name: from_frame(own, name) for name, own in tables.items()}, study)
    start = time.perf_counter()
    run.run(looks_locally=False)
    return time.perf_counter() - start, run.network.turns


def time_and_turns() -> None:
    print("| Logistic regression | Parties | Seconds, off | On | Ratio | Turns, off | On | Added |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    cases = {
        "Penalised": (False, {}),
        "With intervals": (False, {"intervals": True}),
        "With intervals, and a row that stands out at its site": (True, {"intervals": True}),
    }
    for title, (has_outlier, options) in cases.items():
        for parties in (3, 50):
            tables = synthetic(parties, has_outlier)
            runs = [[timed(tables, min_count=k, **options) for k in (1, 5)] for _ in range(REPEATS)]
            (off, before), (on, after) = np.min(runs, axis=0)
            seconds = f"{off:.2f} | {on:.2f} | {on / off:.2f}"
            turns = f"{before:,.0f} | {after:,.0f} | {after - before:.0f}"
            print(f"| {title} | {parties} | {seconds} | {turns} |", flush=True)


def papers() -> None:
    import real_studies

    print(
        "| Table | Sites | Refused | Terms hidden | Table's figures hidden | Furthest, in errors |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for make in real_studies.PAPERS:
        whole = make(Path(os.environ["UNPOOLED_DATA_DIR"]))
        for paper in [whole, whole.largest_two()][: 1 + (len(whole.sites) > 2)]:
            with TemporaryDirectory() as folder:
                results = paper.run(Path(folder))
            distances = real_studies.distances(paper, results)
            hidden = sum(len(results[name]._model.suppressed()) for name in paper.formulas())
            lines = results["baseline"].table_
            figures = [line[key] for line in lines for key in FIGURES[: 1 if line["level"] else 7]]
            cells = [make.__name__, len(paper.sites), len(results.failed)]
            cells += [f"{hidden} of {hidden + len(distances)}"]
            cells += [f"{figures.count(None)} of {len(figures)}", f"{max(distances.values()):.4f}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def adult() -> None:
    import support

    data_dir = Path(os.environ["UNPOOLED_DATA_DIR"])
    train, test = (support.adult(data_dir, part) for part in ("data", "test"))
    sites = dict(zip("abc", support.divided(train, 3), strict=True))
    print("| Model on Adult | AUC, off | On | Lost |\n|---|--:|--:|--:|")
    for model in ("logistic", "svm"):
        fits = (unpooled.simulate(sites, label="income", model=model, min_count=k) for k in (1, 5))
        off, on = (roc_auc_score(test.income, fit.decision_function(test)) for fit in fits)
        print(f"| `{model}` | {off:.5f} | {on:.5f} | {off - on:.5f} |", flush=True)


def main() -> None:
    parts = {"time": time_and_turns, "papers": papers, "adult": adult}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with warnings.catch_warnings(action="ignore"):
        for name in parser.parse_args().parts:
            parts[name]()
            print()


if __name__ == "__main__":
    main()
