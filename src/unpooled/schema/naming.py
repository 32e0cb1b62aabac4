"""The rows that a party goes by when it names its columns' kinds, levels and classes.

Agreement comes before the disclosure check. If names depended on the rows that a filter keeps, a
filter could aim at one person, and the names would tell what that person holds. So under the check
a party goes by its whole table, less only the values that the filter rules out by themselves.
"""

from contextlib import suppress

import numpy as np

from unpooled.errors import InputError
from unpooled.schema.party_table import PartyTable, filter_of, kind_of
from unpooled.study.base import PARTY, Study
from unpooled.tables.column import Column


def guards_names(study: Study) -> bool:
    """Whether the disclosure check runs. With split columns, a party's own study does not say."""
    return study.min_count > 1 and (study.privacy.uses_engine or study.vertical)


def whole_column(party_table: PartyTable, name: str, study: Study) -> Column:
    """Return a column with all of its rows, unless one that is not used has a stray cell."""
    if party_table.unfiltered is not None:
        with suppress(InputError):
            kind_of(column := party_table.unfiltered.require(name, "--where"), study)
            return column
    return party_table.column(name)


def column_to_name(party_table: PartyTable, name: str, study: Study) -> Column:
    """Return the rows of a column whose values may be named."""
    column, table = whole_column(party_table, name, study), party_table.unfiltered
    if table is None or study.where is None or len(column) < table.n_rows:
        return column
    tester = filter_of(table, study)
    kept = tester.rows_by(name, study.where)
    if party_table.named_party:
        kept &= tester.rows_by(PARTY, study.where)
    return column if kept.all() else column.take(np.flatnonzero(kept))


def label_to_name(party_table: PartyTable, study: Study) -> Column | None:
    label = party_table.label
    if label is None or party_table.unfiltered is None:
        return label
    return column_to_name(party_table, label.name, study)
