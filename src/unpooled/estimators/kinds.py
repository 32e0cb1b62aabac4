"""What estimators of one kind share: fitting to labels, and predicting classes or numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from unpooled.arrays import Floats
from unpooled.estimators.base import Estimator
from unpooled.estimators.classes import (
    class_values,
    event_sorts_first,
    in_sorted_order,
    with_own_labels,
)
from unpooled.evaluation.predict import predicted_codes
from unpooled.models.model import Model
from unpooled.schema.labels import class_codes
from unpooled.schema.targets import label_numbers
from unpooled.stats.links import ProbabilityLink
from unpooled.tables.frames import column_from_values


@dataclass(kw_only=True, repr=False, eq=False)
class Supervised(Estimator):
    holdout: float | None = None
    leave_party_out: bool = False

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"parties": True}

    def fit(self, X: Any, y: Any = None, *, parties: Any = None) -> Self:
        """Train across the parties that `parties` names; None is one party."""
        return self._fit(X, y, parties)


class Weighted(Supervised):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, parties: Any = None) -> Self:
        """Train across the parties that `parties` names; None is one party."""
        return self._fit(X, y, parties, sample_weight)


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, Supervised):  # type: ignore[misc]
    positive: Sequence[Any] | None = None

    def decision_function(self, X: Any) -> Floats:
        """One score a row for two classes, positive for the second; else one for each class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        codes = predicted_codes(self._scores(X))
        return self.classes_[codes]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Labels are matched as in training, so `positive` applies to `y` too."""
        predicted = predicted_codes(super()._scores(X))
        labels = column_from_values(np.asarray(y).ravel(), "label", "y")
        right = predicted == class_codes(labels, self._model.schema.label)
        return float(np.average(right, weights=sample_weight))

    def _adopt(self, model: Model, y: Any) -> Self:
        if y is None:
            classes = class_values(model.schema.label)
        else:
            model, classes = with_own_labels(model, y)
        model, classes = in_sorted_order(model, classes)
        # scikit-learn's scorers take the class that sorts last for the second one.
        self._event_sorts_first = event_sorts_first(model, classes)
        self.classes_ = classes[::-1] if self._event_sorts_first else classes
        return super()._adopt(model, y)

    def _scores(self, X: Any) -> Floats:
        """The scores in the order of `classes_`."""
        scores = super()._scores(X)
        return -scores if self._event_sorts_first else scores


class Probabilistic(Classifier):
    def predict_log_proba(self, X: Any) -> Floats:
        link = self._family.link
        assert isinstance(link, ProbabilityLink)
        return link.log_inverse(self._scores(X))

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))


class Regressor(RegressorMixin, Supervised):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return self._family.link.inverse(self._scores(X))[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². Labels are read as in training, so a formula's left side applies to `y` too."""
        predicted, labels = (
            self.predict(X),
            column_from_values(np.ravel(np.asarray(y)), "label", "y"),
        )
        label = msgspec.structs.replace(self._model.schema.label, bounds=None)
        truth = label_numbers(labels, label, self._model.study, lambda text: None)
        return float(r2_score(truth, predicted, sample_weight=sample_weight))
