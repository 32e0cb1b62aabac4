"""The estimators of penalised linear models.

Their parameters are the command's options with underscores; docs/python.md lists them. Each `fit`
takes `parties`, one label per row, and runs the real protocols with every party in this process.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from unpooled.arrays import Floats, Indices
from unpooled.estimators.base import DEFAULT_ALPHA, DEFAULT_SOLVER, DEFAULT_TOL, DEFAULTS, Estimator
from unpooled.estimators.kinds import Classifier, Probabilistic, Regressor, Weighted
from unpooled.evaluation.predict import inliers
from unpooled.models.linear.family import chosen_study
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.model import Model
from unpooled.models.penalised import support_vectors
from unpooled.models.penalised.elastic_net import ELASTIC_NET
from unpooled.models.regression.logistic import LOGISTIC
from unpooled.models.relays.perceptron import PERCEPTRON


@dataclass(kw_only=True, repr=False, eq=False)
class Linear(Estimator):
    tol: float | None = DEFAULT_TOL
    max_rounds: int | None = None
    kernel: str = DEFAULTS.kernel
    gamma: float | None = None
    components: int = DEFAULTS.components
    shuffle: bool = DEFAULTS.shuffle
    standardize: bool = DEFAULTS.standardize

    @property
    def coef_names_(self) -> list[str]:
        """What each coefficient belongs to: a column, `column=level`, or a Fourier feature."""
        check_is_fitted(self)
        schema = self._model.schema
        if schema.fourier:
            return [f"fourier{index}" for index in range(schema.inputs)]
        return schema.encoded_names()

    def _adopt(self, model: Model, y: Any) -> Self:
        predictor = cast(LinearPredictor, model.predictor)
        self.coef_, self.intercept_ = predictor.coefficients()
        # A penalised model was fitted without its hidden terms. A regression has unknown ones.
        self.coef_[:, list(predictor.hidden)] = 0.0 if chosen_study(model).alpha else np.nan
        if hasattr(self, "alpha"):
            self.alpha_ = chosen_study(model).alpha
        return super()._adopt(model, y)


@dataclass(kw_only=True, repr=False, eq=False)
class Terms(Estimator):
    """The options of a model that Newton's method can fit."""

    reference: Mapping[str, Any] | None = None
    offset: str | None = None
    errors: str | None = None
    cluster: str | None = None
    subgroups: Sequence[str] | None = None
    propensity: str | None = None
    estimand: str | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class _Classifier(Classifier, Linear):
    fit_intercept: bool = DEFAULTS.intercept
    class_weight: str | Mapping[Any, float] | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegressor(Regressor, Linear):
    fit_intercept: bool = DEFAULTS.intercept

    def _adopt(self, model: Model, y: Any) -> Self:
        super()._adopt(model, y)
        self.coef_ = self.coef_[0]
        return self


@dataclass(kw_only=True, repr=False, eq=False)
class SVC(_Classifier):
    """Support vector classifier: `LinearSVC(loss="hinge", C=1 / (alpha * rows))` on all rows.

    >>> import numpy as np
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> svm = SVC(alpha=0.01, privacy="basic").fit(X, y, parties=np.arange(len(y)) % 3)
    >>> svm.gap_bound_ < 1e-4
    True
    """

    alpha: float | Sequence[float] = DEFAULT_ALPHA
    cv: int | None = None
    metric: str | None = None
    solver: str = DEFAULT_SOLVER

    _family = support_vectors.SVM


@dataclass(kw_only=True, repr=False, eq=False)
class Perceptron(_Classifier):
    """Rosenblatt's Perceptron, which reads the tables in turn. `average` gives its mean weights.

    >>> X, y = [[0, 0], [0, 1], [3, 3], [3, 4]], ["no", "no", "yes", "yes"]
    >>> Perceptron().fit(X, y).stopped_
    'converged'
    """

    average: bool = False

    _family = PERCEPTRON


@dataclass(kw_only=True, repr=False, eq=False)
class LogisticRegression(Weighted, Probabilistic, Terms, _Classifier):
    """Multinomial logistic regression: scikit-learn's with `C=1 / (alpha * rows)` on all rows.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> LogisticRegression().fit(X, y).predict_proba(X[:1]).round(1).tolist()
    [[1.0, 0.0, 0.0]]
    """

    alpha: float | Sequence[float] = DEFAULT_ALPHA
    cv: int | None = None
    metric: str | None = None
    solver: str = DEFAULT_SOLVER
    l1_ratio: float = 0.0
    intervals: bool | None = None

    _family = LOGISTIC


@dataclass(kw_only=True, repr=False, eq=False)
class SVR(LinearRegressor):
    """Support vector regression: `LinearSVR` on all rows, with the label less its mean.

    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> SVR(epsilon=0).fit(X, y).coef_.round(2).tolist()
    [2.0]
    """

    alpha: float | Sequence[float] = DEFAULT_ALPHA
    cv: int | None = None
    metric: str | None = None
    epsilon: float = DEFAULTS.epsilon
    solver: str = DEFAULT_SOLVER

    _family = support_vectors.SVR


@dataclass(kw_only=True, repr=False, eq=False)
class ElasticNet(LinearRegressor):
    """Least squares with the penalty of Zou and Hastie (2005): scikit-learn's on all rows.

    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> round(ElasticNet(alpha=0).fit(X, y).intercept_, 3)
    1.0
    """

    alpha: float | Sequence[float] = DEFAULT_ALPHA
    cv: int | None = None
    metric: str | None = None
    l1_ratio: float = DEFAULTS.l1_ratio
    solver: str = DEFAULT_SOLVER
    intervals: bool = False

    _family = ELASTIC_NET

    def _adopt(self, model: Model, y: Any) -> Self:
        super()._adopt(model, y)
        self.intercept_ = float(self.intercept_[0])  # type: ignore[assignment]
        return self


@dataclass(kw_only=True, repr=False, eq=False)
class OneClassSVM(OutlierMixin, Linear):  # type: ignore[misc]
    """Outlier detection (Schölkopf and others, 2001), with `SGDOneClassSVM`'s objective.

    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit(X).predict([[0, 0], [9, 9]]).tolist()
    [1, -1]
    """

    nu: float = DEFAULTS.nu
    kernel: str = support_vectors.ONE_CLASS.defaults["kernel"]
    solver: str = DEFAULT_SOLVER

    _family = support_vectors.ONE_CLASS
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"parties": True}

    def fit(self, X: Any, y: Any = None, *, parties: Any = None) -> Self:
        """Train across the parties that `parties` names; None is one party. `y` is ignored."""
        return self._fit(X, None, parties)

    def decision_function(self, X: Any) -> Floats:
        """Negative for outliers."""
        return self._scores(X)[:, 0]

    def score_samples(self, X: Any) -> Floats:
        return np.asarray(self.decision_function(X) + self.offset_)

    def predict(self, X: Any) -> Indices:
        """1 for an inlier, -1 for an outlier."""
        return inliers(self._scores(X))

    def _adopt(self, model: Model, y: Any) -> Self:
        super()._adopt(model, y)
        self.coef_, self.offset_ = self.coef_[0], -self.intercept_
        return self
