"""Base transfers: of each group of random seeds, the peer learns all but one that it has chosen.

The receiver sends a public key for each seed. For the seed that it must miss, it sends a random
point, whose private key nobody knows. Each seed is the hash of a Diffie-Hellman secret. This is the
transfer of Asharov, Lindell, Schneider and Zohner (CCS 2013), with more than two keys to a group.
"""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from unpooled.mpc.schedule import Message

Exchange: TypeAlias = Callable[[Message], Message]  # sends some arrays, and returns the peer's

_CURVE = ec.SECP256R1()  # of prime order, so a random point looks like any public key


class MalformedPoint(ValueError):
    """The peer has sent something that is no point of the curve."""


class Seeds(NamedTuple):
    offered: list[list[bytes]]  # every seed of each group. The peer misses one of each.
    received: list[dict[int, bytes]]  # the peer's, by their place in the group


def all_but_one(exchange: Exchange, missed: Sequence[int], size: int) -> Seeds:
    """Transfer a group of `size` seeds for each place in `missed`, in one turn."""
    sender_key = ec.generate_private_key(_CURVE)
    keys = [
        None if place == gap else ec.generate_private_key(_CURVE)
        for gap in missed
        for place in range(size)
    ]
    points = [_encoded(key.public_key() if key else _random_point()) for key in (sender_key, *keys)]
    (theirs,) = exchange([np.array([np.frombuffer(point, np.uint8) for point in points])])
    try:
        sender_point, *receiver_points = (_decoded(row.tobytes()) for row in theirs)
    except ValueError:
        raise MalformedPoint from None
    seeds = Seeds([[] for _ in missed], [{} for _ in missed])
    for number, (key, point) in enumerate(zip(keys, receiver_points, strict=True)):
        group, place = divmod(number, size)
        seeds.offered[group].append(_seed(number, sender_key, point))
        if key is not None:
            seeds.received[group][place] = _seed(number, key, sender_point)
    return seeds


def _seed(number: int, key: ec.EllipticCurvePrivateKey, point: ec.EllipticCurvePublicKey) -> bytes:
    shared = key.exchange(ec.ECDH(), point)
    return hashlib.sha256(b"unpooled base transfer" + number.to_bytes(4) + shared).digest()


def _random_point() -> ec.EllipticCurvePublicKey:
    """Draw a uniform point without its private key. Half of all coordinates are on the curve."""
    while True:
        with suppress(ValueError):
            return _decoded(bytes([2 + secrets.randbits(1)]) + secrets.token_bytes(32))


def _encoded(point: ec.EllipticCurvePublicKey) -> bytes:
    return point.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def _decoded(content: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, content)
