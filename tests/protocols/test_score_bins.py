"""The coarse histogram of held-out scores keeps the AUC, and has no thin bins."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import support
from audit_cases import census
from support import GUARDED, blocks, clinic, divided, estimator, problem, result_of, saved, tables
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation


def auc_error(X, y, sizes, seed, share=0.2):
    parties = np.repeat(range(len(sizes)), sizes)
    fitted = estimator("logistic", privacy="guarded", holdout=share, random_state=seed)
    fitted.fit(X, y, parties=parties)
    out = np.concatenate(
        [np.random.RandomState(seed).permutation(n) < round(share * n) for n in sizes]
    )
    return fitted.validation_["auc"] - roc_auc_score(y[out], fitted.decision_function(X[out]))


def terms(frames, tag, **options):
    study = make_study({"label": "y", "holdout": 0.2, "privacy": "guarded", **options})
    simulation = Simulation(tables(frames), study, keeps=True)
    simulation.run()
    records = (link.records.items() for link in simulation.network.links.values())
    found = [one.value for own in records for (_, name), one in own if name == f"holdout-{tag}"]
    assert len(found) == len(frames)
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [[400] * 3, [150] * 8, [5000, 200]])
def test_the_auc_of_measurements_is_scikit_learns(sizes, seed):
    X, y = problem("logistic", rows=sum(sizes), seed=seed)
    assert abs(auc_error(X, y, sizes, seed)) < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_the_auc_of_a_categorical_table_is_scikit_learns(seed):
    frame = census(2000, seed)
    assert abs(auc_error(frame.drop(columns="y"), frame.y, [1000, 1000], seed)) < 0.005


def test_hearts_auc_is_scikit_learns(data_dir):
    assert abs(auc_error(*support.heart(data_dir), [303, 294, 123, 200], 0)) < 0.005


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("parties", [2, 3])
def test_no_party_counts_under_five_rows_of_a_categorical_table_in_a_bin(parties, seed):
    frames = divided(census(900, seed), parties)
    for fine in terms(frames, "scores", model="logistic"):
        assert fine.sum() == 180 / parties
        assert fine[fine > 0].min() >= 5
    for wide in terms(frames, "binned", model="logistic"):
        assert not set(wide.reshape(2, -1).sum(axis=0)) & {1, 2, 3, 4}


def test_a_regressions_bins_are_rounded_but_still_show_the_fit():
    X, y = problem("elastic-net", rows=3000)
    coarse, exact = (
        estimator("elastic-net", privacy=privacy, holdout=0.5)
        .fit(X, y, parties=blocks(3000, 2))
        ._model.evidence.validation.bins
        for privacy in ("guarded", "basic")
    )
    for part in ("fitted", "residual", "spread"):
        ours, theirs = (np.average(getattr(b, part), weights=b.rows) for b in (coarse, exact))
        assert ours == pytest.approx(theirs, abs=0.03)
    frame = census(600).assign(y=lambda f: f.index % 7 + (f.y == "yes") * 3)
    for term in terms(divided(frame, 2), "binned", model="elastic-net"):
        assert not (term * 2**16 % 1).any()


def test_a_rough_auc_is_called_rough(tmp_path):
    study = [
        *saved(tmp_path, *divided(census(400), 2)),
        "--label",
        "y",
        "--model",
        "logistic",
        *GUARDED,
    ]
    for share, rough in [(0.1, True), (0.3, False)]:
        warnings = result_of("simulate", *study, "--holdout", share)["warnings"]
        assert any("joint AUC is rough" in text for text in warnings) == rough


@pytest.mark.parametrize("privacy", ["basic", "guarded"])
@pytest.mark.parametrize("extreme", [False, True])
def test_bins_give_no_calibration_beside_an_extreme_wrong_score(tmp_path, privacy, extreme):
    frames = divided(clinic(3000)[["bmi", "y"]], 3)
    study = ["--label", "y", "--model", "logistic", "--holdout", 0.3, "--privacy", privacy]
    if extreme:
        held = frames[0][np.random.RandomState(0).permutation(1000) < 300]
        frames[0].loc[held.index[held.y == "well"][0], "bmi"] = 999
    result = result_of("simulate", *saved(tmp_path, *frames), *study)
    assert (result["holdout"]["calibration_slope"] is None) == extreme
    assert any("extreme score" in text for text in result["warnings"]) == extreme
