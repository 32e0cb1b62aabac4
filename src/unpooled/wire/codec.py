"""Typed values as MessagePack. Decoding builds only the type that the reader asks for."""

from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

T = TypeVar("T")


class MalformedError(Exception):
    """The bytes are not a value of the expected type."""


def _pack(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        flat = np.ascontiguousarray(value, dtype="<f8").reshape(-1)
        return value.shape, flat.view(np.uint8).data
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"cannot encode {type(value).__name__}")


def _unpack(kind: Any, value: Any) -> Any:
    shape, content = msgspec.convert(value, tuple[list[int], bytes], builtin_types=(bytes,))
    array = np.frombuffer(content, "<f8").reshape(shape).astype(np.float64)
    if not np.isfinite(array).all():
        raise ValueError("an array holds numbers that are not finite")
    return array


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_unpack)


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_pack)


def decode(content: bytes, kind: type[T]) -> T:
    try:
        return cast(T, _decoder(cast(Any, kind)).decode(content))
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError):
        # The decoder's own words can quote the content.
        raise MalformedError from None
