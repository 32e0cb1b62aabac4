"""The few rows that an analysis's derived columns would single out, as its screening sees them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from unpooled.errors import InputError
from unpooled.formula.conditions import columns_tested
from unpooled.privacy.disclosure.filters import DERIVED, Difference, Filters, as_bits
from unpooled.protocols.screening import Screenings
from unpooled.schema.definitions import Definitions
from unpooled.schema.derived import Evaluation
from unpooled.schema.party_table import PartyTable, filter_of
from unpooled.schema.splits import Split, derived_splits, filter_splits
from unpooled.schema.types import Category, Number
from unpooled.study.base import Study
from unpooled.tables.table import Table


class SetApart(NamedTuple):
    rows: int  # with a bit for each of the party's rows
    columns: tuple[str, ...]  # the derived columns whose conditions set them apart
    is_aimed: bool = False  # whether no row at all is refused like a few, so that neither shows


class DerivedFilters(Filters):
    """Also compares the splits of derived columns, and sees through those in a filter."""

    def __init__(self, studies: Mapping[str, Study]) -> None:
        super().__init__(studies)
        self._definitions = Definitions.of_all(studies.values())
        self._splits = {k: derived_splits(own, self._definitions) for k, own in studies.items()}
        self._tables: dict[str, Table | None] = {}
        self.names += [DERIVED] * any(self._splits.values())
        for name, selection in self._selections.items():
            columns = self._definitions.source_keys(selection.columns)
            self._selections[name] = selection._replace(columns=columns)

    def add(self, name: str, table: PartyTable, columns: Iterable[Number | Category]) -> None:
        super().add(name, table, columns)
        self._tables[name] = table.whole

    def differences(self, name: str) -> Iterator[Difference]:
        yield from super().differences(name)
        earlier = self.names[: self.names.index(name)]
        for other in earlier:
            if self._probes_through_derived(name, other):
                new, old = self._rows[name], self._rows[other]
                is_admitted = new.is_admitted or old.is_admitted
                yield Difference((other,), new.eligible ^ old.eligible, int(is_admitted))
        for rows, _, is_aimed in self.set_apart(name):
            yield Difference((DERIVED,), rows, 1 if is_aimed else rows.bit_count())

    def _probes_through_derived(self, name: str, other: str) -> bool:
        """Tell whether two filters differ in a derived column that stands on several others."""
        differing = self._selections[name].conditions ^ self._selections[other].conditions
        names = map(columns_tested, differing)
        return any(len(own) == 1 < len(self._definitions.source_keys(own)) for own in names)

    def set_apart(self, name: str) -> Iterator[SetApart]:
        """Yield each set of an analysis's rows that must not be few."""
        own, earlier = self._splits[name], self.names[: self.names.index(name)]
        sides, used = cache(lambda split: self._sides(name, split)), self._rows[name].used
        for split in own:
            for rows in sides(split) if split.is_aimed or split.is_inner else ():
                if split.is_aimed:
                    yield SetApart(rows, (split.owner,), is_aimed=True)
                if split.is_inner and split.is_chosen:
                    yield from (SetApart(some, (split.owner,)) for some in (rows, rows & used))
        before = [split for other in earlier for split in self._splits[other] if split not in own]
        filters = [s for k in earlier for s in filter_splits(self._studies[k], self._definitions)]
        pairs = [
            *combinations(own, 2),
            *product(own, dict.fromkeys([*before, *filters])),
            *product(filter_splits(self._studies[name], self._definitions), dict.fromkeys(before)),
        ]
        for first, second in (pair for pair in pairs if pair[0].may_be_subtracted(pair[1])):
            (true, false), (also_true, also_false) = sides(first), sides(second)
            differing = (true & also_false) | (false & also_true)
            agreeing = (true & also_true) | (false & also_false)  # few, if they are opposites
            owners = tuple(dict.fromkeys(filter(None, (first.owner, second.owner))))
            for rows in (differing, agreeing):
                yield SetApart(rows, owners)
                if first.owner and second.owner:
                    yield SetApart(rows & used, owners)

    def _sides(self, name: str, split: Split) -> tuple[int, int]:
        """Return the rows of an analysis's whole table that meet a condition, and that fail it."""
        with suppress(InputError):  # the site's mapping may give a column without its sources
            if (table := self._tables.get(name)) is not None:
                if split.owner:
                    evaluation = Evaluation(table, split.owner, self._definitions, by_cell=False)
                    truth = evaluation.truth(split.condition)
                else:
                    truth = filter_of(table, self._studies[name]).answers(split.condition)
                return as_bits(truth == 1), as_bits(truth == 0)
        return 0, 0


def screenings_of(studies: Mapping[str, Study]) -> Screenings:
    return Screenings(DerivedFilters(studies), passed={DERIVED})
