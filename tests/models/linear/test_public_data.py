"""The public tables, as published, against their pooled references."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import support
import unpooled
from oracles import true_gap
from support import ADULT, HEART_STUDY, divided, result_of, saved

BASIC = ["--privacy", "basic"]


@pytest.mark.parametrize(
    ("model", "privacy", "most"),
    [
        ("svm", "basic", 1e-4),
        ("logistic", "basic", 1e-4),
        ("svm", "guarded", 0.02),
        ("logistic", "guarded", 1e-4),
    ],
)
def test_heart(data_dir, tmp_path, model, privacy, most):
    out, files = tmp_path / "model.json", support.heart_files(data_dir)
    result = result_of(
        "simulate", *files, *HEART_STUDY, "--model", model, "--privacy", privacy, "--out", out
    )
    assert (result["parties"], result["rows"]) == (4, 920)
    assert abs(true_gap(out, model, *support.heart(data_dir))) <= most
    drifts = [text for text in result["warnings"] if "is far from" in text]
    assert len(drifts) == 1
    assert 'switzerland.data, column "chol" is far from the other parties\' (mean 0 ' in drifts[0]


@pytest.mark.parametrize(
    ("model", "privacy", "most"),
    [("svr", "basic", 1e-4), ("elastic-net", "basic", 1e-4), ("svr", "guarded", 1e-3)],
)
def test_wine(data_dir, tmp_path, model, privacy, most):
    out, files = tmp_path / "model.json", support.wine_files(data_dir)
    result_of(
        "simulate",
        *files,
        "--label",
        "quality",
        "--model",
        model,
        "--privacy",
        privacy,
        "--out",
        out,
    )
    assert abs(true_gap(out, model, *support.wine(data_dir))) <= most


@pytest.mark.parametrize(("model", "most"), [("svm", 0.02), ("logistic", 1e-4)])
def test_bank_under_the_guard(data_dir, tmp_path, model, most):
    frame, out = support.bank(data_dir), tmp_path / "model.json"
    result_of(
        "simulate",
        *saved(tmp_path, *divided(frame, 3)),
        "--label",
        "y",
        "--model",
        model,
        "--privacy",
        "guarded",
        "--out",
        out,
    )
    assert abs(true_gap(out, model, frame.drop(columns="y"), frame.y)) <= most


def test_bank_trains_from_its_file_as_published(data_dir, tmp_path):
    path, out = data_dir / "bank/bank.csv", tmp_path / "model.json"
    result = result_of(
        "simulate", path, "--split-by", "marital", "--label", "y", *BASIC, "--out", out
    )
    assert (result["party_names"], result["rows"]) == (["divorced", "married", "single"], 4521)
    assert result_of("score", out, path)["auc"] > 0.87


@pytest.mark.parametrize(("model", "most"), [("svm", 1e-3), ("logistic", 1e-4)])
def test_label_sorted_adult_under_the_guard(data_dir, tmp_path, model, most):
    frame, out = (
        support.adult(data_dir).sort_values("income", kind="stable"),
        tmp_path / "model.json",
    )
    files = saved(tmp_path, *divided(frame, 3))
    result_of(
        "simulate",
        *files,
        "--label",
        "income",
        "--model",
        model,
        "--privacy",
        "guarded",
        "--out",
        out,
    )
    assert abs(true_gap(out, model, frame.drop(columns="income"), frame.income)) <= most
    assert (
        result_of("score", out, data_dir / "adult/adult.test", "--columns", ADULT)["accuracy"]
        >= 0.845
    )


def test_adults_two_files_have_two_classes(data_dir, tmp_path):
    files, out = (
        [data_dir / "adult/adult.data", data_dir / "adult/adult.test"],
        tmp_path / "model.json",
    )
    result = result_of(
        "simulate",
        *files,
        "--columns",
        ADULT,
        "--label",
        "income",
        "--privacy",
        "guarded",
        "--out",
        out,
    )
    assert result["classes"] == ["<=50K", ">50K"]
    assert any(
        '">50K" and ">50K." differ only by a full stop' in text for text in result["warnings"]
    )
    assert result_of("score", out, files[1])["accuracy"] >= 0.845


def test_adult_under_differential_privacy(data_dir, tmp_path):
    files, out = saved(tmp_path, *divided(support.adult(data_dir), 3)), tmp_path / "model.json"
    accuracies = []
    for _ in range(5):
        budget = ["--privacy", "dp", "--dp-epsilon", 1, "--dp-delta", 1e-5]
        result_of("simulate", *files, "--label", "income", *budget, "--out", out)
        accuracies.append(
            result_of("score", out, data_dir / "adult/adult.test", "--columns", ADULT)["accuracy"]
        )
    assert np.mean(accuracies) >= 0.83


def test_label_sorted_a9a(data_dir, tmp_path):
    lines = sorted((data_dir / "a9a/a9a").read_text().splitlines(True), key=lambda line: line[:2])
    files = saved(tmp_path, *("".join(part) for part in np.array_split(lines, 3)))
    out = tmp_path / "model.json"
    result = result_of(
        "simulate", *files, "--alpha", 1 / len(lines), "--no-intercept", *BASIC, "--out", out
    )
    assert result["objective"] == pytest.approx(0.3511504, rel=1e-4)
    assert result["gap_bound"] <= 1e-4
    assert 1 - result_of("score", out, data_dir / "a9a/a9a.t")["accuracy"] == pytest.approx(
        0.15, abs=0.001
    )


def test_a9a_and_its_test_file_agree_on_one_width(data_dir, tmp_path):
    files, out = [data_dir / "a9a/a9a.t", data_dir / "a9a/a9a"], tmp_path / "model.json"
    result_of("simulate", *files, *BASIC, "--max-rounds", 3, "--out", out)
    assert unpooled.load(out).coef_.shape == (1, 123)


@pytest.mark.parametrize(("privacy", "nu"), [("basic", 0.5), ("basic", 0.1), ("guarded", 0.5)])
def test_one_class_on_cardio(data_dir, tmp_path, privacy, nu):
    path, out = data_dir / "cardio/cardio.csv", tmp_path / "model.json"
    frame = pd.read_csv(path)
    files = saved(tmp_path, *divided(frame, 3))
    result_of(
        "simulate",
        *files,
        "--model",
        "one-class",
        "--label",
        "label",
        "--nu",
        nu,
        "--privacy",
        privacy,
        "--out",
        out,
    )
    scored = result_of("score", out, path)
    assert scored["auc"] == pytest.approx(
        roc_auc_score(frame.label, -unpooled.load(out).decision_function(frame))
    )
    assert scored["auc"] >= (0.92 if nu == 0.5 else 0.8)
    assert scored["flagged"] == pytest.approx(nu, abs=0.03)
