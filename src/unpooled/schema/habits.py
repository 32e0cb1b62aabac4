"""Habits of data entry that would silently change a model. Only the party itself is warned."""

import re
from collections.abc import Iterator

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.schema.identifiers import is_named_as_id
from unpooled.study.base import Study
from unpooled.tables.column import Column
from unpooled.tables.spelling import name_key, yes_no
from unpooled.tables.table import Table
from unpooled.text import counted, quoted

_MOST_CODES = 7
_FEWEST_ROWS, _MOST_ROWS = 20, 1_000_000  # that are looked at for repeats


def ticked_or_blank(column: Column) -> Iterator[str]:
    """Of a column of levels, before its incomplete rows are left out."""
    levels = column.tally()
    blank = len(column) - int(levels.counts.sum())
    if len(levels.keys) == 1 and yes_no(levels.keys[0]) is not False and blank:
        yield (
            f"{column.title} is either {quoted(levels.spellings[0])} or blank, and its "
            f"{counted(blank, 'blank cell')} count as missing. If blank means no, pass "
            f"--blank-as-no {quoted(column.name)}."
        )


def codes_among(values: Floats) -> str:
    """Such as `1 to 4`, if the numbers look like the codes of levels."""
    found = np.unique(values[:_MOST_ROWS][~np.isnan(values[:_MOST_ROWS])])
    in_sequence = 2 < len(found) <= _MOST_CODES and found[0] in (0, 1)
    if in_sequence and (np.diff(found) == 1).all() and len(values) >= 3 * len(found):
        return f"{found[0]:g} to {found[-1]:g}"
    return ""


def repeated_people(table: Table, study: Study) -> Iterator[str]:
    """Intervals take rows to be independent, which visits of one person are not."""
    if not study.intervals or study.grouping or not _FEWEST_ROWS <= table.n_rows <= _MOST_ROWS:
        return
    if study.vertical:  # whose ids may not repeat
        return
    repeats = table.find("redcap_repeat_instance") or table.find("redcap_event_name")
    people = r"(pat(ient)?|subject|participant|person)"
    names = [n for n in table.names if is_named_as_id(n) or re.fullmatch(people, name_key(n))]
    for name in table.names[:1] if repeats else names:
        try:
            counts = table.require(name, "--cluster").tally().counts
        except InputError:  # the study does not use this column, so it may hold anything
            continue
        if len(counts) >= 5 and (counts > 1).any():
            model = "" if "cluster" in study.takes else "--model linear "
            yield (
                f"{table.source}: {counted(int(counts.sum()), 'row')} have only {len(counts):,} "
                f"different values of {quoted(name)}, and the intervals treat them as independent. "
                f"If rows share a person, pass {model}--cluster {quoted(name)}."
            )
            return
