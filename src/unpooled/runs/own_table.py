"""A party's own table, from its file to what a plan uses of it. Nothing here sends anything."""

from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from unpooled.arrays.storage import MEMORY, Storage
from unpooled.listener import Listener
from unpooled.privacy.dp.ledger import Ledger, repetition_warning
from unpooled.runs.analyses import OwnTables, checked_tables, unless_one_fails
from unpooled.runs.protocol import OwnTable, checked_table
from unpooled.runs.scoring import own_copy, scoring_table
from unpooled.runs.source import Source
from unpooled.study.base import Study
from unpooled.study.plan import Plan
from unpooled.tables.table import Matrix, Table


def ledger_of(source: Source, path: Path) -> Ledger:
    return Ledger(path, source.name, source.digest, is_frame=source.path is None)


def earlier_use(ledger: Ledger, run: str, study: Study) -> str | None:
    """Word a warning if the table has been in other runs. Refuse one that would pass its cap."""
    return repetition_warning(ledger.name, ledger.admit(run, study, charge=False), study)


def read_own(
    source: Source, plan: Plan, models: Iterable[Path], storage: Storage = MEMORY
) -> Table | Matrix:
    """Read the table. `models` are the places where the model of a plan that scores may be."""
    if frozen := (study := plan.study).frozen:
        study = replace(study, dictionary=own_copy(frozen, models).study.dictionary)
    return source.read(study, storage)


def usable_table(
    table: Table | Matrix,
    plan: Plan,
    name: str,
    listener: Listener,
    skip: Collection[str],
    models: Iterable[Path],
) -> OwnTable | OwnTables:
    """Return what the plan uses of the table, or raise why this party cannot start."""
    if frozen := (study := plan.study).frozen:
        return scoring_table(table, study, own_copy(frozen, models), listener.warn, name)
    if plan.study_file is None:
        return checked_table(table, study, listener.warn, name)
    return unless_one_fails(checked_tables(table, plan.study_file, listener, name, skip))
