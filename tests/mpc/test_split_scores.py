"""What the scores of split columns give away: metrics of held-out rows, and bands of the rest."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from mpc.clear import run_program
from mpc.exact_fits import exact_fit
from mpc.studies import Run, synthetic
from unpooled.evaluation.predictions import joint_predictions
from unpooled.evidence import Validation
from unpooled.mpc.shares import Input
from unpooled.protocols import score_bands, secure_calibration
from unpooled.protocols.split_scores import Part
from unpooled.protocols.split_validation import SplitClassMetrics
from unpooled.tables.frames import from_frame


def split(frame, unlabelled=0, **options):
    """The first party has the column x0, and the second the rest with the label."""
    table = frame.assign(id=[f"{row:05}" for row in range(len(frame))])
    if unlabelled:
        table["y"] = table.y.where(table.index >= unlabelled)
    options |= {"vertical": True, "id": "id", "joint_scoring": bool(unlabelled)}
    return Run([table[["id", "x0"]], table.drop(columns="x0")], options)()


def scores_of(run, frame):
    return run.model.predictor.scores(from_frame(frame, "rows"), run.model.study, print)


def predictions_of(run):
    return pd.DataFrame(joint_predictions(list(run.results.values())))


def is_held(rows, share):
    return np.random.RandomState(0).permutation(rows) < round(share * rows)


def recovered(run, frame):
    """Count the scored rows whose x0 follows from the score less the holder's own part."""
    found = predictions_of(run)
    rows = frame.iloc[found.id.astype(int)]
    own, with_one = (scores_of(run, rows.assign(x0=cell))[:, 0] for cell in (0.0, 1.0))
    guesses = (found.score.to_numpy() - own) / (with_one - own)
    control = np.random.default_rng(0).permutation(rows.x0)
    return [int(np.sum(np.abs(guesses - cells) < 1e-4)) for cells in (rows.x0, control)]


@pytest.mark.parametrize("options", [{"unlabelled": 500}, {"holdout": 0.5}])
def test_with_the_check_off_a_score_gives_the_other_partys_cell(options):
    frame = synthetic("logistic", 1000, 3)
    assert recovered(split(frame, model="logistic", min_count=1, **options), frame)[0] == 500


def test_a_band_does_no_better_than_the_control_and_a_held_out_row_has_none():
    frame = synthetic("logistic", 1000, 3)
    run = split(frame, 500, model="logistic", holdout=0.3)
    found, control = recovered(run, frame)
    assert found <= control + 1
    assert predictions_of(run).id.astype(int).tolist() == list(range(500))
    assert run.results["p0"].scores is None
    run = split(frame, model="logistic", holdout=0.5)
    assert joint_predictions(list(run.results.values())) is None
    assert max(np.size(value) for _, value in run.shown) < 50


@pytest.mark.parametrize(("bands", "told"), [(2, 311), (10, 477)])
def test_a_band_still_tells_much_of_a_party_that_has_one_yes_or_no_column(bands, told):
    """No prediction can hide this, so the manual warns of it."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x0": 1.0 * (random.random(1000) < 0.5)})
    frame["x1"], frame["x2"] = random.normal(size=(2, 1000))
    frame["y"] = 1 * (random.logistic(size=1000) < frame.x0 + frame.x1 + frame.x2 / 2)
    run, rows = split(frame, 500, model="logistic", bands=bands), frame[:500]
    guesses = predictions_of(run).score > scores_of(run, rows.assign(x0=0.5))[:, 0]
    assert (guesses == rows.x0).sum() == pytest.approx(told, abs=10)


@pytest.mark.parametrize("size", [0.3, 3000])
def test_held_out_metrics_of_counts_are_scikit_learns(size):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 2)), columns=["x0", "x1"])
    frame["y"] = random.poisson(
        size * np.exp(0.4 * frame.x0 - 0.3 * frame.x1 + random.normal(0, 0.2, 400))
    )
    held = frame[is_held(400, 0.5)]
    for fewest, limit in ((1, 3e-4), (5, 0.03)):
        run = split(frame, model="poisson", holdout=0.5, min_count=fewest)
        means = np.exp(scores_of(run, held))
        expected = {
            "rmse": oracle.root_mean_squared_error(held.y, means),
            "deviance": oracle.mean_poisson_deviance(held.y, means),
            "r2": oracle.r2_score(held.y, means),
        }
        assert run.model.evidence.validation.metrics == pytest.approx(
            expected, rel=limit, abs=limit
        )


@pytest.mark.parametrize(
    ("model", "classes", "unit"),
    [("logistic", 2, 1), ("logistic", 3, 1), ("svm", 2, 1), ("elastic-net", 0, 1e9)],
)
def test_held_out_metrics_are_scikit_learns(model, classes, unit):
    frame = synthetic(model, 400, 3, classes or 2)
    frame = frame.round(0 if model == "svm" else 6).assign(y=lambda own: own.y * unit)
    held = frame[is_held(400, 0.5)]
    for fewest, limit in ((1, 2e-4), (5, 0.0251)):
        run = split(frame, model=model, holdout=0.5, min_count=fewest)
        scores, found = scores_of(run, held), run.model.evidence.validation
        if not classes:
            expected = {"rmse": oracle.root_mean_squared_error, "r2": oracle.r2_score}
            expected = {name: measure(held.y, scores) for name, measure in expected.items()}
        else:
            said = scores.argmax(axis=1) if classes > 2 else scores[:, 0] > 0
            expected = {"balanced_accuracy": oracle.balanced_accuracy_score(held.y, said)}
        if classes == 2:
            expected["auc"] = oracle.roc_auc_score(held.y, scores.round(9))
            expected["precision"] = oracle.precision_score(held.y, said)
        if model == "logistic":
            chances = run.model.family.link.inverse(scores)
            expected["log_loss"] = oracle.log_loss(held.y, chances)
        assert found.rows == 200
        shown = {name: found.metrics[name] for name in expected}
        assert shown == pytest.approx(expected, abs=limit, rel=limit)


@pytest.mark.parametrize(("engine", "extreme"), [("clear", 999.0), ("builtin", 1.0)])
def test_the_calibration_of_secret_scores(engine, extreme):
    random = np.random.default_rng(1)
    parts = random.normal(size=(2, 150, 1))
    labels = 1 * (random.logistic(size=150) < 0.7 * parts.sum(axis=0)[:, 0] + 0.4)
    parts[0, labels.argmin()] = extreme
    inputs = [Part(part, None).as_scores(None, {})[1] for part in parts]
    inputs[1]["classes"] = Input(np.eye(2)[labels], 0)
    program = SplitClassMetrics(min_count=1, losses=("log_loss", "brier"))
    found = run_program(engine, program, inputs, Validation).metrics
    rows = pd.DataFrame({"score": parts.sum(axis=0)[:, 0], "y": labels, "w": 1.0, "offset": 0.0})
    slope = exact_fit("logistic", rows, ["score"], rows.index).estimate["score"]
    assert found["calibration_slope"] == pytest.approx(slope, abs=5e-3)
    fitted = 1 / (1 + np.exp(-rows.score - found["calibration_intercept"]))
    assert fitted.mean() == pytest.approx(labels.mean(), abs=1e-3)


def test_machines_whose_last_bits_differ_agree_on_the_fitted_table(monkeypatch):
    table, tanh = secure_calibration.fitted_at_nodes(), np.tanh
    for error in (-4e-15, 4e-15):
        monkeypatch.setattr(np, "tanh", lambda x, error=error: tanh(x) + error)
        assert (secure_calibration.fitted_at_nodes() == table).all()


@pytest.mark.parametrize("model", ["logistic", "elastic-net"])
def test_a_holder_cannot_aim_the_metrics_at_one_held_out_row(model):
    frame, held = synthetic(model, 300, 2), np.flatnonzero(is_held(300, 0.3))
    if model == "logistic":  # it makes every other row's loss 0
        others = held[1:]
        frame.loc[others, "x1"] = 1e3 * np.sign(frame.x1.corr(frame.y)) * (2 * frame.y[others] - 1)
        frame.loc[held[0], "x1"] = -5 * np.sign(frame.x1.corr(frame.y)) * (2 * frame.y[held[0]] - 1)
    else:
        frame.loc[held[0], "y"] = 1e4
    found = split(frame, model=model, holdout=0.3).model.evidence.validation.metrics
    aimed = ("log_loss", "brier") if model == "logistic" else ("rmse", "r2")
    assert [found[name] for name in aimed] == [None, None]


@pytest.mark.parametrize(
    ("model", "classes"), [("logistic", 2), ("logistic", 3), ("elastic-net", 0), ("one-class", 0)]
)
def test_bands_keep_the_prediction_and_the_order(model, classes):
    frame, options = synthetic(model, 500, 3, classes or 2), {"model": model}
    if model == "one-class":
        frame += 3
        options |= {"label": "y", "kernel": "linear", "standardize": False}
    run = split(frame, 200, **options)
    found = predictions_of(run)
    scores = scores_of(run, frame if model == "one-class" else frame[:200])
    assert {"id", "band", "score", "prediction"} <= set(found)
    assert 8 <= found.band.nunique() <= found.band.max() <= 10
    assert (found.groupby("band")[["score", "prediction"]].nunique() == 1).all(axis=None)
    leads = scores[:, 0] if classes < 3 else np.diff(np.sort(scores))[:, -1]
    assert found.band[np.lexsort((leads, scores.argmax(axis=1)))].is_monotonic_increasing
    assert np.abs(found.score - leads).mean() < 0.35 * leads.std()
    if model != "elastic-net":
        exact = scores.argmax(axis=1) if classes > 2 else leads > 0
        assert (found.prediction.astype(float).clip(lower=0) == exact).all()


def test_bands_can_be_asked_for_with_the_check_off():
    run = split(synthetic("logistic", 300, 3), 100, model="logistic", min_count=1, bands=2)
    assert predictions_of(run).groupby("band").prediction.agg(set).tolist() == [{"0"}, {"1"}]


def test_a_class_that_no_band_predicts_is_named():
    frame = synthetic("logistic", 300, 3).assign(y=lambda own: 1 * (own.index % 12 == 0))
    run = split(frame, 50, model="logistic")
    assert any('No band predicts "1"' in text for text in run.warnings)


@pytest.mark.parametrize("seed", range(12))
def test_every_band_holds_enough_training_rows_and_no_edge_is_a_score(seed):
    random = np.random.default_rng(seed)
    rows, outputs = random.choice([10, 23, 60, 150]), random.choice([1, 1, 3, 5])
    parts = random.normal(size=(2, rows, outputs)) + random.normal(size=outputs)
    parts = [parts, np.exp(2 * parts), parts.round() + 0.1 * np.exp(np.arange(1, outputs + 1))]
    parts = parts[seed % 3] * 10.0 ** random.integers(-6, 12)
    engine, wanted = "builtin" if seed == 0 else "clear", int(random.choice([2, 10, 100]))
    program = score_bands.BandEdges(bands=wanted, min_count=5, signed=seed % 2 == 0)
    inputs = [score_bands.edge_work(program, Part(part, None))[1] for part in parts]
    bands = run_program(engine, program, inputs, score_bands.Bands)
    inputs = [
        score_bands.placing_work(Part(part, None), own)[1]
        for part, own in zip(parts, (bands, None), strict=True)
    ]
    places = run_program(engine, score_bands.BandOfEachRow(), inputs, np.ndarray).astype(int)
    assert np.bincount(places, minlength=len(bands.medians)).min() >= 5
    assert len(bands.medians) <= max(wanted, outputs)
    shown = [score for _, score in bands.edges + bands.medians]
    assert not np.isclose(parts.sum(axis=0).reshape(-1, 1), shown, 1e-7, 0).any()
