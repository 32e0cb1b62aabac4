"""The hash that turns correlated keys into independent pads.

H(x, i) = AES(AES(x) + i) + AES(x), under a public key, is tweakable and circular correlation
robust (Guo, Katz, Wang and Yu, S&P 2020, section 7.4). A tweak i is the number of a transfer and a
count within it, so none is used for two keys that the chooser lacks.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from unpooled.arrays import Indices
from unpooled.mpc import ring
from unpooled.mpc.oblivious import kernels
from unpooled.mpc.ring import Words


class TweakableHash:
    """Hashes arrays of keys that have a row for each tweak, and two words for each key."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES128(key), modes.ECB()).encryptor()

    def __call__(self, keys: Words, numbers: Indices, lengths: Indices | None = None) -> Words:
        """Hash each row of keys once, or as often as `lengths` says, with one row for each time."""
        lengths = np.ones(len(keys), np.int64) if lengths is None else lengths
        permuted = self._permuted(keys)
        hashes = self._permuted(kernels.tweaked(permuted, numbers, lengths))
        kernels.feed_forward(hashes, permuted, lengths)
        return hashes

    def _permuted(self, blocks: Words) -> Words:
        out = np.empty(blocks.size + 2, ring.WORD)  # the cipher asks for a block of room to spare
        self._cipher.update_into(blocks.ravel().view(np.uint8).data, out.view(np.uint8).data)
        return out[:-2].reshape(blocks.shape)
