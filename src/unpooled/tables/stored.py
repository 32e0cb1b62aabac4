"""Chunks that hold numbers or dates as such, and need no parsing."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow
from unpooled.tables.dates import iso

_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def holds_dates(chunk: Arrow) -> bool:
    return bool(pa.types.is_temporal(chunk.type))


def holds_infinity(chunk: Arrow) -> bool:
    return bool(pa.types.is_floating(chunk.type) and np.isinf(stored_values(chunk)).any())


def stored_values(chunk: Arrow) -> NDArray[Any]:
    """Return numbers or days since 1970, with NaN for a null. This may not be a copy."""
    kind, types = chunk.type, pa.types
    if types.is_null(kind):
        return np.full(len(chunk), np.nan)
    letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    values = arrow.to_numpy(chunk, f"{letter}{kind.bit_width // 8}")
    if holds_dates(chunk) and not types.is_date32(kind):
        values = values / _PER_DAY[getattr(kind, "unit", "ms")]
    return np.where(arrow.to_mask(chunk.is_null()), np.nan, values) if chunk.null_count else values


def stored_spellings(chunk: Arrow) -> list[str]:
    """Spell each cell so that it reads back as its value, with "" for a missing one."""
    if pa.types.is_integer(chunk.type):  # as floats, long ones would be rounded
        return ["" if value is None else str(value) for value in chunk.to_pylist()]
    spell = iso if holds_dates(chunk) else _spell_number
    values = stored_values(chunk) + 0  # -0.0 becomes 0.0
    return ["" if np.isnan(value) else spell(value) for value in values]


def _spell_number(value: float) -> str:
    return str(value).removesuffix(".0")
