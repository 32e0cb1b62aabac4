"""Which of a party's rows and cells its guard lets take part. Only their number is sent."""

from dataclasses import replace

import numpy as np

from unpooled.arrays import Flags
from unpooled.arrays.storage import storage_of
from unpooled.errors import PrivacyError
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.privacy.gate import Gate
from unpooled.schema.encode import Warn
from unpooled.schema.scaling import has_gaps
from unpooled.schema.types import Schema
from unpooled.stats import moments
from unpooled.study.base import Study
from unpooled.text import counted, listed

_MOST_LISTED = 200


def screen(gate: Gate, own: UnscaledRows, schema: Schema, study: Study, warn: Warn) -> UnscaledRows:
    """The table less what the guard withholds, of which this party is told.

    A refusal gives only its cause. The caller knows which levels would serve the study.
    """
    keep = own.labels >= 0 if study.classifies else np.ones(len(own.labels), bool)
    if not gate.withholds:
        return own.keep(keep)
    own, emptied = own.keep(keep), np.zeros(schema.width)
    screened = False
    while True:  # to empty a cell can single out a row, and to withhold a row can thin a column
        filled = own.sums[0]
        if (seldom := (filled > 0) & (filled < study.min_count)).any():
            own, emptied = _without(own, seldom), emptied + filled * seldom
        elif screened:
            break
        keep[keep] = passed = _passed(gate, own, study)
        own, screened = own.keep(passed), True
        if len(own.labels) < study.min_count:
            raise PrivacyError(
                f"{own.table.source} has {counted(len(own.labels), 'row')} to train on, and the "
                f"guard releases no sum over fewer than {study.min_count}."
            )
    if len(rows := np.flatnonzero(~keep)):
        places = [own.table.where(row) for row in rows[:_MOST_LISTED].tolist()]
        places += [f"{len(rows) - len(places):,} more"] if len(rows) > len(places) else []
        warn(
            f"{own.table.source}: the guard withholds {counted(len(rows), 'row')} that the "
            f"columns or a rare class single out: {listed(places, quote=False, most=len(places))}."
        )
    if cells := int(emptied.sum()):
        names = [name for name, n in zip(schema.encoded_names(), emptied, strict=True) if n]
        warn(
            f"{own.table.source}: the guard treats {counted(cells, 'cell')} in {listed(names)} as "
            f"missing, since sums over fewer than {study.min_count} cells can give them away."
        )
    return replace(own, withheld=len(rows), withheld_cells=cells) if len(rows) or cells else own


def _passed(gate: Gate, own: UnscaledRows, study: Study) -> Flags:
    gaps = own.has_gaps and has_gaps(own.features)
    filled = moments.with_stand_ins(own.features) if gaps else own.features
    return gate.screen(filled, own.labels.astype(np.int16) if study.classifies else None)


def _without(own: UnscaledRows, columns: Flags) -> UnscaledRows:
    features = own.features if own.disposable else own.features.copy()
    for chunk in storage_of(features).chunks(*features.shape):
        features[chunk, columns] = np.nan
    return UnscaledRows(own.table, features, own.labels, extras=own.extras)
