"""The last step of a real run: no party keeps a model until all have shown that they hold it.

Who sends what: every party tells every other a hash of its model. With a study file under `mpc`,
only those who compute do so, and the leader then tells the other parties the hashes that stand.

Who learns what: nothing that the model does not say.

Assumes: parties follow the protocol.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from unpooled.errors import Diverged
from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party

_Hashes = dict[str, tuple[str, bytes]]  # by analysis: a party that lacks it, or else its hash


async def confirm(party: Party[Any], model_file: bytes) -> None:
    digest = _hash(model_file)
    # In round 0, where the checks for a second journal find it without knowing the last round.
    told = await party.opening.exchange("confirm", bytes, digest, "a hash of the final model")
    if set(told) != {digest}:
        raise Diverged("model", party.name)


async def confirm_each(party: Party[Any], files: Mapping[str, bytes | None]) -> dict[str, str]:
    """Compare the results' hashes; return each failed analysis with a party that lacks it."""
    scope, about = party.opening, "a hash of each result"
    local = {name: ("", _hash(file)) if file else (party.name, b"") for name, file in files.items()}
    senders = [party.first]
    if party.name in party.online:
        senders = [name for name in party.online if name != party.name]
        scope.send(senders, "confirm", local, about)
    told = [local, *await party.link.receive([scope.slot("confirm", n) for n in senders], _Hashes)]
    for sender, theirs in zip(senders, told[1:], strict=True):
        if theirs.keys() != local.keys() or {n for n, _ in theirs.values()} - {"", *party.names}:
            raise malformed(sender)
    if any(len({hashes[name][1] for hashes in told} - {b""}) > 1 for name in local):
        raise Diverged("model", party.name)
    standing = {name: max(hashes[name] for hashes in told) for name in local}
    if party.leads:
        scope.send([n for n in party.others if n not in party.online], "confirm", standing, about)
    return {name: lacking for name, (lacking, _) in standing.items() if lacking}


def _hash(model_file: bytes) -> bytes:
    """Hash a model's values, since two library versions may write one number in two ways."""
    return hashlib.sha256(json.dumps(json.loads(model_file)).encode()).digest()
