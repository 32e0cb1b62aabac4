"""The secret that a party keeps for one run, and erases when that run ends.

It is a file beside the journal, so that a killed process can carry on. Half of it is the private
run key, which opens envelopes. The other half encrypts what the journal has received and computed.
SQLite leaves copies of deleted pages in its log and in freed blocks of the disk, and once this one
small file has been overwritten, nobody can read those.
"""

import secrets
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from unpooled.system.files import replace_file, sync_folder

_KEY_BYTES, _NONCE_BYTES = 32, 12


class RunSecret:
    def __init__(self, content: bytes) -> None:
        self.opening = X25519PrivateKey.from_private_bytes(content[:_KEY_BYTES])
        self.public_key = self.opening.public_key().public_bytes_raw()
        self._cipher = AESGCM(content[_KEY_BYTES:])

    @classmethod
    def create(cls, path: Path) -> "RunSecret":
        """Draw a secret. It is on the disk when this returns."""
        content = secrets.token_bytes(2 * _KEY_BYTES)
        replace_file(path, content, private=True)
        sync_folder(path.parent)
        return cls(content)

    @classmethod
    def load(cls, path: Path) -> "RunSecret | None":
        """Return the secret in a file, or None if there is none."""
        content = path.read_bytes() if path.exists() else b""
        return cls(content) if len(content) == 2 * _KEY_BYTES and any(content) else None

    def encrypt(self, content: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, None)

    def decrypt(self, stored: bytes) -> bytes:
        """Raises InvalidTag if the bytes were changed, or were encrypted under another secret."""
        view = memoryview(stored)
        return self._cipher.decrypt(view[:_NONCE_BYTES], view[_NONCE_BYTES:], None)
