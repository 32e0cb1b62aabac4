"""A party's rows as a tree sees them, and what all parties must know of them before it grows."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.arrays.storage import MEMORY, Storage, storage_of
from unpooled.errors import InputError
from unpooled.models.trees.openings import (
    GAPS,
    TOTAL_ROWS,
)
from unpooled.models.trees.options import MAX_COLUMNS, MAX_ROWS, TreeStudy
from unpooled.mpc.exit import Figure, Findings
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import Step, Sums, is_checked, jointly, whole
from unpooled.protocols.party import Party
from unpooled.schema.encode import Warn
from unpooled.schema.ordinal import ordinal, with_every_level
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Block, Schema
from unpooled.stats.numbers import (
    below_zero,
)
from unpooled.text import counted


class Examples(NamedTuple):
    values: Floats  # a column for each of `columns_of`: a number, a level's place, or NaN
    labels: Floats
    weights: Floats | None = None
    storage: Storage = MEMORY

    @classmethod
    def of(cls, table: PartyTable, schema: Schema, study: TreeStudy, warn: Warn) -> "Examples":
        """Encode a party's table, leaving out the rows whose class no party could name."""
        labels, weights = labels_of(table, schema.label, study, warn), table.weights
        kept = labels >= 0 if study.classifies else np.ones(len(labels), bool)
        if not kept.all():
            table, labels = table.keep(kept), labels[kept]
            weights = None if weights is None else weights[kept]
        values = ordinal(table.table, schema, warn)
        return cls(values, labels, weights, storage_of(values))

    def keep(self, rows: Flags) -> "Examples":
        kept = np.flatnonzero(rows)
        values = self.storage.array((len(kept), self.values.shape[1]))
        for chunk in self.storage.chunks(*values.shape):
            values[chunk] = self.values[kept[chunk]]
        weights = None if self.weights is None else self.weights[kept]
        return Examples(values, self.labels[kept], weights, self.storage)

    @classmethod
    def pooled(cls, parts: Sequence["Examples"]) -> "Examples":
        weights = [part.weights for part in parts if part.weights is not None]
        return cls(
            np.vstack([part.values for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate(weights) if weights else None,
        )


def for_trees(schema: Schema) -> Schema:
    width = sum(feature.width if isinstance(feature, Block) else 1 for feature in schema.features)
    if width > MAX_COLUMNS:
        raise InputError(
            f"The table has {width:,} columns, and trees take {MAX_COLUMNS:,}. Choose some with "
            "--features, or use a linear model."
        )
    return with_every_level(schema)


class Census(msgspec.Struct, frozen=True):
    rows: int
    gaps: list[bool]  # for each column, whether `min_count` rows lack it


class TakeCensus(Step, frozen=True, kw_only=True):
    min_count: int

    def decide(self, sums: Sums) -> Findings:
        gaps = below_zero(min(self.min_count, MAX_ROWS) - 0.5 - sums["missing"])
        return Findings(
            {"rows": Figure(TOTAL_ROWS, sums["rows"]), "gaps": Figure(GAPS, gaps)},
            lambda opened: Census(round(opened["rows"][0]), (opened["gaps"] > 0).tolist()),
        )


async def take_census(party: Party[TreeStudy], examples: Examples) -> Census:
    missing, fewest = np.zeros(examples.values.shape[1]), party.study.min_count
    for chunk in examples.storage.chunks(*examples.values.shape):
        if (gaps := np.isnan(examples.values[chunk])).any():
            missing += gaps.sum(axis=0)
    sums = {"rows": whole([len(examples.labels)]), "missing": whole(missing)}
    about = "the number of rows, and of missing cells in each column"
    behind = {name: Groups(counts.values) for name, counts in sums.items()}
    census = await jointly(party, TakeCensus(min_count=fewest), sums, Census, about, behind)
    if census.rows < fewest and is_checked(party):
        raise InputError(
            f"No party has {fewest:,} rows, and all together have under {2 * fewest:,}. Find more "
            "rows, or lower --min-count."
        )
    if census.rows < fewest:
        raise InputError(
            f"The parties have {counted(census.rows, 'row')} in all, and no leaf may rest on fewer "
            f"than {fewest:,}. Find more rows, or lower --min-count."
        )
    if census.rows > MAX_ROWS:
        raise InputError(
            f"The parties have {census.rows:,} rows, and trees take {MAX_ROWS:,}. Use a sample."
        )
    return census
