"""What the readers of SPSS, Stata, SAS and R files share: columns with labels, codes and dates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unpooled.errors import InputError
from unpooled.tables import arrow, limits
from unpooled.tables.arrow import Floats
from unpooled.tables.cells import Cells
from unpooled.tables.codebook import Codebook
from unpooled.tables.file import InputFile
from unpooled.tables.frames import append_in_zone, spell

_YEARS_1_TO_9999 = (-719_162, 2_932_897)  # in days since 1970
_WIDEST_LISTED = 20  # a range of missing codes that is wider is known by its labelled ones


def check_cells(file: InputFile, what: str, cells: int) -> None:
    if cells > limits.MAX_NATIVE_CELLS:
        raise InputError(
            f"{file.name} has over {limits.MAX_NATIVE_CELLS:,} cells, the limit for {what}, or is "
            "damaged. Save only the columns that are needed, or save it as CSV."
        )
    file.check_unstreamed(what, 8 * cells + 1)


def number_cells(
    values: Floats, labels: Mapping[float, str], missing: Sequence[tuple[float, float]]
) -> Cells:
    """Store numbers with their labels. `missing` has the two ends of each range of codes."""
    codes = [code for code in labels if any(low <= code <= high for low, high in missing)]
    for low, high in missing:
        whole = high - low <= _WIDEST_LISTED and low % 1 == 0 == high % 1
        codes += np.arange(low, high + 1).tolist() if whole else [low] * (low == high)
    cells = Cells.of(arrow.from_numpy(without_missing(values, missing)))
    named = ((spell(code), labels[code]) for code in sorted(labels))
    cells.codebook = Codebook.of(named, map(spell, sorted(codes)))
    return cells


def without_missing(values: Floats, missing: Sequence[tuple[float, float]]) -> Floats:
    for low, high in missing:
        values = np.where((low <= values) & (values <= high), np.nan, values)
    return values


def text_cells(values: Sequence[Any], labels: Mapping[str, str], missing: Sequence[str]) -> Cells:
    """Store strings with their labels. Any value that is not a string is missing."""
    gone = {code.strip() for code in missing}
    kept = [text if isinstance(text, str) and text.strip() not in gone else "" for text in values]
    cells = Cells.of(arrow.from_strings(kept))
    cells.codebook = Codebook.of(labels.items(), sorted(gone - {""}))
    return cells


def factor_cells(codes: Floats, levels: Sequence[str]) -> Cells:
    """Store a factor from each row's place among the levels, from 1, or NaN if it is missing."""
    texts = np.array(["", *levels], object)[np.nan_to_num(codes).astype(np.intp)]
    cells = Cells.of(arrow.from_strings(texts.tolist()))
    cells.codebook = Codebook.of_factor(levels)
    return cells


def date_cells(days: Floats, zone: str | None = None) -> Cells:
    """Store dates from days since 1970, or NaN. With a `zone`, the days count in UTC."""
    absent, (first, last) = np.isnan(days), _YEARS_1_TO_9999
    if ((days < first) | (days >= last)).any():
        return Cells.refused("dates outside the years 1 to 9999")
    ticks = np.rint(np.where(absent, 0, days) * 86_400e3).astype(np.int64)
    times = arrow.from_numpy(ticks, absent).cast(pa.timestamp("ms"))
    if zone is None:
        return Cells.of(times)
    append_in_zone(cells := Cells(), times, zone)
    return cells
