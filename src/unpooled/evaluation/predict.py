"""A model's scores, predictions and probabilities for new rows."""

import re
from pathlib import Path

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.models.model import Model
from unpooled.models.predictor import NO_PREDICTIONS
from unpooled.schema.conformance import as_in_training
from unpooled.schema.definitions import Definitions
from unpooled.schema.encode import Warn
from unpooled.schema.mapping import mapped, names_in_file, verbatim_in_file
from unpooled.schema.types import Category
from unpooled.stats.tallies import predicted_classes
from unpooled.study.mapping import NO_MAPPING, SiteMapping
from unpooled.tables.options import ReadOptions
from unpooled.tables.read import read_table
from unpooled.tables.table import Matrix, Table


def read_for(
    model: Model,
    path: Path,
    reading: ReadOptions,
    columns: tuple[str, ...] = (),
    keep: tuple[str, ...] = (),
    mapping: SiteMapping = NO_MAPPING,
) -> Table | Matrix:
    """Read a file that should hold the model's columns, with or without a header or the label."""
    if not model.predictor.predicts:
        raise InputError(NO_PREDICTIONS)
    definitions = Definitions.of(model.study)
    names = definitions.sources((column.name for column in model.schema.columns), mapping.columns)
    outcome = definitions.sources([model.schema.label.name or ""], mapping.columns)
    coded = [feature.name for feature in model.schema.columns if isinstance(feature, Category)]
    table = read_table(
        path,
        reading,
        columns=columns or names_in_file(model.study.columns, mapping),
        expect=names_in_file(names, mapping),
        optional=names_in_file(outcome, mapping)[0],
        verbatim=verbatim_in_file([*coded, *keep, *definitions.recoded_columns], mapping),
        partial=True,
    )
    return mapped(table, mapping, model.study.dictionary, required=names)


def scores_of(model: Model, table: Table | Matrix, warn: Warn) -> Floats:
    """The predictor's scores, with the warnings and errors that a user should get."""
    table = as_in_training(table, model.study)
    for warning in (*model.caveats(), *table.warnings):
        warn(warning)
    if not table.n_rows:
        raise InputError(f"{table.source} has no rows.")
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            scores = model.predictor.scores(table, model.study, warn)
    except InputError as error:  # a trained model's columns cannot change their kind
        raise InputError(re.sub(r", or pass --categorical .*\.$", ".", str(error))) from None
    if not (finite := np.isfinite(scores).all(axis=1)).all():
        where = table.where(int(finite.argmin()))
        raise InputError(f"{table.source}, {where}: its numbers are too large to score.")
    return scores


def predicted_codes(scores: Floats) -> Indices:
    """Each row's place among a classifier's classes."""
    return predicted_classes(scores.T)


def inliers(scores: Floats) -> Indices:
    """1 for an inlier and -1 for an outlier, as in scikit-learn."""
    return np.where(scores[:, 0] >= 0, 1, -1)
