"""The estimators of regression as statisticians fit it: unpenalised, and with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.estimators.inputs import feature_table, is_categorical, with_values
from unpooled.estimators.kinds import Weighted
from unpooled.estimators.models import Linear, LinearRegressor, Terms
from unpooled.evaluation.metrics import metrics_of, truth_of
from unpooled.models.model import Model
from unpooled.models.regression.family import STATISTICAL, Regression
from unpooled.models.regression.least_squares import LINEAR
from unpooled.models.regression.negative_binomial import NEGATIVE_BINOMIAL
from unpooled.models.regression.poisson import POISSON
from unpooled.models.survival.family import COX
from unpooled.tables.frames import from_frame, is_frame
from unpooled.tables.table import Matrix, Table


@dataclass(kw_only=True, repr=False, eq=False)
class _Statistical(Terms, Linear):
    missing: str = str(STATISTICAL["missing"])
    alpha: float | Sequence[float] | None = None
    intervals: bool | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class _Generalised(Weighted, _Statistical, LinearRegressor):
    missing: str = _Statistical.missing
    cv: int | None = None
    metric: str | None = None
    solver: str | None = None

    def _adopt(self, model: Model, y: Any) -> Self:
        super()._adopt(model, y)
        self.intercept_ = float(self.intercept_[0])  # type: ignore[assignment]
        return self


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegression(_Generalised):
    """Least squares: statsmodels' `OLS` or `WLS` on all rows.

    >>> X, y = np.arange(24)[:, None], 2 * np.arange(24) + np.tile([1, -1, -1, 1], 6)
    >>> fitted = LinearRegression().fit(X, y, parties=np.arange(24) % 3)
    >>> [round(fitted.intervals_[0][key], 3) for key in ("estimate", "standard_error")]
    [2.0, 0.031]
    """

    _family = LINEAR


@dataclass(kw_only=True, repr=False, eq=False)
class PoissonRegressor(_Generalised):
    """Counts and rates: statsmodels' `GLM` with the log link. `predict` gives the expected count.

    >>> X, y = [[0]] * 5 + [[1]] * 5, [1, 2, 2, 2, 3, 4, 6, 6, 6, 8]
    >>> round(PoissonRegressor().fit(X, y).intervals_[0]["rate_ratio"], 3)
    3.0
    """

    positive: Sequence[Any] | None = None

    _family: ClassVar[Regression] = POISSON

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class NegativeBinomialRegressor(PoissonRegressor):
    """Overdispersed counts: statsmodels' `NegativeBinomial` (NB2) on all rows.

    The variance is mean + `dispersion_` * mean**2. `predict` gives the expected count.

    >>> X, y = [[0]] * 6 + [[1]] * 6, [0, 0, 1, 1, 2, 8, 0, 1, 3, 4, 8, 20]
    >>> fitted = NegativeBinomialRegressor().fit(X, y)
    >>> round(fitted.intervals_[0]["rate_ratio"], 3), round(fitted.dispersion_, 2)
    (3.0, 1.27)
    """

    _family = NEGATIVE_BINOMIAL

    def _adopt(self, model: Model, y: Any) -> Self:
        self.dispersion_ = model.training.dispersion
        return super()._adopt(model, y)


@dataclass(kw_only=True, repr=False, eq=False)
class CoxPH(_Statistical):
    """Proportional hazards (Cox, 1972) with Efron's ties: lifelines' `CoxPHFitter` on all rows.

    `y` has two columns, each row's time and event; or leave it out, and name those columns of `X`
    with `time` and `event`.

    >>> X, y = [[k % 2] for k in range(12)], [[(k + 1) / (1 + k % 2), 1] for k in range(12)]
    >>> CoxPH().fit(X, y).intervals_[0]["hazard_ratio"] > 1
    True
    """

    time: str | None = None
    event: str | None = None
    entry: str | None = None
    times: Sequence[float] | None = None
    strata: Sequence[str] | None = None
    holdout: float | None = None
    leave_party_out: bool = False
    positive: Sequence[Any] | None = None

    _family = COX
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"parties": True}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, parties: Any = None) -> Self:
        """Train across the parties that `parties` names; None is one party."""
        table, time, event = feature_table(self, X, self._reading()), self.time, self.event
        if y is not None:
            times, events = _times_and_events(y)
            table, time = with_values(table, times, time or "time", "y")
            table, event = with_values(table, events, event or "event", "y")
        elif not (time and event):
            raise InputError("CoxPH needs y, or time= and event= to name two columns of X.")
        return self._train(table, self._options(time=time, event=event), parties, sample_weight, y)

    def decision_function(self, X: Any) -> Floats:
        """The log of each row's relative hazard."""
        return self._scores(X)[:, 0]

    def predict(self, X: Any) -> Floats:
        """Each row's hazard, relative to a row of mean numbers and reference levels."""
        return COX.link.inverse(self.decision_function(X))

    def predict_risk(self, X: Any) -> Floats:
        """Each row's risk of the event, with a column for each time in `curves_`."""
        scores = self._scores(X)
        if not (risks := self._model.risks(scores)):
            raise InputError("This model has no baseline survival. Fit it with times=[...].")
        return np.column_stack(list(risks.values()))

    def score(self, X: Any, y: Any = None) -> float:
        """Harrell's concordance over all pairs of rows."""
        scores, study = self._scores(X), self._model.study
        names = str(study.duration), str(study.label)
        table: Table | Matrix = Matrix("y", np.zeros((len(scores), 1)))
        if y is None:
            table = from_frame(X, "X", self._reading())
        else:
            for name, values in zip(names, _times_and_events(y), strict=True):
                table, _ = with_values(table, values, name, "y")
        assert isinstance(table, Table)
        truth = truth_of(self._model, table, table.require(names[1], "event"), lambda text: None)
        found = metrics_of(self._model, scores, truth)["concordance"]
        return np.nan if found is None else found

    def _adopt(self, model: Model, y: Any) -> Self:
        super()._adopt(model, y)
        self.coef_ = self.coef_[0]
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not (self.time and self.event)
        return tags


def _times_and_events(y: Any) -> tuple[Any, Any]:
    """A column of booleans is the event wherever it stands, as in scikit-survival's records."""
    if is_frame(y) or getattr(getattr(y, "dtype", None), "names", None):
        names = getattr(y, "column_names", None) or getattr(y, "columns", None)
        given = [y[name] for name in (y.dtype.names if names is None else names)]
        columns = [own if is_categorical(own) else np.asarray(own) for own in given]
    else:
        columns = list(np.asarray(y).T) if np.ndim(y) == 2 else []
    if len(columns) != 2:
        raise InputError("y must have two columns: each row's time, and its event.")
    first, second = columns
    return (second, first) if first.dtype == bool else (first, second)
