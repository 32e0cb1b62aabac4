import numpy as np
import pytest
from scipy import sparse

from support import (
    EVERY_WAY,
    GUARDED,
    clinic,
    divided,
    error_of,
    estimator,
    result_of,
    saved,
    tables,
)
from unpooled import PrivacyError
from unpooled.arrays.storage import MEMORY
from unpooled.models.penalised import summed_gradients as summed
from unpooled.models.registry import make_study
from unpooled.privacy import masks
from unpooled.privacy.guard.duplicates import DuplicateGroups
from unpooled.privacy.guard.gate import Guard
from unpooled.privacy.guard.leverage import hat_leverage, used_columns
from unpooled.privacy.guard.span import Span
from unpooled.privacy.releases import WeightedSum
from unpooled.runs.simulation import Simulation


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(5))
def test_leverage_is_the_hat_matrixs_diagonal(form, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(40, 6)) * (random.random((40, 6)) < 0.5) * [1, 100, 0.01, 1, 0, 1]
    X = np.column_stack([X, X[:, 0] - X[:, 3], np.ones(40)])
    hat = np.diag(X @ np.linalg.pinv(X))
    np.testing.assert_allclose(hat_leverage(form(X), used_columns(form(X))), hat, atol=1e-8)
    span = Span(np.ones(40, bool), MEMORY)
    for column in X.T:
        span.add(column)
    np.testing.assert_allclose(span.leverage(), hat, atol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_twins_are_rows_with_equal_features(form):
    X = np.random.default_rng(0).integers(-1, 2, (500, 5)) * 0.5
    _, groups = np.unique(X, axis=0, return_inverse=True)
    found = DuplicateGroups.of(form(X)).group
    assert ((found == found[:, None]) == (groups == groups[:, None])).all()


def guard_over(X):
    guard = Guard("bern")
    assert guard.screen(X, None).all()
    return lambda *weights: guard.admit(WeightedSum(None, row_weights=np.array(weights, float)))


def test_a_difference_that_isolates_a_row_is_refused():
    random = np.random.default_rng(0)
    admit, first = guard_over(random.normal(size=(100, 3))), random.integers(2, size=100)
    assert admit(first)
    assert admit(2 * first + 1)
    assert not admit(first + 1e-9 * (np.arange(100) == 7))


def test_a_row_is_not_hidden_by_its_own_duplicate():
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[1], X[3:7] = X[0], X[2]
    assert not guard_over(X)(np.arange(100) < 2)
    assert guard_over(X)(np.isin(np.arange(100), range(2, 7)))


def test_withheld_rows_are_named_and_leave_no_trace(tmp_path):
    frame = clinic()
    frame.loc[3, "ward"], frame.loc[5, "y"] = "attic", "a-stray-label"
    frame["scan"] = np.where((frame.index == 9) | (frame.index >= 120), frame.age % 7, np.nan)
    study = ["--label", "y", "--model", "logistic", *GUARDED]
    result = result_of("simulate", *saved(tmp_path, *divided(frame, 2)), *study)
    assert any("withholds 2 rows" in w and "line 5 and line 7" in w for w in result["warnings"])
    frame.loc[9, "scan"] = np.nan
    rest = frame.drop([3, 5])
    without = result_of("simulate", *saved(tmp_path, rest[:118], rest[118:]), *study)
    assert (result["rows"], result["classes"]) == (238, ["ill", "well"])
    assert result["objective"] == pytest.approx(without["objective"], rel=1e-12)


def test_a_tiny_or_wide_party_is_refused_with_choices(tmp_path):
    files = saved(tmp_path, clinic(), clinic(6, 1))
    message = error_of("simulate", *files, "--label", "y", "--privacy", "guarded", code=4)
    assert "b is too small or too wide" in message
    assert "--privacy dp" in message
    wide = sparse.random_array((40, 9000), density=0.2, rng=0)
    with pytest.raises(PrivacyError, match="too wide"):
        estimator("svm", privacy="guarded").fit(
            wide, np.arange(40) % 2, parties=np.arange(40) // 20
        )


@pytest.mark.parametrize("solver", ["lbfgs", "pegasos"])
def test_when_the_guard_ends_training_the_user_gets_a_model_a_bound_and_advice(tmp_path, solver):
    study = [*saved(tmp_path, *divided(clinic(120), 2)), "--label", "y", "--alpha", 0.01]
    result = result_of("simulate", *study, "--solver", solver, "--privacy", "guarded")
    best = result_of("simulate", *study, "--privacy", "basic", "--tol", 1e-8)["objective"]
    assert (result["privacy"], result["stopped"]) == ("guarded", "guard")
    assert 0 <= result["objective"] / best - 1 <= result["gap_bound"]
    assert any("What would work: --privacy mpc" in text for text in result["warnings"])


def test_no_model_is_made_if_the_first_round_is_refused(tmp_path):
    a, b = divided(clinic().sort_values("y"), 2)
    files = saved(tmp_path, a[a.y == "ill"].assign(age=lambda f: f.age + 500), b)
    assert "very first update" in error_of(
        "simulate",
        *files,
        "--label",
        "y",
        "--model",
        "perceptron",
        "--no-standardize",
        *GUARDED,
        code=4,
    )


def messages_sent(frames, study, monkeypatch, script):
    """Run with each gate's outputs fixed by `script`, which the first run fills in."""
    secrets = iter(bytes([k + 1]) * 32 for k in range(len(frames)))
    monkeypatch.setattr(masks, "new_secret", lambda: next(secrets))
    simulation = Simulation(tables(frames), study, keeps=True)
    for name, party in simulation.parties.items():
        gate = party.gate
        for step in ("prepare", "admit"):
            real, known = getattr(gate, step), script.setdefault((name, step), [])

            def scripted(release, real=real, known=known, earlier=iter(list(known))):  # noqa: B008
                known.append(real(release))
                return next(earlier, known[-1])

            monkeypatch.setattr(gate, step, scripted)
    simulation.run()
    return {name: link.inbox for name, link in simulation.network.links.items()}


def depends_on_rows_past_the_gate(options, monkeypatch):
    """If all that is sent passes the gates, other rows behind the same gates change no byte."""
    rows, script = 4500 if options.get("privacy") == "dp" else 300, {}
    study = make_study({"label": "y", "max_rounds": 4, "privacy": "guarded", **options})
    first = messages_sent(divided(clinic(rows, seed=1), 3), study, monkeypatch, script)
    return first != messages_sent(divided(clinic(rows, seed=2), 3), study, monkeypatch, script)


@pytest.mark.parametrize(
    "options",
    [
        *[
            {"model": m, "solver": s, "label": "pulse" if m in ("svr", "elastic-net") else "y"}
            for m, s in EVERY_WAY
        ],
        {"model": "perceptron", "average": True},
        {"class_weight": "balanced", "levels": {"ward": ["east"]}},
        {"privacy": "dp", "dp_epsilon": 5.0},
        {"privacy": "dp", "dp_epsilon": 5.0, "holdout": 0.2, "cv": 2},
        {"model": "logistic", "holdout": 0.2, "intervals": True, "positive": ["well"]},
        {"model": "elastic-net", "label": "pulse", "holdout": 0.2, "cv": 2},
    ],
    ids=str,
)
def test_all_that_is_computed_from_rows_passes_the_gate(options, monkeypatch):
    assert not depends_on_rows_past_the_gate(options, monkeypatch)


def test_that_test_catches_a_protocol_that_goes_round_the_gate(monkeypatch):
    honest = summed.gather

    async def leaky(scope, tag, compute, about):
        scope.send(scope.party.others, "aside", compute().value[0], "")
        return await honest(scope, tag, compute, about)

    monkeypatch.setattr(summed, "gather", leaky)
    assert depends_on_rows_past_the_gate({}, monkeypatch)
