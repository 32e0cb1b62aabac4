"""Time, traffic and memory of secure training, beside summed gradients, as a Markdown table.

    python benchmarks/mpc.py [--rows 10000 100000] [--parties 2 3] [--iterations N]

All parties run on this machine and share its cores. The table is synthetic, and the model is svm.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from unpooled.data.read import from_frame
from unpooled.integrations.mpc.api import fit_rows, require_engine
from unpooled.integrations.mpc.local import run_locally
from unpooled.protocols.run import prepare
from unpooled.runtime.simulation import Simulation
from unpooled.study import make_study, secure_iterations

COLUMNS = 30


class Measured(NamedTuple):
    rounds: int
    seconds: float
    sent: float  # by the party that sent most
    memory: int
    objective: float


def simulation(rows: int, parties: int) -> Simulation:
    random = np.random.default_rng(0)
    table = random.normal(size=(rows, COLUMNS)) + random.normal(size=(rows, 1))
    labels = (table @ random.normal(size=COLUMNS) + 2 * random.normal(size=rows) > 0).astype(int)
    frame = pa.table({**{f"x{j}": table[:, j] for j in range(COLUMNS)}, "y": labels})
    blocks = np.array_split(np.arange(rows), parties)
    tables = {f"p{k}": from_frame(frame.take(at), f"p{k}") for k, at in enumerate(blocks)}
    return Simulation(tables, make_study({"label": "y", "privacy": "basic"}))


def peak_memory(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def summed(rows: int, parties: int) -> Measured:
    simulation(1000, parties).run()  # loads the compiled code
    run, start = simulation(rows, parties), time.perf_counter()
    training = run.run()["p0"].model.training
    seconds = time.perf_counter() - start
    sent = max(sum(one.size for one in link.sent) for link in run.network.links.values())
    assert training.objective is not None
    memory = peak_memory(resource.RUSAGE_SELF)
    return Measured(training.rounds, seconds, sent, memory, training.objective)


def secure(rows: int, parties: int, iterations: int | None) -> Measured:
    run, start = simulation(rows, parties), time.perf_counter()
    iterations = iterations or secure_iterations(run.study)
    study = msgspec.structs.replace(run.study, max_rounds=iterations)
    tasks = {name: replace(agreed.task, study=study) for name, agreed in run.play(prepare).items()}
    fits = run_locally(
        {
            name: lambda channel: fit_rows(channel, tasks[channel.name], (), lambda done: None)
            for name in tasks
        }
    )
    seconds = time.perf_counter() - start
    sent = max(fit.bytes_sent for fit in fits.values())
    memory = peak_memory(resource.RUSAGE_CHILDREN)
    return Measured(iterations, seconds, sent, memory, fits["p0"].objective)


def apart(measure: Callable[..., Measured], *arguments: int | None) -> Measured:
    """In a new process, since a peak of memory cannot be reset."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--parties", type=int, nargs="+", default=[2, 3], choices=[2, 3])
    parser.add_argument("--iterations", type=int)
    options = parser.parse_args()
    require_engine()
    print("| Table | Parties | Method | Rounds | Seconds | MB sent | Peak MB | Above lbfgs |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for rows in options.rows:
        for parties in options.parties:
            plain = apart(summed, rows, parties)
            secret = apart(secure, rows, parties, options.iterations)
            for method, run in (("lbfgs", plain), ("mpc", secret)):
                print(
                    f"| {rows:,} x {COLUMNS} | {parties} | {method} | {run.rounds} "
                    f"| {run.seconds:.2f} | {run.sent / 1e6:,.2f} | {run.memory / 1e6:,.0f} "
                    f"| {run.objective / plain.objective - 1:.3%} |",
                    flush=True,
                )
    print(
        "\nTraffic is that of the party that sent most. Memory is that of one party's engine "
        "process for mpc, and of the one process that plays all parties for lbfgs."
    )


if __name__ == "__main__":
    main()
