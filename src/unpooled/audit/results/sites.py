"""The rows that an analysis used, party by party, and the way in which its columns are written."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Floats
from unpooled.models.linear.extras import Extras, extras_of
from unpooled.models.linear.options import LinearStudy
from unpooled.models.model import Model
from unpooled.schema.encode import encode
from unpooled.schema.ordinal import ordinal
from unpooled.schema.party_table import PartyTable, among
from unpooled.schema.targets import labels_of
from unpooled.schema.terms import numbers_in
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category, Label, Schema
from unpooled.study.base import PARTY
from unpooled.tables.table import Table

Cells = NDArray[Any]  # numbers with NaN for a gap, or the names of levels

_MOST_DECIMALS = 8
_NEAR = 0.01  # of a column's spread: a number that is this close counts as recovered
_WIDER = 0.1  # of a column's range, by which an attacker allows for values beyond it


def label_of(model: Model) -> str:
    return model.schema.label.name or "label"


def _silent(text: str) -> None:
    """Drop a warning that the run itself has given already."""


@dataclass(eq=False)
class Site:
    """One party's rows in one analysis."""

    party: str
    rows: PartyTable
    model: Model
    _cells: dict[str, Cells] = field(default_factory=dict)

    @cached_property
    def places(self) -> Cells:
        """Where each row stands in the party's file."""
        return np.array([self.rows.table.where(row) for row in range(self.rows.n_rows)], str)

    @cached_property
    def design(self) -> Floats:
        """What a linear model's weights apply to, with the intercept's 1 last."""
        features = encode(self.rows.table, self.model.schema, _silent)
        dense = features if isinstance(features, np.ndarray) else features.toarray()
        return np.column_stack([dense, np.ones(len(dense))])

    @cached_property
    def values(self) -> Floats:
        """What a tree's splits apply to."""
        return ordinal(self.rows.table, self.model.schema, _silent)

    @cached_property
    def extras(self) -> Extras:
        """Each row's weight, offset, time and stratum, where the study has them."""
        if isinstance(study := self.model.study, LinearStudy):
            return extras_of(self.rows, self.model.schema, study)
        return {} if self.rows.weights is None else {"weights": self.rows.weights}

    def has(self, column: str) -> bool:
        """Tell whether it holds this column. With split columns only one party does."""
        return (
            not self.model.study.vertical or cast(Table, self.rows.table).find(column) is not None
        )

    def cells(self, column: str) -> Cells:
        if column not in self._cells:
            self._cells[column] = self._read(column)
        return self._cells[column]

    def _read(self, column: str) -> Cells:
        table, schema, study = self.rows.table, self.model.schema, self.model.study
        if study.supervised and column == label_of(self.model):
            return labels_of(self.rows, schema.label, study, _silent)
        if (found := cast(Table, table).find(column)) is None:  # another party holds it
            return np.full(table.n_rows, np.nan, object)
        if column == study.id:
            return np.array(found.texts(), object)
        agreed = next((own for own in schema.columns if among([own.name], column)), None)
        if agreed is None and self.rows.named_party and among([PARTY], column):
            return np.full(table.n_rows, self.party, object)
        if agreed is None:
            return numbers_in(found, "audit")
        values = ordinal(table, Schema(features=(agreed,), label=Label()), _silent)[:, 0]
        if not isinstance(agreed, Category):
            return values
        names = np.array([*agreed.levels, OTHER_LEVEL, MISSING_LEVEL], object)
        return np.asarray(names[np.nan_to_num(values, nan=-1).astype(np.intp)])


@dataclass(frozen=True)
class Sites:
    """The rows of several parties, one after another."""

    each: Sequence[Site]
    withheld: str | None = None  # a column that may not be read

    def __len__(self) -> int:
        return sum(site.rows.n_rows for site in self.each)

    def cells(self, column: str) -> Cells:
        assert column != self.withheld, "a recovery has read what it is to work out"
        return self._joined(lambda site: site.cells(column))

    def extra(self, name: str, otherwise: float) -> Floats:
        return self._joined(lambda s: s.extras.get(name, np.full(s.rows.n_rows, otherwise)))

    @property
    def design(self) -> Floats:
        return self._joined(lambda site: site.design)

    @property
    def values(self) -> Floats:
        return self._joined(lambda site: site.values)

    @cached_property
    def parties(self) -> Cells:
        return self._joined(lambda site: np.full(site.rows.n_rows, site.party))

    @cached_property
    def places(self) -> Cells:
        return self._joined(lambda site: site.places)

    @cached_property
    def people(self) -> Cells:
        """A name for each row that is the same in every analysis."""
        return np.char.add(np.char.add(self.parties, ", "), self.places)

    def _joined(self, part: Callable[[Site], Cells]) -> Cells:
        return np.concatenate([part(site) for site in self.each])


class Scale(NamedTuple):
    """What a codebook would say of a column of numbers. Every attacker is taken to know it."""

    step: float  # its last decimal place; 0 if it has none
    low: float
    high: float
    spread: float
    has_gaps: bool

    @classmethod
    def of(cls, cells: Cells) -> "Scale":
        if not len(values := filled(cells)):
            return cls(1.0, 0.0, 0.0, 0.0, True)
        steps = (10.0**-decimals for decimals in range(_MOST_DECIMALS + 1))
        step = next(
            (s for s in steps if np.allclose(values / s, np.rint(values / s), 1e-12, 1e-9)), 0.0
        )
        beyond = _WIDER * float(np.ptp(values))
        beyond = step * math.floor(beyond / step) if step else beyond
        low = float(values.min()) - beyond
        low = max(low, 0.0) if values.min() >= 0 else low
        high = float(values.max()) + beyond
        return cls(step, low, high, float(values.std()), len(values) < len(cells))

    @property
    def margin(self) -> float:
        """How close a guess must be to a cell."""
        return max(self.step / 2, _NEAR * self.spread)

    def nearest(self, value: float) -> float:
        """Round a number as the column is written."""
        return round(round(value / self.step) * self.step, _MOST_DECIMALS) if self.step else value

    def between(self, low: float, high: float) -> Floats:
        """List the numbers in this range that could be written in the column."""
        first, last = math.ceil(low / self.step - 1e-6), math.floor(high / self.step + 1e-6)
        return np.asarray(np.arange(first, last + 1) * self.step, np.float64)


def filled(cells: Cells) -> Floats:
    values = cells.astype(np.float64)
    return np.asarray(values[~np.isnan(values)])


def usual(cells: Cells) -> Any:
    """Return the commonest cell, which is the guess of someone who has worked nothing out."""
    known = cells[cells == cells]
    values, counts = np.unique(known, return_counts=True)
    if not len(values):
        return math.nan
    commonest = values[counts == counts.max()].tolist()
    return commonest[len(commonest) // 2]
