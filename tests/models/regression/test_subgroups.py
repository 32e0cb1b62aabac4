"""Joint tests, subgroups and splines' curves, against statsmodels on the pooled rows."""

import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.meta_analysis import combine_effects

import support
import unpooled
from regression_oracles import FAMILIES, fitted, sites_of, with_party
from support import command, divided, error_of, result_of, saved
from survival_tables import OUTCOME, trial


def visits(rows=450, seed=0):
    random = np.random.default_rng(seed + 100)
    frame = trial(rows, seed).assign(
        sex=random.integers(1, 3, rows),
        ward=random.choice(["east", "north", "west"], rows),
        treated=random.choice(["no", "yes"], rows),
        person=np.arange(rows) // 3,
        w=random.uniform(0.5, 2, rows) * 40,
    )
    score = 0.4 * (frame.treated == "yes") * frame.sex + np.sin(frame.age / 8) / 2 - 0.3
    return frame.assign(
        level=1000 * (score + random.normal(size=rows)),
        ill=1 * (score + random.logistic(size=rows) > 0),
        count=random.poisson(random.gamma(2, np.exp(score))),
    )


def pooled(frame, model, formula, weights=None, cluster=None, errors=None):
    options = {"cov_type": "HC0"} if errors or weights or model == "poisson" else {}
    if cluster:
        groups = {"groups": pd.factorize(frame[cluster])[0], "use_correction": False}
        options = {"cov_type": "cluster", "cov_kwds": groups}
    with warnings.catch_warnings(action="ignore"):
        if model == "cox":
            return smf.phreg(f"time ~ {formula}", frame, status="event", ties="efron").fit()
        if model == "negative-binomial":
            return smf.negativebinomial(formula, frame).fit(disp=0, method="newton", maxiter=200)
        if model == "linear":
            return smf.wls(formula, frame, weights=frame[weights] if weights else 1).fit(**options)
        given = weights and frame[weights]
        return smf.glm(formula, frame, family=FAMILIES[model](), var_weights=given).fit(**options)


def combinations(fit, contrasts):
    """The estimates and covariance of combinations, each of which maps names to their factors."""
    matrix = pd.DataFrame(contrasts, columns=fit.model.exog_names).fillna(0).to_numpy(float)
    return matrix @ np.asarray(fit.params), matrix @ np.asarray(fit.cov_params()) @ matrix.T


def wald(fit, names):
    estimates, covariance = combinations(fit, [{name: 1} for name in names])
    statistic = estimates @ np.linalg.solve(covariance, estimates)
    return pytest.approx(statistic, rel=0.005, abs=3e-4), len(names)


def columns_of(fit, *parts):
    names = [name.split(":") for name in fit.model.exog_names]
    return [
        ":".join(name)
        for name in names
        if len(name) == len(parts) and all(any(own.startswith(p) for own in name) for p in parts)
    ]


def named_tests(run):
    return {
        own["name"]: (own["statistic"], own["df"]) for own in run.model.evidence.plain()["tests"]
    }


def assert_subgroups(run, frame, model, formula, column, first, **options):
    """The effects and the test are those of the pooled model with an interaction."""
    frame = frame.dropna(subset=column).assign(group=frame[column].dropna().astype(str))
    others = formula.replace(f"+ {column}", "")
    fit = pooled(frame, model, f"{others} + group + {first}:group", **options)
    products = columns_of(fit, first, "group")
    assert named_tests(run)[f"{first}:{column}"] == wald(fit, products)
    (found,) = (own for own in run.model.evidence.subgroups if own.column == column)
    mains = columns_of(fit, first)
    assert [own.level for own in found.effects] == list(
        np.repeat(sorted({*frame.group}), len(mains))
    )
    for own, main in zip(found.effects, mains * frame.group.nunique(), strict=True):
        extra = [name for name in products if main in name and f"group[T.{own.level}]" in name]
        (estimate,), ((variance,),) = combinations(fit, [dict.fromkeys([main, *extra], 1)])
        expected = pytest.approx([estimate, variance**0.5], abs=0.01 * variance**0.5)
        assert [own.effect.estimate, own.effect.standard_error] == expected
    return found


MODELS = [
    ("linear", "level ~ ", {}),
    ("linear", "level ~ ", {"weights": "w"}),
    ("linear", "level ~ ", {"cluster": "person"}),
    ("logistic", "ill ~ ", {}),
    ("poisson", "count ~ ", {}),
    ("negative-binomial", "count ~ ", {}),
    ("cox", "", {}),
]
CASES = [(*own, "mpc") for own in MODELS] + [(*own, "basic") for own in MODELS[2:4]]


@pytest.mark.parametrize(("model", "left", "options", "privacy"), CASES, ids=str)
def test_joint_tests_subgroups_and_a_spline(model, left, options, privacy):
    frame, spline = visits(), "bs(age, knots=[55, 65], degree=2, lower_bound=20, upper_bound=99)"
    formula = f"{left}treated + arm * ward + {spline}"
    given = options | (OUTCOME if model == "cox" else {})
    run = fitted(
        divided(frame, 3), privacy, model=model, formula=formula, subgroups=["sex"], **given
    )
    fit, found = pooled(frame, model, formula, **options), named_tests(run)
    for name in ("arm", "ward", "arm:ward", spline):
        assert found[name] == wald(fit, columns_of(fit, *name.split(":")))
    assert "treated" not in found
    effects = assert_subgroups(run, frame, model, formula, "sex", "treated", **options).effects
    assert {(own.effect.name, own.effect.reference) for own in effects} == {("treated=yes", "no")}

    (curve,) = run.model.evidence.splines
    ages = [curve.reference, *(point.value for point in curve.points)]
    basis = np.asarray(patsy.dmatrix(f"{spline} - 1", {"age": ages}))
    names = columns_of(fit, "bs(")
    estimates, covariance = combinations(
        fit, [dict(zip(names, row - basis[0], strict=True)) for row in basis[1:]]
    )
    errors = np.sqrt(np.diag(covariance))
    assert len(curve.points) > 20
    np.testing.assert_allclose(
        [p.standard_error for p in curve.points], errors, rtol=0.005, atol=1e-6
    )
    assert (abs([p.estimate for p in curve.points] - estimates) <= 0.01 * errors + 1e-9).all()


def test_least_squares_has_the_p_value_of_its_f_test():
    frame = visits(60)
    run = fitted(divided(frame, 3), "mpc", model="linear", formula="level ~ arm + age")
    expected = pooled(frame, "linear", "level ~ arm + age").f_test("arm[T.b] = 0, arm[T.c] = 0")
    assert run.model.evidence.tests[0].p_value == pytest.approx(float(expected.pvalue), rel=0.01)


def test_hearts_four_hospitals(data_dir):
    X, y = support.heart(data_dir)
    frame = X.assign(y=y).dropna(subset="exang").astype({"sex": int})
    sites = np.split(frame.index.to_numpy(), frame.index.searchsorted([303, 597, 720]))
    sites, formula = [frame.loc[rows] for rows in sites], "y ~ exang + age + sex + C(cp)"
    run = fitted(sites, "mpc", False, model="logistic", formula=formula, subgroups=["sex", "party"])
    fit = pooled(frame := with_party(sites), "logistic", formula)
    assert named_tests(run)["cp"] == wald(fit, columns_of(fit, "C(cp)"))
    assert not assert_subgroups(run, frame, "logistic", formula, "sex", "exang").heterogeneity
    by_party = assert_subgroups(run, frame, "logistic", formula, "party", "exang")
    effects = np.array(
        [(own.effect.estimate, own.effect.standard_error**2) for own in by_party.effects]
    )
    expected, (found,) = combine_effects(*effects.T, method_re="dl"), by_party.heterogeneity
    assert [
        found.i_squared,
        found.tau_squared,
        found.effect.estimate,
        found.effect.standard_error,
    ] == pytest.approx([expected.i2, expected.tau2, expected.mean_effect_re, expected.sd_eff_w_re])


def test_the_respiratory_trial_with_its_clusters(data_dir):
    frame = pd.read_csv(data_dir / "respiratory/respiratory.csv").query("month > 0")
    frame = frame.assign(y=1 * (frame.status == "good"), who=1000 * frame.centre + frame.subject)
    sites, formula = sites_of(frame, "centre"), "y ~ treatment + age + C(month)"
    options = {"model": "logistic", "formula": formula, "cluster": "who"}
    run = fitted(sites, "mpc", subgroups=["sex", "party"], **options)
    fit = pooled(frame := with_party(sites), **options)
    assert named_tests(run)["month"] == wald(fit, columns_of(fit, "C(month)"))
    for column in ("sex", "party"):
        assert_subgroups(run, frame, column=column, first="treatment", **options)


def test_three_arms_a_number_and_a_column_with_gaps():
    frame = visits().assign(ward=lambda f: f.ward.mask(f.index % 9 == 0))
    for first in ("arm", "age"):
        formula = f"level ~ {first} + sex"
        run = fitted(divided(frame, 3), "mpc", model="linear", formula=formula, subgroups=["ward"])
        assert run.model.training.rows == len(frame)
        assert_subgroups(run, frame, "linear", formula, "ward", first)


def test_subgroups_by_the_strata_of_a_cox_model():
    sites = divided(visits(), 3)
    options = {"formula": "treated + age", "strata": ["party"], "subgroups": ["party"], **OUTCOME}
    frame = with_party(sites)
    products = {
        f"in_{name}": (frame.party == name) * (frame.treated == "yes") * 1
        for name in ("p0", "p1", "p2")
    }
    fit = smf.phreg(
        "time ~ in_p0 + in_p1 + in_p2 + age",
        frame.assign(**products),
        status="event",
        strata="party",
        ties="efron",
    ).fit()
    for privacy in ("mpc", "basic"):
        (found,) = fitted(sites, privacy, model="cox", **options).model.evidence.subgroups
        assert [own.effect.estimate for own in found.effects] == pytest.approx(
            fit.params[:3], abs=0.002
        )


def by_ward(frame, **options):
    options = {"model": "logistic", "formula": "ill ~ treated", "subgroups": ["ward"]} | options
    run = fitted(divided(frame, 3), "mpc", **options)
    return run, run.model.evidence.subgroups[0]


@pytest.mark.parametrize("arm", ["no", "yes"])
@pytest.mark.parametrize("ward", ["east", "west"])
@pytest.mark.parametrize("fault", ["thin", "no events", "empty"])
def test_a_level_without_an_estimate_is_missing_and_the_others_stand(fault, ward, arm):
    frame = visits()
    cell = frame.index[(frame.ward == ward) & (frame.treated == arm)]
    frame.loc[cell, "ill"] *= fault != "no events"
    frame = frame.drop({"thin": cell[2:], "empty": cell}.get(fault, []))
    run, found = by_ward(frame)
    assert found.lacking == (ward,) and found.interaction.df == 1
    assert_subgroups(run, frame[frame.ward != ward], "logistic", "ill ~ treated", "ward", "treated")


def test_a_lone_subgroup_is_not_opened_and_the_model_stands():
    """Less the whole model's effect, its own would give the one other row."""
    frame = visits().assign(ward=lambda f: np.where(f.index == 7, "west", "east"))
    run, found = by_ward(frame, levels={"ward": ["east", "west"]})
    assert not found.effects and "Under two of its levels" in found.failure
    assert run.model.evidence.intervals and [name for name, _ in run.shown].count("weights") == 1


def test_a_subgroups_fit_opens_only_its_effects():
    run, _ = by_ward(visits(), formula="ill ~ treated + age + arm")
    sizes = {name: [v.size // 2 for own, v in run.shown if own == name] for name, _ in run.shown}
    assert (sizes["weights"], sizes["standard errors"], sizes["means"]) == ([5, 3], [5, 3], [1])


def test_a_joint_test_leaves_a_thin_level_out():
    frame = visits().assign(arm=lambda f: f.arm.mask(f.index == 7, "d"))
    levels = {"arm": list("abcd")}
    run = fitted(divided(frame, 3), "mpc", model="linear", formula="level ~ arm", levels=levels)
    assert named_tests(run)["arm"] == wald(
        pooled(frame, "linear", "level ~ arm"), ["arm[T.b]", "arm[T.c]"]
    )


def test_with_fewer_clusters_than_columns_there_is_no_joint_test():
    frame = visits().assign(
        code=lambda f: f.index % 15, person=lambda f: f.index // 38 + f.index // 150 * 20
    )
    for privacy in ("mpc", "basic"):
        run = fitted(
            divided(frame, 3),
            privacy,
            model="linear",
            formula="level ~ C(code) + arm",
            cluster="person",
        )
        assert list(named_tests(run)) == ["arm"]


def test_the_command_and_the_estimator(tmp_path):
    frame, out = visits(), tmp_path / "model.json"
    study = ["--model", "logistic", "--formula", "ill ~ treated + age", "--subgroups", "sex,party"]
    result = result_of("simulate", *saved(tmp_path, *divided(frame, 3)), *study, "--out", out)
    assert [(own["column"], own["level"]) for own in result["subgroups"]] == [
        *[("sex", level) for level in "12"],
        *[("party", level) for level in "abc"],
    ]
    assert list(result["subgroups"][0]) == ["column", "level", *result["intervals"][0]]
    assert [own["name"] for own in result["tests"]] == ["treated:sex", "treated:party"]
    assert unpooled.load(out).heterogeneity_ == result["heterogeneity"] != []
    assert (
        "I² is" in command("show", out, "--out", tmp_path / "t.csv", "--table", "subgroups").stdout
    )
    assert len(pd.read_csv(tmp_path / "t.csv")) == 5
    alone = unpooled.LogisticRegression(formula="ill ~ treated + age", subgroups="sex").fit(frame)
    expected = pytest.approx([own["estimate"] for own in result["subgroups"][:2]], abs=0.003)
    assert [own["estimate"] for own in alone.subgroups_] == expected


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--label", "ill", "--subgroups", "sex"], "needs a --formula"),
        (["--formula", "ill ~ treated * arm", "--subgroups", "sex"], "in no other term"),
        (["--formula", "ill ~ treated", "--subgroups", "treated"], "first term or the outcome"),
        (["--formula", "ill ~ treated", "--subgroups", "age"], "columns of levels"),
        (["--formula", "ill ~ treated + log(sex)", "--subgroups", "sex"], "has no levels"),
        (["--formula", "ill ~ treated", "--subgroups", "town"], '"town"'),
        (["--formula", "ill ~ treated", "--subgroups", "sex", "--holdout", 0.2], "--holdout"),
        (
            ["--formula", "ill ~ treated", "--subgroups", "sex", "--privacy", "guarded"],
            "mpc or basic",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_explained(tmp_path, options, said):
    files = saved(tmp_path, *divided(visits(), 3))
    assert said in " ".join(error_of("simulate", *files, "--model", "logistic", *options).split())
