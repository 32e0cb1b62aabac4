"""What a row has besides its features and its label: a weight, an offset, a cluster, a time."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.models.linear.options import LinearStudy
from unpooled.schema.encode import offsets_of
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Schema
from unpooled.tables.table import Table

Extras: TypeAlias = Mapping[str, Floats]  # by the name of the option; only those that were given

_LARGEST_OFFSET = 100


def extras_of(party_table: PartyTable, schema: Schema, study: LinearStudy) -> Extras:
    found = {"weights": party_table.weights, "offset": offsets_of(party_table.table, schema)}
    keys = study.row_keys(party_table.table) if isinstance(party_table.table, Table) else {}
    return {name: values for name, values in found.items() if values is not None} | keys


def has_fractions(weights: Floats | None) -> bool:
    """Whether some weight is not a whole number, so that the weights cannot be counts of rows."""
    return weights is not None and bool((weights % 1).any())


def refuse_far_offsets(party_table: PartyTable, schema: Schema) -> None:
    """Refuse an offset so large that it must be an exposure without its logarithm."""
    offsets = offsets_of(party_table.table, schema)
    if offsets is not None and (np.abs(offsets) > _LARGEST_OFFSET).any():
        raise InputError(
            f"{party_table.table.source}: --offset is beyond {_LARGEST_OFFSET} in some row. "
            'It is on the scale of a logarithm, so write it as in "log(years)".'
        )
