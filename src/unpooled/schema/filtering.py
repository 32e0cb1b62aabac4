"""Which of a party's rows meet `--where`. As in SQL, a missing cell is neither true nor false."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import InputError
from unpooled.formula.conditions import (
    Comparison,
    Condition,
    columns_tested,
    comparisons,
    conjuncts,
    parse_condition,
)
from unpooled.formula.nodes import Constant, Expression, Variable, evaluate
from unpooled.schema.definitions import Definitions
from unpooled.schema.levels import matcher
from unpooled.study.base import Study
from unpooled.tables.column import Column
from unpooled.tables.column_format import Kind
from unpooled.tables.spelling import level_key, name_key, yes_no
from unpooled.tables.table import Table
from unpooled.text import counted, listed, quoted

_RELATIONS: dict[str, Callable[[Any, Any], Flags]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_UNKNOWN = 0.5  # between false and true, so that "and" is the least and "or" the greatest


class TestedLevel(NamedTuple):
    comparison: Comparison
    column: str
    text: str
    place: str  # how a message names the filter or the derived column that holds it


def levels_tested(study: Study) -> list[TestedLevel]:
    """Each comparison with text, and its column and text. Left unchecked, a typo would pass."""
    filtered = comparisons(parse_condition(study.where)) if study.where is not None else ()
    found, definitions = [(own, "--where") for own in filtered], Definitions.of(study)
    for name, derivation in definitions.used_by(study).items():
        # A declared column's levels were checked with the study file.
        open_ended = [Variable(own) for own in derivation.columns if not definitions.entry(own)]
        found += [(own, quoted(name)) for own in derivation.comparisons if own.left in open_ended]
    return [
        TestedLevel(own, own.left.name, own.right, place)
        for own, place in found
        if isinstance(own.left, Variable) and isinstance(own.right, str)
    ]


def unknown_levels(study: Study) -> Iterator[str]:
    """What is wrong with the levels that the options name, going by those that they declare."""
    named = [(place, column, text) for _, column, text, place in levels_tested(study)]
    named += [("--reference", *pair) for pair in study.reference.items()]
    declared, match = {name_key(name): own for name, own in study.levels.items()}, matcher(True)
    for flag, column, text in named:
        levels = declared.get(name_key(column), [text])
        if match(level_key(text)) not in {match(level_key(level)) for level in levels}:
            yield (
                f"{flag} names the level {quoted(text)} of {quoted(column)}, whose levels are "
                f"{listed(levels)}. Check its spelling."
            )


def check_tested_levels(study: Study, held: Sequence[Sequence[bool]]) -> None:
    """`held` has each party's `holds_tested`."""
    for (_, column, text, place), *holders in zip(levels_tested(study), *held, strict=True):
        if not any(holders):
            raise InputError(
                f"{place} names the level {quoted(text)} of {quoted(column)}, which no party holds "
                f"in {counted(study.min_count, 'row')} or more. Check its spelling; if it is that "
                "rare, declare the column's --levels."
            )


class Filter(NamedTuple):
    table: Table
    kind_of: Callable[[Column], Kind]
    place: str = "--where"  # how a message names what holds the condition

    def rows(self, where: str) -> Flags:
        return np.asarray(self._truth(parse_condition(where)) == 1)

    def answers(self, condition: Condition) -> Floats:
        """Return 1 or 0 for each row, and NaN where a missing cell leaves the answer open."""
        truth = self._truth(condition)
        return np.where(truth == _UNKNOWN, np.nan, truth)

    def untested(self, where: str) -> Flags:
        """Flag the rows that fail only because they lack a cell.

        That is never so under an "or" or a "not" of several columns, where a row's other cells
        decide whether the missing one matters.
        """
        truth = np.ones(self.table.n_rows)
        for part in conjuncts(parse_condition(where)):
            is_plain = isinstance(part, Comparison) or len(columns_tested(part)) == 1
            truth = np.minimum(truth, self._truth(part) if is_plain else self._truth(part) == 1)
        return np.asarray(truth == _UNKNOWN)

    def rows_by(self, name: str, where: str) -> Flags:
        """Flag the rows that meet the conditions which test only this column."""
        met = np.ones(self.table.n_rows, bool)
        for part in conjuncts(parse_condition(where)):
            if set(map(name_key, columns_tested(part))) == {name_key(name)}:
                met &= self._truth(part) == 1
        return met

    def holds(self, level: Comparison, fewest: int) -> bool:
        """Whether so many rows hold what is compared with, if that is a level."""
        return (matches := self._matches(level)) is None or bool((matches == 1).sum() >= fewest)

    def _truth(self, condition: Condition) -> Floats:
        if isinstance(condition, Comparison):
            return self._compare(condition)
        parts = [self._truth(part) for part in condition.parts]
        if condition.word == "not":
            return 1 - parts[0]
        return np.asarray((np.min if condition.word == "and" else np.max)(parts, axis=0))

    def _compare(self, comparison: Comparison) -> Floats:
        left, relation, right = comparison
        if (matches := self._matches(comparison)) is not None:
            return matches if relation == "==" else 1 - matches
        if isinstance(right, str):
            assert isinstance(left, Variable)
            right = Constant(self._value_of(right, self._column(left.name)))
        sides = self._numbers(left), self._numbers(right)
        known = ~(np.isnan(sides[0]) | np.isnan(sides[1]))
        return np.where(known, _RELATIONS[relation](*sides), _UNKNOWN)

    def _matches(self, comparison: Comparison) -> Floats | None:
        left, relation, right = comparison
        if not (isinstance(left, Variable) and isinstance(right, str | Constant)):
            return None
        column = self._column(left.name)
        if isinstance(right, str) and column.unused_labels.codes_for([right]):
            column = column.with_labels(column.unused_labels)
        kind, text = self.kind_of(column), right if isinstance(right, str) else repr(right.value)
        if isinstance(right, Constant) or not column.codebook.codes_for([text]):
            text = column.codebook.labels.get(level_key(text), text)
        else:  # a label that several codes share stands for them all
            column = column.in_terms_of([text])
        answers = yes_no(level_key(text)) is not None and text.isalpha()
        if kind == "empty" and isinstance(right, str):
            return np.full(len(column), _UNKNOWN)
        if relation not in ("==", "!=") or not (kind in ("text", "yesno") or answers):
            return None
        match = matcher(all(yes_no(key) is not None for key in column.tally().keys))
        wanted = match(level_key(text))
        found = column.recoded(lambda key: 2 * (match(key) == wanted), 1, np.int8)
        return np.asarray(found / 2)

    def _numbers(self, expression: Expression) -> Floats:
        values = evaluate(expression, lambda leaf: self._cells(self._column(leaf.name)))
        if values.ndim and (odd := np.isinf(values)).any():
            raise InputError(
                f"{self.table.source}, {self.table.where(int(odd.argmax()))}: a term of "
                f"{self.place} has no finite value. Compare the column itself."
            )
        return values

    def _cells(self, column: Column) -> Floats:
        if (kind := column.as_codes().kind()) in ("text", "yesno"):
            raise InputError(
                f"{column.title} holds levels, so {self.place} can only ask whether it is one of "
                f"them. Write it like {column.name} == 'A', or {column.name} in ['A', 'B']."
            )
        return column.dates() if kind == "date" else column.numbers()

    def _value_of(self, text: str, column: Column) -> float:
        try:
            if column.kind() == "date":
                return float((np.datetime64(text) - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
            self._cells(column)
            return float(text)
        except InputError:  # which is a ValueError too
            raise
        except ValueError:
            like = "a date like '2020-12-31'" if column.kind() == "date" else "a number"
            raise InputError(
                f"{column.title} cannot be compared with {quoted(text)} in {self.place}. "
                f"Give {like}."
            ) from None

    def _column(self, name: str) -> Column:
        return self.table.require(name, self.place)
