"""A linear model on split columns, once `protocols.split_columns` has joined them.

Who sends what: each party hands in its columns, and the engine trains.

Who learns what: the model. No residual or partial score is ever shown in training: clear residuals
give away every label, and clear partial scores a party's columns.

Assumes: as for `protocols.secure`.
"""

from itertools import compress
from typing import Any, cast

import numpy as np

from unpooled.models.family import FittedModel
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.extras import extras_of, refuse_far_offsets
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.fit import cell_flags, concluded, part_values
from unpooled.models.linear.secure.inputs import PartyRows, SplitPart
from unpooled.models.linear.secure.protocol import train_in_secret
from unpooled.models.linear.secure.structure import reference_cells, sharp_parts
from unpooled.models.split_columns import conclude, part_of_scores
from unpooled.protocols.party import Party
from unpooled.protocols.split_columns import Joined, SharedRows, join_columns
from unpooled.protocols.split_scores import Part
from unpooled.schema.encode import Warn, encode, offsets_of, unscaled
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.targets import labels_of
from unpooled.stats.links import IDENTITY


async def fit_split_columns(
    party: Party[LinearStudy], keyed: KeyedTable, family: LinearModel
) -> FittedModel:
    joined = await join_columns(party, keyed)
    part = _own_part(party, joined, cast(LinearStudy, keyed.study), family)
    fit = await train_in_secret(party, family, joined.schema, "table", part)
    fitted = concluded(party, family, fit, 0.0 if part.labels is None else float(part.labels.std()))
    return await conclude(party, joined, fitted, family)


def _own_part(
    party: Party[LinearStudy], joined: Joined, own_study: LinearStudy, family: LinearModel
) -> PartyRows:
    """Encode this party's columns of the rows that may be trained on."""
    study, schema, (local, size, matched) = party.study, joined.schema, joined.training
    own, parts = joined.owners.part_of(schema, party.name)[0], list(sharp_parts(study, schema))
    features, labels = np.empty((local.n_rows, 0)), None
    if own.features:
        features = np.asarray(unscaled(local.table, own, party.listener.warn))
    if party.name == joined.holder:
        labels = labels_of(local, schema.label, own_study, party.listener.warn)
        if family.link is not IDENTITY:
            refuse_far_offsets(local, own)
    own_parts = {k: part for k, part in enumerate(parts) if joined.owners.of(part) == party.name}
    extras = {**extras_of(local, own, own_study), **part_values(local.table, study, own_parts)}
    cells = None
    if all_cells := list(reference_cells(study, schema)):
        is_own = [joined.owners.of(cell) == party.name for cell in all_cells]
        cells = np.zeros((local.n_rows, len(all_cells)))
        if any(is_own):
            cells[:, is_own] = cell_flags(local.table, own, list(compress(all_cells, is_own)))
    columns = [feature for feature in schema.features for _ in range(feature.width)]
    owners = [party.names.index(joined.owners.of(column)) for column in (*columns, *parts)]
    split = SplitPart(party.index, party.names.index(joined.holder), owners, size, matched)
    return PartyRows(local.table.source, features, labels, split, extras, cells)


@part_of_scores.register
def _part_of_scores(
    predictor: LinearPredictor, party: Party[Any], joined: Joined, rows: SharedRows, warn: Warn
) -> Part:
    """Return what this party's columns add to each score. The label's holder adds the rest."""
    (own, places), table = joined.owners.part_of(predictor.schema, party.name), rows.table.table
    scores = np.tile(predictor.weights[:, -1] * (party.name == joined.holder), (table.n_rows, 1))
    if own.features:
        scores += encode(table, own, warn) @ predictor.weights[:, places].T
    offsets = offsets_of(table, own)
    return Part(scores if offsets is None else scores + offsets[:, np.newaxis], rows.matched)
