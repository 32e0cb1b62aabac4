"""Spellings such as `NA`, `None` and `-`, which mean missing in some columns and not in others."""

from string import ascii_lowercase

import numpy as np

from unpooled.tables import arrow
from unpooled.tables.arrow import Mask
from unpooled.tables.distinct import DistinctCells

MISSING: tuple[str, ...] = ("", "?", ".", "n/a", "n.a.", "null", "(null)", "nan", "-nan")
MISSING += ("#n/a", "#nv", "#null!", "<na>", "\\n")
DASHES = ("-", "--", "---", "\u2013", "\u2014")
NOT_AVAILABLE = ("na", "n.a", "k.a.")
EXTENDED = tuple(f".{letter}" for letter in f"_{ascii_lowercase}")  # of Stata and SAS
SUFFIX = r"\.[A-Za-z][A-Za-z0-9]{1,4}"  # beside ".txt", ".c" is a level
# Missing among numbers, dates and answers; among categories these can be levels.
MAYBE_MISSING = (*NOT_AVAILABLE, "none", "nat", "nil", "missing", "..", "...", *DASHES, *EXTENDED)

# A spelling, the codes that look like it (Namibia, sodium), and the codes found beside those.
_CODES = (
    ("NA", "[A-Z]{2}", "[A-Z]{2,5}"),
    ("Na", "[A-Z][a-z]", "[A-Z][a-z]?"),
    ("na", "[a-z]{2}", "[a-z]{2}"),
)
SIGNS = r"\++|\+/-|±"
_REGIONS = "(?i:emea|apac|latam)"
_COUNTS = "[1-9](?:[^0-9.,].*)?|[^0-9.,].*"


def among_levels(sample: DistinctCells) -> tuple[str, ...]:
    """Return the spellings of missing among categories. Beside a plus, a dash is a level."""
    dashes = () if sample.matches(SIGNS).any() else DASHES
    return *MISSING, *NOT_AVAILABLE, *dashes, *(() if sample.matches(SUFFIX).any() else EXTENDED)


def doubtful(text: DistinctCells, kind: str, filled: Mask) -> Mask:
    """Mark the distinct cells that could as well be a level as missing."""
    cells = text.spelt("none")
    if cells.any() and not _none_could_answer(text, kind, filled):
        cells = np.zeros_like(cells)
    if kind != "text":
        return cells
    for spelling, code, neighbour in _CODES:
        if (found := arrow.among(text.values, [spelling])).any():
            regions = spelling == "NA" and text.matches(_REGIONS).any()
            alike = text.matches(neighbour)[filled].mean() >= 0.5
            if regions or (alike and text.matches(code)[filled].any()):
                cells |= found
    return cells


def _none_could_answer(text: DistinctCells, kind: str, filled: Mask) -> bool:
    """Say whether `None` could be an answer here, rather than Python's word for missing."""
    if kind == "yesno":
        return not text.spelt("true", "false")[filled].all()
    if kind == "number":  # children: None, 1, 2, 3+
        counts = text.matches(_COUNTS)
        return bool(counts[filled].all())
    return kind != "date"
