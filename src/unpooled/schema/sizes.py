"""The typical size of each of a party's numeric columns, which shows the units that it is in."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.schema.encode import offsets_of, unscaled
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import label_numbers
from unpooled.schema.terms import numbers_in
from unpooled.schema.types import Label, Number, Schema
from unpooled.study.base import Study
from unpooled.text import quoted

FEWEST_VALUES = 10

_STEP = math.log(2) / 8  # sizes are rounded to a whole power of this, which is about 9%
_MOST_STEPS = 2**10
_LEAST_FACTOR, _MOST_FACTOR = 1.8, 4.0  # by which sites can differ in the same units
_TAILS = np.array([0.05, 0.95])  # values beyond these quantiles count as lying at them
_VAGUEST = 0.5  # the standard error of a logarithm beyond which it is no standard for others
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**17, 1000  # a thousand values give a size to within a step


class Measured(NamedTuple):
    """A numeric column, with the values of an evenly spaced sample of its rows."""

    name: str  # as it stands in a message
    values: Floats
    bounds: tuple[float, float] | None = None
    is_logarithm: bool = False


class Size(NamedTuple):
    """The logarithm of a column's geometric mean, in whole steps."""

    steps: int = 0
    margin: int = 4 * _MOST_STEPS  # by how many steps the other parties' may differ
    is_precise: bool = False

    @property
    def typical(self) -> float:
        return math.exp(self.steps * _STEP)


def measured_columns(
    local: PartyTable, schema: Schema, study: Study, log_offset: bool
) -> Iterator[Measured]:
    """Yield the covariates, outcome, time, weights and offset, in one order at every party."""
    numbers = [c for c in schema.columns if isinstance(c, Number) and not c.date]
    rows = max(_SAMPLE_ROWS, _SAMPLE_CELLS // (len(numbers) + 64))
    sampled = np.zeros(local.n_rows, bool)
    sampled[:: local.n_rows // rows + 1] = True
    local = local.keep(sampled)
    if numbers:
        plain = Schema(features=tuple(Number(name=c.name) for c in numbers), label=Label())
        table = np.asarray(unscaled(local.table, plain, lambda text: None))
        for column, values in zip(numbers, table.T, strict=True):
            yield Measured(f"column {quoted(column.name)}", values, column.bounds)
    if study.regresses and local.label is not None:
        values = label_numbers(local.label, Label(), study, lambda text: None)
        yield Measured(f"the outcome {quoted(local.label.name)}", values, schema.label.bounds)
    for role, name in (("time", study.duration), ("weight", study.weights)):
        if name is not None:
            yield Measured(f"the {role} {quoted(name)}", numbers_in(local.column(name), role))
    if (offsets := offsets_of(local.table, schema)) is not None:
        name = "the exposure behind --offset" if log_offset else "--offset"
        yield Measured(name, offsets, is_logarithm=log_offset)


def size_of(column: Measured, study: Study) -> Size:
    """Return the size of the values that are not 0. With too few, it is far from no other."""
    logs = column.values[~np.isnan(column.values)]
    if not column.is_logarithm:
        logs = np.log(np.abs(logs[logs != 0]))
    if len(logs) < max(FEWEST_VALUES, study.min_count):
        return Size()
    logs = np.sort(logs)
    is_code = np.count_nonzero(np.diff(logs)) + 1 < FEWEST_VALUES  # sites hold codes unevenly
    tails = _TAILS * (len(logs) - 1)
    if study.checks_disclosure:  # or one far value among a few alike would show in the size
        tails = tails.clip(1, len(logs) - 2)
    logs = logs.clip(*np.interp(tails, np.arange(len(logs)), logs))
    spread = float(logs.std())
    error = spread / math.sqrt(len(logs))
    factor = _MOST_FACTOR if is_code else math.exp(min(3 * spread, math.log(_MOST_FACTOR)))
    steps, margin = logs.mean() / _STEP, (math.log(max(factor, _LEAST_FACTOR)) + 2 * error) / _STEP
    steps = max(min(steps, _MOST_STEPS), -_MOST_STEPS)
    return Size(round(steps), round(min(margin, _MOST_STEPS)), error < _VAGUEST)


def misfit_to_bounds(column: Measured) -> str | None:
    """Say how a column misses the range that all parties have agreed on, if it does."""
    values = column.values[~np.isnan(column.values)]
    if column.bounds is None or len(values) < FEWEST_VALUES:
        return None
    low, high = column.bounds
    if np.mean((values < low) | (values > high)) > 0.5:
        return f"is mostly outside its bounds, {low:g} and {high:g}"
    if 0 < 20 * np.abs(values).max() < max(-low, high):
        return f"fills under a twentieth of its bounds, {low:g} and {high:g}"
    return None
