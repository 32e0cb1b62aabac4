"""Huge counts, extreme cells, strong effects and times that differ by rounding."""

import numpy as np
import pandas as pd
import pytest

from mpc.exact_fits import exact_fit
from regression_oracles import (
    assert_matches,
    estimates_of,
    fitted,
    pooled_cox,
    pooled_glm,
    with_party,
)
from support import divided
from unpooled import InputError

SURVIVAL = {"model": "cox", "time": "time", "event": "event", "errors": "model"}


def survival(rows=240, effect=0.6, seed=0):
    """Times are ranks, so they have no ties."""
    random = np.random.default_rng(seed)
    x, sex = random.normal(size=rows).round(2), random.choice(["f", "m"], rows)
    times = random.exponential(size=rows) / np.exp(effect * x)
    events = 1 * (random.random(rows) < 0.7)
    return pd.DataFrame(
        {"x": x, "sex": sex, "time": times.argsort().argsort() + 1, "event": events}
    )


@pytest.mark.parametrize("mean", [1e4, 1e6, 1e8])
def test_clustered_errors_of_huge_counts(mean):
    random = np.random.default_rng(0)
    x = random.normal(size=60)
    frame = pd.DataFrame({"x": x, "y": random.poisson(mean * np.exp(0.4 * x))})
    frame["ward"] = frame.index // 4
    run = fitted(divided(frame, 3), "mpc", model="poisson", formula="y ~ x", cluster="ward")
    assert_matches(run, pooled_glm(frame, "poisson", "y ~ x", cluster=frame.ward))


@pytest.mark.parametrize("ratio", [1e6, 1e9])
def test_a_party_whose_counts_are_far_smaller_than_anothers(ratio):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"large": np.repeat([0, 1], 60), "offset": 0.0, "w": 1.0})
    frame["y"] = random.poisson(random.gamma(20, 0.1, 120) * ratio**frame.large)
    run = fitted(divided(frame, 2), "mpc", model="poisson", formula="y ~ large", errors="robust")
    assert_matches(run, exact_fit("poisson", frame, ["large"], frame.index))


def test_a_cell_beyond_the_precision_is_refused_with_a_cure_that_works():
    frame = survival()
    frame.loc[frame.time == 1, ["x", "event"]] = 1e9, 1
    with pytest.raises(InputError, match=r"or extreme values there.*--where"):
        fitted(divided(frame, 3), "mpc", **SURVIVAL, formula="x")
    run = fitted(divided(frame, 3), "mpc", **SURVIVAL, formula="x", where="x < 100")
    assert_matches(run, pooled_cox(frame.query("x < 100"), "x"))


@pytest.mark.parametrize("cell", [999_999, 9e7])
def test_in_the_clear_a_cell_that_is_predicted_with_certainty_is_no_separation(cell):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=150)})
    frame["y"] = 1 * (frame.x + random.logistic(size=150) > 0)
    frame.loc[0] = cell, 1
    run = fitted(divided(frame, 3), "basic", model="logistic", formula="y ~ x")
    assert not run.model.training.separating
    expected = pooled_glm(frame[1:], "logistic", "y ~ x")
    np.testing.assert_allclose(estimates_of(run).loc[expected.index], expected, rtol=1e-3)


def test_counts_that_the_model_fits_too_closely_are_refused():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 60)}).eval("y = 1e10 * exp(x)").round({"y": 0})
    with pytest.raises(InputError, match="too nearly so"):
        fitted(divided(frame, 3), "mpc", model="poisson", formula="y ~ x", errors="robust")


@pytest.mark.parametrize("errors", ["model", "robust"])
@pytest.mark.parametrize("cell", [999, 99999, 3e7])
@pytest.mark.parametrize("model", ["poisson", "logistic"])
def test_an_error_that_rests_on_one_extreme_cell(model, cell, errors):
    random = np.random.default_rng(0)
    x = random.normal(size=120)
    y = random.poisson(np.exp(0.3 * x)).clip(max=1 if model == "logistic" else None)
    x[0], y[0] = cell, 0
    frame = pd.DataFrame({"x": x, "y": y})
    options = {"formula": "y ~ x", "errors": errors, "alpha": 0, "intervals": True}
    assert fitted(divided(frame, 3), "mpc", model=model, **options).model.suppressed() == ["x"]
    run = fitted(divided(frame, 3), "mpc", model=model, min_count=1, **options)
    assert_matches(run, pooled_glm(frame, model, "y ~ x", robust=errors == "robust"))


@pytest.mark.parametrize("cell", [99, 999, 99999])
@pytest.mark.parametrize(
    ("privacy", "strata"), [("mpc", None), ("mpc", ["sex"]), ("basic", ["party"])]
)
def test_cox_with_an_extreme_cell_in_the_first_to_die(cell, privacy, strata):
    """That row is all but certain to be the first, so the fit is that of the others."""
    frame = survival()
    first = frame.time == 1
    frame.loc[first, ["x", "event"]] = cell, 1
    sites = divided(frame, 3)
    run = fitted(sites, privacy, **SURVIVAL, formula="x", strata=strata, min_count=1)
    assert_matches(run, pooled_cox(with_party(sites).query("time > 1"), "x", strata=strata))


@pytest.mark.parametrize("effect", [6, 12])
@pytest.mark.parametrize(("strata", "per_time"), [(None, 1), (["sex"], 3), (["party"], 2)])
def test_cox_with_a_strong_effect(effect, strata, per_time):
    frame = survival(effect=effect).assign(time=lambda own: own.time // per_time + 1)
    run = fitted(sites := divided(frame, 3), "mpc", **SURVIVAL, formula="x", strata=strata)
    assert_matches(run, pooled_cox(with_party(sites), "x", strata=strata))


def test_cox_refuses_a_column_that_orders_all_events():
    frame = survival(60).eval("x = -time")
    with pytest.raises(InputError, match='separated by "x"'):
        fitted(divided(frame, 3), "mpc", **SURVIVAL, formula="x")


@pytest.mark.parametrize(("privacy", "strata"), [("mpc", None), ("basic", ["party"])])
def test_times_that_differ_by_rounding_are_ties(privacy, strata):
    exact = divided(survival().assign(time=lambda own: (own.time // 20 + 1) / 12), 3)
    entry = np.random.default_rng(0).uniform(40, 80, 80)
    written = [
        exact[0],
        exact[1].assign(time=(entry + exact[1].time) - entry),
        exact[2].assign(time=[float(f"{time:.7g}") for time in exact[2].time]),
    ]
    run = fitted(written, privacy, **SURVIVAL, formula="x", strata=strata)
    assert_matches(run, pooled_cox(with_party(exact), "x", strata=strata))


def test_large_whole_times_stay_apart():
    frame = survival()
    late = frame.assign(time=frame.time + 1_700_000_000)
    assert_matches(fitted(divided(late, 3), "mpc", **SURVIVAL, formula="x"), pooled_cox(frame, "x"))


@pytest.mark.parametrize("stratum", ["sex", "party"])
def test_a_slope_for_each_stratum(stratum):
    run = fitted(
        sites := divided(survival(), 3), "mpc", **SURVIVAL, formula=f"x:{stratum}", strata=[stratum]
    )
    apart = [
        pooled_cox(rows, "x").rename({"x": f"x:{stratum}={level}"})
        for level, rows in with_party(sites).groupby(stratum)
    ]
    assert_matches(run, pd.concat(apart))


@pytest.mark.parametrize("formula", ["x + sex", "x * sex"])
def test_a_stratum_by_itself_is_no_term(formula):
    with pytest.raises(InputError, match='"sex" is constant within --strata'):
        fitted(divided(survival(), 3), "mpc", **SURVIVAL, formula=formula, strata=["sex"])


@pytest.mark.parametrize("formula", ["dose", "x + dose"])
def test_a_column_that_is_constant_within_the_strata_is_named(formula):
    frame = survival().assign(dose=lambda own: np.where(own.sex == "f", 2.5, 4))
    with pytest.raises(InputError, match='collinearity among "dose":'):
        fitted(divided(frame, 3), "mpc", **SURVIVAL, formula=formula, strata=["sex"])
