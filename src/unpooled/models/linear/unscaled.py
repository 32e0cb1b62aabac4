"""A party's rows between agreement and training: one-hot coded, and not yet standardised."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeGuard

import numpy as np

from unpooled.arrays import Features, Flags, Floats
from unpooled.arrays.chunks import cut, extremes, sampled, stored
from unpooled.arrays.storage import storage_of
from unpooled.formula.nodes import Spline
from unpooled.models.linear.extras import Extras, extras_of
from unpooled.models.linear.options import LinearStudy
from unpooled.protocols.agreement import AgreedTable
from unpooled.schema.drift import Whole, drift_warning
from unpooled.schema.encode import Warn, unscaled
from unpooled.schema.scaling import has_gaps
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Feature, Number, Schema, Term
from unpooled.stats import moments
from unpooled.tables.table import Matrix, Table
from unpooled.text import quoted

_SAMPLE_CELLS = 2**20  # in which to look for signs of drift


@dataclass(frozen=True)
class UnscaledRows:
    """A party's unscaled columns and its labels."""

    table: Table | Matrix
    features: Features
    labels: Floats
    withheld: int = 0  # rows that the guard has taken out
    withheld_cells: int = 0  # cells that it has emptied
    extras: Extras = field(default_factory=dict)

    @classmethod
    def of(cls, table: AgreedTable, study: LinearStudy, warn: Warn) -> "UnscaledRows":
        features = unscaled(table.local.table, table.schema, warn)
        labels = labels_of(table.local, table.schema.label, study, warn)
        extras = extras_of(table.local, table.schema, study)
        return cls(table.local.table, features, stored(labels, storage_of(features)), extras=extras)

    @property
    def disposable(self) -> bool:
        """Whether the features may be overwritten. A matrix's may be the user's own array."""
        return isinstance(self.table, Table)

    @cached_property
    def sums(self) -> Floats:
        return moments.plain_sums(self.features)

    def filled_cells(self) -> Floats:
        """Count the cells of each column that have a value."""
        return np.asarray(self.sums[0])

    def without_gaps(self) -> Features:
        """Return the features with a stand-in for each missing cell."""
        gaps = (self.filled_cells() < len(self.labels)).any() and has_gaps(self.features)
        return moments.with_stand_ins(self.features) if gaps else self.features

    def emptied(self, columns: Flags) -> "UnscaledRows":
        """Return the rows with every cell of these columns missing."""
        features = self.features if self.disposable else self.features.copy()
        for chunk in storage_of(features).chunks(*features.shape):
            features[chunk, columns] = np.nan
        return UnscaledRows(self.table, features, self.labels, extras=self.extras)

    def withholding(self, rows: int, cells: int) -> "UnscaledRows":
        return replace(self, withheld=rows, withheld_cells=cells)

    def keep(self, rows: Flags) -> "UnscaledRows":
        if rows.all():
            return self
        features = cut(self.features, rows, None, self.disposable)
        extras = {name: values[rows] for name, values in self.extras.items()}
        return UnscaledRows(self.table, features, cut(self.labels, rows, None), extras=extras)

    def only_columns(self, used: list[int]) -> "UnscaledRows":
        return replace(self, features=cut(self.features, None, used, self.disposable))

    def class_sizes(self, classes: int) -> Floats:
        sizes = np.zeros(classes)
        for chunk in storage_of(self.labels).chunks(len(self.labels) if classes else 0):
            sizes += np.bincount(self.labels[chunk].astype(np.intp), minlength=classes)
        return sizes

    def grid_sums(self, places: list[int], ranges: Floats, grid: float) -> Floats:
        """Return the count, sum and spread of these columns, and of a label that has a range.

        They are whole numbers, to which no row adds more than `grid`.
        """
        sums, middle, half = np.zeros(3 * len(ranges)), ranges.mean(axis=1), np.ptp(ranges, 1) / 2
        rows, width = self.features.shape
        for chunk in storage_of(self.features).chunks(rows if len(ranges) else 0, 4 * width + 4):
            columns = [*(self.features[chunk, place] for place in places), self.labels[chunk]]
            values = ((np.array(columns[: len(ranges)]).T - middle) / half).clip(-1, 1)
            cells = np.hstack([~np.isnan(values), values, 2 * values**2 - 1])
            sums += np.rint(grid * np.nan_to_num(cells)).sum(axis=0)
        return sums


def drift_warnings(
    local: UnscaledRows,
    schema: Schema,
    here: moments.Moments,
    joint: moments.Moments,
    rounded: bool = False,
) -> Iterator[str]:
    """Warn of each number that is distributed differently here than in the pooled rows.

    `here` and `joint` end with the label's moments if it is a number.
    """
    numbers = [(f.name, span.start) for f, span in schema.spans() if _is_measured(f)]
    label = [(schema.label.name or "label", -1)] if len(here.mean) > schema.width else []
    for table, columns in ((local.features, numbers), (local.labels[:, np.newaxis], label)):
        if not columns:
            continue
        sample = sampled(table, max(1000, _SAMPLE_CELLS // table.shape[1]))
        low, high = extremes(table)
        for name, place in columns:
            count, mean, variance = (float(part[place]) for part in here)
            ends = (float(low[place]), float(high[place]))
            whole = Whole((count, mean, variance), ends, partial(_count_of, table, place))
            count, mean, variance = (float(part[place]) for part in joint)
            if found := drift_warning(sample[:, place], count, mean, variance, whole, rounded):
                yield f"{local.table.source}, column {quoted(name)} {found}."


def _is_measured(feature: Feature) -> TypeGuard[Number]:
    """Whether to test a feature for drift. Splines and products with levels differ harmlessly."""
    if isinstance(feature, Term):
        return not (feature.levels or isinstance(feature.expression, Spline))
    return isinstance(feature, Number)


def _count_of(table: Floats, place: int, value: float) -> int:
    chunks = storage_of(table).chunks(*table.shape)
    return sum(int(np.count_nonzero(table[chunk, place] == value)) for chunk in chunks)
