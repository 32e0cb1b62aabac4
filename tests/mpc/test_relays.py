"""The Perceptron and Pegasos on shares: the same model as in the clear, and no row in it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model

import oracles
import unpooled
from mpc.clear import ENGINES, evaluate
from mpc.studies import framed, study, synthetic
from support import (
    blocks,
    cancer,
    clinic,
    divided,
    error_of,
    estimator,
    problem,
    result_of,
    sample,
    saved,
    slow,
)
from unpooled import InputError
from unpooled.models.relays.online import visiting_order
from unpooled.models.relays.secure import limits
from unpooled.models.relays.secure.lookahead import ROWS_AT_ONCE, directions
from unpooled.schema.encode import encode
from unpooled.tables.frames import from_frame

PERCEPTRON = {"model": "perceptron"}
PEGASOS = {"solver": "pegasos", "alpha": 0.05}
LEARNERS = ["--model=perceptron", "--solver=pegasos"]
EXACT = {"min_count": 1}


def coefficients(run):
    return np.column_stack(run.model.predictor.coefficients())


def in_the_clear(run):
    """The relay that is handed round, on the same tables and for as many rounds."""
    options = run.options | {"privacy": "basic", "max_rounds": run.model.training.rounds}
    return study(None, run.sites, clear=False, **options)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8 * np.abs(theirs).max())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("sides", [1, 2])
def test_looking_ahead_equals_one_row_after_another(engine, sides):
    random, outputs = np.random.default_rng(sides), 12
    rows = ROWS_AT_ONCE[sides]
    scores, effects = random.normal(size=(outputs, rows)), random.normal(size=(outputs, rows, rows))
    edges = -0.3 * random.random((sides, outputs, rows))
    expected = np.zeros((outputs, rows))
    for row in range(rows):
        score = scores[:, row] + (effects[:, row] * expected).sum(axis=1)
        expected[:, row] = score < edges[0, :, row]
        if sides == 2:
            expected[:, row] -= -score < edges[1, :, row]
    assert len(np.unique(expected)) == sides + 1
    assert (evaluate(engine, directions, scores, effects, edges)[0] == expected).all()


@pytest.mark.parametrize(
    ("parties", "classes", "class_weight"),
    [(2, 2, None), (5, 4, None), (3, 3, "balanced"), (3, 2, {0: 7.0, 1: 0.5})],
)
def test_the_perceptron_equals_scikit_learns(parties, classes, class_weight):
    X, y = problem("perceptron", rows=60, classes=classes)
    options = {"shuffle": False, "class_weight": class_weight}
    ours = estimator("perceptron", privacy="mpc", **options, **EXACT)
    ours.fit(X, y, parties=blocks(len(y), parties))
    theirs = linear_model.Perceptron(tol=None, max_iter=5, **options)
    theirs.fit(Z := oracles.standardised(X), y)
    assert_same(ours.decision_function(X), theirs.decision_function(Z))


def test_unscaled_columns_of_very_different_sizes_give_scikit_learns_too():
    frame = cancer()[:150]
    run = study(frame, **PERCEPTRON, **EXACT, shuffle=False, standardize=False)
    theirs = linear_model.Perceptron(tol=None, max_iter=5, shuffle=False)
    theirs.fit(frame.drop(columns="y"), frame.y)
    np.testing.assert_allclose(coefficients(run)[0, :-1], theirs.coef_[0], rtol=1e-5, atol=1e-5)


def with_gaps():
    frame = clinic(120)
    return frame.assign(bmi=frame.bmi.mask(frame.index % 9 == 0), flag=1 * (frame.index % 4 == 0))


def only_categories():
    """Scores are whole numbers, so many are exactly on their edge."""
    random = np.random.default_rng(0)
    return pd.DataFrame({name: random.choice(list("pqr"), 120) for name in "abcy"})


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (with_gaps, PERCEPTRON),
        (with_gaps, PERCEPTRON | {"average": True, "seed": 3}),
        (with_gaps, PERCEPTRON | {"intercept": False}),
        (only_categories, PERCEPTRON),
        (only_categories, {"solver": "pegasos", "alpha": 0.25}),
        (with_gaps, {"solver": "pegasos-dual", "class_weight": "balanced"}),
        (with_gaps, {"solver": "pegasos", "standardize": False}),
        (with_gaps, PEGASOS | {"model": "svr", "label": "pulse", "epsilon": 2}),
        (
            lambda: synthetic("svr", 120).eval("y = y * 1e7"),
            PEGASOS | {"model": "svr", "alpha": 1e-9},
        ),
        (
            lambda: synthetic("svm", 120).drop(columns="y"),
            {"solver": "pegasos", "model": "one-class", "kernel": "linear", "standardize": False},
        ),
    ],
)
def test_it_equals_the_relay_in_the_clear_on_an_awkward_table(table, options):
    frame = table()
    run = study(None, [frame[:3], frame[3:110], frame[110:]], **options, **EXACT)
    clear = in_the_clear(run)
    assert_same(coefficients(run), coefficients(clear))
    if "solver" in options:
        assert run.model.training.objective == pytest.approx(clear.model.training.objective, 1e-4)


def test_sparse_rows_are_scaled_but_not_centred_as_in_the_clear():
    random = np.random.default_rng(0)
    X = sparse.csr_array((random.random((90, 6)) < 0.4) * random.gamma(3, size=(90, 6)))
    y, parties = random.integers(2, size=90), blocks(90, 3)
    ours, theirs = (
        estimator("perceptron", privacy=level, max_rounds=3, **EXACT).fit(X, y, parties=parties)
        for level in ("mpc", "basic")
    )
    assert_same(ours.decision_function(X), theirs.decision_function(X))


@pytest.mark.parametrize("model", ["svm", "svr", "one-class"])
def test_pegasos_equals_a_slow_one_on_the_real_engine(model):
    frame = synthetic(model, rows=90)
    options = {"nu": 0.2, "components": 20} if model == "one-class" else {"alpha": 0.2}
    table = frame.drop(columns="y") if model == "one-class" else frame
    run = study(table, 3, False, model=model, solver="pegasos", shuffle=False, **options, **EXACT)
    Z = oracles.standardised(frame.drop(columns="y").to_numpy())
    stored = encode(from_frame(frame, "all"), run.model.schema, print)
    Z = stored if model == "one-class" else Z  # a kernel goes by the rounded means and spreads
    y = frame.y.to_numpy()
    w, b = oracles.slow_pegasos(model, Z, 2 * y - 1 if model == "svm" else y - y.mean(), 0.2, 5)
    weights, centre = run.model.predictor.weights[0], run.model.schema.label.centre
    expected = Z @ w + b + y.mean() * (model == "svr")
    assert_same(stored @ weights[:-1] + weights[-1] + centre, expected)


@pytest.mark.parametrize("model", sample(["svm", "svr"], "svr"))
def test_the_gap_bound_holds_and_ends_training(model):
    frame = synthetic(model, rows=60)
    options = {"model": model, "solver": "pegasos", "alpha": 0.3, **EXACT}
    best = study(frame, model=model, alpha=0.3, **EXACT).model.training.objective
    short, long = (study(frame, **options, tol=0.02, max_rounds=n).model for n in (2, 200))
    for training in (short.training, long.training):
        assert 0 < training.objective / best - 1 < training.gap_bound
    assert short.unfinished and not long.unfinished
    assert long.training.rounds < 200 and long.training.gap_bound < 0.021


def test_cross_validation_scores_as_in_the_clear():
    run = study(synthetic("svm", 90), solver="pegasos", alpha=[0.02, 3.0], cv=2, max_rounds=3)
    ours, theirs = run.model.evidence.search, in_the_clear(run).model.evidence.search
    assert ours.alpha == theirs.alpha
    np.testing.assert_allclose(ours.scores, theirs.scores, rtol=2e-3)


@slow
def test_split_columns_give_a_perceptron():
    frame = synthetic("svm", 150).assign(id=range(150))
    tables = {"a": frame[["id", "x0", "x1", "y"]], "b": frame[["id", "x2", "x3", "x4"]]}
    pytest.importorskip("spu")
    fitted = unpooled.simulate(
        tables, label="y", vertical=True, id="id", average=True, **PERCEPTRON
    )
    best = linear_model.LogisticRegression().fit(
        Z := oracles.standardised(frame.values[:, :5]), frame.y
    )
    assert fitted.score(frame.iloc[:, :5], frame.y) > best.score(Z, frame.y) - 0.06


@pytest.mark.parametrize("options", [PERCEPTRON, PEGASOS | {"model": "svr"}], ids=str)
def test_a_row_takes_three_turns_or_fewer_as_forecast(options):
    frame = synthetic(options["model"], rows=120)
    one, three = (study(frame, 3, False, **options, max_rounds=n) for n in (1, 3))
    turns = (three.simulation.network.turns - one.simulation.network.turns) / (2 * len(frame))
    assert turns <= 3
    edges = 1 + (options["model"] == "svr")
    forecast = limits.Workload(len(frame), 5, 1, edges, 3, 1).expense("builtin", 3).turns
    assert 0.7 < forecast / three.simulation.network.turns < 1.4


def test_nothing_is_opened_on_the_way_but_whether_to_stop():
    run = study(synthetic("svm", 90), **PERCEPTRON, max_rounds=4)
    names = [name for name, _ in run.shown]
    assert [value.size for name, value in run.shown if name == "finished"] == [1] * 4
    assert names.count("weights") == 1 and "objective" not in names
    assert names.index("weights") > max(k for k, name in enumerate(names) if name == "finished")


@pytest.mark.parametrize("options", [PERCEPTRON, PERCEPTRON | {"average": True}, PEGASOS], ids=str)
@pytest.mark.parametrize("standardize", [True, False])
def test_by_default_the_weights_are_rounded_to_what_one_row_adds(options, standardize):
    frame = clinic(120)
    run = study(frame, **options, standardize=standardize)
    ours, exact = coefficients(run)[0, :-1], coefficients(in_the_clear(run))[0, :-1]
    names = run.model.schema.encoded_names()
    spreads = np.array([frame[name].std(ddof=0) if name in frame else 1.0 for name in names])
    updates = 1 / spreads if standardize else spreads
    updates /= options["alpha"] * 5 * len(frame) if "alpha" in options else 1
    steps = 2 ** np.floor(np.log2(updates))
    np.testing.assert_allclose(ours, np.floor(exact / steps + 0.5) * steps, atol=1e-9)
    assert "one typical row's update" in " ".join(run.model.family.hidden_or_rounded(run.model))


def test_a_party_that_replays_its_part_reads_a_row_unless_the_check_refuses(tmp_path):
    y, X = np.arange(80) % 2, np.random.default_rng(0).normal(size=(80, 3)).round(2)
    X[:, 0] += 6 * (2 * y - 1)
    X[61] = -0.5, 0.31, -0.72  # the only row of the second party that is hard to classify
    own, others = divided(framed(X, y), 2)
    options = PERCEPTRON | {"standardize": False, "shuffle": False}
    replayed = linear_model.Perceptron(tol=None, shuffle=False, max_iter=1).fit(X[:40], y[:40])
    opened = coefficients(study(None, [own, others], **options, **EXACT))[0]
    rest = opened - np.append(replayed.coef_, replayed.intercept_)
    np.testing.assert_allclose(rest[:-1] / rest[-1], X[61], atol=1e-8)
    with pytest.raises(InputError, match=r"sum of the rows that made an update.*--model svm"):
        study(None, [own, others], **options)
    flags = [
        "--label=y",
        "--model=perceptron",
        "--no-standardize",
        "--max-rounds=3",
        "--no-shuffle",
    ]
    audit = ["audit", *saved(tmp_path, own.round(2), others.round(2)), *flags]
    assert result_of(*audit, "--min-count=1")["rows_recovered"] == 1
    assert result_of(*audit)["rows_recovered"] == 0


def effective_outside_rows(frame, owners, passes):
    """The least over the parties, of those that have any, from a Perceptron written out."""
    X = np.column_stack([oracles.standardised(frame.values[:, :-1]), np.ones(len(frame))])
    rows, weights, counts = X * (2 * frame.y.values - 1)[:, None], 0 * X[0], np.zeros(len(X))
    for k in list(range(len(X))) * passes:
        if rows[k] @ weights <= 0:
            weights, counts[k] = weights + rows[k], counts[k] + 1
    sizes = [(counts * np.linalg.norm(X, axis=1))[owners != party] for party in set(owners)]
    return min(size.sum() ** 2 / np.sum(size**2) for size in sizes if size.any())


@pytest.mark.parametrize("seed", range(4))
def test_it_is_refused_just_when_some_party_has_too_few_outside_updates(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(90, 4))
    frame = framed(X, 1 * (X @ random.normal(size=4) > 0.2 * random.normal(size=90)))
    owners = np.repeat(*[([0, 1], [45, 45]), ([0, 1, 2], [60, 27, 3])][seed % 2])
    sites, rows = (
        [frame[owners == k] for k in np.unique(owners)],
        effective_outside_rows(frame, owners, 3),
    )
    options = PERCEPTRON | {"shuffle": False, "max_rounds": 3}
    assert study(None, sites, **options, min_count=int(rows)).model
    with pytest.raises(InputError, match="rows that made an update"):
        study(None, sites, **options, min_count=int(rows + 0.02) + 1)


def test_pegasos_is_refused_too_and_the_advice_works():
    X = np.random.default_rng(0).normal(size=(90, 3))
    frame = framed(X + 2.5 * np.sign(X[:, :1]), 1 * (X[:, 0] > 0)).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"made an update.*leave out --solver"):
        study(frame, solver="pegasos")
    with pytest.raises(InputError, match=r"few support vectors.*larger --alpha"):
        study(frame)
    assert study(frame, alpha=1.0).model


@pytest.mark.parametrize(("unit", "intercept"), [(1e6, True), (1e-6, False)])
def test_columns_beyond_the_fixed_point_are_refused(unit, intercept):
    X, y = problem("svm", rows=60)
    frame = framed(oracles.standardised(X) * unit, y)
    with pytest.raises(InputError, match="Leave out --no-standardize"):
        study(frame, **PERCEPTRON, standardize=False, intercept=intercept)
    assert study(frame, **PERCEPTRON, intercept=intercept).model


@pytest.mark.parametrize("rounds", [2000, 6000], ids=["in all", "at one party"])
def test_too_many_steps_are_refused_with_a_forecast(tmp_path, rounds):
    files = saved(tmp_path, *divided(clinic(120), 3))
    said = error_of("simulate", *files, "--label=y", "--model=perceptron", "--max-rounds", rounds)
    assert all(part in said for part in ("240,000 steps", " MB ", " hours ", "--privacy basic"))


def test_the_advice_on_too_many_steps_works(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 300)
    with pytest.raises(InputError, match="Pass --max-rounds 2 or less, or use --model svm"):
        study(clinic(120), **PERCEPTRON)
    assert study(clinic(120), **PERCEPTRON, max_rounds=2).model.training.rounds == 2


@pytest.mark.parametrize("learner", sample(LEARNERS, LEARNERS[0]))
@pytest.mark.parametrize("table", [lambda: clinic(48), pytest.param(cancer, marks=slow)])
def test_the_audit_recovers_nothing(tmp_path, table, learner):
    found = result_of("audit", *saved(tmp_path, *divided(table(), 2)), "--label", "y", learner)
    assert (found["privacy"], found["rounds"]) == ("mpc", 5)
    assert found["rows_recovered"] == found["labels_recovered"] == 0


def test_every_machine_visits_the_rows_in_the_same_order():
    """Holders that differed would compute nonsense, and NumPy may change its generator."""
    assert visiting_order(8, 1, 5, True, (0, 1, 2)).tolist() == [5, 0, 6, 3, 2, 1, 4, 7]
    assert visiting_order(3000, 1, 1024, True, (0, 1, 2))[::500].tolist() == [
        397,
        1431,
        818,
        1778,
        2111,
        1487,
    ]
