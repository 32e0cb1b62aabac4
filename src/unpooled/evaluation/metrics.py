"""Metrics of a model on labelled rows."""

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.errors import InputError
from unpooled.evaluation.predict import inliers
from unpooled.evidence import Metrics
from unpooled.models.model import Model
from unpooled.schema.encode import Warn
from unpooled.schema.labels import class_codes
from unpooled.schema.levels import level_codes
from unpooled.schema.party_table import among
from unpooled.schema.targets import check_events, label_numbers, times_in
from unpooled.schema.terms import refuse_cells
from unpooled.schema.types import Block, Label
from unpooled.stats import metrics, tallies
from unpooled.stats.links import IDENTITY, LogLink
from unpooled.stats.scoring import exact_metrics
from unpooled.stats.tallies import Scored
from unpooled.tables.column import Column
from unpooled.tables.spelling import label_key, yes_no
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted


def label_column(model: Model, table: Table | Matrix, name: str | None, warn: Warn) -> Column:
    if isinstance(table, Matrix):
        if table.label is None:
            raise InputError(
                f"{table.source} has no labels. Use `unpooled predict` for such a file."
            )
        return table.label
    name = name or model.schema.label.name
    if name is None:
        used = [f.name for f in model.schema.features if not isinstance(f, Block)]
        spare = [other for other in table.names if not among(used, other)]
        if len(spare) != 1:
            raise InputError("The model was trained without a label. Name it here with --label.")
        name = spare[0]
        warn(f"Took {quoted(name)}, the only column that the model does not use, as the label.")
    if (column := table.find(name)) is None:
        raise InputError(
            f"{table.source} has no column {quoted(name)}, the label. Name it with --label, "
            "or use `unpooled predict` for a file without labels."
        )
    return column


def truth_of(
    model: Model, table: Table | Matrix, column: Column, warn: Warn, positive: tuple[str, ...] = ()
) -> Floats:
    """Return each row's number, class (-1 if unknown), 1 for an outlier, or time and event.

    A row with no label gets NaN.
    """
    missing = column.missing()
    if missing.all():
        raise InputError(f"{column.source}: no row has a label in {quoted(column.name)}.")
    if missing.any():
        warn(f"{column.source}: left out {counted(int(missing.sum()), 'row')} with no label.")
    if model.study.supervised and not model.study.classifies:
        return _numbers(model, table, column)
    if not model.study.classifies:
        return np.where(missing, np.nan, _outliers(column, positive or model.study.positive))
    label, column = model.schema.label, column.in_terms_of(model.study.positive)
    codes = class_codes(column, label)
    strange = (codes < 0) & ~missing
    if label.positive and label.keys:
        known = class_codes(column, Label(keys=label.keys, yes_no=label.yes_no)) >= 0
        strange = ~known & ~missing & (codes == 0)
    if strange.sum() == (~missing).sum():
        raise InputError(
            f"{column.source}: none of the labels is one of the model's classes, "
            f"{listed(label.classes)}. Code the label as it was coded for training."
        )
    if strange.any():
        fate = "negative" if label.positive else "wrongly predicted"
        count = counted(int(strange.sum()), "row")
        warn(f"{column.source}: {count} with a label that training never saw, counted as {fate}.")
    return np.where(missing, np.nan, codes)


def _numbers(model: Model, table: Table | Matrix, column: Column) -> Floats:
    label = msgspec.structs.replace(model.schema.label, bounds=None)
    values = label_numbers(column, label, model.study, lambda text: None)
    refuse_cells(column, np.isinf(values), "the formula's left side has no finite value here")
    if (duration := model.study.duration) is not None:
        assert isinstance(table, Table)
        check_events(column, values)
        return np.column_stack([times_in(table.require(duration, "--time")), values])
    if isinstance(model.family.link, LogLink):
        refuse_cells(column, values < 0, "a count cannot be negative")
    return values


def labelled(truth: Floats) -> Flags:
    return np.asarray(~np.isnan(truth.reshape(len(truth), -1)).any(axis=1))


def metrics_of(model: Model, scores: Floats, truth: Floats) -> Metrics:
    if reason := model.family.why_unmeasured(model.study):
        raise InputError(reason)
    scores, truth = scores[labelled(truth)], truth[labelled(truth)]
    if model.study.supervised:
        return model.family.measure(scores, truth, model.schema)
    found = exact_metrics(Scored(-scores.T, truth), 2, IDENTITY)
    return found | {"flagged": float(np.mean(inliers(scores) < 0))}


def auc(scores: Floats, positive: Flags) -> float | None:
    """Return the AUC of these rows, or None unless both classes occur."""
    _, negatives, positives = tallies.by_score(scores, positive.astype(np.float64))
    return float(metrics.auc(negatives, positives)) if negatives.any() and positives.any() else None


def _outliers(column: Column, positive: tuple[str, ...]) -> Indices:
    keys = set(map(label_key, column.levels().keys))
    marks = set(map(label_key, positive))
    if not marks:
        if keys == {"-1", "1"}:
            marks = {"-1"}
        elif all(yes_no(key) is not None for key in keys):
            marks = {key for key in keys if yes_no(key)}
        else:
            raise InputError(
                f"{column.source}: it is not clear which labels in {quoted(column.name)} mark "
                "outliers. Name them with --positive."
            )
    return level_codes(column, lambda key: int(label_key(key) in marks), 0)
