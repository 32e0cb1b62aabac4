"""How far each journal has got, kept in the ledger's file and so outside the state folder.

A journal that lacks the last message entered here is an earlier copy, or one of two that run side
by side. It would fill slots again, with fresh noise under used masks.
"""

from contextlib import closing
from pathlib import Path

from unpooled.errors import Diverged
from unpooled.privacy.dp.ledger import LAYOUT
from unpooled.runs.mailbox import Mailbox
from unpooled.system.database import open_database, storage_errors

_TABLE = """
    CREATE TABLE IF NOT EXISTS watermarks (
        journal TEXT PRIMARY KEY, plan BLOB, party TEXT, run TEXT, name TEXT, sent REAL, ended TEXT)
"""
_ROSTERS = "CREATE TABLE IF NOT EXISTS rosters (journal TEXT PRIMARY KEY, plan BLOB, run TEXT)"


class Watermark:
    def __init__(self, path: Path, mailbox: Mailbox) -> None:
        self._path, self._mailbox, self._journal = path, mailbox, mailbox.journal
        self._own = {"plan": mailbox.plan.digest, "party": mailbox.identity.name}
        self.last_to_leave = mailbox.journal.last_sent()[0]
        self._checked = False
        self._db = open_database(path, LAYOUT)
        with storage_errors(path, LAYOUT):
            self._db.execute(_TABLE)
            self._db.execute(_ROSTERS)

    def advance(self) -> bool:
        """Enter the journal's last message, before it leaves. Says whether that is a new one."""
        place, last = self._journal.last_sent()
        if self._checked and place == self.last_to_leave:
            return False
        entry = {**self._own, "journal": self._journal.nonce, "run": self._mailbox.run}
        with storage_errors(self._path, LAYOUT), self._db:
            self._db.execute("BEGIN IMMEDIATE")  # of two processes, only one may go on
            marks = self._db.execute(
                "SELECT run, name, sent FROM watermarks "
                "WHERE journal = :journal OR (run = :run AND party = :party)",
                entry,
            )
            for run, name, sent in marks.fetchall():
                if self._journal.sent_at(name) != sent:
                    self._journal.note(
                        run=self._mailbox.run or run
                    )  # so that the others can be told
                    raise Diverged("forked", self._mailbox.identity.name)
            if last is not None:
                self._db.execute(
                    "REPLACE INTO watermarks "
                    "VALUES (:journal, :plan, :party, :run, :name, :sent, NULL)",
                    entry | last._asdict(),
                )
            self._db.executemany(
                "INSERT OR IGNORE INTO rosters VALUES (?, ?, ?)",
                [
                    (nonce, self._own["plan"], entry["run"])
                    for nonce in self._mailbox.roster.values()
                ],
            )
        moved, self.last_to_leave, self._checked = place != self.last_to_leave, place, True
        return moved

    def used_journals(self) -> set[str]:
        """Those of input parties whose files an earlier run of the plan has taken up."""
        query = "SELECT journal FROM rosters WHERE plan = ? AND run IS NOT ?"
        with storage_errors(self._path, LAYOUT):
            return {
                row[0] for row in self._db.execute(query, (self._own["plan"], self._mailbox.run))
            }

    def last_ended(self) -> dict[str, str]:
        """This party's latest run of the plan that has ended, and how."""
        query = (
            "SELECT run, ended FROM watermarks WHERE plan = :plan AND party = :party "
            "AND ended IS NOT NULL ORDER BY rowid DESC LIMIT 1"
        )
        with storage_errors(self._path, LAYOUT):
            return dict(self._db.execute(query, self._own))

    def left_a_run_open(self) -> bool:
        """Whether this party's last other journal for the plan stopped in the middle of its run."""
        query = (
            "SELECT ended IS NULL FROM watermarks WHERE plan = :plan AND party = :party "
            "AND journal != :journal ORDER BY rowid DESC LIMIT 1"
        )
        with storage_errors(self._path, LAYOUT):
            row = self._db.execute(query, {**self._own, "journal": self._journal.nonce}).fetchone()
        return bool(row and row[0])

    def has_run_since(self, seconds: float) -> bool:
        query = "SELECT 1 FROM runs WHERE time >= datetime(?, 'unixepoch')"
        with storage_errors(self._path, LAYOUT):
            return bool(self._db.execute(query, (seconds,)).fetchone())

    def close(self) -> None:
        with storage_errors(self._path, LAYOUT), closing(self._db), self._db:
            if ended := self._journal.fact("ended"):
                query = "UPDATE watermarks SET ended = :ended WHERE run = :run AND party = :party"
                self._db.execute(query, {**self._own, "ended": ended, "run": self._mailbox.run})
