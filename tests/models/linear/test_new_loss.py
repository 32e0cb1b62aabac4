"""A new loss is one class. Here it is Poisson's, and statsmodels is the oracle."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import xlogy

from support import GUARDED, clinic, command, divided, error_of, result_of, saved
from unpooled.models.registry import FAMILIES, register
from unpooled.models.regression.family import Regression
from unpooled.stats.base import Likelihood
from unpooled.stats.links import LOG

STUDY = ["--label", "y", "--model", "counts", "--solver", "lbfgs", *GUARDED]


class Poisson(Likelihood):
    link = LOG

    def derivatives(self, scores, targets):
        mean = np.exp(scores)
        return mean - targets * scores + xlogy(targets, targets) - targets, mean - targets, mean

    def check_labels(self, y):
        return y >= 0, "labels of 0 or more"


@pytest.fixture(autouse=True)
def registered():
    register(Regression("counts", Poisson()))
    yield
    del FAMILIES["counts"]


def visits(typical):
    frame = clinic(900)
    rate = typical * np.exp((frame.age - 55) / 40 - 0.5 * (frame.ward == "west"))
    return frame.assign(y=np.random.default_rng(1).poisson(rate))


def pooled(frame):
    X = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", drop_first=True, dtype=float)
    return sm.GLM(frame.y, X.assign(**{"(intercept)": 1.0}), sm.families.Poisson()).fit(tol=1e-12)


@pytest.mark.parametrize("privacy", ["basic", "guarded"])
@pytest.mark.parametrize("typical", [0.1, 3, 5000])
def test_estimates_errors_and_predictions_are_statsmodels(tmp_path, typical, privacy):
    frame, model = visits(typical), tmp_path / "model.json"
    *files, whole = saved(tmp_path, *divided(frame, 3), frame)
    options = [*STUDY, "--intervals", "--privacy", privacy, "--out", model]
    found, oracle = result_of("simulate", *files, *options), pooled(frame)
    table = pd.DataFrame(found["intervals"]).set_index("name").loc[oracle.params.index]
    np.testing.assert_allclose(table.estimate / oracle.bse, oracle.tvalues, atol=1e-3)
    np.testing.assert_allclose(table.standard_error, oracle.bse, rtol=1e-3)
    predictions = result_of("predict", model, whole)["prediction"]
    np.testing.assert_allclose(predictions, oracle.fittedvalues, rtol=1e-3)


def test_the_holdout_comparison_report_and_export_follow_the_link(tmp_path):
    frame, model, query = visits(30), tmp_path / "model.json", tmp_path / "model.sql"
    *files, whole = saved(tmp_path, *divided(frame, 3), frame)
    options = [*STUDY, "--holdout", 0.3, "--out", model, "--report", tmp_path / "report.html"]
    held = result_of("simulate", *files, *options)["holdout"]
    assert held["rmse"] == pytest.approx(frame.y.mean() ** 0.5, rel=0.15)
    assert result_of("score", model, whole)["rmse"] == pytest.approx(held["rmse"], rel=0.15)
    methods = result_of("compare", *files, *STUDY, "--seeds", 1)["methods"]
    assert methods[1]["rmse"] == pytest.approx(methods[0]["rmse"], rel=1e-2)

    command("export", model, "--format", "sql", "--out", query)
    with sqlite3.connect(":memory:") as database:
        frame.to_sql("data", database)
        exported = pd.read_sql(query.read_text("utf-8"), database).prediction
    np.testing.assert_allclose(exported, result_of("predict", model, whole)["prediction"])


def test_the_loss_checks_its_own_labels(tmp_path):
    frame = visits(3)
    frame.loc[1, "y"] = -1
    files = saved(tmp_path, *divided(frame, 2))
    message = 'a.csv, line 3, column "y": --model counts needs labels of 0 or more'
    assert message in error_of("simulate", *files, *STUDY)
    assert message in command("check", files[0], *STUDY, code=2).output
