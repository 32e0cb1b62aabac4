"""What both directions of transfer need between two parties: the extension, and the two hashes."""

from typing import NamedTuple, Self

import numpy as np

from unpooled.mpc.oblivious.base import Exchange
from unpooled.mpc.oblivious.extension import Extension
from unpooled.mpc.oblivious.hashing import TweakableHash
from unpooled.mpc.randomness import new_key


class Link(NamedTuple):
    extension: Extension
    as_sender: TweakableHash
    as_chooser: TweakableHash

    @classmethod
    def set_up(cls, exchange: Exchange) -> Self:
        """Make the base transfers. Each hash gets a new key, so that no work on it carries over."""
        key = np.frombuffer(new_key()[:16], np.uint8)
        (theirs,) = exchange([key])
        return cls(Extension(exchange), *(TweakableHash(own.tobytes()) for own in (key, theirs)))
