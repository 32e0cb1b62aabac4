"""A new model is its likelihood. `probit.py` adds one, and statsmodels is the oracle."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import ndtr
from sklearn import metrics

from models.regression import probit
from regression_oracles import table_of
from support import clinic, divided, error_of, result_of, saved
from unpooled.models.registry import FAMILIES, register

FORMULA, HOLDOUT = "y ~ age + ward", 0.3


@pytest.fixture(autouse=True)
def registered():
    register(probit.PROBIT)
    yield
    del FAMILIES["probit"]


def patients():
    frame = clinic(900)[["age", "ward"]]
    chances = ndtr((frame.age - 55) / 15 - 0.5 * (frame.ward == "west"))
    return frame.assign(y=1 * (np.random.default_rng(1).random(len(frame)) < chances))


def test_it_takes_under_40_lines():
    assert len(Path(probit.__file__).read_text("utf-8").splitlines()) < 40


@pytest.mark.parametrize(("privacy", "tolerance"), [("mpc", 1e-3), ("basic", 1e-5)])
@pytest.mark.parametrize(("errors", "covariance"), [("model", "nonrobust"), ("robust", "HC0")])
def test_it_gets_estimates_errors_metrics_and_a_report(
    tmp_path, privacy, tolerance, errors, covariance
):
    sites, model, report = divided(patients(), 3), tmp_path / "model.json", tmp_path / "page.html"
    places = [np.random.RandomState(0).permutation(len(site)) for site in sites]
    is_held = np.concatenate([place < round(HOLDOUT * len(place)) for place in places])
    trained, held = pd.concat(sites)[~is_held], pd.concat(sites)[is_held]
    *files, held_file = saved(tmp_path, *sites, held)
    options = ["--model", "probit", "--formula", FORMULA, "--errors", errors, "--privacy", privacy]
    outputs = ["--holdout", HOLDOUT, "--out", model, "--report", report, "--min-count", 1]
    result = result_of("simulate", *files, *options, *outputs)

    oracle = smf.probit(FORMULA, trained).fit(cov_type=covariance, tol=1e-12, disp=False)
    expected = table_of(oracle.params, oracle.bse)
    found = pd.DataFrame(result["intervals"]).set_index("name").loc[expected.index]
    assert ((found.estimate - expected.estimate).abs() < tolerance * expected.error).all()
    np.testing.assert_allclose(found.standard_error, expected.error, rtol=tolerance)

    chances = oracle.predict(held)
    pooled = {
        "log_loss": metrics.log_loss(held.y, chances),
        "brier": metrics.brier_score_loss(held.y, chances),
        "auc": metrics.roc_auc_score(held.y, chances),
        "accuracy": metrics.accuracy_score(held.y, chances > 0.5),
    }
    limits = {"auc": 5e-3}  # in the clear it comes from bins of the scores
    for name, value in pooled.items():
        assert result["holdout"][name] == pytest.approx(value, abs=limits.get(name, 2e-4))
    predicted = result_of("predict", model, held_file)
    np.testing.assert_allclose(predicted["probability"], chances, atol=1e-4)

    page = report.read_text("utf-8")
    assert "unpenalised probit regression" in page
    assert f"{expected.estimate['age']:.3g}"[:-1] in page


@pytest.mark.parametrize("privacy", ["mpc", "basic"])
def test_it_notices_separation_and_a_third_class(tmp_path, privacy):
    frame, options = patients(), ["--model", "probit", "--formula", FORMULA, "--privacy", privacy]
    files = saved(tmp_path, *divided(frame.assign(y=frame.index % 3), 3))
    assert "--positive" in error_of("simulate", *files, *options)
    files = saved(tmp_path, *divided(frame.assign(y=1 * (frame.age > 55)), 3))
    if privacy == "mpc":
        assert 'separated by "age"' in error_of("simulate", *files, *options)
    else:
        assert 'separated by "age"' in result_of("simulate", *files, *options)["caveats"][0]


def test_a_link_whose_classes_do_not_change_at_zero_is_refused():
    class Shifted(probit.ProbitLink):
        def log_odds(self, scores):
            return super().log_odds(scores + 0.3)

    with pytest.raises(ValueError, match="one half"):
        probit.Regression("shifted", type("Loss", (probit.Probit,), {"link": Shifted()})())
