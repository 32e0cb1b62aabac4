"""Time, traffic and memory of secure training on a synthetic table, as a Markdown table.

    python benchmarks/mpc.py [--models logistic svm] [--rows 10000 100000] [--parties 3]
                             [--runs builtin spu processes]

`builtin` and `spu` simulate the study on that engine, from the tables in memory to the model.
`spu` needs `--parties 2`.
`processes` runs `unpooled join` for each party over a folder, on the built-in engine, from starting
the commands on CSV files to the last one's end. All parties share this machine's cores.
"""

import argparse
import itertools
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv

from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation
from unpooled.tables.frames import from_frame

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

COLUMNS = 30
MODELS = {"logistic": {"intervals": True}, "svm": {}}
RUNS = {"builtin": "Built-in", "spu": "SPU", "processes": "Built-in, processes"}


def tables(rows: int, parties: int) -> dict[str, pa.Table]:
    random = np.random.default_rng(0)
    table = random.normal(size=(rows, COLUMNS)) + random.normal(size=(rows, 1))
    labels = (table @ random.normal(size=COLUMNS) + 2 * random.normal(size=rows) > 0).astype(int)
    frame = pa.table({**{f"x{j}": table[:, j] for j in range(COLUMNS)}, "y": labels})
    return {f"p{k}": frame.take(at) for k, at in enumerate(np.array_split(range(rows), parties))}


def simulation(model: str, rows: int, parties: int, **options: object) -> Simulation:
    study = make_study({"label": "y", "model": model, **options})
    return Simulation({n: from_frame(own, n) for n, own in tables(rows, parties).items()}, study)


def simulated(model: str, rows: int, parties: int, engine: str) -> list[str]:
    simulation("svm", 1000, parties, privacy="mpc", max_rounds=1).run()  # loads the compiled code
    run = simulation(model, rows, parties, privacy="mpc", engine=engine, **MODELS[model])
    start = time.perf_counter()
    training = run.run(looks_locally=False)["p0"].model.training
    seconds = time.perf_counter() - start
    sent = max(sum(one.size for one in log) for log in run.logs.values())
    clear = simulation(model, rows, parties, privacy="basic", **MODELS[model])
    gap = training.objective / clear.run(looks_locally=False)["p0"].model.training.objective - 1
    turns = run.network.turns
    return [
        f"{seconds:.1f}",
        "",
        f"{sent / 1e6:,.0f}",
        f"{turns:,}",
        str(training.rounds),
        f"{gap:.0e}",
    ]


def joined(model: str, rows: int, parties: int) -> list[str]:
    from consortium import Consortium

    study = ["--label", "y", "--privacy", "mpc", "--model", model]
    study += [f"--{flag}" for flag in MODELS[model]]
    with TemporaryDirectory() as name:
        files = [Path(name, f"{k}.csv") for k in range(parties)]
        for path, table in zip(files, tables(rows, parties).values(), strict=True):
            csv.write_csv(table, path)
        group = Consortium(Path(name), files, *study, helper=parties == 2)
        start = time.perf_counter()
        group.run()
        seconds = time.perf_counter() - start
        group.model()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return [f"{seconds:.1f}", f"{peak / 1e6:,.0f}", "", "", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--parties", type=int, default=3, choices=[2, 3])
    parser.add_argument("--runs", nargs="+", default=["builtin", "processes"], choices=RUNS)
    options = parser.parse_args()
    print("| Model | Rows | Engine | Seconds | Peak MB | MB sent | In turn | Steps | Gap |")
    print("|---|--:|---|--:|--:|--:|--:|--:|--:|")
    for model, rows, run in itertools.product(options.models, options.rows, options.runs):
        case = model, rows, options.parties
        call = (joined, *case) if run == "processes" else (simulated, *case, run)
        # In a new process, since a peak of memory cannot be reset.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            cells = [f"`{model}`", f"{rows:,}", RUNS[run], *pool.submit(*call).result()]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
