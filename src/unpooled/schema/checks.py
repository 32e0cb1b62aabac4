"""A party's table, checked column by column before anything leaves."""

from contextlib import suppress

import numpy as np

from unpooled.arrays.storage import MEMORY
from unpooled.errors import InputError
from unpooled.schema import survey
from unpooled.schema.derived import refuse_identifier_sources
from unpooled.schema.encode import Warn
from unpooled.schema.events import refuse_codes_as_counts
from unpooled.schema.habits import repeated_people, ticked_or_blank
from unpooled.schema.identifiers import refuse_identifier
from unpooled.schema.identifiers_in_use import identifiers_in_use
from unpooled.schema.labels import check_label, only_warning
from unpooled.schema.levels import refuse_alike_levels
from unpooled.schema.naming import guards_names
from unpooled.schema.party_table import (
    PartyTable,
    among,
    complete_rows,
    is_coded,
    kind_of,
    select_columns,
)
from unpooled.schema.rare_classes import hides_classes, refuse_two_answers
from unpooled.schema.terms import term_values
from unpooled.study.base import Study
from unpooled.tables.column import Column
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, quoted


def make_party_table(
    table: Table | Matrix, study: Study, warn: Warn, party: str = "this party"
) -> PartyTable:
    """The rows and columns that the study uses, once each column has passed its checks."""
    for warning in table.warnings:
        warn(warning)
    party_table = usable_rows(select_columns(table, study, party), study, warn)
    for error in identifiers_in_use(party_table, study).values():
        raise error
    if not (party_table.n_rows or study.privacy.adds_noise):
        return party_table
    for name in party_table.names:
        check_feature(party_table.column(name), study, warn)
    if party_table.label is not None:
        check_label(party_table.label, study, is_coded(study, party_table.label.name), warn)
        if study.positive and hides_classes(study):
            refuse_two_answers(party_table.label, study)
    check_terms(party_table.table, study)
    return party_table


def usable_rows(party_table: PartyTable, study: Study, warn: Warn) -> PartyTable:
    """With the warnings that only the whole table can give."""
    if isinstance(table := party_table.table, Table) and not study.privacy.adds_noise:
        for column in map(party_table.column, party_table.names):
            with suppress(InputError):  # its fault may lie in a row that is left out
                if study.missing == "drop" and kind_of(column, study) in ("text", "yesno"):
                    for warning in ticked_or_blank(column):
                        warn(warning)
        if guards_names(study):
            refuse_identifier_sources(table, study)
        for warning in repeated_people(table, study):
            warn(warning)
    party_table = complete_rows(party_table, study, warn)
    if isinstance(table, Table) and party_table.label is not None:  # an array has no formula
        refuse_codes_as_counts(party_table.label, study)
    return party_table


def check_terms(table: Table | Matrix, study: Study) -> None:
    """Refuse a row in which a term, or the offset, has no finite value."""
    if formula := study.parsed_formula:
        for factor in filter(None, (formula.label, *formula.factors)):
            if not factor.column:
                term_values(table, factor.expressions[0], quoted(factor.name), study.bounds)
    if offset := study.parsed_offset:
        term_values(table, offset, "--offset")


def check_feature(column: Column, study: Study, warn: Warn) -> None:
    """Refuse stray cells and identifiers, and warn of gaps."""
    if column.rules:
        _check_cells(column, study, warn)
        return
    kind = kind_of(column, study)
    refuse_alike_levels(column, study)
    if kind == "number" and column.doubt:
        warn(column.doubt)
    if kind == "empty":
        warn(f"{column.title} is empty, so every row here counts as missing in it.")
    elif study.intervals and kind in ("number", "date") and (gaps := int(column.missing().sum())):
        warn(
            f"{column.title}: the intervals treat {counted(gaps, 'filled-in cell')} as observed. "
            "Consider --missing drop."
        )
    if not among((*study.levels, *study.bounds), column.name):
        wanted = among(study.features if kind == "number" else study.categorical, column.name)
        refuse_identifier(column, kind, wanted)


def _check_cells(column: Column, study: Study, warn: Warn) -> None:
    """Refuse a cell that cannot be read by itself. What only its column shows is a warning."""
    assert column.rules is not None
    column.check("missing" if column.rules.holds == "levels" else "number")
    if not among((*study.levels, *study.bounds), column.name):
        survey.texts(column)  # under --memory they may be too many to count
    usual = column.read_by(None)
    with only_warning(warn):
        check_feature(usual, study, warn)
        if kind_of(usual, study) == "number":
            _warn_of_other_mark(column, usual, warn)
            return
        lost = column.missing() & ~usual.missing()
        if column.rules.holds == "either" and kind_of(usual, study) == "text":
            lost |= ~np.isnan(column.numbers())
        if lost.any():
            warn(
                f"{column.where(int(lost.argmax()))}: under --privacy dp this cell cannot be named "
                f"as a level, as in {counted(int(lost.sum()), 'row')} in all. "
                "Declare the column's --levels."
            )


def _warn_of_other_mark(column: Column, usual: Column, warn: Warn) -> None:
    for chunk in MEMORY.chunks(len(column), 4):
        ours, theirs = column.numbers(chunk), usual.numbers(chunk)
        if len(rows := np.flatnonzero(np.abs(ours - theirs) > 0)):
            warn(
                f"{column.where(chunk.start + int(rows[0]))}: read as {ours[rows[0]]:.15g}, though "
                f"other cells of the file suggest {theirs[rows[0]]:.15g}. Check --decimal."
            )
            return
