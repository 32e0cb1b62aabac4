"""Stored models as fitted estimators."""

from pathlib import Path
from typing import Any

from unpooled.estimators import models
from unpooled.model import Model, load_model

_ESTIMATORS = (
    models.SVC,
    models.SVR,
    models.OneClassSVM,
    models.Perceptron,
    models.LogisticRegression,
    models.ElasticNet,
)


def load(path: str | Path) -> Any:
    """The fitted estimator in a model file, whether the command or `save` wrote it."""
    return estimator_of(load_model(path))


def estimator_of(model: Model) -> Any:
    kind = next(kind for kind in _ESTIMATORS if kind._model_name == model.study.model)
    return kind._from_model(model)
