"""Cross-validation where one class is rare."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import oracles
import unpooled
from mpc.studies import study, synthetic
from support import blocks, divided, result_of, saved, tables
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation

ALPHAS = [30.0, 1.0, 0.1, 0.001]


def rare_outcome(rows=1200):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    score = X @ [1.0, 0.5, 0.0] + random.logistic(size=rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=(score > np.quantile(score, 0.95)).astype(int))


def searched(tmp_path, frame, *options):
    files = saved(tmp_path, *divided(frame, 3))
    return result_of("simulate", *files, "--label", "y", "--cv", 3, "--privacy", "basic", *options)


@pytest.mark.parametrize("model", ["logistic", "svm"])
def test_the_scores_are_the_pooled_held_out_losses(tmp_path, model):
    frame = rare_outcome()
    result = searched(tmp_path, frame, "--model", model, "--alpha", "30,1,0.1,0.001")
    Z, y = oracles.standardised(frame.drop(columns="y").to_numpy()), frame.y.to_numpy()
    losses = np.zeros(len(ALPHAS))
    for train, test in unpooled.PartyKFold(3, random_state=0).split(Z, groups=blocks(1200, 3)):
        for place, alpha in enumerate(ALPHAS):
            pooled = oracles.pooled(model, Z[train], y[train], alpha)
            losses[place] += (
                metrics.log_loss(y[test], pooled.predict_proba(Z[test]))
                if model == "logistic"
                else metrics.hinge_loss(y[test], pooled.decision_function(Z[test]))
            ) / 3
    assert result["cv"]["scores"] == pytest.approx(-losses, rel=5e-3)
    assert losses[ALPHAS.index(result["alpha"])] == pytest.approx(losses.min(), rel=5e-3)
    assert result["alpha"] <= 0.1


@pytest.mark.parametrize(("alphas", "tied"), [("1e-8,2e-8", True), ("1,0.001", False)])
def test_a_tie_is_reported(tmp_path, alphas, tied):
    result = searched(tmp_path, rare_outcome(), "--model", "logistic", "--alpha", alphas)
    assert any("tie" in text.split()[3] for text in result["warnings"]) == tied


@pytest.mark.parametrize("model", ["logistic", "svm"])
def test_under_dp_no_row_adds_more_to_a_loss_than_its_sensitivity(model):
    frame = rare_outcome(3000)
    frame.loc[::7, ["x0", "y"]] = 1e6, 0
    options = {"label": "y", "model": model, "privacy": "dp", "dp_epsilon": 50.0, "max_rounds": 5}
    options |= {"cv": 2, "alpha": [1.0, 0.01], "class_weight": {"1": 20.0}}
    simulation = Simulation(tables(divided(frame, 2)), make_study(options))
    party, seen = simulation.parties["a"], []
    prepare = party.gate.prepare
    party.gate.prepare = lambda release: (seen.append(release), prepare(release))[1]
    simulation.run()
    folds = [r for r in seen if r.cost and r.cost.purpose == "fold counts"]
    assert [r.cost.times for r in folds] == [4] * 4
    assert all(0 < r.value[0] <= r.rows * r.cost.sensitivity for r in folds)


@pytest.mark.parametrize("metric", ["auc", "brier", "accuracy"])
def test_newton_in_secret_goes_by_the_metric_that_was_named(metric):
    frame = synthetic("logistic", rows=200)
    options = {"model": "logistic", "cv": 2, "alpha": [0.01, 1], "metric": metric}
    by_newton, usual = (
        study(frame, **options, **solver).model.evidence.search
        for solver in ({"solver": "newton"}, {})
    )
    assert by_newton.scores == pytest.approx(usual.scores, abs=1e-3)
