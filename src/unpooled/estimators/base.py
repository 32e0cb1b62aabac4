"""What all estimators share: their options, fitting by simulation, and fitted attributes."""

import logging
import secrets
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from unpooled.arrays import Floats
from unpooled.errors import InputError, UnpooledWarning
from unpooled.estimators.inputs import divide, new_table, training_table, with_label, with_weights
from unpooled.evaluation.predict import scores_of
from unpooled.listener import Listener
from unpooled.models.family import Family
from unpooled.models.linear.options import LinearStudy
from unpooled.models.model import Model
from unpooled.models.model_file import save_model
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation
from unpooled.schema.types import Block
from unpooled.study.privacy import Privacy
from unpooled.tables.frames import as_table
from unpooled.tables.options import ReadOptions
from unpooled.tables.table import Matrix, Table

_STUDY_NAMES = {"random_state": "seed", "fit_intercept": "intercept"}
_LISTS = (
    "features",
    "drop",
    "categorical",
    "positive",
    "columns",
    "compute",
    "strata",
    "subgroups",
)
_READING = ("decimal", "date_order", "na")
# They decide which other options bear on a study.
_CONTEXT = ("kernel", "privacy", "solver", "time", "event", "cv")
# A search may carry these along where they mean nothing, as it may `gamma` in scikit-learn.
_OPTIONAL = ("gamma", "components", "engine", "dp_delta", "shuffle", "metric")

DEFAULTS = LinearStudy()

# With `cv` or `intervals`, an alpha that was left out has other defaults, as in the command. It is
# told from a 0.001 that was given by being this very object, so `alpha` is a plain number always.
DEFAULT_ALPHA = float(str(DEFAULTS.alpha))
DEFAULT_TOL = float(str(DEFAULTS.tol))  # likewise, since mpc has its own for the hinge losses
DEFAULT_SOLVER = "".join(DEFAULTS.solver)  # and as robust errors need newton,
DEFAULT_MISSING = "".join(DEFAULTS.missing)  # and as a formula drops incomplete rows


class Warner(Listener):
    """Raises each different warning once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        logging.getLogger("unpooled").info(text)

    def warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            warnings.warn(text, UnpooledWarning, stacklevel=2)


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    privacy: str = str(DEFAULTS.privacy)
    engine: str | None = None
    dp_epsilon: float | None = None
    dp_delta: float = DEFAULTS.dp_delta
    random_state: int | np.random.RandomState | None = DEFAULTS.seed
    features: Sequence[str] | None = None
    drop: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    missing: str = DEFAULT_MISSING
    formula: str | None = None
    where: str | None = None
    min_count: int = DEFAULTS.min_count
    bounds: Mapping[str, tuple[float, float]] | None = None
    levels: Mapping[str, Sequence[Any]] | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    na: Literal["missing", "text"] | None = None

    _family: ClassVar[Family[Any]]
    _fewest_rows: ClassVar[int] = 1

    def _fit(self, X: Any, y: Any, parties: Any, sample_weight: Any = None) -> Self:
        options = self._options()
        formula = options.pop("formula", None)
        table, y, label = training_table(self, X, y, self._family, formula, self._reading())
        options |= {"formula": with_label(formula, label)} if formula else {"label": label}
        return self._train(table, options, parties, sample_weight, y)

    def _train(
        self, table: Table | Matrix, options: dict[str, Any], parties: Any, weights: Any, y: Any
    ) -> Self:
        self._by_name = hasattr(self, "feature_names_in_") and not isinstance(table, Matrix)
        if weights is not None:
            table, options["weights"] = with_weights(table, weights)
        tables = divide(table, parties)
        simulation = Simulation(tables, make_study(options, alone=len(tables) == 1), Warner())
        return self._adopt(next(iter(simulation.run(looks_locally=False).values())).model, y)

    def save(self, path: str | Path) -> None:
        """Write the model, with its preprocessing and no rows, as JSON."""
        check_is_fitted(self)
        save_model(self._model, path)

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        settings = model.study.settings()
        names = {name: _STUDY_NAMES.get(name, name) for name in cls._get_param_names()}
        self = cls(**{name: settings[own] for name, own in names.items() if own in settings})
        columns = [column.name for column in model.schema.columns]
        self._by_name, self.n_features_in_ = bool(columns), len(columns) or model.schema.width
        if columns:
            self.feature_names_in_ = np.array(columns, dtype=object)
        return self._adopt(model, None)

    def _adopt(self, model: Model, y: Any) -> Self:
        """Set the fitted attributes. `y` is the training labels, if they are known."""
        self._model, training = model, model.training
        self.n_rounds_, self.stopped_ = training.rounds, training.stopped
        self.unfinished_, self.withheld_ = model.unfinished, training.withheld
        self.objective_, self.gap_bound_ = training.objective, training.gap_bound
        validation = model.evidence.validation
        self.validation_ = validation and validation.metrics
        self.by_party_ = msgspec.to_builtins(model.evidence.by_party)
        self.event_ = model.event
        self.intervals_ = msgspec.to_builtins(model.evidence.intervals)
        for name, records in model.evidence.plain().items():
            setattr(self, f"{name}_", records)
        return self

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        self._warn_of_caveats()
        table = new_table(self, X, self._by_name, self._reading())
        columnar = not isinstance(self._model.schema.features[0], Block)
        if columnar and isinstance(table, Matrix) and isinstance(table.values, np.ndarray):
            table = as_table(table, list(getattr(self, "feature_names_in_", ())))
        return scores_of(self._model, table, Warner().warn)

    def _warn_of_caveats(self) -> None:
        for caveat in self._model.caveats():
            warnings.warn(caveat, UnpooledWarning, stacklevel=3)

    def _reading(self) -> ReadOptions:
        return ReadOptions(decimal=self.decimal, date_order=self.date_order, na=self.na)

    def _options(self, **more: Any) -> dict[str, Any]:
        given = study_options({k: v for k, v in self.get_params().items() if k not in _READING})
        given |= {"model": self._family.name, **more}
        if "tol" in given:
            given["tol"] = given["tol"] or 0.0
        if given.get("intervals") == getattr(type(self), "intervals", None):
            given.pop("intervals", None)
        given = _without_defaults(given)
        context = self._family.make_study({k: given[k] for k in _CONTEXT if given.get(k)})
        return {k: value for k, value in given.items() if k not in _OPTIONAL or context.fits(k)}

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a default would count as given, so the class supplies it anew."""
        return _without_defaults(super().__getstate__())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.non_deterministic = self.privacy in (Privacy.DP, Privacy.MPC)
        return tags


def study_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {_STUDY_NAMES.get(name, name): _plain(name, value) for name, value in parameters.items()}


def _without_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, object] = {"alpha": DEFAULT_ALPHA, "tol": DEFAULT_TOL}
    defaults |= {"solver": DEFAULT_SOLVER, "missing": DEFAULT_MISSING}
    return {k: value for k, value in values.items() if value is not defaults.get(k, defaults)}


def _plain(name: str, value: Any) -> Any:
    """A parameter in the plain types of a study."""
    if name == "random_state" and value is None:
        return secrets.randbits(32)
    if isinstance(value, np.random.RandomState):
        return int(value.randint(2**31))
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None:
        return None
    if name in _LISTS:
        return _texts(value)
    if name == "levels" and isinstance(value, Mapping):
        return {str(column): _texts(levels) for column, levels in value.items()}
    if name == "reference" and isinstance(value, Mapping):
        return {str(column): str(level) for column, level in value.items()}
    if name == "class_weight" and isinstance(value, Mapping):
        if not all(
            isinstance(weight, Real) and 0 <= float(weight) < np.inf for weight in value.values()
        ):
            raise InputError("class_weight must hold finite weights, 0 or more.")
        return {str(label): float(weight) for label, weight in value.items()}
    if name == "bounds" and isinstance(value, Mapping):
        return {str(column): np.asarray(pair).tolist() for column, pair in value.items()}
    return value


def _texts(values: Any) -> list[str]:
    several = np.iterable(values) and not isinstance(values, str)
    return [str(value) for value in (values if several else [values])]
