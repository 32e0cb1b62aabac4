"""A first study file, from one party's table. It holds level names and rounded ranges."""

import datetime
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from unpooled.errors import InputError
from unpooled.schema.drift import drift_warning
from unpooled.schema.encode import Warn
from unpooled.schema.habits import codes_among
from unpooled.schema.identifiers import refuse_identifier
from unpooled.schema.levels import join_levels, name_levels
from unpooled.study.base import Study
from unpooled.study.dictionary import EPOCH
from unpooled.study.file import FORMAT, VERSION, toml_pair
from unpooled.tables.column import Column
from unpooled.tables.spelling import level_key, name_key
from unpooled.tables.table import Table
from unpooled.text import listed

Drafted = dict[str, dict[str, Any]]  # each column's entry, as it is written

_FEWEST = Study().min_count
_HEAD = f"""\
# A study for unpooled. This draft holds level names and rounded ranges from one party's table.
# Read it before you pass it on, and widen it to what any party may hold.
format = "{FORMAT}"
version = {VERSION}
privacy = "mpc"
"""
_COLUMNS = """
# A cell that does not fit is an error at its own party. The first level is the reference.
# To read a code as missing, add missing = ["99"]. Delete the columns that you do not need.
[columns]
"""
_DERIVED = """
# Columns that each site works out from its own, as in bmi = "weight / (height / 100)**2".
[derived]
"""
_EXAMPLE = """
# Add a block like this for each model.
# [[analysis]]
# name = "primary"
# model = "logistic"
# formula = "outcome ~ treatment + age"
# positive = "died"  # the outcome's event, unless its levels are 0 and 1, or no and yes
"""


def draft_dictionary(table: Table, codes: Mapping[str | None, list[str]], warn: Warn) -> Drafted:
    """`codes` are those of --missing-values, by each column's key, and by None for all."""
    entries = {}
    for column in filter(None, map(table.find, table.names)):
        try:
            entries[column.name] = entry = _entry(column, warn)
        except InputError as error:
            warn(f"{error} The draft leaves this column out.")
            continue
        if missing := [
            *column.codebook.missing,
            *codes.get(name_key(column.name), ()),
            *codes[None],
        ]:
            entry["missing"] = list(dict.fromkeys(missing))
    if not any(entry["kind"] in ("number", "category") for entry in entries.values()):
        raise InputError(
            f"{table.source} has no column of numbers or levels to draft a study from."
        )
    return entries


def draft_text(entries: Drafted, header: Sequence[str]) -> str:
    described = [name for name, own in entries.items() if own["kind"] in ("number", "category")]
    baseline = {"name": "baseline", "model": "describe", "features": described}
    return "".join(
        [
            _HEAD,
            f"{toml_pair('header', header)}\n" if header else "",
            _COLUMNS,
            *(f"{toml_pair(name, entry)}\n" for name, entry in entries.items()),
            _DERIVED,
            "\n[[analysis]]\n",
            *(f"{toml_pair(key, value)}\n" for key, value in baseline.items()),
            _EXAMPLE,
        ]
    )


def _entry(column: Column, warn: Warn) -> dict[str, Any]:
    kind = "text" if column.coded else column.kind()
    if kind == "empty":
        raise InputError(f"{column.title} is empty.")
    try:
        refuse_identifier(column, kind, wanted=False)
    except InputError:
        return {"kind": "identifier"}
    if kind == "date":
        days = column.dates()
        first, last = (EPOCH + datetime.timedelta(end(days)) for end in (np.nanmin, np.nanmax))
        years = max(first.year - 1, 1), min(last.year + 1, 9999)
        return {"kind": "date", "range": [f"{years[0]:04}-01-01", f"{years[1]:04}-12-31"]}
    if kind != "number":
        return _category(column, warn)
    values = column.numbers()
    if set(np.unique(values[~np.isnan(values)]).tolist()) == {0, 1}:
        return {"kind": "category", "levels": ["0", "1"]}
    if codes := codes_among(values):
        warn(
            f"{column.title} holds only {codes}, and the draft calls it a number. Are those "
            'codes of levels? Then write kind = "category", and list them.'
        )
    if odd := drift_warning(values, 0, 0, 0):
        warn(f"{column.title} {odd}.")
    return {"kind": "number", "range": _rounded(float(np.nanmin(values)), float(np.nanmax(values)))}


def _category(column: Column, warn: Warn) -> dict[str, Any]:
    tally, book = column.tally(), column.codebook
    if book.labels:  # they are no one's cells
        held = zip(tally.keys, tally.spellings, strict=True)
        known = set(book.keys.values())
        named = book.labels | {k: text for k, text in held if not known & {k, level_key(text)}}
        ranked = sorted(zip(book.places(named.values()), named, strict=True))
        codes = [code for _, code in ranked]
        entry = {"kind": "category", "levels": [named[code] for code in codes]}
        return entry | ({"codes": codes} if book.is_recoding else {})
    category = join_levels(column.name, {"": name_levels(column, 1)}, warn)
    if category.yes_no and category.keys in (("no",), ("yes",)):
        return {"kind": "category", "levels": ["no", "yes"]}
    if tally.counts.max() == 1 and not category.yes_no:
        warn(
            f"{column.title}: no value repeats, so the draft names none. List any levels yourself."
        )
        return {"kind": "identifier"}
    rare = [text for text, n in zip(tally.spellings, tally.counts, strict=True) if n < _FEWEST]
    if rare:
        warn(
            f"{column.title}: the draft names {listed(rare)}, though fewer than {_FEWEST} rows "
            "hold each. Whoever reads it can tell that they occur here."
        )
    return {"kind": "category", "levels": category.levels}


def _rounded(low: float, high: float) -> list[float]:
    """Round numbers well outside both ends, so that neither is shown and other parties fit too.

    >>> _rounded(39, 82), _rounded(0.052, 0.163), _rounded(-24, 68), _rounded(7, 7)
    ([20, 100], [0, 0.2], [-50, 100], [5, 9])
    """
    width = Decimal(high) - Decimal(low) or abs(Decimal(high)) or Decimal(1)
    step = Decimal(10) ** width.adjusted()
    below = math.floor((Decimal(low) - width / 4) / step) * step
    above = math.ceil((Decimal(high) + width / 4) / step) * step
    ends = [max(below, Decimal(0)) if low >= 0 else below, above]
    return [int(end) if end == int(end) and abs(end) < 1e15 else float(end) for end in ends]
