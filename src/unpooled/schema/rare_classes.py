"""Classes under the disclosure check, where a party names only those that it holds k times."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from unpooled.errors import InputError
from unpooled.schema.encode import Warn
from unpooled.schema.labels import class_codes, name_classes
from unpooled.schema.levels import NamedLevels
from unpooled.schema.naming import guards_names, label_to_name
from unpooled.schema.party_table import PartyTable, declared
from unpooled.schema.types import Label
from unpooled.study.base import Study
from unpooled.system.shell import shell_word
from unpooled.tables.column import Column
from unpooled.tables.spelling import label_key, names_as_text, yes_no
from unpooled.text import counted, listed

_PAIRS = (("0", "1"), ("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"), ("nein", "ja"))
_OPPOSITES = {"-1": "1", **dict(_PAIRS), **{yes: no for no, yes in _PAIRS}}


def hides_classes(study: Study) -> bool:
    """Whether the label may have values that nobody names."""
    return study.classifies and guards_names(study) and not declared(study.levels, study.label)


def implied_classes(told: Iterable[NamedLevels], event: str | None) -> NamedLevels:
    """Return what an outcome of two values must also have, if the parties name fewer than two.

    That is the event which their files declare, or else the opposite of a yes or a no. It follows
    from what all know, so it does not tell whether anyone holds it.
    """
    named = {key: text for one in told for key, text in zip(one.keys, one.spellings, strict=True)}
    if not named:
        return NamedLevels.of(_PAIRS[0], label_key)
    if len({key if yes_no(key) is None else yes_no(key) for key in named}) > 1:
        return NamedLevels()
    key, spelling = next(iter(named.items()))
    if event and label_key(event) != key and not (yes_no(key) and yes_no(label_key(event))):
        return NamedLevels.of([event], label_key)
    if key not in _OPPOSITES and yes_no(key) is None:
        return NamedLevels()
    other = _OPPOSITES.get(key, "no" if yes_no(key) else "yes")
    other = other.upper() if spelling.isupper() else other.title() if spelling.istitle() else other
    return NamedLevels.of([other], label_key)


def name_two_sides(column: Column, study: Study) -> NamedLevels:
    """Name the common classes of a label that has one value besides those of --positive.

    Of a label with more, no value is named. Under `min_count` stray rows do not count as more, so
    that nobody can ask whether one person holds a value.
    """
    tally, rest = column.tally(), Counter[str]()
    for key, count in zip(map(label_key, tally.keys), tally.counts.tolist(), strict=True):
        rest[key] += 0 if _is_positive(key, study) else count
    if rest.total() - max(rest.values(), default=0) >= study.min_count:
        return NamedLevels(has_more=True)
    return name_classes(column, study.min_count)


def two_sides(told: Mapping[str, NamedLevels], study: Study) -> dict[str, NamedLevels]:
    """Return what the classes are called by, from each party's `name_two_sides`."""
    sides = {_is_positive(key, study) for named in told.values() for key in named.keys}
    if False not in sides or any(named.has_more for named in told.values()):
        return dict.fromkeys(told, NamedLevels())
    return {**told, "": NamedLevels.of(() if True in sides else study.positive, label_key)}


def _is_positive(key: str, study: Study) -> bool:
    positive = set(map(label_key, study.positive))
    return key in positive or (yes_no(key) is not None and yes_no(key) in map(yes_no, positive))


def with_named_classes(table: PartyTable, label: Label, study: Study, warn: Warn) -> PartyTable:
    """Leave out the rows of a class that no party has named, or refuse if that would not do.

    A regression must keep all its rows, and beside two classes a third is more likely a mistake.
    """
    column = label_to_name(table, study)
    if column is None or table.label is None or label.positive or not hides_classes(study):
        return table
    if study.needs_event or study.vertical or len(label.classes) == 2:
        if (unnamed := (class_codes(column, label) < 0) & ~column.missing()).any():
            raise InputError(
                f"{column.where(int(unnamed.argmax()))}: {_why(study)}. Correct it, name the event "
                f"with --positive, or {_declare(column, label)}"
            )
    elif (unnamed := class_codes(table.label, label) < 0).any():
        count = int(unnamed.sum())
        warn(
            f"{table.label.where(int(unnamed.argmax()))}: {_why(study)}. Such rows are left out, "
            f"{count:,} here. To keep them, {_declare(table.label, label)}"
        )
        left_out = replace(table.left_out, label=table.left_out.label + count)
        return dataclasses.replace(table.keep(~unnamed), left_out=left_out)
    return table


def refuse_two_answers(column: Column, study: Study) -> None:
    """Refuse a label in which --positive would take one value for another, as Y for T.

    The other values are not named, so every word for the same answer has to count as the event.
    """
    positive, keys = set(map(label_key, study.positive)), set(map(label_key, column.tally().keys))
    answers = set(map(yes_no, positive))
    alike = {key for key in keys if yes_no(key) in answers}
    if None not in answers and len(alike) > len(answers) and None in map(yes_no, keys):
        raise InputError(
            f"{column.title} holds {listed(sorted(alike))}, which --positive takes for one answer. "
            "If they differ, declare the label's values with --levels; if not, spell them one way."
        )


def _why(study: Study) -> str:
    return f"no party holds this class in {counted(study.min_count, 'row')}, so it has no name"


def _declare(column: Column, label: Label) -> str:
    spellings = column.tally().spellings
    if len(spellings) > 20:
        return "declare the classes with --levels."
    codes = class_codes(column, label)
    unnamed = column.take((codes < 0).nonzero()[0]).tally().spellings
    every = names_as_text([*label.classes, *unnamed])
    return f"declare all classes, as in --levels {shell_word(f'{column.name}={every}')}."
