"""Split columns, before and after training: finding the shared ids, and scoring them.

Who sends what: the messages of private set intersection; shares of partial scores.
Who learns what: all learn how many ids each holds and which ids all hold; only the label's holder
learns the scores.
What is assumed: parties follow the protocol.
"""

import hmac
import secrets
from typing import TYPE_CHECKING, cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.secret import stack
from unpooled.mpc.shares import Input

if TYPE_CHECKING:
    from unpooled.mpc.spu.engine import SpuEngine

_LARGEST_SCORE, _SCORE_BITS = 1e18, 60


class Intersection(Program, frozen=True, kw_only=True):
    """The ids that every party holds, sorted. All parties run it on SPU, and no helper does."""

    ids: list[bytes]  # this party's own, and distinct

    def run(self, engine: Engine, inputs: Inputs) -> list[bytes]:
        channel = engine.channel
        # SPU keeps its input in files. Under a key that is never stored, tags there say nothing
        # even if a crash leaves them behind, and their order says nothing of the rows'.
        engine.opened.enter("id key")
        key = secrets.token_bytes(32) if engine.leads else channel.receive(channel.names[0])
        for peer in channel.names[1:] if engine.leads else ():
            channel.send(peer, key)
        tagged = {f"t{hmac.digest(key, id_, 'sha256')[:16].hex()}": id_ for id_ in self.ids}
        return sorted(tagged[tag] for tag in cast("SpuEngine", engine).intersect(sorted(tagged)))


class ScoreSum(Program, frozen=True):
    """The sum of all parties' partial scores."""

    def run(self, engine: Engine, inputs: Inputs) -> Floats:
        return engine.open("scores", stack([own["scores"] for own in inputs]).sum(axis=0))


def partial_scores(scores: Floats) -> dict[str, Input]:
    if not (np.abs(scores) <= _LARGEST_SCORE).all():
        raise InputError(
            f"A score is beyond {_LARGEST_SCORE:g}, which secure computation cannot add. "
            "Look for outliers in the rows to be scored."
        )
    return {"scores": Input(scores, _SCORE_BITS)}
