"""Random cells for each column of a study, drawn from what its dictionary declares."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from unpooled.errors import InputError
from unpooled.formula.conditions import Comparison, comparisons, parse_condition
from unpooled.formula.derivations import Cut, Recode
from unpooled.formula.nodes import Constant, Spline, Variable
from unpooled.schema.definitions import Definitions, terms_of
from unpooled.schema.party_table import among, declared
from unpooled.study.base import PARTY, Study
from unpooled.study.dictionary import Entry
from unpooled.study.file import StudyFile, toml_pair
from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow
from unpooled.tables.computed import level_cells
from unpooled.tables.spelling import is_number, level_key, name_key
from unpooled.text import listed

_USUAL_DAYS = 16_436.0, 20_088.0  # 2015 to 2024
_USUAL_WIDTH = 100.0
_FEWEST_WHOLE = 20  # a narrower range holds fractions, unless the study takes its values as codes
_MOST_CODES = 6
_ROWS_A_GROUP = 3


class ColumnDraws:
    """The columns that a table must have for a study, and how each is drawn."""

    def __init__(self, study_file: StudyFile, definitions: Definitions) -> None:
        self._studies, self._definitions = list(study_file.analyses.values()), definitions
        self.entries = {k: own for k, own in study_file.dictionary.items() if not own.definition}
        used = [*study_file.overall.features, *definitions.derivations]
        needed = (name for name in definitions.sources(used) if name_key(name) != PARTY)
        found = {name: self._implied(name) for name in needed if not among(self.entries, name)}
        if lacking := [name for name, entry in found.items() if entry is None]:
            number = toml_pair(lacking[0], {"kind": "number", "range": [0, 100]})
            category = toml_pair(lacking[0], {"kind": "category", "levels": ["no", "yes"]})
            raise InputError(
                f"A rehearsal makes its rows up from [columns], which lacks {listed(lacking)}. Add "
                f"a line for each, as in {number} or {category}."
            )
        self.entries |= {name: entry for name, entry in found.items() if entry}
        if not self.entries:
            raise InputError(
                "A rehearsal makes its rows up from [columns], and the study file declares none. "
                "`unpooled init` drafts them from a table."
            )

    def cells(self, rows: int, random: np.random.Generator) -> Arrow:
        """Draw a table in which each column is independent of the others."""
        columns = {}
        for name, entry in self.entries.items():
            if entry.levels:
                places = random.integers(len(entry.levels), size=rows)
                columns[name] = level_cells(entry.codes or entry.levels, places)
            else:
                columns[name] = self._numbers(name, entry, rows, random)
        return pa.table(columns)

    def with_identifiers(self, cells: Arrow, party: str) -> dict[str, Arrow]:
        """Return a party's columns. An identifier repeats only if it groups the rows."""
        columns = dict(zip(cells.column_names, cells.columns, strict=True))
        for name in (name for name, entry in self.entries.items() if entry.kind == "identifier"):
            groups = any(among(study.grouping, name) for study in self._studies)
            numbers = np.arange(len(cells)) // (_ROWS_A_GROUP if groups else 1)
            columns[name] = arrow.from_strings(f"{party}/{number}" for number in numbers)
        return columns

    def _implied(self, name: str) -> Entry | None:
        """Make an entry from what the analyses themselves declare of a column, if anything."""
        levels = [own for study in self._studies for own in declared(study.levels, name) or ()]
        if levels:
            return Entry("category", levels=tuple({level_key(k): k for k in levels}.values()))
        spans = (declared(study.bounds, name) for study in self._studies)
        return next((Entry("number", span) for span in spans if span), None)

    def _numbers(self, name: str, entry: Entry, rows: int, random: np.random.Generator) -> Arrow:
        (low, high), is_counted = self._span(name, entry), self._is_counted(name)
        first, last = math.ceil(low), math.floor(high)
        if any(among(study.categorical, name) for study in self._studies):
            last = min(last, first + _MOST_CODES - 1)
        shares = random.beta(2, 2, rows)
        is_whole = first < last and (is_counted or last - first >= _FEWEST_WHOLE)
        if entry.kind == "date" or is_whole:
            values = np.floor(first + shares * (last - first + 1)).clip(first, last)
        else:
            values = low + shares * (high - low)
        if entry.kind == "date":
            return arrow.from_numpy(values.astype(np.int32)).cast(pa.date32())
        return arrow.from_numpy(values)

    def _span(self, name: str, entry: Entry) -> tuple[float, float]:
        """Return the declared range. An open end lies beyond the values that the study names."""
        if entry.kind == "date":
            return entry.range or _USUAL_DAYS
        low, high = entry.range or (-math.inf, math.inf)
        marks = [*self._marks(name), *(end for end in (low, high) if math.isfinite(end))]
        if any(_has_classes(study) and among([study.label or ""], name) for study in self._studies):
            marks, reach = [0, 1, *marks], 0.0
        elif len(marks := sorted(set(marks))) > 1:
            reach = (marks[-1] - marks[0]) / 2
        else:
            marks = marks or [0.0]
            reach = abs(marks[0]) or _USUAL_WIDTH
        if math.isinf(low):
            low = max(min(marks) - reach, 0) if min(marks) >= 0 < high else min(marks) - reach
        return low, max(marks) + reach if math.isinf(high) else high

    def _marks(self, name: str) -> Iterator[float]:
        """Yield each value of a column that the study compares with, cuts at or has a knot at."""
        key = name_key(name)

        def is_column(expression: object) -> bool:
            return isinstance(expression, Variable) and name_key(expression.name) == key

        for left, _, right in self._comparisons():
            if is_column(left) and isinstance(right, Constant):
                yield right.value
        for step in (derivation.step for derivation in self._definitions.derivations.values()):
            if isinstance(step, Cut) and is_column(step.operand):
                yield from step.breaks
            elif isinstance(step, Recode) and name_key(step.column) == key:
                yield from _numbers_among(value for value, _ in step.places)
        for study in self._studies:
            for _, term in terms_of(study):
                if isinstance(term, Spline) and is_column(term.operand):
                    yield from term.breaks[1:]
            if among([study.label or ""], name):
                yield from _numbers_among(study.positive)
            if among([study.duration or ""], name):
                yield from study.settings().get("times", ())

    def _is_counted(self, name: str) -> bool:
        """Tell whether the study takes a column as an outcome, as codes, or as equal to a value."""
        names = [*self._definitions.recoded_columns]
        for left, relation, _ in self._comparisons():
            if isinstance(left, Variable) and relation in ("==", "!="):
                names.append(left.name)
        for study in self._studies:
            names += [study.label or "", *study.categorical, *study.grouping]
        return among(names, name)

    def _comparisons(self) -> Iterator[Comparison]:
        for study in self._studies:
            yield from comparisons(parse_condition(study.where)) if study.where else ()
        for derivation in self._definitions.derivations.values():
            yield from derivation.comparisons


def _has_classes(study: Study) -> bool:
    return study.classifies or study.duration is not None


def _numbers_among(values: Iterable[str]) -> list[float]:
    return [float(key) for key in map(level_key, values) if is_number(key)]
