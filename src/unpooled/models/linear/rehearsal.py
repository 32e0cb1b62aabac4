"""What the guard or the engine would make of one party's table, found before anything is sent."""

import numpy as np
from msgspec.structs import replace

from unpooled.errors import PrivacyError
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.other_levels import dp_advice, mpc_advice
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.privacy.guard.advice import guard_error
from unpooled.privacy.guard.exposure import Exposure, exposure
from unpooled.privacy.guard.gate import Guard
from unpooled.privacy.guard.screening import screen
from unpooled.schema.encode import Warn, unscaled
from unpooled.schema.expansion import expanded
from unpooled.schema.labels import class_codes
from unpooled.schema.levels import NamedLevels, join_levels, name_levels
from unpooled.schema.matching import column_list_of, joint_block
from unpooled.schema.party_table import PartyTable, declared, kind_of
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Feature, Label, Number, Schema
from unpooled.stats.own_columns import check_range
from unpooled.study.base import Study
from unpooled.tables.spelling import label_key


def rehearse_guard(
    family: LinearModel, party_table: PartyTable, study: LinearStudy, warn: Warn
) -> Exposure:
    table, schema = party_table.table, _local_schema(party_table, study, warn)
    labels = np.zeros(table.n_rows)
    if study.classifies and party_table.label is not None:
        labels = class_codes(party_table.label, schema.label).astype(np.float64)
    local = UnscaledRows(table, unscaled(table, schema, warn), labels)
    mpc = mpc_advice(family, study, schema, table.n_rows, table)
    dp = dp_advice(family, study, schema)
    try:
        local = screen(Guard(table.source, "The table"), local, schema, study, warn)
    except PrivacyError as error:
        raise guard_error(str(error), mpc, dp) from None
    return exposure(local.features, schema)._replace(advice=mpc or dp)


def rehearse_engine(family: LinearModel, party_table: PartyTable, study: LinearStudy) -> None:
    table, schema = party_table.table, _local_schema(party_table, study, _quiet)
    rows = table.n_rows - round((study.holdout or 0) * table.n_rows)
    family.check_size(study, schema, rows)
    features = unscaled(table, schema, _quiet)
    cells = features if isinstance(features, np.ndarray) else abs(features).max(axis=0).toarray()
    check_range(cells.reshape(-1, schema.width), schema.encoded_names(), table.source)
    if study.regresses and (column := party_table.label) is not None:
        label = replace(schema.label, bounds=declared(study.bounds, column.name))
        labels = labels_of(party_table, label, study, _quiet)
        check_range(labels[:, np.newaxis], [column.name], table.source)


def _local_schema(party_table: PartyTable, study: Study, warn: Warn) -> Schema:
    """Build a schema from this party's levels and classes alone. Other parties may add more."""

    def feature(name: str) -> Feature:
        column = party_table.column(name)
        if (kind := kind_of(column, study)) not in ("text", "yesno"):
            return Number(name=name, date=kind == "date", bounds=declared(study.bounds, name))
        given = declared(study.levels, name)
        named = NamedLevels.of(given) if given else name_levels(column, study.min_count)
        return join_levels(name, {"": named}, warn)

    features = tuple(map(feature, party_table.names)) or (
        joint_block({"": column_list_of(party_table, study)}),
    )
    schema = expanded(Schema(features=features, label=Label()), replace(study, reference={}))
    if not study.classifies or party_table.label is None:
        return schema
    keys = tuple(dict.fromkeys(map(label_key, party_table.label.tally().keys)))
    positive = tuple(map(label_key, study.positive))
    label = Label(keys=keys, classes=keys[:2] if positive else keys, positive=positive)
    return replace(schema, label=label)


def _quiet(text: str) -> None:
    pass
