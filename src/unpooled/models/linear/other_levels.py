"""Which other privacy levels would serve a study that the guard stands in the way of."""

import msgspec

from unpooled.arrays.rows import LOCAL, Executor
from unpooled.arrays.storage import MEMORY
from unpooled.errors import BeyondEngine, InputError
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.design import with_kernel
from unpooled.models.linear.objective import ObjectiveOf
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.inputs import SMALLER
from unpooled.models.linear.secure.settings import Settings
from unpooled.privacy.guard.gate import MPC_CURE
from unpooled.schema.types import Number, Schema
from unpooled.study.privacy import Privacy
from unpooled.tables.table import Matrix, Table
from unpooled.text import listed


def check_size(study: LinearStudy, schema: Schema, rows: int, objective_of: ObjectiveOf) -> None:
    """Raise what the engine would refuse of a table of this shape."""
    plain = msgspec.structs.replace(schema, fourier=None)
    for handed_in in (plain, with_kernel(plain, study)):
        if reason := Settings.of(study, handed_in, "table", objective_of).too_large(rows):
            raise BeyondEngine(f"{reason} {SMALLER}")


def mpc_cure(
    family: LinearModel,
    study: LinearStudy,
    schema: Schema,
    rows: int,
    own: Table | Matrix,
    executor: Executor = LOCAL,
) -> str:
    """The first item in a list of cures; empty if the engine cannot hold the table."""
    try:
        check_size(study, schema, rows, family.objective)
    except InputError:
        return ""
    changes = family.changes_for(Privacy.MPC, study)
    if isinstance(own, Table) and own.storage is not MEMORY:
        changes.append("leave out --memory")
    if executor is not LOCAL:
        changes.append("leave out --scheduler")
    return _cure(Privacy.MPC, "which needs no guard", changes) if changes else MPC_CURE


def dp_cure(family: LinearModel, study: LinearStudy, schema: Schema) -> str:
    if study.intervals or has_dates(schema) or study.where or family.solver(study).rules_out_dp:
        return ""
    return _cure(Privacy.DP, "which adds noise", family.changes_for(Privacy.DP, study))


def has_dates(schema: Schema) -> bool:
    """`dp` takes none."""
    return any(isinstance(feature, Number) and feature.date for feature in schema.features)


def _cure(level: Privacy, what: str, changes: list[str]) -> str:
    return f"--privacy {level}, {what} (for that, {listed(changes, quote=False)}); "
