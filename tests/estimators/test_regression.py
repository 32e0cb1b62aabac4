import numpy as np
import pytest
from lifelines.utils import concordance_index
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import unpooled
from regression_oracles import pooled_cox, pooled_glm
from support import blocks, clinic, divided, problem, result_of, saved
from unpooled.stats.concordance import concordance

PARTIES = blocks(240, 3)


def patients():
    frame, random = clinic(), np.random.default_rng(1)
    years = np.ceil(random.exponential(np.exp(2 - frame.age / 60)) * 4) / 4
    return frame.assign(time=years, event=frame.y == "ill", visits=random.poisson(years + 1))


def assert_estimates(fitted, expected):
    found = {own["name"]: (own["estimate"], own["standard_error"]) for own in fitted.intervals_}
    assert sorted(found) == sorted(expected.index)
    gaps = np.array([found[name] for name in expected.index]) - expected
    assert (gaps.abs().max(axis=1) < 0.01 * expected.error).all()


@pytest.mark.parametrize(
    "name",
    [
        *("LinearRegression", "PoissonRegressor", "C45Classifier"),
        *("GradientBoostingClassifier", "GradientBoostingRegressor"),
    ],
)
def test_scikit_learns_checks_pass(name):
    """Columns are standardised and binned without weights, so those are not repeated rows."""
    options = {"trees": 30, "min_leaf": 5, "learning_rate": 0.3} if "Boost" in name else {}
    results = check_estimator(getattr(unpooled, name)(**options), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40
    assert {k: v for k, v in failed.items() if "sample_weight_equivalence" not in k} == {}


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_a_formula_an_offset_and_weights(privacy, tmp_path):
    frame, terms = patients(), "age + ward * bmi"
    fitted = unpooled.PoissonRegressor(formula=terms, offset="log(time)", errors="robust")
    fitted = clone(fitted.set_params(privacy=privacy))
    fitted.fit(frame.drop(columns="visits"), frame.visits, frame.pulse, parties=PARTIES)
    offset = np.log(frame.time)
    assert_estimates(
        fitted, pooled_glm(frame, "poisson", f"visits ~ {terms}", frame.pulse, offset, True)
    )
    fitted.save(tmp_path / "m.json")
    loaded = unpooled.load(tmp_path / "m.json")
    assert type(loaded) is type(fitted)
    np.testing.assert_array_equal(loaded.predict(frame), means := fitted.predict(frame))
    deviance = result_of("score", tmp_path / "m.json", *saved(tmp_path, frame))["deviance"]
    assert deviance == pytest.approx(metrics.mean_poisson_deviance(frame.visits, means))


def test_a_left_side_is_scored_on_its_own_scale(tmp_path):
    frame = patients()
    fitted = unpooled.LinearRegression(formula="log(time) ~ age").fit(frame, parties=PARTIES)
    fitted.save(tmp_path / "m.json")
    expected = metrics.r2_score(np.log(frame.time), fitted.predict(frame))
    assert result_of("score", tmp_path / "m.json", *saved(tmp_path, frame))["r2"] == pytest.approx(
        expected
    )
    assert fitted.score(frame, frame.time) == pytest.approx(expected)


def test_cox_takes_its_outcome_in_any_usual_form(tmp_path):
    frame = patients()
    X, expected = frame[["age", "ward"]], pooled_cox(frame, "age + ward")
    forms = [frame[["time", "event"]], frame[["event", "time"]].to_records(index=False)]
    for y in (*forms, frame[["time", "event"]].to_numpy(float)):
        assert_estimates(fitted := unpooled.CoxPH().fit(X, y, parties=PARTIES), expected)
        index = concordance_index(frame.time, -fitted.predict(X), frame.event)
        assert fitted.score(X, y) == pytest.approx(index)
    named = unpooled.CoxPH(formula="age + ward", time="time", event="event").fit(frame)
    assert_estimates(named, expected)
    named.save(tmp_path / "m.json")
    assert unpooled.load(tmp_path / "m.json").score(frame) == pytest.approx(index)
    with pytest.raises(unpooled.InputError, match="two columns"):
        unpooled.CoxPH().fit(X, frame.time)


@pytest.mark.parametrize("seed", range(10))
def test_concordance_with_ties_is_lifelines(seed):
    risks, times, events = np.random.default_rng(seed).integers(
        [[2 + 9 * seed], [8], [2]], size=(3, 90)
    )
    assert concordance(risks, times, events) == pytest.approx(
        concordance_index(times, -risks, events)
    )


@pytest.mark.parametrize(("classes", "privacy"), [(2, "basic"), (3, "basic"), (2, "mpc")])
def test_weights_with_a_penalty(classes, privacy):
    X, y = problem("logistic", 240, classes=classes)
    weights, scaled = np.random.default_rng(0).gamma(2, 40, 240), StandardScaler().fit_transform(X)
    ours = unpooled.LogisticRegression(alpha=0.05, privacy=privacy).fit(
        X, y, weights, parties=PARTIES
    )
    theirs = linear_model.LogisticRegression(C=1 / (0.05 * weights.sum()), tol=1e-10)
    expected = theirs.fit(scaled, y, weights).predict_proba(scaled)
    np.testing.assert_allclose(ours.predict_proba(X), expected, atol=1e-3)


def test_an_option_that_cannot_be_served_is_never_dropped():
    frame, noisy = patients(), {"privacy": "dp", "dp_epsilon": 1}
    with pytest.raises(unpooled.InputError, match="--where does not fit"):
        unpooled.LogisticRegression(where="age > 40", **noisy).fit(frame[["age"]], frame.y)


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        (
            ["--model", "linear", "--formula", "pulse ~ age + ward + party", "--weights", "time"],
            "rmse",
        ),
        (
            ["--model", "poisson", "--formula", "visits ~ age * ward", "--offset", "log(time)"],
            "deviance",
        ),
        (
            [
                "--model",
                "logistic",
                "--formula",
                "y ~ age + bmi",
                "--positive",
                "ill",
                "--privacy",
                "mpc",
            ],
            "auc",
        ),
        (
            ["--model", "cox", "--formula", "age", "--time", "time", "--event", "event"],
            "concordance",
        ),
        (
            [
                "--model",
                "cox",
                "--formula",
                "age",
                "--time",
                "time",
                "--event",
                "event",
                "--strata",
                "party",
                "--privacy",
                "basic",
            ],
            "concordance",
        ),
    ],
)
def test_compare_and_audit(tmp_path, options, metric):
    frame = patients()
    files = saved(tmp_path, *divided(frame, 3))
    compared = result_of("compare", *files, *options, "--seeds", 1, "--min-count", 1)
    found = {own["name"]: own for own in compared["methods"]}
    assert found["joint"][metric] == pytest.approx(found["pooled"][metric], rel=1e-4)
    assert abs(found["joint"]["gap"]) < 1e-7 < found["average, by size"]["gap"]
    assert found["meta-analysis"]["gap"] < found["a alone"]["gap"]
    assert found["joint"]["distance"] < 1e-3 < found["a alone"]["distance"]
    assert result_of("audit", *files, *options)["recommended"] == "mpc"


def test_the_audit_reads_newtons_hessians(tmp_path):
    frame = patients()[["age", "bmi", "ward", "y"]]
    frame.loc[[200, 210], ["ward", "y"]] = [["attic", "ill"], ["attic", "well"]]
    options = ["--label", "y", "--model", "logistic", "--solver", "newton", "--min-count", 1]
    files = saved(tmp_path, *divided(frame, 2))
    assert result_of("audit", *files, *options, "--privacy", "basic")["rows_recovered"] >= 2
    assert result_of("audit", *files, *options, "--privacy", "mpc")["rows_recovered"] == 0


def test_a_description_is_a_table():
    sites = dict(zip("abc", divided(patients(), 3), strict=True))
    found = unpooled.simulate(sites, model="describe", features=["age"])
    line = found.table_[0]
    assert line["mean"] == pytest.approx(patients().age.mean(), abs=line["mean_grid"])
    with pytest.raises(unpooled.InputError, match="predicts nothing"):
        found.predict(patients())
