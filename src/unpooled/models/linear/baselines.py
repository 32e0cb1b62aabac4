"""The other ways to a linear model: pooling the rows, working alone, and averaging."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import msgspec
import numpy as np

from unpooled.arrays import Features, Floats
from unpooled.arrays.rows import Rows
from unpooled.evidence import Metrics
from unpooled.models.family import Contender
from unpooled.models.linear.base import LinearModel, fit_alone
from unpooled.models.linear.design import labelled_rows, outputs_of, statistics_of
from unpooled.models.linear.gradient_steps import FEDAVG_ROUNDS, fedavg
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.task import Task
from unpooled.models.model import Model
from unpooled.models.predictor import Predictor
from unpooled.schema.encode import encode, unscaled
from unpooled.schema.labels import class_weights
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Schema
from unpooled.stats import moments
from unpooled.stats.links import IDENTITY
from unpooled.stats.scoring import exact_metrics
from unpooled.study.base import Study

FEDAVG_RATES = (0.1, 0.3, 1.0, 3.0, 10.0)  # times a step that is stable for any table


class LinearBaselines:
    """Every method gets the joint model's encoding and labels, and no guard."""

    def __init__(
        self,
        family: LinearModel,
        model: Model,
        tables: Mapping[str, PartyTable],
        fedavg_rate: float | None,
    ) -> None:
        study = cast(LinearStudy, model.study)
        self._solver = family.solver(study)
        self._schema = schema = _unrounded(model.schema, study, tables)
        objective = family.objective(study, outputs_of(model.schema))
        labelled = {name: _labelled(table, schema, study) for name, table in tables.items()}
        labels, weights = np.concatenate([y for _, y in labelled.values()]), None
        if study.classifies:
            sizes = np.bincount(labels.astype(np.intp), minlength=len(model.schema.label.classes))
            weights = class_weights(study, model.schema.label, sizes.astype(np.float64))
        self._parts = {
            name: labelled_rows(*pair, schema, objective, weights)
            for name, pair in labelled.items()
        }
        rows = pooled_rows(list(self._parts.values()))
        origin = np.zeros(rows.features.shape[1])
        _, mean, variance = moments.moments_from(moments.sums_about(rows.features, origin), origin)
        label = (labels.mean(), labels.var()) if study.regresses else (0.0, 1.0)
        statistics = statistics_of(study, objective, mean, variance, label)
        self._task = Task(study, objective, family.objective, rows, len(rows), statistics)
        self.pooled = self._predictor(self._reference(family, weights))
        self.fedavg_rate = fedavg_rate or min(FEDAVG_RATES, key=self._fedavg_objective)

    def others(self) -> Iterator[tuple[str, Contender]]:
        alone = {
            name: fit_alone(self._solver, self._task, rows) if len(rows) else None
            for name, rows in self._parts.items()
        }
        trained = {name: weights for name, weights in alone.items() if weights is not None}
        traffic = 2 * 8 * self.pooled.weights.size * (len(alone) - 1)
        weighings: dict[str, Callable[[str], float]] = {
            "equal": lambda name: 1.0,
            "by size": lambda name: len(self._parts[name]),
            "by accuracy": lambda name: self._training_score(self._parts[name], trained[name]),
        }
        some = f"{len(trained)} parties" if len(trained) != 1 else "only party"
        for how, weigh in weighings.items():
            partial = how == "equal" and len(trained) < len(alone)
            mean = None
            if trained:
                shares = list(map(weigh, trained))
                mean = self._predictor(np.average(list(trained.values()), 0, shares))
            note = f"of the {some} that can train alone" if partial else ""
            yield f"average, {how}", Contender(mean, 1, traffic, note)
        averaged = self._predictor(self._fedavg(self.fedavg_rate))
        yield "FedAvg", Contender(averaged, FEDAVG_ROUNDS, traffic * FEDAVG_ROUNDS)
        for name, weights in alone.items():
            if weights is None:
                yield f"{name} alone", Contender(None, 0, 0, "cannot train alone, having one class")
            else:
                yield f"{name} alone", Contender(self._predictor(weights), 0, 0)

    def distance(self, predictor: Predictor) -> Metrics:
        objective, rows, best = self._task.objective, self._task.rows, self.pooled.weights
        if not objective.has_optimum:
            return {}
        weights, optimum = self._weights_of(predictor), objective.value(rows, best)
        return {
            "gap": (objective.value(rows, weights) - optimum) / (abs(optimum) or 1.0),
            "distance": float(np.linalg.norm(weights - best) / (np.linalg.norm(best) or 1.0)),
        }

    def _weights_of(self, predictor: Predictor) -> Floats:
        """Return the weights on the unrounded scaling; a secure model holds a rounded one."""
        if (linear := cast(LinearPredictor, predictor)).schema == self._schema:
            return linear.weights
        (slopes, intercepts), (_, centre, scale) = linear.coefficients(), self._schema.scaling()
        at_centre = intercepts + slopes @ centre - self._schema.label.centre
        return np.column_stack([slopes * scale, at_centre])

    def _predictor(self, weights: Floats) -> LinearPredictor:
        return LinearPredictor(schema=self._schema, weights=weights)

    def _reference(self, family: LinearModel, class_weights: Floats | None) -> Floats:
        task, study, features = self._task, self._task.study, self._task.rows.features
        estimator, labels = family.reference(study, task.total_rows), task.truth_of(task.rows)
        lacks_a_class = study.classifies and 1 < len(np.unique(labels)) < task.objective.outputs
        if estimator is None or lacks_a_class:
            return self._solver.train_alone(task, task.rows)
        shared: dict[str, Any] = {"fit_intercept": study.intercept, "random_state": study.seed}
        if class_weights is not None:
            shared["class_weight"] = dict(enumerate(class_weights))
        estimator.set_params(**{k: v for k, v in shared.items() if k in estimator.get_params()})
        if not isinstance(features, np.ndarray):
            features = features.copy()
            features.indices = features.indices.astype(np.int32)
            features.indptr = features.indptr.astype(np.int32)
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(features, labels)
        found = estimator.coef_
        found = np.atleast_2d(found if isinstance(found, np.ndarray) else found.toarray())
        weights = np.column_stack([found, np.broadcast_to(estimator.intercept_, len(found))])
        return weights if study.supervised else weights / (study.nu * task.total_rows)

    def _fedavg(self, rate: float) -> Floats:
        task, parts = self._task, [rows for rows in self._parts.values() if len(rows)]
        return fedavg(task.objective, task.statistics, parts, rate, task.study.seed)

    def _fedavg_objective(self, rate: float) -> float:
        """Return FedAvg's objective on the pooled rows.

        Real parties could not tune the rate as freely.
        """
        with np.errstate(all="ignore"):
            reached = self._task.objective.value(self._task.rows, self._fedavg(rate))
        return reached if np.isfinite(reached) else np.inf

    def _training_score(self, rows: Rows, weights: Floats) -> float:
        """Return accuracy or R² on one party's training rows, or 1 for any outlier model."""
        if not self._task.study.supervised:
            return 1.0
        metrics = exact_metrics(
            self._task.scored(rows, weights), len(self._schema.label.classes), IDENTITY
        )
        return max(metrics.get("accuracy") or metrics.get("r2") or 0.0, 1e-6)


def _unrounded(schema: Schema, study: LinearStudy, tables: Mapping[str, PartyTable]) -> Schema:
    """Return the schema with exact means and spreads, as secure training without a kernel has."""
    if not study.privacy.uses_engine or schema.fourier:
        return schema
    origin = schema.scaling().mean
    parts = [unscaled(table.table, schema, lambda text: None) for table in tables.values()]
    sums = np.sum([moments.sums_about(part, origin) for part in parts], axis=0)
    centres = study.standardize and isinstance(parts[0], np.ndarray)
    schema = moments.with_scaling(
        schema, moments.moments_from(sums, origin), centres, study.standardize
    )
    if not schema.label.centre:
        return schema
    labels = [labels_of(table, schema.label, study, lambda text: None) for table in tables.values()]
    label = msgspec.structs.replace(schema.label, centre=float(np.concatenate(labels).mean()))
    return msgspec.structs.replace(schema, label=label)


def _labelled(party_table: PartyTable, schema: Schema, study: Study) -> tuple[Features, Floats]:
    labels = labels_of(party_table, schema.label, study, lambda text: None)
    known = labels >= 0 if study.classifies else np.ones(len(labels), bool)
    return encode(party_table.keep(known).table, schema, lambda text: None), labels[known]


def pooled_rows(parts: Sequence[Rows]) -> Rows:
    from scipy import sparse

    tables = [part.features for part in parts]
    features = (
        np.vstack(tables) if isinstance(tables[0], np.ndarray) else sparse.vstack(tables, "csr")
    )
    sample_weights = [part.sample_weights for part in parts if part.sample_weights is not None]
    offsets = [part.offsets for part in parts if part.offsets is not None]
    return Rows(
        features,
        np.hstack([part.targets for part in parts]),
        np.hstack(sample_weights) if sample_weights else None,
        np.hstack(offsets) if offsets else None,
    )
