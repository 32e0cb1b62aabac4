"""A party's labels as numbers, by the agreed classes and bounds."""

from collections.abc import Sequence

import numpy as np
from msgspec import UNSET

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.formula.nodes import evaluate
from unpooled.schema.encode import Warn, clipped
from unpooled.schema.events import event_key, local_event, marks_events
from unpooled.schema.labels import class_codes, declared_codes
from unpooled.schema.party_table import PartyTable, declared
from unpooled.schema.terms import numbers_in, refuse_cells
from unpooled.schema.types import Label
from unpooled.study.base import Study
from unpooled.tables.column import Column
from unpooled.tables.spelling import is_number, label_key
from unpooled.text import quoted


def labels_of(party_table: PartyTable, label: Label, study: Study, warn: Warn) -> Floats:
    """Each row's number to predict, or its class; -1 is a class that no party could name."""
    column = party_table.label
    if column is None or not len(column):
        return np.ones(party_table.n_rows)
    if not study.classifies:
        return label_numbers(column, label, study, warn)
    codes = declared_codes if declared(study.levels, label.name) else class_codes
    return codes(column, label).astype(np.float64)


def own_label(study: Study) -> Label:
    """A label that is a number, as far as the study alone settles it."""
    left = study.parsed_formula.label if study.parsed_formula else None
    expression = left.expressions[0] if left and not left.column else UNSET
    return Label(
        name=study.label, bounds=declared(study.bounds, study.label), expression=expression
    )


def label_numbers(column: Column, label: Label, study: Study, warn: Warn) -> Floats:
    """NaN where there is none. For a model that takes --positive, the event is 1 and all else 0."""
    if study.fits("positive") and study.positive:
        return _marked(column, study.positive)
    if marks_events(study) and (event := _event_in(column, label)):
        return _marked(column, [event])
    column = column.as_codes()
    if column.doubt:
        warn(column.doubt)
    values = clipped(column.numbers(), label.bounds, column, warn)
    if label.counted:
        check_events(column, values)
    return evaluate(label.expression, lambda _: values) if label.expression else values


def check_events(column: Column, events: Floats) -> None:
    if (odd := ~(np.isin(events, (0, 1)) | np.isnan(events))).any():
        raise InputError(
            f"{column.where(int(odd.argmax()))}: an event must be 1 or yes, and its absence 0 or "
            "no. Recode the column, or name the event with --positive when the model is fitted."
        )


def times_in(column: Column) -> Floats:
    if column.kind() == "date":
        raise InputError(f"{column.title} holds dates. Give --time the days between two dates.")
    refuse_cells(column, (times := numbers_in(column, "--time")) < 0, "a time cannot be negative")
    return times


def _event_in(column: Column, label: Label) -> str | None:
    """Return the agreed event if this column has it, or else the one that the column shows."""
    if label.counted and (column.kind() != "number" or is_number(label_key(label.counted))):
        known = (*column.tally().keys, *column.codebook.keys.values())
        if event_key(label.counted) != "yes" and event_key(label.counted) in map(event_key, known):
            return label.counted
    event = local_event(column)
    keys = {event_key(value) for value in (label.counted, event) if value}
    if len(keys - {"yes"}) > 1:
        raise InputError(
            f"{column.title} has the event {quoted(event or '')}, and the model's is "
            f"{quoted(label.counted or '')}. Recode it as it was for training, or as 1 for the "
            "model's event and 0 for the rest."
        )
    return event


def _marked(column: Column, positive: Sequence[str]) -> Floats:
    column, keys = column.in_terms_of(positive), set(map(event_key, positive))
    codes = column.recoded(lambda key: int(event_key(key) in keys), -1, np.intp)
    return np.where(codes < 0, np.nan, codes)
