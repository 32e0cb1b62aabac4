"""The estimators of trees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unpooled.estimators.base import Estimator
from unpooled.estimators.kinds import Probabilistic, Regressor, Weighted
from unpooled.models.model import Model
from unpooled.models.trees import family as trees
from unpooled.models.trees.options import TreeStudy

_DEFAULTS = TreeStudy()


@dataclass(kw_only=True, repr=False, eq=False)
class _Trees(Estimator):
    min_leaf: int = _DEFAULTS.min_leaf
    max_depth: int | None = _DEFAULTS.max_depth
    bins: int = _DEFAULTS.bins

    _fewest_rows = 2

    def _adopt(self, model: Model, y: Any) -> Self:
        figures = model.predictor.figures(model)
        self.n_trees_, self.n_leaves_ = figures["trees"], figures["leaves"]
        shares = figures["importances"]
        names = getattr(self, "feature_names_in_", shares)
        self.feature_importances_ = np.array([shares.get(name, 0.0) for name in names])
        if "rules" in figures:
            self.rules_ = figures["rules"]
        return super()._adopt(model, y)


@dataclass(kw_only=True, repr=False, eq=False)
class _Boosting(_Trees, Weighted):
    min_leaf: int = trees.BOOSTED_DEFAULTS["min_leaf"]
    max_depth: int | None = trees.BOOSTED_DEFAULTS["max_depth"]
    trees: int = _DEFAULTS.trees
    learning_rate: float = _DEFAULTS.learning_rate
    patience: int | None = None
    alpha: float | Sequence[float] = _DEFAULTS.alpha
    cv: int | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class C45Classifier(Probabilistic, _Trees):
    """A decision tree (Quinlan, 1993): Weka's J48 without subtree raising, on all rows.

    >>> X, y = [[k // 10] for k in range(20)], ["low"] * 10 + ["high"] * 10
    >>> [(*rule["if"], rule["then"]) for rule in C45Classifier().fit(X, y).rules_]
    [('x0 <= 0.5', 'low'), ('x0 > 0.5', 'high')]
    """

    confidence: float = _DEFAULTS.confidence

    _family = trees.TREE


@dataclass(kw_only=True, repr=False, eq=False)
class GradientBoostingClassifier(Probabilistic, _Boosting):
    """Second-order histogram boosting, as in scikit-learn's `HistGradientBoostingClassifier`.

    >>> X, y = [[k] for k in range(90)], [k // 30 == 1 for k in range(90)]
    >>> GradientBoostingClassifier(trees=20).fit(X, y).predict([[5], [45], [85]]).tolist()
    [False, True, False]
    """

    class_weight: str | Mapping[Any, float] | None = None

    _family = trees.BOOSTED_CLASSIFIER


@dataclass(kw_only=True, repr=False, eq=False)
class GradientBoostingRegressor(Regressor, _Boosting):
    """The same for the squared error, as in scikit-learn's `HistGradientBoostingRegressor`.

    >>> X, y = [[k] for k in range(60)], [3.0] * 30 + [7.0] * 30
    >>> GradientBoostingRegressor().fit(X, y).predict([[5], [55]]).round(2).tolist()
    [3.0, 7.0]
    """

    _family = trees.BOOSTED_REGRESSOR
