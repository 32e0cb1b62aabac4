"""Metrics under mpc on held-out scores that the model alone does not foretell."""

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from scipy import special
from sklearn import metrics

from mpc.exact_fits import exact_fit
from support import divided, result_of, saved

LOGISTIC = ["--model", "logistic", "--formula", "y ~ x", "--alpha", 0, "--intervals"]
COX = ["--model", "cox", "--formula", "x", "--time", "time", "--event", "y"]


def is_held(rows):
    """Of three equal parties, by the rule of docs/evidence.md."""
    return np.tile(np.random.RandomState(0).permutation(rows // 3) < round(rows / 6), 3)


def validated(folder, frame, *options):
    """Return the result with half the rows held out, and those rows with the model's scores."""
    fixed = ["--privacy", "mpc", "--min-count", 1, "--holdout", 0.5, "--out", folder / "m.json"]
    result = result_of("simulate", *saved(folder, *divided(frame, 3)), *options, *fixed)
    weights = {own["name"]: own["estimate"] for own in result["intervals"]}
    held = frame[is_held(len(frame))]
    scores = weights["x"] * held.x + weights.get("(intercept)", 0) + held.get("exposure", 0)
    return result, held.assign(score=scores)


def outcomes(rows, kind):
    random = np.random.default_rng(0)
    acting, exposure = random.normal(size=rows), random.normal(size=rows)
    x = {"skewed": np.exp(3 * acting), "few values": acting.round(), "mostly 0": acting.clip(1) - 1}
    frame = pd.DataFrame({"x": x.get(kind, acting)})
    if kind == "offset":
        frame["exposure"], acting = 60 + exposure, acting + exposure
    frame["time"] = np.ceil(30 * random.exponential(size=rows) / np.exp(1.5 * acting))
    return frame.assign(y=1 * (random.random(rows) < special.expit(acting)))


KINDS = pytest.mark.parametrize("kind", ["skewed", "offset", "few values", "mostly 0"])


@KINDS
def test_concordance(tmp_path, kind):
    offset = ["--offset", "exposure"] * (kind == "offset")
    result, held = validated(tmp_path, outcomes(900, kind), *COX, *offset)
    expected = concordance_index(held.time, -held.score, held.y)
    assert result["holdout"]["concordance"] == pytest.approx(expected, abs=3e-3)


@KINDS
@pytest.mark.parametrize("rows", [600, 9000])  # which is more scores than a party hands in
def test_ranked_metrics(tmp_path, kind, rows):
    offset = ["--offset", "exposure"] * (kind == "offset")
    result, held = validated(tmp_path, outcomes(rows, kind), *LOGISTIC, *offset)
    expected = {
        "auc": metrics.roc_auc_score(held.y, held.score),
        "average_precision": metrics.average_precision_score(held.y, held.score),
    }
    assert {name: result["holdout"][name] for name in expected} == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("outcome", [0, 1])
@pytest.mark.parametrize("cell", [999, 99_999_999])
def test_the_calibration_slope_with_an_extreme_held_out_cell(tmp_path, cell, outcome):
    frame = outcomes(900, "plain")
    frame.loc[is_held(900).argmax(), ["x", "y"]] = cell, outcome
    result, held = validated(tmp_path, frame, *LOGISTIC)
    # A row that is predicted with certainty adds nothing to the likelihood.
    rows = (held[1:] if outcome else held).assign(w=1.0, offset=0.0)
    slope = exact_fit("logistic", rows, ["score"], rows.index).estimate["score"]
    assert result["holdout"]["calibration_slope"] == pytest.approx(slope, abs=5e-3)
    scored = result_of("score", tmp_path / "m.json", *saved(tmp_path, held))
    assert scored["calibration_slope"] == pytest.approx(slope, abs=1e-6)


def test_a_slope_that_cannot_be_found_is_explained(tmp_path):
    frame = outcomes(900, "plain")
    frame["x"] /= np.where(is_held(900), 20, 1)
    result, _ = validated(tmp_path, frame, *LOGISTIC)
    assert result["holdout"]["calibration_slope"] is None
    assert any("calibration slope from -1 to 8" in text for text in result["warnings"])
