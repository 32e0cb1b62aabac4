"""Nearly collinear columns and separated classes: right, or said not to be."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from support import GUARDED, clinic, divided, result_of, saved

UNPENALISED = ["--label", "y", "--alpha", 0]


def awkward(kind, seed, logistic):
    random = np.random.default_rng(seed)
    u = random.random(600)
    if kind == "powers":
        low, high = [(0, 1), (20, 90), (1990, 2020), (-1, 1)][seed % 4]
        X, signal = (low + (high - low) * u)[:, None] ** np.arange(1, 11), 2 * np.sin(12 * u)
        X = X[:, :4] if low > 1000 else X / high ** np.arange(1, 11)
    else:  # the label follows the small difference between two columns
        X = random.normal(size=(600, 3))
        X[:, 1], signal = X[:, 0] + 10.0 ** -(4 + seed) * u, X[:, 2] + 4 * u - 2
    y = signal + (random.logistic(size=600) if logistic else 0.1 * random.normal(size=600))
    return pd.DataFrame(X).add_prefix("x").assign(y=(y > 0).astype(int) if logistic else y)


def least_loss(frame, logistic):
    X, y = frame.drop(columns="y").to_numpy(), frame.y.to_numpy()
    basis = np.linalg.qr(np.column_stack([np.ones(len(X)), (X - X.mean(0)) / X.std(0)]))[0]
    if logistic:
        return -sm.Logit(y, basis).fit(disp=0).llf / len(y)
    return np.mean((y - basis @ np.linalg.lstsq(basis, y)[0]) ** 2) / 2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["powers", "duplicates"])
@pytest.mark.parametrize("model", ["elastic-net", "logistic"])
def test_converged_means_the_least_loss_and_there_is_one_answer(tmp_path, model, kind, seed):
    frame, logistic, out = (
        awkward(kind, seed, model == "logistic"),
        model == "logistic",
        tmp_path / "m",
    )
    options = [*UNPENALISED, "--model", model, "--intervals", "--privacy", "basic", "--out", out]
    result = result_of(
        "simulate", *saved(tmp_path, *divided(frame, 2)), *options, "--max-rounds", 250
    )
    if result["stopped"] != "converged":
        assert (kind, seed) not in [("duplicates", 0), ("duplicates", 1), ("powers", 3)]
        assert (result["unfinished"], result["intervals"]) == (True, None)
        assert any("nearly collinear" in text and '"x1"' in text for text in result["warnings"])
        return
    scores = np.array(result_of("predict", out, *saved(tmp_path, frame))["score"])
    loss = np.logaddexp(0, (1 - 2 * frame.y) * scores) if logistic else (scores - frame.y) ** 2 / 2
    assert loss.mean() == pytest.approx(least_loss(frame, logistic), rel=1e-4)
    assert not any("separated" in text for text in result["warnings"])
    shown = result_of("show", out)
    line = [*shown["coefficients"][0], *shown["intercepts"]]
    np.testing.assert_allclose(frame.drop(columns="y") @ line[:-1] + line[-1], scores, atol=1e-3)
    if result["intervals"]:
        np.testing.assert_allclose([e["estimate"] for e in result["intervals"]], line, rtol=1e-9)


def test_an_unfinished_model_gets_no_intervals_of_another(tmp_path):
    study = ["--label", "age", "--model", "elastic-net", "--intervals", "--privacy", "basic"]
    result = result_of(
        "simulate", *saved(tmp_path, *divided(clinic(), 3)), *study, "--max-rounds", 2
    )
    assert (result["unfinished"], result["intervals"]) == (True, None)


def separated(kind):
    frame = clinic(900, seed=2)
    marked = np.arange(900) % 25 == 0
    if kind == "level":
        frame["mark"] = np.where(marked, "c", np.where(frame.index % 2, "a", "b"))
    elif kind == "threshold":
        frame["mark"], marked = np.where(marked, 3 + frame.index % 4, 2), marked
    else:
        frame["mark"] = marked.astype(int) if kind == "flag" else 1 - marked
    return frame.assign(y=frame.y.where(~marked, "ill"))


@pytest.mark.parametrize("more", [[], ["--intervals"]])
@pytest.mark.parametrize(
    ("kind", "privacy"),
    [
        *[
            (kind, privacy)
            for kind in ("flag", "inverse", "level")
            for privacy in ("basic", "guarded")
        ],
        ("threshold", "basic"),
    ],
)
def test_a_column_that_separates_the_classes_is_named(tmp_path, kind, privacy, more):
    study = [*saved(tmp_path, *divided(separated(kind), 3)), *UNPENALISED, "--model", "logistic"]
    study += ["--positive", "well", "--privacy", privacy, *more, "--out", tmp_path / "m.json"]
    for result in (result_of("simulate", *study), result_of("show", tmp_path / "m.json")):
        assert result["intervals"] is None
        assert any('separated by "mark":' in text for text in result["warnings"])
    cured = result_of("simulate", *study, "--drop", "mark")
    assert (cured["stopped"], cured["warnings"]) == ("converged", [])


def test_a_level_that_lacks_one_of_three_classes_is_named(tmp_path):
    frame = clinic(900)
    frame["mark"] = ((frame.index % 9 == 0) & (frame.ward != "west")).astype(int)
    study = ["--label", "ward", "--model", "logistic", "--alpha", 0, "--max-rounds", 2, *GUARDED]
    result = result_of("simulate", *saved(tmp_path, *divided(frame, 3)), *study)
    assert any('separated by "mark":' in text for text in result["warnings"])
