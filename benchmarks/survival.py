"""Kaplan-Meier curves beside Cox regression, and weighted analyses beside plain ones, under mpc.

    python benchmarks/survival.py

Each compares two arms at three parties. The time is the processor's, of all parties together, and
the least of three runs. Traffic is that of the party that sends most.
"""

import time
import warnings

import numpy as np
from turns import TERMS, one, synthetic

OUTCOME = {"time": "days", "event": "died"}
CURVES = {"model": "kaplan-meier", **OUTCOME, "by": "arm"}
COX = {"model": "cox", **OUTCOME, "formula": "arm"}
COVARIATES = " + ".join(TERMS[1:6])
ADJUSTED = {
    "`logistic`, adjusted": {"model": "logistic", "formula": f"y ~ arm + {COVARIATES}"},
    "`cox`, adjusted": COX | {"formula": f"arm + {COVARIATES}"},
    "`kaplan-meier`": CURVES,
}


def measure(name: str, rows: int, options: dict[str, object]) -> float:
    frame = synthetic(rows).assign(arm=lambda table: np.where(table.x0 > 0, "A", "B"))
    seconds = []
    for _ in range(3):
        start, run = (
            time.process_time(),
            one(frame[["days", "died", "arm", "y", *TERMS[1:6]]], options),
        )
        seconds.append(time.process_time() - start)
    sent = max(sum(message.size for message in log) for log in run.logs.values())
    figures = f"{run.network.turns:,} | {sent / 1e6:,.0f} | {min(seconds):.1f}"
    print(f"| {name} | {rows:,} | {figures} |", flush=True)
    return min(seconds)


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Model | Rows | In turn | MB sent | CPU seconds |\n|---|--:|--:|--:|--:|")
    cox = measure("`cox`", 10_000, COX)
    curves, long = (measure("`kaplan-meier`", rows, CURVES) for rows in (10_000, 100_000))
    ratios = {}
    for name, options in ADJUSTED.items():
        plain = curves if options is CURVES else measure(name, 10_000, options)
        weighted = options | {"propensity": f"arm ~ {COVARIATES}"}
        ratios[name] = measure(f"{name}, weighted", 10_000, weighted) / plain
    print(f"\nThe curves take {curves / cox:.2f} times as long as `cox`.")
    print(f"Ten times the rows take {long / curves:.1f} times as long.")
    for name, ratio in ratios.items():
        print(f"Weighted, {name} takes {ratio:.1f} times as long.")


if __name__ == "__main__":
    main()
