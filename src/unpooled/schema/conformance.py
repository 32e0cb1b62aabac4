"""A party's table against the data dictionary: every mismatch, found before anything leaves."""

import datetime
import difflib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypeVar, cast

import numpy as np

from unpooled.arrays import Indices
from unpooled.errors import InputError
from unpooled.schema.definitions import Definitions
from unpooled.schema.derived import with_derived, with_derived_factors
from unpooled.schema.dictionary import Dictionary, category_of
from unpooled.schema.levels import matcher
from unpooled.study.base import Study
from unpooled.study.dictionary import EPOCH, Entry
from unpooled.study.file import StudyFile
from unpooled.tables.codebook import Codebook
from unpooled.tables.column import Column
from unpooled.tables.column_format import Target
from unpooled.tables.spelling import is_number, level_key, name_key
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted

T = TypeVar("T", bound=Table | Matrix)

_MOST_SHOWN, _MOST_LOOKED_AT = 10, 2000
_CURE = "Correct it, or list it under missing in the dictionary."
_OR_ELSE = "If not, correct it, or list it under missing there."


class Mismatch(NamedTuple):
    column: str
    rows: int  # 0 if it is the column itself that is wrong
    message: str  # quotes cells, so it stays at its party


def as_declared(
    table: Table | Matrix, dictionary: Dictionary, for_prediction: bool = False
) -> Table | Matrix:
    """Return the table with the dictionary's missing codes, levels and derived columns."""
    if not dictionary:
        return table
    if isinstance(table, Matrix):
        raise InputError(f"{table.source} has no named columns, so leave [columns] out.")
    found = ((table.find(name), own) for name, own in dictionary.items() if not own.definition)
    table = table.with_columns([_declared(c, entry) for c, entry in found if c is not None])
    definitions = Definitions(dictionary)
    for name in definitions.derivations:
        table = with_derived(table, name, definitions, for_prediction)
        table = table.with_columns([_declared(table.require(name, name), dictionary[name])])
    return table


def as_in_training(table: T, study: Study) -> T:
    """Return a raw table with a trained study's codes, missing codes and derived columns."""
    if isinstance(table, Matrix):
        return table
    declared = cast(Table, as_declared(table, study.dictionary, for_prediction=True))
    return cast(T, with_derived_factors(declared, study, for_prediction=True))


def declared_for(table: Table | Matrix, study_file: StudyFile) -> Dictionary:
    """Return the entries that one party's table must fit: with split columns, those that it has."""
    dictionary, definitions = study_file.dictionary, Definitions(study_file.dictionary)
    if not study_file.overall.vertical or isinstance(table, Matrix):
        return dictionary
    return {
        name: entry
        for name, entry in dictionary.items()
        if all(
            table.find(source) is not None for source in definitions.sources([name], table.names)
        )
    }


def _declared(column: Column, entry: Entry) -> Column:
    """A file's own labels go before the dictionary's codes, which may not be that party's."""
    column = column.with_missing(entry.missing)
    if entry.codes and not column.codebook.is_recoding:
        column = column.with_labels(Codebook.of(zip(entry.codes, entry.levels, strict=True)))
    else:
        column = column.limited_to(entry.levels) if entry.levels else column.as_codes()
    return column.with_levels(entry.levels)


def mismatches(table: Table | Matrix, dictionary: Dictionary, cells: bool = True) -> list[Mismatch]:
    """Of a table `as_declared`. Without `cells`, only the columns that it lacks."""
    found: list[Mismatch] = []
    if isinstance(table, Matrix):
        return found
    others = {name_key(name): name for name in table.names}
    others = {k: name for k, name in others.items() if k not in set(map(name_key, dictionary))}
    definitions = Definitions(dictionary)
    for name in (*(k for k in dictionary if not definitions.find(k)), *definitions.derivations):
        entry, wrong = dictionary[name], {name_key(mismatch.column) for mismatch in found}
        if entry.definition and wrong & set(map(name_key, definitions.beneath([name]))):
            continue  # its sources must be corrected first
        if (column := table.find(name)) is None:
            near = difflib.get_close_matches(name_key(name), others, 1)
            cure = "Add it, even empty, or if it has another name here, give that in a --mapping"
            if near:
                cure = f"If it is {quoted(others[near[0]])}, rename that, or say so in a --mapping"
            found.append(Mismatch(name, 0, f"{table.source} has no column {quoted(name)}. {cure}."))
        elif cells:
            try:
                found += _of_column(column, entry, table)
            except InputError as error:
                found.append(Mismatch(column.name, 0, str(error)))
    return found


def mismatch_error(table: Table | Matrix, found: list[Mismatch]) -> InputError:
    lines = "".join(f"\n- {mismatch.message}" for mismatch in found)
    return InputError(f"{table.source} does not match the study's data dictionary:{lines}")


def _of_column(column: Column, entry: Entry, table: Table) -> Iterator[Mismatch]:
    def mismatch(rows: Indices, problem: str, cure: str) -> Mismatch:
        first: dict[str, int] = {}
        counts: Counter[str] = Counter()
        for row in rows[:_MOST_LOOKED_AT].tolist():
            first.setdefault(text := column.cell(row), row)
            counts[text] += 1
        shown = [
            f"{quoted(text)} ({table.where(row)}{', and more' if counts[text] > 1 else ''})"
            for text, row in first.items()
        ]
        cells = listed(shown, quote=False, most=_MOST_SHOWN)
        said = f"{column.title}, in {counted(len(rows), 'row')}: the cell {problem}: {cells}."
        return Mismatch(column.name, len(rows), f"{said} {cure}")

    target: Target = "number" if entry.kind == "number" else "missing"
    target = "date" if entry.kind == "date" else target
    readable = np.ones(len(column), bool)
    for rows, fault in column.faults(target):
        readable[rows] = False
        yield mismatch(
            rows, fault.problem, _CURE if "--categorical" in fault.advice else fault.advice
        )
    rest = np.flatnonzero(readable)
    own = column if readable.all() else column.take(rest)
    if entry.range:
        values, (low, high) = own.dates() if target == "date" else own.numbers(), entry.range
        if len(
            rows := rest[
                (values < low) | (values >= high + 1 if target == "date" else values > high)
            ]
        ):
            span = " to ".join(_shown(end, entry) for end in entry.range)
            cure = f"If the value is right, widen the range in the study file. {_OR_ELSE}"
            if entry.kind == "number":
                cure += " If this site has another unit, give the factor in a --mapping."
            if column.derived_from:
                cure = "Correct the cells that it is derived from, or widen its range in [columns]."
            yield mismatch(rows, f"is outside the range {span}", cure)
    elif entry.levels:
        category = category_of(column.name, entry.levels)
        match, keys = matcher(category.yes_no), set(category.keys)
        has_numbers, levels = any(map(is_number, entry.codes)), set(map(level_key, entry.levels))

        def is_strange(key: str) -> bool:
            """Beside codes such as 1 and 2, a 0 is no way to say no: it shows another coding."""
            return key not in levels if has_numbers and is_number(key) else match(key) not in keys

        if len(rows := rest[own.recoded(is_strange, 0, np.int8) > 0]):
            cure = f"If the value is right, add it to the levels in the study file. {_OR_ELSE}"
            cure += " If it is this site's code for one of them, say so in a --mapping."
            if has_numbers:
                codes = listed(entry.codes)
                cure = f"Their codes are {codes}; recode the column if it has others. {cure}"
            if column.name_in_file:
                cure = "In the mapping, give each of this column's codes one of those levels."
            yield mismatch(rows, f"is none of the levels {listed(entry.levels)}", cure)


def _shown(value: float, entry: Entry) -> str:
    return str(EPOCH + datetime.timedelta(value)) if entry.kind == "date" else f"{value:.15g}"
