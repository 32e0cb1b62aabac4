"""Finding the ids that all parties share, when the columns are split.

Who sends what: the messages of private set intersection.
Who learns what: all learn how many ids each holds and which ids all hold.
What is assumed: parties follow the protocol.
"""

import hmac
import secrets
from typing import TYPE_CHECKING, cast

from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import Opening, Rule

if TYPE_CHECKING:
    from unpooled.mpc.spu.cheetah import Cheetah

_EXACT_COUNT = Rule("Exact, however small. It counts ids, and rests on no other cell.")

ID_COUNTS = Opening("id counts", "How many ids each party holds.", _EXACT_COUNT)
ID_KEY = Opening(
    "id key",
    "A random key, new for each run, under which ids are hashed before matching.",
    Rule("It rests on no row."),
)
SHARED_IDS = Opening(
    "shared ids",
    "The ids that all parties hold.",
    Rule("Not checked: each party learns which of its own ids all the others hold, however few."),
)
PAIRWISE_MATCHES = Opening(
    "pairwise match count", "Of three parties, how many ids two have in common.", _EXACT_COUNT
)
ID_USES = Opening(
    "id uses",
    "With `--joint-scoring` or `--holdout`, which shared ids have no label or are held out.",
    Rule("Not checked: every party must know which of its rows to train on."),
)


def matching_openings(parties: int, scores_jointly: bool = False) -> list[Opening]:
    """List what matching the ids of so many parties shows, and then setting some of them aside."""
    optional = {PAIRWISE_MATCHES: parties > 2, ID_USES: scores_jointly}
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
        shared = cast("Cheetah", engine).intersect(sorted(tagged))
        return Findings.public(sorted(tagged[tag] for tag in shared))
