"""What a study would make of one party's table, found without sending anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError, PrivacyError, UnpooledError
from unpooled.evaluation.singled_out import Finding, singled_out
from unpooled.listener import Listener
from unpooled.models.registry import family_of, offering_other_levels
from unpooled.privacy.guard.exposure import Exposure
from unpooled.schema.checks import check_feature, usable_rows
from unpooled.schema.definitions import Definitions
from unpooled.schema.drift import Whole, drift_warning
from unpooled.schema.habits import codes_among
from unpooled.schema.identifiers_in_use import identifiers_in_use
from unpooled.schema.keyed import make_keyed_table, own_study
from unpooled.schema.labels import check_label
from unpooled.schema.levels import name_levels
from unpooled.schema.naming import guards_names
from unpooled.schema.party_table import (
    PartyTable,
    among,
    declared,
    is_coded,
    kind_of,
    select_columns,
)
from unpooled.schema.rare_classes import hides_classes, refuse_two_answers
from unpooled.study.base import Study
from unpooled.study.privacy import Privacy
from unpooled.tables.column import Column, TooVariedError
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted

_KINDS = {"text": "category", "yesno": "yes/no"}
_SAMPLE_ROWS = 2**20
_OF_COLUMNS_AND_ROWS = (
    "features", "drop", "categorical", "levels", "bounds", "min_count", "missing", "where",
)  # fmt: skip


@dataclass
class ColumnReport:
    name: str
    role: str  # feature, label, source of a derived column, other (such as a time), or unused
    kind: str = "refused"
    missing: int | None = None
    detail: str = ""


@dataclass
class Inspection:
    rows: int
    notes: list[str]
    columns: list[ColumnReport] = field(default_factory=list)
    refusals: list[UnpooledError] = field(default_factory=list)
    exposure: Exposure | None = None  # under the guard
    used_rows: int | None = None
    table: PartyTable | None = field(default=None, compare=False)  # if nothing is refused
    singled_out: list[Finding] = field(default_factory=list)  # under the disclosure check

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except (InputError, PrivacyError) as error:
            if str(error) not in map(str, self.refusals):
                self.refusals.append(error)


def inspect(
    table: Table | Matrix, study: Study, listener: Listener, party: str = "this party"
) -> Inspection:
    """Unlike training, this goes on after a refusal, so that all of them are seen at once."""
    found, asked = Inspection(table.n_rows, list(table.notes)), study
    if study.vertical:
        with found.noting_refusal():
            make_keyed_table(table, study, listener.warn)
        if found.refusals or not isinstance(table, Table):
            return found
        study = own_study(table, study)
    elif _lacks_label(study) and isinstance(table, Table):
        options = {name: getattr(study, name) for name in _OF_COLUMNS_AND_ROWS}
        study = Study(**options, estimator_type="outlier_detector", privacy=Privacy.BASIC)
    party_table = None
    with found.noting_refusal():
        party_table = select_columns(table, study, party)
        party_table = usable_rows(party_table, study, listener.warn)
    if party_table is None:
        return found
    found.used_rows = party_table.n_rows
    identifiers = identifiers_in_use(party_table, study if asked.vertical else asked)
    found.refusals += identifiers.values()
    if not (party_table.n_rows or study.privacy.adds_noise):
        found.table = party_table
        return found  # such a party takes part, and its empty columns are no fault
    if isinstance(party_table.table, Matrix):
        columns = [] if party_table.label is None else [party_table.label]
    else:
        columns = [party_table.column(name) for name in party_table.table.names]
    definitions = Definitions.of(study)
    sources = definitions.sources(definitions.used_by(study))
    for column in columns:
        if party_table.label is not None and column.name == party_table.label.name:
            report = ColumnReport(column.name, "label")
        elif among(party_table.names, column.name):
            report = ColumnReport(column.name, "feature")
        elif among(sources, column.name):
            report = ColumnReport(column.name, "source", kind="")
        else:
            role = "other" if among(study.used_columns, column.name) else "unused"
            report = ColumnReport(column.name, role, kind="")
        found.columns.append(report)
        if report.role in ("label", "feature") and not among(identifiers, column.name):
            with found.noting_refusal():
                _describe(column, report, study, listener)
    if not found.refusals:
        with found.noting_refusal():
            family_of(study).check_rows(party_table, study)
            if study.privacy.has_guard:
                found.exposure = family_of(study).exposure(party_table, study, listener.warn)
            elif asked.privacy.uses_engine and not asked.vertical:  # there, only shared rows count
                with offering_other_levels(asked):
                    family_of(asked).check_secure(party_table, asked)
            found.table = party_table
            if guards_names(study):
                found.singled_out = singled_out(party_table, study)
    return found


def _lacks_label(study: Study) -> bool:
    """Whether the model needs a label and none was named, so that only the file can be checked."""
    return study.supervised and study.label is None and not study.privacy.adds_noise


def _describe(column: Column, report: ColumnReport, study: Study, listener: Listener) -> None:
    report.missing = int(column.missing().sum())
    classes = report.role == "label" and study.classifies
    if report.role == "label":
        check_label(column, study, is_coded(study, column.name), listener.warn)
        if study.positive and hides_classes(study):
            refuse_two_answers(column, study)
    else:
        check_feature(column, study, listener.warn)
    kind, details = kind_of(column, study), []
    if classes or kind in _KINDS:
        details += _levels(column, classes, study)
    elif kind == "date":
        days = np.array(_extremes(column.dates()))
        details.append(" to ".join(map(str, days.astype(np.int64).astype("datetime64[D]"))))
    elif kind == "number":
        values = column.numbers()
        details.append("{:.6g} to {:.6g}".format(*_extremes(values)))
        is_given = report.role == "feature" and not column.derived_from
        if is_given and (codes := codes_among(values)):
            listener.warn(
                f"{column.title} holds only {codes}, and is fitted as a number. Are those codes of "
                f"levels? Then pass --categorical {quoted(column.name)}."
            )
        if odd := _oddity(values):
            listener.warn(f"{column.source}, column {quoted(column.name)} {odd}.")
    report.kind = "classes" if classes else _KINDS.get(kind, kind)
    report.detail = "; ".join(filter(None, [*details, *column.notes()]))


def _levels(column: Column, classes: bool, study: Study) -> list[str]:
    given = declared(study.levels, column.name)
    try:
        levels = column.tally()
    except TooVariedError:
        if not given:
            raise
        return ["too many different values to list"]
    counts = zip(levels.spellings, levels.counts.tolist(), strict=True)
    shown = [f"{quoted(text)} {n:,}" for text, n in counts if classes or n >= study.min_count]
    details = [listed(shown, quote=False, most=8)]
    if not classes and not given:
        name_levels(column, study.min_count)
        if not study.privacy.adds_noise and (rare := len(levels.keys) - len(shown)):
            details.append(f"{counted(rare, 'level')} too rare to name")
    elif not classes and (rare := len(levels.keys) - len(shown)):
        details.append(f"{counted(rare, 'level')} in under {study.min_count} rows here")
    return details


def _extremes(values: Floats) -> tuple[float, float]:
    return float(np.nanmin(values)), float(np.nanmax(values))


def _oddity(values: Floats) -> str | None:
    """Any warning about the values. A long column is sampled: checking copies it several times."""
    sample = values[:: -(-len(values) // _SAMPLE_ROWS)]
    if len(sample) == len(values):
        return drift_warning(values, 0, 0, 0)
    # With no other party to compare with, the column's own moments play no part.
    whole = Whole((0, 0, 0), _extremes(values), lambda code: int(np.count_nonzero(values == code)))
    return drift_warning(sample, 0, 0, 0, whole)
