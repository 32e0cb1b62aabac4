"""The hub's envelopes, on disk. A name is filled once and never changes."""

import hashlib
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from unpooled.hub.uploads import Uploads, append
from unpooled.system.database import DatabaseFormat, open_database
from unpooled.wire.envelope import NO_RUN, Address
from unpooled.wire.hub_api import Listed, Listing, Part

_LAYOUT = DatabaseFormat(
    "hub store",
    b"UPHB",
    1,
    """
    CREATE TABLE store (id TEXT);
    CREATE TABLE envelopes (
        id INTEGER PRIMARY KEY AUTOINCREMENT, plan BLOB, recipient TEXT, name TEXT, run TEXT,
        arrived REAL, digest BLOB, size INTEGER, content BLOB, UNIQUE (plan, name));
    CREATE INDEX waiting ON envelopes (plan, recipient, id) WHERE size > 0;
    """,
)
_ROW_BYTES = 400  # what an envelope costs after its content is dropped
_INLINE_BYTES = 2**16
_PAGE = 200
_READ_BYTES = 2**22


class Conflict(Exception):
    """The name already holds other bytes."""


class Full(Exception):
    """The plan has used its share of storage."""


class Store:
    def __init__(self, folder: Path, quota: int, keep_seconds: float) -> None:
        self._db = open_database(folder / "envelopes.sqlite", _LAYOUT)
        self._uploads = Uploads(folder / "uploads")
        self._quota, self._keep_seconds = quota, keep_seconds
        with self._db:
            if (row := self._db.execute("SELECT id FROM store").fetchone()) is None:
                self._db.execute("INSERT INTO store VALUES (?)", row := (secrets.token_hex(8),))
        self.id = str(row[0])
        self.expire()

    def put(self, plan: bytes, envelopes: Sequence[tuple[Address, bytes]]) -> None:
        """Store all of them or none. They are on disk when this returns."""
        used, quota = self._used.get(plan, 0), self._quota - self._uploads.reserved(plan)
        with self._db:
            for address, content in envelopes:
                digest = hashlib.sha256(content).digest()
                if self._holds(plan, address.name, digest):
                    continue
                if (used := used + len(content) + _ROW_BYTES) > quota:
                    raise Full
                a = address
                row = (plan, a.recipient, a.name, a.run, time.time(), digest, len(content))
                added = self._db.execute(
                    "INSERT INTO envelopes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, zeroblob(?))",
                    (*row, len(content)),
                )
                with self._db.blobopen("envelopes", "content", added.lastrowid or 0) as blob:
                    blob.write(content)  # as a parameter, it would be copied twice
        self._used[plan] = used

    def put_part(
        self, plan: bytes, party: str, part: Part, check: Callable[[bytes], Address]
    ) -> int:
        """How much of the envelope is now held. All of it, only once it is checked and stored."""
        if self._holds(plan, part.name, part.digest):
            return part.size
        path = self._uploads.path(plan, party, part)
        if not path.exists() and not self._has_room(plan, part.size):
            self._uploads.abandon(plan, party)  # a party sends one envelope at a time
            if not self._has_room(plan, part.size):
                raise Full
        if (held := append(path, part)) < part.size:
            return held
        content = path.read_bytes()
        path.unlink()
        if hashlib.sha256(content).digest() != part.digest:
            return 0
        self.put(plan, [(check(content), content)])
        return part.size

    def listing(self, plan: bytes, recipient: str, after: int) -> Listing:
        rows = self._db.execute(
            "SELECT id, name, size, CASE WHEN size <= ? THEN content END FROM envelopes "
            "WHERE plan = ? AND recipient = ? AND id > ? AND size > 0 ORDER BY id LIMIT ?",
            (_INLINE_BYTES, plan, recipient, after, _PAGE),
        ).fetchall()
        listed = [Listed(*row[1:]) for row in rows]
        return Listing(self.id, rows[-1][0] if rows else after, listed, len(rows) == _PAGE)

    def size(self, plan: bytes, recipient: str, name: str) -> int:
        return self._find(plan, recipient, name)[1]

    def read(self, plan: bytes, recipient: str, name: str, offset: int) -> bytes:
        """The next few megabytes of an envelope; nothing at its end, or if it is not here."""
        row, size = self._find(plan, recipient, name)
        if offset >= size:
            return b""
        with self._db.blobopen("envelopes", "content", row, readonly=True) as blob:
            blob.seek(offset)
            return blob.read(_READ_BYTES)

    def drop(self, plan: bytes, recipient: str, names: Sequence[str]) -> None:
        """Free delivered envelopes. A start-up notice stays, for the recipient's next run."""
        which = "WHERE plan = ? AND recipient = ? AND name = ? AND run != ?"
        freed = 0
        with self._db:
            for name in names:
                key = (plan, recipient, name, NO_RUN)
                freed += sum(
                    n for (n,) in self._db.execute(f"SELECT size FROM envelopes {which}", key)
                )
                self._db.execute(f"UPDATE envelopes SET size = 0, content = x'' {which}", key)
        self._used[plan] = self._used.get(plan, 0) - freed

    def close(self) -> None:
        self._db.close()

    def expire(self) -> None:
        """Forget what is older than the hub keeps."""
        self._uploads.expire()
        with self._db:
            self._db.execute(
                "DELETE FROM envelopes WHERE arrived < ?", (time.time() - self._keep_seconds,)
            )
        query = "SELECT plan, sum(size + ?) FROM envelopes GROUP BY plan"
        self._used: dict[bytes, int] = dict(self._db.execute(query, (_ROW_BYTES,)))

    def _find(self, plan: bytes, recipient: str, name: str) -> tuple[int, int]:
        query = "SELECT id, size FROM envelopes WHERE plan = ? AND recipient = ? AND name = ?"
        row, size = self._db.execute(query, (plan, recipient, name)).fetchone() or (0, 0)
        return row, size

    def _holds(self, plan: bytes, name: str, digest: bytes) -> bool:
        query = "SELECT digest FROM envelopes WHERE plan = ? AND name = ?"
        known = self._db.execute(query, (plan, name)).fetchone()
        if known and known[0] != digest:
            raise Conflict
        return known is not None

    def _has_room(self, plan: bytes, size: int) -> bool:
        taken = self._used.get(plan, 0) + self._uploads.reserved(plan)
        return taken + size + _ROW_BYTES <= self._quota
