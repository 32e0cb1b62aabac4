import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import linear_model, metrics
from sklearn.model_selection import GridSearchCV

import oracles
import support
import unpooled
from oracles import exact_epsilon
from support import (
    DECLARED,
    DP,
    HEART_STUDY,
    blocks,
    clinic,
    divided,
    error_of,
    estimator,
    problem,
    result_of,
    saved,
    tables,
)
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation
from unpooled.stats.binning import merged
from unpooled.stats.metrics import class_metrics, reported

BASIC = ["--privacy", "basic"]


def held_out(sizes, fraction, seed=0):
    """The rule that docs/evidence.md states."""
    return np.concatenate(
        [np.random.RandomState(seed).permutation(n) < round(fraction * n) for n in sizes]
    )


@pytest.mark.parametrize("privacy", ["basic", "guarded"])
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        ("svm", 2),
        ("logistic", 2),
        ("perceptron", 2),
        ("logistic", 3),
        ("svr", 0),
        ("elastic-net", 0),
    ],
)
def test_joint_metrics_are_scikit_learns_on_the_pooled_held_out_rows(model, classes, privacy):
    X, y = problem(model, rows=900, classes=classes, seed=3)
    fitted = estimator(model, holdout=0.25, privacy=privacy).fit(X, y, parties=blocks(900, 3))
    out = held_out([300] * 3, 0.25)
    without = estimator(model, privacy=privacy).fit(X[~out], y[~out], parties=blocks(900, 3)[~out])
    assert (fitted.coef_ == without.coef_).all()
    found, predicted = dict(fitted.validation_), fitted.predict(X[out])
    if classes == 2:
        assert found.pop("auc") == pytest.approx(
            metrics.roc_auc_score(y[out], fitted.decision_function(X[out])), abs=0.005
        )
    measures = (
        {"accuracy": metrics.accuracy_score, "balanced_accuracy": metrics.balanced_accuracy_score}
        if classes
        else {"rmse": metrics.root_mean_squared_error, "r2": metrics.r2_score}
    )
    assert {name: found[name] for name in measures} == pytest.approx(
        {name: measure(y[out], predicted) for name, measure in measures.items()}
    )


def test_hearts_joint_auc(data_dir, tmp_path):
    out = tmp_path / "model.json"
    result = result_of(
        "simulate",
        *support.heart_files(data_dir),
        *HEART_STUDY,
        *BASIC,
        "--holdout",
        0.2,
        "--out",
        out,
    )
    (X, y), held = support.heart(data_dir), held_out([303, 294, 123, 200], 0.2)
    assert (result["rows"], result["holdout"]["rows"]) == ((~held).sum(), held.sum())
    assert result["holdout"]["auc"] == pytest.approx(
        metrics.roc_auc_score(y[held], unpooled.load(out).decision_function(X[held])), abs=0.005
    )


def test_each_party_sees_the_joint_model_beside_its_own(tmp_path):
    frame = clinic(600).drop(columns="ward")
    a, b = frame[:300], frame[300:].query("y == 'ill'")
    out, study = (
        tmp_path / "model.json",
        ["--label", "y", "--model", "logistic", "--holdout", 0.3, *BASIC],
    )
    local = result_of("simulate", *saved(tmp_path, a, b), *study, "--out", out)["local"]
    held = held_out([len(a), len(b)], 0.3)
    both = pd.concat([a, b])
    X = both.drop(columns="y").to_numpy()
    Z, test = ((X - X[~held].mean(axis=0)) / X[~held].std(axis=0))[:300], held[:300]
    own = oracles.pooled("logistic", Z[~test], a.y[~test])
    assert local["a"]["alone"]["accuracy"] == pytest.approx(own.score(Z[test], a.y[test]))
    assert local["a"]["joint"]["accuracy"] == pytest.approx(
        unpooled.load(out).score(a[test], a.y[test])
    )
    assert local["b"]["alone"] is None
    assert "alone" not in out.read_text()


def test_small_counts_are_suppressed_or_refused(tmp_path):
    study = [*saved(tmp_path, *divided(clinic(), 3)), "--label", "y", "--holdout", 0.03]
    result = result_of("simulate", *study, *BASIC)
    assert (result["holdout"]["balanced_accuracy"], result["holdout"]["auc"]) == (None, None)
    assert any("Suppressed" in text for text in result["warnings"])
    result = result_of("simulate", *study, "--privacy", "guarded")
    assert result["holdout"] is None
    assert any("too few rows for its guard" in text for text in result["warnings"])


def test_the_guard_releases_no_errors_from_a_bin_that_holds_few_of_its_rows():
    frame, study = clinic(1100), {"label": "pulse", "model": "elastic-net", "holdout": 0.2}
    study["privacy"] = "guarded"
    simulation = Simulation(tables([frame[:1000], frame[1000:]]), make_study(study), keeps=True)
    simulation.run()
    for link in simulation.network.links.values():
        (term,) = [
            release.value for (_, tag), release in link.records.items() if tag == "holdout-binned"
        ]
        assert not set(term.reshape(4, -1)[0]) & {1, 2, 3, 4}


@pytest.mark.parametrize("seed", range(20))
def test_no_merged_bin_is_small(seed):
    counts = np.random.default_rng(seed).poisson(0.4, 60).astype(float)
    places = merged(counts, 5, 200)
    assert np.bincount(places, counts).min() >= 5
    assert set(np.diff(places)) <= {0, 1}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", ["logistic", "elastic-net"])
def test_cv_picks_what_a_pooled_search_picks(model, seed):
    X, y = problem(model, rows=120, columns=25, seed=seed)
    parties, alphas = np.arange(120) % 3, [3.0, 0.3, 0.03, 0.003]
    ours = estimator(model, alpha=alphas, cv=4, random_state=seed).fit(X, y, parties=parties)
    if model == "logistic":
        pooled, grid = (
            linear_model.LogisticRegression(tol=1e-10, max_iter=9999),
            {"C": [1 / (a * 90) for a in alphas]},
        )
    else:
        pooled, grid = linear_model.ElasticNet(tol=1e-12, max_iter=99_999), {"alpha": alphas}
    search = GridSearchCV(
        pooled,
        grid,
        cv=unpooled.PartyKFold(4, random_state=seed),
        scoring="neg_log_loss" if model == "logistic" else "r2",
    )
    search.fit(oracles.standardised(X), y, groups=parties)
    assert ours._model.evidence.search.scores == pytest.approx(
        search.cv_results_["mean_test_score"], abs=1e-4
    )
    assert ours.alpha_ == alphas[search.best_index_]
    assert (
        ours.coef_ == estimator(model, alpha=ours.alpha_).fit(X, y, parties=parties).coef_
    ).all()


def test_the_splitter_keeps_every_party_in_every_fold():
    parties = np.repeat(["c", "a", "b"], [5, 50, 11])
    tests = [test for _, test in unpooled.PartyKFold(5).split(parties, groups=parties)]
    assert sorted(np.concatenate(tests)) == list(range(66))
    assert all(set(parties[test]) == {"a", "b", "c"} for test in tests)


def test_the_guard_affords_cv_on_many_rows_and_says_when_it_cannot(tmp_path):
    study = ["--label", "y", "--model", "logistic", "--cv", 3, "--alpha", "5,0.001"]
    study += ["--privacy", "guarded"]
    assert (
        result_of("simulate", *saved(tmp_path, *divided(clinic(6000), 2)), *study)["alpha"] == 0.001
    )
    result = result_of("simulate", *saved(tmp_path, *divided(clinic(90), 2)), *study)
    assert (result["alpha"], result["cv"]["scores"]) == (5, [])
    assert any("cannot afford --cv" in text for text in result["warnings"])


def test_under_dp_validation_and_cv_are_paid_for(tmp_path):
    files = saved(tmp_path, *divided(clinic(20_000), 2))
    result = result_of(
        "simulate",
        *files,
        *DP,
        *DECLARED,
        "--holdout",
        0.3,
        "--cv",
        2,
        "--alpha",
        "30,0.001",
        "--model",
        "logistic",
        "--max-rounds",
        20,
    )
    assert len(result["dp"]["mechanisms"]) == 6
    assert 0.85 < exact_epsilon(result["dp"]["mechanisms"], 1e-5) <= 1
    assert result["alpha"] == 0.001
    assert result["holdout"]["accuracy"] == pytest.approx(
        result["local"]["a"]["joint"]["accuracy"], abs=0.04
    )
    result = result_of(
        "simulate", *files, *DP[2:], "--label", "age", "--model", "svr", "--holdout", 0.3
    )
    assert result["holdout"]["rmse"] == pytest.approx(
        result["local"]["a"]["joint"]["rmse"], rel=0.4
    )


def assert_statsmodels_agrees(estimates, fitted):
    reference = np.column_stack([fitted.params, fitted.bse, fitted.conf_int()])
    ours = [[e["estimate"], e["standard_error"], e["low"], e["high"]] for e in estimates]
    np.testing.assert_allclose(ours, reference, rtol=1e-4)
    np.testing.assert_allclose([e["p_value"] for e in estimates], fitted.pvalues, rtol=1e-3)


@pytest.mark.parametrize(
    ("privacy", "coded", "used"),
    [
        ("basic", [], ""),
        ("basic", ["cp", "restecg"], "age,sex,cp,restecg,chol"),
        ("guarded", [], "age,sex,cp,chol"),
    ],
)
def test_hearts_intervals_are_statsmodels(data_dir, coded, privacy, used):
    options = [
        "--model",
        "logistic",
        "--alpha",
        0,
        "--intervals",
        "--categorical",
        ",".join(coded),
        "--privacy",
        privacy,
    ]
    dropping = ["--features", used, "--missing", "drop"] if used else []
    estimates = result_of(
        "simulate", *support.heart_files(data_dir), *HEART_STUDY, *options, *dropping
    )["intervals"]
    X, y = support.heart(data_dir)
    X = X[used.split(",")].dropna() if used else X.fillna(X.mean())
    parts = [pd.get_dummies(X[c], drop_first=True, dtype=float) if c in coded else X[c] for c in X]
    fitted = sm.Logit(y[X.index], np.column_stack([*parts, np.ones(len(X))])).fit(disp=0, tol=1e-12)
    assert_statsmodels_agrees(estimates, fitted)
    np.testing.assert_allclose(
        [e["odds_ratio"] for e in estimates], np.exp(fitted.params), rtol=1e-4
    )
    assert (estimates[2]["name"], estimates[2]["reference"]) == (
        ("cp=2", "1") if coded else ("cp", None)
    )


def test_linear_intervals_are_statsmodels():
    frame = clinic()
    X = frame.drop(columns="age")
    fitted = estimator("elastic-net", alpha=0, intervals=True).fit(
        X, frame.age, parties=blocks(240, 3)
    )
    design = [X.bmi, X.ward == "north", X.ward == "west", X.pulse, X.y == "well", np.ones(240)]
    assert_statsmodels_agrees(fitted.intervals_, sm.OLS(frame.age, np.column_stack(design)).fit())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f.assign(twice=2 * f.age - f.bmi),
            'collinearity among "age", "bmi" and "twice"',
        ),
        (lambda f: f.assign(same=3), 'collinearity among "same"'),
        (lambda f: f.assign(y=np.where(f.age > 50, "ill", "well")), "classes are separated"),
        (lambda f: f.assign(y=f.y.where(f.ward != "west", "ill")), 'separated by "ward=west"'),
        (lambda f: f.assign(y=f.y.where(f.ward != "east", "ill")), "classes are separated"),
    ],
)
def test_separation_and_collinearity_are_named(tmp_path, change, message):
    files = saved(tmp_path, *divided(change(clinic()), 3))
    study = ["--label", "y", "--positive", "well", "--model", "logistic", "--intervals"]
    result = result_of("simulate", *files, *study, *BASIC)
    assert result["intervals"] is None
    assert any(message in text for text in result["warnings"]), result["warnings"]


def test_intervals_are_refused_where_they_would_be_wrong(tmp_path):
    study = [
        "simulate",
        *saved(tmp_path, *divided(clinic(), 2)),
        "--model",
        "logistic",
        "--intervals",
    ]
    assert "unpenalised" in error_of(*study, "--label", "y", "--alpha", 0.1)
    assert "--positive" in error_of(*study, "--label", "ward")
    assert "gives no --intervals" in error_of(*study, *DP)


def test_balanced_accuracy_needs_rows_of_both_classes():
    wrong_and_right = np.array([0, 0, 0, 90, 0, 0.0])  # of the unknown class, and of each class
    found = reported(class_metrics(wrong_and_right, 5))
    assert (found["accuracy"], found["balanced_accuracy"]) == (1.0, None)
