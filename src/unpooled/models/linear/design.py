"""The design matrix: this party's rows, encoded and scaled by the pooled statistics."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Features, Floats
from unpooled.arrays.rows import Rows
from unpooled.arrays.storage import storage_of
from unpooled.errors import InputError
from unpooled.models.linear.extras import Extras, extras_of
from unpooled.models.linear.messages import ONE_CLASS_ONLY
from unpooled.models.linear.objective import (
    FeatureStatistics,
    Objective,
    ObjectiveOf,
    class_targets,
)
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Task
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.schema.encode import Warn, encode
from unpooled.schema.labels import class_weights
from unpooled.schema.party_table import PartyTable
from unpooled.schema.scaling import transform
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Fourier, Schema
from unpooled.stats.base import Likelihood
from unpooled.stats.binning import Binning
from unpooled.stats.contrasts import Contrasts
from unpooled.stats.links import IDENTITY
from unpooled.stats.moments import Moments
from unpooled.study.base import Study


class PooledStatistics(NamedTuple):
    """The size and moments of the pooled table, before scaling."""

    rows: int
    class_sizes: Floats
    columns: Moments
    label: tuple[float, float]  # its mean and variance


@dataclass(frozen=True)
class Design:
    schema: Schema
    task: Task
    class_weights: Floats | None
    held_out: Rows | None = None  # its targets are each row's class, or centred number
    held_extras: Extras = field(default_factory=dict)
    withheld: int = 0  # rows, over all parties
    withheld_cells: int = 0
    # The pooled rows that hold each encoded column's level, or fill its number; None under noise.
    support: Floats | None = None
    rare: tuple[int, ...] = ()  # the encoded columns that rest on under `min_count` pooled rows
    mpc_advice: str = ""  # under the guard: the first item of any list of suggested fixes

    @classmethod
    def of(
        cls,
        study: LinearStudy,
        schema: Schema,
        local: UnscaledRows,
        pooled: PooledStatistics,
        objective_of: ObjectiveOf,
    ) -> "Design":
        """Scale this party's rows, in place unless their features are the user's own array."""
        total_rows, class_sizes, columns, label_moments = pooled
        if study.classifies and np.count_nonzero(class_sizes) < 2:
            raise InputError(ONE_CLASS_ONLY)
        objective = objective_of(study, outputs_of(schema))
        schema = _completed(schema, study, objective, float(label_moments[0]))
        weights = class_weights(study, schema.label, class_sizes) if study.classifies else None
        features = transform(local.features, schema, local.disposable)
        rows = with_extras(
            labelled_rows(features, local.labels, schema, objective, weights), local.extras
        )
        statistics = _statistics(study, schema, objective, columns, label_moments)
        heaviest = 1.0 if weights is None else float(weights.max())
        task = Task(study, objective, objective_of, rows, total_rows, statistics, heaviest)
        return cls(
            schema, replace(task, contrasts=Contrasts.of(schema), extras=local.extras), weights
        )

    def holding_out(self, held: PartyTable, warn: Warn) -> "Design":
        schema, study = self.schema, self.task.study
        truth = labels_of(held, schema.label, study, warn) - schema.label.centre
        extras = extras_of(held, schema, study)
        offsets = extras["offset"][np.newaxis] if "offset" in extras else None
        rows = Rows(encode(held.table, schema, lambda text: None), truth[np.newaxis], None, offsets)
        return replace(self, held_out=rows, held_extras=extras)

    def rows_of(self, features: Features, labels: Floats) -> Rows:
        """Label and weight any encoded rows as in training."""
        objective = self.task.objective
        return labelled_rows(features, labels, self.schema, objective, self.class_weights)

    def binning(self, weights: Floats) -> Binning:
        """Place the score bins where the pooled statistics say that the scores will lie."""
        statistics, label, first = self.task.statistics, self.schema.label, weights[0]
        centre = first[:-1] @ statistics.mean + first[-1]
        spread = math.sqrt(first[:-1] ** 2 @ statistics.variance) or 1.0
        if (link := self.task.objective.loss.link) is not IDENTITY and self.task.study.regresses:
            centre = float(link.inverse(np.array(centre)))
            spread = statistics.score_scale
        return Binning(
            centre, spread, len(label.classes), label.centre, statistics.score_scale, link
        )


def outputs_of(schema: Schema) -> int:
    """Count the model's outputs: one for each class if there are more than two, else one."""
    classes = len(schema.label.classes)
    return classes if classes > 2 else 1


def labelled_rows(
    features: Features, labels: Floats, schema: Schema, objective: Objective, weights: Floats | None
) -> Rows:
    """Pair features with targets, from class codes or numbers and any class `weights`."""
    storage, outputs = storage_of(features), outputs_of(schema)
    targets, sample_weights = storage.array((outputs, len(labels))), None
    for chunk in storage.chunks(len(labels), 4 * outputs):
        if not schema.label.classes:
            targets[:, chunk] = labels[chunk] - schema.label.centre
            continue
        codes = labels[chunk].astype(np.intp)
        targets[:, chunk] = class_targets(codes, len(schema.label.classes))
        if weights is not None:
            row_weights = objective.sample_weights(codes, weights)
            sample_weights = (
                storage.array((len(row_weights), len(labels)))
                if sample_weights is None
                else sample_weights
            )
            sample_weights[:, chunk] = row_weights
    return Rows(features, targets, sample_weights)


def with_extras(rows: Rows, extras: Extras) -> Rows:
    if (weights := extras.get("weights")) is not None:
        by_class = 1.0 if rows.sample_weights is None else rows.sample_weights
        rows = replace(rows, sample_weights=weights[np.newaxis] * by_class)
    return replace(rows, offsets=extras["offset"][np.newaxis]) if "offset" in extras else rows


def _completed(
    schema: Schema, study: LinearStudy, objective: Objective, label_mean: float
) -> Schema:
    if centres_label(study, objective):
        label = msgspec.structs.replace(schema.label, centre=label_mean)
        schema = msgspec.structs.replace(schema, label=label)
    return with_kernel(schema, study)


def centres_label(study: LinearStudy, objective: Objective) -> bool:
    loss = objective.loss
    return study.regresses and loss.link is IDENTITY and (objective.has_intercept or loss.kinked)


def with_kernel(schema: Schema, study: LinearStudy) -> Schema:
    if study.kernel != "rbf" or schema.fourier:
        return schema
    gamma = study.gamma or 1 / schema.width
    fourier = Fourier(gamma=gamma, components=study.components, seed=study.seed)
    return msgspec.structs.replace(schema, fourier=fourier)


def _statistics(
    study: Study, schema: Schema, objective: Objective, columns: Moments, label: tuple[float, float]
) -> FeatureStatistics:
    _, centre, scale = schema.scaling()
    mean, variance = (columns.mean - centre) / scale, columns.variance / scale**2
    if schema.fourier:  # what independent normal columns would give
        frequencies, phases = schema.fourier.waves(schema.width)
        mean = np.cos(mean @ frequencies + phases) * np.exp(-variance @ frequencies**2 / 2)
        mean *= schema.fourier.amplitude
        variance = np.full(schema.inputs, max(1 - float(mean @ mean), 1e-3) / schema.inputs)
    return statistics_of(study, objective, mean, variance, label)


def statistics_of(
    study: Study, objective: Objective, mean: Floats, variance: Floats, label: tuple[float, float]
) -> FeatureStatistics:
    """Build the solver's statistics from the moments of the model's inputs and of the label."""
    if not study.supervised:  # its weights are a mean of rows, and its scores their products
        return FeatureStatistics(mean, variance, 0.1 * float(np.sum(variance + mean**2)) or 1.0)
    statistics = FeatureStatistics(mean, variance, float(np.sqrt(label[1])) or 1.0)
    loss = objective.loss
    if not (study.regresses and isinstance(loss, Likelihood)) or loss.link is IDENTITY:
        return statistics
    start = loss.link.link(label[0]) if objective.has_intercept else 0.0
    curvature = loss.in_the_clear(np.array([start]), np.array([label[0]]))[2]
    return replace(statistics, label_mean=label[0], start=start, curvature=float(curvature[0]))
