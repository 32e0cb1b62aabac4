"""What a data dictionary settles for an analysis, so that the parties need not agree on it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from unpooled.errors import InputError
from unpooled.schema.definitions import Definitions
from unpooled.schema.events import event_key, is_no_and_yes, numeric_label, outcome_is_a_term
from unpooled.schema.expansion import expanded
from unpooled.schema.filtering import levels_tested, unknown_levels
from unpooled.schema.labels import join_classes
from unpooled.schema.levels import NamedLevels, join_levels, matcher
from unpooled.schema.matching import ColumnList
from unpooled.schema.party_table import among, declared, is_coded
from unpooled.schema.types import Category, Feature, Number, Schema
from unpooled.study.base import PARTY, Study
from unpooled.study.dictionary import Entry
from unpooled.study.file import toml_pair
from unpooled.tables.column_format import Kind
from unpooled.tables.spelling import alike, label_key, level_key, name_key
from unpooled.text import listed, quoted

Dictionary: TypeAlias = Mapping[str, Entry]

_KINDS: dict[str, Kind] = {"number": "number", "date": "date"}


def check_dictionary(dictionary: Dictionary) -> None:
    """Refuse names and levels that no table could tell apart, and faulty derived columns."""
    if same := alike(dictionary, map(name_key, dictionary)):
        raise InputError(f"[columns] has {listed(same)}, which name one column. Keep one.")
    for name, fault in Definitions(dictionary).faults():
        raise InputError(f"[derived], {quoted(name)}: {fault}")
    for name, entry in dictionary.items():
        if not name_key(name):
            raise InputError("[columns] has a column with an empty name. Leave it out.")
        match = matcher(category_of(name, entry.levels).yes_no)
        values = [*entry.levels, *dict.fromkeys(entry.missing)] if entry.levels else []
        if same := alike(values, (match(level_key(value)) for value in values)):
            raise InputError(f"[columns], {quoted(name)}: {listed(same)} mean the same. Keep one.")


def category_of(name: str, levels: Iterable[str]) -> Category:
    return join_levels(name, {"": NamedLevels.of(levels)}, lambda text: None)


def declared_options(study: Study, dictionary: Dictionary, ranges: bool) -> dict[str, Any]:
    """The options that the dictionary stands for. With `ranges`, those become the bounds."""
    definitions = Definitions.of(study, dictionary)
    options: dict[str, Any] = {}
    if not (study.features or study.formula):
        hidden = [name for name, entry in sorted(dictionary.items()) if entry.kind == "identifier"]
        hidden += _revealing(study, definitions)
        study = replace(study, drop=(*study.drop, *(k for k in hidden if not among(study.drop, k))))
        options["drop"] = study.drop or None
    for conflict in definitions.conflicts(study):
        raise InputError(conflict)
    levels, bounds = dict(study.levels), dict(study.bounds)
    spans = definitions.ranges() if ranges else {}
    for name, entry in sorted(dictionary.items()):
        if not (among(study.used_columns, name) or _takes_the_rest(study, name, entry)):
            continue
        if among(study.levels, name):
            raise InputError(f"[columns] declares {quoted(name)}, so leave it out of levels.")
        if entry.levels:
            levels[name] = entry.levels
        span = entry.range or spans.get(name)
        limited = span is not None and all(map(math.isfinite, span))
        if ranges and span and limited and not among((*bounds, *study.categorical), name):
            bounds[name] = span
    options |= {"levels": levels or None, "bounds": bounds or None}
    if (label := declared(dictionary, study.label)) and label.levels and study.fits("positive"):
        options["positive"] = _positive(study, label) or None
    return options


def undeclared(
    study: Study, dictionary: Dictionary, features: Sequence[str], named_party: bool
) -> list[str]:
    """The columns of a study on whose kind, levels or classes the parties must still agree."""
    tested, definitions = [level.column for level in levels_tested(study)], Definitions.of(study)
    valued = [*features, *filter(None, [study.label]), *tested]

    def is_settled(name: str) -> bool:
        if among(study.levels, name) or (named_party and name_key(name) == PARTY):
            return True
        if (entry := declared(dictionary, name)) is None:
            return definitions.find(name) is not None
        if not among(valued, name):
            return True
        is_class = study.classifies and among([study.label or ""], name)
        return entry.kind != "identifier" and not (is_class or is_coded(study, name))

    names = {name_key(name): name for name in (*features, *study.used_columns, *tested)}
    return [name for name in names.values() if not is_settled(name)]


def in_its_terms(header: ColumnList, study: Study, dictionary: Dictionary) -> ColumnList:
    """With the dictionary's spellings and kinds, which are the same at every party."""
    spellings = {name_key(name): name for name in (*study.levels, *dictionary)}
    kinds: dict[str, Kind] = {}
    for name, kind in zip(header.names, header.kinds, strict=True):
        if (entry := declared(dictionary, name)) and not is_coded(study, name):
            kind = _KINDS.get(entry.kind, kind)
        kinds[spellings.get(name_key(name), name)] = kind
    if not (study.features or undeclared(study, dictionary, header.names, header.named_party)):
        kinds = dict(sorted(kinds.items()))  # no party can know the order in another's file
    label = header.label and spellings.get(name_key(header.label), header.label)
    event = "" if among(study.levels, label or "") else header.event
    return replace(
        header, label=label, names=tuple(kinds), kinds=tuple(kinds.values()), event=event
    )


def declared_schema(header: ColumnList, study: Study, dictionary: Dictionary) -> Schema:
    """What the parties would agree on, for a header `in_its_terms` with nothing `undeclared`."""
    for fault in unknown_levels(study):
        raise InputError(fault)

    def feature(name: str, kind: Kind) -> Feature:
        if not (levels := declared(study.levels, name)):
            return Number(name=name, date=kind == "date", bounds=declared(study.bounds, name))
        is_party = header.named_party and name_key(name) == PARTY
        return replace(
            join_levels(name, {"": NamedLevels.declared(levels, study)}, lambda text: None),
            missing=study.missing != "drop" and not is_party,
            other=not (is_party or among(dictionary, name)),
        )

    outcomes = declared(study.levels, header.label) or ()
    if study.classifies:
        classes = NamedLevels.of(outcomes, label_key)
        label = join_classes(header.label, {"": classes}, study, lambda text: None)
    else:
        yes = [value for value in outcomes if event_key(value) == "yes"]
        event, bounds = (
            yes[0] if is_no_and_yes(outcomes) else None,
            declared(study.bounds, header.label),
        )
        label = numeric_label(header.label or study.label, bounds, event, study)
    features = tuple(map(feature, header.names, header.kinds))
    return expanded(Schema(features=features, label=label), study)


def _revealing(study: Study, definitions: Definitions) -> list[str]:
    """List the columns that share a source with the outcome, and so would give it away."""
    outcomes = [name for name in (study.label, study.duration) if name]
    sources = definitions.sources(outcomes)
    related = [
        name
        for name in definitions.derivations
        if any(among(sources, source) for source in definitions.sources([name]))
    ]
    return [name for name in (*sources, *related) if not among(outcomes, name)]


def _takes_the_rest(study: Study, name: str, entry: Entry) -> bool:
    return not (study.features or among(study.drop, name) or entry.kind == "identifier")


def _positive(study: Study, label: Entry) -> tuple[str, ...]:
    """Return the event's values. In a version 1 file the second of two levels needs no naming."""
    match = matcher(category_of("", label.levels).yes_no)
    keys = [match(label_key(level)) for level in label.levels]
    if unknown := [value for value in study.positive if match(label_key(value)) not in keys]:
        raise InputError(
            f"positive names {listed(unknown)}, and the levels of {quoted(study.label or '')} are "
            f"{listed(label.levels)}."
        )
    if study.positive or is_no_and_yes(label.levels):
        return study.positive
    if study.by_alphabet:
        return label.levels[1:] if len(keys) == 2 else ()
    is_multinomial = study.classifies and not study.intervals
    needs_one = len(keys) == 2 or (study.needs_event and not is_multinomial)
    if needs_one and study.supervised and not outcome_is_a_term(study):
        choices = [toml_pair("positive", level) for level in label.levels[:2]]
        raise InputError(
            f"The levels of {quoted(study.label or '')} are {listed(label.levels)}, and nothing "
            f"says which is the event. Name it in this analysis, as in {' or '.join(choices)}."
        )
    return ()
