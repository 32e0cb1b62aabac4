"""Pairwise masks that cancel in a sum, on fixed-point integers (Bonawitz and others, 2017).

A value is a 256-bit two's-complement integer with 128 bits after the point. It is held as eight
32-bit limbs in 64-bit words, so that hundreds of masks can be added before any carry is needed.
Every term ends with a masked zero, whose sum shows whether the masks cancelled.
"""

from itertools import pairwise

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, modes
from cryptography.hazmat.primitives.ciphers.algorithms import AES, ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand
from numpy.typing import NDArray

from unpooled.arrays import Floats
from unpooled.errors import InputError

LARGEST = 2.0**118  # about 3e35; the terms of 256 parties then add up to at most 2^126
_VALUE_BYTES = 32
_LIMBS = 8
_BLOCK = 2**14  # integers that are masked at a time, within the cache
_ZEROS = memoryview(bytes(8 * _BLOCK))
_UNITS = 2.0 ** (32 * np.arange(_LIMBS) - 128)

Limbs = NDArray[np.int64]


def new_secret() -> bytes:
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


class Masks:
    """One party's side of the masks that it shares with each of the others."""

    def __init__(self, secret: bytes, public_keys: list[bytes], index: int) -> None:
        private = X25519PrivateKey.from_private_bytes(secret)
        self._pairs = []
        for other, key in enumerate(public_keys):
            if other != index:
                pair = public_keys[min(index, other)] + public_keys[max(index, other)]
                shared = private.exchange(X25519PublicKey.from_public_bytes(key))
                seed = HKDF(SHA256(), 32, None, b"unpooled masks" + pair).derive(shared)
                self._pairs.append((seed, np.add if index < other else np.subtract))

    def hide(self, values: Floats, slot: str) -> bytes:
        """Mask these values as a term of a sum. One `slot` must never hide two different values."""
        limbs = _to_limbs(np.append(values, 0.0))
        zeros = bytes(term_bytes(len(values)))
        for seed, combine in self._pairs:
            key = HKDFExpand(SHA256(), 32, slot.encode()).derive(seed)
            stream = Cipher(ChaCha20(key, bytes(16)), None).encryptor().update(zeros)
            combine(limbs, _view(stream), out=limbs)
        return _carried(limbs).astype("<u4").tobytes()

    def hide_integers(self, values: Limbs, slot: str) -> Limbs:
        """Mask whole numbers modulo 2**64. One `slot` must never hide two different values."""
        masked = np.append(values, 0)
        mask = np.empty(_BLOCK + 2, "<i8")  # the cipher asks for room to spare
        for seed, combine in self._pairs:
            key = HKDFExpand(SHA256(), 32, slot.encode()).derive(seed)
            stream = Cipher(AES(key), modes.CTR(bytes(16))).encryptor()
            for start in range(0, len(masked), _BLOCK):
                part = masked[start : start + _BLOCK]
                stream.update_into(_ZEROS[: part.nbytes], mask.data.cast("B"))
                combine(part, mask[: len(part)], out=part)
        return masked


def term_bytes(values: int) -> int:
    return _VALUE_BYTES * (values + 1)


def add_terms(terms: list[bytes]) -> Floats | None:
    """Add up every party's masked term, or return None if the masks did not cancel."""
    limbs = _view(terms[0]).astype(np.int64)
    for term in terms[1:]:
        limbs += _view(term)
    if _carried(limbs)[:, -1].any():
        return None
    limbs = limbs[:, :-1]
    signs = np.where(limbs[-1] >= 2**31, -1, 1)
    parts = _carried(limbs * signs) * _UNITS[:, np.newaxis]
    return np.asarray(np.add.accumulate(parts)[-1] * signs)


def check_range(values: Floats) -> None:
    if not (np.abs(values) < LARGEST).all():
        raise InputError(
            f"A sum over this party's rows is past {LARGEST:.0e}, the range of a masked sum. "
            "Put very large columns, or the label, in larger units."
        )


def _view(content: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(content, "<u4").reshape(_LIMBS, -1)


def _to_limbs(values: Floats) -> Limbs:
    check_range(values)
    whole = np.trunc(values / _UNITS[:, np.newaxis])  # exact, since the units are powers of two
    whole[:-1] -= whole[1:] * 2.0**32
    return whole.astype(np.int64)


def _carried(limbs: Limbs) -> Limbs:
    """Bring each limb into [0, 2^32) in place, modulo 2^256."""
    for lower, higher in pairwise(limbs):
        higher += lower >> 32
    limbs &= 0xFFFFFFFF
    return limbs
