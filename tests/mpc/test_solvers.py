"""The solvers against scikit-learn on the pooled table. Most run on the clear engine, for speed."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, log_loss, r2_score, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

import oracles
import support
import unpooled
from mpc.studies import framed, shipped, study, synthetic, unchecked
from support import slow
from unpooled.models.linear.secure import costs
from unpooled.schema.folds import folds_of, held_out
from unpooled.tables.frames import from_frame

MODELS = ["svm", "svr", "logistic", "elastic-net"]


def scores_of(model, frame):
    table = from_frame(frame.drop(columns="y"), "all")
    return np.squeeze(model.predictor.scores(table, model.study, lambda text: None))


def pooled_gap(model, frame):
    """The model's objective, and its excess over scikit-learn's, on the exactly encoded table."""
    X, y, options = frame.drop(columns="y"), frame.y.to_numpy(), model.study
    numeric = np.isin(
        np.arange(len(model.schema.one_hot())), np.flatnonzero(~model.schema.one_hot())
    )
    raw = np.hstack(
        [
            X[[n]].astype(float).fillna(X[n].mean())
            if pd.api.types.is_numeric_dtype(X[n])
            else pd.get_dummies(X[n], dtype=float)
            for n in X
        ]
    )
    Z = oracles.encoded(X) if options.standardize else raw
    w, b = model.predictor.coefficients()
    if options.standardize:
        spreads = np.ones(len(numeric))
        spreads[numeric] = X.select_dtypes("number").std(ddof=0)
        w, b = w * spreads, b + w @ (raw.mean(axis=0) * numeric)
    numbers = {"alpha": options.alpha, "epsilon": options.epsilon, "l1_ratio": options.l1_ratio}
    settings, cost = {"fit_intercept": options.intercept}, 1.0
    if weights := options.class_weight:
        weights = {int(k): v for k, v in weights.items()} if isinstance(weights, dict) else weights
        settings["class_weight"], cost = weights, compute_sample_weight(weights, y)
        if options.model == "svm" and len(w) > 1:
            cost = np.where(y[:, None] == np.unique(y), cost[:, None], 1.0)
    shift = y.mean() if options.model == "svr" else 0

    def value(scores, w, b):
        return oracles.objective(options.model, scores, w, b, y, **numbers, cost=cost)

    best = oracles.pooled(options.model, Z, y, **numbers, **settings)
    least = value(
        np.squeeze(Z @ best.coef_.T + best.intercept_) + shift, best.coef_, best.intercept_
    )
    reached = value(
        scores_of(
            model, frame.assign(**X.select_dtypes("number").fillna(X.mean(numeric_only=True)))
        ),
        w,
        b - shift,
    )
    return reached, reached / least - 1


def check(frame, parties=3, most=1e-3, **options):
    model = unchecked(frame, parties, **options).model
    reached, gap = pooled_gap(model, frame)
    assert gap < most
    assert model.training.objective == pytest.approx(reached, rel=1e-5)
    assert model.training.gap_bound is None or gap <= model.training.gap_bound
    assert not model.unfinished or most > 1
    return model


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 1.0}, {"intercept": False}, {"standardize": False, "alpha": 0.03}],
    ids=str,
)
def test_a_site_of_three_rows_changes_nothing(model, options):
    frame = synthetic(model)
    found = check(frame, [frame[:3], frame[3:100], frame[100:]], model=model, **options)
    assert found.training.stopped == "converged"


@pytest.mark.parametrize("model", MODELS)
def test_the_disclosure_check_rounds_a_model_and_leaves_it_at_the_optimum(model):
    frame = synthetic(model)
    found = study(frame, [frame[:3], frame[3:100], frame[100:]], model=model).model
    reached, gap = pooled_gap(found, frame)
    assert gap < 1e-3
    assert found.training.objective == pytest.approx(reached, rel=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_levels_and_gaps_of_which_one_site_has_none(model):
    frame = support.clinic().assign(bmi=lambda f: f.bmi.mask(f.index % 3 == 0))
    frame = frame.assign(y=frame.age / 10 + frame.pulse if model in MODELS[1::2] else frame.y)
    frame = frame.sort_values("ward", ignore_index=True)
    frame.loc[:79, "bmi"] = np.nan
    check(frame, model=model)


@pytest.mark.parametrize("model", ["svm", "logistic"])
@pytest.mark.parametrize(
    ("classes", "class_weight"),
    [(2, "balanced"), (2, {"0": 2.0, "1": 30.0}), (4, None), (4, "balanced")],
    ids=str,
)
def test_classes_and_their_weights(model, classes, class_weight):
    check(synthetic(model, classes=classes, seed=1), model=model, class_weight=class_weight)


@pytest.mark.parametrize("model", ["svr", "elastic-net"])
@pytest.mark.parametrize("unit", [0.2, 1e5])
def test_labels_of_any_size(model, unit):
    frame = synthetic(model)
    check(frame.assign(y=frame.y * unit), model=model)


@pytest.mark.parametrize("model", ["logistic", "elastic-net"])
def test_repeated_columns_without_a_penalty_are_named(model):
    frame = synthetic(model)
    found = unchecked(frame.assign(again=frame.x0), model=model, alpha=0.0).model
    assert found.training.collinear == ("x0", "again")
    assert "collinearity" in found.caveats()[0]
    alone = unchecked(frame, model=model, alpha=0.0).model
    expected = scores_of(alone, frame)
    np.testing.assert_allclose(scores_of(found, frame.assign(again=frame.x0)), expected, atol=1e-4)


def test_the_lasso_gives_exact_zeros():
    found = check(shipped("diabetes"), model="elastic-net", alpha=3.0, l1_ratio=1.0)
    assert (found.predictor.weights[0, :-1] == 0).sum() >= 2


@pytest.mark.parametrize("model", MODELS)
def test_tables_too_wide_to_invert(model, monkeypatch):
    monkeypatch.setattr(costs, "widest_inverted", lambda roles: 0)
    check(synthetic(model), model=model, alpha=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"components": 300},
        {"components": 64, "nu": 0.1},
        {"kernel": "linear", "standardize": False},
    ],
    ids=str,
)
def test_one_class(options):
    frame = synthetic("svm").drop(columns="y").abs().add(3).assign(y=0)
    model = unchecked(frame.drop(columns="y"), model="one-class", **options).model
    X, nu, (w, b) = frame.drop(columns="y"), model.study.nu, model.predictor.coefficients()
    Z = (
        oracles.fourier(oracles.standardised(X), options["components"])
        if model.schema.fourier
        else X.to_numpy()
    )
    reached = oracles.objective("one-class", scores := scores_of(model, frame), w, b, None, nu=nu)
    assert model.training.objective == pytest.approx(reached, rel=1e-5)
    assert reached == pytest.approx(oracles.optimum("one-class", Z, None, nu=nu), rel=2e-3)
    assert (scores < 0).mean() == pytest.approx(nu, abs=0.04)


@pytest.mark.parametrize("model", ["SVC", "LogisticRegression"])
def test_sparse_rows(model):
    X, y = support.problem("svm")
    X, parties = sparse.csr_array(np.where(np.median(X, axis=0) < X, X, 0)), support.blocks(300, 3)
    secret, plain = (
        getattr(unpooled, model)(privacy=privacy).fit(X, y, parties=parties)
        for privacy in ("mpc", "basic")
    )
    np.testing.assert_allclose(secret.decision_function(X), plain.decision_function(X), atol=0.1)


@pytest.mark.parametrize("model", ["svm", "svr"])
@pytest.mark.parametrize("steps", [1, 5, 12])
def test_the_bound_holds_for_a_run_cut_short(model, steps):
    found = check(synthetic(model), most=np.inf, model=model, alpha=0.05, max_rounds=steps)
    assert found.training.gap_bound is not None or steps < 12
    assert found.unfinished or steps > 1


def test_newton_cut_short_is_unfinished_and_tol_0_runs_every_step():
    frame = synthetic("logistic")
    assert check(frame, most=np.inf, model="logistic", max_rounds=2).unfinished
    assert check(frame, model="logistic", max_rounds=12, tol=0.0).training.rounds == 12


@pytest.mark.parametrize("model", ["svm", "logistic"])
@pytest.mark.parametrize("table", ["iris", "wine"])
def test_nearly_separable_tables(model, table):
    check(shipped(table), model=model)


@pytest.mark.parametrize("model", ["svm", "svr", "elastic-net"])
@pytest.mark.parametrize("table", ["heart", "wine", "cancer"])
def test_public_tables(data_dir, table, model):
    frame = (
        shipped("breast_cancer")
        if table == "cancer"
        else framed(*getattr(support, table)(data_dir))
    )
    if (table, model) == ("wine", "svm"):
        frame["y"] = (frame.y > 5).astype(int)
    found = check(frame, model=model, clear=(table, model) != ("heart", "svm"))
    assert found.training.stopped == "converged"


@slow
def test_cardio_outliers(data_dir):
    frame = pd.read_csv(data_dir / "cardio/cardio.csv").rename(columns={"label": "y"})
    model = study(frame.drop(columns="y"), model="one-class", clear=False).model
    assert roc_auc_score(frame.y, -scores_of(model, frame)) >= 0.92
    assert model.training.stopped == "converged"


@pytest.mark.parametrize("model", ["logistic", "elastic-net"])
def test_cross_validation_is_that_of_the_pooled_rows(model):
    frame, alphas = synthetic(model, rows=90, columns=20), (1e-4, 0.03, 3.0)
    ratio = {"l1_ratio": 0.0} if model == "elastic-net" else {}
    search = unchecked(frame, model=model, alpha=alphas, cv=3, **ratio).model.evidence.search
    Z, y, folds = oracles.encoded(frame.drop(columns="y")), frame.y, np.tile(folds_of(30, 3, 0), 3)

    def score(alpha, held):
        if model == "elastic-net":
            return Ridge(alpha * 60).fit(Z[~held], y[~held]).score(Z[held], y[held])
        fitted = LogisticRegression(C=1 / (alpha * 60), solver="newton-cholesky", tol=1e-10)
        return -log_loss(y[held], fitted.fit(Z[~held], y[~held]).predict_proba(Z[held]))

    expected = [np.mean([score(alpha, folds == k) for k in range(3)]) for alpha in alphas]
    np.testing.assert_allclose(search.scores, expected, atol=1e-4)
    assert search.alpha == alphas[np.argmax(expected)]


@pytest.mark.parametrize(("model", "classes"), [("logistic", 2), ("svm", 3), ("elastic-net", 0)])
def test_holdout_metrics_are_those_of_the_pooled_rows(model, classes):
    frame = synthetic(model, rows=603, classes=classes)
    sites = [frame[:3], frame[3:303], frame[303:]]
    found = unchecked(frame, sites, model=model, holdout=0.3, clear=classes == 3).model
    held = pd.concat([site[held_out(len(site), 0.3, 0)] for site in sites])
    scores = scores_of(found, held)
    expected = (
        {"rmse": np.sqrt(np.mean((held.y - scores) ** 2)), "r2": r2_score(held.y, scores)}
        if not classes
        else {}
    )
    if classes:
        guess = scores > 0 if classes == 2 else scores.argmax(axis=1)
        expected["accuracy"] = np.mean(guess == held.y)
        expected["balanced_accuracy"] = balanced_accuracy_score(held.y, guess.astype(int))
    if classes == 2:
        expected["auc"] = roc_auc_score(held.y, scores)
    validation = found.evidence.validation
    assert {k: validation.metrics[k] for k in expected} == pytest.approx(expected, abs=2e-4)
    assert validation.rows == len(held)


def test_metrics_of_a_class_with_few_held_out_rows_are_suppressed():
    frame = synthetic("logistic").assign(y=lambda f: (f.index % 30 == 0).astype(int))
    run = study(frame, model="logistic", holdout=0.2)
    assert set(run.model.evidence.validation.metrics.values()) == {None}
    assert any("balanced_accuracy" in text for text in run.warnings)
