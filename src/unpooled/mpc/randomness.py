"""Streams of random shares and masks: AES-256 in counter mode, under a key from the system."""

import math
import secrets
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from numpy.typing import NDArray

KEY_BYTES = 32
_ZEROS = memoryview(bytes(2**16))


def new_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def key_for(seed: bytes, purpose: str) -> bytes:
    """Derive one of many independent keys from a seed."""
    return HKDFExpand(SHA256(), KEY_BYTES, purpose.encode()).derive(seed)


def shuffled(key: bytes, count: int) -> NDArray[np.intp]:
    """Return an order of so many things that only those who hold the key can know."""
    return np.argsort(RandomStream(key).draw((count,), np.dtype("<u8")), kind="stable")


class RandomStream:
    """A stream of random arrays, the same for all who hold its key and draw the same sizes."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    def draw(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        content = np.empty(size + 16, np.uint8)  # the cipher asks for a block of room to spare
        room = content.data
        for start in range(0, size, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: size - start], room[start:])
        return content[:size].view(dtype).reshape(shape)
