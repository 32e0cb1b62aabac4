"""The two forms that match a table to a study, and the mapping that their answers make.

A form names columns and values by their places, so no cell has to survive the trip as text.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from unpooled.app.record import FileColumn, Survey, Value
from unpooled.app.suggestions import (
    MISSING,
    Suggestion,
    level_as_read,
    suggest_columns,
    suggest_level,
)
from unpooled.app.wanted import Wanted
from unpooled.errors import InputError
from unpooled.study.dictionary import Entry
from unpooled.study.mapping import MappedColumn, SiteMapping
from unpooled.tables.spelling import alike, level_key, name_key, names_in
from unpooled.text import listed, quoted

Answers = Mapping[str, str]
_MOST_TO_RENAME = 20  # values of a column; one with more is likely to hold names or free text


def column_suggestions(wanted: Wanted, survey: Survey) -> dict[str, Suggestion]:
    """With split columns most of those wanted are another site's, so values prove nothing."""
    return suggest_columns(wanted.columns, survey.columns, by_values=not wanted.are_split)


def column_answers(wanted: Wanted, survey: Survey, sources: Mapping[str, str]) -> dict[str, str]:
    """Fill in the first form from the file's column for each of the study's."""
    places = {name_key(column.name): str(place) for place, column in enumerate(survey.columns)}
    renamed = {name_key(own): name for name, own in sources.items() if name not in wanted.columns}
    answers = {
        f"column-{place}": places.get(name_key(sources.get(name, "")), "")
        for place, name in enumerate(wanted.columns)
    }
    return answers | {f"name-{place}": renamed.get(key, "") for key, place in places.items()}


def sources_from(answers: Answers, wanted: Wanted, survey: Survey) -> dict[str, str]:
    """Read the first form, and return the file's column for each of the study's."""
    names = {str(place): column.name for place, column in enumerate(survey.columns)}
    chosen = {name: answers.get(f"column-{place}", "") for place, name in enumerate(wanted.columns)}
    sources = {name: names[place] for name, place in chosen.items() if place in names}
    if twice := alike(list(sources), list(sources.values())):
        raise InputError(
            f"You chose {quoted(sources[twice[0]])} for {listed(twice)}. Choose another column "
            "for one of them, or if that is right, add a copy of the column to your file."
        )
    unmatched = [name for name in wanted.columns if name not in sources]
    if wanted.id in unmatched:
        raise InputError(
            f"Choose your column for {quoted(wanted.id)}. Every site needs it, since the rows "
            "are matched by it."
        )
    if unmatched and not wanted.are_split:
        raise InputError(
            f"Choose your column for {listed(unmatched)}. If you have none, add an empty column "
            "to your file and choose the file again in the step Table."
        )
    rest = {place: name for place, name in names.items() if name not in sources.values()}
    if kept := [name for name in rest.values() if name_key(name) in map(name_key, unmatched)]:
        raise InputError(
            f"The study would use your column {quoted(kept[0])}, because of its name. Choose it "
            "here, or take it out of your file and choose the file again in the step Table."
        )
    if not wanted.takes_the_rest:
        return sources
    others = [(answers.get(f"name-{place}", "").strip() or own, own) for place, own in rest.items()]
    every = [*sources, *(name for name, _ in others)]
    if same := alike(every, map(name_key, every)):
        raise InputError(f"Two columns would be called {quoted(same[0])}. Give one another name.")
    return sources | dict(others)


@dataclass(frozen=True)
class Pair:
    """One of the study's columns with the site's own, as a part of the second form."""

    field: str
    name: str
    entry: Entry | None
    column: FileColumn

    @property
    def levels(self) -> tuple[str, ...]:
        return self.entry.levels if self.entry else ()

    @property
    def has_codes(self) -> bool:
        """Whether each value is asked about. Without declared levels, it can be renamed."""
        count = len(self.column.values or ())
        is_text = self.entry is None and self.column.kind in ("text", "yesno")
        return count > 0 and (bool(self.levels) or (is_text and count <= _MOST_TO_RENAME))

    @property
    def has_unit(self) -> bool:
        return self.entry.kind == "number" if self.entry else self.column.kind == "number"

    def values(self) -> Iterator[tuple[str, Value]]:
        for place, value in enumerate(self.column.values or ()):
            yield f"{self.field}-{place}", value

    def suggestion(self, value: Value) -> Suggestion | None:
        if self.entry is None:
            return Suggestion(value.text, "")
        return suggest_level(value, self.entry, self.column.values or ())

    def answers(self, saved: MappedColumn | None) -> dict[str, str]:
        """Fill in this part from a saved mapping, and where that is silent, from suggestions."""
        if saved is None or name_key(saved.source) != name_key(self.column.name):
            saved = MappedColumn(self.column.name)
        answers = {
            f"{self.field}-times": "" if saved.times == 1 else f"{saved.times:.15g}",
            f"{self.field}-plus": f"{saved.plus:.15g}" if saved.plus else "",
            f"{self.field}-missing": ", ".join(saved.missing or ()),
            f"{self.field}-real": "yes" if saved.missing == () else "",
        }
        meanings = {level_key(code): level for code, level in saved.levels.items()}
        meanings |= dict.fromkeys(map(level_key, saved.missing or ()), MISSING)
        for field, value in self.values() if self.has_codes else ():
            level = meanings.get(level_key(value.text), meanings.get(value.code))
            if level is None and (suggestion := self.suggestion(value)):
                level = suggestion.choice
            answers[field] = (level or "") if self.entry is None else self._option(level)
        return answers

    def _option(self, level: str | None) -> str:
        options = {own: str(place) for place, own in enumerate(self.levels)} | {MISSING: "missing"}
        return "" if level is None else options.get(level, "")

    def mapped(self, answers: Answers) -> MappedColumn:
        """Read this part. What the study would do by itself is left unsaid."""
        source = self.column.name
        if self.has_codes:
            meanings = {value: self._meaning(answers, own, value) for own, value in self.values()}
            if all(level == self._as_read(value) for value, level in meanings.items()):
                return MappedColumn(source)
            levels = {value.text: level for value, level in meanings.items() if level != MISSING}
            missing = tuple(value.text for value, level in meanings.items() if level == MISSING)
            return MappedColumn(source, levels, missing=missing or None)
        if not self.has_unit:
            return MappedColumn(source)
        times, plus = self._number(answers, "times", 1), self._number(answers, "plus", 0)
        if not times:
            raise InputError(f"Multiplying {quoted(source)} by 0 would erase it. Give the factor.")
        codes = tuple(filter(None, names_in(answers.get(f"{self.field}-missing", ""))))
        are_real = bool(answers.get(f"{self.field}-real"))
        return MappedColumn(source, {}, times, plus, codes or (() if are_real else None))

    def _as_read(self, value: Value) -> str | None:
        return value.text if self.entry is None else level_as_read(value, self.entry)

    def _meaning(self, answers: Answers, field: str, value: Value) -> str:
        if self.entry is None:
            return answers.get(field, value.text).strip()
        for level in (*self.levels, MISSING):
            if answers.get(field) == self._option(level):
                return level
        raise InputError(f"Say what {quoted(value.text)} means in {quoted(self.column.name)}.")

    def _number(self, answers: Answers, key: str, usual: float) -> float:
        text = answers.get(f"{self.field}-{key}", "").strip()
        try:
            number = float(text) if text else usual
        except ValueError:
            number = math.nan
        if not abs(number) < 1e30:
            raise InputError(
                f"For {quoted(self.column.name)}, {quoted(text)} is not a number. Write it with a "
                "decimal point, as in 30.4375."
            )
        return number


def pairs_of(wanted: Wanted, survey: Survey, sources: Mapping[str, str]) -> list[Pair]:
    columns = {name_key(column.name): column for column in survey.columns}
    return [
        Pair(f"of-{place}", name, wanted.columns.get(name), columns[name_key(source)])
        for place, (name, source) in enumerate(sources.items())
        if name_key(source) in columns
    ]


def mapping_from(answers: Answers, pairs: list[Pair], saved: SiteMapping) -> SiteMapping:
    """Read the second form. A column that needs no change gets no line.

    One that the form does not ask about keeps what the `saved` mapping says of it.
    """
    columns = {}
    for pair in pairs:
        rule, earlier = pair.mapped(answers), saved.columns.get(pair.name)
        if earlier and earlier.source == rule.source and not (pair.has_codes or pair.has_unit):
            rule = earlier
        if name_key(rule.source) != name_key(pair.name) or rule != MappedColumn(rule.source):
            columns[pair.name] = rule
    return SiteMapping(columns)
