"""Tiny sites, rare outcomes, levels that a site lacks, and input that must be refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from regression_oracles import assert_matches, fitted, pooled_cox, pooled_glm, with_party
from support import error_of, result_of, saved
from unpooled import InputError, PrivacyError

LEVELS = pytest.mark.parametrize("privacy", ["basic", "mpc"])
SURVIVAL = {"model": "cox", "time": "time", "event": "event"}


def trial(rows=600, seed=0):
    random = np.random.default_rng(seed)
    age, arm = random.normal(60, 10, rows).round(), random.choice(["a", "b", "c"], rows)
    risk = np.exp((age - 60) / 20 + 0.5 * (arm == "b"))
    return pd.DataFrame(
        {
            "age": age,
            "arm": arm,
            "sex": random.choice(["f", "m"], rows),
            "dose": random.gamma(2, 3, rows).round(2) + 0.1,
            "ward": random.integers(12, size=rows),
            "time": np.ceil(random.exponential(8 / risk)),
            "event": 1 * (random.random(rows) < 0.7),
            "ill": 1 * (random.random(rows) < 0.12 * risk),
            "visits": random.poisson(2 * risk),
        }
    )


def sites(frame):
    """One of three rows, and one that lacks a level."""
    return [frame[:3], frame[3:200].query("arm != 'c'"), frame[200:400], frame[400:]]


@LEVELS
@pytest.mark.parametrize(
    "terms",
    [
        "age * arm",
        "arm:sex",
        "age + arm:age",
        "arm * sex + I(age**2)",
        "arm + age - 1",
        "age - 1",
        "(age + dose):sex",
    ],
)
def test_terms_give_statsmodels_fit(privacy, terms):
    pooled, formula = with_party(own := sites(trial())), f"visits ~ {terms}"
    run = fitted(own, privacy, model="poisson", formula=formula, min_count=1)
    expected = pooled_glm(pooled, "poisson", formula)
    ours = sorted(abs(e.estimate) for e in run.model.evidence.intervals)
    np.testing.assert_allclose(ours, np.sort(expected.estimate.abs()), atol=2e-4)


@LEVELS
def test_robust_poisson_on_yes_and_no_gives_risk_ratios(privacy):
    own = sites(trial())
    worded = [site.assign(ill=np.where(site.ill, "yes", "no")) for site in own]
    run = fitted(worded, privacy, model="poisson", formula="ill ~ sex", min_count=1)
    risks = (pooled := with_party(own)).groupby("sex").ill.mean()
    assert run.model.evidence.intervals[0].rate_ratio == pytest.approx(risks.m / risks.f, rel=1e-4)
    assert_matches(run, pooled_glm(pooled, "poisson", "ill ~ sex", robust=True))


@LEVELS
@pytest.mark.parametrize("model", ["logistic", "poisson", "cox"])
@pytest.mark.parametrize("quiet", [0, 2])
def test_a_party_without_events_costs_the_other_terms_nothing(privacy, model, quiet):
    frame = trial()
    own = [frame[k * 200 : k * 200 + 200] for k in range(3)]
    own[quiet] = own[quiet].assign(ill=0, event=0)
    rest = with_party(own).query(f"party != 'p{quiet}'")
    if model == "cox":
        strata = {"formula": "age + sex", "strata": ["party"]}
        run, expected = fitted(own, privacy, **SURVIVAL, **strata), pooled_cox(rest, **strata)
    else:
        run = fitted(own, privacy, model=model, formula="ill ~ age + sex + party", intervals=True)
        expected = pooled_glm(rest, model, "ill ~ age + sex + party", robust=model == "poisson")
        assert run.model.training.unvaried == (f"party=p{quiet}",)
    assert_matches(run, expected, only=["age", "sex=m"])


@LEVELS
def test_a_filter_a_reference_and_gaps(privacy):
    frame = trial().assign(age=lambda own: own.age.mask(own.index % 11 == 0))
    options = {"formula": "dose ~ age + arm", "where": "age >= 55 and sex == 'f'"}
    run = fitted(sites(frame), privacy, model="linear", reference={"arm": "b"}, **options)
    pooled = with_party(sites(frame))
    kept = pooled.query(options["where"])
    assert_matches(run, pooled_glm(kept, "linear", "dose ~ age + C(arm, Treatment('b'))"))
    counts = run.model.training.left_out
    assert counts.where + counts.missing == len(pooled) - len(kept)


@pytest.mark.parametrize("strata", [None, ["sex"], ["sex", "party"]])
@pytest.mark.parametrize("weighted", [False, True])
def test_cox_with_heavy_ties_across_parties(strata, weighted):
    own, options = sites(trial()), {"formula": "age + arm", "strata": strata}
    run = fitted(
        own, "mpc", **SURVIVAL, **options, weights="dose" if weighted else None, errors="model"
    )
    assert_matches(
        run, pooled_cox(with_party(own), **options, weights_col="dose" if weighted else None)
    )


@LEVELS
def test_cox_clustered_without_ties(privacy):
    frame = trial(300).assign(time=lambda own: own.time + np.linspace(0, 0.9, 300))
    own, options = [frame[k::3] for k in range(3)], {"formula": "age + sex", "strata": ["party"]}
    run, pooled = fitted(own, privacy, **SURVIVAL, **options, cluster="ward"), with_party(own)
    pooled = pooled.assign(group=pooled.party + pooled.ward.astype(str))
    fit = smf.phreg("time ~ age + sex", pooled, status=pooled.event, strata=pooled.party)
    fit = fit.fit(groups=pooled.group.to_numpy())
    expected = pd.DataFrame({"estimate": fit.params, "error": fit.bse}, ["sex=m", "age"])
    assert_matches(run, expected)


def test_the_guard_serves_large_sites_and_judges_each_hessian():
    frame = trial(6000)
    own, formula = [frame[k::3] for k in range(3)], "visits ~ age + arm + dose"
    assert_matches(
        fitted(own, "guarded", model="poisson", formula=formula),
        pooled_glm(frame, "poisson", formula, robust=True),
    )
    own[1] = own[1].assign(arm=["d"] * 2 + ["a", "b"] * 999)
    with pytest.raises(PrivacyError, match="mpc"):
        fitted(own, "guarded", model="poisson", formula=formula, levels={"arm": [*"abcd"]})


def test_secret_separation_and_collinearity_are_named():
    frame = trial().eval("twice = 2 * age").eval("old = 1 * (age > 60)")
    with pytest.raises(InputError, match="twice"):
        fitted(sites(frame), "mpc", model="poisson", formula="visits ~ age + twice")
    with pytest.raises(InputError, match='separated by "age"'):
        fitted(sites(frame), "mpc", model="logistic", formula="old ~ age + dose", intervals=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--model", "poisson", "--formula", "minus ~ age"], "counts of 0 or more"),
        (
            ["--model", "poisson", "--formula", "visits ~ age", "--offset", "log(visits)"],
            "no finite value",
        ),
        (
            ["--model", "linear", "--formula", "dose ~ age", "--weights", "minus"],
            "a weight must be",
        ),
        (["--model", "linear", "--formula", "dose ~ height"], 'no column "height"'),
        (["--model", "linear", "--formula", "dose ~ arm", "--reference", "arm=z"], 'level "z"'),
        (
            ["--model", "linear", "--formula", "dose ~ age", "--where", "arm == 'z'"],
            "Check its spelling",
        ),
        (["--model", "linear", "--formula", "dose ~ age", "--where", "age > 88"], "widen --where"),
        (["--model", "linear", "--formula", "dose ~ log(arm)"], "holds text"),
        (
            ["--model", "cox", "--formula", "age", "--time", "minus", "--event", "event"],
            "cannot be negative",
        ),
        (
            ["--model", "cox", "--formula", "age", "--time", "time", "--event", "visits"],
            "--positive",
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
                "--privacy",
                "basic",
            ],
            "--strata party",
        ),
    ],
)
def test_refusals(tmp_path, options, words):
    files = saved(tmp_path, *sites(trial().eval("minus = visits - 1")))
    assert words in error_of("simulate", *files, *options)


@LEVELS
@pytest.mark.parametrize(
    "options",
    [
        ["--model", "poisson", "--formula", "ill ~ age"],
        ["--model", "logistic", "--formula", "ill ~ age", "--intervals"],
        ["--model=cox", "--formula=age", "--time=time", "--event=event", "--strata=party"],
    ],
)
def test_an_exposure_without_its_logarithm_is_refused(tmp_path, options, privacy):
    run = ["simulate", *saved(tmp_path, *sites(trial())), *options, "--privacy", privacy]
    assert '"log(years)"' in error_of(*run, "--offset", "dose * 365")
    assert result_of(*run, "--offset", "log(dose * 365)")["intervals"]
