"""Writing a file so that it appears whole or not at all, and reading one of a bounded size."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unpooled.errors import InputError
from unpooled.system.shell import shell_word

if sys.platform == "win32":
    from unpooled.system import windows

# The widest table has 2**25 columns, and each takes about 120 bytes of a model with its scaling.
_LIMITS_IN_MIB = {"model": 6 * 1024, "public key": 1, "private key": 1}
_OTHER_LIMIT_IN_MIB = 64  # a plan may declare the levels of thousands of columns
_PIECE_BYTES = 2**20


def replace_file(path: Path, content: bytes, *, private: bool = False) -> None:
    """Put `content` at `path`. If this raises OSError, whatever was there is untouched."""
    with _draft(path, content, private) as draft:
        if not private:
            with suppress(OSError):  # a file that its owner had locked down stays so
                shutil.copymode(path, draft)
        draft.replace(path)


def create_file(path: Path, content: bytes) -> bool:
    """Put `content` at `path` unless something is there, and say whether it was put."""
    with _draft(path, content, private=False) as draft:
        try:
            (os.rename if sys.platform == "win32" else os.link)(draft, path)  # neither replaces
        except FileExistsError:
            return False
        except OSError:  # a file system without links, where two writers can still race
            if path.exists():
                return False
            draft.replace(path)
    return True


def erase_file(path: Path) -> None:
    """Overwrite a small file where it lies, and then delete it. It need not exist."""
    with suppress(FileNotFoundError):
        with path.open("r+b", buffering=0) as file:
            file.write(bytes(os.fstat(file.fileno()).st_size))
            _sync(file.fileno())
        path.unlink()


def sync_folder(folder: Path) -> None:
    """Make a folder's new names survive a loss of power, where the system has a call for that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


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
    """The whole file, unless it is too large to be a `what`."""
    limit = _LIMITS_IN_MIB.get(what, _OTHER_LIMIT_IN_MIB)
    content = io.BytesIO()
    try:
        with Path(path).open("rb") as file:
            stated = os.fstat(file.fileno()).st_size  # of a pipe, nothing
            while max(stated, content.tell()) <= limit << 20:
                if not (piece := file.read(_PIECE_BYTES)):
                    return content.getvalue()
                first = not content.tell()
                if what == "model" and first and len(piece) == _PIECE_BYTES:
                    _check_start_of_model(path, piece)
                content.write(piece)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    raise InputError(
        f"{path} is over {limit:,} MiB, the limit for the {what} file. Check the file's name."
    )


def keep_private(path: Path) -> None:
    """Close a file or folder to other users, if its drive can."""
    with suppress(OSError):
        if sys.platform == "win32":
            windows.keep_private(path)
        else:
            path.chmod(0o700 if path.is_dir() else 0o600)


def exposure_warning(path: Path) -> str | None:
    """What to say of a secret file that other users can read."""
    if sys.platform == "win32":
        if not windows.others_can_open(path):
            return None
        icacls = f"icacls {shell_word(path)}"
        return (
            f"Others can read {path}. Keep it on an NTFS drive, and run: {icacls} /reset, and "
            f'then: {icacls} /inheritance:r /grant:r "*{windows.user_sid()}:F"'
        )
    if not path.stat().st_mode & 0o077:
        return None
    return f"Others can read {path}. Run: chmod 600 {shell_word(path)}"


def _check_start_of_model(path: str | Path, start: bytes) -> None:
    """A table in a model's place can be gigabytes long, and still within the limit."""
    if b"{" not in start.lstrip()[:8]:  # after a byte order mark, perhaps
        raise InputError(f"{path} is not an unpooled model. Pass the file that --out wrote.")


@contextmanager
def _draft(path: Path, content: bytes, private: bool) -> Iterator[Path]:
    """A hidden file beside `path`, with `content` on the disk."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with os.fdopen(os.open(draft, flags, 0o600 if private else 0o666), "wb") as file:
            if private:
                keep_private(draft)  # Windows ignores the mode
            file.write(content)
            file.flush()
            _sync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync leaves the bytes in the drive's cache
        import fcntl

        with suppress(OSError):  # network shares do not offer it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
