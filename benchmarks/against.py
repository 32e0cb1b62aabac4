"""Time the working tree beside an earlier commit, and print a Markdown table of the ratios.

    python benchmarks/against.py COMMIT [--only NAME ...] [--seconds 3]

COMMIT may also be a folder with a `src` in it, whose compiled code then lasts from run to run.
Each tree has one process. Both run a workload once to load their compiled code, and then take
turns. A time is the least of its runs, and a ratio is the working tree's figure over the commit's.
On a busy machine, go by the ratio of CPU time, and repeat a doubtful line with more --seconds.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from against_worker import WORKLOADS, Cost

ROOT = Path(__file__).resolve().parents[1]
FEWEST_RUNS = 2
HEAD = (
    "| Workload | Seconds before | Now | Ratio | Of CPU time "
    "| Turns before | Now | Ratio | MB before | Now | Ratio |\n|---|" + "--:|" * 10
)


def unpack(commit: str, folder: Path) -> Path:
    """Write the commit's source into the folder, and return the path to import it from."""
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"{commit} is neither a commit nor a folder with a src in it.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "src"


@contextmanager
def worker(source: Path, folder: Path) -> Iterator[subprocess.Popen[str]]:
    """Start a process that imports the package from `source` and keeps its files in `folder`."""
    command = [sys.executable, Path(__file__).with_name("against_worker.py"), folder]
    # Without bytecode, a whole process would spend most of its time compiling the package.
    environment = os.environ | {"PYTHONPATH": str(source.resolve()), "PYTHONDONTWRITEBYTECODE": ""}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield process


def run_once(process: subprocess.Popen[str], name: str) -> Cost:
    print(name, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        sys.exit(f"{name} failed.")
    return Cost(*json.loads(answer))


def least_costs(workers: Sequence[subprocess.Popen[str]], name: str, seconds: float) -> list[Cost]:
    """Have the workers take turns until one has spent `seconds`, and return their least costs."""
    for process in workers:
        run_once(process, name)
    runs: dict[subprocess.Popen[str], list[Cost]] = {process: [] for process in workers}
    order = list(workers)
    while True:
        for process in order:
            runs[process].append(run_once(process, name))
        order.reverse()
        spent = max(sum(cost.seconds for cost in costs) for costs in runs.values())
        if spent >= seconds and len(runs[order[0]]) >= FEWEST_RUNS:
            return [Cost(*map(min, zip(*costs, strict=True))) for costs in runs.values()]


def table_row(name: str, before: Cost, now: Cost) -> str:
    def compared(old: float, new: float, form: str) -> list[str]:
        return [format(old, form), format(new, form), f"{new / old:.2f}"]

    cells = [f"`{name}`", *compared(before.seconds, now.seconds, ".3f")]
    cells.append(f"{now.cpu_seconds / before.cpu_seconds:.2f}")
    if before.turns:
        cells += compared(before.turns, now.turns, ",")
        cells += compared(before.bytes_sent / 1e6, now.bytes_sent / 1e6, ",.1f")
    else:
        cells += [""] * 6
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commit")
    parser.add_argument(
        "--only",
        nargs="+",
        default=list(WORKLOADS),
        choices=WORKLOADS,
        metavar="NAME",
        help=f"the workloads to run, of: {', '.join(WORKLOADS)}",
    )
    parser.add_argument(
        "--seconds", type=float, default=3, help="how long each tree goes on repeating a workload"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        folder, source = Path(temporary), Path(options.commit, "src")
        if not source.is_dir():
            source = unpack(options.commit, folder)
        with worker(source, folder) as before, worker(ROOT / "src", folder) as now:
            print(HEAD, flush=True)
            for name in options.only:
                costs = least_costs([before, now], name, options.seconds)
                print(table_row(name, *costs), flush=True)


if __name__ == "__main__":
    main()
