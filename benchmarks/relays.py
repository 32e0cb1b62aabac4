"""The Perceptron and Pegasos on shares, beside the same steps handed round, as Markdown.

Needs UNPOOLED_DATA_DIR. Name a part to run only that: costs or audits. The seconds are those of all
roles' processors together.
"""

import os
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import support
from unpooled import UnpooledWarning
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation

LEARNERS = {
    "Perceptron": {"model": "perceptron"},
    "Averaged Perceptron": {"model": "perceptron", "average": True},
    "Pegasos": {"solver": "pegasos"},
}


def sites() -> dict[str, list[pd.DataFrame]]:
    X, y = support.heart(data := Path(os.environ["UNPOOLED_DATA_DIR"]))
    heart, hospitals = X.assign(y=y), []
    for path in support.heart_files(data):
        rows = len(path.read_text().splitlines())
        hospitals.append(heart[:rows])
        heart = heart[rows:]
    return {"Breast cancer, 2": support.divided(support.cancer(), 2), "Heart, 4": hospitals}


def cost(frames: list[pd.DataFrame], options: dict) -> tuple[list[str], int]:
    """Return the cells of a default run's cost, and its number of rounds."""
    run = Simulation(support.tables(frames), make_study({"label": "y", **options}))
    start = time.process_time()
    training = run.run(looks_locally=False)["a"].model.training
    seconds, turns = time.process_time() - start, run.network.turns
    sent = max(sum(one.size for one in log) for log in run.logs.values())
    each = turns / (training.rows * training.rounds)
    return [f"{seconds:.0f}", f"{sent / 1e6:.0f}", f"{turns:,}", f"{each:.2f}"], training.rounds


def arguments(folder: Path, frames: list[pd.DataFrame], options: dict) -> list:
    flags = [f"--{name}" + f"={value}" * (value is not True) for name, value in options.items()]
    return [*support.saved(folder, *frames), "--label=y", *flags]


def accuracy(folder: Path, frames: list[pd.DataFrame], options: dict) -> str:
    model, pooled = folder / "model.json", folder / "pooled.csv"
    support.command("simulate", *arguments(folder, frames, options), "--out", model)
    pd.concat(frames).to_csv(pooled, index=False)
    return f"{support.result_of('score', model, pooled)['accuracy']:.1%}"


def costs(folder: Path) -> None:
    print(
        "| Table, parties | Learner | Seconds | MB sent | In turn | For each step "
        "| Accuracy | Unrounded |"
    )
    print("|---|---|" + "--:|" * 6)
    cost(support.divided(support.clinic(), 2), LEARNERS["Perceptron"])  # loads the compiled code
    for table, frames in sites().items():
        for learner, options in LEARNERS.items():
            cells, rounds = cost(frames, options)
            clear = options | {"privacy": "basic", "max-rounds": rounds}
            cells += [accuracy(folder, frames, each) for each in (options, clear)]
            print(f"| {table} | {learner} | {' | '.join(cells)} |", flush=True)


def audits(folder: Path) -> None:
    levels = {
        "`basic`, 5 rounds": {"privacy": "basic", "max-rounds": 5},
        "`basic`, its default of 100": {"privacy": "basic"},
        "`mpc`, its default of 5": {},
    }
    print(f"| Learner | {' | '.join(levels)} |\n|---|--:|--:|--:|")
    frames = support.divided(support.cancer(), 2)
    for learner, options in LEARNERS.items():
        studies = (arguments(folder, frames, options | level) for level in levels.values())
        rows = [str(support.result_of("audit", *study)["rows_recovered"]) for study in studies]
        print(f"| {learner} | {' | '.join(rows)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UnpooledWarning)
    for part in (costs, audits):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with TemporaryDirectory() as temporary:
                part(Path(temporary))
