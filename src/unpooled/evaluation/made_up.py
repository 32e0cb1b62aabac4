"""Made-up tables for a rehearsal: rows that fit the dictionary, and that each analysis can use.

Many more rows are drawn than are needed. Those that some analysis would refuse are dropped, and of
the rest, those that a filter keeps or that hold a rare derived level are the likeliest to be taken.
"""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
import pyarrow as pa

from unpooled.arrays import Flags, Floats, Indices
from unpooled.errors import InputError
from unpooled.evaluation.made_up_columns import ColumnDraws
from unpooled.formula.nodes import Expression, Variable, columns_in, evaluate
from unpooled.schema.conformance import as_declared
from unpooled.schema.definitions import Definitions, terms_of
from unpooled.schema.derived import Evaluation, with_derived
from unpooled.schema.events import marks_events
from unpooled.schema.filtering import levels_tested
from unpooled.schema.party_table import declared, filter_of
from unpooled.schema.terms import numbers_in
from unpooled.study.base import PARTY, Study
from unpooled.study.file import StudyFile
from unpooled.tables import arrow
from unpooled.tables.frames import column_from_values, from_frame
from unpooled.tables.options import ReadOptions
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Table
from unpooled.text import quoted

_USUAL_PARTIES, _USUAL_ROWS = 3, 300
_DRAWN_CELLS, _MOST_DRAWN = 2_000_000, 100_000
_READING = ReadOptions(na="text")


def party_names_for(study_file: StudyFile) -> list[str]:
    """List the parties that the study names, and enough others."""
    named = list(study_file.overall.compute)
    for study in () if declared(study_file.dictionary, PARTY) else study_file.analyses.values():
        named += [own.text for own in levels_tested(study) if name_key(own.column) == PARTY]
        named += filter(None, [declared(study.reference, PARTY)])
    names = {name_key(name): name for name in reversed(named)}
    wanted = len(study_file.overall.compute) or _USUAL_PARTIES
    wanted = 2 if study_file.overall.engine == "spu" else wanted
    others = (name for number in count(1) if (name := f"site-{number}") not in names)
    return [*reversed(names.values()), *islice(others, max(wanted - len(names), 0))]


def usual_rows(study_file: StudyFile) -> int:
    """Return a number of rows for each party with which few figures are hidden."""
    levels = max((len(entry.levels) for entry in study_file.dictionary.values()), default=0)
    fewest = max(study.min_count for study in study_file.analyses.values())
    return min(max(_USUAL_ROWS, fewest * max(4 * levels, 40)), _MOST_DRAWN // 10)


def made_up_tables(study_file: StudyFile, parties: Sequence[str], rows: int) -> dict[str, Table]:
    """Make up a table of so many rows for each party. The same study always gets the same ones."""
    random, studies = np.random.default_rng(0), list(study_file.analyses.values())
    definitions = Definitions.of_all(studies)
    draws = ColumnDraws(study_file, definitions)
    drawn = max(min(_DRAWN_CELLS // len(draws.entries), _MOST_DRAWN), 10 * rows * len(parties))
    cells, owners = draws.cells(drawn, random), random.integers(len(parties), size=drawn)
    table = as_declared(from_frame(cells, "the made-up rows", _READING), draws.entries)
    assert isinstance(table, Table)
    if table.find(PARTY) is None:
        table = table.with_column(column_from_values(np.array(parties)[owners], PARTY, ""))
    for name in definitions.derivations:
        table = _with_usable(table, name, definitions)
    for name, study in study_file.analyses.items():
        table = _kept(table, list(_usable(table, study)), f"the analysis {quoted(name)}")
    chances, places = _chances(table, studies, definitions), _places(table)
    tables = {}
    for number, party in enumerate(parties):
        own = np.flatnonzero(owners[places] == number)
        odds = chances[own] / chances[own].sum()
        chosen = places[random.choice(own, min(rows, len(own)), replace=False, p=odds)]
        frame = draws.with_identifiers(cells.take(arrow.from_numpy(chosen)), party)
        tables[party] = from_frame(pa.table(frame), f"{party} (made up)", _READING)
    return tables


def _with_usable(table: Table, name: str, definitions: Definitions) -> Table:
    """Add a derived column, less the rows in which it is not finite or is out of its range."""
    derivation, entry = definitions.derivations[name], definitions.entry(name)
    evaluation, tests = Evaluation(table, name, definitions, by_cell=False), []
    for expression in derivation.expressions():
        if columns_in(expression) and not isinstance(expression, Variable):
            tests.append(_is_ordinary(_values(evaluation.table, expression)))
    if derivation.arithmetic is not None and entry and entry.range:
        values = _values(evaluation.table, derivation.arithmetic)
        tests = [(entry.range[0] <= values) & (values <= entry.range[1])]
    return with_derived(_kept(table, tests, quoted(name)), name, definitions, for_prediction=False)


def _usable(table: Table, study: Study) -> Iterator[Flags]:
    """Yield tests that a row must pass for an analysis to take it."""
    named = {
        flag: _values(table, Variable(names[0]))
        for flag in ("--time", "--entry", "--weights")
        if (names := study.named_columns.get(flag))
    }
    yield from (~(values <= 0) for flag, values in named.items() if flag != "--entry")
    if "--entry" in named:
        yield ~((named["--entry"] < 0) | (named["--entry"] >= named["--time"]))
    if marks_events(study) and (label := table.require(study.label or "", "")).kind() == "number":
        yield ~(label.numbers() < 0)
    for _, expression in terms_of(study):
        if not isinstance(expression, Variable):
            yield _is_ordinary(_values(table, expression))


def _values(table: Table, expression: Expression) -> Floats:
    """Evaluate an expression. Where it cannot be, the run itself will say why."""
    try:
        return evaluate(expression, lambda leaf: numbers_in(table.require(leaf.name, ""), ""))
    except InputError:
        return np.ones(table.n_rows)


def _is_ordinary(values: Floats) -> Flags:
    """Flag the values that are finite, and not so far out that they would dominate a figure."""
    if not (finite := np.isfinite(values)).any():
        return finite
    low, high = np.quantile(values[finite], [0.1, 0.9])
    reach = 2 * (high - low) or np.inf
    return np.asarray(finite & (low - reach <= values) & (values <= high + reach))


def _kept(table: Table, tests: list[Flags], what: str) -> Table:
    kept = np.flatnonzero(np.all([np.ones(table.n_rows, bool), *tests], axis=0))
    if len(kept) < min(table.n_rows, _USUAL_ROWS):
        raise InputError(
            f"Hardly any row within the ranges in [columns] suits {what}: a value must be finite "
            "and within its range, a time or weight above 0, and an entry before its exit. Check "
            "the ranges of the columns that it uses."
        )
    return table.take(kept)


def _chances(table: Table, studies: Sequence[Study], definitions: Definitions) -> Floats:
    """Weigh each row by the smallest of the groups that it is in."""
    groups = [filter_of(table, study).rows(study.where) for study in studies if study.where]
    for name, derivation in definitions.derivations.items():
        if derivation.levels:
            codes = table.require(name, name).levels().codes
            groups += [codes == code for code in range(codes.max() + 1)]
    chances = np.full(table.n_rows, 1 / table.n_rows)
    for group in groups:
        chances = np.maximum(chances, group / (3 * max(group.sum(), 1)))
    return chances


def _places(table: Table) -> Indices:
    """Return where each row that is left stood among those that were drawn."""
    return np.arange(table.n_rows) if table.locations.rows is None else table.locations.rows
