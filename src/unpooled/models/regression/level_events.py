"""The events beside a regression's estimates, with the rows or the person-time behind them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Estimate, Evidence, RatioKind, SubgroupEffect
from unpooled.models.family import FittedModel
from unpooled.models.linear.extras import extras_of
from unpooled.models.linear.options import LinearStudy
from unpooled.models.regression.secure.level_events import Cell, EventCounts, cell_inputs
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.schema.ordinal import ordinal
from unpooled.schema.party_table import declared
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Category, Label, Schema

MOST_CELLS = 160  # of all tables; any further table is not counted


class _Table(NamedTuple):
    """The cells of a factor, or of a subgroup's column with any levels of the first term."""

    lines: Category
    arms: Category | None = None
    is_subgroup: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lines.levels) + 1, len(self.arms.levels) if self.arms else 1


def counts_events(study: LinearStudy, ratio: RatioKind | None) -> bool:
    """Whether the estimates get their events. Rows with weights would not add up to them."""
    is_plain = study.intervals and not (study.weights or study.propensity or study.vertical)
    return ratio is not None and is_plain and study.privacy.uses_engine


class LevelEvents:
    def __init__(
        self,
        study: LinearStudy,
        table: AgreedTable,
        groups: Sequence[Category],
        ratio: RatioKind | None,
    ) -> None:
        self._study, self._table, self._ratio = study, table, ratio
        factors = {own.name: own for own in table.schema.features if isinstance(own, Category)}
        tables = [_Table(own) for own in factors.values()]
        if groups and (formula := study.parsed_formula) is not None:
            arms = declared(factors, formula.terms[0][0].column)
            tables += [_Table(group, arms, is_subgroup=True) for group in groups]
        self._starts: dict[_Table, int] = {}
        cells = 0
        for own in tables if counts_events(study, ratio) else ():
            if own.lines.levels and 0 < (size := int(np.prod(own.shape))) <= MOST_CELLS - cells:
                self._starts[own], cells = cells, cells + size

    async def open(self, party: Party[LinearStudy], evidence: Evidence | None) -> dict[int, Cell]:
        """Return the cells that may be shown. Only those who compute need the fit's `evidence`."""
        if not self._starts:
            return {}
        study, (schema, _, local, *_) = self._study, self._table
        events = labels_of(local, schema.label, study, lambda text: None).clip(min=0)
        extras, times = extras_of(local, schema, study), None
        if "time" in extras:
            times = extras["time"] - extras.get("entry", 0)
        elif self._ratio == "rate" and "offset" in extras:
            times = np.exp(extras["offset"])
        is_binary = self._ratio != "rate" or schema.label.event is not None
        program = EventCounts(
            min_count=study.min_count,
            tables=[own.shape for own in self._starts],
            wanted=[evidence is None or _is_wanted(own, evidence) for own in self._starts],
            has_rows=is_binary and times is None,
            sums_counts=not is_binary,
        )
        members = np.hstack([self._members(own) for own in self._starts])
        about = "secret shares of each level's rows, events and any person-time"
        inputs = cell_inputs(members, events, times)
        return await securely(party, program, inputs, dict[int, Cell], about)

    def beside(self, fitted: FittedModel, cells: Mapping[int, Cell]) -> FittedModel:
        """Give each estimate of a level the figures of that level and of its reference."""
        evidence = fitted.evidence
        if not cells or evidence.intervals is None:
            return fitted
        estimates = list(evidence.intervals)
        subgroups = {own.column: own for own in evidence.subgroups}
        for table, start in self._starts.items():
            places = start + np.arange(np.prod(table.shape)).reshape(table.shape)
            found = [[cells.get(place) for place in line] for line in places.tolist()]
            if not table.is_subgroup:
                by_level = [line[0] for line in found]
                estimates = [_counted(own, table.lines, by_level) for own in estimates]
                continue
            column, lines = (
                subgroups[table.lines.name],
                dict(zip(table.lines.levels, found, strict=False)),
            )
            effects = tuple(
                SubgroupEffect(
                    own.level, _counted(own.effect, table.arms, lines.get(own.level, []))
                )
                for own in column.effects
            )
            subgroups[column.column] = msgspec.structs.replace(column, effects=effects)
        changes = {"intervals": tuple(estimates), "subgroups": tuple(subgroups.values())}
        return fitted._replace(evidence=msgspec.structs.replace(evidence, **changes))

    def _members(self, table: _Table) -> Floats:
        """Return a column for each cell, line by line, with 1 for this party's rows in it."""
        lines = self._in_levels(table.lines)
        lines = np.column_stack([lines, 1 - lines.sum(axis=1)])
        arms = self._in_levels(table.arms) if table.arms else np.ones((len(lines), 1))
        cells = lines[:, :, np.newaxis] * arms[:, np.newaxis]
        return cells.reshape(len(lines), int(np.prod(table.shape)))

    def _in_levels(self, column: Category) -> Floats:
        schema = Schema(features=(column,), label=Label())
        places = ordinal(self._table.local.table, schema, lambda text: None)
        return np.asarray(places == np.arange(len(column.levels)), np.float64)


def _is_wanted(table: _Table, evidence: Evidence) -> bool:
    """Whether a table stands beside estimates. One that holds only at some values has none."""
    if table.is_subgroup:
        return any(own.effects for own in evidence.subgroups if own.column == table.lines.name)
    names = table.lines.encoded_names()
    return any(own.name in names and not own.at for own in evidence.intervals or ())


def _counted(estimate: Estimate, factor: Category | None, cells: Sequence[Cell | None]) -> Estimate:
    """Add the figures of an estimate's cells. With no factor, one cell has all its rows."""
    named = {"": cells[0] if cells else None}
    if factor is not None:
        by_name = dict(zip(factor.encoded_names(), cells, strict=False))
        named = {"": by_name.get(estimate.name)}
        if estimate.reference is not None:
            named["reference_"] = by_name.get(f"{factor.name}={estimate.reference}")
    fields: dict[str, Any] = {}
    for prefix, cell in named.items():
        if cell is None:
            return estimate
        figures = msgspec.structs.asdict(cell).items()
        fields |= {prefix + name: value for name, value in figures if value is not None}
    return msgspec.structs.replace(estimate, **fields)
