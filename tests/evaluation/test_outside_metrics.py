"""Metrics and left-out parties under the disclosure check, from each party's point of view."""

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from scipy.special import expit
from sklearn import metrics as oracle

from mpc.clear import ClearEngine, run_clear, run_program
from mpc.studies import study
from unpooled.evidence import Validation
from unpooled.mpc.shares import Input
from unpooled.protocols.isolation import Isolation
from unpooled.protocols.secure_concordance import Concordance, concordance_inputs
from unpooled.protocols.secure_validation import metrics_inputs, metrics_program
from unpooled.runs import leave_party_out
from unpooled.stats.links import IDENTITY, LOGIT
from unpooled.stats.tallies import Scored

K = 5
LAYOUTS = {"two": (60, 45), "dominant": (300, 7, 9), "tiny": (80, 3), "padded": (400, 14)}
EVERY_LAYOUT = pytest.mark.parametrize("layout", LAYOUTS)


def outsides(parts):
    return [np.concatenate(parts[:k] + parts[k + 1 :]) for k in range(len(parts))]


def measured(scores, truths, classes, fewest=K, engine="clear"):
    link = LOGIT if classes else IDENTITY
    parties = zip(scores, truths, strict=True)
    inputs = [metrics_inputs(Scored(s[np.newaxis], y), classes, link) for s, y in parties]
    return run_program(engine, metrics_program(fewest, classes, link, True), inputs, Validation)


@EVERY_LAYOUT
@pytest.mark.parametrize("seed", range(4))
def test_no_metric_of_classes_rests_on_few_outside_rows(layout, seed):
    random = np.random.default_rng(seed)
    scores = [random.normal(-seed / 2, 2, size).round(seed % 2 * 6) for size in LAYOUTS[layout]]
    labels = [1.0 * (random.logistic(size=len(own)) < own) for own in scores]
    if layout == "padded":  # its own rows add nothing to any loss
        scores[0] = 60 * labels[0] - 30
    found, y, score = measured(scores, labels, 2), np.concatenate(labels), np.concatenate(scores)
    shown = {name: value for name, value in found.metrics.items() if value is not None}
    if min(min(others.sum(), (1 - others).sum()) for others in outsides(labels)) < K:
        assert (shown, found.bins) == ({}, None)
        assert found.rows == (80 if layout == "tiny" else len(y))
        return
    expected = {
        "accuracy": (oracle.accuracy_score(y, score > 0), len(y)),
        "log_loss": (oracle.log_loss(y, expit(score)), len(y)),
        "recall": (oracle.recall_score(y, score > 0), y.sum()),
        "auc": (oracle.roc_auc_score(y, score), 4 * min(y.sum(), (1 - y).sum())),
    }
    predicted = [np.bincount(others > 0, minlength=2).min() for others in outsides(scores)]
    assert ("recall" in shown) == (min(predicted) >= K)
    assert {"accuracy", "auc"} <= shown.keys()
    for name in expected.keys() & shown.keys():
        value, rows = expected[name]
        step = min(s * 10.0**-e for s in (1, 2, 5) for e in range(5) if s * rows >= 1.25 * 10**e)
        assert abs(shown[name] - value) <= step / 2 + 1e-7, name
        assert shown[name] / step == pytest.approx(round(shown[name] / step)), name
    if found.bins:  # rows with one score are shared between the groups that it straddles
        ends = np.cumsum([0, *found.bins.rows])
        for others in outsides(scores):
            first, last = (np.sort(score).searchsorted(others, side) for side in ("left", "right"))
            below = ((ends[:, np.newaxis] - first) / (last - first)).clip(0, 1).sum(axis=1)
            assert np.diff(below).min() >= K - 0.01


def test_calibration_groups_are_merged_until_each_has_enough_outside_rows():
    random = np.random.default_rng(0)
    scores = [np.linspace(-3, 3, 300), np.linspace(-3, 3, 30) + 1e-3]
    labels = [1.0 * (random.logistic(size=len(own)) < own) for own in scores]
    assert len(measured(scores, labels, 2, fewest=1).bins.rows) == 10
    assert measured(scores, labels, 2, engine="builtin").bins.rows == (66,) * 5


def test_a_figure_between_two_steps_is_rounded_alike_in_every_run():
    labels, scores = 1.0 * (np.arange(60) % 4 > 0), np.linspace(0.1, 2, 60)
    inputs = [metrics_inputs(Scored(scores[np.newaxis], labels), 2, LOGIT)]
    program = metrics_program(K, 2, LOGIT, True)
    first, *others = (run_clear(program, inputs, ClearEngine(seed=seed)) for seed in range(6))
    assert others == [first] * 5
    assert first.bins.positives == (16, 16, 16)


def test_one_outside_rows_loss_is_hidden_among_a_padded_partys():
    labels = [np.arange(size) % 2.0 for size in (200, 20)]
    scores = [16 * own - 8 for own in labels]
    scores[0], scores[1][0] = scores[0] / 20, 3.21
    own = np.logaddexp(0, scores[0] * (1 - 2 * labels[0])).sum()
    exact = measured(scores, labels, 2, fewest=1).metrics["log_loss"]
    assert 220 * exact - own == pytest.approx(np.logaddexp(0, 3.21), abs=0.02)
    found = measured(scores, labels, 2).metrics
    assert (found["log_loss"], found["brier"], found["accuracy"]) == (None, None, 1.0)


@EVERY_LAYOUT
@pytest.mark.parametrize("seed", range(6))
def test_no_squared_error_rests_on_few_outside_rows_or_on_one(layout, seed):
    random, unit = np.random.default_rng(seed), 10.0 ** (4 * seed - 8)
    errors = [unit * random.normal(size=size) for size in LAYOUTS[layout]]
    labels = [own + unit * random.normal(size=len(own)) for own in errors]
    errors[0] *= layout != "padded"
    errors[1][0] += 100 * unit * (seed % 3 == 0)
    scores = [y - error for y, error in zip(labels, errors, strict=True)]
    found = measured(scores, labels, 0, engine="clear" if seed > 1 else "builtin").metrics
    y, score, squares = np.concatenate(labels), np.concatenate(scores), [e**2 for e in errors]
    if layout == "tiny" or seed % 3 == 0:
        assert found == {"rmse": None, "r2": None}
        return
    # The step of the sum is at least the mean square of the largest party's outside rows.
    total, rows_worth = np.concatenate(squares).sum(), outsides(squares)[0].mean()
    step = 2.0 ** np.floor(np.log2(rows_worth / (2 * len(y) * found["rmse"])))
    assert found["rmse"] % step == 0
    assert len(y) * found["rmse"] ** 2 == pytest.approx(total, abs=rows_worth + total / len(y))
    assert 1 - found["r2"] == pytest.approx(1 - oracle.r2_score(y, score), rel=0.1)


def test_r2_tells_a_padded_party_no_more_than_the_rmse():
    own, errors = 100 * np.random.default_rng(0).normal(size=5000), np.arange(-5.0, 6)
    seen = {
        tuple(measured([own, 0 * errors], [own, errors * scale], 0).metrics.values())
        for scale in np.linspace(1, 1.01, 8)
    }
    assert len(seen) <= 3


@pytest.mark.parametrize("events", [0, 1, 4, 5])
def test_a_number_that_few_outside_rows_differ_in_has_no_metrics(events):
    labels = [np.arange(100.0) % 3, 1.0 * (np.arange(50) < events)]
    found = measured([0 * own + 0.5 for own in labels], labels, 0).metrics
    assert (found["rmse"] is None, found["r2"] is None) == (events < K, events < K)


@pytest.mark.parametrize("events", [0, 4, 5, 30])
def test_the_concordance_needs_outside_events(events):
    random = np.random.default_rng(events)
    risks = random.normal(size=200)
    times = random.exponential(np.exp(-risks))
    rows = np.array([risks, times, np.arange(200) < 150 + events])
    inputs = [concordance_inputs(*np.ascontiguousarray(own)) for own in np.split(rows, [150], 1)]
    found = run_clear(Concordance(min_count=K), inputs).metrics["concordance"]
    expected = pytest.approx(concordance_index(times, -risks, rows[2]), abs=0.005)
    assert found == (None if events < K else expected)


def sites_of(*sizes):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=sum(sizes))})
    frame["y"] = 10 + frame.x + random.normal(size=len(frame))
    return [frame.iloc[rows] for rows in np.split(np.arange(len(frame)), np.cumsum(sizes)[:-1])]


def leaving_out(sites, monkeypatch, **options):
    """Return the run, and each model without a party as the first party was sent it."""
    refit, models = leave_party_out._refit, []

    async def noted(party, table):
        predictor = await refit(party, table)
        models.extend([predictor] * (party.name == "p0"))
        return predictor

    monkeypatch.setattr(leave_party_out, "_refit", noted)
    return study(None, sites, model="linear", leave_party_out=True, **options), models


def test_a_site_of_one_row_is_given_away_only_with_the_check_off(monkeypatch):
    sites = sites_of(100, 200, 1)
    _, (_, without_second) = leaving_out(sites, monkeypatch, min_count=1)
    # At the fit, the lone row's terms of the normal equations cancel the first party's own.
    ((slope,),), (intercept,) = without_second.coefficients()
    residuals = sites[0].y - intercept - slope * sites[0].x
    x = (residuals * sites[0].x).sum() / residuals.sum()
    row = [x, intercept + slope * x - residuals.sum()]
    np.testing.assert_allclose(row, sites[2].iloc[0], atol=1e-3)
    monkeypatch.undo()
    run, models = leaving_out(sites, monkeypatch)
    assert (models, run.model.evidence.by_party) == ([], {})
    assert any("must not differ by under 10 rows" in text for text in run.warnings)


@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_a_partys_metrics_are_the_exact_ones_rounded(model):
    sites = [site.assign(y=site.y.round() - 5) for site in sites_of(60, 60, 60, 1)]
    options = {"model": model, "leave_party_out": True, "where": "party != 'p3'"}
    found, exact = (study(None, sites, min_count=k, **options).model.evidence for k in (K, 1))
    assert list(found.by_party) == ["p0", "p1", "p2"]
    for name, own in found.by_party.items():
        assert own.metrics == pytest.approx(exact.by_party[name].metrics, abs=0.04)


def test_a_regression_is_not_refitted_without_a_party_that_holds_one_row_of_a_level():
    sites = [site.assign(g=["a", "b"] * 20) for site in sites_of(40, 40, 40, 40)]
    sites[1] = sites[1].assign(g=["a"] * 39 + ["b"])
    found = study(None, sites, model="linear", leave_party_out=True).model.evidence.by_party
    assert list(found) == ["p0"]
    assert found["p0"].rows == 40
    assert found["p0"].metrics["rmse"] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("seed", range(40))
def test_no_model_or_difference_of_models_isolates_few_rows(seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([0, 1, 6, 12, 19, 20, 100, 100], random.integers(2, 7))
    sizes[random.permutation(len(sizes))[:2]] = 50
    program = Isolation(candidates=tuple(np.flatnonzero(sizes >= 20).tolist()), min_count=K)
    chosen = run_clear(program, [{"counts": Input(np.array([size]), 0)} for size in 1.0 * sizes])
    if not ((sizes > 0) & (sizes < 10)).any():
        assert chosen == list(program.candidates)
    parties, groups = np.eye(len(sizes)), (np.indices([2] * len(sizes)).reshape(len(sizes), -1).T)
    for viewer in parties if chosen else ():
        known = np.array([viewer, np.ones(len(sizes)), *(1 - parties[chosen])])
        follows = np.isclose(groups @ np.linalg.pinv(known) @ known, groups).all(axis=1)
        rows = groups[follows] @ (sizes * (1 - viewer))
        assert not ((rows > 0) & (rows < 2 * K)).any()
