"""The rows that a subtraction of one analysis from others would leave.

A party finds these in its own table, for every pair of analyses and for every two that may add up
to a third. The groups of a baseline table or of curves count as filters too. A party need not
know which analyses have opened anything. All list the same differences, so the engine can add
them up.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.formula.conditions import Condition, columns_tested, conjuncts, parse_condition
from unpooled.schema.folds import held_out
from unpooled.schema.levels import matcher
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category, Number
from unpooled.study.base import Study
from unpooled.tables.spelling import name_key

# Stands among the analyses for the derived columns. No analysis can have this name.
DERIVED = "(derived columns)"


class Selection(NamedTuple):
    """How an analysis chooses its rows. All parties know this."""

    conditions: frozenset[Condition]  # those that its filter joins with "and"
    weights: str | None
    columns: frozenset[str]  # that the filter or the weights choose by
    counts_exactly: bool  # whether it opens exact counts of its rows' cells
    has_groups: bool  # whether it opens figures of each group, or of all its rows as one
    by: str | None  # the column of those groups

    @classmethod
    def of(cls, study: Study) -> "Selection":
        conditions = conjuncts(parse_condition(study.where)) if study.where is not None else ()
        columns = map(name_key, filter(None, (*study.tested_columns, study.weights)))
        is_table, has_groups = study.estimator_type == "description", hasattr(study, "by")
        by = name_key(study.grouping[0]) if has_groups and study.grouping else None
        return cls(
            frozenset(conditions), study.weights, frozenset(columns), is_table, has_groups, by
        )

    def differs_from(self, other: "Selection") -> bool:
        return (self.conditions, self.weights) != (other.conditions, other.weights)

    def probes(self, other: "Selection") -> bool:
        """Whether the two differ in a condition on several columns, which can aim at one person."""
        return any(len(columns_tested(part)) > 1 for part in self.conditions ^ other.conditions)


class RowSets(NamedTuple):
    """Sets of one party's rows in one analysis. Each is an integer with a bit for each row."""

    eligible: int = 0  # they meet the filter, and their weight is not 0
    used: int = 0  # they are also complete, and not held out
    untested: int = 0  # they fail the filter only for lack of a cell
    incomplete: int = 0  # they are left out only for lack of a cell, the untested among them
    is_admitted: bool = False  # whether the filter's conditions on `party` let this party in

    @classmethod
    def of(cls, table: PartyTable, study: Study) -> "RowSets":
        assert table.choice is not None
        eligible, complete, untested, is_admitted = table.choice
        used = complete.copy()
        if study.holdout:
            used[complete] = ~held_out(int(complete.sum()), study.holdout, study.seed)
        incomplete = untested | (eligible & ~complete)
        return cls(
            as_bits(eligible), as_bits(used), as_bits(untested), as_bits(incomplete), is_admitted
        )


class Difference(NamedTuple):
    """The rows of one party by which an analysis differs from one or two earlier ones.

    It is unsafe if some party has under k of them outside, and one of those counts against it.
    """

    earlier: tuple[str, ...]
    rows: int
    # How many of them count: those that differ by more than a missing cell. Where even no row at
    # all must be refused, a party counts as one itself.
    counting: int
    # Where groups are compared, the rows that must number k for the difference to be a new one.
    # Otherwise it is only a small group, which its own table hides.
    beside: int | None = None

    @classmethod
    def of(cls, earlier: tuple[str, ...], rows: int, excused: int) -> "Difference":
        return cls(earlier, rows, (rows & ~excused).bit_count())


class Filters:
    """One party's rows in each analysis of a study, in the study's order."""

    def __init__(self, studies: Mapping[str, Study]) -> None:
        self.names, self._studies = list(studies), studies
        self._selections = {name: Selection.of(study) for name, study in studies.items()}
        self._rows = dict.fromkeys(studies, RowSets())
        self._groups: dict[str, dict[str, int]] = {name: {} for name in studies}

    def add(self, name: str, table: PartyTable, columns: Iterable[Number | Category]) -> None:
        """Note an analysis's rows. One that is never added has none, and opens nothing."""
        if table.choice is None or len(self.names) == 1:
            return
        self._rows[name] = RowSets.of(table, self._studies[name])
        for column in columns:
            if isinstance(column, Category) and name_key(column.name) == self._selections[name].by:
                self._groups[name] = _groups(table, column)

    def differences(self, name: str) -> Iterator[Difference]:
        """Yield this analysis's differences from each earlier one, and then from each two."""
        earlier = self.names[: self.names.index(name)]
        for other in earlier:
            yield from self._from_one(name, other)
            if self._selections[name].has_groups and self._selections[other].has_groups:
                yield from self._from_groups(name, other)
        for first, second in combinations(earlier, 2):
            for members in ((first, second, name), (first, name, second), (second, name, first)):
                if self._may_add_up(*members):
                    rows = self._left_over(*members)
                    yield Difference.of((first, second), rows, self._excused(*members))

    def _from_one(self, name: str, other: str) -> Iterator[Difference]:
        selection, theirs = self._selections[name], self._selections[other]
        new, old = self._rows[name], self._rows[other]
        if selection.probes(theirs):
            is_admitted = new.is_admitted or old.is_admitted
            yield Difference((other,), new.eligible ^ old.eligible, int(is_admitted))
        if selection.differs_from(theirs):
            for rows in (new.eligible & ~old.eligible, old.eligible & ~new.eligible):
                yield Difference.of((other,), rows, new.untested | old.untested)
        # A table's groups can part the two directions, however many rows the other one has.
        one_way = [new.used & ~old.used, old.used & ~new.used]
        for rows in one_way if self._count_exactly(name, other) else [new.used ^ old.used]:
            yield Difference.of((other,), rows, self._excused(name, other))

    def _from_groups(self, name: str, other: str) -> Iterator[Difference]:
        """Set each table against the other's groups, and a group against the same in the other."""

        def difference(rows: int, beside: int) -> Difference:
            found = Difference.of((other,), rows, self._excused(name, other))
            return found._replace(beside=beside.bit_count())

        for grouped, whole in ((name, other), (other, name)):
            used, theirs = self._rows[grouped].used, self._rows[whole].used
            for group in self._groups[grouped].values():
                for part in (group, used & ~group):
                    yield difference(part ^ theirs, beside=used & ~part & ~theirs)
        if self._selections[name].by == self._selections[other].by:
            new, old = self._groups[name], self._groups[other]
            for level in (level for level in new if level in old):
                yield difference(new[level] ^ old[level], beside=new[level] & old[level])

    def _may_add_up(self, *names: str) -> bool:
        """Whether three filters all differ, and the first two test a column in common."""
        first, second, _ = selections = [self._selections[name] for name in names]
        pairs = combinations(selections, 2)
        return bool(first.columns & second.columns) and all(a.differs_from(b) for a, b in pairs)

    def _left_over(self, *names: str) -> int:
        """Return the rows that do not cancel in the first two analyses less the third."""
        first, second, whole = (self._rows[name].used for name in names)
        return (first & second) | ((first | second) ^ whole)

    def _count_exactly(self, *names: str) -> bool:
        return all(self._selections[name].counts_exactly for name in names)

    def _excused(self, *names: str) -> int:
        """Return the rows in which these analyses may differ, since those only lack a cell."""
        excused = 0
        for name in () if self._count_exactly(*names) else names:
            excused |= self._rows[name].incomplete
        return excused


def _groups(table: PartyTable, by: Category) -> dict[str, int]:
    """Return the rows that hold each level, by its key; and those with another level or none."""
    assert table.choice is not None
    match, keys = matcher(by.yes_no), [*by.keys, OTHER_LEVEL, MISSING_LEVEL]
    known = {key: place for place, key in enumerate(by.keys)}
    places = np.full(len(table.choice.complete), -1)
    places[table.choice.complete] = table.column(by.name).recoded(
        lambda key: known.get(match(key), len(known)), len(known) + 1, np.intp
    )
    return {key: as_bits(places == place) for place, key in enumerate(keys)}


def places_in(rows: int) -> Indices:
    """List the places of a set's rows in the party's table."""
    packed = np.frombuffer(rows.to_bytes(rows.bit_length() // 8 + 1, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))


def as_bits(flags: Flags) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
