"""A site's table under the names, codes and units that its mapping gives it."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.study.dictionary import Entry
from unpooled.study.mapping import MappedColumn, SiteMapping
from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow
from unpooled.tables.cellwise import CellRules
from unpooled.tables.column import Column
from unpooled.tables.computed import computed_column, level_cells, level_places, with_doubts_of
from unpooled.tables.spelling import alike, is_number, level_key, name_key
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted

_DIGITS = 12  # so that 1.1 times 100 is 110, and ties with another site's 110


def names_in_file(names: Iterable[str], mapping: SiteMapping) -> list[str]:
    """Return what the site's file calls each of the study's columns."""
    sources = {name_key(name): column.source for name, column in mapping.columns.items()}
    return [sources.get(name_key(name), name) for name in names]


def verbatim_in_file(coded: Iterable[str], mapping: SiteMapping) -> list[str]:
    """List the file's columns whose cells must keep their spelling: these, and the recoded ones."""
    recoded = [column.source for column in mapping.columns.values() if column.levels]
    return [*names_in_file(coded, mapping), *recoded]


def mapped(
    table: Table | Matrix,
    mapping: SiteMapping,
    dictionary: Mapping[str, Entry],
    required: Iterable[str] | None = None,
) -> Table | Matrix:
    """Put each mapped column in the place of its source, and of any other column with its name.

    With `required`, the table may lack the source of any column but those.
    """
    if not mapping.columns:
        return table
    if isinstance(table, Matrix):
        raise InputError(f"{table.source} has no named columns, so leave --mapping out.")
    if same := alike(mapping.columns, map(name_key, mapping.columns)):
        raise InputError(f"{mapping.name} has {listed(same)}, which name one column. Keep one.")
    needed = set(map(name_key, mapping.columns if required is None else required))
    missing_codes = {name_key(name): entry.missing for name, entry in dictionary.items()}
    made: dict[str, list[Column]] = {name_key(name): [] for name in mapping.columns}
    for name, rule in mapping.columns.items():
        if (source := table.find(rule.source)) is not None:
            column = _column(table, source, name, mapping, missing_codes.get(name_key(name), ()))
            made.setdefault(name_key(source.name), []).append(column)
        elif name_key(name) in needed:
            raise _no_such_column(table, name, mapping)
    columns = (made.get(name_key(column.name), [column]) for column in table.columns)
    converted = (table.find(rule.source) for rule in mapping.columns.values() if rule.changes_unit)
    table = with_doubts_of(table, [column for column in converted if column is not None])
    return table.with_only([column for group in columns for column in group])


def _no_such_column(table: Table, name: str, mapping: SiteMapping) -> InputError:
    source, names = mapping.columns[name].source, {name_key(own): own for own in table.names}
    cure = f"Give it one of {listed(table.names)} under from, or delete that line."
    if table.find(name) is not None:
        cure = "A line has the study's name first, and this site's under from. Are they swapped?"
    elif near := difflib.get_close_matches(name_key(source), names, 1):
        cure = f"If it is {quoted(names[near[0]])}, give that under from."
    return InputError(
        f"{mapping.name} takes {quoted(name)} from {quoted(source)}, and {table.source} has no "
        f"such column. {cure}"
    )


def _column(
    table: Table, source: Column, name: str, mapping: SiteMapping, study_missing: tuple[str, ...]
) -> Column:
    rule = mapping.columns[name]
    column = source = source.with_missing(rule.missing or ())
    if rule.levels:
        codes = [*rule.levels, *dict.fromkeys(rule.missing or ())]
        if same := alike(codes, map(level_key, codes)):
            raise InputError(
                f"{mapping.name}, {quoted(name)}: {listed(same)} are one code, since letter case "
                "and spacing do not count. Keep one."
            )
        column = computed_column(table, name, partial(_levels, table, source, rule, mapping.name))
        column = column.with_levels(rule.levels.values())
    elif rule.changes_unit:
        doubtful = study_missing if rule.missing is None else ()
        convert = partial(_numbers, table, source, rule, mapping.name, doubtful)
        column = computed_column(table, name, convert)
    return replace(column, name=name, name_in_file=source.name, subset=source.subset)


def _levels(
    table: Table, source: Column, rule: MappedColumn, mapping: str, by_cell: bool
) -> Iterator[Arrow]:
    column = source.limited_to(list(rule.levels))
    column = column.read_by(CellRules("levels", tuple(rule.levels))) if by_cell else column
    known = {level_key(code): place for place, code in enumerate(rule.levels)}
    places, rows, codes = level_places(column, known.get)
    if len(rows):
        raise InputError(
            f"{column.where(int(rows[0]))}: {mapping} has no level for {codes}, "
            f"in {counted(len(rows), 'row')} in all. Add each code to this column's levels there, "
            'or if it stands for a missing cell, list it as in missing = ["9"].'
        )
    for chunk in table.storage.chunks(table.n_rows, 8):
        yield level_cells(list(rule.levels.values()), places[chunk])


def _numbers(
    table: Table,
    source: Column,
    rule: MappedColumn,
    mapping: str,
    doubtful: tuple[str, ...],
    by_cell: bool,
) -> Iterator[Arrow]:
    """Convert the unit. A `doubtful` code means missing in the study, and would lose its sense."""
    column = source.read_by(CellRules("numbers")) if by_cell else source
    column = column.with_missing(code for code in doubtful if not is_number(level_key(code)))
    codes = [float(key) for key in map(level_key, doubtful) if is_number(key)]
    for chunk in table.storage.chunks(table.n_rows, 8):
        try:
            values = column.numbers(chunk)
        except InputError as error:
            cure = f"or list it under missing in {mapping}."
            said, found, _ = str(error).rpartition("or pass --categorical")
            raise InputError(said + cure if found else str(error)) from None
        if (is_code := np.isin(values, codes)).any():
            row, code = chunk.start + int(is_code.argmax()), f"{values[is_code][0]:.15g}"
            raise InputError(
                f"{column.where(row)}: the study reads {code} as a missing cell, and {mapping} "
                f'would convert it. Add missing = ["{code}"] to this column there, or missing = [] '
                "if it is a real value here."
            )
        with np.errstate(over="ignore"):
            yield arrow.from_numpy(_rounded(values * rule.times, rule.plus))


def _rounded(products: Floats, plus: float) -> Floats:
    """Add the constant, and drop the last digits, which hold only the error of floating point."""
    sizes = np.nan_to_num(np.maximum(np.abs(products), abs(plus))).clip(1e-10, 1e11)
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(sizes)))
    return np.asarray(np.rint((products + plus) * scale) / scale)
