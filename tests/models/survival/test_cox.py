"""Late entry, the test of proportional hazards and the baseline, against the pooled rows."""

import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from lifelines import CoxPHFitter
from statsmodels.duration.hazard_regression import PHReg

import unpooled
from regression_oracles import assert_matches, fitted, pooled_cox, sites_of, with_party
from support import command, divided, error_of, result_of, saved
from survival_tables import OUTCOME, lung, periods, pooled_curve, trial
from unpooled.tables.frames import from_frame

MODEL = ["--model", "cox", "--time", "time", "--event", "event"]
GLOBAL = "proportional hazards"


def cox(sites, privacy="mpc", clear=True, **options):
    return fitted(sites, privacy, clear, model="cox", **OUTCOME, **options)


def hazard_tests(run):
    return {t.name: (t.statistic, t.df) for t in run.model.evidence.tests if GLOBAL in t.name}


def pooled_hazard_tests(frame, formula, strata=None):
    """The score tests of statsmodels' likelihood, on a row for each person at each event's time."""
    table = patsy.dmatrix(formula, frame, return_type="dataframe")
    terms, X = table.design_info.term_name_slices, table.to_numpy()[:, 1:]
    frame = frame.assign(place=range(len(frame)), entry=frame.get("entry", -1))
    pieces = []
    for _, rows in frame.groupby(strata or np.zeros(len(frame))):
        curve = pooled_curve(rows.assign(entry=rows.entry.clip(lower=0)), "entry")
        for time in np.unique(rows.time[rows.event == 1]):
            risk = rows[(rows.entry < time) & (rows.time >= time)]
            ended = risk.event * (risk.time == time)
            clock = 1 - curve.predict(time - 1e-6)
            pieces.append(risk.assign(event=ended, clock=clock, risk_set=len(pieces)))
    long, width = pd.concat(pieces), X.shape[1]
    options = {"status": long.event.to_numpy(), "strata": long.risk_set.to_numpy(), "ties": "efron"}
    times, plain = 2.0 - options["status"], X[long.place]
    weights = np.append(PHReg(times, plain, **options).fit().params, np.zeros(width))
    wider = PHReg(times, np.hstack([plain, plain * long.clock.to_numpy()[:, None]]), **options)
    score, information = wider.score(weights), -wider.hessian(weights)
    spans = {f"{GLOBAL}: {name}": span for name, span in terms.items() if name != "Intercept"}
    found = {}
    for name, span in {GLOBAL: slice(1, width + 1), **spans}.items():
        kept = np.r_[:width, width + span.start - 1 : width + span.stop - 1]
        statistic = score[kept] @ np.linalg.solve(information[np.ix_(kept, kept)], score[kept])
        found[name] = (pytest.approx(statistic, rel=0.005, abs=1e-4), len(kept) - width)
    return found


def assert_baseline(model, frame, formula, times, **options):
    """Each row's survival at each time is that of lifelines."""
    with warnings.catch_warnings(action="ignore"):
        pooled = CoxPHFitter().fit(frame, "time", "event", formula=formula, **options)
    expected = pooled.predict_survival_function(frame)
    scores = model.predictor.scores(from_frame(frame, "all"), model.study, print)
    risks = model.risks(scores)
    assert list(risks) == [f"risk_{time}" for time in times]
    for time, risk in zip(times, risks.values(), strict=True):
        np.testing.assert_allclose(1 - risk, expected.loc[:time].iloc[-1], atol=0.002)


def test_lungs_eighteen_sites_equal_r(data_dir):
    """R's survival 3.5: cox.zph, and survfit with ctype = 1 and conf.type = "log-log"."""
    frame = lung(data_dir).rename(columns={"wt.loss": "loss"}).dropna(subset="loss")
    run = cox(sites_of(frame, "inst"), clear=False, formula="age + sex + loss", times=[365, 730])
    expected = {"": 3.20704, ": age": 0.583984, ": sex": 2.68608, ": loss": 0.00693944}
    found = {name.removeprefix(GLOBAL): value for name, (value, _) in hazard_tests(run).items()}
    assert found == pytest.approx(expected, rel=0.002)
    points = [(p.at_risk, p.survival, p.low, p.high) for p in run.model.evidence.baseline.points]
    expected = [(64, 0.440555, 0.365481, 0.512952), (13, 0.127485, 0.074456, 0.195283)]
    np.testing.assert_allclose(points, expected, atol=0.002)
    assert_baseline(run.model, frame, "age + sex + loss", [365, 730])


@pytest.mark.parametrize("parties", [1, 2, 3])
def test_start_stop_rows(parties):
    frame, formula = periods(), "arm + dose + age"
    run = cox(
        divided(frame, parties), clear=parties < 3, formula=formula, entry="entry", times=[300]
    )
    assert_matches(run, pooled_cox(frame, formula, entry_col="entry"))
    assert hazard_tests(run) == pooled_hazard_tests(frame, formula)
    assert run.model.training.events == frame.event.sum() and not any(
        "--entry" in w for w in run.warnings
    )
    pooled = PHReg.from_formula(
        f"time ~ {formula}", frame, status="event", entry=frame.entry + 0.5, ties="efron"
    )
    pooled, (point,) = pooled.fit(), run.model.evidence.baseline.points
    hazards = np.exp(pooled.model.exog @ pooled.params)
    at_risk = [
        hazards[(frame.entry < t) & (frame.time >= t)].sum() for t in frame.time[frame.event == 1]
    ]
    baseline = (1 / np.array(at_risk))[frame.time[frame.event == 1] <= 300].sum()
    table = from_frame(frame, "all")
    (risks,) = run.model.risks(run.model.predictor.scores(table, run.model.study, print)).values()
    np.testing.assert_allclose(1 - risks, np.exp(-baseline * hazards), atol=0.002)
    assert point.low < point.survival < point.high


@pytest.mark.parametrize("privacy", ["mpc", "basic", "guarded"])
def test_entries_and_the_test_within_each_party(privacy):
    sites = divided(periods(), 3)
    run = cox(sites, privacy, formula="dose + age", entry="entry", strata=["party"])
    frame = with_party(sites)
    assert_matches(run, pooled_cox(frame, "dose + age", entry_col="entry", strata="party"))
    assert hazard_tests(run) == pooled_hazard_tests(frame, "dose + age", "party")


@pytest.mark.parametrize("options", [{"errors": "robust"}, {"cluster": "person"}], ids=str)
def test_robust_errors_join_a_rows_entry_with_its_exit(options):
    """R's coxph, with each row or each person as a cluster."""
    frame = periods(400)
    sites = sites_of(frame, frame.person % 3)
    run = cox(sites, formula="arm + dose + age", entry="entry", **options)
    by_row, by_person = (
        [0.17494, 0.16706, 0.062707, 0.0084642],
        [0.15625, 0.14447, 0.062935, 0.0074039],
    )
    errors = [own.standard_error for own in run.model.evidence.intervals]
    assert errors == pytest.approx(by_person if "cluster" in options else by_row, rel=0.005)
    assert run.model.training.clusters == (400 if "cluster" in options else None)


def test_cutting_follow_up_into_periods_changes_nothing_even_with_far_hazards():
    frame = trial().assign(
        marker=lambda f: -np.log(f.time) * 6 + np.random.default_rng(1).normal(size=300) * 2
    )
    half = frame.time / 2
    cut = pd.concat(
        [frame.assign(time=half, event=0, entry=0), frame.assign(entry=half)]
    ).sort_index()
    run = cox(divided(cut, 3), formula="marker + age", entry="entry")
    assert any(name == "hazard range" and value for name, value in run.shown)
    assert_matches(run, pooled_cox(frame, "marker + age"))


def test_a_hazard_ratio_that_fades_is_found_under_heavy_ties_and_in_strata():
    frame = trial(400, unit=50)
    frame = frame.assign(time=np.where(frame.arm == "a", 50 * np.ceil(frame.time**0.4), frame.time))
    frame = frame.assign(ward=frame.index % 2)
    run = cox(divided(frame, 3), formula="arm + age", strata=["ward"])
    assert hazard_tests(run) == pooled_hazard_tests(frame, "arm + age", "ward")
    assert next(t.p_value for t in run.model.evidence.tests if t.name == f"{GLOBAL}: arm") < 0.001


def test_a_rare_event_with_far_hazards():
    frame = trial(1500, rate=1 / 20_000).assign(age=lambda f: f.age.mask(f.index % 200 == 0, -400))
    frame.loc[frame.age < 0, "event"] = 0
    run = cox(divided(frame, 3), formula="age", times=[400])
    assert any(name == "hazard range" and value for name, value in run.shown)
    assert hazard_tests(run) == pooled_hazard_tests(frame, "age")
    assert_baseline(run.model, frame, "age", [400])


def test_whole_weights_count_rows_and_the_unit_of_others_does_not_matter():
    frame = trial(unit=0.001).assign(n=lambda f: 1 + f.index % 3)
    options = {"formula": "arm + age", "weights": "n", "times": [300]}
    counted = cox(divided(frame, 3), **options)
    assert_baseline(counted.model, frame, "arm + age", [300], weights_col="n")
    runs = [
        cox(divided(frame.assign(n=frame.n * unit), n), **options)
        for unit, n in [(0.3, 3), (70.7, 3), (9.1, 1)]
    ]
    worth = (frame.n * frame.event).sum() / (frame.n**2 * frame.event).sum()
    expected = pytest.approx(hazard_tests(counted)[GLOBAL][0] * worth, rel=0.005)
    assert [hazard_tests(run)[GLOBAL][0] for run in runs] == [expected] * 3
    lows = [run.model.evidence.baseline.points[0].low for run in runs]
    assert np.ptp(lows) < 0.002 and lows[0] < counted.model.evidence.baseline.points[0].low - 0.01


@pytest.mark.parametrize("codes", [(0, 1), (1, 0), (1, 2), (2, 1), ("no", "yes"), ("yes", "no")])
def test_a_term_that_sets_two_events_apart_is_not_tested(codes):
    """Its statistic would tell how late those two came."""
    frame = trial()
    is_rare = frame.index % 10 == 0
    frame.loc[is_rare, "event"] = 1 * np.isin(frame.index[is_rare], [10, 150])
    run = cox(divided(frame.assign(flag=np.where(is_rare, *codes)), 3), formula="flag + age")
    assert {name: df for name, (_, df) in hazard_tests(run).items()} == {
        GLOBAL: 1,
        f"{GLOBAL}: age": 1,
    }
    assert 'takes in "flag"' in " ".join(run.model.disclosure())


def test_the_baseline_is_left_out_where_its_step_has_few_events():
    run = cox(divided(trial(), 3), formula="age", times=[200, 201, 400, 5000], standardize=False)
    assert_baseline(run.model, trial(), "age", [200, 400])
    assert "left out at 201 and 5000" in " ".join(run.model.disclosure())


def test_the_command_and_the_estimator(tmp_path):
    frame, out = trial(), tmp_path / "model.json"
    files = saved(tmp_path, *divided(frame, 3))
    result = result_of("simulate", *files, *MODEL, "--formula", "arm", "--times", 365, "--out", out)
    assert [test["name"] for test in result["tests"]] == ["arm", GLOBAL, f"{GLOBAL}: arm"]
    assert (
        result_of("show", out)["curves"] == result["curves"] and result["curves"][0]["time"] == 365
    )
    assert "Baseline survival" in command("show", out, "--out", tmp_path / "main.csv").stdout
    assert "hazard_ratio" in pd.read_csv(tmp_path / "main.csv")
    alone = unpooled.CoxPH(formula="arm", **OUTCOME, times=[365]).fit(frame)
    np.testing.assert_allclose(
        unpooled.load(out).predict_risk(frame), alone.predict_risk(frame), atol=0.002
    )
    with pytest.raises(unpooled.InputError, match="times="):
        unpooled.CoxPH(formula="arm", **OUTCOME).fit(frame).predict_risk(frame)


def test_predict_gives_absolute_risks_and_score_refuses_late_entry(tmp_path):
    frame, out = trial().assign(entry=0), tmp_path / "model.json"
    files = saved(tmp_path, *divided(frame, 3))
    study = ["--formula", "arm + age", "--entry", "entry", "--times", 365]
    command("simulate", *files, *MODEL, *study, "--out", out)
    pooled = CoxPHFitter().fit(frame, "time", "event", formula="arm + age")
    expected = 1 - pooled.predict_survival_function(frame[:100]).loc[:365].iloc[-1]
    assert result_of("predict", out, files[0])["risk_365"] == pytest.approx(expected, abs=0.002)
    assert "no concordance" in error_of("score", out, files[0])


def test_people_with_several_rows_point_to_entry():
    assert any(
        "pass --entry" in text for text in cox(divided(periods(), 3), formula="dose").warnings
    )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--entry", "age"], "the entry is after the exit"),
        (["--entry", "entry", "--holdout", 0.2], "no concordance"),
        (["--times", 365, "--strata", "party"], "no --strata"),
        (["--times", 365, "--strata", "party", "--privacy", "basic"], "no --strata"),
        (["--times", 365, "--offset", "dose"], "--offset"),
    ],
    ids=str,
)
def test_what_cannot_be_served_is_explained(tmp_path, options, said):
    files = saved(tmp_path, *divided(periods(), 3))
    assert said in " ".join(
        error_of("simulate", *files, *MODEL, "--formula", "arm", *options).split()
    )
