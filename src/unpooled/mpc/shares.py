"""Handing values in: additive secret sharing between two holders.

One holder's share is a random stream, so it needs only the key. The other's is the values less that
stream. Each alone is uniformly random.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias, cast

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc import ring, scratch
from unpooled.mpc.engine import Engine
from unpooled.mpc.randomness import KEY_BYTES, RandomStream
from unpooled.mpc.ring import Ring
from unpooled.mpc.secret import FRACTION_BITS, Secret

Layout: TypeAlias = dict[str, tuple[ring.Shape, int]]  # each array's shape and fraction bits


class Input(NamedTuple):
    values: Floats
    bits: int = FRACTION_BITS


class RowInput(Input):
    """An input with a row for each of a party's ids. With split columns, only shared ids count."""


class Shares(msgspec.Struct, frozen=True):
    """What one computing role has of one party's inputs. A third role has only the layout."""

    layout: Layout
    key: bytes = b""
    remainder: bytes = b""

    def is_whole(self, role: int) -> bool:
        expected = (KEY_BYTES if role == 0 else 0, bytes_of(self.layout) if role == 1 else 0)
        return (len(self.key), len(self.remainder)) == expected

    def arrays(self) -> dict[str, Ring]:
        """Return this role's share of each input. They have no content if it has no share."""
        if self.key:
            stream, numbers = RandomStream(self.key), _room(self.layout)
            for block in scratch.chunks(len(numbers), 1):
                numbers[block] = stream.draw(numbers[block].shape, ring.ELEMENT)
        elif self.remainder:
            numbers = np.frombuffer(self.remainder, ring.ELEMENT)
        else:
            numbers = np.zeros(_numbers_in(self.layout), ring.ABSENT)
        return dict(zip(self.layout, _arrays(self.layout, numbers), strict=True))

    def secrets(self, engine: Engine) -> dict[str, Secret]:
        return {
            name: Secret(engine, share if share.size else engine.zeros(share.shape), bits)
            for (name, share), (_, bits) in zip(
                self.arrays().items(), self.layout.values(), strict=True
            )
        }


def split(inputs: Mapping[str, Input], key: bytes) -> tuple[Shares, Shares, Shares]:
    """Split the inputs into what each of the three roles gets. `key` must be fresh."""
    layout = {name: (values.shape, bits) for name, (values, bits) in inputs.items()}
    stream, remainder = RandomStream(key), _room(layout)
    for (values, bits), share in zip(inputs.values(), _arrays(layout, remainder), strict=True):
        values, share = np.atleast_1d(values, share)
        for rows in scratch.chunks(len(values), values[:1].size):
            mask = stream.draw(values[rows].shape, ring.ELEMENT)
            share[rows] = ring.subtract(ring.encode(values[rows], bits), mask)
    return Shares(layout, key), Shares(layout, remainder=_as_bytes(remainder)), Shares(layout)


def bytes_of(layout: Layout) -> int:
    return _numbers_in(layout) * ring.ELEMENT.itemsize


def parts_of(remainder: bytes) -> Iterator[memoryview]:
    """Cut a remainder into the parts that travel, each in a message of its own."""
    if remainder:
        for block in scratch.chunks(len(remainder) // ring.ELEMENT.itemsize, 1):
            start, stop = (end * ring.ELEMENT.itemsize for end in (block.start, block.stop))
            yield memoryview(remainder)[start:stop]


def empty_remainder(layout: Layout) -> bytes:
    """Return room for a remainder, whose `parts_of` can be written to."""
    return _as_bytes(_room(layout))


def _numbers_in(layout: Layout) -> int:
    return sum(math.prod(shape) for shape, _ in layout.values())


def _room(layout: Layout) -> Ring:
    return scratch.array((_numbers_in(layout),), ring.ELEMENT)


def _arrays(layout: Layout, numbers: Ring) -> Iterator[Ring]:
    start = 0
    for shape, _ in layout.values():
        yield numbers[start : (start := start + math.prod(shape))].reshape(shape)


def _as_bytes(numbers: Ring) -> bytes:
    """Return a view, which serves wherever bytes are read or encoded."""
    return cast(bytes, numbers.view(np.uint8).data)
