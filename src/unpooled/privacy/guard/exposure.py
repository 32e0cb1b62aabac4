"""The rows that can be worked out from summed gradients, whatever the guard does.

A level's entry in a gradient sums over that level's rows alone, so each round is one more equation
in those few rows. And where few different rows are possible, every message is linear in the count
of each. The limits here are wider than those within which `unpooled audit` succeeds.
"""

import math
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Features, Flags, Floats
from unpooled.arrays.chunks import sampled
from unpooled.arrays.storage import storage_of
from unpooled.privacy.guard.duplicates import MIN_GROUP_SIZE, DuplicateGroups
from unpooled.privacy.guard.gate import MOST_COLUMNS
from unpooled.schema.types import Category, Schema

RARE = 10  # the most rows in a level that counts as rare
_MOST_POSSIBLE = 100_000  # different rows, in a table whose counts could be solved for


class Exposure(NamedTuple):
    rows: int
    at_risk: int  # in either way
    rare_levels: int
    whole_table: int
    advice: str = ""  # a level that would serve this study, as an item of a list

    def in_words(self, source: str) -> str:
        ways = {
            f"in a level or value that at most {RARE} rows here hold": self.rare_levels,
            f"with under {MIN_GROUP_SIZE} alike, in a table of few possible rows": self.whole_table,
        }
        found = "; ".join(f"{count:,} {way}" for way, count in ways.items() if count)
        said = (
            f"{self.at_risk:,} of the {self.rows:,} rows in {source} could be worked out exactly "
            "by another party"
        )
        said += f" ({found})." if found else " in the two ways that we can count. Others may exist."
        remedy = f" What does: {self.advice.removesuffix('; ')}." if self.advice else ""
        return f"{said} The guard cannot stop this.{remedy}"


def exposure(features: Features, schema: Schema) -> Exposure:
    """Count the rows at risk, from a party's unscaled columns encoded by its own levels."""
    rare, alone = _in_rare_levels(features, schema), np.zeros(features.shape[0], bool)
    if _few_possible_rows(features, schema):
        duplicates = DuplicateGroups.of(features)
        alone = duplicates.spread(duplicates.personal(duplicates.sizes()))
    return Exposure(len(rare), int((rare | alone).sum()), int(rare.sum()), int(alone.sum()))


def _in_rare_levels(features: Features, schema: Schema) -> Flags:
    """Flag the rows that are among the few which differ from the rest in some column."""
    if not isinstance(features, np.ndarray):
        filled = features != 0
        return np.asarray(filled[:, filled.sum(axis=0) <= RARE].sum(axis=1)).ravel() > 0
    if len(features) <= 2 * RARE:
        return np.ones(len(features), bool)
    # If all but RARE rows share a value, it is the median of any 2 * RARE + 1.
    usual, storage = np.median(_comparable(features[: 2 * RARE + 1]), axis=0), storage_of(features)

    def differ(chunk: slice) -> Flags:
        return np.asarray(_comparable(features[chunk]) != usual)

    rare = (
        np.sum([differ(chunk).sum(axis=0) for chunk in storage.chunks(*features.shape)], 0) <= RARE
    )
    for feature, span in schema.spans():
        if isinstance(feature, Category) and feature.other:
            rare[span.stop - 1] |= usual[span.stop - 1] == 0  # another party may name these levels
    return np.concatenate([differ(s)[:, rare].any(axis=1) for s in storage.chunks(*features.shape)])


def _few_possible_rows(features: Features, schema: Schema) -> bool:
    if schema.width > MOST_COLUMNS:
        return False
    dense = isinstance(features, np.ndarray)
    sample = _comparable(sampled(features, 2000) if dense else features[:2000].toarray())
    values = [len(np.unique(column)) for column in sample[:, ~schema.one_hot()].T]
    if max(values, default=0) > len(sample) / 2:  # a measurement, whose values cannot be listed
        return False
    values += [feature.width for feature in schema.features if isinstance(feature, Category)]
    return math.prod(values) <= _MOST_POSSIBLE


def _comparable(values: Floats) -> Floats:
    """Replace missing cells by one value that no row holds, so that they compare equal."""
    return np.where(np.isnan(values), np.inf, values)
