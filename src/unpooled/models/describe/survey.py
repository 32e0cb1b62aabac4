"""Which zeros of a table every party may know, so that the disclosure check need not hide them.

The check suppresses a count of 0 like one of a few. Without more, every column would lose a level
to its empty line of missing cells, and a table by site would lose all. So a few exact bits of each
column are opened first. They tell no level, group or number of any row.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.models.describe.openings import SUPPRESSION
from unpooled.models.describe.outside_suppression import is_small
from unpooled.models.describe.suppression import is_positive
from unpooled.mpc.exit import decide
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.joint import Sums, whole
from unpooled.protocols.decisions.segments import Segments
from unpooled.stats.numbers import Numbers


class Levels(msgspec.Struct, frozen=True, array_like=True):
    """A column's lines: the named levels, then any for other levels, then any for missing cells."""

    count: int
    named: int  # a number has one, for its values
    closed: bool = False  # whether a dictionary rules other levels out


class Lines(NamedTuple):
    """What every role knows of each line, for one column after another."""

    possible: Flags  # it may hold rows
    is_missing: Flags  # it counts missing cells
    is_site: Flags  # it is a named level, and each party holds one level that no other holds


def survey_inputs(totals: list[Indices]) -> dict[str, Input]:
    """Return what a party hands in, from its rows in each line of each column."""
    return {
        "holds": whole(np.concatenate(totals) > 0),
        "mixed": whole([np.count_nonzero(lines) > 1 for lines in totals]),
    }


def survey(levels: list[Levels], totals: Numbers, sums: Sums, min_count: int) -> Lines:
    """Decide which lines are possible and which are sites. `totals` are each party's rows in them.

    A rare level is not told from a missing cell: either brings both lines. Only where the line of
    other levels is large, as when levels are merged, does that of missing cells have its own bit.
    """
    columns = Segments([own.count for own in levels])
    named, closed = np.array([(own.named, own.closed) for own in levels])[columns.owners].T
    is_named = columns.places < named
    is_missing = ~is_named & (columns.places == columns.lengths[columns.owners] - 1)
    is_other = ~is_named & ~is_missing

    others = columns.sums(totals * (1 * is_other))
    few_others = is_small(others, min_count, np.zeros(len(columns), bool))
    rows, holders = others.sum(axis=0), sums["holds"] * (1 * is_named)
    terms = np.stack([totals.sum(axis=0) * (1 * is_missing), holders * (holders - 1), holders])
    missing, shared, held = columns.sums(terms)
    tests = [missing + rows, missing + few_others * rows, shared + sums["mixed"], held - 1]
    any_unnamed, any_missing, overlaps, is_split = is_positive(np.stack(tests))
    found = decide(SUPPRESSION, np.stack([any_unnamed, any_missing, (1 - overlaps) * is_split]))
    has_other, has_missing, of_sites = found[:, columns.owners]
    possible = is_named | is_other & has_other & (closed == 0) | is_missing & has_missing
    return Lines(possible, is_missing, is_named & of_sites)
