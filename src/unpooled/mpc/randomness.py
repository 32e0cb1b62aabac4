"""Streams of random shares and masks: AES-256 in counter mode, under a key from the system."""

import math
import secrets
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

KEY_BYTES = 32
_ZEROS = memoryview(bytes(2**16))


def new_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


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
