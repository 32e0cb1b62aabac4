"""Stored models as fitted estimators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unpooled.errors import InputError
from unpooled.estimators import models, regression, trees
from unpooled.estimators.base import Estimator
from unpooled.evaluation.predictions import joint_predictions, prediction_columns
from unpooled.models.model import Model
from unpooled.models.model_file import load_model
from unpooled.runs.result import Result, StudyResult

_ESTIMATORS = (
    models.SVC,
    models.SVR,
    models.OneClassSVM,
    models.Perceptron,
    models.LogisticRegression,
    models.ElasticNet,
    regression.LinearRegression,
    regression.PoissonRegressor,
    regression.NegativeBinomialRegressor,
    regression.CoxPH,
    trees.C45Classifier,
    trees.GradientBoostingClassifier,
    trees.GradientBoostingRegressor,
)


class Fitted(Estimator):
    """A model whose family has no estimator of its own. It cannot be fitted anew.

    The figures of one that predicts nothing are its attributes, such as `table_`.
    """

    def _adopt(self, model: Model, y: Any) -> Self:
        if not model.predictor.predicts:
            for name, figure in model.predictor.figures(model).items():
                setattr(self, f"{name}_", figure)
        return super()._adopt(model, y)

    def fit(self, X: Any, y: Any = None) -> Self:
        raise InputError("This model has no estimator of its own. Train with unpooled.simulate.")

    def predict(self, X: Any) -> NDArray[Any]:
        return np.array(prediction_columns(self._model, self._scores(X))["prediction"])


def load(path: str | Path) -> Any:
    """The fitted estimator in a model file, whether the command or `save` wrote it."""
    estimator = _estimator_of(load_model(path))
    estimator._warn_of_caveats()
    return estimator


def estimator_from(results: list[Result]) -> Any:
    """The fitted estimator, with what joint scoring gave any of these parties."""
    estimator = _estimator_of(results[0].model)
    estimator.predictions_ = joint_predictions(results)
    return estimator


class Analyses(dict[str, Any]):
    """A study file's results by name. `failed` has the error of each analysis that has none."""

    def __init__(self, study: StudyResult, warn: Callable[[str], None]) -> None:
        super().__init__({name: estimator_from([own]) for name, own in study.results.items()})
        self.failed = {name: own.error for name, own in study.failures.items()}
        if not self:
            said = " ".join(f"{name}: {error}" for name, error in self.failed.items())
            raise type(next(iter(self.failed.values())))(said)
        for name, error in self.failed.items():
            warn(f"{name} has no result. {error}")

    def __missing__(self, name: str) -> Any:
        raise self.failed.get(name) or KeyError(name)


def _estimator_of(model: Model) -> Any:
    kind = next((kind for kind in _ESTIMATORS if kind._family is model.family), Fitted)
    return kind._from_model(model)
