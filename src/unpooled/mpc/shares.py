"""Handing values in: additive secret sharing between two holders.

One holder's share is a random stream, so it needs only the key. The other's is the values less that
stream. Each alone is uniformly random.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc import ring
from unpooled.mpc.engine import Engine
from unpooled.mpc.randomness import KEY_BYTES, RandomStream
from unpooled.mpc.secret import FRACTION_BITS, Secret

Layout: TypeAlias = dict[str, tuple[ring.Shape, int]]  # each array's shape and fraction bits


class Input(NamedTuple):
    values: Floats
    bits: int = FRACTION_BITS


class Shares(msgspec.Struct, frozen=True):
    """What one computing role has of one party's inputs. A third role has only the layout."""

    layout: Layout
    key: bytes = b""
    remainder: bytes = b""

    def is_whole(self, role: int) -> bool:
        size = sum(math.prod(shape) for shape, _ in self.layout.values()) * ring.ELEMENT.itemsize
        expected = (KEY_BYTES if role == 0 else 0, size if role == 1 else 0)
        return (len(self.key), len(self.remainder)) == expected

    def secrets(self, engine: Engine) -> dict[str, Secret]:
        stream, start, found = self.key and RandomStream(self.key), 0, {}
        for name, (shape, bits) in self.layout.items():
            if isinstance(stream, RandomStream):
                share = stream.draw(shape, ring.ELEMENT)
            elif self.remainder:
                share = np.frombuffer(self.remainder, ring.ELEMENT, math.prod(shape), start)
                share, start = share.reshape(shape), start + share.nbytes
            else:
                share = engine.zeros(shape)
            found[name] = Secret(engine, share, bits)
        return found


def split(inputs: Mapping[str, Input], key: bytes) -> tuple[Shares, Shares, Shares]:
    """Split the inputs into what each of the three roles gets. `key` must be fresh."""
    stream = RandomStream(key)
    layout = {name: (values.shape, bits) for name, (values, bits) in inputs.items()}
    remainder = b"".join(
        ring.subtract(ring.encode(values, bits), stream.draw(values.shape, ring.ELEMENT)).tobytes()
        for values, bits in inputs.values()
    )
    return Shares(layout, key), Shares(layout, remainder=remainder), Shares(layout)
