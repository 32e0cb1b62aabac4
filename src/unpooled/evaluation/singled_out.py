"""Which of a party's own rows an analysis would single out, unless other parties' rows cover them.

Nothing is sent. The disclosure check judges the rows of all parties, so this is only a forecast.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Flags, Floats, Indices
from unpooled.errors import InputError
from unpooled.evaluation.own_leverage import category_at, outcome_columns, rows_of_high_leverage
from unpooled.models.registry import family_of
from unpooled.privacy.disclosure.dominance import DOMINANT_SHARE
from unpooled.privacy.disclosure.filters import places_in
from unpooled.runs.derived_filters import DerivedFilters
from unpooled.schema.events import marks_events
from unpooled.schema.party_table import PartyTable, among, kind_of
from unpooled.schema.rare_classes import hides_classes
from unpooled.schema.terms import numbers_in
from unpooled.study.base import Study
from unpooled.tables.column import Column
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed, quoted

_CORRECT = "Correct it if it is wrong, or take the column's logarithm"
_MOST_SHOWN = 8  # findings in words, and lines in each


class Finding(NamedTuple):
    rows: list[str]  # where each stands in the file
    cause: str
    cure: str
    refuses: bool = False  # if other parties' rows do not cover them; else a figure is hidden

    def in_words(self) -> str:
        word = self.rows[0].split()[0] if self.rows else ""
        places = listed(
            (row.removeprefix(f"{word} ") for row in self.rows), quote=False, most=_MOST_SHOWN
        )
        rows = f"{word.title()}{'s' * (len(self.rows) > 1)} {places}: " if self.rows else ""
        said = f"{rows}{self.cause}{' (*)' * self.refuses}. {self.cure}."
        return said[0].upper() + said[1:]


class _Found(NamedTuple):
    rows: Flags
    cause: str
    cure: str
    refuses: bool = False


def singled_out(party_table: PartyTable, study: Study) -> list[Finding]:
    """Find the rows that stand out among those that one analysis uses here."""
    table, fewest = party_table.table, study.min_count
    if not table.n_rows:
        return []
    if table.n_rows < 2 * fewest:
        cause = f"this party has only {counted(table.n_rows, 'row')}, so each stands out"
        cure = f"Beside any one party, all the others together need {2 * fewest:,} rows"
        return [Finding([], cause, cure, refuses=True)]
    is_regression = family_of(study).has_terms and bool(study.formula or study.intervals)
    found = [*_in_columns(party_table, study), *_in_outcome(party_table, study, is_regression)]
    if is_regression and party_table.names:  # with split columns, a party may have none
        with suppress(InputError):  # with a column for every rare level there may be too many
            found += _by_leverage(party_table, study, ~_any_of(found, table.n_rows))
    if 2 * (count := int(_any_of(found, table.n_rows).sum())) > table.n_rows:
        cause = f"{count:,} of the {table.n_rows:,} rows here stand out in some column or term"
        cure = "Use fewer terms, or merge levels"
        return [Finding([], cause, cure, any(finding.refuses for finding in found))]
    return [
        Finding(_places(table, np.flatnonzero(rows)), cause, cure, refuses)
        for rows, cause, cure, refuses in found
    ]


def between_filters(
    table: Table | Matrix, studies: Mapping[str, Study], tables: Mapping[str, PartyTable]
) -> Iterator[tuple[str, Finding]]:
    """Find the few rows by which each analysis differs from earlier ones, and name that one."""
    filters = DerivedFilters(studies)
    for name, party_table in tables.items():
        groups = studies[name].grouping if studies[name].estimator_type == "description" else ()
        filters.add(
            name,
            party_table,
            [category_at(party_table, column, studies[name].min_count) for column in groups],
        )
    for name in (name for name in tables if studies[name].checks_disclosure):
        seen = set()
        for earlier, rows, counting, beside in filters.differences(name):
            is_few = counting and beside != 0 and 0 < rows.bit_count() < studies[name].min_count
            if is_few and rows not in seen and tables.keys() >= set(earlier):
                seen.add(rows)
                cause = f"left when this analysis is set against {listed(earlier)}"
                cure = "Give them the same rows, or widen the gap between their filters"
                yield name, Finding(_places(table, places_in(rows)), cause, cure, refuses=True)
        if table.n_rows >= 2 * studies[name].min_count:  # in fewer, every row stands out
            yield from ((name, own) for own in _by_derived(table, filters, name, studies[name]))


def _by_derived(
    table: Table | Matrix, filters: DerivedFilters, name: str, study: Study
) -> Iterator[Finding]:
    """Find the few rows that each derived column sets apart, or each two."""
    found: dict[tuple[str, ...], int] = {}
    for rows, columns, _ in filters.set_apart(name):
        if 0 < rows.bit_count() < study.min_count:
            found[columns] = found.get(columns, 0) | rows
    for columns, rows in found.items():
        cause = f"set apart by the conditions in {listed(columns)}"
        cure = "Widen them, and let cut points be the same or further apart"
        yield Finding(_places(table, places_in(rows)), cause, cure, refuses=True)


def in_words(findings: list[Finding]) -> list[str]:
    """Write the first findings, each as an item of a list."""
    more = len(findings) - _MOST_SHOWN
    said = [finding.in_words() for finding in findings[:_MOST_SHOWN]]
    return said + [f"And {more:,} more, which --json lists."] * (more > 0)


def outlook(findings: list[Finding], study: Study) -> str:
    """Say what becomes of such rows in a run."""
    if study.vertical:
        said = "Only the shared ids count. If these rows stand out among those too, "
    else:
        said = "Other parties' rows may cover these. If they do not, "
    said += "what rests on them is hidden or left out of the model"
    is_refused = any(finding.refuses for finding in findings)
    return said + ("; where (*) stands, the analysis is refused." if is_refused else ".")


def _in_columns(party_table: PartyTable, study: Study) -> Iterator[_Found]:
    fewest, groups = study.min_count, dict[str, NDArray[Any]]()
    few = f"under {counted(fewest, 'row')} here"
    for column in map(party_table.column, party_table.names):
        name = quoted(column.name)
        if (kind := kind_of(column, study)) in ("text", "yesno"):
            levels = column.levels()
            groups[column.name] = levels.codes
            if (rare := _in_small_groups(fewest, levels.codes)).any():
                names = [[*levels.spellings, "(missing)"][k] for k in np.unique(levels.codes[rare])]
                cause = f"{name} is {listed(names, most=3)}{', each' * (len(names) > 1)} in {few}"
                fill = ", or fill the cells in" * bool(levels.codes[rare].min() < 0)
                yield _Found(rare, cause, f"Merge two levels{fill}")
        elif kind != "empty":
            values = numbers_in(column, "this analysis")
            yield from _in_numbers(values, name, fewest, refuses=False)
            if len(np.unique(values)) == 2:
                groups[column.name] = values
    for names in _crossings(party_table, study):
        if crossed := {k: codes for k, codes in groups.items() if among(names, k)}:
            alone = np.any([_in_small_groups(fewest, codes) for codes in crossed.values()], axis=0)
            if (rare := _in_small_groups(fewest, *crossed.values()) & ~alone).any():
                cause = f"in a combination of {listed(crossed)} that has {few}"
                yield _Found(rare, cause, "Merge two levels, or do not cross those columns")


def _crossings(party_table: PartyTable, study: Study) -> list[list[str]]:
    """List the columns that each interaction crosses, or that a table does with its groups."""
    if study.estimator_type == "description":
        return [[*study.grouping, name] for name in party_table.names]
    terms = study.parsed_formula.terms if study.parsed_formula else ()
    return [[factor.name for factor in term if factor.column] for term in terms if len(term) > 1]


def _in_outcome(party_table: PartyTable, study: Study, is_regression: bool) -> Iterator[_Found]:
    label = party_table.label
    for name, values in outcome_columns(party_table, study).items():
        is_label = label is not None and name.startswith("the outcome")
        if is_label and (study.classifies or (marks_events(study) and len(set(values)) <= 2)):
            assert label is not None
            yield from _in_classes(values, label, study)
        else:
            yield from _in_numbers(values, name, study.min_count, refuses=is_regression)


def _in_classes(codes: Floats, label: Column, study: Study) -> Iterator[_Found]:
    if (rare := _in_small_groups(study.min_count, codes)).any():
        cause = (
            f"the outcome {quoted(label.name)} has this value in under {study.min_count} rows here"
        )
        cure = "Add rows, widen any filter, or merge two values if it has more"
        if hides_classes(study) and not study.positive:
            cure += "; if no party holds it that often, declare it with --levels"
        yield _Found(rare, cause, cure)


def _in_numbers(values: Floats, name: str, fewest: int, refuses: bool) -> Iterator[_Found]:
    filled = ~np.isnan(values)
    if filled.sum() < fewest:
        cause = f"the only rows here that fill {name}"
        yield _Found(filled, cause, "Fill the column in, or leave it out", refuses)
        return
    distinct, counts = np.unique(values[filled], return_counts=True)
    if (
        0
        < (unusual := filled & (values != distinct[counts.argmax()])).sum()
        < fewest
        <= counts.max()
    ):
        cause = f"the only rows here in which {name} is not {distinct[counts.argmax()]:g}"
        yield _Found(unusual, cause, "Leave the column out, or merge it with another", refuses)
        return
    squares = np.where(filled, values - values[filled].mean(), 0) ** 2
    if (
        len(distinct) > 1
        and squares.max() > DOMINANT_SHARE * (1 - 1 / filled.sum()) * squares.sum()
    ):
        yield _Found(squares == squares.max(), f"its value dominates {name}", _CORRECT, refuses)


def _by_leverage(party_table: PartyTable, study: Study, unlisted: Flags) -> Iterator[_Found]:
    by_terms, by_all = rows_of_high_leverage(party_table, study)
    high = f"a leverage over {DOMINANT_SHARE}"
    if (rows := by_terms & unlisted).any():
        cap = "" if party_table.weights is None else "cap the weights, "
        cure = f"Correct a wrong value, {cap}or use fewer terms or knots"
        yield _Found(rows, f"the terms give it {high}", cure)
    if (rows := by_all & ~by_terms & unlisted).any():
        cause = f"the outcome, offset or weight gives it {high}"
        yield _Found(rows, cause, "Correct a wrong value, or leave the row out of the file", True)


def _in_small_groups(fewest: int, *columns: NDArray[Any]) -> Flags:
    """Flag the rows that under `fewest` rows equal in all of these columns."""
    groups = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        distinct, places = np.unique(column, return_inverse=True)
        groups = np.unique(groups * len(distinct) + places, return_inverse=True)[1]
    return np.asarray(np.bincount(groups)[groups] < fewest)


def _any_of(found: list[_Found], rows: int) -> Flags:
    return np.asarray(np.any([np.zeros(rows, bool), *(finding.rows for finding in found)], axis=0))


def _places(table: Table | Matrix, rows: Indices) -> list[str]:
    return [table.where(row) for row in rows.tolist()]
