"""Seconds for two parties to match their ids and fit least squares, as a Markdown table.

Each party has one column, and half of its ids are shared. The time is that of the whole `simulate`
command, from CSV files to the model, with every role in one process.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from timing import in_a_process

CASES = [(50_000, []), (1_000_000, []), (50_000, ["--reveal-matches"])]


def saved_tables(folder: Path, ids: int) -> list[Path]:
    random, people = np.random.default_rng(0), ids * 3 // 2
    joined = pd.DataFrame(random.normal(size=(people, 3)).round(4), columns=["u", "v", "y"])
    joined["y"] += joined.u + joined.v
    joined["id"] = [f"customer-{number}" for number in random.permutation(people)]
    paths = [folder / "bank.csv", folder / "insurer.csv"]
    joined[:ids].drop(columns="v").to_csv(paths[0], index=False)
    joined[-ids:][["id", "v"]].to_csv(paths[1], index=False)
    return paths


def main() -> None:
    print("| Ids at each party | Matched by | Seconds | Peak MB |\n|--:|---|--:|--:|")
    for ids, flags in CASES:
        with TemporaryDirectory() as folder:
            files = saved_tables(Path(folder), ids)
            command = [sys.executable, "-m", "unpooled", "simulate", *files, "--vertical", *flags]
            start = time.perf_counter()
            _, peak = in_a_process([*command, "--id", "id", "--label", "y", "--model", "linear"])
            seconds = time.perf_counter() - start
        way = "`--reveal-matches`" if flags else "A helper"
        print(f"| {ids:,} | {way} | {seconds:.0f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
