"""SQLite files that only their owner can read, each marked with its kind and format version."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from unpooled.errors import InputError, PeerError


class Layout(NamedTuple):
    what: str
    mark: bytes  # four bytes, kept as SQLite's application_id
    version: int
    tables: str


def open_database(path: Path, layout: Layout) -> sqlite3.Connection:
    """Open the file, making it if it is new. Nothing is written until the caller commits."""
    with storage_errors(path, layout):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        connection = sqlite3.connect(path, timeout=30, check_same_thread=False)
        try:
            _check_or_create(connection, path, layout)
        except BaseException:
            connection.close()
            raise
    return connection


@contextmanager
def storage_errors(path: Path, layout: Layout) -> Iterator[None]:
    """A failed write loses nothing, so it ends like a failed transport: try again."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise PeerError(
            f"Cannot write the {layout.what} {path}: {why}. Nothing is lost. Make room or "
            "correct the permissions, then run the same command again."
        ) from None
    except sqlite3.DatabaseError:
        raise InputError(f"The {layout.what} {path} is damaged. Restore it from a copy.") from None


def _check_or_create(connection: sqlite3.Connection, path: Path, layout: Layout) -> None:
    mark = int.from_bytes(layout.mark)
    connection.execute("PRAGMA synchronous = FULL")
    if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        connection.execute("PRAGMA auto_vacuum = FULL")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript(
            f"BEGIN IMMEDIATE; PRAGMA application_id = {mark}; "
            f"PRAGMA user_version = {layout.version}; {layout.tables} COMMIT;"
        )
    if connection.execute("PRAGMA application_id").fetchone()[0] != mark:
        raise InputError(f"{path} is not an unpooled {layout.what}. Check the path.")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != layout.version:
        raise InputError(
            f"{path} has format version {version}, and this unpooled reads version "
            f"{layout.version}. Upgrade unpooled."
        )
