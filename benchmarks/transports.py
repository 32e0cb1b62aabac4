"""Seconds and bytes for one round of a real run: three processes on loopback.

Prints a Markdown table. A round's time is the median gap between the first party's envelopes of
successive rounds, as its own log has them, so start-up and agreement are left out.
"""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from consortium import Consortium, Hub
from support import clinic, divided, saved
from unpooled.runtime.journal import Journal, journal_paths

ROUNDS = 100


def measure(solver: str, through_hub: bool) -> tuple[float, float]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        study = ["--label", "y", "--solver", solver, "--privacy", "basic", "--tol", 0]
        three = Consortium(
            folder, saved(folder, *divided(clinic(3000), 3)), *study, "--max-rounds", ROUNDS
        )
        if through_hub:
            stack.enter_context(Hub(three))
        three.run()
        logs = {}
        for name in three.files:
            with closing(Journal(*journal_paths(three.state(name)))) as journal:
                logs[name] = [sent for sent in journal.log() if sent.round]
    starts = {sent.round: sent.time for sent in logs["a"]}
    traffic = sum(sent.size for log in logs.values() for sent in log)
    return float(np.median(np.diff(list(starts.values())))), traffic / ROUNDS


def main() -> None:
    print("| Transport | Solver | ms a round | Bytes a round, all parties |\n|---|---|--:|--:|")
    for through_hub in (False, True):
        for solver in ("lbfgs", "pegasos"):
            seconds, traffic = measure(solver, through_hub)
            name = "Hub with TLS" if through_hub else "Folder"
            print(f"| {name} | `{solver}` | {1000 * seconds:.0f} | {traffic:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
