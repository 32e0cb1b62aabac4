"""Tables, and ways to run the product, that several test files share."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_breast_cancer

import unpooled
from unpooled.cli.main import cli
from unpooled.tables.frames import from_frame

SLOW = bool(os.environ.get("UNPOOLED_SLOW_TESTS"))
slow = pytest.mark.skipif(not SLOW, reason="UNPOOLED_SLOW_TESTS is not set")

SAMPLES = Path(__file__).parent / "samples"
HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
HEART_STUDY = ["--columns", HEART, "--label", "num", "--positive", "1,2,3,4"]
ADULT = (
    "age,workclass,fnlwgt,education,education_num,marital,occupation,relationship,race,sex,"
    "gain,loss,hours,country,income"
)
GUARDED = ["--privacy", "guarded"]
DP = ["--label", "y", "--privacy", "dp", "--dp-epsilon", 1, "--dp-delta", 1e-5]
DECLARED = [
    *("--bounds", "age=20:90", "--bounds", "bmi=10:45", "--bounds", "pulse=30:120"),
    *("--levels", "ward=east,north,west", "--levels", "y=ill,well"),
]
ESTIMATORS = {
    "svm": "SVC",
    "svr": "SVR",
    "one-class": "OneClassSVM",
    "perceptron": "Perceptron",
    "logistic": "LogisticRegression",
    "elastic-net": "ElasticNet",
}
EVERY_WAY = [
    *[(m, s) for m in ("svm", "svr", "one-class") for s in ("lbfgs", "pegasos", "pegasos-dual")],
    ("perceptron", None),
    ("logistic", "lbfgs"),
    ("elastic-net", "lbfgs"),
]


def estimator(model, **options):
    return getattr(unpooled, ESTIMATORS[model])(**{"privacy": "basic", **options})


def command(*arguments, code=0, answer=None):
    result = CliRunner().invoke(cli, list(map(str, arguments)), answer, catch_exceptions=False)
    assert result.exit_code in np.ravel(code), result.output
    return result


def result_of(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def error_of(*arguments, code=2):
    return command(*arguments, code=code).stderr


def way(model, solver):
    return ["--model", model, *(["--solver", solver] if solver else [])]


def problem(model, rows=300, columns=5, classes=2, seed=0):
    """Correlated columns in mixed units, with noisy labels."""
    random = np.random.default_rng(seed)
    Z = random.normal(size=(rows, columns)) + 0.7 * random.normal(size=(rows, 1))
    X = Z * 10.0 ** random.integers(-2, 3, columns) + random.normal(size=columns)
    if model in ("svr", "elastic-net"):
        return X, 5 + Z @ random.normal(size=columns) + random.normal(size=rows)
    scores = Z @ random.normal(size=(columns, classes)) + random.normal(size=(rows, classes))
    return X, scores.argmax(axis=1)


def blocks(rows, parties):
    return np.arange(rows) * parties // rows


def clinic(rows=240, seed=0):
    """A small mixed table, as a frame with the label in `y`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 90, rows),
            "bmi": random.normal(26, 4, rows).round(1),
            "ward": random.choice(["east", "north", "west"], rows),
            "pulse": random.normal(72, 9, rows).round(1),
        }
    )
    risk = (frame.age - 55) / 20 + (frame.bmi - 26) / 5 + (frame.ward == "east")
    return frame.assign(y=np.where(risk + random.normal(size=rows) > 0.3, "ill", "well"))


def registry(rows, seed=0):
    """A clinic with 36 more measurements, some missing, and a row that the guard withholds."""
    random, frame = np.random.default_rng(seed), clinic(rows, seed)
    more = random.normal(size=(rows, 36)) + frame.bmi.to_numpy()[:, None] / 9
    frame = frame.join(pd.DataFrame(more.round(4)).add_prefix("lab"))
    frame.loc[::97, "lab3"] = np.nan
    frame.loc[5, "ward"] = "attic"
    return frame


def parquet_folder(folder, frame, files=3):
    folder.mkdir()
    for number, part in enumerate(divided(frame, files)):
        part.to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder


def cancer():
    data = load_breast_cancer(as_frame=True)
    return data.data.assign(y=data.target)


def divided(frame, parties):
    return [frame[blocks(len(frame), parties) == k] for k in range(parties)]


def saved(folder, *frames, **options):
    paths = [
        folder / f"{name}.csv"
        for name, _ in zip("abcdefghijklmnopqrstuvwxyz", frames, strict=False)
    ]
    for path, frame in zip(paths, frames, strict=True):
        if isinstance(frame, str):
            path.write_text(frame, encoding="utf-8")
        else:
            frame.to_csv(path, index=False, **options)
    return paths


def tables(frames):
    return {name: from_frame(frame, name) for name, frame in zip("abcdefgh", frames, strict=False)}


def heart_files(data_dir):
    return sorted((data_dir / "heart").glob("processed.*"))


def heart(data_dir):
    read = [pd.read_csv(p, names=HEART.split(","), na_values="?") for p in heart_files(data_dir)]
    frame = pd.concat(read, ignore_index=True)
    return frame.drop(columns="num"), (frame.num > 0).to_numpy(int)


def wine_files(data_dir):
    return sorted((data_dir / "wine").glob("*.csv"))


def wine(data_dir):
    frame = pd.concat([pd.read_csv(path, sep=";") for path in wine_files(data_dir)])
    return frame.drop(columns="quality"), frame.quality.to_numpy(float)


def bank(data_dir):
    return pd.read_csv(data_dir / "bank/bank.csv", sep=";")


def adult(data_dir, part="data"):
    options = {"skipinitialspace": True, "na_values": "?", "comment": "|"}
    frame = pd.read_csv(data_dir / f"adult/adult.{part}", names=ADULT.split(","), **options)
    return frame.assign(income=frame.income.str.rstrip("."))


def sample(cases, *quick):
    """All cases among the slow tests, and otherwise the quick ones."""
    return [case if case in quick else pytest.param(case, marks=slow) for case in cases]
