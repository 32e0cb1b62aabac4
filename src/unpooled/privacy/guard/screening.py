"""Which of a party's rows and cells its guard lets take part. Only their number is sent."""

from typing import Any, Protocol, Self, TypeVar

import numpy as np

from unpooled.arrays import Features, Flags, Floats
from unpooled.errors import PrivacyError
from unpooled.privacy.gate import Gate
from unpooled.schema.encode import Warn
from unpooled.schema.types import Schema
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed

_MOST_LISTED = 200


class Screenable(Protocol):
    """A party's encoded rows, with NaN for a missing cell."""

    @property
    def table(self) -> Table | Matrix: ...

    @property
    def labels(self) -> Floats: ...

    def filled_cells(self) -> Floats: ...

    def without_gaps(self) -> Features: ...

    def keep(self, rows: Flags) -> Self: ...

    def emptied(self, columns: Flags) -> Self: ...

    def withholding(self, rows: int, cells: int) -> Self: ...


R = TypeVar("R", bound=Screenable)


def screen(gate: Gate, rows: R, schema: Schema, study: Study, warn: Warn) -> R:
    """Return the table less what the guard withholds, and tell this party what that is.

    A refusal gives only its cause. The caller knows which levels would serve the study.
    """
    keep = rows.labels >= 0 if study.classifies else np.ones(len(rows.labels), bool)
    rows, table = rows.keep(keep), rows.table
    if not gate.withholds:
        return rows
    emptied, screened = np.zeros(schema.width), False
    while True:  # to empty a cell can single out a row, and to withhold a row can thin a column
        filled = rows.filled_cells()
        if (seldom := (filled > 0) & (filled < study.min_count)).any():
            rows, emptied = rows.emptied(seldom), emptied + filled * seldom
        elif screened:
            break
        classes: Any = rows.labels.astype(np.int16) if study.classifies else None
        keep[keep] = passed = gate.screen(rows.without_gaps(), classes)
        rows, screened = rows.keep(passed), True
        if len(rows.labels) < study.min_count:
            raise PrivacyError(
                f"{table.source} has {counted(len(rows.labels), 'row')} to train on, and the "
                f"guard releases no sum over fewer than {study.min_count}."
            )
    if len(withheld := np.flatnonzero(~keep)):
        places = [table.where(row) for row in withheld[:_MOST_LISTED].tolist()]
        places += [f"{len(withheld) - len(places):,} more"] if len(withheld) > len(places) else []
        warn(
            f"{table.source}: the guard withholds {counted(len(withheld), 'row')} that the "
            f"columns or a rare class single out: {listed(places, quote=False, most=len(places))}."
        )
    if cells := int(emptied.sum()):
        names = [name for name, n in zip(schema.encoded_names(), emptied, strict=True) if n]
        warn(
            f"{table.source}: the guard treats {counted(cells, 'cell')} in {listed(names)} as "
            f"missing, since sums over fewer than {study.min_count} cells can give them away."
        )
    return rows.withholding(len(withheld), cells) if len(withheld) or cells else rows
