"""Kaplan-Meier curves against lifelines and statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from lifelines.statistics import multivariate_logrank_test
from statsmodels.duration.survfunc import survdiff

import support
import unpooled
from regression_oracles import sites_of, with_party
from support import command, divided, error_of, result_of, saved
from survival_tables import curves, figures, groups_of, lung, periods, pooled_curve, trial
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation

MODEL = ["--model", "kaplan-meier", "--time", "time", "--event", "event"]


def assert_pooled(found, frame, by=None, entry=None, weights=None, least=3):
    """Each group has so many points, and they and its median are those of its pooled rows."""
    medians = {line["group"]: line for line in found["medians"]}
    for group, rows in groups_of(frame, by).items():
        pooled = pooled_curve(rows, entry, weights)
        points = [point for point in found["curves"] if point["group"] == group]
        assert len(points) >= least
        for point in points:
            time = point["time"]
            ends = pooled.confidence_interval_.asof(time)
            expected = pytest.approx([pooled.predict(time), *ends], abs=0.002)
            assert [point["survival"], point["low"], point["high"]] == expected
            at_risk = (rows.time >= time) & (rows[entry] < time if entry else True)
            ending = (at_risk & (rows.time == time) & (rows.event == 1)).sum()
            assert point["at_risk"] is None or 0 <= at_risk.sum() - point["at_risk"] <= ending
        if (median := medians[group])["median"] is not None:
            assert abs(median["median"] - pooled.median_survival_time_) <= median["grid"] / 2
            assert median["low"] <= pooled.median_survival_time_ <= (median["high"] or np.inf)


def assert_log_rank(run, frame, by):
    (test,), pooled = (
        run.model.evidence.tests,
        multivariate_logrank_test(frame.time, frame[by], frame.event),
    )
    assert (test.name, test.df) == ("log-rank", pooled.degrees_of_freedom)
    assert test.statistic == pytest.approx(pooled.test_statistic, rel=0.002)
    assert test.p_value == pytest.approx(pooled.p_value, rel=0.05)


def test_lungs_eighteen_sites_give_a_useful_curve_by_default(data_dir):
    frame = lung(data_dir)
    run = curves(sites_of(frame, "inst"), clear=False, by="sex")
    assert_pooled(found := figures(run), frame, "sex", least=5)
    assert_log_rank(run, frame, "sex")
    assert [(m["rows"], m["events"]) for m in found["medians"]] == [(137, 111), (90, 53)]
    assert all(median["median"] for median in found["medians"])


def test_stated_times_on_lung(data_dir):
    frame = lung(data_dir)
    found = figures(curves(sites_of(frame, "inst"), times=[730, 182.5, 365]))
    assert [(p["group"], p["time"]) for p in found["curves"]] == [
        (None, t) for t in (182.5, 365, 730)
    ]
    assert [p["at_risk"] for p in found["curves"]] == [
        (frame.time >= t).sum() for t in (182.5, 365, 730)
    ]
    assert_pooled(found, frame)


def test_a_level_of_one_patient_is_in_no_curve_and_no_test(data_dir):
    frame = lung(data_dir).dropna(subset="ecog").astype({"ecog": int})
    run = curves(sites_of(frame, "inst"), by="ecog", levels={"ecog": list("0123")})
    assert_pooled(figures(run), frame[frame.ecog < 3], "ecog")
    assert_log_rank(run, frame[frame.ecog < 3], "ecog")
    assert [median["rows"] for median in figures(run)["medians"]] == [63, 113, None]
    assert 'a curve of "3"' in " ".join(run.model.disclosure())


AWKWARD = {
    "a site of three rows": lambda f: (f, [3, 150]),
    "one site with nearly all rows": lambda f: (trial(1500), [1350, 1420]),
    "heavy ties": lambda f: (trial(600, unit=100), [200, 400]),
    "a skewed time": lambda f: (f.assign(time=(f.time / 100) ** 4), [100, 200]),
    "years": lambda f: (f.assign(time=f.time / 365.25), [100, 200]),
    "seconds": lambda f: (f.assign(time=f.time * 86_400), [100, 200]),
    "events at time 0": lambda f: (f.assign(time=(f.time - 20).clip(lower=0)), [100, 200]),
    "nobody lost": lambda f: (f.assign(event=1), [100, 200]),
    "two parties": lambda f: (f, [150]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_tables(name):
    frame, ends = AWKWARD[name](trial(450))
    sites = [frame[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]
    run = curves(sites, by="arm")
    assert_pooled(figures(run), frame, "arm", least=2)
    assert_log_rank(run, frame, "arm")


def test_a_rare_event_keeps_its_digits_and_has_no_median():
    frame = trial(3000, rate=1 / 25_000)
    found, pooled = figures(curves(divided(frame, 3))), pooled_curve(frame)
    assert_pooled(found, frame)
    for point in found["curves"]:
        assert 1 - point["survival"] == pytest.approx(1 - pooled.predict(point["time"]), rel=0.02)
    assert found["medians"][0]["median"] is None


def test_with_hardly_an_event_figures_are_hidden_and_the_analysis_stands():
    frame = trial().assign(event=lambda f: 1 * (f.index % 100 == 7))
    run = curves(divided(frame, 3), by="arm")
    assert not figures(run)["curves"] and not run.model.evidence.tests
    assert (run.model.training.events, "events" in run.model.training.rounded) == (0, True)
    assert "too few events for the log-rank test" in " ".join(run.model.disclosure())


def test_each_site_has_a_curve_though_its_rows_are_all_its_own():
    sites = divided(trial(), 3)
    run = curves(sites, by="party")
    assert_pooled(figures(run), with_party(sites), "party")
    assert_log_rank(run, with_party(sites), "party")
    assert [median["events"] for median in figures(run)["medians"]] == [
        s.event.sum() for s in sites
    ]


def test_start_stop_rows():
    frame = periods(400)
    run = curves(divided(frame, 3), clear=False, by="arm", entry="entry")
    assert_pooled(figures(run), frame, "arm", "entry")
    pooled, _ = survdiff(frame.time, frame.event, frame.arm, entry=frame.entry)
    assert run.model.evidence.tests[0].statistic == pytest.approx(pooled, rel=0.002)
    assert not run.warnings


def test_people_with_several_rows_point_to_entry():
    assert any("--entry" in text for text in curves(divided(periods(), 3)).warnings)


@pytest.mark.parametrize("scale", [1, 1000])
def test_whole_weights_count_rows(scale):
    frame = trial(450).assign(n=lambda f: scale * (1 + f.index % 3))
    run = curves(divided(frame, 3), by="arm", weights="n")
    assert_pooled(figures(run), frame, "arm", weights="n")
    pooled = multivariate_logrank_test(frame.time, frame.arm, frame.event, weights=frame.n)
    assert run.model.evidence.tests[0].statistic == pytest.approx(pooled.test_statistic, rel=0.002)


def test_other_weights_are_sampling_weights_whose_unit_does_not_matter():
    frame = trial(450, unit=10).assign(w=np.random.default_rng(1).uniform(0.5, 2.5, 450))
    options = {"by": "arm", "weights": "w", "times": [100, 300]}
    runs = [curves(divided(frame.assign(w=frame.w * unit), 3), **options) for unit in (1, 1e-5)]
    for point in (point for run in runs for point in figures(run)["curves"]):
        rows, variance = frame[frame.arm == point["group"]], 0.0
        for time in np.unique(rows.time[rows.time <= point["time"]]):  # Xie and Liu's formula
            risk = rows[rows.time >= time]
            lasting = 1 - (risk.w * risk.event)[risk.time == time].sum() / risk.w.sum()
            variance += (1 - lasting) / lasting * (risk.w**2).sum() / risk.w.sum() ** 2
        survival = pooled_curve(rows, weights="w").predict(point["time"])
        ends = survival ** np.exp(np.array([1.96, -1.96]) * np.sqrt(variance) / -np.log(survival))
        assert [point[k] for k in ("survival", "low", "high")] == pytest.approx(
            [survival, *ends], abs=0.002
        )
    first, second = (run.model.evidence.tests[0].statistic for run in runs)
    assert first == pytest.approx(second, rel=0.003) and len(figures(runs[1])["curves"]) == 6


def test_equal_sampling_weights_change_nothing():
    frame = trial().assign(w=37.5)
    run = curves(divided(frame, 3), by="arm", weights="w")
    assert_pooled(figures(run), frame, "arm")
    assert_log_rank(run, frame, "arm")


def test_without_the_check_every_time_is_shown_with_all_its_digits():
    frame = trial(61).assign(event=1)
    times = np.unique(frame.time)
    found = figures(curves(divided(frame, 3), times=times.tolist(), min_count=1))
    assert [p["at_risk"] for p in found["curves"]] == [(frame.time >= t).sum() for t in times]
    expected = pytest.approx([(frame.time > t).mean() for t in times], abs=2e-6)
    assert [p["survival"] for p in found["curves"]] == expected
    assert found["medians"][0]["median"] == pooled_curve(frame).median_survival_time_


def test_two_parties_alone():
    frame = trial(120)
    study = make_study({"model": "kaplan-meier", "time": "time", "event": "event"})
    run = Simulation(support.tables(divided(frame, 2)), study, plays_helper=False)
    model = run.run()["a"].model
    assert model.training.as_pair
    assert_pooled(model.predictor.figures(model), frame)


def test_one_table_alone_is_told_what_to_do(tmp_path):
    assert "--split-by" in error_of("simulate", *saved(tmp_path, trial()), *MODEL)


def test_the_command_shows_stores_and_writes_the_curves(tmp_path):
    frame = trial().assign(event=lambda f: np.where(f.event, "dead", "alive"))
    files, out = saved(tmp_path, *divided(frame, 3)), tmp_path / "curves.json"
    assert "--positive" in error_of("simulate", *files, *MODEL)
    result = result_of(
        "simulate", *files, *MODEL, "--by", "arm", "--positive", "dead", "--out", out
    )
    assert_pooled(result, trial(), "arm")
    assert result["event"] == {"column": "event", "value": "dead"}
    assert list(result["curves"][0]) == ["group", "time", "at_risk", "survival", "low", "high"]
    assert list(result["tests"][0]) == ["name", "statistic", "df", "p_value"]
    assert result_of("show", out)["curves"] == unpooled.load(out).curves_ == result["curves"]
    text = command("show", out, "--out", tmp_path / "curves.csv").stdout
    assert all(words in text for words in ("log-rank", "Median survival", "at risk"))
    assert list(pd.read_csv(tmp_path / "curves.csv").survival) == [
        p["survival"] for p in result["curves"]
    ]
    assert "predicts nothing" in error_of("predict", out, files[0])


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ({"entry": 10_000}, ["--entry", "entry"], 'line 2, column "entry": the entry is after'),
        ({"entry": -1}, ["--entry", "entry"], "an entry cannot be negative"),
        ({"time": 0, "entry": 0, "event": 1}, ["--entry", "entry"], "not yet at risk"),
        ({"time": -3}, [], "cannot be negative"),
        ({"time": 1e13}, [], "over 1e12"),
        ({"event": 2}, [], "--positive"),
        ({}, ["--entry", "time"], "Give each its own column"),
        ({}, ["--by", "event"], "part of the outcome"),
        ({}, ["--by", "ward"], '"ward"'),
        ({}, ["--times", "-1,5"], "from 0 to 1e12"),
        ({}, ["--times", "nan"], "from 0 to 1e12"),
        ({}, ["--formula", "arm"], "--by COLUMN for groups"),
        ({}, ["--privacy", "basic"], "It has mpc"),
        ({"age": np.arange(300) % 30}, ["--by", "age"], "Give --by a column with fewer levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_explained(tmp_path, change, options, said):
    files = saved(tmp_path, *divided(trial().assign(**change), 3))
    assert said in " ".join(error_of("simulate", *files, *MODEL, *options).split())
