"""Negative binomial regression beside statsmodels' on the pooled rows, at both levels."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import unpooled
from regression_oracles import assert_matches, estimates_of, fitted, pooled_glm, sites_of, table_of
from support import command, divided, error_of, result_of, saved
from unpooled.models.regression.negative_binomial import NegativeBinomial

pytestmark = pytest.mark.filterwarnings("ignore::unpooled.UnpooledWarning")
LEVELS = pytest.mark.parametrize("privacy", ["mpc", "basic"])
MODEL, FORMULA = "negative-binomial", "y ~ x + arm"
OPTIONS = ["--model", MODEL, "--formula", FORMULA]


def counts(mean=5.0, dispersion=0.7, rows=400, seed=0, slope=0.4):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=rows), "arm": random.choice(["a", "b"], rows)})
    means = mean * np.exp(slope * frame.x - 0.3 * (frame.arm == "b"))
    return frame.assign(y=random.poisson(means * random.gamma(1 / dispersion, dispersion, rows)))


def pooled(frame, formula=FORMULA, offset=None, **covariance):
    """Return statsmodels' estimates with their errors, and its dispersion with its error."""
    with warnings.catch_warnings(action="ignore"):
        model = smf.negativebinomial(formula, frame, offset=offset)
        rough = smf.glm(formula, frame, offset=offset, family=sm.families.NegativeBinomial()).fit()
        start = model.fit([*rough.params, 1.0], maxiter=500, disp=False).params
        fit = model.fit(start, method="newton", tol=1e-12, disp=False, **covariance)
    table = table_of(fit.params, fit.bse)
    return table.drop("alpha"), table.loc["alpha"]


def assert_is_pooled(run, expected):
    assert_matches(run, expected[0])
    share = 0.01 if run.model.engine else 1e-5
    assert abs(run.model.training.dispersion - expected[1].estimate) < share * expected[1].error


@pytest.mark.parametrize("parameter", [1e-3, 0.3, 2.0, 6.0])
def test_the_likelihood_is_scipys_and_the_derivatives_are_its_own(parameter):
    y, scores = (grid.ravel() for grid in np.meshgrid([0.0, 1, 2, 7, 300], [-4.0, 0, 1.9, 5]))

    def at(score_change=0.0, parameter_change=0.0):
        loss = NegativeBinomial().at(parameter + parameter_change, 3.0)
        return np.array(loss.in_the_clear(scores + score_change, y))

    size = 1 / NegativeBinomial().at(parameter, 3.0).dispersion
    exact = stats.poisson.logpmf(y, y) - stats.nbinom.logpmf(
        y, size, size / (size + np.exp(scores))
    )
    np.testing.assert_allclose(at()[0], exact, rtol=1e-8, atol=1e-9)
    in_score, in_parameter = (at(1e-6) - at(-1e-6)) / 2e-6, (at(0, 1e-6) - at(0, -1e-6)) / 2e-6
    numerical = [*in_score[:2], in_parameter[0], in_parameter[3], in_parameter[1]]
    np.testing.assert_allclose(at()[1:], numerical, rtol=1e-5, atol=1e-5)


@LEVELS
def test_visits_to_a_physician(data_dir, privacy):
    frame = pd.read_csv(data_dir / "nmes" / "nmes.csv")
    formula = "visits ~ hospital + health + chronic + gender + school + insurance"
    run = fitted(sites_of(frame, "region"), privacy, clear=False, model=MODEL, formula=formula)
    assert_is_pooled(run, pooled(frame, formula))


@LEVELS
@pytest.mark.parametrize(
    ("mean", "dispersion", "slope"),
    [(0.1, 3, 0.4), (2, 20, 0.4), (30, 0.02, 1.5), (2e4, 0.5, 0.4), (2e5, 1e-4, 0.2), (5, 1, 2)],
)
def test_rare_skewed_and_large_counts_at_unequal_sites(privacy, mean, dispersion, slope):
    frame = counts(mean, dispersion, slope=slope).sort_values("y")
    sites = [frame[:3], frame[3:-20], frame[-20:]]
    run = fitted(sites, privacy, model=MODEL, formula=FORMULA, min_count=1)
    assert_is_pooled(run, pooled(frame))


@LEVELS
def test_robust_and_clustered_errors_with_an_offset(privacy):
    frame = counts().assign(
        years=lambda rows: 1 + rows.index % 4, ward=lambda rows: rows.index // 10
    )
    sites, offset = [frame[:100], frame[100:250], frame[250:]], np.log(frame.years)
    options = {"model": MODEL, "formula": FORMULA, "offset": "log(years)"}
    robust = fitted(sites, privacy, errors="robust", **options)
    assert_is_pooled(robust, pooled(frame, offset=offset, cov_type="HC0"))
    groups = {"groups": frame.ward, "use_correction": False}
    expected = pooled(frame, offset=offset, cov_type="cluster", cov_kwds=groups)
    assert_is_pooled(fitted(sites, privacy, cluster="ward", **options), expected)


@LEVELS
def test_whole_weights_count_rows(privacy):
    frame = counts(rows=150).assign(w=lambda rows: 1 + 40 * (rows.index % 3))
    run = fitted(divided(frame, 3), privacy, model=MODEL, formula=FORMULA, weights="w")
    assert_is_pooled(run, pooled(frame.loc[frame.index.repeat(frame.w)].reset_index()))


@LEVELS
@pytest.mark.parametrize("trials", [1, 12, 40_000])
def test_counts_with_no_overdispersion_get_poissons_fit_and_say_so(tmp_path, privacy, trials):
    frame = counts()
    frame["y"] = np.random.default_rng(0).binomial(trials, (0.3 * np.exp(0.2 * frame.x)).clip(0, 1))
    files = saved(tmp_path, *divided(frame, 3))
    result = result_of("simulate", *files, *OPTIONS, "--privacy", privacy, "--min-count", 1)
    expected = pooled_glm(frame, "poisson", FORMULA)
    found = pd.DataFrame(result["intervals"]).set_index("name").loc[expected.index]
    assert ((found.estimate - expected.estimate).abs() < 1e-3 * expected.error).all()
    np.testing.assert_allclose(found.standard_error, expected.error, rtol=2e-3)
    assert result["dispersion"] == 0
    assert result["caveats"] == [
        "The counts show no overdispersion, so the dispersion is 0 and this is Poisson's fit."
    ]


@LEVELS
def test_the_other_commands_serve_it(tmp_path, privacy):
    frame, model, report = counts(), tmp_path / "model.json", tmp_path / "report.html"
    *files, whole = saved(tmp_path, *divided(frame, 3), frame)
    options = [*OPTIONS, "--privacy", privacy]
    outputs = ["--holdout", 0.25, "--out", model, "--report", report]
    result = result_of("simulate", *files, *options, *outputs)
    assert result["holdout"]["deviance"] > 2
    assert f"as {result['dispersion']:.4g}" in report.read_text("utf-8")
    assert f"{result['dispersion']:.4g}" in command("show", model).output
    loaded = unpooled.load(model)
    assert isinstance(loaded, unpooled.NegativeBinomialRegressor)
    assert loaded.dispersion_ == result["dispersion"]
    np.testing.assert_allclose(
        loaded.predict(frame), result_of("predict", model, whole)["prediction"]
    )
    methods = result_of("compare", *files, *options, "--seeds", 1)["methods"]
    assert methods[1]["rmse"] == pytest.approx(methods[0]["rmse"], rel=1e-4)


def test_both_levels_choose_the_same_penalty():
    options = {"model": MODEL, "formula": FORMULA, "cv": 2, "alpha": [0.01, 10]}
    secret, clear = (
        fitted(divided(counts(rows=150), 3), privacy, **options).model.evidence.search
        for privacy in ("mpc", "basic")
    )
    assert secret.alpha == clear.alpha == 0.01
    assert secret.scores == pytest.approx(clear.scores, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "privacy", "said"),
    [
        (lambda y: y + 0.5, "mpc", "needs whole counts of 0 or more"),
        (lambda y: -y, "basic", "needs whole counts of 0 or more"),
        (lambda y: 0 * y, "mpc", "No row that takes part has an event"),
        (lambda y: 0 * y, "basic", "No row that takes part has an event"),
        (lambda y: y * 10**6, "mpc", "a count is beyond 1,000,000"),
        (lambda y: y, "guarded", "does not run at --privacy guarded"),
    ],
)
def test_what_it_cannot_fit_is_refused(tmp_path, change, privacy, said):
    frame = counts()
    files = saved(tmp_path, *divided(frame.assign(y=change(frame.y)), 3))
    assert said in error_of("simulate", *files, *OPTIONS, "--privacy", privacy)


def test_the_clear_takes_counts_beyond_the_engine():
    frame = counts(mean=1e10)
    run = fitted(divided(frame, 3), "basic", model=MODEL, formula=FORMULA)
    # At this size Poisson's part of the variance is nothing, so the counts follow a gamma law.
    expected = smf.glm(FORMULA, frame, family=sm.families.Gamma(sm.families.links.Log())).fit(
        tol=1e-13
    )
    gaps = estimates_of(run).estimate - table_of(expected.params, expected.bse).estimate
    assert gaps.abs().max() < 1e-6


@LEVELS
def test_a_level_with_no_events_leaves_the_other_estimates_standing(privacy):
    frame = counts()
    frame.loc[frame.index[::10], ["arm", "y"]] = "c", 0
    run = fitted(divided(frame, 3), privacy, model=MODEL, formula=FORMULA)
    assert run.model.training.unvaried == ("arm=c",)
    assert_is_pooled(run, pooled(frame[frame.arm != "c"]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("model", ["poisson", MODEL])
def test_a_site_with_no_events_can_still_measure_a_model_of_its_own(model):
    frame = counts(mean=0.5, rows=200).sort_values("y")
    run = fitted([frame[:30], frame[30:]], "mpc", model=model, formula=FORMULA, holdout=0.3)
    assert run.results["p0"].local.alone["rmse"] < 1e-3


def two_maxima(wobble, tight_rows):
    """Return a group of small, scattered counts, and one of large counts that hardly vary."""
    scattered = [0] * 10 + [1, 1, 1, 2, 2, 3, 5, 8, 12, 15]
    tight = 500 + wobble * np.resize([0, 2, -2, 1, -1], tight_rows)
    return pd.DataFrame({"x": [0] * 20 + [1] * tight_rows, "y": [*scattered, *tight]})


@LEVELS
@pytest.mark.parametrize(("wobble", "tight_rows"), [(5, 5), (25, 5), (5, 15), (25, 40)])
def test_of_two_maxima_it_finds_the_higher(privacy, wobble, tight_rows):
    frame = two_maxima(wobble, tight_rows)
    means = frame.groupby("x").y.transform("mean")  # which are the fitted ones at any dispersion
    grid = np.geomspace(1e-7, 10, 4000)[:, np.newaxis]
    profile = stats.nbinom.logpmf(frame.y, 1 / grid, 1 / (1 + grid * means.to_numpy())).sum(axis=1)
    run = fitted(divided(frame, 3), privacy, model=MODEL, formula="y ~ x")
    assert run.model.training.dispersion == pytest.approx(grid[profile.argmax(), 0], 0.01, 1e-6)


def test_an_unfinished_fit_does_not_claim_that_there_is_no_overdispersion():
    run = fitted(divided(counts(), 3), "basic", model=MODEL, formula=FORMULA, max_rounds=2)
    assert run.model.unfinished
    assert not any("overdispersion" in caveat for caveat in run.model.caveats())
