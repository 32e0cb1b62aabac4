import numpy as np
import pytest

import oracles
from support import DECLARED, clinic, command, divided, error_of, result_of, saved, slow


def compared(tmp_path, frames, *options):
    result = result_of(
        "compare", *saved(tmp_path, *frames), "--privacy", "basic", "--seeds", 2, *options
    )
    return {method["name"]: method for method in result["methods"]}


def test_the_pooled_line_is_scikit_learn_on_the_held_out_rows(tmp_path):
    frame = clinic(600).drop(columns="ward")
    methods = compared(tmp_path, divided(frame, 2), "--label", "y", "--model", "logistic")
    X, accuracies = frame.drop(columns="y").to_numpy(), []
    for seed in (0, 1):
        out = np.tile(np.random.RandomState(seed).permutation(300) < 60, 2)
        Z = (X - X[~out].mean(axis=0)) / X[~out].std(axis=0)
        accuracies.append(
            oracles.pooled("logistic", Z[~out], frame.y[~out]).score(Z[out], frame.y[out])
        )
    for name in ("pooled", "joint"):
        assert methods[name]["accuracy"] == pytest.approx(np.mean(accuracies))
        assert methods[name]["accuracy_sd"] == pytest.approx(np.std(accuracies, ddof=1))
        assert methods[name]["distance"] < 1e-4
    assert methods["FedAvg"]["gap"] < 0.01
    assert 0 < methods["average, by size"]["gap"] < methods["a alone"]["gap"]
    assert methods["joint"]["bytes"] > 32 * 4 * methods["joint"]["rounds"] > 0


def test_a_party_with_one_class_cannot_train_alone(tmp_path):
    frames = divided(clinic(600).sort_values("y"), 3)
    methods = compared(tmp_path, frames, "--label", "y")
    assert list(methods) == [
        *("pooled", "joint, lbfgs", "joint, pegasos", "joint, pegasos-dual", "average, equal"),
        *("average, by size", "average, by accuracy", "FedAvg", "a alone", "b alone", "c alone"),
    ]
    assert (methods["a alone"]["accuracy"], methods["c alone"]["gap"]) == (None, None)
    assert "cannot train alone" in methods["a alone"]["note"]
    assert methods["joint, lbfgs"]["gap"] < 1e-4 < methods["joint, pegasos"]["gap"]


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        (["--model", "svr", "--label", "bmi"], "rmse"),
        (["--model", "elastic-net", "--label", "bmi", "--alpha", 0.1], "r2"),
        (["--model", "elastic-net", "--label", "bmi", "--alpha", 0], "r2"),
        (["--model", "logistic", "--label", "ward", "--class-weight", "balanced"], "accuracy"),
        (["--model", "one-class", "--components", 50], "flagged"),
        (["--model", "one-class", "--components", 50, "--label", "y", "--positive", "ill"], "auc"),
    ],
)
def test_every_model_meets_its_reference(tmp_path, options, metric):
    pooled, joint, *_ = compared(tmp_path, divided(clinic(400), 2), *options).values()
    assert abs(joint["gap"]) < 1e-4
    assert joint[metric] == pytest.approx(pooled[metric], abs=0.02)


@pytest.mark.parametrize("model", ["elastic-net", pytest.param("svr", marks=slow)])
def test_bounds_on_the_label_are_as_if_the_files_were_clipped(tmp_path, model):
    frame, study = clinic(400), ["--model", model, "--label", "bmi", "--max-rounds", 40]
    bounded = compared(tmp_path, divided(frame, 2), *study, "--bounds", "bmi=0:25")
    clipped = compared(tmp_path, divided(frame.assign(bmi=frame.bmi.clip(0, 25)), 2), *study)
    for name, method in clipped.items():
        for figure in ("rmse", "r2", "gap", "distance"):
            assert bounded[name][figure] == pytest.approx(method[figure], abs=1e-6), name


def test_bounds_learnt_under_noise_hold_for_every_method(tmp_path):
    frame = clinic(3000)
    frame.loc[[3, 4, 5, 1700], "bmi"] = 1e5, 1e7, 1e9, 1e11  # too few to stand clear of the noise
    study = ["--model", "elastic-net", "--label", "bmi", "--privacy", "dp", "--dp-epsilon", 5]
    methods = compared(tmp_path, divided(frame, 2), *study)
    assert max(method["rmse"] for method in methods.values()) < 6


def test_the_pooled_model_has_the_class_weights_found_under_noise(tmp_path):
    study = ["--model", "logistic", "--label", "y", "--class-weight", "balanced", *DECLARED]
    frames = divided(clinic(300), 2)
    methods = compared(tmp_path, frames, *study, "--privacy", "dp", "--dp-epsilon", 0.2)
    assert -1e-9 < methods["FedAvg"]["gap"] < 0.01


def test_a_declared_class_that_no_row_holds(tmp_path):
    study = ["--model", "logistic", "--label", "y", "--levels", "y=dead,ill,well"]
    methods = compared(tmp_path, divided(clinic(400), 2), *study)
    assert methods["joint"]["accuracy"] == pytest.approx(methods["pooled"]["accuracy"], abs=0.01)


def test_rows_that_only_the_joint_model_lacks_are_counted(tmp_path):
    frame = clinic(600)
    frame.loc[7, "pulse"] = 1e6
    study = ["--model", "logistic", "--label", "y", "--privacy", "guarded", "--seeds", 1]
    methods = compared(tmp_path, divided(frame, 2), *study)
    assert "1 row withheld" in methods["joint"]["note"]
    assert methods["joint"]["gap"] > 0


@slow
def test_the_perceptron_the_guard_and_dp(tmp_path):
    files = saved(tmp_path, *divided(clinic(4000), 2))
    for options in (
        ["--model", "perceptron", "--max-rounds", 3, "--privacy", "guarded"],
        ["--privacy", "guarded"],
        ["--privacy", "dp", "--dp-epsilon", 4],
    ):
        assert "FedAvg" in command("compare", *files, "--label", "y", "--seeds", 1, *options).stdout
    assert "two parties" in error_of("compare", files[0], "--label", "y")


@pytest.mark.parametrize(
    "study", [["--model", "logistic", "--label", "y"], ["--model", "elastic-net", "--label", "bmi"]]
)
def test_a_secure_model_is_measured_on_the_exact_scale(tmp_path, study):
    frames = divided(clinic(150), 3)
    methods = compared(tmp_path, frames, *study, "--privacy", "mpc", "--seeds", 1)
    assert abs(methods["joint"]["gap"]) < 1e-4
    assert methods["joint"]["distance"] < 0.01
    assert methods["joint"]["bytes"] > 100_000
