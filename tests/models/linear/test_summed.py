import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.preprocessing import StandardScaler

import oracles
from support import blocks, estimator, problem
from unpooled.stats.hinges import EpsilonInsensitive, Hinge
from unpooled.stats.smooth import Logistic, Multinomial, Squared

FIVE = ["svm", "svr", "one-class", "logistic", "elastic-net"]


def divisions(y):
    return {
        "even": np.arange(len(y)) % 3,
        "label-sorted": blocks(len(y), 3)[np.argsort(np.argsort(y, kind="stable"))],
        "1:100": (np.arange(len(y)) >= len(y) // 101).astype(int),
    }


@pytest.mark.parametrize("division", ["even", "label-sorted", "1:100"])
@pytest.mark.parametrize("model", FIVE)
def test_lbfgs_reaches_the_pooled_objective(model, division):
    X, y = problem(model, rows=606, columns=8)
    fitted = estimator(model).fit(X, y, parties=divisions(y)[division])
    Z = oracles.standardised(X)
    best = oracles.optimum(model, oracles.fourier(Z) if model == "one-class" else Z, y)
    reached = oracles.objective_of(fitted, model, X, y)
    assert fitted.stopped_ == "converged"
    assert reached == pytest.approx(best, rel=1e-4)
    assert fitted.objective_ == pytest.approx(reached, rel=1e-9)


@pytest.mark.parametrize("model", ["svm", "logistic"])
@pytest.mark.parametrize("table", ["cancer", "digits"])
def test_nearly_separable_tables_and_many_classes(model, table):
    X, y = {"cancer": load_breast_cancer, "digits": load_digits}[table](return_X_y=True)
    X, y = X[y < 4], y[y < 4]
    fitted = estimator(model).fit(X, y, parties=divisions(y)["label-sorted"])
    best = oracles.optimum(model, oracles.standardised(X), y)
    assert fitted.stopped_ == "converged"
    assert oracles.objective_of(fitted, model, X, y) == pytest.approx(best, rel=1e-4)


def test_a_separable_table_with_a_tiny_alpha_does_not_crawl():
    X, y = load_wine(return_X_y=True)
    assert estimator("svm", alpha=1e-5, max_rounds=300).fit(X, y == 1).gap_bound_ < 0.1


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", ["svm", "logistic"])
def test_balanced_class_weights_are_scikit_learns(model, classes):
    X, y = problem(model, classes=classes, seed=3)
    ours = estimator(model, alpha=0.01, tol=1e-7, class_weight="balanced").fit(X, y, parties=y)
    theirs = oracles.pooled(model, Z := oracles.standardised(X), y, 0.01, class_weight="balanced")
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(Z), atol=5e-3)


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.5, 1.0), (0.2, 0.5), (0.1, 0.0), (1e-9, 0.5)])
@pytest.mark.parametrize("intercept", [True, False])
def test_elastic_net_has_the_pooled_coefficients_and_their_zeros(alpha, l1_ratio, intercept):
    X, y = problem("elastic-net", columns=20)
    options = {"alpha": alpha, "l1_ratio": l1_ratio, "fit_intercept": intercept}
    ours = estimator("elastic-net", **options).fit(X, y, parties=blocks(300, 3))
    theirs = oracles.pooled("elastic-net", oracles.standardised(X), y, **options)
    np.testing.assert_allclose(ours.coef_ * X.std(axis=0), theirs.coef_, atol=1e-4)
    assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all()


@pytest.mark.parametrize("model", ["svm", "svr", "logistic", "elastic-net"])
def test_sparse_rows_are_scaled_and_never_centred(model):
    X, y = problem(model)
    X = sparse.csr_matrix(np.where(np.random.default_rng(0).random(X.shape) < 0.5, X, 0))
    ours = estimator(model, alpha=0.01).fit(X, y, parties=blocks(300, 2))
    Z = StandardScaler(with_mean=False).fit_transform(X).toarray()
    assert ours.objective_ == pytest.approx(oracles.optimum(model, Z, y, alpha=0.01), rel=1e-4)


@pytest.mark.parametrize("model", ["logistic", "elastic-net"])
def test_unstandardised_columns_of_very_different_sizes(model):
    X, y = problem(model)
    X = X * [1e4, 1, 1e-3, 1, 1] + [0, 2000, 0, 0, 0]
    ours = estimator(model, alpha=0, standardize=False).fit(X, y, parties=blocks(300, 2))
    best = oracles.optimum(
        model, oracles.standardised(X), y, alpha=0 if model == "logistic" else 1e-12
    )
    assert (ours.stopped_, ours.objective_) == ("converged", pytest.approx(best, rel=1e-6))


@pytest.mark.parametrize("size", [1e-6, 1e3, 1e9])
@pytest.mark.parametrize("model", ["svr", "elastic-net"])
def test_labels_of_any_size(model, size):
    X, y = problem(model)
    options = {"alpha": 0.01, **({"epsilon": 0.1 * size} if model == "svr" else {})}
    ours = estimator(model, **options).fit(X, size * y, parties=blocks(300, 3))
    best = oracles.optimum(model, oracles.standardised(X), size * y, **options)
    assert ours.stopped_ == "converged"
    assert ours.objective_ <= best * (1 + 1e-4)


@pytest.mark.parametrize("model", FIVE)
def test_tol_zero_runs_every_round(model):
    X, y = problem(model, rows=80, columns=3)
    options = {"components": 30, "max_rounds": 300}
    every = estimator(model, tol=0, **options).fit(X, y, parties=blocks(80, 2))
    assert (every.n_rounds_, every.stopped_) == (300, "max_rounds")
    assert every.objective_ <= estimator(model, **options).fit(X, y).objective_ + 1e-12


def test_the_rbf_kernel_learns_a_ring():
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = np.hypot(*X.T) > 1.1
    ours = estimator("svm", kernel="rbf", components=200).fit(X, y, parties=y)
    best = oracles.optimum("svm", oracles.fourier(oracles.standardised(X), 200), y)
    assert ours.objective_ == pytest.approx(best, rel=1e-4)
    assert ours.score(X, y) > 0.95


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    model=st.sampled_from(["svm", "svr"]),
    solver=st.sampled_from(["lbfgs", "pegasos", "pegasos-dual"]),
    alpha=st.sampled_from([1.0, 0.1, 0.01]),
    rounds=st.integers(1, 40),
    classes=st.integers(2, 3),
    intercept=st.booleans(),
    privacy=st.sampled_from(["basic", "guarded"]),
    seed=st.integers(0, 10_000),
)
def test_gap_bound_is_never_below_the_true_gap(
    model, solver, alpha, rounds, classes, intercept, privacy, seed
):
    X, _ = problem(model, rows=150, columns=3, seed=seed)
    Z = oracles.standardised(X)
    noisy = Z.sum(axis=1) + 2 * np.random.default_rng(seed + 1).normal(size=150)
    y = noisy if model == "svr" else np.argsort(np.argsort(noisy)) * classes // 150
    ours = estimator(
        model,
        solver=solver,
        alpha=alpha,
        max_rounds=rounds,
        fit_intercept=intercept,
        privacy=privacy,
    ).fit(X, y, parties=blocks(150, 2))
    best = oracles.optimum(model, Z, y, alpha=alpha, fit_intercept=intercept)
    true_gap = oracles.objective_of(ours, model, X, y, alpha=alpha) / best - 1
    assert ours.gap_bound_ >= true_gap


@pytest.mark.parametrize(
    ("loss", "outputs"),
    [
        (Hinge(), 1),
        (Hinge(0.0), 1),
        (EpsilonInsensitive(0.3), 1),
        (Squared(), 1),
        (Logistic(), 1),
        (Multinomial(), 3),
    ],
)
def test_derivatives_are_right_and_tangents_lie_below_the_loss(loss, outputs):
    random = np.random.default_rng(0)
    scores, direction, elsewhere = 2 * random.normal(size=(3, outputs, 500))
    targets = np.where(
        random.integers(max(outputs, 2), size=500) == np.arange(outputs)[:, None], 1.0, -1.0
    )
    at, up, down, far = (
        loss.terms(s, targets, np.array([[0.8]]))
        for s in (scores, scores + 1e-7 * direction, scores - 1e-7 * direction, elsewhere)
    )
    slope = (at.derivatives * direction).sum(axis=0)
    np.testing.assert_allclose((up.smooth - down.smooth)[0] / 2e-7, slope, atol=1e-5)
    assert (
        at.tangent + (at.derivatives * (elsewhere - scores)).sum(axis=0) <= far.exact + 1e-12
    ).all()
