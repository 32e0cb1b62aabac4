"""Matching with no helper, by Diffie-Hellman (Meadows, 1986; Huberman, Franklin and Hogg, 1999).

Who sends what: each party hashes its ids to points of P-256. Every list goes round the ring, and
each party multiplies it by a secret number of its own and sorts it. The first party finds the
points that are in all lists. The others take their numbers off those (Kantarcioglu and Clifton,
2004), so that it knows them for its own ids, and it tells all.

Who learns what: all learn the shared ids. The first party learns how many ids any set of parties
has in common, and not which.

Assumes: parties follow the protocol.
"""

import hashlib
import itertools
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec

from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party
from unpooled.protocols.scope import Scope

_CURVE, _POINT_BYTES = ec.SECP256R1(), 32  # only a point's first coordinate is kept
_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_ABOUT = "ids as points under secret multipliers, from which the shared ones are found"


async def shared_ids(party: Party[Any], ids: Sequence[bytes]) -> list[bytes]:
    """Return the ids that every party holds, sorted."""
    scope, party.has_released = party.next_round(), True
    drawn = scope.record("multiplier", bytes, lambda: secrets.token_bytes(48))
    multiplier = 1 + int.from_bytes(drawn) % (_ORDER - 1)
    ring = [party.first, *(name for name in party.names if name != party.first)]
    place = ring.index(party.name)
    before, after = ring[place - 1], ring[(place + 1) % len(ring)]

    own = points = _multiplied(map(_hashed, ids), multiplier)
    for hop in range(1, len(ring)):
        _send(scope, after, f"points-{hop}", points)
        points = _multiplied(await _receive(scope, before, f"points-{hop}"), multiplier)
    if not party.leads:
        _send(scope, party.first, "points", points)
        common = await _receive(scope, before, "common")
        _send(scope, after, "common", _multiplied(common, pow(multiplier, -1, _ORDER)))
        return await scope.receive(party.first, "shared", list[bytes])

    lists = [_split(await scope.receive(name, "points", bytes)) for name in party.others]
    _send(scope, after, "common", set(points).intersection(*lists))
    found = set(_split(await scope.receive(before, "common", bytes)))
    shared = sorted(id_ for id_, point in zip(ids, own, strict=True) if point in found)
    scope.send(party.others, "shared", shared, "the ids that all parties share")
    return shared


def _hashed(id_: bytes) -> ec.EllipticCurvePublicKey:
    """Hash with a counter until that gives a point (Boneh, Lynn and Shacham, 2001)."""
    for count in itertools.count():
        digest = hashlib.sha256(b"unpooled id" + count.to_bytes(4) + id_).digest()
        try:
            return _point(digest)
        except ValueError:
            continue
    raise AssertionError


def _point(coordinate: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, b"\x02" + coordinate)


def _multiplied(points: Iterable[ec.EllipticCurvePublicKey], multiplier: int) -> list[bytes]:
    key = ec.derive_private_key(multiplier, _CURVE)
    return [key.exchange(ec.ECDH(), point) for point in points]


def _send(scope: Scope, recipient: str, tag: str, points: Iterable[bytes]) -> None:
    """Send points in sorted order, so that nobody can follow one through a multiplication."""
    scope.send([recipient], tag, b"".join(sorted(points)), _ABOUT)


async def _receive(scope: Scope, sender: str, tag: str) -> list[ec.EllipticCurvePublicKey]:
    try:
        return list(map(_point, _split(await scope.receive(sender, tag, bytes))))
    except ValueError:
        raise malformed(sender) from None


def _split(content: bytes) -> list[bytes]:
    return [content[at : at + _POINT_BYTES] for at in range(0, len(content), _POINT_BYTES)]
