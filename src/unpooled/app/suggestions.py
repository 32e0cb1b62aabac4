"""Suggestions for matching a site's columns and codes to a study's. A person confirms each.

A wrong suggestion that looks right does more harm than none, so a tie suggests nothing.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from unpooled.app.record import FileColumn, Value
from unpooled.schema.definitions import level_matcher
from unpooled.study.dictionary import Entry
from unpooled.tables.spelling import is_number, level_key, name_key, yes_no

MISSING = ""  # in the place of a level
_ALIKE = 0.8


class Suggestion(NamedTuple):
    choice: str
    reason: str
    is_guess: bool = False


def suggest_columns(
    wanted: Mapping[str, Entry | None], columns: Sequence[FileColumn], by_values: bool
) -> dict[str, Suggestion]:
    """Suggest a column of the file for as many of the wanted ones as the evidence allows."""
    rules: list[tuple[Callable[[str, Entry | None, FileColumn], bool], str, bool]] = [
        (_has_the_name, "It has the same name.", False),
        (_has_the_label, "Its name is the study's label.", False),
        (_has_a_like_name, "A guess: the names are alike.", True),
    ]
    if by_values:
        rules += [
            (_has_the_levels, "A guess: its values fit these categories.", True),
            (_hints_at_a_level, "A guess: one of its values fits these categories.", True),
            (_could_hold, "A guess: no other column fits.", True),
        ]
    found: dict[str, Suggestion] = {}
    for fits, reason, is_guess in rules:
        while True:
            taken = {own.choice for own in found.values()}
            free = [column for column in columns if column.name not in taken]
            fitting = {
                name: [column.name for column in free if fits(name, entry, column)]
                for name, entry in wanted.items()
                if name not in found
            }
            sole = {name: own[0] for name, own in fitting.items() if len(own) == 1}
            claims = Counter(sole.values())
            if not (new := {name: own for name, own in sole.items() if claims[own] == 1}):
                break
            found |= {name: Suggestion(own, reason, is_guess) for name, own in new.items()}
    return found


def _has_the_name(name: str, entry: Entry | None, column: FileColumn) -> bool:
    return name_key(name) == name_key(column.name)


def _has_the_label(name: str, entry: Entry | None, column: FileColumn) -> bool:
    return bool(entry and entry.label) and _words(entry.label if entry else "") == _words(
        column.name
    )


def _has_a_like_name(name: str, entry: Entry | None, column: FileColumn) -> bool:
    theirs, ours = _words(name), _words(column.name)
    matcher = SequenceMatcher(None, "".join(theirs), "".join(ours))
    is_close = matcher.quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE
    return bool(theirs) and (is_close or set(theirs) <= set(ours))


def _has_the_levels(name: str, entry: Entry | None, column: FileColumn) -> bool:
    if not (entry and entry.levels and column.values):
        return False
    return all(level_as_read(value, entry) is not None for value in column.values)


def _hints_at_a_level(name: str, entry: Entry | None, column: FileColumn) -> bool:
    if not (entry and entry.levels and column.values and column.kind == "text"):
        return False
    hinted = (suggest_level(value, entry, column.values) for value in column.values)
    return _could_hold(name, entry, column) and any(own and own.choice for own in hinted)


def _could_hold(name: str, entry: Entry | None, column: FileColumn) -> bool:
    if entry is None or entry.kind == "identifier":
        return False
    if entry.kind == "category":
        return 1 < len(column.values or ()) <= len(entry.levels)
    low, high = entry.range or (-float("inf"), float("inf"))
    is_within = column.usual is not None and low <= column.usual[0] and column.usual[1] <= high
    return column.kind == entry.kind and is_within


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def level_as_read(value: Value, entry: Entry) -> str | None:
    """Return the level, or MISSING, for which the study takes a value that no mapping lists."""
    key, match = level_key(value.text), level_matcher(entry.levels)
    if {key, value.code} & set(map(level_key, entry.missing)):
        return MISSING
    known = {level_key(level): level for level in entry.levels}
    if entry.codes and not value.code:
        known |= zip(map(level_key, entry.codes), entry.levels, strict=True)
    if key in known or is_number(key):
        return known.get(key)
    return next((level for level in entry.levels if match(level) == match(key)), None)


def suggest_level(value: Value, entry: Entry, values: Sequence[Value]) -> Suggestion | None:
    """Suggest what one of a column's `values` means in the study."""
    if (level := level_as_read(value, entry)) is not None:
        return Suggestion(level, "")
    key, keys = level_key(value.text), {level_key(own.text) for own in values}
    answers = {yes_no(level_key(level)): level for level in entry.levels}
    if keys <= {"0", "1"} and answers.keys() == {False, True}:
        return Suggestion(answers[key == "1"], "A guess: 1 often means yes.", True)
    begun = [level for level in entry.levels if level_key(level).startswith(key)]
    if len(begun) == 1 and not is_number(key):
        return Suggestion(begun[0], "A guess from its first letters.", True)
    return None
