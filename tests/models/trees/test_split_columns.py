"""Trees on split columns, against other learners on the joined table."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import support
from consortium import needs_spu
from models.trees.test_boosting import losses_by_round, peer, short_scales
from models.trees.test_c45 import checked_splits, mixed
from mpc.studies import Run
from mpc.test_split_columns import split_columns
from support import clinic, error_of, sample, saved
from unpooled.errors import InputError
from unpooled.evaluation.predictions import joint_predictions
from unpooled.models.model_file import model_bytes, parse_model
from unpooled.models.trees.openings import LEAVES, START
from unpooled.mpc.builtin.role import Role
from unpooled.mpc.channel import Checkpoints
from unpooled.tables.frames import from_frame
from unpooled.wire.codec import encode

CLASSIFIER, REGRESSOR = "boosted-classifier", "boosted-regressor"


def joint(tables, model, clear=False, **options):
    """The first table has the label."""
    return Run(tables, {"vertical": True, "id": "id", "model": model, **options}, clear)()


def scores_of(run, frame):
    return run.model.predictor.scores(from_frame(frame, "rows"), run.model.study, print)


def means_of(run, frame):
    return run.model.family.link.inverse(scores_of(run, frame))


def binned(run, frame):
    """Replace each number by the bin that its party has told the others of."""
    links = run.simulation.network.links
    for name, own in run.simulation.party_tables.items():
        (told,) = (v.value for (_, tag), v in links[name].records.items() if tag == "bins")
        columns = [f.name for f in run.model.schema.features if f.name in own.names]
        for column, cuts in zip(columns, told, strict=True):
            cells = frame[column]
            if pd.api.types.is_numeric_dtype(cells):
                cells = pd.Series(np.searchsorted(cuts.thresholds, cells), cells.index)
                frame = frame.assign(**{column: cells.where(frame[column].notna())})
    return frame


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (0, {"alpha": 20}),
        (2, {"class_weight": "balanced", "alpha": 20}),
        (2, {"reveal_matches": True}),
        (3, {}),
    ],
)
def test_boosting_is_scikit_learns(classes, options):
    X, y = short_scales(classes)
    tables, joined = split_columns(X.assign(y=y), ["y"], ["u"], ["v", "w"])
    run = joint(
        tables, CLASSIFIER if classes else REGRESSOR, trees=3, max_depth=3, min_count=1, **options
    )
    theirs = {"l2_regularization": options.get("alpha", 0), "max_iter": 3, "max_depth": 3}
    theirs |= {"class_weight": options.get("class_weight")} if classes else {}
    X, fit = joined[[*X]], peer(joined[[*X]], joined.y, not classes, **theirs)
    expected = fit.predict_proba(X) if classes else fit.predict(X)[:, np.newaxis]
    np.testing.assert_allclose(means_of(run, X), expected, atol=0.005)


@pytest.mark.parametrize("seed", sample(range(12), 1, 2))
def test_each_split_of_a_tree_is_within_a_thousandth_of_the_best(seed):
    X, y = mixed(seed)
    tables, joined = split_columns(
        X.assign(y=y), ["x0", "x3", "y"], ["x1", "x2", "x4", "x5"], shared=1
    )
    run = joint(tables, "tree", clear=seed > 2, min_count=1)
    assert checked_splits(run.model.predictor, joined[[*X]], y) > 3


def public_table(name, data_dir, seed=0):
    if name == "bank":
        return support.bank(data_dir).sample(frac=1, random_state=seed, ignore_index=True)
    return support.adult(data_dir).rename(columns={"income": "y"})


def divided(frame, parties):
    return split_columns(frame, *np.array_split(frame.columns[::-1], parties), shared=0.75)


@support.slow
@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("name", ["bank", "adult"])
def test_boosting_on_public_tables_has_scikit_learns_auc(data_dir, name, parties):
    """The rows that are not shared serve as the test.

    Bank has so few that two learners differ by 0.005 by chance, so it is divided eight times.
    """
    found = []
    for seed in range(8 if name == "bank" else 1):
        tables, joined = divided(frame := public_table(name, data_dir, seed), parties)
        run, test = joint(tables, CLASSIFIER, clear=seed > 0), frame[len(joined) :]
        rows = binned(run, frame.drop(columns="y"))
        rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
        chances = peer(rows[: len(joined)], joined.y).predict_proba(rows[len(joined) :])[:, 1]
        found.append([metrics.roc_auc_score(test.y, x) for x in (scores_of(run, test), chances)])
    ours, theirs = np.mean(found, axis=0)
    print(f"AUC {ours:.4f}, and scikit-learn's {theirs:.4f}")
    assert ours >= theirs - 0.005


@support.slow
@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("name", ["bank", "adult"])
def test_a_tree_on_public_tables_takes_the_best_splits(data_dir, name, parties):
    tables, joined = divided(public_table(name, data_dir), parties)
    run = joint(tables, "tree", min_count=1, max_depth=6)
    X, predictor = joined.drop(columns=["y", "id"]), run.model.predictor
    in_bins = binned(run, X)
    for column in X.select_dtypes("number"):  # one value for each bin, so that thresholds hold
        X = X.assign(**{column: X[column].groupby(in_bins[column]).transform("min")})
    assert checked_splits(predictor, X, pd.factorize(joined.y, sort=True)[0]) > 10


def test_folds_choose_the_rounds():
    X, y = short_scales(0, 400)
    tables, joined = split_columns(X.assign(y=y), ["u", "y"], ["v", "w"], shared=1)
    options = {"learning_rate": 1.0, "max_depth": 2}
    run = joint(tables, REGRESSOR, True, cv=2, trees=8, reveal_matches=True, min_count=1, **options)
    folds = np.random.RandomState(0).permutation(400) % 2
    expected = losses_by_round(joined[[*X]], y, folds, True, max_iter=8, **options)
    assert -run.model.evidence.search.scores[0] == pytest.approx(expected.min(), rel=0.03)
    assert expected[run.model.training.rounds - 1] < 1.02 * expected.min()


def with_gaps(rows=500, classes=2, seed=0):
    frame, random = clinic(rows, seed), np.random.default_rng(seed)
    if classes != 2:
        risk = frame.age + 3 * frame.bmi + 20 * (frame.ward == "east") + random.normal(0, 9, rows)
        frame["y"] = pd.qcut(risk, classes, [*"xyz"]).astype(str) if classes else 1e6 * risk
    return frame.mask((random.random(frame.shape) < 0.1) & (frame.columns != "y"))


@pytest.mark.parametrize(
    ("model", "classes"),
    [("tree", 2), ("tree", 3), (CLASSIFIER, 2), (CLASSIFIER, 3), (REGRESSOR, 0)],
)
def test_joint_scores_and_metrics_are_those_of_the_model_on_the_joined_rows(model, classes):
    frame = with_gaps(400, classes)
    frame.loc[:39, "y"], frame.loc[:3, "ward"] = None, "attic"
    tables, joined = split_columns(frame, ["bmi", "y"], ["age", "ward"], ["pulse"], shared=1)
    options = {"max_depth": 3} | ({} if model == "tree" else {"trees": 2, "learning_rate": 0.5})
    run = joint(
        tables, model, classes == 3, holdout=0.3, joint_scoring=True, min_count=1, **options
    )
    found = joint_predictions(list(run.results.values()))
    rows = joined.set_index("id").loc[found["id"]]
    scores = np.transpose([cells for name, cells in found.items() if name.startswith("score")])
    np.testing.assert_allclose(scores, scores_of(run, rows), rtol=1e-9, atol=1e-4)
    held, shown = rows[rows.y.notna()], run.model.evidence.validation.metrics
    assert (len(rows), len(held)) == (148, 108)
    if classes == 2:
        expected = metrics.roc_auc_score(held.y, scores_of(run, held).round(9))
        assert shown["auc"] == pytest.approx(expected, abs=2e-3)
    elif not classes:
        expected = metrics.root_mean_squared_error(held.y, scores_of(run, held))
        assert shown["rmse"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("model", ["tree", CLASSIFIER])
def test_only_the_labels_holder_ever_has_a_leafs_value(model, monkeypatch):
    seen, open_ = [], Role.open

    def watched(engine, figures):
        values = open_(engine, figures)
        pairs = zip(figures, values, strict=True)
        seen.extend(
            engine.channel.name for (name, _), x in pairs if name in (LEAVES, START) and x.any()
        )
        return values

    monkeypatch.setattr(Role, "open", watched)
    tables, joined = split_columns(with_gaps(), ["age", "ward"], ["pulse"], ["bmi", "y"])
    run = joint(tables, model, max_depth=2, **({} if model == "tree" else {"trees": 2}))
    assert set(seen) == {"p2"}
    whole = run.results["p2"].model.predictor
    assert any(any(node.value) for tree in whole.trees for node in tree)
    for name in ("p0", "p1"):
        inbox = run.simulation.network.links[name].inbox
        (shapes,) = (sent for slot, sent in inbox.items() if slot.tag == "shapes")
        assert b"value" not in shapes
        assert {sent for slot, sent in inbox.items() if slot.tag == "result"} == {encode(b"")}
        content = model_bytes(run.results[name].model)
        copy = parse_model(content, name)
        assert b'"value"' not in content and not copy.predictor.start
        assert [[n.column for n in t] for t in copy.predictor.trees] == [
            [n.column for n in t] for t in whole.trees
        ]
        with pytest.raises(InputError, match="only p2, which holds the label, has the values"):
            copy.predictor.scores(from_frame(joined, "rows"), copy.study, print)


@pytest.mark.parametrize("model", ["tree", CLASSIFIER, REGRESSOR])
def test_a_holder_cannot_aim_the_splits_at_one_person(model):
    """It gives that person a label of its own, and pads its file so that the label seems common."""
    frame = clinic(400).assign(y=0.0)
    frame.loc[frame.age[:200].idxmax(), "y"] = frame.loc[300:, "y"] = 1.0
    tables, _ = split_columns(frame, ["y"], ["age", "bmi", "ward"], shared=0.5)
    run = joint(tables, model, True, **({} if model == "tree" else {"trees": 5, "min_leaf": 5}))
    assert all(len(tree) == 1 for tree in run.model.predictor.trees)
    assert not any(np.any(value) for name, value in run.shown if name == "splits")


@pytest.mark.parametrize("model", ["tree", CLASSIFIER])
def test_a_level_of_few_shared_rows_counts_as_absent(model):
    """It is common at its party, so it is named. Its two shared rows' labels change nothing."""
    frame, found = clinic(400), []
    frame.loc[[3, 7], "ward"] = frame.loc[300:, "ward"] = "attic"
    frame["y"] = np.where((frame.ward == "east") ^ (frame.index % 9 == 0), "ill", "well")
    for label in ("ill", "well"):
        frame.loc[[3, 7], "y"] = label
        tables, _ = split_columns(frame, ["y"], ["ward"], shared=0.75)
        run = joint(tables, model, True, max_depth=1, **({} if model == "tree" else {"trees": 1}))
        found.append(means_of(run, pd.DataFrame({"ward": ["attic", "unseen"]})))
    np.testing.assert_allclose(found[0], found[1], atol=0.02)
    np.testing.assert_allclose(*found[0], atol=0.02)


@pytest.mark.parametrize("engine", [None, pytest.param("spu", marks=[support.slow, needs_spu])])
def test_two_parties_alone_grow_the_helpers_trees(tmp_path, engine):
    files = saved(tmp_path, *split_columns(clinic(100), ["age", "y"], ["ward"], shared=1)[0])
    study = ["--vertical", "--id", "id", "--label", "y", "--model", CLASSIFIER, "--trees", 1]
    study += ["--max-depth", 2, "--bins", 4, "--min-leaf", 10, "--reveal-matches", "--min-count", 1]
    alone = ["--engine", engine] if engine else ["--no-helper"]
    for name, flags in {"helped": [], "alone": alone}.items():
        support.command("simulate", *files, *study, *flags, "--out", tmp_path / name)
    helped, found = (parse_model((tmp_path / k).read_bytes(), k) for k in ("helped", "alone"))
    assert found.predictor == helped.predictor and len(found.predictor.trees[0]) > 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--patience", 3, "--holdout", 0.2], "Let --cv 5 choose the rounds"),
        (["--alpha", "0,1"], "takes a list only with --cv"),
        (["--min-count", 60], "only 100 shared rows to train on"),
        (["--compute", "b,c"], "Write the plan with --compute a,b"),
    ],
)
def test_refusals(tmp_path, options, message):
    frame = clinic(100).assign(y=np.arange(100.0))
    files = saved(tmp_path, *split_columns(frame, ["age", "y"], ["bmi"], ["pulse"], shared=1)[0])
    study = ["--vertical", "--id", "id", "--label", "y", "--model", REGRESSOR]
    assert message in error_of("simulate", *files, *study, *options)


def test_a_later_attempt_grows_only_the_rounds_that_are_left(monkeypatch):
    class Kept(Checkpoints):
        def __init__(self, earlier):
            self.earlier, self.new = earlier, []

        def keep(self, content):
            self.new.append(content)

        def recall(self):
            return self.earlier

    def attempt(earlier):
        kept = Kept(earlier)
        monkeypatch.setattr("unpooled.mpc.engine.Checkpoints", lambda: kept)
        return joint(tables, CLASSIFIER, trees=4, max_depth=2).model.predictor, kept.new

    tables, _ = split_columns(with_gaps(classes=3), ["bmi", "y"], ["age", "ward"])
    whole, rounds = attempt([])
    assert attempt(rounds[:3]) == (whole, rounds[3:]) and len(rounds) == 4


@pytest.mark.parametrize("model", [["tree"], [CLASSIFIER, "--trees", 3]])
def test_the_audit_finds_no_row_in_the_model_or_the_bands(tmp_path, model):
    frame = clinic(400).rename_axis("id").reset_index()
    frame.loc[340:, "y"] = None
    files = saved(tmp_path, frame[["id", "pulse", "y"]], frame[["id", "age", "bmi", "ward"]])
    study = ["--vertical", "--id", "id", "--label", "y", "--max-depth", 3, "--joint-scoring"]
    found = support.result_of("audit", *files, *study, "--model", *model)
    assert (found["rows_recovered"], found["labels_recovered"]) == (0, 0)


def test_the_audit_finds_the_one_column_that_a_band_of_trees_gives_away(tmp_path):
    frame = clinic(400).rename_axis("id").reset_index()
    frame["old"], frame.loc[340:, "y"] = np.where(frame.age > 55, "yes", "no"), None
    files = saved(tmp_path, frame[["id", "y"]], frame[["id", "old"]])
    study = ["--vertical", "--id", "id", "--label", "y", "--model", "tree", "--joint-scoring"]
    assert support.result_of("audit", *files, *study)["rows_recovered"] == 60
