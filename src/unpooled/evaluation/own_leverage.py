"""The leverage of a party's rows in its own table, encoded as a regression would encode it."""

import numpy as np
from msgspec.structs import replace

from unpooled.arrays import Flags, Floats
from unpooled.privacy.disclosure.dominance import DOMINANT_SHARE
from unpooled.privacy.disclosure.leverage import own_leverages
from unpooled.privacy.guard.leverage import hat_leverage, used_columns
from unpooled.schema.encode import unscaled
from unpooled.schema.expansion import expanded
from unpooled.schema.labels import class_codes
from unpooled.schema.levels import join_levels, name_levels
from unpooled.schema.party_table import PartyTable, declared, kind_of
from unpooled.schema.targets import label_numbers, own_label
from unpooled.schema.terms import term_values
from unpooled.schema.types import Category, Feature, Label, Number, Schema
from unpooled.study.base import Study
from unpooled.tables.spelling import label_key
from unpooled.tables.table import Matrix
from unpooled.text import quoted


def outcome_columns(party_table: PartyTable, study: Study) -> dict[str, Floats]:
    """Return the label, the offset and the weights as numbers, by their names in a message."""
    found = {}
    if (label := party_table.label) is not None:
        if study.classifies and not study.positive:
            keys = tuple(dict.fromkeys(map(label_key, label.tally().keys)))
            values = class_codes(label, Label(keys=keys)).astype(np.float64)
        else:
            values = label_numbers(label, own_label(study), study, _quiet)
        found[f"the outcome {quoted(label.name)}"] = values
    if offset := study.parsed_offset:
        found["--offset"] = term_values(party_table.table, offset, "--offset")
    if (weights := party_table.weights) is not None:
        found["--weights"] = weights
    return found


def rows_of_high_leverage(party_table: PartyTable, study: Study) -> tuple[Flags, Flags]:
    """Flag the rows that the terms single out, and those that they do with `outcome_columns`."""
    terms = _terms(party_table, study)
    further = outcome_columns(party_table, study)
    weights = further.pop("--weights", None)
    beside = np.column_stack([terms, *further.values()])
    return _is_high(terms, weights), _is_high(beside, weights)


def category_at(party_table: PartyTable, name: str, fewest: int) -> Category:
    """Make a category of the levels that this party holds so many times."""
    return join_levels(name, {"": name_levels(party_table.column(name), fewest)}, _quiet)


def _is_high(columns: Floats, weights: Floats | None) -> Flags:
    used = used_columns(columns)
    if weights is None:
        return np.asarray(hat_leverage(columns, used) > DOMINANT_SHARE)
    varied = columns[:, used]
    standardised = (varied - varied.mean(axis=0)) / varied.std(axis=0)
    return np.asarray(own_leverages(standardised, weights) > DOMINANT_SHARE)


def _terms(party_table: PartyTable, study: Study) -> Floats:
    """Encode the rows with every level that they hold, and with the mean for a missing number."""

    def feature(name: str) -> Feature:
        column = party_table.column(name)
        if (kind := kind_of(column, study)) not in ("text", "yesno"):
            return Number(name=name, date=kind == "date", bounds=declared(study.bounds, name))
        return category_at(party_table, name, 1)

    if isinstance(table := party_table.table, Matrix):
        values = table.values if isinstance(table.values, np.ndarray) else table.values.toarray()
    else:
        schema = Schema(features=tuple(map(feature, party_table.names)), label=Label())
        schema = expanded(schema, replace(study, reference={}, levels={}))
        values = np.asarray(unscaled(table, schema, _quiet))
    filled = ~np.isnan(values)
    means = np.where(filled, values, 0).sum(axis=0) / filled.sum(axis=0).clip(min=1)
    return np.where(filled, values, means)


def _quiet(text: str) -> None:
    pass
