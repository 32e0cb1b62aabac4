"""Writing a file so that it appears whole or not at all."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from unpooled.errors import InputError


def replace_file(path: Path, content: bytes, *, private: bool = False) -> None:
    """Put `content` at `path`. If this raises OSError, whatever was there is untouched."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with os.fdopen(os.open(draft, flags, 0o600 if private else 0o666), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not private:
            with suppress(OSError):  # a file that its owner had locked down stays so
                shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save_file(path: str | Path, content: bytes, *, private: bool = False) -> None:
    """`replace_file` for a path that the user named."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            path.write_bytes(content)  # a pipe or a device must be written to, not replaced
        else:
            replace_file(path.resolve(), content, private=private)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another place, or make room."
        ) from None


def load_file(path: str | Path, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from None
