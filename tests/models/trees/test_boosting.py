import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, ensemble, metrics
from sklearn.model_selection import train_test_split

import support
import unpooled

LEVELS = ["basic", pytest.param("mpc", marks=support.slow)]


def boosted(X, y, parties, regresses=False, weights=None, **options):
    kind = unpooled.GradientBoostingRegressor if regresses else unpooled.GradientBoostingClassifier
    return kind(**{"privacy": "basic", **options}).fit(X, y, weights, parties=parties)


def exact(privacy):
    return {"min_count": 1} if privacy == "mpc" else {}


def peer(X, y, regresses=False, weights=None, **options):
    kind = getattr(ensemble, "HistGradientBoosting" + ("Regressor" if regresses else "Classifier"))
    options = {"max_depth": 5, "max_leaf_nodes": None, "early_stopping": False, **options}
    return kind(**options).fit(X, y, weights)


@pytest.mark.parametrize("privacy", LEVELS)
def test_adult_sorted_by_label(data_dir, privacy):
    train, test = support.adult(data_dir).sort_values("income"), support.adult(data_dir, "test")
    X, parties = train.drop(columns="income"), support.blocks(len(train), 3)
    chances = boosted(X, train.income, parties, privacy=privacy).predict_proba(test)[:, 1]
    assert metrics.roc_auc_score(test.income, chances) >= 0.925


@pytest.mark.parametrize("privacy", LEVELS)
@support.slow
def test_bank_and_wine_beside_scikit_learn(data_dir, privacy):
    frame = support.bank(data_dir)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    X, new, y, truth = train_test_split(frame.drop(columns="y"), frame.y, random_state=0)
    fits = boosted(X, y, support.blocks(len(y), 3), privacy=privacy), peer(X, y)
    ours, theirs = (metrics.roc_auc_score(truth, fit.predict_proba(new)[:, 1]) for fit in fits)
    assert ours >= theirs - 0.005
    X, new, y, truth = train_test_split(*support.wine(data_dir), random_state=0)
    options = {"privacy": privacy, **exact(privacy)}
    fits = boosted(X, y, support.blocks(len(y), 3), True, **options), peer(X, y, True)
    ours, theirs = (metrics.root_mean_squared_error(truth, fit.predict(new)) for fit in fits)
    assert ours <= 1.01 * theirs


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_on_short_scales_it_is_scikit_learns(privacy, classes):
    """With gaps and weights. A leaf's value is rounded to 8 bits."""
    random = np.random.default_rng(classes)
    X, weights = random.integers(6, size=(900, 3)).astype(float), random.uniform(0.5, 2, 900)
    y = X[:, 0] - (X[:, 1] - 2) ** 2 / 3 + random.normal(size=900)
    y = np.digitize(y, [0.5, 2.5][: classes - 1]) if classes else y
    X[::7, 1], parties = np.nan, support.blocks(900, 3)
    options = {"privacy": privacy, "trees": 4, "max_depth": 2, **exact(privacy)}
    ours = boosted(X, y, parties, not classes, weights, **options)
    theirs = peer(X, y, not classes, weights, max_iter=4, max_depth=2)
    method = "predict_proba" if classes else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=0.01)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.5, 1: 3.0}, None])
@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_class_weights_and_a_penalty_are_scikit_learns(privacy, class_weight):
    X, y = short_scales(2)
    options = {"max_depth": 3, "class_weight": class_weight}
    ours = boosted(X, y, y, privacy=privacy, trees=3, alpha=30, min_count=1, **options)
    theirs = peer(X, y, max_iter=3, l2_regularization=30, **options)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.003)


def short_scales(classes, rows=900):
    """Three columns of six values, one with gaps, so that every learner has the same bins."""
    random = np.random.default_rng(classes)
    X = pd.DataFrame(random.integers(6, size=(rows, 3)).astype(float), columns=[*"uvw"])
    y = (X.u - (X.v - 2) ** 2 / 3 + random.normal(size=rows)).to_numpy()
    X.loc[::7, "v"] = np.nan
    return X, np.digitize(y, [2.5, 0.5][: classes - 1][::-1]) if classes else y


def losses_by_round(X, y, folds, regresses, **options):
    """Scikit-learn's mean loss on the held-out folds after each round."""
    total = 0.0
    for fold in np.unique(folds):
        fit, out = peer(X[folds != fold], y[folds != fold], regresses, **options), folds == fold
        stages = fit.staged_predict(X[out]) if regresses else fit.staged_predict_proba(X[out])
        loss = metrics.mean_squared_error if regresses else metrics.log_loss
        total += np.array([loss(y[out], stage) for stage in stages]) * out.mean()
    return total


@pytest.mark.parametrize(("privacy", "classes"), [("basic", 0), ("basic", 3), ("mpc", 2)])
def test_cross_validation_picks_the_alpha_and_the_rounds_that_scikit_learn_would(privacy, classes):
    (X, y), alphas = short_scales(classes, 400), [0.0, 8.0]
    options = {"learning_rate": 1.0 if privacy == "basic" else 0.5, "max_depth": 2}
    options["learning_rate"] /= 1 + (classes > 2)
    rounds = 4 if privacy == "mpc" else 25
    ours = boosted(
        *(X, y, support.blocks(400, 2), not classes),
        privacy=privacy,
        cv=2,
        alpha=alphas,
        trees=rounds,
        **options | exact(privacy),
    )
    folds = np.tile(np.random.RandomState(0).permutation(200) % 2, 2)
    expected = np.array(
        [
            losses_by_round(
                X, y, folds, not classes, max_iter=rounds, l2_regularization=a, **options
            )
            for a in alphas
        ]
    )
    search = ours._model.evidence.search
    np.testing.assert_allclose(np.negative(search.scores), expected.min(axis=1), rtol=0.03)
    assert expected[alphas.index(search.alpha), ours.n_rounds_ - 1] < 1.02 * expected.min()
    assert privacy == "mpc" or ours.n_rounds_ < rounds


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_a_party_of_three_rows_or_one_class_changes_nothing(privacy):
    frame = support.clinic(300)
    X, y = frame.drop(columns="y"), frame.y
    awkward = np.where(frame.index < 3, "tiny", y)
    options = {"trees": 3, **exact(privacy)}
    fits = [boosted(X, y, own, privacy=privacy, **options) for own in (awkward, frame.index % 3)]
    alone = boosted(X, y, None, **options)
    for fit in fits:
        np.testing.assert_allclose(fit.predict_proba(X), alone.predict_proba(X), atol=2e-3)


def test_several_classes_and_a_stop_on_held_out_loss():
    X, y = datasets.load_wine(return_X_y=True)
    options = {"trees": 400, "learning_rate": 0.5, "holdout": 0.3, "patience": 5, "min_leaf": 5}
    fitted = boosted(X, np.array(["z", "a", "m"])[y], np.arange(len(y)) % 3, **options)
    assert fitted.stopped_ == "converged"
    assert fitted.n_trees_ == 3 * (fitted.n_rounds_ - 5) < 1200
    assert fitted.validation_["accuracy"] > 0.9
    assert np.mean(fitted.predict(X) == np.array(["z", "a", "m"])[y]) > 0.95


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1.0), (0.0, 1e-9), (-5e14, 1e12)])
def test_labels_of_any_size(privacy, shift, scale):
    X = pd.DataFrame({"x": np.arange(120) % 4})
    y = shift + scale * (X.x.to_numpy() > 1)
    options = {"privacy": privacy, "trees": 3, "learning_rate": 1.0, "max_depth": 1}
    fitted = boosted(X, y, np.arange(120) % 3, True, **options)
    np.testing.assert_allclose(fitted.predict(X), y, rtol=0, atol=1e-3 * scale)
