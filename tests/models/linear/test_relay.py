import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import oracles
from support import blocks, clinic, divided, estimator, problem, slow, tables
from unpooled import UnpooledWarning
from unpooled.models.registry import make_study
from unpooled.models.relays.online import FRESH_VECTORS
from unpooled.models.relays.protocol import Handover
from unpooled.runs.simulation import Simulation
from unpooled.schema.encode import encode
from unpooled.wire import codec


@pytest.mark.parametrize("parties", [1, 2, 3, 7])
@pytest.mark.parametrize(
    ("classes", "class_weight"), [(2, None), (4, None), (2, "balanced"), (3, "balanced")]
)
def test_perceptron_equals_scikit_learns_on_the_concatenated_rows(parties, classes, class_weight):
    X, y = problem("perceptron", classes=classes)
    ours = estimator("perceptron", shuffle=False, max_rounds=20, class_weight=class_weight)
    ours.fit(X, y, parties=blocks(len(y), parties))
    theirs = linear_model.Perceptron(
        tol=None, shuffle=False, max_iter=20, class_weight=class_weight
    )
    theirs.fit(Z := oracles.standardised(X), y)
    np.testing.assert_allclose(ours.coef_ * X.std(axis=0), theirs.coef_, rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(Z), atol=1e-9)


def test_averaged_perceptron_equals_averaged_sgd():
    X, y = problem("perceptron")
    ours = estimator("perceptron", shuffle=False, max_rounds=9, average=True)
    ours.fit(X, y, parties=blocks(len(y), 3))
    theirs = linear_model.SGDClassifier(
        "perceptron",
        penalty=None,
        learning_rate="constant",
        eta0=1,
        average=True,
        tol=None,
        shuffle=False,
        max_iter=9,
    ).fit(Z := oracles.standardised(X), y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(Z), atol=1e-9)


def test_perceptron_says_whether_it_settled():
    X, y = problem("perceptron")
    with pytest.warns(UnpooledWarning, match="did not settle in 100 rounds.*--average"):
        assert estimator("perceptron").fit(X, y, parties=blocks(300, 3)).stopped_ == "max_rounds"
    apart = X + 50 * X.std(axis=0) * y[:, None]
    fitted = estimator("perceptron").fit(apart, y, parties=blocks(300, 3))
    assert (fitted.stopped_, fitted.score(apart, y)) == ("converged", 1.0)
    assert fitted.n_rounds_ < 100


@pytest.mark.parametrize("parties", [1, 2, 5])
@pytest.mark.parametrize("model", ["svm", "svr", "one-class"])
def test_pegasos_equals_a_slow_one_and_dual_equals_primal(model, parties):
    X, y = problem(model, rows=120)
    Z, targets = oracles.standardised(X), 2 * y - 1 if model == "svm" else y - y.mean()
    options = {"nu": 0.2, "components": 40} if model == "one-class" else {"alpha": 0.2}
    Z = oracles.fourier(Z, 40) if model == "one-class" else Z
    w, b = oracles.slow_pegasos(model, Z, targets, 0.2, passes=7)
    for solver in ("pegasos", "pegasos-dual"):
        ours = estimator(model, solver=solver, shuffle=False, tol=0, max_rounds=7, **options)
        ours.fit(X, y, parties=blocks(120, parties))
        scores = ours.predict(X) - y.mean() if model == "svr" else ours.decision_function(X)
        np.testing.assert_allclose(scores, Z @ w + b, rtol=0, atol=1e-9)
        assert ours.n_rounds_ == 7


def test_dual_equals_primal_where_margins_tie_exactly():
    random = np.random.default_rng(0)
    X, y = sparse.csr_array((random.random((400, 12)) < 0.3) * 1.0), random.integers(3, size=400)
    options = {"alpha": 0.01, "standardize": False, "max_rounds": 30}
    primal, dual, dense = (
        estimator("svm", solver=solver, **options).fit(table, y, parties=blocks(400, 3))
        for solver, table in [("pegasos", X), ("pegasos-dual", X), ("pegasos", X.toarray())]
    )
    np.testing.assert_allclose(dual.coef_, primal.coef_, rtol=0, atol=1e-8)
    np.testing.assert_allclose(dense.coef_, primal.coef_, rtol=0, atol=1e-12)


def test_dual_message_has_a_fixed_size_and_holds_no_row():
    frame = clinic(400)
    study = make_study(
        {"label": "y", "solver": "pegasos-dual", "privacy": "basic", "max_rounds": 5}
    )
    simulation = Simulation(tables([frame[:20], *divided(frame[20:], 2)]), study, keeps=True)
    rows = encode(tables([frame])["a"], simulation.run()["a"].model.schema, print)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    inboxes = [link.inbox for link in simulation.network.links.values()]
    handed = [
        content for inbox in inboxes for slot, content in inbox.items() if slot.tag == "state"
    ]
    assert len(handed) == 15
    for content in handed:
        state = codec.decode(content, Handover).state
        assert state.model is None
        assert state.expansion.vectors.shape == (1, FRESH_VECTORS, rows.shape[1])
        vectors = state.expansion.vectors[0]
        cosines = rows @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).T
        assert np.abs(cosines).max() < 1 - 1e-5


def test_a_seed_fixes_the_shuffle():
    X, y = problem("svm")
    first, again, other = (
        estimator("svm", solver="pegasos", max_rounds=3, random_state=seed)
        .fit(X, y, parties=y)
        .coef_
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


@slow
def test_the_ring_holds_256_parties_and_no_more():
    X, y = problem("svm", rows=514, columns=2)
    ours = estimator("perceptron", shuffle=False, max_rounds=1).fit(X, y, parties=blocks(514, 256))
    alone = estimator("perceptron", shuffle=False, max_rounds=1).fit(X, y)
    np.testing.assert_allclose(ours.coef_, alone.coef_, rtol=1e-9)
    with pytest.raises(ValueError, match="257 parties, and the limit is 256"):
        estimator("perceptron").fit(X, y, parties=blocks(514, 257))
