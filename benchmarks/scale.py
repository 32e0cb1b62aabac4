"""A table of 4 GB: in memory, under `--memory 1GB`, and on a Dask cluster. Prints a table.

It needs 12 GB of memory for the first, and 20 GB of temporary disk space.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from timing import in_a_process
from workloads import dense

from clusters import DaskCluster

FILE_ROWS, COLUMNS = 250_000, 50


def write(folder: Path, files: range, form: str) -> Path:
    folder.mkdir()
    for number in files:
        X, y = dense(FILE_ROWS, COLUMNS, seed=number)
        table = pa.table({**{f"x{j}": column.round(6) for j, column in enumerate(X.T)}, "y": y})
        save = csv.write_csv if form == "csv" else parquet.write_table
        save(table, folder / f"part-{number}.{form}")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--form", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--linear", action="store_true", help="least squares under mpc")
    given = parser.parse_args()
    count = given.rows // FILE_ROWS
    print(
        "| Way | Rounds | Seconds | Peak MB | Most that a weight differs |\n|---|--:|--:|--:|--:|"
    )
    with TemporaryDirectory() as name, DaskCluster(Path(name)) as cluster:
        shares = {
            "large": range(count),
            "b": range(count, count + 1),
            "c": range(count + 1, count + 2),
        }
        parties = [write(Path(name) / party, files, given.form) for party, files in shares.items()]
        limit, out, first = ["--memory", given.memory], Path(name) / "model.json", None
        for way, flags in [
            ("In memory", []),
            (f"`--memory {given.memory}`", limit),
            ("The same, and two Dask workers", [*limit, "--scheduler", cluster.address]),
        ]:
            command = [sys.executable, "-m", "unpooled", "simulate", *parties, "--label", "y"]
            command += ["--model", "linear"] if given.linear else ["--privacy", "guarded"]
            start = time.perf_counter()
            output, peak = in_a_process([*command, *flags, "--out", out, "--json"])
            seconds = time.perf_counter() - start
            weights = np.array(json.loads(out.read_text())["weights"])
            first = weights if first is None else first
            rounds, apart = json.loads(output)["rounds"], np.abs(weights - first).max()
            print(f"| {way} | {rounds} | {seconds:.0f} | {peak:,.0f} | {apart:g} |", flush=True)


if __name__ == "__main__":
    main()
