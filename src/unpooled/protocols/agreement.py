"""Agreement on the columns, their levels and the classes. How to encode them is up to each family.

Who sends what: every party tells every other its column names and what kind of values each holds,
which value its file makes the event, and the common labels of any column that is read by its codes.
If those match, it names its classes, and the category levels that it holds `min_count` times, each
with its rank in the file's order. Under the disclosure check a class needs as many rows, none is
named if `--positive` leaves several, and no name depends on the rows that a filter keeps.

Who learns what: every party learns all that each other one names.

Assumes: parties follow the protocol. Every party derives the schema from the same messages, so all
reach the same one, or stop with the same error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.privacy.releases import ColumnNames, LevelNames
from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party
from unpooled.schema.events import joint_event, numeric_label
from unpooled.schema.expansion import expanded, with_party_levels
from unpooled.schema.filtering import check_tested_levels
from unpooled.schema.labels import join_classes, name_classes
from unpooled.schema.levels import NamedLevels, join_levels, name_levels
from unpooled.schema.matching import (
    ColumnList,
    column_list_of,
    joint_block,
    joint_kinds,
    match_columns,
)
from unpooled.schema.naming import column_to_name, label_to_name
from unpooled.schema.party_table import PartyTable, declared, kind_of
from unpooled.schema.rare_classes import (
    hides_classes,
    implied_classes,
    name_two_sides,
    two_sides,
    with_named_classes,
)
from unpooled.schema.types import Feature, Number, Schema
from unpooled.study.base import Study
from unpooled.tables.column_format import Kind
from unpooled.tables.spelling import label_key

T = TypeVar("T")


class Names(msgspec.Struct, frozen=True):
    classes: NamedLevels
    levels: dict[str, NamedLevels]
    tested: tuple[bool, ...] = ()  # whether it could name each level that --where names


class AgreedTable(NamedTuple):
    """A party's rows, with the columns and levels that all parties have agreed on."""

    schema: Schema
    form: str  # of every party's table, as `ColumnList` has it
    local: PartyTable
    held_out: PartyTable | None = None
    row_length: float | None = None  # under noise, of the longer rows of a sparse table


async def agree(party: Party[Any], party_table: PartyTable) -> AgreedTable:
    headers = await agree_on_columns(party, party_table)
    schema = await _agree_on_names(party, party_table, headers)
    local = with_named_classes(party_table, schema.label, party.study, party.listener.warn)
    return AgreedTable(schema, headers[party.first].form, local)


async def agree_on_columns(party: Party[Any], party_table: PartyTable) -> dict[str, ColumnList]:
    scope, columns_here = party.opening, column_list_of(party_table, party.study)
    local = scope.release("header", ColumnList, lambda: ColumnNames(columns_here))
    assert local is not None
    kinds = zip(local.names, local.kinds, strict=True) if local.kinds else ()
    columns = ", ".join(f"{name} ({kind})" for name, kind in kinds) or ", ".join(local.names)
    unnamed = f"{local.form}, {local.width} wide{', using index 0' if local.uses_zero else ''}"
    columns = columns or (unnamed if local.width else local.form)
    about = f"the columns: {columns}{local.labels_in_words}"
    headers = dict(
        zip(party.names, await scope.exchange("header", ColumnList, local, about), strict=True)
    )
    match_columns(headers, party.study)
    return headers


async def _agree_on_names(
    party: Party[Any], party_table: PartyTable, headers: dict[str, ColumnList]
) -> Schema:
    study, first = party.study, headers[party.first]
    study = with_party_levels(study, party.names) if first.named_party else study
    kinds = joint_kinds(headers, party.listener.warn) if first.form == "table" else {}
    held = party.opening.release(
        "names", Names, lambda: LevelNames(names_held(party, study, party_table, kinds))
    )
    assert held is not None
    told = await party.opening.exchange("names", Names, held, names_in_words(held))
    return joint_schema(party, study, headers, kinds, told)


def names_in_words(held: Names) -> str:
    about = "; ".join(
        f"{name}: {', '.join([*named.spellings, *['(missing)'] * named.missing]) or 'none'}"
        for name, named in [("classes", held.classes), *held.levels.items()]
    )
    tested = "; and which of the levels in --where it holds" if held.tested else ""
    return f"the names of {about}{tested}"


def joint_schema(
    party: Party[Any],
    study: Study,
    headers: dict[str, ColumnList],
    kinds: dict[str, Kind],
    told: list[Names],
) -> Schema:
    """Build the schema from what every party has `told`, in the order of the ring."""
    warn, first, local = party.listener.warn, headers[party.first], told[party.index]
    for name, theirs in zip(party.names, told, strict=True):
        if theirs.levels.keys() != local.levels.keys() or len(theirs.tested) != len(local.tested):
            raise malformed(name)
    check_tested_levels(study, [names.tested for names in told])

    def each(pick: Callable[[Names], T]) -> dict[str, T]:
        return dict(zip(party.names, map(pick, told), strict=True))

    def feature(name: str) -> Feature:
        if name not in local.levels:
            date = kinds[name] == "date"
            return Number(name=name, date=date, bounds=declared(study.bounds, name))
        return join_levels(name, each(lambda names: names.levels[name]), warn)

    event = joint_event(
        first.label, {name: header.event for name, header in headers.items()}, study
    )
    if study.classifies:
        classes = each(lambda names: names.classes)
        if hides_classes(study) and study.positive:
            classes = two_sides(classes, study)
        elif hides_classes(study):
            classes[""] = implied_classes(classes.values(), event)
        label = join_classes(first.label, classes, study, warn, event)
    else:
        bounds = declared(study.bounds, first.label)
        label = numeric_label(first.label or study.label, bounds, event, study)
    features = tuple(map(feature, kinds)) if first.form == "table" else (joint_block(headers),)
    return expanded(Schema(features=features, label=label), study)


def names_held(
    party: Party[Any], study: Study, party_table: PartyTable, kinds: dict[str, Kind]
) -> Names:
    levels = {}
    for name, kind in kinds.items():
        if kind not in ("text", "yesno"):
            continue
        column = party_table.column(name)
        numbers = column.numbers() if kind_of(column, study) == "number" else np.empty(0)
        if len(odd := np.flatnonzero(~np.isin(np.nan_to_num(numbers), (0, 1)))):
            raise InputError(
                f"{column.where(int(odd[0]))}: other parties hold yes and no in this column, "
                "so a number here must be 1 for yes or 0 for no. Recode the column."
            )
        column = column_to_name(party_table, name, study)
        if given := declared(study.levels, name):
            missing = int(column.missing().sum()) >= study.min_count
            named = msgspec.structs.replace(NamedLevels.declared(given, study), missing=missing)
        else:
            named = name_levels(column, study.min_count).as_ordered_by(study)
        is_complete = party_table.unfiltered is not None and study.missing == "drop"
        levels[name] = msgspec.structs.replace(named, missing=False) if is_complete else named
    return Names(_classes_held(party, study, party_table), levels, party_table.holds_tested)


def _classes_held(party: Party[Any], study: Study, party_table: PartyTable) -> NamedLevels:
    if not study.classifies or (label := label_to_name(party_table, study)) is None:
        return NamedLevels()
    if given := declared(study.levels, label.name):
        return NamedLevels.of(given, label_key)
    if hides_classes(study):
        return (
            name_two_sides(label, study) if study.positive else name_classes(label, study.min_count)
        )
    # The guard withholds a row that is alone in its class, and so the name of that class too.
    return name_classes(label, 2 if party.gate.withholds else 1)
