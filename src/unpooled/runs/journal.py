"""The journal: all that a party has computed, received and sent in one run, kept on disk.

The outbox is write-once, and a resend repeats the stored bytes. Floating-point sums vary with the
number of threads, and two values under one mask would give away their difference.

Records and received messages are encrypted under the run's secret, which is erased at its end.
"""

import math
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

from cryptography.exceptions import InvalidTag

from unpooled.errors import InputError
from unpooled.protocols.link import Slot
from unpooled.protocols.party import ROUNDS_EACH
from unpooled.runs.log import Sent
from unpooled.runs.run_secret import RunSecret
from unpooled.system.database import DatabaseFormat, open_database, storage_errors
from unpooled.system.files import erase_file, keep_private
from unpooled.wire.envelope import Address, Stamp

_LAYOUT = DatabaseFormat(
    "journal",
    b"UPJN",
    1,
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE records (round INTEGER, tag TEXT, content BLOB, PRIMARY KEY (round, tag));
    CREATE TABLE inbox (
        name TEXT PRIMARY KEY, run TEXT, sender TEXT, round INTEGER, tag TEXT, sent REAL,
        content BLOB);
    CREATE INDEX inbox_slots ON inbox (round, tag, sender);
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY, name TEXT UNIQUE, recipient TEXT, round INTEGER, tag TEXT,
        sent REAL, size INTEGER, about TEXT, envelope BLOB);
    CREATE INDEX outbox_kept ON outbox (id) WHERE envelope IS NOT NULL;
    """,
)

# A notice has a fresh tag each time, so unlike a message it fills no slot. Nor does an offer of an
# attempt, but it counts as a message, so that a journal which lacks one is known to be a copy.
_IS_MESSAGE = " AND ".join(f"tag NOT GLOB '{kind}-*'" for kind in ("knock", "waiting", "failed"))
_HOLDS_SHARES = "tag GLOB '*shares*'"


class Received(NamedTuple):
    run: str
    sender: str
    round: int
    tag: str
    sent: float
    content: bytes


class Outgoing(NamedTuple):
    id: int
    name: str
    recipient: str
    envelope: bytes


class Journal:
    """Changes take effect together at `commit`, or not at all."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.path, self.secret_path = path, path.with_suffix(".secret")
        self._db = open_database(path, _LAYOUT, read_only)

    def storage(self) -> AbstractContextManager[None]:
        """Turns a failure of the disk, anywhere in the block, into a clear error."""
        return storage_errors(self.path, _LAYOUT)

    def commit(self) -> None:
        self._db.commit()

    def rollback(self) -> None:
        self._db.rollback()

    def close(self) -> None:
        self._db.close()

    def fact(self, name: str) -> str | None:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return None if row is None else str(row[0])

    def note(self, **facts: str) -> None:
        self._db.executemany("REPLACE INTO facts VALUES (?, ?)", facts.items())

    @property
    def nonce(self) -> str:
        """Tells this journal from every other."""
        if (nonce := self.fact("nonce")) is None:
            self.note(nonce=(nonce := secrets.token_hex(12)))
        return nonce

    @cached_property
    def secret(self) -> RunSecret:
        """The run's secret, which is drawn when it is first needed."""
        assert not self.fact("ended")
        secret, known = RunSecret.load(self.secret_path), self.fact("run key")
        if known and (secret is None or secret.public_key.hex() != known):
            raise InputError(
                f"{self.secret_path} is missing or damaged, and the run cannot go on without it. "
                "Have every party start a new run, each with a new --state."
            )
        return secret or RunSecret.create(self.secret_path)

    @property
    def run_key(self) -> bytes:
        """The public key to which others seal their messages in this run."""
        if (known := self.fact("run key")) is None:
            self.note(**{"run key": (known := self.secret.public_key.hex())})
        return bytes.fromhex(known)

    def recorded(self, round_: int, tag: str) -> bytes | None:
        query = "SELECT content FROM records WHERE round = ? AND tag = ?"
        row = self._db.execute(query, (round_, tag)).fetchone()
        return None if row is None else self._decrypted(row[0])

    def record(self, round_: int, tag: str, content: bytes) -> None:
        row = (round_, tag, self.secret.encrypt(content))
        self._db.execute("INSERT INTO records VALUES (?, ?, ?)", row)

    def recorded_job(self, round_: int) -> bytes | None:
        return self.recorded(round_, "secure job")

    def record_job(self, round_: int, result: bytes) -> None:
        """The engine's work cannot be replayed, so its leader keeps the result."""
        self.record(round_, "secure job", result)
        self.commit()

    def last_result(self) -> int:
        """The last round in which this party has sent or received the result of a secure job."""
        query = (
            "SELECT round FROM inbox WHERE tag = :t UNION SELECT round FROM outbox WHERE tag = :t"
        )
        return max((int(row[0]) for row in self._db.execute(query, {"t": "result"})), default=0)

    def has_received(self, name: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM inbox WHERE name = ?", (name,)).fetchone())

    def receive(self, address: Address, content: bytes, run: str) -> None:
        a = address
        row = (a.name, run, a.sender, a.round, a.tag, a.sent, self.secret.encrypt(content))
        self._db.execute("INSERT OR IGNORE INTO inbox VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def holds(self, slot: Slot) -> bool:
        query = "SELECT 1 FROM inbox WHERE sender = ? AND round = ? AND tag = ?"
        return bool(self._db.execute(query, slot).fetchone())

    def message(self, slot: Slot) -> bytes:
        query = "SELECT content FROM inbox WHERE sender = ? AND round = ? AND tag = ?"
        return self._decrypted(self._db.execute(query, slot).fetchone()[0])

    def notices(self, kind: str) -> list[Received]:
        """The received envelopes whose tag is `kind` and a suffix, oldest first."""
        query = (
            "SELECT run, sender, round, tag, sent, content FROM inbox "
            "WHERE round = 0 AND tag GLOB ? ORDER BY sent"
        )
        found = (Received(*row) for row in self._db.execute(query, (f"{kind}-*",)))
        return [notice._replace(content=self._decrypted(notice.content)) for notice in found]

    def last_heard(self, run: str) -> dict[str, float]:
        """When each party, by its own clock, last sent something in this run."""
        query = "SELECT sender, max(sent) FROM inbox WHERE run = ? GROUP BY sender"
        return dict(self._db.execute(query, (run,)))

    def first_heard(self, run: str, sender: str) -> float | None:
        query = "SELECT min(sent) FROM inbox WHERE run = ? AND sender = ?"
        return cast(float | None, self._db.execute(query, (run, sender)).fetchone()[0])

    def last_received(self, run: str, sender: str) -> Stamp | None:
        """The message that came last from this party."""
        which = f"run = ? AND sender = ? AND {_IS_MESSAGE}"
        query = f"SELECT name, sent FROM inbox WHERE {which} ORDER BY rowid DESC LIMIT 1"
        row = self._db.execute(query, (run, sender)).fetchone()
        return row and Stamp(*row)

    def last_sent(self) -> tuple[int, Stamp | None]:
        """The outbox's last message, with its id."""
        which = f"{_IS_MESSAGE} AND name GLOB '*.envelope'"
        query = f"SELECT id, name, sent FROM outbox WHERE {which} ORDER BY id DESC LIMIT 1"
        row = self._db.execute(query).fetchone()
        return (row[0], Stamp(*row[1:])) if row else (0, None)

    def sent_at(self, name: str) -> float | None:
        row = self._db.execute("SELECT sent FROM outbox WHERE name = ?", (name,)).fetchone()
        return None if row is None else float(row[0])

    def has_written(self, run: str, recipient: str) -> bool:
        query = "SELECT 1 FROM outbox WHERE name GLOB ?"
        return bool(self._db.execute(query, (f"to-{recipient}.*.{run}.*",)).fetchone())

    def envelopes_of_shares(self) -> list[str]:
        """Return the names of the envelopes in which this party has sent or received shares."""
        query = " UNION ".join(
            f"SELECT name FROM {box} WHERE {_HOLDS_SHARES}" for box in ("inbox", "outbox")
        )
        return [name for (name,) in self._db.execute(query)]

    def hold_back(self, last_to_leave: int) -> None:
        """Strike out the messages after this one, which never left, and send none again."""
        self._db.execute(
            f"DELETE FROM outbox WHERE id > ? AND envelope IS NOT NULL AND {_IS_MESSAGE}",
            (last_to_leave,),
        )
        self._db.execute("UPDATE outbox SET envelope = NULL")

    def send(self, address: Address, envelope: bytes, about: str) -> None:
        a = address
        row = (a.name, a.recipient, a.round, a.tag, a.sent, len(envelope), about, envelope)
        self._db.execute("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def note_stream(self, session: str, sizes: Mapping[str, int], round_: int, about: str) -> None:
        """Enter in the log what went to each party over a live stream, which keeps no envelopes."""
        self._db.executemany(
            "REPLACE INTO outbox VALUES (NULL, ?, ?, ?, 'stream', ?, ?, ?, NULL)",
            [
                (f"stream {session} to {to}", to, round_, time.time(), size, about)
                for to, size in sizes.items()
            ],
        )

    def outgoing(self, after: int, enough: float = math.inf) -> list[Outgoing]:
        """Return the next envelopes that are to leave, until they have `enough` bytes."""
        query = (
            "SELECT id, name, recipient, envelope FROM outbox "
            "WHERE id > ? AND envelope IS NOT NULL ORDER BY id"
        )
        found, size = [], 0
        with closing(self._db.execute(query, (after,))) as rows:
            while size < enough and (row := rows.fetchone()):
                found.append(Outgoing(*row))
                size += len(found[-1].envelope)
        return found

    def forget_delivered(self, current_round: int) -> None:
        """For protocols in which no party is two rounds ahead, so older envelopes have arrived.

        That holds within one analysis, and not from one to the next.
        """
        self._db.execute(
            "UPDATE outbox SET envelope = NULL WHERE envelope NOT NULL AND round BETWEEN ? AND ?",
            (current_round - current_round % ROUNDS_EACH, current_round - 3),
        )

    def end(self, how: str) -> None:
        """Close the run for good. Its secrets, and all that was worked out from rows, can go."""
        self.note(ended=how)
        self._db.execute("PRAGMA secure_delete = ON")  # for a carried party's shares, in the outbox
        self._db.execute("DELETE FROM records")
        self._db.execute("UPDATE inbox SET content = x''")
        self._db.execute(f"UPDATE outbox SET envelope = NULL WHERE {_HOLDS_SHARES}")
        self.commit()
        self.erase_secret()

    def erase_secret(self) -> None:
        """Erase the run's secret. Only a run whose end has been committed can do without it."""
        vars(self).pop("secret", None)
        erase_file(self.secret_path)

    def log(self) -> list[Sent]:
        query = "SELECT recipient, round, tag, size, about, sent, name FROM outbox ORDER BY id"
        return [Sent(*row) for row in self._db.execute(query)]

    def _decrypted(self, stored: bytes) -> bytes:
        try:
            return stored and self.secret.decrypt(stored)
        except InvalidTag:
            raise sqlite3.DatabaseError from None  # which `storage` reports as damage


def journal_paths(state: Path) -> list[Path]:
    """A state folder keeps one journal for each run, oldest first."""
    return sorted(state.glob("run-[0-9][0-9][0-9][0-9].journal"))


def next_journal_path(state: Path) -> Path:
    last = max((int(path.stem[4:]) for path in journal_paths(state)), default=0)
    return state / f"run-{last + 1:04}.journal"


@contextmanager
def locked(state: Path) -> Iterator[None]:
    """Hold the state folder for this process alone. The lock dies with the process."""
    with storage_errors(state, _LAYOUT):
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(state.iterdir()):
            keep_private(state)
        if not (state / "lock").exists():
            (state / "lock").touch(mode=0o600)
        lock = sqlite3.connect(state / "lock", timeout=0)
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(
                f"Another process is using the journal in {state}. Let it finish, or stop it; "
                "for a second study at the same time, pass another --state."
            ) from None
        yield
