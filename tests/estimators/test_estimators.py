import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import unpooled
from support import ESTIMATORS, blocks, clinic, divided, estimator, problem, result_of, saved


@pytest.mark.parametrize("name", ESTIMATORS.values())
def test_scikit_learns_checks_pass(name):
    results = check_estimator(getattr(unpooled, name)(), on_fail=None)
    assert len(results) > 40
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # Columns are standardised without weights, so a penalty tells weights from repeated rows.
    assert {k: v for k, v in failed.items() if "sample_weight_equivalence" not in k} == {}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("model", ESTIMATORS)
def test_parties_pass_through_a_pipeline_and_a_search(model, routing):
    X, y = problem(model, rows=120)
    pipeline = Pipeline([("same", FunctionTransformer()), ("fit", estimator(model, components=20))])
    search = GridSearchCV(
        pipeline,
        {"fit__max_rounds": [2, 20]},
        cv=KFold(2, shuffle=True, random_state=0),
        scoring="roc_auc" if model == "one-class" else None,
        error_score="raise",
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, y, **{"parties" if routing else "fit__parties": blocks(120, 3)})
    assert search.best_estimator_[-1]._model.training.parties == ("0", "1", "2")


@pytest.mark.parametrize("model", ESTIMATORS)
def test_a_saved_model_scores_identically(model, tmp_path):
    frame = clinic()
    X, y = frame.drop(columns="y"), frame.pulse / 2 if model in ("svr", "elastic-net") else frame.y
    fitted = estimator(model).fit(X, np.asarray(y), parties=blocks(240, 3))
    fitted.save(tmp_path / "model.json")
    loaded = unpooled.load(tmp_path / "model.json")
    assert type(loaded) is type(fitted)
    assert (loaded.predict(X[X.columns[::-1]]) == fitted.predict(X)).all()
    assert (loaded._scores(X) == fitted._scores(X)).all()
    assert (loaded.coef_ == fitted.coef_).all()
    assert (loaded.n_rounds_, loaded.gap_bound_) == (fitted.n_rounds_, fitted.gap_bound_)


@pytest.mark.parametrize(
    "labels",
    [
        [1, 2],
        [1.0, 2.0],
        ["no", "yes"],
        ["ja", "nein"],
        [False, True],
        ["10", "9"],
        ["Z", "a"],
        ["=1+1", "x"],
    ],
)
def test_predictions_are_the_users_own_labels(labels, tmp_path):
    X, codes = problem("svm")
    y = np.array(labels)[codes]
    fitted = estimator("logistic").fit(X, y, parties=blocks(300, 3))
    fitted.save(tmp_path / "model.json")
    expected = estimator("logistic").fit(X, codes)
    for model in (fitted, unpooled.load(tmp_path / "model.json")):
        assert model.classes_.tolist() == labels
        assert model.classes_.dtype.kind == y.dtype.kind
        assert (model.predict(X) == np.array(labels)[expected.predict(X)]).all()
        np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_pandas_polars_and_arrow_give_one_model():
    frame = clinic()
    frame.loc[:9, "bmi"], frame.loc[5:7, "y"] = np.nan, None
    X = frame.drop(columns="y")
    fits = [
        estimator("logistic").fit(table, frame.y, parties=blocks(240, 3))
        for table in (X, pl.from_pandas(X), pa.Table.from_pandas(X))
    ]
    assert fits[0].coef_names_ == ["age", "bmi", "ward=east", "ward=north", "ward=west", "pulse"]
    assert fits[0]._model.training.rows == 237
    assert all((fit.coef_ == fits[0].coef_).all() for fit in fits)


def test_coefficients_are_in_original_units():
    X, y = problem("svr")
    fitted = estimator("svr").fit(X, y, parties=blocks(300, 3))
    np.testing.assert_allclose(X @ fitted.coef_ + fitted.intercept_, fitted.predict(X), atol=1e-9)


def test_positive_and_column_options_work_on_frames_and_arrays():
    X, y = problem("svm", classes=3)
    expected = estimator("logistic").fit(X[:, 1:], y > 0)
    for table in (X, pd.DataFrame(X).add_prefix("x")):
        fitted = estimator("logistic", positive=[1, 2], drop=["x0"]).fit(table, y)
        np.testing.assert_allclose(
            fitted.decision_function(table), expected.decision_function(X[:, 1:]), atol=1e-5
        )
        assert fitted.score(table, y) == expected.score(X[:, 1:], y > 0)


@pytest.mark.parametrize(
    ("options", "parties", "message"),
    [
        ({"alpha": -1}, None, "--alpha must be"),
        ({"alpha": 0}, None, "above 0 for svm"),
        ({"solver": "newton"}, None, "has no --solver newton"),
        ({"dp_epsilon": 1}, None, "goes with --privacy dp"),
        ({}, [1, 2], "one label for each of the 300 rows"),
        ({}, [None] * 100 + ["a"] * 200, "a party for every row"),
        ({}, [np.nan] * 100 + [1] * 200, "a party for every row"),
    ],
)
def test_bad_arguments_are_named(options, parties, message):
    with pytest.raises(unpooled.InputError, match=message):
        estimator("svm", **options).fit(*problem("svm"), parties=parties)


def test_infinity_is_refused():
    X, y = problem("svm")
    X[3, 1] = np.inf
    for table in (X, pd.DataFrame(X)):
        with pytest.raises(ValueError, match=r"infinity|finite"):
            estimator("svm").fit(table, y)


def test_a_pandas_categorical_of_numbers_holds_levels():
    frame = clinic()
    X = frame[["bmi"]].assign(stage=pd.Categorical(frame.age % 3))
    fitted = estimator("logistic").fit(X, frame.y, parties=blocks(240, 2))
    assert fitted.coef_names_ == ["bmi", "stage=0", "stage=1", "stage=2"]


@pytest.mark.parametrize(
    ("model", "options", "flags"),
    [
        *[(model, {"cv": 3}, ["--cv", 3]) for model in ("svm", "svr", "logistic", "elastic-net")],
        *[(model, {"intervals": True}, ["--intervals"]) for model in ("logistic", "elastic-net")],
        ("logistic", {"cv": 3, "alpha": 0.001}, ["--cv", 3, "--alpha", 0.001]),
        ("logistic", {}, []),
    ],
)
def test_alpha_has_the_defaults_of_the_command(tmp_path, model, options, flags):
    frame, label = clinic(), "bmi" if model in ("svr", "elastic-net") else "y"
    frame["y"] = (frame.y == "well").astype(int)
    study = ["--model", model, "--label", label, "--privacy", "basic", "--max-rounds", 20]
    files = saved(tmp_path, *divided(frame, 2))
    result_of("simulate", *files, *study, *flags, "--out", tmp_path / "model.json")
    wanted = unpooled.load(tmp_path / "model.json")
    copy = clone(pickle.loads(pickle.dumps(estimator(model, max_rounds=20, **options))))
    assert copy.alpha == copy.get_params()["alpha"] == 0.001
    options = {"model": model, "label": label, "privacy": "basic", "max_rounds": 20, **options}
    for fitted in (
        copy.fit(frame.drop(columns=label), frame[label], parties=blocks(240, 2)),
        unpooled.simulate(dict(zip("ab", files, strict=True)), **options),
    ):
        fitted.save(tmp_path / "own.json")
        assert unpooled.load(tmp_path / "own.json").get_params() == wanted.get_params()
        assert fitted.alpha_ == wanted.alpha_
        np.testing.assert_allclose(fitted.coef_, wanted.coef_, atol=1e-6)


def test_a_given_alpha_is_never_overruled():
    with pytest.raises(unpooled.InputError, match="unpenalised"):
        estimator("logistic", intervals=True, alpha=0.001).fit(*problem("logistic"))


def test_none_is_the_default_and_a_weight_must_be_a_number():
    X, y = problem("svm")
    fitted = unpooled.SVC(kernel=None, privacy=None).fit(X, y)
    np.testing.assert_array_equal(fitted.coef_, unpooled.SVC().fit(X, y).coef_)
    with pytest.raises(unpooled.InputError, match="finite weights"):
        unpooled.SVC(class_weight={1: "a"}).fit(X, y)


def test_the_engine_is_a_parameter_and_is_kept_with_the_model(tmp_path):
    X, y = problem("logistic", rows=90)
    secure = clone(estimator("logistic", privacy="mpc", engine="builtin"))
    secure.fit(X, y, parties=blocks(90, 2)).save(tmp_path / "m.json")
    plain = estimator("logistic", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(secure.predict_proba(X), plain.predict_proba(X), atol=1e-3)
    assert unpooled.load(tmp_path / "m.json").engine == "builtin"
    with pytest.raises(unpooled.InputError, match="--engine"):
        secure.set_params(engine="other").fit(X, y, parties=blocks(90, 2))
