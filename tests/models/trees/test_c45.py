import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import support
import unpooled
from consortium import needs_spu
from models.trees.slow_c45 import SlowC45
from mpc.clear import ClearEngine, numbers
from mpc.studies import study
from unpooled.mpc.entropy import binary_entropy, entropy_term

WEKA = Path("/usr/share/java/weka.jar")
needs_weka = pytest.mark.skipif(not (WEKA.exists() and shutil.which("java")), reason="no Weka")


def mixed(seed, rows=500):
    """Categories and short scales with gaps, and two to four classes."""
    random, columns = np.random.default_rng(seed), {}
    classes, scores = 2 + seed % 3, 0.0
    for k in range(6):
        codes = random.integers(count := random.integers(2, 5 if k % 2 else 14), size=rows)
        scores = scores + random.normal(size=(count, classes)).cumsum(axis=0)[codes] / count**0.3
        cells = pd.Series(np.array([*"abcd"])[codes] if k % 2 else codes * 10.0 ** (k - 2))
        columns[f"x{k}"] = cells.mask(random.random(rows) < (0.15 if seed % 2 and k < 4 else 0))
    scores = 2 * (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return pd.DataFrame(columns), (scores + random.normal(size=scores.shape)).argmax(axis=1)


def tree(X, y, parties, **options):
    options = {"privacy": "basic", "min_count": 1, **options}
    return unpooled.C45Classifier(**options).fit(X, y, parties=parties)


@pytest.mark.parametrize("seed", range(12))
def test_it_is_the_slow_tree_for_any_division_of_rows(seed):
    (X, y), random = mixed(seed), np.random.default_rng(seed)
    options = {"min_leaf": int(random.choice([2, 5, 12])), "confidence": random.choice([0.1, 0.25])}
    expected = SlowC45(X, y, **options).probabilities()
    divisions = [None, y, random.integers(4, size=len(y)), np.minimum(np.arange(len(y)) // 3, 2)]
    fits = [tree(X, y, parties, **options) for parties in divisions]
    assert fits[0].n_leaves_ > 3
    assert all(fit.rules_ == fits[0].rules_ for fit in fits)
    np.testing.assert_allclose(fits[0].predict_proba(X), expected, atol=1e-6)


def by_weka(X, y, folder):
    def kind(column):
        levels = ",".join(sorted(map(str, column.dropna().unique())))
        return "numeric" if pd.api.types.is_numeric_dtype(column) else f"{{{levels}}}"

    frame = X.assign(y=[f"c{label}" for label in y])
    head = "".join(f"@attribute {name} {kind(frame[name])}\n" for name in frame)
    rows = frame.to_csv(index=False, header=False, na_rep="?")
    (path := folder / "table.arff").write_text(f"@relation t\n{head}@data\n{rows}")
    j48 = ["java", "-cp", WEKA, "weka.classifiers.trees.J48", "-S", "-M", "5", "-p", "0"]
    said = subprocess.check_output([*j48, "-t", path, "-T", path], text=True)
    lines = [line.split() for line in said.splitlines() if line.count(":") == 2]
    return np.array([line[2].split(":c")[1] for line in lines])


@needs_weka
@pytest.mark.parametrize("table", [0, 1, 2, 3, "adult"])
def test_it_predicts_as_weka(table, tmp_path, request):
    if table == "adult":
        frame = support.adult(request.getfixturevalue("data_dir")).drop(columns="fnlwgt")
        X, y = frame.drop(columns="income"), frame.income.eq(">50K").to_numpy(int)
    else:
        X, y = mixed(table, 2000)
    ours = tree(X, y, support.blocks(len(y), 3)).predict(X).astype(str)
    assert np.mean(ours == by_weka(X, y, tmp_path)) >= 0.99


def checked_splits(predictor, X, y):
    """Hold each split against the slow learner's best at its node, and count them."""
    (nodes,), slow, checked = predictor.trees, SlowC45(X, y), 0
    pending = [(nodes[0], np.ones(len(y)))]
    while pending:
        node, weights = pending.pop()
        if node.column is None:
            continue
        feature, checked = predictor.schema.features[node.column], checked + 1
        cells, chosen = X[feature.name], slow.test(feature.name, weights)
        if node.routes:
            sides = cells.map(dict(zip(feature.levels, node.routes, strict=False))).to_numpy(float)
        else:
            sides = (cells > node.threshold).where(cells.notna()).to_numpy(float)
            own = slow.scored(feature.name, np.nan_to_num(sides, nan=-1), 2, weights)
            assert own.gain >= 0.999 * slow.scored("", chosen.branches, 2, weights).gain
        assert chosen.ratio >= 0.999 * max(test.ratio for test in slow.eligible(weights))
        for branch, child in enumerate(nodes[k] for k in node.children):
            pending.append(
                (child, weights * np.where(np.isnan(sides), child.share, sides == branch))
            )
    return checked


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(k, marks=support.slow) for k in range(3, 12))]
)
def test_each_secret_split_is_within_a_thousandth_of_the_best(seed):
    X, y = mixed(seed)
    predictor = study(X.assign(y=y), 3, False, model="tree", min_count=1).model.predictor
    assert checked_splits(predictor, X, y) > 3


@pytest.mark.parametrize("privacy", ["basic", pytest.param("mpc", marks=support.slow)])
def test_adult(data_dir, privacy):
    train, test = support.adult(data_dir), support.adult(data_dir, "test")
    X, y = train.drop(columns="income"), train.income
    fitted = tree(X, y, support.blocks(len(y), 3), privacy=privacy, min_count=5)
    assert fitted.score(test, test.income) >= 0.853


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_a_branch_of_few_rows_predicts_as_its_parent(privacy):
    ward = ["east"] * 40 + ["west"] * 30 + ["attic"] * 2
    frame = pd.DataFrame({"ward": ward, "y": [1] * 40 + [0] * 32})
    levels = {"ward": ["east", "west", "attic"]}
    fitted = tree(
        frame[["ward"]], frame.y, np.arange(72) % 3, privacy=privacy, min_count=5, levels=levels
    )
    chances = fitted.predict_proba(pd.DataFrame({"ward": ["east", "west", "attic", "new"]}))[:, 1]
    np.testing.assert_allclose(chances, [1, 0, 40 / 72, 40 / 72], atol=0.01)


def test_thresholds_are_round_and_nobodys_value():
    frame = support.cancer()
    fitted = unpooled.GradientBoostingClassifier(privacy="basic", trees=20)
    predictor = fitted.fit(frame.drop(columns="y"), frame.y, parties=frame.y)._model.predictor
    cuts = {(n.column, n.threshold) for own in predictor.trees for n in own if n.threshold}
    assert len(cuts) > 50
    assert not any((frame.iloc[:, column] == cut).any() for column, cut in cuts)
    assert all(float(f"{cut:.6g}") == cut for _, cut in cuts)


@needs_spu
@support.slow
@pytest.mark.parametrize(("min_count", "level"), [(1, "basic"), (5, "mpc")])
def test_spu_grows_the_clear_tree_and_the_built_in_engines_checked_one(data_dir, min_count, level):
    X, y = support.heart(data_dir)
    options = {"parties": support.blocks(len(y), 2), "min_count": min_count}
    secure = tree(X, y, privacy="mpc", engine="spu", **options)
    expected = tree(X, y, privacy=level, **options)
    assert np.mean(secure.predict(X) == expected.predict(X)) > 0.98


def test_secret_entropies_are_as_precise_as_they_say():
    shares = np.concatenate([np.linspace(0, 1, 500), np.geomspace(1e-9, 0.01, 200)])
    secret, exact = ClearEngine().secret(shares), special.entr([shares, 1 - shares]) / np.log(2)
    np.testing.assert_allclose(numbers(entropy_term(secret)), exact[0], rtol=0, atol=5e-5)
    np.testing.assert_allclose(numbers(binary_entropy(secret)), exact.sum(0), rtol=0, atol=3e-5)
