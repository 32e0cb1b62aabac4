"""The ways in which derived columns part the rows in two, for the disclosure check to judge.

The check hides a level that few rows hold. But a flag can also pick out one person from within a
sum, or by differing from another flag in only that row. Which splits there are follows from the
study alone, so all parties list the same ones.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from unpooled.formula.conditions import (
    Comparison,
    Condition,
    Junction,
    columns_tested,
    comparisons,
    conjuncts,
    parse_condition,
)
from unpooled.formula.derivations import Cut, Derivation, Recode
from unpooled.formula.nodes import Constant, Operation, Variable, columns_in
from unpooled.formula.shapes import parts_of
from unpooled.schema.definitions import Definitions, terms_of
from unpooled.study.base import Study
from unpooled.tables.spelling import name_key


class Split(NamedTuple):
    owner: str  # the derived column in whose terms the condition is put; empty for a filter
    condition: Condition
    sources: frozenset[str]  # the keys of the table's columns that it stands on
    is_chosen: bool  # whether the study chooses where it falls, as it does not for a column's level
    is_inner: bool = False  # whether it is worked into something else, and so is never hidden
    is_aimed: bool = False  # whether it can describe one person and ask a question about them
    is_band: bool = False  # whether it is one of a column's levels, which are judged together

    def may_be_subtracted(self, other: "Split") -> bool:
        """Tell whether the few rows by which two splits differ could be worked out."""
        of_one_column = self.owner == other.owner and self.is_band
        is_derived = bool(self.owner or other.owner) and (self.is_chosen or other.is_chosen)
        return is_derived and not (of_one_column or self.sources.isdisjoint(other.sources))


def derived_splits(study: Study, definitions: Definitions) -> list[Split]:
    """List the splits of the derived columns that an analysis uses, other than in its filter."""
    used = definitions.used_by(replace(study, where=None))
    within = [name for derivation in used.values() for name in derivation.columns]
    within += columns_in(study.parsed_offset) if study.parsed_offset else ()
    within += [n for _, t in terms_of(study) if not isinstance(t, Variable) for n in columns_in(t)]
    inner = set(map(name_key, within))
    found = (_Splitter(name, definitions).splits(name_key(name) in inner) for name in used)
    return list(dict.fromkeys(split for splits in found for split in splits))


def filter_splits(study: Study, definitions: Definitions) -> list[Split]:
    """List the conditions that an analysis's filter joins with "and"."""
    conditions = conjuncts(parse_condition(study.where)) if study.where is not None else ()
    return [
        Split("", own, definitions.source_keys(columns_tested(own)), True) for own in conditions
    ]


class _Splitter:
    def __init__(self, name: str, definitions: Definitions) -> None:
        self._name, self._definitions = name, definitions
        self._derivation: Derivation = definitions.derivations[name]
        self._flags = dict(self._derivation.flags)

    def splits(self, is_inner: bool) -> Iterator[Split]:
        step, arithmetic = self._derivation.step, self._derivation.arithmetic
        for condition in self._flags.values():
            yield from self._of_condition(condition, is_inner=True)
        if isinstance(step, Comparison | Junction):
            yield from self._of_condition(step, is_inner)
        elif isinstance(step, Cut):
            above = [Comparison(step.operand, ">=", Constant(value)) for value in step.breaks]
            between = [Junction("and", (a, Junction("not", (b,)))) for a, b in pairwise(above)]
            bands: list[Condition] = [*above, *between]
            for band in bands:
                yield self._split(band, is_inner)._replace(is_band=True)
        elif isinstance(step, Recode):
            for level in step.levels:
                split = self._split(Comparison(Variable(self._name), "==", level), is_inner=False)
                yield split._replace(is_chosen=True, is_band=True)
        for part in parts_of(arithmetic) if arithmetic is not None else ():
            is_product = isinstance(part, Operation) and part.operator in ("*", "**")
            if is_product and len(names := columns_in(part)) > 1 and any(map(self._is_flag, names)):
                yield self._split(Comparison(part, "!=", Constant(0.0)), is_inner=True)

    def _of_condition(self, condition: Condition, is_inner: bool) -> Iterator[Split]:
        """Yield a condition, and its parts as long as they are about different columns."""
        while isinstance(condition, Junction) and len(condition.parts) == 1:
            condition = condition.parts[0]
        yield self._split(condition, is_inner)
        if isinstance(condition, Junction) and len(columns_tested(condition)) > 1:
            for part in condition.parts:
                yield from self._of_condition(part, is_inner=True)

    def _split(self, condition: Condition, is_inner: bool) -> Split:
        sources = self._definitions.source_keys(self._columns_of(condition))
        is_level = len(columns_tested(condition)) == 1 and all(
            map(self._tests_level, comparisons(condition))
        )
        is_aimed = len(sources) > 1 and not (is_level or self._is_plain_tail(condition))
        return Split(self._name, condition, sources, not is_level, is_inner, is_aimed)

    def _columns_of(self, condition: Condition) -> Iterator[str]:
        for name in columns_tested(condition):
            yield from self._columns_of(self._flags[name]) if name in self._flags else [name]

    def _is_flag(self, name: str) -> bool:
        """Tell whether a column is a flag, or is worked out from one."""
        beneath = filter(None, map(self._definitions.find, self._definitions.beneath([name])))
        return name in self._flags or any(derivation.conditions for derivation in beneath)

    def _tests_level(self, comparison: Comparison) -> bool:
        left, relation, right = comparison
        if not isinstance(left, Variable) or relation not in ("==", "!="):
            return False
        if (entry := self._definitions.entry(left.name)) is not None:
            is_binary = entry.kind == "number" and entry.range == (0, 1)
            return (bool(entry.levels) or is_binary) and isinstance(right, str | Constant)
        return isinstance(right, str) and not right.strip()[:1].isdigit()

    def _is_plain_tail(self, condition: Condition) -> bool:
        """Tell whether a condition takes one end of a ratio or a sum, as `bmi >= 30` does."""
        if isinstance(condition, Junction) or condition.relation in ("==", "!="):
            return False
        sides = (side for side in (condition.left, condition.right) if not isinstance(side, str))
        shapes = map(self._definitions.shape_of, sides)
        has_flags = any(map(self._is_flag, columns_tested(condition)))
        return not (has_flags or any(own.has_chosen_root or own.is_aimable for own in shapes))
