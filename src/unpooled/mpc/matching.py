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
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import UNSTATED, Opening
from unpooled.mpc.secret import stack
from unpooled.mpc.shares import Input

if TYPE_CHECKING:
    from unpooled.mpc.spu.engine import SpuEngine

_LARGEST_SCORE, _SCORE_BITS = 1e18, 60

ID_COUNTS = Opening("id counts", "How many ids each party holds.", UNSTATED)
ID_KEY = Opening(
    "id key",
    "A random key, new for each run, under which ids are hashed before matching.",
    UNSTATED,
)
SHARED_IDS = Opening("shared ids", "The ids that all parties hold.", UNSTATED)
PAIRWISE_MATCHES = Opening(
    "pairwise match count", "Of three parties, how many ids two have in common.", UNSTATED
)
SCORES = Opening(
    "scores",
    "The joint score of each scored row, at the label's holder only. Less its own part, that is "
    "the sum of the others' partial scores.",
    UNSTATED,
)


def matching_openings(parties: int, scores_jointly: bool = False) -> list[Opening]:
    """List what matching the ids of so many parties shows, and then any joint scoring."""
    optional = {PAIRWISE_MATCHES: parties > 2, SCORES: scores_jointly}
    asked_for = [opening for opening, applies in optional.items() if applies]
    return [ID_COUNTS, ID_KEY, SHARED_IDS, *asked_for]


class Intersection(Program, frozen=True, kw_only=True):
    """The ids that every party holds, sorted. All parties run it on SPU, and no helper does."""

    ids: list[bytes]  # this party's own, and distinct

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        channel = engine.channel
        engine.opened.enter(*matching_openings(len(channel.names)))
        # SPU keeps its input in files. Under a key that is never stored, tags there say nothing
        # even if a crash leaves them behind, and their order says nothing of the rows'.
        key = secrets.token_bytes(32) if engine.leads else channel.receive(channel.names[0])
        for peer in channel.names[1:] if engine.leads else ():
            channel.send(peer, key)
        tagged = {f"t{hmac.digest(key, id_, 'sha256')[:16].hex()}": id_ for id_ in self.ids}
        shared = cast("SpuEngine", engine).intersect(sorted(tagged))
        return Findings.public(sorted(tagged[tag] for tag in shared))


class ScoreSum(Program, frozen=True):
    """The sum of all parties' partial scores."""

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        total = stack([party["scores"] for party in inputs]).sum(axis=0)
        return Findings.of(Figure(SCORES, total))


def partial_scores(scores: Floats) -> dict[str, Input]:
    if not (np.abs(scores) <= _LARGEST_SCORE).all():
        raise InputError(
            f"A score is beyond {_LARGEST_SCORE:g}, which secure computation cannot add. "
            "Look for outliers in the rows to be scored."
        )
    return {"scores": Input(scores, _SCORE_BITS)}
