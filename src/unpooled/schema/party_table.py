"""A party's table, cut down to the rows and columns that the study uses."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.arrays.storage import MEMORY, Storage
from unpooled.errors import InputError
from unpooled.evidence import LeftOut
from unpooled.formula.conditions import Comparison
from unpooled.formula.nodes import columns_in
from unpooled.schema.definitions import Definitions
from unpooled.schema.derived import with_derived_factors
from unpooled.schema.encode import Warn
from unpooled.schema.events import marks_events
from unpooled.schema.filtering import Filter, levels_tested
from unpooled.schema.mapping import mapped, names_in_file, verbatim_in_file
from unpooled.schema.terms import weights_in
from unpooled.study.base import PARTY, Study
from unpooled.study.mapping import NO_MAPPING, SiteMapping
from unpooled.tables.cellwise import CellRules
from unpooled.tables.column import Column
from unpooled.tables.column_format import Kind
from unpooled.tables.frames import as_table, column_from_values
from unpooled.tables.options import ReadOptions
from unpooled.tables.read import read_table
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted

T = TypeVar("T")


class RowChoice(NamedTuple):
    """What became of each row of a party's whole table."""

    eligible: Flags  # it meets --where, and its weight is not 0
    complete: Flags  # it also has every cell that the study needs
    untested: Flags  # it fails --where only for lack of a cell
    is_admitted: bool  # whether any row meets the filter's conditions on `party`


@dataclass(frozen=True)
class PartyTable:
    """A table, and which of its columns the study uses."""

    table: Table | Matrix
    names: tuple[str, ...]  # of the feature columns; none for a matrix
    label_name: str | None
    dropped: tuple[str, ...] = ()  # the columns that --drop removed here
    weights_name: str | None = None
    named_party: bool = False  # whether the column "party" was added, with this party's name
    left_out: LeftOut = field(default_factory=LeftOut)
    holds_tested: tuple[bool, ...] = ()  # for each of `levels_tested`, whether it could be named
    choice: RowChoice | None = None  # under `mpc`, where the analyses of a study are compared
    unfiltered: Table | None = None  # under the disclosure check, the table before any --where
    whole: Table | None = None  # likewise, the table of whose rows `choice` tells

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def label(self) -> Column | None:
        if isinstance(self.table, Matrix):
            return self.table.label
        return self.table.find(self.label_name) if self.label_name else None

    @property
    def weights(self) -> Floats | None:
        """Each is above 0."""
        return None if self.weights_name is None else self.column(self.weights_name).numbers()

    @property
    def as_given(self) -> Table | Matrix:
        """These rows, without any column that was added to them."""
        table = self.table
        return table.without(PARTY) if self.named_party and isinstance(table, Table) else table

    def column(self, name: str) -> Column:
        assert isinstance(self.table, Table)
        column = self.table.find(name)
        assert column is not None
        return column

    def keep(self, rows: Flags) -> "PartyTable":
        return self if rows.all() else replace(self, table=self.table.take(np.flatnonzero(rows)))


def declared(options: Mapping[str, T], name: str | None) -> T | None:
    """What an option such as --levels says of this column."""
    key = name and name_key(name)
    return next((value for given, value in options.items() if name_key(given) == key), None)


def among(names: Iterable[str], name: str) -> bool:
    return name_key(name) in map(name_key, names)


def is_coded(study: Study, name: str) -> bool:
    """Whether the study says that this column holds levels, whatever its cells look like."""
    return among((*study.categorical, *study.levels), name)


def kind_of(column: Column, study: Study) -> Kind:
    """What the column holds in this study, which may declare its numbers to be levels."""
    if column.coded or is_coded(study, column.name):
        return "text"
    kind = column.kind()
    if kind in ("text", "yesno") and among(study.bounds, column.name):
        raise InputError(
            f"{column.source}: --bounds names {quoted(column.name)}, which holds text, "
            "not numbers. Declare its --levels instead."
        )
    return kind


def select_columns(table: Table | Matrix, study: Study, party: str = "this party") -> PartyTable:
    """Find the study's columns in the table. Under dp, each of their cells is read by itself."""
    party_table = _select(table, study, party)
    if not study.privacy.adds_noise:
        return party_table
    table, label = party_table.table, party_table.label
    if label is not None:
        given = (*(declared(study.levels, label.name) or ()), *study.positive)
        label = label.read_by(CellRules("numbers" if study.regresses else "levels", given))
    if isinstance(table, Matrix):
        return replace(party_table, table=replace(table, label=label))
    columns = [party_table.column(name) for name in party_table.names]
    columns = [column.read_by(_cell_rules(column, study)) for column in columns]
    columns += [] if label is None else [label]
    return replace(party_table, table=table.with_columns(columns))


def _cell_rules(column: Column, study: Study) -> CellRules:
    drops = study.missing == "drop"
    if is_coded(study, column.name):
        return CellRules("levels", declared(study.levels, column.name) or (), drops)
    if among(study.bounds, column.name):
        return CellRules("numbers")
    return CellRules("levels" if column.coded else "either", (), drops)


def _select(table: Table | Matrix, study: Study, party: str) -> PartyTable:
    if not table.n_rows and not study.privacy.adds_noise:
        raise InputError(f"{table.source} has no rows. Every party needs rows to take part.")
    if isinstance(table, Matrix):
        used = set(study.used_columns) - {study.label}
        named = used or study.drop or study.categorical or study.bounds or study.reference
        by_column = named or study.levels or study.privacy.adds_noise
        if not (by_column and isinstance(table.values, np.ndarray)):
            return _select_matrix(table, study, bool(named))
        label = None if table.label is None else table.label.name
        return _select_named(as_table(table), study, label, party)
    if study.label is None and study.supervised:
        raise InputError(
            f"Pass --label with the column to predict. {table.source} has {listed(table.names)}."
        )
    return _select_named(table, study, study.label, party)


def complete_rows(party_table: PartyTable, study: Study, warn: Warn) -> PartyTable:
    """Leave out the rows that fail --where, weigh nothing, or lack a cell that the study needs."""
    whole, source, rows = party_table, party_table.table.source, party_table.n_rows
    eligible, meets = _filtered(party_table, study)
    has_weight = _has_weight(eligible, study, warn)
    party_table = eligible.keep(has_weight)
    table, keep = party_table.table, np.ones(party_table.n_rows, bool)
    gaps, unlabelled = ~keep, ~keep if party_table.label is None else party_table.label.missing()
    needed = [name for names in study.named_columns.values() for name in names]
    for name in (*needed, *(party_table.names if study.missing == "drop" else ())):
        gaps |= party_table.column(name).missing()
    if study.missing == "drop" and isinstance(table, Matrix):
        gaps |= isinstance(table.values, np.ndarray) and np.isnan(table.values).any(axis=1)
    why = "a missing cell" + (" (--missing drop)" if study.missing == "drop" else "")
    may_be_empty, counts = study.privacy.adds_noise or table.n_rows < rows, []
    for lacking, reason in ((unlabelled, "no label"), (gaps, why)):
        counts.append(int((lacking & keep).sum()))
        keep &= ~lacking
        if not (keep.any() or may_be_empty):
            raise InputError(f"{source} has no rows left: each has {reason}.")
        if counts[-1]:
            warn(f"{source}: left out {counted(counts[-1], 'row')} with {reason}.")
        # In a study of many small sites, it is usual for one to have no complete row.
        may_be_empty |= bool(study.formula) or (study.privacy.uses_engine and not study.vertical)
    if not keep.any():
        adds = "only noise" if study.privacy.adds_noise else "nothing"
        warn(f"{source} has no rows to train on, so this party adds {adds}.")
    left_out = LeftOut(
        where=rows - eligible.n_rows,
        weight=eligible.n_rows - table.n_rows,
        label=counts[0],
        missing=counts[1],
    )
    choice = _choice(whole, study, meets, has_weight, keep) if study.privacy.uses_engine else None
    judged = whole.table if study.checks_disclosure and isinstance(whole.table, Table) else None
    return replace(party_table.keep(keep), left_out=left_out, choice=choice, whole=judged)


def filter_of(table: Table, study: Study) -> Filter:
    return Filter(table, lambda column: kind_of(column, study))


def _filtered(party_table: PartyTable, study: Study) -> tuple[PartyTable, Flags]:
    """Return the rows that meet --where, as a table and as flags."""
    meets = np.ones(party_table.n_rows, bool)
    if not isinstance(party_table.table, Table):
        return party_table, meets
    tester = filter_of(party_table.table, study)

    def holds(level: Comparison, name: str) -> bool:
        public = party_table.named_party and name_key(name) == PARTY
        if among(study.levels, name) or tester.table.find(name) is None:
            return among(study.levels, name)
        return tester.holds(level, 1 if public else study.min_count)

    held = tuple(holds(level.comparison, level.column) for level in levels_tested(study))
    if study.where is None:
        return replace(party_table, holds_tested=held), meets
    meets = tester.rows(study.where)
    unfiltered = party_table.table if study.checks_disclosure else None
    return replace(party_table.keep(meets), holds_tested=held, unfiltered=unfiltered), meets


def _has_weight(party_table: PartyTable, study: Study, warn: Warn) -> Flags:
    if study.weights is None:
        return np.ones(party_table.n_rows, bool)
    weightless = weights_in(party_table.column(study.weights)) == 0
    if count := int(weightless.sum()):
        warn(f"{party_table.table.source}: left out {counted(count, 'row')} of weight 0.")
    return np.asarray(~weightless)


def _choice(
    whole: PartyTable, study: Study, meets: Flags, has_weight: Flags, is_complete: Flags
) -> RowChoice:
    """Each of the three arrays of flags covers the rows that the one before it has kept."""
    eligible = meets.copy()
    eligible[meets] = has_weight
    complete = eligible.copy()
    complete[eligible] = is_complete
    if study.where is None or not isinstance(whole.table, Table):
        return RowChoice(eligible, complete, np.zeros(whole.n_rows, bool), True)
    tester = filter_of(whole.table, study)
    is_admitted = bool(tester.rows_by(PARTY, study.where).any())
    return RowChoice(eligible, complete, tester.untested(study.where), is_admitted)


def _select_matrix(matrix: Matrix, study: Study, named: bool) -> PartyTable:
    if named:
        raise InputError(
            f"{matrix.source} is sparse and its columns have no names, so --features, --drop, "
            "and other options that name a column do not apply. Leave them out."
        )
    if not study.supervised:
        matrix = replace(matrix, label=None)
    elif matrix.label is None:
        raise InputError(f"{matrix.source} has no labels. Start each line with its row's label.")
    return PartyTable(matrix, (), None if matrix.label is None else matrix.label.name)


def _select_named(table: Table, study: Study, label: str | None, party: str) -> PartyTable:
    own_names, table = table.names, with_derived_factors(table, study)
    if named_party := among(study.used_columns, PARTY) and table.find(PARTY) is None:
        column = column_from_values(np.full(table.n_rows, party), PARTY, table.source)
        table = table.with_column(replace(column, coded=True))
    labels = [label] if label else []
    asked = {
        "--label": labels,
        "--formula" if study.formula else "--features": study.features,
        **study.named_columns,
        "--where": study.tested_columns,
        "--reference": study.reference,
        "--categorical": study.categorical,
        "--bounds": study.bounds,
        "--levels": study.levels,
    }
    for flag, names in asked.items():
        for name in names:
            table.require(name, flag)
    table = table.with_columns(list(_in_the_studys_terms(table, study, label)))
    if label and among(study.features, label):
        raise InputError(f"{quoted(label)} is the label, so take it out of --features.")
    columns = {name_key(name): table.find(name) for name in study.features or own_names}
    spoken_for = [] if study.features else [n for own in study.named_columns.values() for n in own]
    unwanted = {name_key(name) for name in (*study.drop, *labels, *spoken_for)}
    names = tuple(c.name for key, c in columns.items() if c is not None and key not in unwanted)
    if not (names or (study.is_part and (label or study.dictionary))):
        raise InputError(f"{table.source} has no columns left to train on. Check --drop.")
    dropped = tuple(name for name in study.drop if table.find(name) is not None)
    label = label if study.supervised else None
    return PartyTable(table, names, label, dropped, study.weights, named_party)


def _in_the_studys_terms(table: Table, study: Study, label: str | None) -> Iterator[Column]:
    """A column with value labels gives its codes where the study names those, or needs a number."""
    for column in filter(None, map(table.find, table.names)):
        if not column.codebook.labels:
            continue
        is_label = among([label or ""], column.name)
        positive = study.positive * is_label
        if levels := declared(study.levels, column.name):
            yield column.limited_to((*levels, *positive))
        elif positive:
            yield column.in_terms_of(positive)
        elif among(_used_as_numbers(study), column.name) or (
            is_label and _fits_codes(column, study)
        ):
            yield column.as_codes()


def _used_as_numbers(study: Study) -> list[str]:
    formula = study.parsed_formula
    terms = (
        [factor.expressions[0] for factor in formula.factors if not factor.column]
        if formula
        else []
    )
    terms += [study.parsed_offset] if study.parsed_offset else []
    names = [name for term in terms for name in columns_in(term)]
    names = [name for name in (*names, study.weights, study.duration) if name]
    return [*study.bounds, *(name for name in names if not is_coded(study, name))]


def _fits_codes(outcome: Column, study: Study) -> bool:
    """Whether the model takes an outcome with labels as a number, and not as levels."""
    if study.classifies:
        return False
    if not marks_events(study):
        return True
    book = outcome.codebook
    return book.is_recoding and (study.by_alphabet or len(book.labels) < 2)


def read_for_study(
    path: str | Path,
    study: Study,
    options: ReadOptions,
    storage: Storage = MEMORY,
    mapping: SiteMapping = NO_MAPPING,
) -> Table | Matrix:
    """Read a file with what the study says about its columns, and apply the site's mapping."""
    definitions = Definitions.of(study)
    held = definitions.sources(study.used_columns, given=mapping.columns)
    wanted = [study.id] if study.id else [name for name in held if name_key(name) != PARTY]
    # With --columns, one matching word is no proof of a header: a label could be a cell's text.
    expect = () if study.columns else wanted
    coded = [study.id, study.label if study.classifies else None, *study.categorical, *study.levels]
    coded += [*study.grouping, *definitions.recoded_columns]
    table = read_table(
        path,
        options,
        columns=names_in_file(study.columns, mapping),
        expect=names_in_file(expect, mapping),
        storage=storage,
        verbatim=verbatim_in_file(filter(None, coded), mapping),
        rowwise=study.privacy.adds_noise,
        partial=study.vertical,
    )
    table = mapped(table, mapping, study.dictionary)
    if isinstance(table, Table) and (unused := [n for n in study.columns if table.find(n) is None]):
        table.warnings.append(
            f"{path} has a header, which is used in the place of --columns; "
            f"it lacks {listed(unused)}."
        )
    return table
