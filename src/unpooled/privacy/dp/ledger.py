"""A party's own record of the real runs that each of its tables has been in.

Budgets add up by basic composition: the epsilons add, and so do the deltas. Two entries are about
one table if a chain of shared names and shared contents joins them, so that neither a corrected
cell nor a renamed file starts the count afresh.
"""

import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unpooled.errors import PrivacyError
from unpooled.study.base import Study
from unpooled.system.database import DatabaseFormat, open_database, storage_errors

LAYOUT = DatabaseFormat(
    "ledger",
    b"UPLG",
    1,
    """
    CREATE TABLE IF NOT EXISTS runs (
        run TEXT PRIMARY KEY, time TEXT, name TEXT, digest TEXT,
        privacy TEXT, epsilon REAL, delta REAL);
    CREATE TABLE IF NOT EXISTS caps (name TEXT, digest TEXT, epsilon REAL);
    """,
)
UNNAMED_FRAME = "the unnamed data frame"
_ANY_FRAME = "the data frame"  # entries from before frames had names, which count for every frame
_ALIASES = """
    WITH RECURSIVE
    entries AS (SELECT name, digest FROM runs UNION SELECT name, digest FROM caps),
    aliases AS (
        SELECT :name AS name, :digest AS digest UNION
        SELECT entries.name, entries.digest FROM entries JOIN aliases
        ON entries.name = aliases.name OR entries.digest = aliases.digest)
"""
_OF_TABLE = "(name IN (SELECT name FROM aliases) OR name = :also)"


class Spent(NamedTuple):
    """What a table's other runs have spent of its privacy budget."""

    runs: int
    without_noise: int
    epsilon: float
    delta: float
    cap: float


@dataclass(frozen=True)
class Ledger:
    path: Path
    name: str  # of the table
    digest: str
    is_frame: bool = False

    def set_cap(self, epsilon: float) -> None:
        """Set the most epsilon that this table may ever spend. It holds until it is set again."""
        with (
            storage_errors(self.path, LAYOUT),
            closing(open_database(self.path, LAYOUT)) as db,
            db,
        ):
            db.execute("INSERT INTO caps VALUES (?, ?, ?)", (self.name, self.digest, epsilon))

    def admit(self, run: str, study: Study, *, charge: bool) -> Spent:
        """Refuse a run that would pass the cap. With `charge`, enter it; twice counts as once."""
        epsilon = study.dp_epsilon
        entry = {
            "run": run,
            "name": self.name,
            "digest": self.digest,
            "also": _ANY_FRAME if self.is_frame else None,
            "privacy": study.privacy,
            "epsilon": epsilon,
            "delta": epsilon and study.dp_delta,
        }
        with (
            storage_errors(self.path, LAYOUT),
            closing(open_database(self.path, LAYOUT)) as db,
            db,
        ):
            db.execute("BEGIN IMMEDIATE")  # two runs at once must not both fit under the cap
            runs, noisy, epsilons, deltas = db.execute(
                f"{_ALIASES} SELECT count(*), count(epsilon), total(epsilon), total(delta) "
                f"FROM runs WHERE {_OF_TABLE} AND run != :run",
                entry,
            ).fetchone()
            cap = db.execute(
                f"{_ALIASES} SELECT epsilon FROM caps WHERE {_OF_TABLE} ORDER BY rowid DESC", entry
            ).fetchone()
            spent = Spent(runs, runs - noisy, epsilons, deltas, cap[0] if cap else math.inf)
            if db.execute("SELECT 1 FROM runs WHERE run = :run", entry).fetchone():
                return spent
            if spent.epsilon + (epsilon or math.inf) > spent.cap * (1 + 1e-12):
                needs = (
                    f"needs {epsilon:g} more" if epsilon else f"is {study.privacy}, with no bound"
                )
                raise PrivacyError(
                    f"{self.name} has spent epsilon {spent.epsilon:g} of its cap of {spent.cap:g}, "
                    f"and this run {needs}. Nothing from its rows was sent. Agree on a smaller "
                    f"--dp-epsilon, or raise your own cap with --dp-cap. The ledger is {self.path}."
                    + _naming_advice(self.name)
                )
            if charge:
                db.execute(
                    "INSERT INTO runs VALUES "
                    "(:run, datetime('now'), :name, :digest, :privacy, :epsilon, :delta)",
                    entry,
                )
        return spent


def repetition_warning(table: str, spent: Spent, study: Study) -> str | None:
    if not spent.runs:
        return None
    runs = "run" if spent.runs == 1 else "runs"
    said = (
        f"{table} has been in {spent.runs} earlier {runs}. Releases from one "
        "table add up: two results can show what neither does."
    )
    said += _naming_advice(table)
    if study.dp_epsilon is None:
        return said
    total = f"epsilon {spent.epsilon + study.dp_epsilon:g}, delta {spent.delta + study.dp_delta:g}"
    said += f" With this run, its dp runs come to {total}."
    if spent.without_noise:
        said += f" That does not cover the {spent.without_noise} without noise."
    return said


def _naming_advice(table: str) -> str:
    if table != UNNAMED_FRAME:
        return ""
    return " All frames without a name count as one table; pass name= to tell unrelated ones apart."
