"""Refusing an identifier in a term, filter, offset or weight, where it could aim at one person."""

from collections.abc import Iterator

from unpooled.errors import InputError
from unpooled.schema.dictionary import Dictionary
from unpooled.schema.identifiers import identifier_sign, is_named_as_person, refuse_identifier
from unpooled.schema.naming import guards_names, whole_column
from unpooled.schema.party_table import PartyTable, among, declared, kind_of
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.study.options import options_of
from unpooled.tables.table import Table
from unpooled.text import quoted

_RISK = "with which a result could be aimed at one person"


def refuse_identifier_names(agreed: Study | StudyFile) -> None:
    """Refuse what shows without a table: a column whose name is an identifier's."""
    studies = agreed.analyses if isinstance(agreed, StudyFile) else {"": agreed}
    for title, study in studies.items():
        for flag, name in _uses(study):
            if fault := _fault_of_name(name, flag, study):
                raise InputError(f"Analysis {quoted(title)}: {fault}" if title else fault)


def refuse_declared_identifiers(study: Study, dictionary: Dictionary) -> None:
    for flag, name in _uses(study):
        if (entry := declared(dictionary, name)) and entry.kind == "identifier":
            raise InputError(
                f"[columns] declares {quoted(name)} an identifier, {_RISK}. Leave it out of "
                f"{flag.removeprefix('--')}, or if it is none, give it another kind."
            )


def identifiers_in_use(party_table: PartyTable, study: Study) -> dict[str, InputError]:
    """Return the refusal of each column that is an identifier by its name or by its cells."""
    found: dict[str, InputError] = {}
    if guards_names(study) and isinstance(party_table.table, Table):
        unnamed = [] if study.features else [("", name) for name in party_table.names]
        for flag, name in (*_uses(study), *unnamed):
            try:
                _refuse(party_table, name, flag, study)
            except InputError as error:
                found.setdefault(name, error)
    return found


def _fault_of_name(name: str, flag: str, study: Study) -> str | None:
    if not is_named_as_person(name) or among(study.levels, name):
        return None
    return (
        f"{quoted(name)} in {flag} is named like an identifier, {_RISK}. Leave it out of {flag}, "
        "or if it is none, rename the column."
    )


def _refuse(party_table: PartyTable, name: str, flag: str, study: Study) -> None:
    """`flag` is empty for a column that is a feature because the study names none."""
    if flag and (fault := _fault_of_name(name, flag, study)):
        raise InputError(fault)
    column, has_levels = whole_column(party_table, name, study), among(study.levels, name)
    if sign := identifier_sign(column, kind := kind_of(column, study), has_levels):
        leave = f"of {flag}" if flag else f"with --drop {quoted(name)}"
        may_declare = kind == "text" and not identifier_sign(column, kind, has_levels=True)
        cure = "declare its --levels" if may_declare else "rename the column"
        raise InputError(
            f"{column.title} looks like {sign}. None of its values has left. Leave it out "
            f"{leave}, or, if it is a real feature, {cure}."
        )
    gives_names = kind == "text" and among(party_table.names, name) and not has_levels
    if gives_names and party_table.unfiltered is not None:  # also from rows that are not used
        refuse_identifier(column, kind, wanted=among(study.categorical, name))


def _uses(study: Study) -> Iterator[tuple[str, str]]:
    """Yield each column that must not be an identifier, with the flag that names it."""
    by = study.grouping if "by" in options_of(type(study)) else ()
    named = {
        "--by": by,
        "--formula" if study.formula else "--features": study.features,
        "--where": study.tested_columns,
        **{flag: study.named_columns[flag] for flag in ("--offset", "--weights")},
    }
    for flag, names in named.items() if guards_names(study) else ():
        yield from ((flag, name) for name in names)
