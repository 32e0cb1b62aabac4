"""The compiled loops and the shortcuts, each against the plain way."""

import multiprocessing
from collections import Counter

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

from oracles import objective_of as true_objective
from oracles import optimum, standardised
from support import blocks, estimator, problem
from unpooled.arrays.rows import Rows
from unpooled.arrays.shuffle import ShuffleBlock, ShuffleBlocks
from unpooled.arrays.storage import MEMORY, DiskStorage
from unpooled.models.linear.objective import class_targets
from unpooled.models.linear.sums import summarise, total_loss
from unpooled.models.registry import family_of, make_study
from unpooled.models.relays import passes
from unpooled.privacy.guard.gate import Guard
from unpooled.privacy.guard.leverage import plainly_below
from unpooled.privacy.guard.span import Span
from unpooled.privacy.releases import WeightedSum
from unpooled.stats import moments

LOSSES = [
    *[("svm", 2), ("svm", 4), ("logistic", 2), ("logistic", 4)],
    *[("one-class", 2), ("svr", 0), ("elastic-net", 0)],
]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("model", "classes"), LOSSES)
def test_the_fused_pass_is_the_loss(model, classes, weighted, form):
    random, study = np.random.default_rng(0), make_study({"model": model})
    X = random.normal(size=(9001, 37)) * (random.random((9001, 37)) < 0.6)
    X[:3] *= [[0], [1e3], [-1e3]]
    codes = random.integers(classes or 2, size=len(X))
    targets = class_targets(codes, classes) if classes else random.normal(size=(1, len(X)))
    objective, class_weights = (
        family_of(study).objective(study, len(targets)),
        np.arange(classes or 2) + 0.5,
    )
    rows = Rows(
        form(X), targets, objective.sample_weights(codes, class_weights) if weighted else None
    )
    weights = random.normal(size=(len(targets), 38)) / 4
    widths = random.uniform(0.1, 2, objective.problems)

    summary, derivatives = summarise(objective, rows, weights, widths, derivatives=True)
    plain = objective.terms(rows, weights, widths)
    np.testing.assert_allclose(summary[:3], [part.sum(axis=1) for part in plain[:3]], rtol=1e-12)
    np.testing.assert_allclose(derivatives, plain.derivatives, atol=1e-11)
    gradient = plain.derivatives @ np.column_stack([X, np.ones(len(X))])
    np.testing.assert_allclose(summary.gradient, gradient, rtol=1e-10, atol=1e-9)
    np.testing.assert_allclose(total_loss(objective, rows, weights), summary.exact, rtol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", ["svm", "logistic"])
def test_any_number_of_threads_gives_the_same_bits(model, form, monkeypatch):
    X, y = problem(model, 60_000, 40)
    fits = []
    for threads in "125":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fits.append(estimator(model, max_rounds=25).fit(form(X), y, parties=blocks(len(y), 2)))
    assert len({fit.coef_.tobytes() for fit in fits}) == 1


@pytest.mark.parametrize("parties", [blocks(30_000, 3), np.arange(30_000) % 3])
def test_a_large_fit_is_the_pooled_one_and_leaves_its_input_alone(parties):
    X, y = problem("logistic", 30_000, 30)
    X[::50, 2] = np.nan
    before = X.copy()
    fitted = estimator("logistic", privacy="guarded").fit(X, y, parties=parties)
    np.testing.assert_array_equal(X, before)
    best = optimum("logistic", standardised(X), y)
    assert true_objective(fitted, "logistic", X, y) == pytest.approx(best, rel=1e-9)


def _rounds():
    return estimator("svm", max_rounds=2).fit(*problem("svm", 30_000, 30)).n_rounds_


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:os.fork")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    _rounds()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_rounds).get(120) == 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_column_sums_of_a_large_table(form):
    random = np.random.default_rng(0)
    X = random.normal(size=(70_000, 33)) * (random.random((70_000, 33)) < 0.5)
    origin = random.normal(size=33)
    expected = [np.full(33, len(X)), (X - origin).sum(axis=0), np.square(X - origin).sum(axis=0)]
    np.testing.assert_allclose(moments.sums_about(form(X), origin), expected, rtol=1e-10)
    np.testing.assert_allclose(moments.plain_sums(form(X))[1], X.sum(axis=0), atol=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_decks_hold_every_row_once(seed):
    random = np.random.default_rng(seed)
    rows, width = int(10 ** random.uniform(0, 5.5)), int(10 ** random.uniform(0, 4))
    for mixed in (True, False):
        blocks = ShuffleBlocks.of(rows, width, width + 1, mixed)
        dealt = np.concatenate([blocks.block(k).rows() for k in range(blocks.count)])
        np.testing.assert_array_equal(np.sort(dealt) if mixed else dealt, np.arange(rows))
        last = blocks.block(blocks.count - 1)
        np.testing.assert_array_equal(np.sort(passes.shuffled(last, np.uint64(seed))), last.rows())


def test_every_order_is_as_likely():
    seeds = np.random.default_rng(0).integers(2**63, size=12_000, dtype=np.uint64)
    counts = Counter(tuple(passes.shuffled(ShuffleBlock.whole(4), seed)) for seed in seeds)
    assert len(counts) == 24
    assert 400 < min(counts.values()) <= max(counts.values()) < 600


def test_a_large_table_sorted_by_label_is_shuffled_well():
    X, y = problem("svm", 120_000, 40)
    order = np.argsort(y, kind="stable")
    fitted = estimator("svm", solver="pegasos", alpha=0.01, max_rounds=10).fit(X[order], y[order])
    best = estimator("svm", alpha=0.01).fit(X, y)
    assert fitted.objective_ <= 1.002 * best.objective_


@pytest.mark.parametrize("average", [False, True])
def test_a_perceptron_over_several_decks_is_scikit_learns(average):
    X, y = problem("svm", 70_000, 40)
    ours = estimator("perceptron", shuffle=False, standardize=False, max_rounds=2, average=average)
    theirs = linear_model.SGDClassifier(
        "perceptron", penalty=None, learning_rate="constant", eta0=1, max_iter=2, tol=None
    ).set_params(shuffle=False, average=average)
    np.testing.assert_allclose(ours.fit(X, y).coef_, theirs.fit(X, y).coef_, rtol=1e-7)


def releases(random, rows, count):
    """Like a converging run's row weights, but now and then touching only a few rows."""
    vector = random.normal(size=rows)
    for number in range(count):
        few = random.permutation(rows) < random.choice([2, 30, 500, rows, rows])
        vector = vector + 0.8**number * few * random.normal(size=rows)
        yield vector
        if number % 7 == 0:
            yield 3 * vector


@pytest.mark.parametrize("seed", range(6))
def test_the_span_of_many_rows_decides_as_a_qr_would(seed):
    random, rows = np.random.default_rng(seed), 12_000
    personal = random.random(rows) < 0.9
    span = Span(personal, DiskStorage(10**9) if seed % 2 else MEMORY)
    basis = np.empty((rows, 0))
    for vector in releases(random, rows, 40):
        span.add(vector)
        grown, triangle = np.linalg.qr(np.column_stack([basis, vector]))
        basis = grown if abs(triangle[-1, -1]) > 1e-9 else basis
        highest = np.square(basis).sum(axis=1)[personal].max()
        assert not span.exceeds(max(0.9, highest + 1e-6))
        if random.random() < 0.3:
            assert span.exceeds(highest - 1e-6)
    np.testing.assert_allclose(span.leverage(), np.square(basis).sum(axis=1), atol=1e-6)


@pytest.mark.parametrize("row", [0, 1, 19_999])
def test_a_row_that_no_sample_holds_is_guarded_too(row):
    random, guard = np.random.default_rng(0), Guard("bern")
    X = random.normal(size=(20_000, 12))
    X[row, 4] = 1e5
    assert np.flatnonzero(~guard.screen(X, None)).tolist() == [row]
    weights = random.normal(size=(5, 19_999))
    assert guard.admit(WeightedSum(None, row_weights=weights))
    mix = weights[0] - 3 * weights[4] + 1e-8 * (np.arange(19_999) == 777)
    assert not guard.admit(WeightedSum(None, row_weights=mix[np.newaxis]))


@pytest.mark.parametrize("seed", range(8))
def test_the_quick_column_check_never_passes_what_the_full_one_would_not(seed):
    random = np.random.default_rng(seed)
    X = random.standard_t(2 + seed, size=(17_000, 9)) @ random.normal(size=(9, 9)) + 1e4 * seed
    highest = np.square(np.linalg.qr(np.column_stack([X - X[0], np.ones(len(X))]))[0]).sum(1).max()
    assert not plainly_below(X, highest)
    assert plainly_below(X, 0.99) or highest > 0.1
