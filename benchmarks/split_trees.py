"""What boosting and scoring cost on split columns, as Markdown tables.

Two parties hold ten numbers each of the same people, beside a helper, with the default options.
`rounds` gives the most that any role spends, with every role a thread; numbers of rows may follow
it. `memory` runs each role as a process. `score` times the whole `simulate --score` command.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from timing import in_a_process

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from consortium import UNPOOLED, Consortium
from support import command, saved, tables
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation, play_role

STUDY = ["--vertical", "--id", "id", "--label", "y", "--model", "boosted-classifier"]
ROWS, SCORED_IDS, ROUNDS = 50_000, 100_000, 3


def frames(rows: int) -> list[pd.DataFrame]:
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 20))
    score = x[:, 0] * x[:, 11] + x[:, 3] + np.sin(2 * x[:, 14]) + x[:, 17] / 2
    joined = pd.DataFrame(x.round(4)).add_prefix("x").assign(id=range(rows))
    labels = 1 * (score + random.normal(size=rows) > 0)
    return [joined.iloc[:, [*range(10), 20]].assign(y=labels), joined.iloc[:, 10:]]


def costs(rows: int) -> Any:
    """Return CPU seconds, turns and megabytes: of setting up, and of a tree."""
    options = {"vertical": True, "id": "id", "label": "y", "model": "boosted-classifier"}
    simulation = Simulation(tables(frames(rows)), make_study(options | {"trees": ROUNDS}))
    marks: dict[str, list[list[float]]] = {}

    def play(channel: Any, step: Any, progress: Callable[[int], None]) -> bytes:
        def mark(_: int) -> None:
            sizes = [*channel._traffic.sizes.items()]
            sent = sum(size for (sender, _), size in sizes if sender == channel.name) / 1e6
            marks.setdefault(channel.name, []).append([time.thread_time(), channel._turn, sent])

        return play_role(channel, step, mark)

    simulation.network.play_role = play
    simulation.run()
    first, *_, last = np.transpose([*marks.values()], (1, 0, 2))
    each = (last - first) / (ROUNDS - 1)
    return (first - each).max(axis=0), each.max(axis=0)


def rounds(*sizes: str) -> None:
    print("| Rows | Once: CPU s | MB | A tree: CPU s | Turns | MB |\n|--:|--:|--:|--:|--:|--:|")
    for rows in map(int, sizes or (ROWS // 10, ROWS)):
        once, each = costs(rows)
        figures = f"{once[0]:.1f} | {once[2]:,.0f} | {each[0]:.2f} | {each[1]:.0f} | {each[2]:,.0f}"
        print(f"| {rows:,} | {figures} |", flush=True)


def memory() -> None:
    with TemporaryDirectory() as name, ThreadPoolExecutor(3) as pool:
        files = saved(Path(name), *frames(ROWS))
        group = Consortium(Path(name), files, *STUDY, "--trees", ROUNDS, helper=True)
        runs = pool.map(in_a_process, ([*UNPOOLED, *group.arguments(k)] for k in group.members))
        print(f"The largest role peaks at {max(peak for _, peak in runs):,.0f} MB.", flush=True)


def score() -> None:
    """The model is trained with the check off, so that it has all its trees at their full depth."""
    with TemporaryDirectory() as name:
        folder, whole = Path(name), ["--min-count", 1, "--bands", 10, "--min-leaf", 1]
        command("simulate", *saved(folder, *frames(2000)), *STUDY, *whole, "--out", folder / "m")
        files, start = saved(folder, *frames(SCORED_IDS)), time.perf_counter()
        scoring = ["--vertical", "--score", folder / "m", "--predictions", folder / "scored.csv"]
        _, peak = in_a_process([*UNPOOLED, "simulate", *files, *scoring])
        seconds = time.perf_counter() - start
    print(f"{SCORED_IDS:,} ids are scored with 100 trees in {seconds:.0f} s and {peak:,.0f} MB.")


if __name__ == "__main__":
    parts: dict[str, Callable[..., None]] = {"rounds": rounds, "memory": memory, "score": score}
    for part in sys.argv[1:2] or parts:
        parts[part](*sys.argv[2:])
