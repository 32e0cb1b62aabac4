"""What a result calls its columns and its rows: their own names, or the words of a paper."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category, Schema
from unpooled.study.base import PARTY, Study
from unpooled.study.dictionary import Entry
from unpooled.tables.spelling import name_key
from unpooled.text import counted, listed


@dataclass(frozen=True)
class Naming:
    """Without entries, every name stays as the tables and the formula have it."""

    entries: Mapping[str, Entry] = field(default_factory=dict)
    counts_people: bool = False

    @classmethod
    def for_paper(cls, study: Study, schema: Schema, counts_people: bool) -> Self:
        """Use the labels and units of the study's dictionary, if it has any."""
        if not any(entry.label or entry.unit for entry in study.dictionary.values()):
            return cls({}, counts_people)
        entries = {PARTY: Entry("category", label="Party"), **study.dictionary}
        declared = {name_key(name): entry for name, entry in entries.items()}
        for column in schema.columns:  # whose spelling and levels are those of the estimates
            entry = declared.get(name_key(column.name), Entry("number"))
            levels = column.levels if isinstance(column, Category) else ()
            entries[column.name] = Entry(
                entry.kind, levels=(*entry.levels, *levels), label=entry.label, unit=entry.unit
            )
        return cls(entries, counts_people)

    @property
    def row(self) -> str:
        return "person" if self.counts_people else "row"

    @property
    def rows(self) -> str:
        return "people" if self.counts_people else "rows"

    def count(self, rows: int) -> str:
        """Write a number of rows or of people."""
        return counted(rows, self.row, self.rows)

    def label(self, column: str) -> str:
        return self._entry(column).label or column

    def unit(self, column: str) -> str:
        return self._entry(column).unit

    def column(self, column: str) -> str:
        """Return a column's label, with its unit."""
        unit = self.unit(column)
        return self.label(column) + (f" ({unit})" if unit else "")

    def level(self, column: str, level: str) -> str:
        return f"{self.label(column)}: {level}" if self.entries else f"{column}={level}"

    def term(self, text: str, units: bool = True) -> str:
        """Put labels in place of the columns in a term, a formula or a condition.

        >>> naming = Naming({"age": Entry("number", label="Age", unit="years"),
        ...                  "arm": Entry("category", levels=("age",), label="Arm")})
        >>> naming.term("arm=age"), naming.term("C(arm) + log(age)", units=False)
        ('Arm: age', 'Arm + log(Age)')
        >>> naming.term("age > 5 and arm == 'age'")
        "Age (years) > 5 and Arm == 'age'"
        """
        if not self.entries:
            return text

        def in_words(found: re.Match[str]) -> str:
            if (piece := found[0]) in self._levels:
                return self._levels[piece]
            if piece in self._columns:
                return (self.column if units else self.label)(self._columns[piece])
            return " \N{MULTIPLICATION SIGN} " if piece == ":" else piece

        return self._pieces.sub(in_words, text)

    def listed(self, terms: Iterable[str]) -> str:
        """List some terms or columns within a sentence."""
        return listed(self.term(term, units=False) for term in terms)

    def equality(self, text: str) -> str:
        """Put a label in a text such as "arm = treated", and leave the value as it is."""
        for name in sorted(self.entries, key=len, reverse=True):
            if text.startswith(f"{name} = "):
                return self.label(name) + text.removeprefix(name)
        return text

    def _entry(self, column: str) -> Entry:
        return self._by_key.get(name_key(column), Entry("number"))

    @cached_property
    def _by_key(self) -> dict[str, Entry]:
        return {name_key(name): entry for name, entry in self.entries.items()}

    @cached_property
    def _levels(self) -> dict[str, str]:
        return {
            f"{name}={level}": self.level(name, level)
            for name, entry in self.entries.items()
            for level in (*entry.levels, MISSING_LEVEL, OTHER_LEVEL)
        }

    @cached_property
    def _columns(self) -> dict[str, str]:
        """Map each way in which a formula can write a column to that column."""
        forms = ("{}", "`{}`", "C({})", "C(`{}`)")
        return {form.format(name): name for name in self.entries for form in forms}

    @cached_property
    def _pieces(self) -> re.Pattern[str]:
        """Match the longest whole name or level, a quoted value, or an interaction's colon."""
        known = sorted([*self._levels, *self._columns], key=len, reverse=True)
        names = "|".join(map(re.escape, known))
        return re.compile(rf"""(?<![\w.])(?:{names})(?![\w.(])|'[^']*'|"[^"]*"|:""")
