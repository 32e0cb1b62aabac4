"""Medians of interleaved runs, and peak memory."""

import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from statistics import median

import psutil

REPEATS = 7
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def seconds(run: Callable[[], object], pause: float = 0.2) -> float:
    gc.collect()
    time.sleep(pause)  # the last run's BLAS threads go on spinning for a while
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def medians(*runs: Callable[[], object], repeats: int = REPEATS) -> list[float]:
    """After one run of each to warm the caches, they take turns."""
    times = [[seconds(run) for run in runs] for _ in range(repeats + 1)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def added_megabytes(run: Callable[[], object]) -> float:
    """The most by which this process grows during a run."""
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.001):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    run()
    done.set()
    watcher.join()
    return (max(seen) - seen[0]) / 1e6


def in_a_process(command: Sequence[object]) -> tuple[str, float]:
    """Output and peak megabytes. A child inherits its parent's peak, hence the small go-between."""
    relay = [sys.executable, "-c", _PEAK, *map(str, command)]
    output, _, peak = subprocess.check_output(relay, text=True).rstrip().rpartition("\n")
    return output, int(peak) * (1 if os.uname().sysname == "Darwin" else 1024) / 1e6
