"""What a regression gives when no option says how to measure its errors or how to read it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import unpooled
from regression_oracles import pooled_cox, pooled_glm
from support import command, divided, error_of, result_of, saved

LEVELS = pytest.mark.parametrize("level", [[], ["--privacy", "basic"]], ids=["default", "basic"])


@pytest.fixture
def trial():
    random, rows = np.random.default_rng(5), 360
    x, arm = random.normal(size=rows).round(3), random.choice(["control", "treated"], rows)
    effect = 0.6 * x + 0.8 * (arm == "treated")
    return pd.DataFrame(
        {
            "x": x,
            "arm": arm,
            "sex": random.choice(["f", "m"], rows),
            "event": (random.random(rows) < 1 / (1 + np.exp(0.3 - effect))).astype(int),
            "visits": random.poisson(np.exp(1 + effect / 3) * random.gamma(1, 1, rows)),
            "score": (effect + random.normal(size=rows) * (1 + x**2)).round(3),
            "time": random.exponential(np.exp(-effect)).round(6) + 0.01,
            "copies": random.integers(1, 5, rows),
            "inverse": (1 / random.uniform(0.1, 0.9, rows)).round(3),
            "ward": np.arange(rows) // 30,
        }
    )


def simulated(folder, frame, model, formula, *options):
    files = saved(folder, *divided(frame, 3))
    return ["simulate", *files, "--model", model, "--formula", formula, *options]


def by_name(result):
    return {own["name"]: own for own in result["intervals"]}


def assert_pooled(result, expected):
    found = by_name(result)
    assert sorted(found) == sorted(expected.index)
    for name, (estimate, error) in expected.iterrows():
        ours = found[name]["estimate"], found[name]["standard_error"]
        assert ours == pytest.approx((estimate, error), abs=0.01 * error), name


@LEVELS
def test_logistic_with_a_formula_gives_odds_ratios_against_the_reference(tmp_path, trial, level):
    result = result_of(*simulated(tmp_path, trial, "logistic", "event ~ x + arm", *level))
    assert_pooled(result, pooled_glm(trial, "logistic", "event ~ x + arm"))
    assert (result["alpha"], by_name(result)["arm=treated"]["reference"]) == (0, "control")


def test_so_it_does_in_a_study_file_and_as_an_estimator(tmp_path, trial):
    trial.loc[:9, "x"] = np.nan
    expected = pooled_glm(trial, "logistic", "event ~ x + arm")
    (study := tmp_path / "study.toml").write_text(
        'format = "unpooled-study"\nversion = 2\n[[analysis]]\nname = "main"\nmodel = "logistic"\n'
        'label = "event"\nfeatures = ["x", "arm"]\n'
    )
    found = result_of("simulate", *saved(tmp_path, *divided(trial, 3)), "--study", study)
    assert_pooled(found["analyses"]["main"], expected)
    fitted = unpooled.LogisticRegression(formula="event ~ x + arm").fit(
        trial, parties=trial.ward % 3
    )
    assert_pooled({"intervals": fitted.intervals_}, expected)
    assert fitted.event_ == {"column": "event", "value": "1"}


@pytest.mark.parametrize(
    "options",
    [["--alpha=0.001"], ["--class-weight=balanced"], ["--l1-ratio=0.5"], ["--cv=2"]],
    ids=lambda options: options[0],
)
def test_an_option_of_a_classifier_keeps_it_penalised(tmp_path, trial, options):
    study = simulated(tmp_path, trial, "logistic", "event ~ x + arm", "--privacy=basic")
    result = result_of(*study, *options)
    assert (result["alpha"] > 0, result["intervals"]) == (True, None)


def test_more_classes_are_refused_with_a_cure_that_works(tmp_path, trial):
    study = simulated(tmp_path, trial, "logistic", "copies ~ x", "--privacy=basic")
    assert "--alpha 0.001" in error_of(*study)
    assert len(result_of(*study, "--alpha", 0.001)["classes"]) == 4


@LEVELS
def test_poisson_has_robust_errors(tmp_path, trial, level):
    study = simulated(tmp_path, trial, "poisson", "visits ~ x + arm", *level)
    assert_pooled(result_of(*study), pooled_glm(trial, "poisson", "visits ~ x + arm", robust=True))
    assert_pooled(
        result_of(*study, "--errors=model"), pooled_glm(trial, "poisson", "visits ~ x + arm")
    )


@LEVELS
@pytest.mark.parametrize(("model", "outcome"), [("logistic", "event"), ("linear", "score")])
@pytest.mark.parametrize("weights", ["copies", "inverse", "one_fraction"])
def test_errors_are_robust_unless_every_weight_is_whole(
    tmp_path, trial, level, model, outcome, weights
):
    trial["one_fraction"] = trial.copies + 0.5 * (trial.index == len(trial) - 1)
    formula, robust, out = f"{outcome} ~ x + arm", weights != "copies", tmp_path / "model.json"
    study = simulated(tmp_path, trial, model, formula, "--weights", weights, *level)
    assert_pooled(
        result_of(*study, "--out", out),
        pooled_glm(trial, model, formula, weights=trial[weights], robust=robust),
    )
    assert result_of("show", out)["errors"] == ("robust" if robust else "model")
    assert ("errors are robust" in " ".join(command("show", out).stdout.split())) == robust


def test_so_they_are_for_cox(tmp_path, trial):
    survival = ["--time=time", "--event=event", "--weights=inverse"]
    result = result_of(*simulated(tmp_path, trial, "cox", "x", *survival))
    assert_pooled(result, pooled_cox(trial, "x", weights_col="inverse", robust=True))


@LEVELS
def test_clustered_intervals_use_t_and_keep_their_caveat(tmp_path, trial, level):
    study = simulated(tmp_path, trial, "logistic", "event ~ x", "--cluster=ward", *level)
    result = result_of(*study, "--out", tmp_path / "model.json")
    estimate, error = pooled_glm(trial, "logistic", "event ~ x", cluster=trial.ward).loc["x"]
    found = by_name(result)["x"]
    assert found["high"] == pytest.approx(estimate + stats.t.ppf(0.975, 11) * error, abs=error / 50)
    assert found["p_value"] == pytest.approx(2 * stats.t.sf(estimate / error, 11), rel=0.02)
    assert "only 12 clusters" in command("show", tmp_path / "model.json").stderr


@LEVELS
@pytest.mark.parametrize(("column", "count"), [("party", 3), ("nine", 9)])
def test_under_ten_clusters_are_refused_with_a_cure_that_works(
    tmp_path, trial, level, column, count
):
    trial["nine"] = trial.index // 40
    study = simulated(tmp_path, trial, "linear", "score ~ x", "--cluster", column, *level)
    assert f"gives {count} clusters" in error_of(*study, "--out", tmp_path / "model.json")
    assert not (tmp_path / "model.json").exists()
    command(*simulated(tmp_path, trial, "linear", "score ~ x + party", *level))


def test_a_tiny_p_is_printed_as_a_bound_and_kept_whole(tmp_path, trial):
    study = simulated(tmp_path, trial, "poisson", "visits ~ x", "--privacy=basic")
    (line,) = [line for line in command(*study).stdout.splitlines() if line.startswith("(inter")]
    assert " <0.001 " in line
    assert 0 < by_name(result_of(*study))["(intercept)"]["p_value"] < 1e-20


@pytest.mark.parametrize("model", ["logistic", "poisson", "cox"])
def test_every_output_names_the_event(tmp_path, trial, model):
    trial["end"] = np.where(trial.event, "Died", "Survived")
    formula = ["x", "--time=time", "--event=end"] if model == "cox" else ["end ~ x"]
    out, report = tmp_path / "model.json", tmp_path / "report.html"
    study = simulated(tmp_path, trial, model, *formula, "--positive=Died", "--out", out)
    for text in (command(*study, "--report", report).stdout, command("show", out).stdout):
        assert "end = Died" in text
    assert "The event was end = Died." in report.read_text("utf-8")
    assert result_of("show", out)["event"] == {"column": "end", "value": "Died"}
    assert by_name(result_of("show", out))["x"]["estimate"] > 0


@LEVELS
def test_an_effect_in_an_interaction_says_where_it_holds(tmp_path, trial, level):
    study = simulated(tmp_path, trial, "logistic", "event ~ arm * party + x * sex", *level)
    found = by_name(result_of(*study, "--reference=sex=m", "--report", tmp_path / "report.html"))
    assert {name: own["at"] for name, own in found.items() if "at" in own} == {
        "arm=treated": "party=a",
        "party=b": "arm=control",
        "party=c": "arm=control",
        "x": "sex=m",
        "sex=f": "x=0",
    }
    assert (tmp_path / "report.html").read_text("utf-8").count("arm=treated (at party=a)") >= 2


def test_that_effect_is_the_one_within_that_level(tmp_path, trial):
    study = simulated(tmp_path, trial, "logistic", "event ~ arm * sex", "--privacy=basic")
    found = by_name(result_of(*study))["arm=treated"]
    column, level = found["at"].split("=")
    within = pooled_glm(trial[trial[column] == level], "logistic", "event ~ arm")
    assert found["estimate"] == pytest.approx(within.estimate["arm=treated"], abs=1e-6)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("x + I(x**2) + arm", {}),
        ("log(time) * arm", {"log(time)": "arm=control", "arm=treated": "log(time)=0"}),
        ("arm + arm:x", {"arm=treated": "x=0"}),
        ("arm * sex * x", {"arm=treated": "sex=f, x=0", "arm=treated:x": "sex=f"}),
    ],
)
def test_conditions_of_other_formulas(tmp_path, trial, terms, expected):
    study = simulated(tmp_path, trial, "linear", f"score ~ {terms}", "--privacy=basic")
    found = {name: own["at"] for name, own in by_name(result_of(*study)).items() if "at" in own}
    assert found.items() >= expected.items()
    assert bool(found) == bool(expected)


def test_a_splines_columns_have_no_ratios(tmp_path, trial):
    formula = "event ~ bs(x, knots=[0], lower_bound=-5, upper_bound=5, degree=1) + arm"
    study = simulated(tmp_path, trial, "logistic", formula, "--privacy=basic")
    found = by_name(result_of(*study, "--report", report := tmp_path / "report.html"))
    with_ratio = [name for name, own in found.items() if own["odds_ratio"] is not None]
    assert (with_ratio, len(found)) == (["arm=treated", "(intercept)"], 4)
    page = report.read_text("utf-8")
    forest = page[page.index("Forest plot") :].split("</svg>")[0]
    assert ("arm=treated" in forest, "bs(" in forest) == (True, False)


@LEVELS
@pytest.mark.parametrize("model", ["logistic", "poisson"])
def test_a_reference_arm_with_no_events(tmp_path, trial, level, model):
    trial.loc[trial.arm == "control", "event"] = 0
    result = result_of(*simulated(tmp_path, trial, model, "event ~ arm + x", *level))
    family = sm.families.Binomial() if model == "logistic" else sm.families.Poisson()
    rest = smf.glm("event ~ x", trial[trial.arm == "treated"], family=family).fit()
    found = by_name(result)
    assert list(found) == ["x", "(intercept)"]
    assert found["(intercept)"]["at"] == "arm=treated"
    assert found["(intercept)"]["estimate"] == pytest.approx(rest.params["Intercept"], abs=1e-3)
    (caveat,) = result["caveats"]
    assert '"arm=control"' in caveat
    assert "comparison with such a level has no finite estimate" in caveat


def test_a_saved_table_has_the_conditions_and_no_ratio_for_a_spline(tmp_path, trial):
    formula, out = "visits ~ cr(x, knots=[-1, 0, 1]) + arm * sex", tmp_path / "model.json"
    command(*simulated(tmp_path, trial, "poisson", formula, "--privacy=basic", "--out", out))
    for name, read in (("table.csv", pd.read_csv), ("table.xlsx", pd.read_excel)):
        command("show", out, "--out", tmp_path / name)
        table = read(tmp_path / name, index_col="name")
        assert table["at"].dropna().to_dict() == {"arm=treated": "sex=f", "sex=m": "arm=control"}
        assert (table.rate_ratio.isna() == table.index.str.startswith("cr(")).all()


@LEVELS
def test_an_arm_with_no_events_as_the_only_term(tmp_path, trial, level):
    trial.loc[trial.arm == "control", "event"] = 0
    study = simulated(tmp_path, trial, "logistic", "event ~ arm", *level)
    (found,) = result_of(*study, "--out", tmp_path / "model.json")["intervals"]
    share = trial.event[trial.arm == "treated"].mean()
    assert (found["name"], found["at"]) == ("(intercept)", "arm=treated")
    assert found["odds_ratio"] == pytest.approx(share / (1 - share), rel=1e-3)
    assert result_of("show", tmp_path / "model.json")["coefficients"][0][0] is None
