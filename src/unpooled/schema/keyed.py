"""A party's table when the columns are split: its rows are known by an id."""

from collections import Counter
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.schema.checks import make_party_table
from unpooled.schema.encode import Warn
from unpooled.schema.party_table import PartyTable, among, complete_rows, select_columns
from unpooled.study.base import Study
from unpooled.study.privacy import Privacy
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted


@dataclass(frozen=True)
class KeyedTable:
    party_table: PartyTable
    ids: list[str]
    study: Study  # as it bears on this party's own columns
    found: tuple[str, ...]  # the columns that the options name and this party has

    @property
    def holds_label(self) -> bool:
        return self.study.label is not None


def make_keyed_table(table: Table | Matrix, study: Study, warn: Warn) -> KeyedTable:
    ids = ids_of(table, study)
    assert study.id is not None and isinstance(table, Table)
    own = own_study(table, study)
    scores_unlabelled = study.scores_jointly and own.label
    party_table = make_party_table(table, own, (lambda text: None) if scores_unlabelled else warn)
    if scores_unlabelled:  # so the rows without a label stay in
        unlabelled = msgspec.structs.replace(own, estimator_type="outlier_detector")
        for warning in table.warnings:
            warn(warning)
        kept = complete_rows(select_columns(table, unlabelled), unlabelled, warn)
        party_table = replace(party_table, table=kept.table)
    found = tuple(name for name in named_columns(study) if table.find(name) is not None)
    if party_table.n_rows < len(ids):
        ids = party_table.column(study.id).texts()
    return KeyedTable(party_table, ids, own, found)


def named_columns(study: Study) -> tuple[str, ...]:
    return (*study.features, *study.drop, *study.categorical, *study.bounds, *study.levels)


def own_study(table: Table, study: Study) -> Study:
    """The study cut down to this table. A party without the label only encodes its columns."""

    def here(name: str | None) -> bool:
        return name is not None and table.find(name) is not None

    assert study.id is not None
    has_no_feature = bool(study.features) and not any(map(here, study.features))
    # In a study file, an analysis may need only this party's ids.
    if has_no_feature and not (here(study.label) or study.dictionary):
        raise InputError(f"{table.source} has none of the columns that --features names.")
    if among(study.features, study.id):
        raise InputError(f"{quoted(study.id)} is the id, so take it out of --features.")
    unused = (name for name in table.names if not among([study.label or "", study.id], name))
    return msgspec.structs.replace(
        study,
        label=study.label if here(study.label) else None,
        estimator_type=study.estimator_type if here(study.label) else "outlier_detector",
        privacy=Privacy.BASIC,
        holdout=None,
        is_part=True,
        reference={},
        offset=study.offset if here(study.label) else None,
        features=tuple(filter(here, study.features)),
        drop=(*filter(here, unused if has_no_feature else study.drop), study.id),
        categorical=tuple(filter(here, study.categorical)),
        bounds={name: value for name, value in study.bounds.items() if here(name)},
        levels={name: value for name, value in study.levels.items() if here(name)},
    )


def format_hint(ids: list[str]) -> str:
    """How this party's own ids are written, without quoting one."""
    forms = {
        'end in ".0"': sum(id_.endswith(".0") for id_ in ids),
        "start with a zero": sum(id_.startswith("0") and id_[1:2].isdigit() for id_ in ids),
        "hold letters": sum(any(map(str.isalpha, id_)) for id_ in ids),
    }
    seen = [f"{count:,} {form}" for form, count in forms.items() if count]
    here = "the ids here have no such form"
    if seen:
        here = f"of the ids here, {listed(seen, quote=False)}"
    return f"Ids are matched as text, so 7 is not 7.0 and 0042 is not 42; {here}."


def ids_of(table: Table | Matrix, study: Study) -> list[str]:
    """Return a table's ids, once none is missing or repeated."""
    assert study.id is not None
    if isinstance(table, Matrix):
        raise InputError(f"{table.source} has no column {quoted(study.id)}, which --id names.")
    if not table.n_rows:
        raise InputError(f"{table.source} has no rows. Every party needs rows to take part.")
    column = table.require(study.id, "--id")
    if (missing := column.missing()).any():
        raise InputError(
            f"{column.where(int(missing.argmax()))}: the id is missing, as in "
            f"{counted(int(missing.sum()), 'row')} in all. Fill it in, or remove the row."
        )
    ids = column.texts()
    if repeated := [id_ for id_, count in Counter(ids).items() if count > 1]:
        second = np.flatnonzero(np.array(ids) == repeated[0])[1]
        raise InputError(
            f"{column.where(int(second))}: an id is repeated. These occur more than once: "
            f"{listed(repeated)}. Keep one row for each id."
        )
    return ids
