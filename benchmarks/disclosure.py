"""What the disclosure check costs, as Markdown tables.

    python benchmarks/disclosure.py [time] [papers] [adult] [trees]

Each figure stands beside that of `--min-count 1`, which switches the check off. All but `time`
need UNPOOLED_DATA_DIR.
"""

import argparse
import os
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.metrics import r2_score, roc_auc_score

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


def scores(fit: Any, rows: pd.DataFrame) -> np.ndarray:
    if hasattr(fit, "predict_proba"):
        return fit.predict_proba(rows)[:, 1]
    return getattr(fit, "decision_function", fit.predict)(rows)


def adult() -> None:
    import support

    data_dir = Path(os.environ["UNPOOLED_DATA_DIR"])
    train, test = (support.adult(data_dir, part) for part in ("data", "test"))
    sites = dict(zip("abc", support.divided(train, 3), strict=True))
    print("| Model on Adult | AUC, off | On | Lost |\n|---|--:|--:|--:|")
    for model in ("logistic", "svm", "boosted-classifier"):
        fits = (unpooled.simulate(sites, label="income", model=model, min_count=k) for k in (1, 5))
        off, on = (roc_auc_score(test.income, scores(fit, test)) for fit in fits)
        print(f"| `{model}` | {off:.5f} | {on:.5f} | {off - on:.5f} |", flush=True)


def awkward_tables() -> Iterator[tuple[str, list[pd.DataFrame], pd.DataFrame]]:
    """Yield each table's name, its sites' training rows, and its test rows."""
    import support

    random, data_dir = np.random.default_rng(0), Path(os.environ["UNPOOLED_DATA_DIR"])
    cancer, (heart, is_ill) = support.cancer(), support.heart(data_dir)
    sizes = [len(path.read_text().split()) for path in support.heart_files(data_dir)]
    for name, frame, sites in [
        ("Breast cancer, 3 sites", cancer, support.blocks(len(cancer), 3)),
        ("Heart, 4 hospitals", heart.assign(y=is_ill), np.repeat(range(4), sizes)),
    ]:
        is_test = random.random(len(frame)) < 0.3
        yield name, [site for _, site in frame[~is_test].groupby(sites[~is_test])], frame[is_test]
    table = pd.DataFrame(random.normal(size=(22_000, 5)).round(1)).add_prefix("x")
    lean = 0.8 * table.x0 + 0.5 * table.x1
    for name, labels in {
        "Rare outcome, 2,000 rows": (1.7 * lean + random.logistic(size=len(lean)) > 5.2) * 1,
        "Log-normal label, 2,000 rows": np.exp(7 + lean + 0.7 * random.normal(size=len(lean))),
    }.items():
        frame = table.assign(y=labels)
        yield name, support.divided(frame[:2000], 3), frame[2000:]


def trees() -> None:
    """With the check off, `basic` grows the same trees as `mpc` in far less time."""
    print("| Table | Model | AUC or R², off | On | Mean prediction over mean label, off | On |")
    print("|---|---|--:|--:|--:|--:|")
    for name, frames, test in awkward_tables():
        sites, classifies = dict(zip("abcd", frames, strict=False)), test.y.nunique() == 2
        for model in ("tree", "boosted-classifier") if classifies else ("boosted-regressor",):
            found = [
                scores(unpooled.simulate(sites, label="y", model=model, **options), test)
                for options in ({"privacy": "basic", "min_count": 1}, {})
            ]
            metric = roc_auc_score if classifies else r2_score
            cells = [f"{metric(test.y, predicted):.3f}" for predicted in found]
            cells += [f"{predicted.mean() / test.y.mean():.2f}" for predicted in found]
            print(f"| {name} | `{model}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parts = {"time": time_and_turns, "papers": papers, "adult": adult, "trees": trees}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with warnings.catch_warnings(action="ignore"):
        for name in parser.parse_args().parts:
            parts[name]()
            print()


if __name__ == "__main__":
    main()
