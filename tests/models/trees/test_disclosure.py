"""The disclosure check of trees, from the view of a party that pads its table, and of a helper."""

import numpy as np
import pandas as pd
import pytest

from mpc.clear import ClearEngine, numbers
from mpc.studies import Run, study
from support import clinic, divided, result_of, saved
from unpooled.models.registry import family_of
from unpooled.mpc import local
from unpooled.mpc.builtin.dealer import Dealer
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Cuts, Groups, corrections, without_few
from unpooled.protocols.decisions.joint import summed
from unpooled.runs.simulation import Network
from unpooled.tables.frames import from_frame

K = 5
TREE = {"model": "tree"}
CLASSIFIER = {"model": "boosted-classifier", "trees": 1, "max_depth": 3}
REGRESSOR = {"model": "boosted-regressor", "trees": 1, "max_depth": 3}
MODELS = pytest.mark.parametrize("model", [TREE, CLASSIFIER, REGRESSOR], ids=lambda m: m["model"])
# The mean number of rows that each party has in a group.
LAYOUTS = {
    "two": [7, 7],
    "dominant": [40, 2, 2],
    "tiny": [10, 10, 1],
    "padded": [60, 3],
    "many": [2] * 6,
}


def scores(run, frame):
    model = run.model
    return model.predictor.scores(from_frame(frame, "new"), model.study, lambda text: None)[:, 0]


def opened(run, *names):
    return [(name, value.tolist()) for name, value in run.shown if name in names]


def corrected(terms, behind):
    """The joint sums, from each party's terms and the rows behind them."""
    engine, inputs = ClearEngine(), []
    for place, (values, rows) in enumerate(zip(terms, behind, strict=True)):
        own = {"sums": Input(values, 0)}
        own |= corrections(own, {"sums": rows}, K, leads=place == 0)
        inputs.append({name: engine.secret(*term) for name, term in own.items()})
    return numbers(without_few(summed(inputs))["sums"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_sum_has_a_few_outside_rows(layout):
    """Each party's rows are counted in a sum of their own, which shows whose rows counted."""
    random, means = np.random.default_rng(0), np.array(LAYOUTS[layout])[:, np.newaxis]
    left, right = random.poisson(means * random.random((2, len(means), 400))).astype(float)
    marks = np.eye(len(means))[..., np.newaxis]

    counted = corrected(marks * left, map(Groups, left))
    outside = counted.sum(axis=0) - counted
    assert ((outside == 0) | (outside >= K)).all()
    roomy = (left.sum(axis=0) - left.max(axis=0) >= K) & (left.sum(axis=0) >= 2 * K)
    assert roomy.any()
    np.testing.assert_array_equal(counted, np.where(roomy | (left >= K), left, 0))

    whole = corrected(marks * (left + right), map(Groups, left + right))
    cut = corrected(marks * left, map(Cuts, left, right, marks * right))
    assert ((cut >= 0) & (cut <= whole)).all()
    for side in (cut, whole - cut) if len(means) == 2 else ():
        assert ((side == 0) | (side >= K)).all()


@MODELS
@pytest.mark.parametrize("layout", [*LAYOUTS][:4])
def test_the_labels_of_a_few_outside_rows_in_a_level_change_nothing(layout, model):
    """They may count in a leaf that has enough outside rows from other levels."""
    random, wards = np.random.default_rng(len(layout)), np.array([*"abcdefghijkl"])
    counts = random.poisson(np.outer(LAYOUTS[layout], [0.3, 1, 4] * 4))
    counts[:, 0], counts[:, 1], counts[0, :2] = 1, 1, 30  # no layout is without such leaves
    counts[2:, :2], counts[:2, 2] = 0, 20
    party, ward = np.repeat(np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1)
    labels = (random.random(len(ward)) < np.array([1, 0, *[0.7, 0.3] * 5])[ward]).astype(int)
    is_short = counts.sum(axis=0) - counts.max(axis=0) < K
    few = np.flatnonzero(is_short[ward] & (counts[party, ward] < K))
    labels[few] = 1 - ward[few] % 2
    others = labels.copy()
    order = few[np.argsort(labels[few])]
    others[order] = labels[order[::-1]]
    assert (others != labels).any()

    def seen(y, **options):
        frame = pd.DataFrame({"ward": wards[ward], "y": y})
        sites = [frame[party == k] for k in range(len(counts))]
        run = study(None, sites, levels={"ward": wards.tolist()}, **model, **options)
        (tree,), leaves = run.model.predictor.trees, np.zeros(len(wards), int)
        for place, node in enumerate(tree):
            if node.children:
                onward = node.children[0] + np.array(node.routes[:-1])
                leaves = np.where(leaves == place, onward, leaves)
        assert len(tree) > 1
        in_leaf = counts @ (leaves == leaves[:, np.newaxis])
        is_thin = in_leaf.sum(axis=0) - in_leaf.max(axis=0) < K
        values = [tree[leaf].value for leaf in leaves[is_thin]]
        shown = opened(run, "start", "splits", "sides", "branches", "growth", "pruning")
        # A regression ends with the mean residual, which is such a leaf: it holds every row.
        return shown[:-1] if shown[-1][0] == "start" else shown, values

    assert seen(labels) == seen(others)
    assert seen(labels, min_count=1) != seen(others, min_count=1)


@MODELS
def test_a_padded_party_cannot_tell_a_lone_row_from_none(model):
    """It fills the range above 90 with rows of its own. The other party has one there, or none."""
    usual = pd.DataFrame({"age": [30.0, 60.0] * 30, "y": [0, 1] * 30})
    padded = pd.concat([usual, pd.DataFrame({"age": 95.0, "y": [0] * 24})])
    lone = [pd.DataFrame({"age": [age], "y": y}) for age, y in [(95.0, 1), (50.0, 1), (np.nan, 1)]]

    def seen(**options):
        runs = [study(None, [padded, pd.concat([usual, row])], **model, **options) for row in lone]
        return [
            (scores(run, padded.tail(1)).tolist(), opened(run, "thresholds", "gaps", "splits"))
            for run in runs
        ]

    there, elsewhere, missing = seen()
    assert there == elsewhere == missing
    there, elsewhere, _ = seen(min_count=1)
    assert there[0] != elsewhere[0]


def test_boosted_leaves_give_no_labels_to_someone_who_knows_the_features(monkeypatch, tmp_path):
    """The audit's control is the model's own prediction."""
    monkeypatch.setattr(Network, "_compute", lambda _, steps: Run([], {})._compute(steps))
    options = ["--model", "boosted-classifier", "--label", "y", "--bins", 16, "--trees", 30]
    files = saved(tmp_path, *divided(clinic(300), 2))
    found = result_of("audit", *files, *options, "--min-count", 1)
    exact, checked = (own["from_results"]["known_features"] for own in (found, found["compared"]))
    assert exact["leaks"]
    assert exact["recovered"] >= 285 > 265 >= exact["control"]
    assert not checked["leaks"]
    assert checked["recovered"] <= checked["control"] + 3


@pytest.mark.parametrize(("odd_rows", "leaves"), [(2, 2), (6, 3)])
def test_a_branch_is_split_only_if_its_odd_labels_could_carry_a_leaf(odd_rows, leaves):
    x = np.repeat([0, 1, 2], [60, 60, 6])
    frame = pd.DataFrame({"x": x, "y": ((x == 0) | (np.arange(126) >= 126 - odd_rows)) * 1})
    run = study(None, [frame[:100], frame[100:]], **TREE)
    assert sum(node.column is None for node in run.model.predictor.trees[0]) == leaves
    assert opened(run, "growth")[0] == ("growth", [0, leaves - 2])


def test_a_branch_of_few_rows_is_not_its_parent_less_the_other_leaves():
    def attic(label):
        ward = ["east"] * 40 + ["west"] * 30 + ["attic"] * 3
        frame = pd.DataFrame({"ward": ward, "y": [1] * 40 + [0] * 30 + [label] * 3})
        sites = [frame[k::3] for k in range(3)]
        return scores(study(None, sites, levels={"ward": sorted({*ward})}, **TREE), frame.tail(1))

    assert attic(0) == attic(1) == pytest.approx(np.log(40 / 30), abs=0.15)


@pytest.mark.parametrize("common", [0, 30])
def test_the_median_does_not_close_in_on_a_lone_row(common):
    """Without the check, the grid round a common value is refined until it parts from that row."""
    padded = pd.DataFrame({"x": [50.0] * 200 + [20.0] * 20, "y": [1] * 200 + [0] * 20})

    def thresholds(x, **options):
        other = pd.DataFrame({"x": [20.0] * 20 + [50.0] * common + [x], "y": 0})
        return opened(study(None, [padded, other], **TREE, **options), "thresholds")

    assert thresholds(50.003) == thresholds(50.7)
    assert thresholds(50.003, min_count=1) != thresholds(50.7, min_count=1)


@pytest.mark.parametrize("column", ["y", "w"])
def test_an_extreme_label_or_weight_shows_in_no_figure_and_spoils_no_prediction(column):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.integers(8, size=300), "w": random.uniform(1, 2, 300)})
    frame["y"] = 50 + 10 * frame.x + random.normal(size=300) * 5

    def run(extreme, **options):
        spoilt = frame.assign(**{column: frame[column].mask(frame.index == 299, extreme)})
        options = REGRESSOR | {"trees": 6, "learning_rate": 0.5, "weights": "w"} | options
        return study(spoilt, 2, **options)

    names = ("magnitudes", "start", "splits", "leaves")
    assert opened(checked := run(1e6), *names) == opened(run(3e9), *names)
    assert np.sqrt(np.mean((scores(checked, frame) - 50 - 10 * frame.x) ** 2)) < 5
    (start,) = run(1e6, min_count=1, trees=1).model.predictor.start
    if column == "y":
        assert start * frame.w.sum() / frame.w[299] == pytest.approx(1e6, rel=0.05)
    else:
        assert start == pytest.approx(frame.y[299], rel=0.01)
    assert "were cut off" in " ".join(checked.model.disclosure())


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1.0), (0.0, 1e-9)])
def test_the_start_is_the_mean_to_three_standard_errors(shift, scale):
    y = shift + scale * np.random.default_rng(0).uniform(1, 2, 40)
    run = study(pd.DataFrame({"x": np.arange(40), "y": y}), 2, **REGRESSOR)
    assert abs(run.model.predictor.start[0] - y.mean()) < 3 * y.std() / 40**0.5


def test_a_skewed_label_is_right_on_average():
    """Most rows cost nothing. No label is extreme, so none is cut off."""
    random = np.random.default_rng(0)
    x = random.integers(8, size=900)
    frame = pd.DataFrame({"x": x, "y": (random.random(900) < (x + 1) ** 2 / 300) * 1000.0})
    predicted = scores(study(frame, 2, **REGRESSOR | {"trees": 4, "learning_rate": 0.5}), frame)
    assert abs(predicted.sum() - frame.y.sum()) <= 1100
    assert predicted[x == 7].mean() > 2 * predicted[x == 0].mean()


def test_a_model_whose_leaves_are_all_rounded_away_says_so():
    x = np.arange(200) % 2
    frame = pd.DataFrame({"x": x, "y": np.arange(200) < 88 + 24 * x}).astype(int)
    run = study(frame, 2, model="boosted-classifier")
    assert np.ptp(scores(run, frame)) == 0
    assert "every leaf was rounded to 0" in " ".join(run.warnings)


def test_a_rare_outcome_is_learnt_and_boosting_ends_when_nothing_changes():
    x = np.arange(400) % 10
    frame = pd.DataFrame({"x": x, "y": (x == 9) & (np.arange(400) % 40 < 10)}).astype(int)
    run = study(frame, model="boosted-classifier")
    risks = 1 / (1 + np.exp(-scores(run, frame.head(10))))
    assert risks[9] > 0.1 > 0.02 > risks[:9].max()
    assert run.model.training.rounds < 100
    assert "rounded every leaf to 0" in run.model.family.ending(run.model)


def test_no_split_closes_in_on_a_label_that_is_unlike_those_around_it():
    x = np.arange(400) % 20
    frame = pd.DataFrame({"x": x, "y": (x >= 15) | (np.arange(400) == 385)}).astype(int)

    def thresholds(**options):
        trees = study(frame, 2, **CLASSIFIER | {"trees": 4}, **options).model.predictor.trees
        return {node.threshold for tree in trees for node in tree if node.children}

    assert thresholds() == {14.5}
    assert thresholds(min_count=1) >= {4.5, 5.5}


def helpers_view(monkeypatch, frame, model):
    """The jobs that the helper is sent, and all that reaches it in their streams."""
    streamed, decided = [], []
    receive, decide = local._MemoryChannel.receive, Dealer.decide

    def receiving(channel, sender):
        content = receive(channel, sender)
        streamed.extend([content] * (channel.name == "helper"))
        return content

    def deciding(dealer, opening, flags):
        decided.append((opening, bits := decide(dealer, opening, flags)))
        return bits

    with monkeypatch.context() as patch:
        patch.setattr(local._MemoryChannel, "receive", receiving)
        patch.setattr(Dealer, "decide", deciding)
        run = study(None, [frame[::2], frame[1::2]], False, **model)
    halves = [np.frombuffer(content, np.uint8) for content in streamed]  # one from each holder
    streamed = [(one ^ other).tobytes() for one, other in zip(*[iter(halves)] * 2, strict=True)]
    assert streamed == [bits.astype(np.uint8).tobytes() for _, bits in decided]
    declared = {own for own in family_of(run.model.study).openings(run.model.study) if own.steers}
    assert {"splits"} <= {name for name, _ in decided} <= declared | {"refusal"}
    return run, run.simulation.network.links["helper"].inbox, streamed


@MODELS
def test_a_helper_sees_only_what_is_declared_to_steer(monkeypatch, model):
    """Two tables have the same bins and splits, and other names, sizes, thresholds and leaves."""

    def table(names, scale, copies, rate):
        size, level, rank = np.indices((4, 2, 10 * copies)).reshape(3, -1)
        y = rank < copies * np.where(size < 2, 0, np.where(level, 10, rate))
        cells = np.array([1.5, 3, 7, 15])[size] * scale, np.array(names[1:])[level]
        return pd.DataFrame(dict(zip(names, cells, strict=False))).assign(y=y * 1)

    first, second = (
        helpers_view(monkeypatch, table(*own), model)
        for own in [(["dose", "east", "west"], 1, 6, 4), (["pay", "no", "yes"], 1000, 8, 3)]
    )
    one, other = (run.model.predictor.trees[0] for run, *_ in (first, second))
    assert len(one) == len(other) > 3
    assert one[0].threshold * 1000 == other[0].threshold
    assert [node.value for node in one] != [node.value for node in other]
    assert first[1:] == second[1:]
