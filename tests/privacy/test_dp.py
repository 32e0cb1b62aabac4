import math

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.datasets import dump_svmlight_file

import oracles
import unpooled
from oracles import exact_epsilon
from support import (
    DECLARED,
    DP,
    blocks,
    clinic,
    divided,
    error_of,
    estimator,
    problem,
    result_of,
    saved,
    slow,
    tables,
)
from unpooled.models.penalised.momentum import Momentum
from unpooled.models.registry import make_study
from unpooled.privacy.dp.clipping import BOUND, ClippedRows
from unpooled.privacy.dp.gate import NoiseGate
from unpooled.privacy.releases import (
    ColumnNames,
    ColumnTotals,
    Cost,
    LevelNames,
    WeightedSum,
)
from unpooled.runs.simulation import Simulation


@pytest.mark.parametrize("declared", [[], DECLARED])
def test_an_independent_accountant_agrees(tmp_path, declared):
    out, files = tmp_path / "model.json", saved(tmp_path, *divided(clinic(6000), 2))
    spent = result_of("simulate", *files, *DP, *declared, "--out", out)["dp"]
    assert (spent["epsilon"], spent["delta"]) == (1, 1e-5)
    assert result_of("show", out)["dp"] == spent
    paid = ["levels", "bounds"] * (not declared) + ["means and spreads", "gradients"]
    assert [m["purpose"] for m in spent["mechanisms"]] == paid
    assert 0.85 < exact_epsilon(spent["mechanisms"], 1e-5) <= 1


@pytest.mark.parametrize(
    ("epsilon", "delta"),
    [(0.001, 1e-15), (0.001, 0.01), (0.9, 0.01), (1, 0.01), (100, 1e-15), (100, 0.01)],
)
def test_every_budget_that_is_accepted_is_kept(epsilon, delta):
    sigma = NoiseGate(epsilon, delta).sigma(Cost("all", 1.0, 1.0))
    mu = 1 / sigma
    lost = stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(
        epsilon + stats.norm.logcdf(-mu / 2 - epsilon / mu)
    )
    assert lost <= delta


def discrete_gaussian_tail(sigma, least):
    """The chance of noise of `least` or more, added up term by term."""
    values = np.arange(-math.ceil(15 * sigma) - 20, math.ceil(15 * sigma) + 21)
    masses = np.exp(-0.5 * (values / sigma) ** 2)
    return masses[values >= least].sum() / masses.sum()


def names(counts, columns):
    return LevelNames(counts, cost=Cost("levels", math.sqrt(columns), 0.08))


@pytest.mark.parametrize("delta", [1e-15, 1e-9, 1e-5, 0.01])
@pytest.mark.parametrize("epsilon", [0.01, 1, 8, 30, 100])
def test_a_text_of_one_row_is_named_within_half_of_delta(epsilon, delta):
    for columns in (1, 2, 15, 300):
        gate = NoiseGate(epsilon, delta)
        gate.prepare(names({}, columns))
        (used,) = gate.spending().mechanisms
        assert used.texts_per_row == columns
        assert columns * discrete_gaussian_tail(used.sigma, used.threshold - 1) <= delta / 2
        assert columns * discrete_gaussian_tail(used.sigma, used.threshold - 4) > delta / 2


def test_a_text_is_named_when_its_noisy_count_reaches_the_recorded_threshold():
    gate = NoiseGate(30, 1e-5)
    gate.prepare(names({}, 1))
    (used,) = gate.spending().mechanisms
    named = gate.prepare(names(dict.fromkeys(map(str, range(4000)), used.threshold), 1)).value
    assert min(named.values()) == used.threshold
    assert len(named) / 4000 == pytest.approx(discrete_gaussian_tail(used.sigma, 0), abs=0.04)


@pytest.mark.parametrize("delta", [1e-15, pytest.param(0.01, marks=slow)])
@pytest.mark.parametrize("epsilon", [0.001, 100])
def test_the_extreme_budgets_give_a_model_or_say_what_to_declare(tmp_path, epsilon, delta):
    files = saved(tmp_path, *divided(clinic(600), 2))
    study = ["simulate", *files, *DP[:4], "--dp-epsilon", epsilon, "--dp-delta", delta]
    if epsilon < 1:
        assert "Declare it with --levels" in error_of(*study, code=4)
    spent = result_of(*study, *(DECLARED if epsilon < 1 else []), "--holdout", 0.2)["dp"]
    assert (spent["epsilon"], spent["delta"]) == (epsilon, delta)


def test_one_row_moves_no_release_further_than_is_accounted_for():
    study = make_study({"label": "y", "privacy": "dp", "dp_epsilon": 5.0, "max_rounds": 5})
    frame = clinic(4001)
    frame.loc[4000, ["age", "bmi", "ward", "pulse"]] = 10**9, -1e9, "attic", np.nan
    seen, script = [], []
    for rows in (4000, 4001):
        simulation = Simulation(tables([frame[:rows]]), study)
        gate, exact, earlier = simulation.parties["a"].gate, [], iter(list(script))

        def prepare(release, real=gate.prepare, exact=exact, earlier=earlier):
            exact.append(release)
            script.append(real(release))
            return next(earlier, script[-1])

        gate.prepare = prepare
        simulation.run()
        seen.append(exact)
    assert len(seen[0]) == 9
    for without, within in zip(*seen, strict=True):
        if isinstance(without, ColumnNames):
            assert without.value == within.value
        elif isinstance(without, LevelNames):
            assert (
                math.hypot(*(n - without.value.get(k, 0) for k, n in within.value.items()))
                <= within.cost.sensitivity
            )
        else:
            assert np.linalg.norm(within.value - without.value) <= within.cost.sensitivity


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_clipping_bounds_each_row_and_spares_short_ones(form):
    random = np.random.default_rng(0)
    X, weights = (
        random.normal(size=(50, 4)) * 10.0 ** random.integers(-2, 9, (50, 1)),
        random.normal(size=(3, 50)),
    )
    clipped = ClippedRows(form(X), 1.0)
    for row in range(50):
        term = clipped.sum(weights * (np.arange(50) == row), 5.0)
        true = np.outer(weights[:, row], [*X[row], 1])
        assert np.linalg.norm(term) <= BOUND
        np.testing.assert_allclose(
            term * 5 / BOUND, true / max(1, np.linalg.norm(true) / 5), atol=3e-3
        )


def test_clipping_holds_for_any_weights_and_any_row():
    clipped = ClippedRows(np.array([[1.0, 2.0], [1e300, 0.0], [0.0, 0.0]]), 1.0)
    for weight in (np.inf, -np.inf, np.nan, 1.7e308):
        assert np.linalg.norm(clipped.sum(np.full((2, 3), weight), 1.0)) <= 3 * BOUND


@pytest.mark.parametrize("model", ["logistic", "svm", "elastic-net"])
def test_a_peer_cannot_raise_the_sensitivity_by_the_weights_it_proposes(monkeypatch, model):
    random, observe = np.random.default_rng(0), Momentum.observe
    wild = [0.0, 1.0, -40.0, 1e9, -1e300, 1.7e308]

    def propose_wildly(self, weights, gradient):
        observe(self, np.zeros_like(weights), np.zeros_like(weights))
        self.proposal = random.choice(wild[: random.integers(2, 7)], weights.shape)

    def prepare(self, release, real=NoiseGate.prepare):
        if isinstance(release, WeightedSum):
            assert np.array_equal(release.value, np.rint(release.value))
            lengths.append(np.linalg.norm(release.value) / release.cost.sensitivity)
        return real(self, release)

    monkeypatch.setattr(Momentum, "observe", propose_wildly)
    monkeypatch.setattr(NoiseGate, "prepare", prepare)
    lengths, options = [], {"bounds": {"x0": (-1, 1e6), "x1": (0, 1), "label": (0, 2)}}
    if model != "elastic-net":
        del options["bounds"]["label"]
        options |= {"levels": {"label": [0, 1, 2]}, "class_weight": {0: 9}}
    private = estimator(model, privacy="dp", dp_epsilon=100, **options)
    private.fit([[1e6, 0], [0, 1], [3, 0]], [0, 1, 2], parties=[0, 1, 2])  # a row at each party
    assert len(lengths) == 180
    assert 0.4 < max(lengths) <= 1


def test_the_noise_has_the_stated_size_and_the_gate_keeps_its_budget():
    gate, cost = NoiseGate(1, 1e-5), Cost("test", 10.0, 1.0)
    release = gate.prepare(ColumnTotals(np.zeros(5000), cost=cost))
    assert release.value.std() == pytest.approx(gate.sigma(cost), rel=0.06)
    assert gate.admit(release)
    with pytest.raises(unpooled.PrivacyError, match="budget is spent"):
        gate.admit(release)
    with pytest.raises(unpooled.PrivacyError, match="no place in the privacy budget"):
        gate.prepare(ColumnTotals(np.zeros(3)))


def test_one_seed_draws_different_noise_and_stopping_does_not_peek(tmp_path):
    files = saved(tmp_path, *divided(clinic(2000), 2))
    weights = []
    for _ in range(2):
        result = result_of(
            "simulate",
            *files,
            *DP,
            *DECLARED,
            "--seed",
            1,
            "--tol",
            0.5,
            "--out",
            tmp_path / "m.json",
        )
        assert (result["rounds"], result["objective"], result["gap_bound"]) == (60, None, None)
        weights.append(unpooled.load(tmp_path / "m.json").coef_)
    assert (weights[0] != weights[1]).all()


@pytest.mark.parametrize(
    ("model", "classes"),
    [("svm", 2), ("svm", 3), ("logistic", 2), ("logistic", 3), ("svr", 0), ("elastic-net", 0)],
)
def test_every_model_learns_under_noise(model, classes):
    X, y = problem(model, rows=12_000, classes=classes)
    X = oracles.standardised(X) * [1, 10, 0.1, 1, 100]
    private = estimator(model, privacy="dp", dp_epsilon=2).fit(X, y, parties=blocks(len(y), 3))
    assert private.score(X, y) > estimator(model).fit(X, y).score(X, y) - 0.03


def test_one_class_and_libsvm_under_noise(tmp_path):
    X, y = problem("svm", rows=8000)
    X = oracles.standardised(X)
    found = estimator("one-class", privacy="dp", dp_epsilon=2, components=100).fit(X, parties=y)
    assert found.predict([[0] * 5, [4, -4, 4, -4, 4]]).tolist() == [1, -1]
    dump_svmlight_file(X, y, path := str(tmp_path / "rows"), zero_based=False)
    result_of("simulate", path, *DP[2:], "--out", tmp_path / "m.json")
    assert (
        result_of("score", tmp_path / "m.json", path)["accuracy"]
        > estimator("svm").fit(X, y).score(X, y) - 0.03
    )


def test_unscaled_numbers_under_noise_are_warned_of():
    X, y = problem("logistic", rows=2000)
    with pytest.warns(unpooled.UnpooledWarning, match="--no-standardize"):
        estimator("logistic", privacy="dp", dp_epsilon=9, standardize=False, max_rounds=2).fit(X, y)


def test_a_small_table_is_told_what_to_declare(tmp_path):
    files = saved(tmp_path, *divided(clinic(60), 2))
    assert "Declare it with --levels" in error_of("simulate", *files, *DP, code=4)
    assert result_of("simulate", *files, *DP, *DECLARED)["privacy"] == "dp"
