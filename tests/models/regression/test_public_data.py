"""Rates, hazards and robust errors on public multi-site tables."""

import numpy as np
import pandas as pd
import pytest

import support
from mpc.clear import needs_spu
from regression_oracles import (
    assert_matches,
    fitted,
    pooled_cox,
    pooled_glm,
    sites_of,
    with_party,
)

LEVELS = pytest.mark.parametrize("privacy", ["basic", "mpc"])
KNOTS = "knots=[7, 7.5, 8], lower_bound=6.5, upper_bound=11"


def read(data_dir, name):
    return pd.read_csv(data_dir / name / f"{name}.csv")


@pytest.mark.parametrize(
    ("privacy", "strata"), [("basic", ["party"]), ("mpc", ["party"]), ("mpc", None)]
)
def test_cox_on_lung(data_dir, privacy, strata):
    sites = sites_of(read(data_dir, "lung").rename(columns={"ph.ecog": "ecog"}), "inst")
    formula = "age + C(sex) + ecog"
    options = {"time": "time", "event": "status", "positive": ["2"], "strata": strata}
    run = fitted(sites, privacy, False, model="cox", formula=formula, **options)
    pooled = with_party(sites).dropna(subset="ecog").eval("event = status == 2")
    assert_matches(run, pooled_cox(pooled, formula, strata=strata))
    assert run.model.training.events == pooled.event.sum()
    assert run.model.evidence.intervals[0].hazard_ratio == pytest.approx(1.011, abs=0.002)


@LEVELS
def test_poisson_on_melanoma_with_expected_deaths(data_dir, privacy):
    frame, formula = read(data_dir, "melanoma"), "deaths ~ uvb"
    options = {"model": "poisson", "formula": formula, "offset": "log(expected)", "errors": "model"}
    run = fitted(sites_of(frame, "nation"), privacy, False, **options)
    assert_matches(run, pooled_glm(frame, "poisson", formula, offset=np.log(frame.expected)))


@LEVELS
def test_robust_poisson_on_nmes_with_an_interaction_a_spline_and_the_party(data_dir, privacy):
    sites = sites_of(read(data_dir, "nmes"), "region")
    formula = f"visits ~ health * chronic + gender + bs(age, {KNOTS}) + party"
    run = fitted(sites, privacy, False, model="poisson", formula=formula, errors="robust")
    expected = pooled_glm(with_party(sites), "poisson", formula, robust=True)
    ours = [e.name for e in run.model.evidence.intervals if e.name.startswith("bs(")]
    splines = [name for name in expected.index if name.startswith("bs(")]
    assert_matches(run, expected.rename(dict(zip(splines, ours, strict=True))))


@LEVELS
def test_logistic_on_respiratory_clustered_by_subject(data_dir, privacy):
    frame, terms = read(data_dir, "respiratory"), "treatment + sex + age + party"
    sites = sites_of(frame, "centre")
    options = {"model": "logistic", "positive": ["good"], "cluster": "subject"}
    run = fitted(sites, privacy, False, formula=f"status ~ {terms}", **options)
    pooled = with_party(sites).eval("good = 1 * (status == 'good')")
    clusters = pooled.party + "/" + pooled.subject.astype(str)
    assert_matches(run, pooled_glm(pooled, "logistic", f"good ~ {terms}", cluster=clusters))
    assert run.model.training.clusters == clusters.nunique()


@LEVELS
def test_weighted_least_squares_on_wine(data_dir, privacy):
    sites = [pd.read_csv(path, sep=";") for path in support.wine_files(data_dir)]
    formula = "quality ~ alcohol + density + pH + log(chlorides)"
    run = fitted(
        sites, privacy, False, model="linear", formula=formula, weights="sulphates", errors="model"
    )
    pooled = pd.concat(sites, ignore_index=True)
    expected = pooled_glm(pooled, "linear", formula.replace("log", "np.log"), pooled.sulphates)
    assert_matches(run, expected.rename({"np.log(chlorides)": "log(chlorides)"}))


@needs_spu
@pytest.mark.parametrize("name", ["melanoma", pytest.param("respiratory", marks=support.slow)])
def test_two_parties_on_spu(data_dir, name):
    frame = read(data_dir, name)
    if name == "melanoma":
        sites, formula = support.divided(frame, 2), "deaths ~ uvb"
        options = {"model": "poisson", "offset": "log(expected)", "errors": "model"}
        expected = pooled_glm(frame, "poisson", formula, offset=np.log(frame.expected))
    else:
        frame = frame.eval("good = 1 * (status == 'good')")
        sites, formula = sites_of(frame, "centre"), "good ~ treatment + age"
        options = {"model": "logistic", "cluster": "subject"}
        clusters = 1000 * frame.centre + frame.subject
        expected = pooled_glm(frame, "logistic", formula, cluster=clusters)
    assert_matches(fitted(sites, "mpc", False, engine="spu", formula=formula, **options), expected)
