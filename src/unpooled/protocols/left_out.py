"""How many rows the parties left out in all, and why.

Who sends what: each party's count for each reason goes into a masked sum. Under `mpc`, where the
parties share no masks, it splits the counts into two additive shares, one for each holder; the
second holder sends the leader the sum of its shares. Under `dp` nothing is sent.

Who learns what: the first party gets the exact sums, and later tells all. With two parties, or when
all but one collude, those less their own counts are the remaining party's.

Assumes: parties follow the protocol; under `mpc`, the two holders do not collude.
"""

import secrets
from typing import Annotated, Any

import msgspec
import numpy as np

from unpooled.evidence import LeftOut
from unpooled.mpc.opened import UNSTATED, Opening
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party

_MODULUS, _REASONS = 2**62, len(LeftOut.__struct_fields__)
_Share = Annotated[list[int], msgspec.Meta(min_length=_REASONS, max_length=_REASONS)]
_ABOUT = "how many rows were left out, by reason"

ROWS_LEFT_OUT = Opening(
    "rows left out",
    "How many rows in all fail `--where`, have no outcome, or lack another cell: three exact "
    "counts, however small.",
    UNSTATED,
)


async def count_left_out(party: Party[Any], left_out: LeftOut) -> LeftOut | None:
    """Add up the rows that the parties left out. Only the first party gets the sums."""
    counts = list(msgspec.structs.astuple(left_out))
    if party.study.privacy.adds_noise:
        return None
    if party.study.privacy.uses_engine:
        return await _by_shares(party, counts)
    values = np.array(counts, float)
    total, _ = await gather(party.opening, "left-out", lambda: ColumnTotals(values), _ABOUT)
    return None if total is None else LeftOut(*map(round, total))


async def _by_shares(party: Party[Any], counts: list[int]) -> LeftOut | None:
    scope, (leader, second, *_), tag = party.opening, party.roles, "shares-left-out"
    mask = scope.record(
        "left-out", list[int], lambda: [secrets.randbelow(_MODULUS) for _ in counts]
    )
    shares = {leader: mask, second: _added([counts, [-word for word in mask]])}
    party.has_released = True
    for holder in (name for name in shares if name != party.name):
        scope.send([holder], tag, shares[holder], f"secret shares of {_ABOUT}")
    if party.name not in shares:
        return None
    held = _added([shares[party.name], *await scope.receive_from_others(tag, _Share)])
    if party.name == second:
        scope.send([leader], f"{tag}-sum", held, f"its share of {_ABOUT}, added over all parties")
        return None
    return LeftOut(*_added([held, await scope.receive(second, f"{tag}-sum", _Share)]))


def _added(shares: list[list[int]]) -> list[int]:
    return [sum(words) % _MODULUS for words in zip(*shares, strict=True)]
