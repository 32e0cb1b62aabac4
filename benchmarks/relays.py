"""The Perceptron and Pegasos on shares, beside the same steps handed round, as a Markdown table.

Needs UNPOOLED_DATA_DIR. The seconds are those of all roles' processors together.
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


def outcome(folder: Path, frames: list[pd.DataFrame], options: dict) -> tuple[str, int]:
    """Return the accuracy on the pooled rows, and how many of them the audit recovers."""
    flags = [f"--{name}" + f"={value}" * (value is not True) for name, value in options.items()]
    study, model = [*support.saved(folder, *frames), "--label=y", *flags], folder / "model.json"
    support.command("simulate", *study, "--out", model)
    pd.concat(frames).to_csv(pooled := folder / "pooled.csv", index=False)
    accuracy = support.result_of("score", model, pooled)["accuracy"]
    return f"{accuracy:.1%}", support.result_of("audit", *study)["rows_recovered"]


def main(folder: Path) -> None:
    print(
        "| Table, parties | Learner | Seconds | MB sent | In turn | For each step "
        "| Accuracy | Under `basic` | Rows recovered | Under `basic` |"
    )
    print("|---|---|" + "--:|" * 8)
    cost(support.divided(support.clinic(), 2), LEARNERS["Perceptron"])  # loads the compiled code
    for table, frames in sites().items():
        for learner, options in LEARNERS.items():
            cells, rounds = cost(frames, options)
            secret = outcome(folder, frames, options)
            clear = outcome(folder, frames, options | {"privacy": "basic", "max-rounds": rounds})
            cells += [str(cell) for pair in zip(secret, clear, strict=True) for cell in pair]
            print(f"| {table} | {learner} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UnpooledWarning)
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
