"""`--memory`: the same model as in memory, within the limit."""

import json
import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import unpooled
from consortium import UNPOOLED, Consortium, finish, launch
from support import (
    GUARDED,
    cancer,
    clinic,
    command,
    divided,
    error_of,
    parquet_folder,
    registry,
    result_of,
    saved,
    way,
)

STUDIES = {
    "svm": ["--label", "y"],
    "several classes": ["--label", "ward", "--class-weight", "balanced", "--max-rounds", 8],
    "evidence": ["--label", "y", "--model", "logistic", "--intervals", "--positive", "well"],
    "search": ["--label", "y", "--alpha", "1,0.01", "--cv", 2, "--holdout", 0.2, "--tol", 0.05],
    "regression": ["--label", "bmi", "--model", "elastic-net", "--holdout", 0.1],
    "fourier": ["--model", "one-class", "--components", 64, "--max-rounds", 8],
    "relay": ["--label", "bmi", *way("svr", "pegasos"), "--max-rounds", 3],
    "average": ["--label", "y", "--model", "perceptron", "--average", "--max-rounds", 3],
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The first party's table is several chunks and blocks long."""
    home = tmp_path_factory.mktemp("tables")
    return [
        parquet_folder(home / "a", registry(55_000)),
        parquet_folder(home / "b", registry(3000, seed=1)),
    ]


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_the_model_from_disk_is_the_one_from_memory(folders, tmp_path, study):
    study = ["--privacy", "guarded", *study]
    results = [
        result_of(
            "simulate", *folders, *GUARDED, *study, *flags, "--out", tmp_path / f"{len(flags)}.json"
        )
        for flags in ([], ["--memory", "1GB"])
    ]
    assert any("withholds" in warning for warning in results[1]["warnings"])
    assert results[0]["warnings"] == results[1]["warnings"]
    first, second = (unpooled.load(tmp_path / f"{count}.json") for count in (0, 2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
    assert first.objective_ == pytest.approx(second.objective_, rel=1e-12)
    assert (first.validation_ or {}) == pytest.approx(second.validation_ or {}, rel=1e-9)
    for ours, theirs in zip(first.intervals_ or (), second.intervals_ or (), strict=True):
        assert ours["low"] == pytest.approx(theirs["low"], rel=1e-9)


def test_dp_and_the_dual_form_run_from_disk(folders):
    frame, tables = registry(5000, seed=2), dict(zip("ab", folders, strict=True))
    fit = {"label": "y", "memory": "1GB", "alpha": 0.01, "features": ["age", "bmi", "lab1"]}
    noisy = unpooled.simulate(tables, **fit, privacy="dp", dp_epsilon=5)
    dual, primal = (
        unpooled.simulate(tables, **fit, privacy="guarded", solver=solver, max_rounds=3)
        for solver in ("pegasos-dual", "pegasos")
    )
    np.testing.assert_allclose(dual.coef_, primal.coef_, rtol=1e-9)
    assert noisy.score(frame, frame.y) > primal.score(frame, frame.y) - 0.02


def test_a_table_larger_than_the_limit_stays_within_it(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(150_000, 50))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + X[:, 1] > X[:, 2] * X[:, 3])
    for name, files in (("a", 8), ("b", 1)):
        (tmp_path / name).mkdir()
        for number in range(files):
            path = tmp_path / name / f"{number}.parquet"
            (frame.assign(x9=frame.x9 + number)).to_parquet(path, use_dictionary=False)
    # A child inherits its parent's peak, so a small process stands between.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    study = [
        tmp_path / "a",
        tmp_path / "b",
        "--label",
        "y",
        "--memory",
        "450MB",
        "--json",
        *GUARDED,
    ]
    output = subprocess.check_output([sys.executable, "-c", between, *UNPOOLED, "simulate", *study])
    result, _, peak = output.rstrip().rpartition(b"\n")
    assert json.loads(result)["rows"] * 50 * 8 == 540e6
    assert json.loads(result)["stopped"] == "converged"
    assert int(peak) * (1 if sys.platform == "darwin" else 1024) < 450e6


@pytest.mark.parametrize("solver", ["lbfgs", "pegasos"])
def test_a_guard_that_recorded_no_row_weights_remembers_them(tmp_path, monkeypatch, solver):
    """Every `--no-wait` call is a restart."""
    monkeypatch.setattr("unpooled.protocols.scope.MOST_RECORDED", 0)
    parts = divided(cancer()[::3], 2)
    folders = [parquet_folder(tmp_path / f"rows-{k}", part) for k, part in enumerate(parts)]
    two = Consortium(
        tmp_path, folders, "--label", "y", "--alpha", 0.01, "--solver", solver, *GUARDED
    )
    two.step_all("--memory", "1GB", "--scratch", tmp_path)
    assert unpooled.load(tmp_path / "a" / "model.json").stopped_ == "guard"
    two.assert_equals_simulation()


def test_what_cannot_be_served_is_refused(tmp_path):
    run = ["simulate", *saved(tmp_path, *divided(clinic(), 2)), "--label", "y", *GUARDED]
    assert "such as 500MB" in error_of(*run, "--memory", "much")
    assert "at least 400MB" in error_of(*run, "--memory", "1MB")
    assert "Pass --memory 410MB" in error_of(*run, "--memory", "400MB")
    assert "secure computation" in error_of(*run, "--memory", "1GB", "--privacy", "mpc")
    assert "Pass --memory too" in error_of(*run, "--scratch", tmp_path)
    assert "--scratch" in error_of(*run, "--memory", "1GB", "--scratch", tmp_path / "nowhere")


def test_nothing_is_left_in_the_scratch_folder_and_a_full_one_is_named(folders, tmp_path):
    run = ["--label", "y", "--memory", "1GB", "--scratch", tmp_path, *GUARDED]
    assert "55,000 rows" in command("check", folders[0], *run).output
    full = launch(
        *("simulate", *folders, *run),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    assert f"Cannot keep the table in {tmp_path}" in finish(full, 2)
    assert not list(tmp_path.iterdir())
