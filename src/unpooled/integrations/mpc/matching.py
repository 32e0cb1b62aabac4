"""Split columns, before and after training: finding the shared ids, and scoring them.

Who sends what: the messages of private set intersection; shares of partial scores.
Who learns what: all learn how many ids each holds and which ids all hold; only the label's holder
learns the scores.
What is assumed: parties follow the protocol.
"""

import hmac
import secrets
from collections.abc import Sequence

from unpooled.arrays import Floats
from unpooled.integrations.mpc.engine import Engine


def shared_positions(engine: Engine, ids: Sequence[bytes]) -> list[int]:
    """Where in `ids`, which are distinct, the ids are that every party holds."""
    if not all(engine.exchange(["id counts"], int, len(ids))):
        return []
    # The engine may keep its input in files. Under a key that is never stored, tags there say
    # nothing even if a crash leaves them behind, and their order says nothing of the rows'.
    key = engine.announce(["id key"], engine.post.names[0], bytes, secrets.token_bytes(32))
    tagged = {f"t{hmac.digest(key, id_, 'sha256')[:16].hex()}": at for at, id_ in enumerate(ids)}
    return [tagged[tag] for tag in engine.intersect(sorted(tagged))]


def joint_scores(engine: Engine, partial_scores: Floats, label_holder: str) -> Floats | None:
    engine.pool({"scores": partial_scores}, axis=None)
    return engine.open("scores", label_holder)
