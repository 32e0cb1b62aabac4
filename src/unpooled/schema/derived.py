"""The cells of a derived column in one party's table."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.formula.conditions import Condition
from unpooled.formula.derivations import NO_AND_YES, Cut, Derivation, Recode
from unpooled.formula.nodes import Expression, Level, Variable, evaluate
from unpooled.schema.definitions import (
    TAKE_ALL,
    Definitions,
    identifier_as_source,
    level_matcher,
)
from unpooled.schema.filtering import Filter
from unpooled.schema.identifiers import identifier_sign
from unpooled.study.base import Study
from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow
from unpooled.tables.cellwise import CellRules
from unpooled.tables.codebook import Codebook
from unpooled.tables.column import Column
from unpooled.tables.column_format import Kind
from unpooled.tables.computed import computed_column, level_cells, level_places, with_doubts_of
from unpooled.tables.frames import column_from_values
from unpooled.tables.table import Table
from unpooled.text import counted, listed, quoted

_FLAG = Codebook.of(zip("01", NO_AND_YES, strict=True))  # so it is a level, and 0 or 1 in a sum
_MICROSECONDS_A_DAY = 86_400e6
_CALENDAR = -719_162, 2_932_896  # in days, from the year 1 to 9999


def with_derived(table: Table, name: str, definitions: Definitions, for_prediction: bool) -> Table:
    """Add a derived column, whose cells are worked out when it is first used.

    It takes the place of any column with its name, unless the site's mapping gives that one, or a
    table `for_prediction` lacks the sources.
    """
    derivation, found = (
        definitions.derivations[name],
        [*map(table.find, definitions.sources([name]))],
    )
    given, sources = table.find(name), [column for column in found if column is not None]
    if given is not None and (given.name_in_file or (for_prediction and None in found)):
        return table
    compute = partial(_cells, table, name, definitions)
    column = replace(
        computed_column(table, name, compute).with_levels(derivation.levels),
        codebook=_FLAG if derivation.is_flag else Codebook(),
        derived_from=tuple(own.name_in_file or own.name for own in sources),
        subset=sources[0].subset if sources else "",
    )
    return with_doubts_of(table, sources).with_columns([column])


def with_derived_factors(table: Table, study: Study, for_prediction: bool = False) -> Table:
    """Add a column for each factor of the formula that holds a comparison, `cut` or `recode`."""
    formula = study.parsed_formula
    for name, _ in formula.derived if formula else ():
        table = with_derived(table, name, Definitions.of(study), for_prediction)
    return table


def refuse_identifier_sources(table: Table, study: Study) -> None:
    """Refuse a derived column that stands on a column whose cells show it to name people."""
    definitions = Definitions.of(study)
    for name, derivation in definitions.used_by(study).items():
        for column in (own for own in map(table.find, derivation.columns) if own is not None):
            sign, entry = None, definitions.entry(column.name)
            with suppress(InputError):  # a stray cell is reported when the column is derived
                sign = identifier_sign(column, column.kind(), bool(entry and entry.levels))
            if sign and not column.derived_from:
                raise InputError(identifier_as_source(column.title, name))


class Evaluation:
    """The parts of one derivation, worked out on some rows."""

    def __init__(self, table: Table, name: str, definitions: Definitions, by_cell: bool) -> None:
        self._name, self._definitions, self._by_cell = name, definitions, by_cell
        self.table = table
        for flag, condition in definitions.derivations[name].flags:
            column = column_from_values(self.truth(condition), flag, table.source)
            self.table = self.table.with_columns([column])

    def truth(self, condition: Condition) -> Floats:
        """Return 1 or 0 for each row, and NaN where a missing cell leaves the answer open."""
        return Filter(self.table, self._kind_of, quoted(self._name)).answers(condition)

    def numbers(self, expression: Expression) -> Floats:
        values = evaluate(expression, self._numbers_in)
        if (odd := np.isinf(values)).any():
            row = int(odd.argmax())
            columns = map(self.table.find, self._definitions.sources([self._name]))
            cells = [
                f"{quoted(column.name_in_file or column.name)} is {quoted(column.cell(row))}"
                for column in columns
                if column is not None
            ]
            raise InputError(
                f"{self.table.source}, {self.table.where(row)}: {quoted(self._name)} has no finite "
                f"value, where {listed(cells, quote=False)}. Correct the cell, declare it missing, "
                "or change the definition."
            )
        return values

    def _numbers_in(self, leaf: Variable | Level) -> Floats:
        column = self.table.require(leaf.name, quoted(self._name)).as_codes()
        if self._by_cell:
            return column.read_by(CellRules("numbers")).numbers()
        if (kind := column.kind()) in ("text", "yesno"):
            raise InputError(
                f"{column.title} holds text, and {quoted(self._name)} takes it as a number. "
                "Compare it with a level, as in (smoker == 'yes'), which is 1 or 0."
            )
        return column.dates() if kind == "date" else column.numbers()

    def _kind_of(self, column: Column) -> Kind:
        entry = self._definitions.entry(column.name)
        return "text" if column.coded or (entry and entry.levels) else column.kind()


def _cells(table: Table, name: str, definitions: Definitions, by_cell: bool) -> Iterator[Arrow]:
    derivation, entry = definitions.derivations[name], definitions.entry(name)
    if absent := [source for source in derivation.columns if table.find(source) is None]:
        raise InputError(
            f"{table.source} lacks {listed(absent)}, from which {quoted(name)} is derived. Add "
            "each, or if it has another name here, give that in a --mapping. Its columns are "
            f"{listed(column.name for column in table.columns if not column.derived_from)}."
        )
    if isinstance(derivation.step, Recode):
        yield from _recoded(table, name, derivation.step, definitions, by_cell)
        return
    needed = map(table.find, definitions.beneath(derivation.columns))
    table = table.with_only([column for column in needed if column is not None])
    for piece in table.storage.pieces(table.n_rows, 4 + len(table.names)):
        is_whole = piece.stop - piece.start == table.n_rows
        rows = table if is_whole else table.take(np.arange(piece.start, piece.stop))
        cells = _piece(derivation, Evaluation(rows, name, definitions, by_cell))
        yield _as_dates(cells) if entry and entry.kind == "date" else cells


def _piece(derivation: Derivation, evaluation: Evaluation) -> Arrow:
    if isinstance(step := derivation.step, Cut):
        values = evaluation.numbers(step.operand)
        places = np.searchsorted(step.breaks, values, side="right")
        return level_cells(step.levels, np.where(np.isnan(values), -1, places))
    if derivation.arithmetic is None:
        truth = evaluation.truth(derivation.conditions[-1])
        return arrow.from_numpy((truth == 1).astype(np.int8), np.isnan(truth))
    return arrow.from_numpy(evaluation.numbers(derivation.arithmetic))


def _as_dates(cells: Arrow) -> Arrow:
    days = arrow.to_numpy(cells, np.float64)
    ticks = np.rint(np.nan_to_num(days).clip(*_CALENDAR) * _MICROSECONDS_A_DAY)
    return arrow.from_numpy(ticks.astype(np.int64), np.isnan(days)).cast(pa.timestamp("us"))


def _recoded(
    table: Table, name: str, recode: Recode, definitions: Definitions, by_cell: bool
) -> Iterator[Arrow]:
    entry, values = definitions.entry(recode.column), [value for value, _ in recode.places]
    column = table.require(recode.column, quoted(name))
    levels = entry.levels if entry and entry.levels else ()
    column = column if levels else column.in_terms_of(values)
    column = column.read_by(CellRules("levels", levels or tuple(values))) if by_cell else column
    match = level_matcher(levels or values)
    known = {match(value): place for value, place in recode.places}
    places, rows, strange = level_places(column, lambda key: known.get(match(key), recode.rest))
    if len(rows):
        raise InputError(
            f"{column.where(int(rows[0]))}: no level of {quoted(name)} takes {strange}, in "
            f"{counted(len(rows), 'row')} in all. Correct the cell, or the definition. {TAKE_ALL}"
        )
    for chunk in table.storage.chunks(table.n_rows, 8):
        yield level_cells(recode.levels, places[chunk])
