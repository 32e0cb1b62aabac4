import numpy as np
import pytest

import oracles
from support import clinic, command, divided, error_of, result_of, saved, slow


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


@slow
def test_the_perceptron_the_guard_and_dp(tmp_path):
    files = saved(tmp_path, *divided(clinic(4000), 2))
    for options in (
        ["--model", "perceptron", "--max-rounds", 3],
        [],
        ["--privacy", "dp", "--dp-epsilon", 4],
    ):
        assert "FedAvg" in command("compare", *files, "--label", "y", "--seeds", 1, *options).stdout
    assert "two parties" in error_of("compare", files[0], "--label", "y")
