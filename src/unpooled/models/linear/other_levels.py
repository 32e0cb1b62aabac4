"""Which other privacy levels would serve a study that the guard stands in the way of."""

import msgspec

from unpooled.arrays.rows import LOCAL, Executor
from unpooled.arrays.storage import MEMORY
from unpooled.errors import BeyondEngine, InputError
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.design import with_kernel
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.settings import Settings
from unpooled.privacy.guard.gate import MPC_ADVICE
from unpooled.schema.types import Number, Schema
from unpooled.study.privacy import Privacy
from unpooled.tables.table import Matrix, Table
from unpooled.text import listed


def check_size(family: LinearModel, study: LinearStudy, schema: Schema, rows: int) -> None:
    """Raise what the engine would refuse of a table of this shape."""
    solver, secure = family.solver(study), msgspec.structs.replace(study, privacy=Privacy.MPC)
    if study.max_rounds == solver.defaults(study).get("max_rounds"):  # it goes with the level
        study = msgspec.structs.replace(study, **solver.defaults(secure))
    plain = msgspec.structs.replace(schema, fourier=None)
    for handed_in in (plain, with_kernel(plain, study)):
        settings = Settings.of(study, handed_in, "table", family.objective)
        if reason := family.program(study, settings).too_large(rows):
            raise BeyondEngine(reason)


def mpc_advice(
    family: LinearModel,
    study: LinearStudy,
    schema: Schema,
    rows: int,
    table: Table | Matrix,
    executor: Executor = LOCAL,
) -> str:
    """Suggest `mpc` as the first of a list of fixes, or return "" if the table is too large."""
    try:
        check_size(family, study, schema, rows)
    except InputError:
        return ""
    changes = family.changes_for(Privacy.MPC, study)
    if isinstance(table, Table) and table.storage is not MEMORY:
        changes.append("leave out --memory")
    if executor is not LOCAL:
        changes.append("leave out --scheduler")
    return _suggestion(Privacy.MPC, "which needs no guard", changes) if changes else MPC_ADVICE


def dp_advice(family: LinearModel, study: LinearStudy, schema: Schema) -> str:
    if study.intervals or has_dates(schema) or study.where or family.solver(study).rules_out_dp:
        return ""
    return _suggestion(Privacy.DP, "which adds noise", family.changes_for(Privacy.DP, study))


def has_dates(schema: Schema) -> bool:
    """Whether any feature is a date, which `dp` does not support."""
    return any(isinstance(feature, Number) and feature.date for feature in schema.features)


def _suggestion(level: Privacy, what: str, changes: list[str]) -> str:
    return f"--privacy {level}, {what} (for that, {listed(changes, quote=False)}); "
