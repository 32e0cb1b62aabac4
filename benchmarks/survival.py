"""Kaplan-Meier curves beside Cox regression under mpc, with three parties, as a Markdown table.

    python benchmarks/survival.py

Each compares two arms. The time is the processor's, of all parties together, and the least of three
runs. Traffic is that of the party that sends most.
"""

import time
import warnings

import numpy as np
from turns import one, synthetic

OUTCOME = {"time": "days", "event": "died"}
CURVES = {"model": "kaplan-meier", **OUTCOME, "by": "arm"}
COX = {"model": "cox", **OUTCOME, "formula": "arm"}


def measure(rows: int, options: dict[str, object]) -> float:
    frame = synthetic(rows).assign(arm=lambda table: np.where(table.x0 > 0, "A", "B"))
    seconds = []
    for _ in range(3):
        start, run = time.process_time(), one(frame[["days", "died", "arm"]], options)
        seconds.append(time.process_time() - start)
    sent = max(sum(message.size for message in log) for log in run.logs.values())
    figures = f"{run.network.turns:,} | {sent / 1e6:,.0f} | {min(seconds):.1f}"
    print(f"| `{options['model']}` | {rows:,} | {figures} |", flush=True)
    return min(seconds)


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Model | Rows | In turn | MB sent | CPU seconds |\n|---|--:|--:|--:|--:|")
    cox, curves, long = measure(10_000, COX), measure(10_000, CURVES), measure(100_000, CURVES)
    print(f"\nThe curves take {curves / cox:.2f} times as long as `cox`; the aim is at most 1.")
    print(f"Ten times the rows take {long / curves:.1f} times as long; the aim is at most 15.")


if __name__ == "__main__":
    main()
