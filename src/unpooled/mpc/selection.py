"""Selecting the rows of a party's table that a helper has matched, so that no holder learns which.

The party has shuffled its rows in secret. One holder, never that party, gets them under a mask,
and their matched positions from the helper. The helper has the mask's key, and deals shares of the
mask's matched rows (Le, Ranellucci and Gordon, CCS 2019). So the owner sees no position, and the
holder that sees them does not know the order to which they refer.
"""

import math

import msgspec
import numpy as np

from unpooled.mpc import ring, scratch
from unpooled.mpc.engine import Engine
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Shares

POSITION = np.dtype("<u4")


class Selection(msgspec.Struct, frozen=True):
    """What one role has of one party's `RowInput`s."""

    shares: Shares  # of all its rows: the key at the helper, and the remainder at one holder
    use: int  # names the set of matched rows, such as those to train on
    count: int
    positions: bytes = b""  # at those two roles

    @property
    def without_shares(self) -> "Selection":
        return Selection(Shares(self.shares.layout), self.use, self.count)

    def secrets(self, engine: Engine) -> dict[str, Secret]:
        """Return the matched rows of each input. All roles must do so in the same order."""
        positions, found = np.frombuffer(self.positions, POSITION)[: self.count], {}
        for name, part in self.shares.arrays().items():
            shape = (self.count, *part.shape[1:])
            share = scratch.array(shape, engine.zeros(()).dtype)
            for rows in scratch.chunks(self.count, math.prod(shape[1:])):
                has_part = part.dtype == ring.ELEMENT
                share[rows] = engine.reshared(
                    part[positions[rows]] if has_part else None, share[rows].shape
                )
            found[name] = Secret(engine, share, self.shares.layout[name][1])
        return found
