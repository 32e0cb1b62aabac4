"""The figures of docs/measurements.md that come from the public tables, as Markdown.

Needs UNPOOLED_DATA_DIR. Name parts to run only those: gaps, leaks, noise, bias, comparisons and
secure.
"""

import os
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import oracles
import support
from support import ADULT, HEART_STUDY, divided, result_of, saved
from unpooled import UnpooledWarning, simulate

DATA = Path(os.environ["UNPOOLED_DATA_DIR"])


def line(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def head(*names: str, left: int = 1) -> None:
    print()
    line(*names)
    print("|" + "---|" * left + "--:|" * (len(names) - left))


def thirds(folder: Path, frame: pd.DataFrame, name: str) -> list[Path]:
    (folder / name).mkdir(exist_ok=True)
    return saved(folder / name, *divided(frame, 3))


def studies(folder: Path) -> dict[str, tuple]:
    """For each table, the arguments of `simulate`, and the pooled features and label."""
    bank, cancer = support.bank(DATA), support.cancer()
    adult = support.adult(DATA).rename(columns={"income": "y"}).sort_values("y", kind="stable")
    cases = {
        "Heart, 4 hospitals": ([*support.heart_files(DATA), *HEART_STUDY], *support.heart(DATA)),
        "Wine, red and white": (
            [*support.wine_files(DATA), "--label", "quality"],
            *support.wine(DATA),
        ),
    }
    for name, frame in [
        ("Bank, 3", bank),
        ("Adult, 3 sorted by label", adult),
        ("Breast cancer, 3", cancer),
    ]:
        cases[name] = (
            [*thirds(folder, frame, name[:4]), "--label", "y"],
            frame.drop(columns="y"),
            frame.y,
        )
    return cases


def gaps(folder: Path) -> None:
    head(
        "Table",
        "Model",
        "`basic`: rounds",
        "gap",
        "bound",
        "`guarded`: rounds",
        "gap",
        "bound",
        left=2,
    )
    for name, (study, X, y) in studies(folder).items():
        for model in ("svr", "elastic-net") if name.startswith("Wine") else ("svm", "logistic"):
            cells = []
            for privacy in ("basic", "guarded"):
                out = folder / "model.json"
                result = result_of(
                    "simulate", *study, "--model", model, "--privacy", privacy, "--out", out
                )
                gap, bound = oracles.true_gap(out, model, X, y), result["gap_bound"]
                cells += [
                    result["rounds"],
                    f"{gap:.0e}" if gap > 1e-9 else "<1e-9",
                    f"{bound:.0e}" if bound else "",
                ]
            line(name, f"`{model}`", *cells)


def secure(folder: Path) -> None:
    head("Table", "Model", "Steps", "Gap", "Bound", left=2)
    out = folder / "model.json"
    for name, (study, X, y) in studies(folder).items():
        if name.startswith("Adult"):
            continue
        for model in ("svr", "elastic-net") if name.startswith("Wine") else ("svm", "logistic"):
            result = result_of("simulate", *study, "--model", model, "--privacy=mpc", "--out", out)
            gap, bound = oracles.true_gap(out, model, X, y), result["gap_bound"]
            shown = f"{gap:.0e}" if gap > 1e-9 else "<1e-9", f"{bound:.0e}" if bound else ""
            line(name, f"`{model}`", result["rounds"], *shown)


def leaks(folder: Path) -> None:
    files = saved(folder, *divided(support.cancer(), 2))
    head(
        "Learner",
        "Privacy",
        "Rounds",
        "Rows recovered",
        "False guesses",
        "Control",
        "Membership AUC",
        left=2,
    )
    learners = {
        "Perceptron": ["--model", "perceptron"],
        "Pegasos": ["--solver", "pegasos", "--alpha", 0.01],
        "Dual Pegasos": ["--solver", "pegasos-dual", "--alpha", 0.01],
        "Summed gradients, `svm`": ["--alpha", 0.01],
    }
    for name, options in learners.items():
        for privacy in ("basic", "guarded"):
            found = result_of(
                "audit", *files, "--label", "y", *options, "--max-rounds", 200, "--privacy", privacy
            )
            counts = (
                found[key]
                for key in ("rounds", "rows_recovered", "false_guesses", "control_recovered")
            )
            line(name, f"`{privacy}`", *counts, f"{found['membership_auc']:.2f}")


def noise(folder: Path) -> None:
    study = [
        *thirds(folder, support.adult(DATA), "adult"),
        "--label",
        "income",
        "--out",
        folder / "m.json",
    ]
    head("Privacy", "Test accuracy, mean", "Lowest", "Highest")
    for epsilon in (None, 1, 0.5):
        level = ["dp", "--dp-epsilon", epsilon] if epsilon else ["guarded"]
        options, accuracies = ["--privacy", *level], []
        for _ in range(5 if epsilon else 1):
            result_of("simulate", *study, *options)
            test = [DATA / "adult/adult.test", "--columns", ADULT]
            accuracies.append(result_of("score", folder / "m.json", *test)["accuracy"])
        line(
            f"`dp`, epsilon {epsilon}" if epsilon else "`guarded`",
            *(f"{f(accuracies):.1%}" for f in (np.mean, min, max)),
        )


def bias(folder: Path) -> None:
    """How far the scores under `dp` are from the pooled model's, as a share of their spread."""
    default = pd.read_csv(DATA / "default/default.csv").rename(columns={"default": "y"})
    wine, quality = support.wine(DATA)
    cases = {
        "Default, `balance` in 0:3000": (
            default[["balance", "y"]],
            {"model": "logistic", "bounds": {"balance": (0, 3000)}},
        ),
        "Bank": (support.bank(DATA), {"model": "logistic", "levels": {"y": ["no", "yes"]}}),
        "Wine": (wine.assign(y=quality), {"model": "elastic-net"}),
    }
    epsilons = (1, 20, 100)
    head("Table", "Model", *(f"Epsilon {epsilon}" for epsilon in epsilons), left=2)
    for name, (frame, options) in cases.items():

        def scores(frame: pd.DataFrame = frame, **options: object) -> np.ndarray:
            tables = dict(zip("abc", divided(frame, 3), strict=True))
            fitted = simulate(tables, label="y", **options)
            return getattr(fitted, "decision_function", fitted.predict)(frame)

        pooled, cells = scores(privacy="basic", **options), []
        for epsilon in epsilons:
            runs = [scores(privacy="dp", dp_epsilon=epsilon, **options) for _ in range(5)]
            errors = np.sqrt(np.mean((np.array(runs) - pooled) ** 2, axis=1))
            cells.append(f"{np.median(errors) / pooled.std():.2f}")
        line(name, f"`{options['model']}`", *cells)


def comparisons(folder: Path) -> None:
    rows = sorted((DATA / "a9a/a9a").read_text().splitlines(True), key=lambda row: row[:2])
    a9a = saved(folder, *("".join(part) for part in np.array_split(rows, 3)))
    wine = [*support.wine_files(DATA), "--label", "quality", "--model", "svr"]
    for study, metric in [
        ([*support.heart_files(DATA), *HEART_STUDY], "accuracy"),
        (a9a, "accuracy"),
        (wine, "rmse"),
    ]:
        head(
            "Method",
            metric.upper() if metric == "rmse" else "Accuracy",
            "Gap",
            "Distance",
            "Rounds",
            "kB",
        )
        for m in result_of("compare", *study, "--privacy", "basic")["methods"]:
            name = m["name"].removeprefix("processed.").removeprefix("winequality-")
            if m[metric] is None:
                line(name, "cannot train", *[""] * 4)
            else:
                traffic = [m["rounds"], f"{m['bytes'] / 1000:,.1f}"] if m["rounds"] else ["", ""]
                line(
                    name,
                    f"{m[metric]:.3f} ± {m[metric + '_sd']:.3f}",
                    f"{m['gap']:.1e}" if m["gap"] else 0,
                    f"{m['distance']:.3f}",
                    *traffic,
                )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UnpooledWarning)
    for part in (gaps, leaks, noise, bias, comparisons, secure):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with TemporaryDirectory() as temporary:
                part(Path(temporary))
