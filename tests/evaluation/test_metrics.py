"""Each metric beside scikit-learn's, statsmodels' or lifelines' on the pooled held-out rows."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
from lifelines.utils import concordance_index
from lifelines.utils.concordance import _concordance_summary_statistics as pairs
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import support
import unpooled
from mpc.studies import study
from support import blocks, clinic, command, divided, error_of, problem, result_of, saved
from unpooled.protocols.validation import metric_notes

BINNED = {"auc": 2e-3, "auc_low": 2e-3, "auc_high": 2e-3, "average_precision": 0.02}
BINNED |= {"calibration_slope": 0.02, "calibration_intercept": 0.01}


def pooled(y, p):
    odds, said = np.log(p / (1 - p)), p > 0.5
    wins = (p[y == 1, None] > p[y == 0]) + 0.5 * (p[y == 1, None] == p[y == 0])
    error = np.sqrt(sum(wins.mean(axis=k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1)))
    binomial = sm.families.Binomial()
    return {
        "accuracy": metrics.accuracy_score(y, said),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, said),
        "precision": metrics.precision_score(y, said),
        "recall": metrics.recall_score(y, said),
        "log_loss": metrics.log_loss(y, p),
        "brier": metrics.brier_score_loss(y, p),
        "auc": metrics.roc_auc_score(y, p),
        "auc_low": wins.mean() - 1.959964 * error,
        "auc_high": wins.mean() + 1.959964 * error,
        "average_precision": metrics.average_precision_score(y, p),
        "calibration_slope": sm.GLM(y, sm.add_constant(odds), binomial).fit().params[1],
        "calibration_intercept": sm.GLM(y, np.ones(len(y)), binomial, offset=odds).fit().params[0],
    }


def exact(privacy):
    """The disclosure check rounds the metrics."""
    return ["--min-count", 1] if privacy == "mpc" else []


def held_out(sites, share):
    return pd.concat(
        site[np.random.RandomState(0).permutation(len(site)) < round(share * len(site))]
        for site in sites
    )


@pytest.mark.parametrize("privacy", ["basic", "guarded", "mpc"])
@pytest.mark.parametrize("name", ["default", "clinic", "boosted"])
def test_a_classifiers_metrics(request, tmp_path, name, privacy):
    frame, model = clinic(3000), ["--model", "logistic"]
    if name == "default":
        frame = pd.read_csv(request.getfixturevalue("data_dir") / "default/default.csv")
        frame = frame[["balance", "income", "student"]].assign(y=frame.default)
    elif name == "boosted":
        model = ["--model", "boosted-classifier", "--trees", 5, "--max-depth", 2, "--bins", 16]
        privacy = privacy.replace("guarded", "basic")
    held = held_out(sites := divided(frame, 3), 0.3)
    *files, rows = saved(tmp_path, *sites, held)
    options = ["--label", "y", *model, "--privacy", privacy, "--holdout", 0.3, *exact(privacy)]
    outputs = ["--out", path := tmp_path / "m.json", "--report", tmp_path / "r.html"]
    found = result_of("simulate", *files, *options, *outputs)
    y = (held.y == found["classes"][1]).to_numpy(int)
    expected = pooled(y, np.array(result_of("predict", path, rows)["probability"]))
    scored = result_of("score", path, rows)
    assert {key: scored[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    for key, value in expected.items():
        limit = (
            BINNED.get(key, 1e-4)
            * {"basic": 1, "guarded": 3, "mpc": 0.25 if key in BINNED else 1}[privacy]
        )
        assert found["holdout"][key] == pytest.approx(value, abs=limit, rel=limit), key
    assert (
        found["local"]["a"]["joint"].keys()
        == found["local"]["a"]["alone"].keys()
        == expected.keys()
    )
    assert "predicted probability" in (tmp_path / "r.html").read_text("utf-8")


def test_metrics_under_noise_are_near(tmp_path):
    *files, rows = saved(tmp_path, *divided(clinic(30_000), 3), clinic(9000, 1))
    options = ["--label", "y", "--model", "logistic", "--privacy", "dp", "--dp-epsilon", 20]
    found = result_of(
        "simulate", *files, *options, *support.DECLARED, "--holdout", 0.3, "--out", tmp_path / "m"
    )
    fresh = result_of("score", tmp_path / "m", rows)
    for key in ("log_loss", "brier", "precision", "recall", "auc", "average_precision"):
        assert found["holdout"][key] == pytest.approx(fresh[key], abs=0.04), key
    assert "auc_low" not in found["holdout"]


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_several_classes_and_counts(privacy):
    X, y = problem("logistic", 600, classes=3)
    frame, options = pd.DataFrame(X).assign(y=y), {"privacy": privacy, "holdout": 0.25}
    options["min_count"] = 1
    held = held_out(divided(frame, 3), 0.25)
    rows = held.drop(columns="y").to_numpy()
    fit = unpooled.LogisticRegression(alpha=0.01, **options).fit(X, y, parties=blocks(600, 3))
    chances = fit.predict_proba(rows)
    assert fit.validation_["log_loss"] == pytest.approx(metrics.log_loss(held.y, chances), abs=1e-4)
    squares = np.square(chances - np.eye(3)[held.y]).sum(axis=1).mean()
    assert fit.validation_["brier"] == pytest.approx(squares, abs=1e-4)
    fit = unpooled.PoissonRegressor(**options).fit(X, y, parties=blocks(600, 3))
    deviance = metrics.mean_poisson_deviance(held.y, fit.predict(rows))
    assert fit.validation_["deviance"] == pytest.approx(deviance, rel=3e-4)


@pytest.mark.parametrize("formula", ["age + C(sex) + `ph.karno`", "C(sex)"])
@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_concordance_on_lung(data_dir, privacy, formula):
    frame = (
        pd.read_csv(data_dir / "lung/lung.csv").dropna(subset="ph.karno").eval("time = time // 30")
    )
    sites, strata = divided(frame, 3), ["party"] if privacy == "basic" else None
    options = {"time": "time", "event": "status", "positive": [2], "strata": strata, "holdout": 0.4}
    fit = unpooled.CoxPH(formula=formula, privacy=privacy, min_count=1, **options).fit(
        frame, parties=blocks(len(frame), 3)
    )
    held = held_out([site.assign(party=k) for k, site in enumerate(sites)], 0.4)
    if strata:
        sums = sum(
            np.array(pairs(own.time.to_numpy(), -fit.predict(own), (own.status == 2).to_numpy()))
            for _, own in held.groupby("party")
        )
        expected = (sums[0] + sums[1] / 2) / sums[2]
    else:
        expected = concordance_index(held.time, -fit.predict(held), held.status == 2)
    assert fit.validation_["concordance"] == pytest.approx(
        expected, abs=3e-3 if "age" in formula else 1e-4
    )


def test_too_few_of_a_class_suppress_what_rests_on_it():
    frame = clinic(300).assign(y=lambda own: 1 * (own.index % 25 == 0))
    for privacy, shown in (("basic", {"accuracy", "log_loss", "brier"}), ("mpc", set())):
        model = study(frame, model="logistic", privacy=privacy, holdout=0.2).model
        found = model.evidence.validation.metrics
        assert {key for key, own in found.items() if own is not None} == shown
    assert "Hidden on the held-out rows: accuracy" in " ".join(
        metric_notes(model.study, model.evidence)
    )


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_cv_on_default_picks_the_pooled_alpha(data_dir, privacy):
    frame = pd.read_csv(data_dir / "default/default.csv")
    X, y, parties = frame[["balance", "income"]], frame.default, blocks(len(frame), 3)
    alphas = [0.1, 0.01, 0.001, 0.0001]
    grid = {"C": [1 / (alpha * len(y) * 2 / 3) for alpha in alphas]}
    search = GridSearchCV(
        LogisticRegression(tol=1e-9), grid, scoring="neg_log_loss", cv=unpooled.PartyKFold(3)
    )
    search.fit(StandardScaler().fit_transform(X), y, groups=parties)
    ours = unpooled.LogisticRegression(privacy=privacy, cv=3).fit(X, y, parties=parties)
    assert ours.alpha_ == alphas[search.best_index_]


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
@pytest.mark.parametrize(
    ("metric", "scoring"),
    [
        ("brier", "neg_brier_score"),
        ("auc", "roc_auc"),
        ("accuracy", "accuracy"),
        ("rmse", "neg_root_mean_squared_error"),
    ],
)
def test_cv_by_a_metric(privacy, metric, scoring):
    model = "elastic-net" if metric == "rmse" else "logistic"
    (X, y), parties, alphas = problem(model, 600), blocks(600, 3), [0.01, 1.0]
    y = 1000 * y if metric == "rmse" else y
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    ours = study(
        frame, model=model, privacy=privacy, cv=3, alpha=alphas, metric=metric
    ).model.evidence.search
    learner = support.estimator(model, standardize=False)
    search = GridSearchCV(learner, {"alpha": alphas}, scoring=scoring, cv=unpooled.PartyKFold(3))
    search.fit(StandardScaler().fit_transform(X), y, groups=parties)
    np.testing.assert_allclose(ours.scores, search.cv_results_["mean_test_score"], rtol=3e-3)


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_leaving_out_each_heart_hospital(data_dir, tmp_path, privacy):
    files, features = support.heart_files(data_dir), ["age", "sex", "cp", "thalach", "exang"]
    X, y = support.heart(data_dir)
    groups = np.repeat(range(4), [len(path.read_text().splitlines()) for path in files])
    kept = X[features].notna().all(axis=1)
    learner = make_pipeline(StandardScaler(), LogisticRegression(C=np.inf, tol=1e-9))
    scoring = {"auc": "roc_auc", "accuracy": "accuracy", "log_loss": "neg_log_loss"}
    theirs = cross_validate(
        learner,
        X[features][kept],
        y[kept],
        groups=groups[kept],
        cv=LeaveOneGroupOut(),
        scoring=scoring,
    )
    options = [
        "--model",
        "logistic",
        "--intervals",
        "--missing",
        "drop",
        "--features",
        ",".join(features),
    ]
    options += ["--leave-party-out", "--privacy", privacy, "--report", tmp_path / "r.html"]
    found = result_of("simulate", *files, *support.HEART_STUDY, *options, *exact(privacy))
    for key in scoring:
        ours = [own[key] for own in found["by_party"].values()]
        np.testing.assert_allclose(ours, np.abs(theirs[f"test_{key}"]), atol=6e-4)
    assert found["rows"] == kept.sum()


@pytest.mark.parametrize(
    "options",
    [
        ["--label", "y"],
        ["--model", "tree", "--label", "y", "--privacy", "basic"],
        [
            "--model",
            "cox",
            "--time",
            "pulse",
            "--event",
            "y",
            "--positive",
            "ill",
            "--formula",
            "age",
        ],
    ],
)
def test_a_tiny_party_is_never_left_out(tmp_path, options):
    frame = clinic(303)
    files = saved(tmp_path, frame[:3], *divided(frame[3:], 3))
    found = result_of("simulate", *files, *options, "--leave-party-out")
    # Under mpc, two more parties stay in, so that no subtraction leaves the tiny one alone.
    assert [*found["by_party"]] == (["b", "c", "d"] if "basic" in options else ["b"])
    assert any("no figures for a" in warning for warning in found["warnings"])
    assert all(list(own.values())[1] > 0.4 for own in found["by_party"].values())
    assert "mpc or basic" in error_of(
        "simulate", *files, "--label", "y", "--leave-party-out", "--privacy", "guarded"
    )


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
@pytest.mark.parametrize(
    ("classes", "alpha", "ratio"), [(2, 0.03, 1.0), (2, 0.001, 0.5), (3, 0.02, 0.8)]
)
def test_logistic_with_a_lasso(privacy, classes, alpha, ratio):
    X, y = problem("logistic", 450, 12, classes)
    scaled, options = (
        StandardScaler().fit_transform(X),
        {"l1_ratio": ratio, "tol": 1e-8, "max_iter": 10**5},
    )
    if int(sklearn.__version__.split(".")[1]) < 8:
        options["penalty"] = "elasticnet"
    theirs = LogisticRegression(C=1 / (alpha * 450), solver="saga", **options).fit(scaled, y)
    ours = unpooled.LogisticRegression(alpha=alpha, l1_ratio=ratio, privacy=privacy)
    ours.fit(X, y, parties=blocks(450, 3))
    assert not ours.unfinished_
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(scaled), atol=0.01)
    assert np.mean((np.abs(ours.coef_) < 1e-9) == (theirs.coef_ == 0)) > 0.9


def test_predict_keeps_columns_as_text_and_moves_the_threshold(tmp_path):
    frame = clinic().assign(id=["007", "1.50", "=cmd()", "Bern", "bern", "NA"] * 40)
    *files, rows = saved(tmp_path, *divided(frame, 3), frame)
    options = [
        "--label",
        "y",
        "--drop",
        "id",
        "--privacy",
        "basic",
        "--out",
        path := tmp_path / "m.json",
    ]
    command("simulate", *files, *options, "--model", "logistic")
    found = result_of("predict", path, rows, "--keep", "id,age", "--threshold", 0.2)
    assert (found["id"], found["age"]) == (frame.id.tolist(), frame.age.astype(str).tolist())
    assert found["prediction"] == ["well" if own >= 0.2 else "ill" for own in found["probability"]]
    assert "\n'=cmd()," in command("predict", path, rows, "--keep", "id").stdout
    assert 'no column "name"' in error_of("predict", path, rows, "--keep", "name")
    command("simulate", *files, *options)
    assert "--threshold is a probability" in error_of("predict", path, rows, "--threshold", 0.2)
