"""Conversions between Arrow and NumPy, and the operations on strings that several modules share.

`pyarrow.array`, `pyarrow.scalar` and `Array.to_numpy` import pandas wherever it is installed, which
takes longer than reading most files. The calls used here do not.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Arrow: TypeAlias = Any  # an Array or a ChunkedArray; pyarrow ships no types for them
Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = NDArray[np.intp] | slice

_PADDING = " \t\n\r\v\f\u00a0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"
_UNSIGNED = {8: pa.uint8(), 16: pa.uint16(), 32: pa.uint32(), 64: pa.uint64()}
_AS_BYTES = pc.CastOptions(pa.uint8())  # made once, which takes longer than most casts


def whole(array: Arrow) -> Arrow:
    """Return the array in one piece, without a copy if it has only one."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 1:
        return array.chunk(0)
    return pa.concat_arrays(array.chunks) if array.num_chunks else pa.nulls(0, array.type)


def to_numpy(array: Arrow, dtype: DTypeLike) -> NDArray[Any]:
    """Return a read-only view of fixed-width values as `dtype`, with zero for a null."""
    bits = whole(array).view(_UNSIGNED[array.type.bit_width])
    if bits.null_count:
        bits = bits.fill_null(from_numpy(np.zeros(1, np.uint8)).cast(bits.type)[0])
    return np.from_dlpack(bits).view(dtype)


def to_mask(array: Arrow) -> Mask:
    return to_numpy(pc.call_function("cast", [array], _AS_BYTES), np.bool_).copy()


def from_numpy(values: NDArray[Any], absent: Mask | None = None) -> Arrow:
    """Wrap numbers or truth values as an Arrow array, with nulls where `absent` is true."""
    if values.dtype == np.bool_:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    kind, data = pa.from_numpy_dtype(values.dtype), pa.py_buffer(np.ascontiguousarray(values))
    array = pa.Array.from_buffers(kind, len(values), [None, data])
    if absent is None or not absent.any():
        return array
    return pc.if_else(from_numpy(absent), pa.NA, array)


def from_strings(items: Iterable[str | bytes]) -> Arrow:
    """Return a string array of the items, of which any that are bytes must be UTF-8."""
    builder = pa.lib.StringViewBuilder()
    for item in items:
        builder.append(item.encode(errors="replace") if isinstance(item, str) else item)
    return builder.finish().cast(pa.large_string())


def to_bytes(strings: Arrow) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return the offsets, from 0, and the bytes of strings that have no nulls."""
    strings = whole(strings)
    dtype = np.int64 if strings.type == pa.large_string() else np.int32
    _, ends, data = strings.buffers()
    if data is None or not len(strings):
        return np.zeros(len(strings) + 1, dtype), np.empty(0, np.uint8)
    offsets = np.frombuffer(ends, dtype, strings.offset + len(strings) + 1)[strings.offset :]
    return offsets - offsets[0], np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]


def is_text(kind: Any) -> bool:
    return bool(kind in (pa.string(), pa.large_string(), pa.string_view()))


def trim(strings: Arrow) -> Arrow:
    return pc.utf8_trim(strings, _PADDING)


def lengths(strings: Arrow) -> NDArray[np.int64]:
    return to_numpy(pc.binary_length(strings).cast(pa.int64()), np.int64)


def matches(strings: Arrow, pattern: str) -> Mask:
    """Mark the strings that match the pattern from end to end."""
    return to_mask(pc.match_substring_regex(strings, f"^(?:{pattern})$"))


def among(strings: Arrow, choices: Sequence[str]) -> Mask:
    if not choices:
        return np.zeros(len(strings), np.bool_)
    return to_mask(pc.is_in(strings, value_set=_value_set(tuple(choices))))


@lru_cache(maxsize=64)
def _value_set(choices: tuple[str, ...]) -> Arrow:
    return from_strings(choices)


def replace(strings: Arrow, pattern: str, replacement: str) -> Arrow:
    return pc.replace_substring_regex(strings, pattern, replacement)


def select(array: Arrow, mask: Mask) -> Arrow:
    return array if mask.all() else array.filter(from_numpy(mask))


def parse_floats(strings: Arrow, mask: Mask) -> Floats:
    """Return the chosen strings as numbers, and NaN for the others."""
    values = np.full(len(mask), np.nan)
    values[mask] = to_numpy(select(strings, mask).cast(pa.float64()), np.float64)
    return values
