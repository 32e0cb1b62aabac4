"""Train the model that the pooled table would give, without pooling the tables.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unpooled.errors import (
    InputError,
    PeerError,
    PrivacyError,
    UnpooledError,
    UnpooledWarning,
    Waiting,
)

if TYPE_CHECKING:
    from unpooled.estimators.joining import join
    from unpooled.estimators.loading import load
    from unpooled.estimators.models import (
        SVC,
        SVR,
        ElasticNet,
        LogisticRegression,
        OneClassSVM,
        Perceptron,
    )
    from unpooled.estimators.regression import (
        CoxPH,
        LinearRegression,
        NegativeBinomialRegressor,
        PoissonRegressor,
    )
    from unpooled.estimators.simulating import simulate
    from unpooled.estimators.splitter import PartyKFold
    from unpooled.estimators.trees import (
        C45Classifier,
        GradientBoostingClassifier,
        GradientBoostingRegressor,
    )

__version__ = "0.1.0"

__all__ = [
    "SVC",
    "SVR",
    "C45Classifier",
    "CoxPH",
    "ElasticNet",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "InputError",
    "LinearRegression",
    "LogisticRegression",
    "NegativeBinomialRegressor",
    "OneClassSVM",
    "PartyKFold",
    "PeerError",
    "Perceptron",
    "PoissonRegressor",
    "PrivacyError",
    "UnpooledError",
    "UnpooledWarning",
    "Waiting",
    "join",
    "load",
    "simulate",
]

_HOMES = {
    "PartyKFold": "splitter",
    "join": "joining",
    "load": "loading",
    "simulate": "simulating",
    **dict.fromkeys(
        ("CoxPH", "LinearRegression", "NegativeBinomialRegressor", "PoissonRegressor"), "regression"
    ),
    **dict.fromkeys(
        ("C45Classifier", "GradientBoostingClassifier", "GradientBoostingRegressor"), "trees"
    ),
}


def __getattr__(name: str) -> Any:
    """Import on first use: scikit-learn takes a second to load, and the command needs none."""
    if name not in __all__:
        raise AttributeError(f"module 'unpooled' has no attribute {name!r}")
    return getattr(import_module(f"unpooled.estimators.{_HOMES.get(name, 'models')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
