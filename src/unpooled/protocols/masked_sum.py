"""The masked sum.

Who sends what: once, every party sends a fresh X25519 public key to every other. For each sum,
every party sends the first party its term plus masks that cancel only in the sum over all parties.

Who learns what: the sum, and nothing else of any term. With two parties, or when all parties but
one collude, the sum less their own terms is the remaining party's term. If a party's gate refuses,
it says so instead of sending; the other terms then stay masked by what they share with that party.
A sum is never redone without a party, since the difference would be that party's term.
A sum whose masks did not cancel ends the run.

Assumes: parties follow the protocol, and each public key comes from the party that it names.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Floats
from unpooled.errors import Diverged
from unpooled.privacy import masks
from unpooled.privacy.releases import Histograms, Release
from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party
from unpooled.protocols.scope import Scope

Integers = NDArray[np.int64]


class Term(msgspec.Struct, frozen=True):
    masked: bytes | None  # None: the sender's gate refused


class Gathered(NamedTuple):
    total: Floats | None
    refused_by: tuple[str, ...] = ()


async def share_masks(party: Party[Any]) -> None:
    secret = party.opening.record("secret", bytes, masks.new_secret)
    keys = await party.opening.exchange(
        "key", bytes, masks.public_key(secret), "a public key for masks"
    )
    for name, key in zip(party.names, keys, strict=True):
        if len(key) != 32:
            raise malformed(name)
    party.masks = masks.Masks(secret, keys, party.index)


async def gather(
    scope: Scope, tag: str, compute: Callable[[], Release[Floats]], about: str
) -> Gathered:
    """Add up one release from every party. Only the first party gets the total."""

    def in_range() -> Release[Floats]:
        release = compute()
        masks.check_range(release.value)
        return release

    party, values = scope.party, scope.release(tag, np.ndarray, in_range)
    if not party.others:
        return Gathered(values)
    slot = scope.slot(tag)
    local = Term(None if values is None else party.masks.hide(values, f"{slot.round}/{slot.tag}"))
    if not party.leads:
        said = "a refusal by the guard" if values is None else f"{about}, masked"
        scope.send([party.first], tag, local, said)
        return Gathered(None)
    terms = [local, *await scope.receive_from_others(tag, Term)]
    sent = {name: t.masked for name, t in zip(party.names, terms, strict=True) if t.masked}
    if values is None or len(sent) < len(terms):
        return Gathered(None, tuple(name for name in party.names if name not in sent))
    for name, masked in sent.items():
        if len(masked) != masks.term_bytes(len(values)):
            raise malformed(name)
    if (total := masks.add_terms(list(sent.values()))) is None:
        raise Diverged("masks", party.name)
    return Gathered(total)


async def masked_sum(
    scope: Scope, tag: str, compute: Callable[[], Release[Floats]], about: str
) -> Floats:
    """Add up totals, which no gate refuses, and tell every party the sum."""
    total, _ = await gather(scope, tag, compute, about)
    return await scope.announce(f"{tag}-sum", np.ndarray, total, f"{about}, added over all parties")


async def gather_integers(
    scope: Scope, tag: str, compute: Callable[[], Integers], about: str
) -> Integers | None:
    """Add up whole numbers from every party in 64 bits. Only the first party gets the flat total.

    Whole numbers come out the same after a restart, so they are not recorded.
    """
    party, values, slot = scope.party, compute().reshape(-1), scope.slot(tag)
    party.gate.check_kind(Histograms(values))
    party.has_released = True
    if not party.others:
        return values
    total = party.masks.hide_integers(values, f"{slot.round}/{slot.tag}")
    party.link.observe(slot, values)
    if not party.leads:
        scope.send([party.first], tag, total.astype("<i8", copy=False).data, f"{about}, masked")
        return None
    terms = await scope.receive_from_others(tag, memoryview)
    for name, term in zip(party.others, terms, strict=True):
        if len(term) != total.nbytes:
            raise malformed(name)
        total += np.frombuffer(term, "<i8")
    if total[-1]:
        raise Diverged("masks", party.name)
    party.link.observe(scope.slot(f"{tag}-sum"), total[:-1])
    return total[:-1]
