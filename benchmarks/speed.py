"""Three parties beside scikit-learn on the pooled table. Prints a Markdown table.

Name some of the parts to run only those: rounds, fits, guard, growth, reading, start.
"""

import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
from peers import ALPHA, TOLERANCES, Entry, Problem
from pyarrow import csv
from sklearn.linear_model import SGDClassifier
from timing import added_megabytes, in_a_process, medians
from workloads import a9a, dense, scattered, thirds

import unpooled

PASSES = 20
HEAD = "| Work | Ours, ms | MB | Beside | ms | MB | Ours over it |"
RULE = "|---|--:|--:|---|--:|--:|--:|"


def line(work: str, ours: Callable[[], Any], other: Entry, per: int = 1) -> str:
    times = medians(ours, other.fit)
    return cells(work, other.name, times, list(map(added_megabytes, (ours, other.fit))), per)


def cells(work: str, beside: str, times: list[float], sizes: list[float], per: int = 1) -> str:
    own, other = (f"{1000 * t / per:,.0f} | {s:,.0f}" for t, s in zip(times, sizes, strict=True))
    ratio = float(times[0] / times[1])
    return f"| {work} | {own} | {beside} | {other} | {ratio:.2f} |"


def joint(kind: Any, X: Any, y: np.ndarray, **options: Any) -> Callable[[], Any]:
    """Dense columns are standardised, as by default. Sparse ones are left as the peers get them."""
    options = {"privacy": "basic", "standardize": isinstance(X, np.ndarray), **options}
    return partial(kind(**options).fit, X, y, parties=thirds(len(y)))


def rounds() -> Iterator[str]:
    tables = [("dense 500,000 x 54", dense), ("sparse 500,000 x 50,000", scattered)]
    for name, make in tables:
        X, y = make(500_000)
        pegasos = partial(unpooled.SVC, solver="pegasos", alpha=ALPHA)
        plain = {"loss": "perceptron", "penalty": None, "learning_rate": "constant", "eta0": 1}
        for learner, kind, same in [
            ("Pegasos", pegasos, {}),
            ("Perceptron", unpooled.Perceptron, plain),
        ]:
            peer = SGDClassifier(alpha=ALPHA, max_iter=PASSES, tol=None, **same)
            other = Entry("`SGDClassifier`'s pass", partial(peer.fit, X, y))
            ours = joint(kind, X, y, tol=0, max_rounds=PASSES)
            yield line(f"{learner} round, {name}", ours, other, PASSES)


def fits() -> Iterator[str]:
    for name, table in [("dense 200,000 x 54", dense(200_000)), ("a9a", a9a())]:
        if table is None:
            print("    a9a is left out: set UNPOOLED_DATA_DIR")
            continue
        problem = Problem("svm", *table, 1e-3)
        peer, ours = problem.fastest_peer(), loosest(unpooled.SVC, problem)
        yield line(f"`svm` to 0.1%, {name}, {ours.name}", ours.fit, peer)
        proving = joint(unpooled.SVC, *table, alpha=ALPHA, tol=problem.gap)
        assert problem.reaches(proving())
        yield line("The same, going on until it has proved the 0.1%", proving, peer)

        problem = Problem("logistic", *table, 1e-6)
        peer, ours = problem.fastest_peer(), loosest(unpooled.LogisticRegression, problem)
        yield line(f"`logistic` to 1e-6, {name}, {ours.name}", ours.fit, peer)


def loosest(kind: Any, problem: Problem) -> Entry:
    fit = partial(joint, kind, problem.X, problem.y, alpha=ALPHA)
    found = problem.loosest(Entry(f"tol {t:.2g}", fit(tol=t)) for t in TOLERANCES if t <= 0.1)
    assert found is not None
    return found


def guard() -> Iterator[str]:
    table = dense(200_000)
    for name, kind, options in [
        ("`svm`", unpooled.SVC, {"tol": 1e-4}),
        ("`logistic`", unpooled.LogisticRegression, {"tol": 1e-4}),
        ("Pegasos", unpooled.SVC, {"solver": "pegasos", "tol": 0, "max_rounds": PASSES}),
    ]:
        guarded = joint(kind, *table, alpha=ALPHA, privacy="guarded", **options)
        basic = joint(kind, *table, alpha=ALPHA, **options)
        count = guarded().n_rounds_
        assert count == basic().n_rounds_
        yield line(f"`guarded` {name}, dense, {count} rounds", guarded, Entry("`basic`", basic))


def growth() -> Iterator[str]:
    fit = partial(joint, unpooled.SVC, alpha=ALPHA, tol=1e-3, privacy="guarded")
    smaller = Entry("200,000 rows", fit(*dense(200_000)))
    yield line("`guarded` `svm`, 2,000,000 rows", fit(*dense(2_000_000)), smaller)


def reading() -> Iterator[str]:
    X, y = dense(1_000_000, 49)
    table = pa.table({**{f"x{j}": column.round(6) for j, column in enumerate(X.T)}, "y": y})
    with TemporaryDirectory() as folder:
        csv.write_csv(table, path := Path(folder) / "table.csv")
        script = Path(__file__).with_name("reading.py")
        runs = [
            [in_a_process([sys.executable, script, way, path]) for way in ("ours", "pyarrow")]
            for _ in range(6)
        ]
    times, sizes = np.median(np.array(runs[1:], float), axis=0).T
    work = "Read, agree and encode a CSV, 1,000,000 x 50"
    yield cells(work, "`pyarrow.csv`", list(times), list(sizes))


def start() -> Iterator[str]:
    ours = [Path(sys.executable).with_name("unpooled"), "--help"]
    commands = [ours, [sys.executable, "-c", "import numpy"]]
    times = medians(*(partial(subprocess.check_output, c) for c in commands), repeats=15)
    sizes = [in_a_process(command)[1] for command in commands]
    yield cells("`unpooled --help`", "`import numpy`", times, sizes)


def main() -> None:
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (rounds, fits, guard, growth, reading, start)}
    lines = []
    for name in sys.argv[1:] or parts:
        for found in parts[name]():
            print(found, flush=True)
            lines.append(found)
    print("", HEAD, RULE, *lines, sep="\n")


if __name__ == "__main__":
    main()
