"""One named column, converted when it is first used."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from unpooled.arrays.storage import MEMORY
from unpooled.errors import InputError
from unpooled.system.shell import shell_word
from unpooled.tables import limits
from unpooled.tables.arrow import Arrow, Rows
from unpooled.tables.cells import Cells
from unpooled.tables.cellwise import CellRules
from unpooled.tables.codebook import Codebook
from unpooled.tables.column_format import Fault, Kind, Target
from unpooled.tables.conversion import Conversion, Dictionary
from unpooled.tables.distinct import DistinctCells
from unpooled.tables.inference import TableFormat, only_answers, sample_of
from unpooled.tables.locations import RowLocations
from unpooled.tables.missing import MAYBE_MISSING, MISSING, NOT_AVAILABLE
from unpooled.tables.spelling import level_key
from unpooled.tables.stored import stored_spellings, stored_values
from unpooled.text import listed, quoted

_ALL = slice(None)
_NO_ANSWER = (*MISSING, *NOT_AVAILABLE)  # as labels, these are levels but never measurements


class TooVariedError(InputError):
    """A column has more different values than can be listed under a memory limit."""


class Tally(NamedTuple):
    """The levels present in a column, in the order of their keys."""

    keys: list[str]
    spellings: list[str]  # the commonest of each
    counts: NDArray[np.int64]


class Levels(NamedTuple):
    """A tally, with each row's place in it."""

    codes: NDArray[np.int32]  # -1 is missing
    keys: list[str]
    spellings: list[str]
    counts: NDArray[np.int64]


@dataclass(eq=False, repr=False)
class Column:
    """Some or all of the rows of a column. Every array that it returns is the caller's own."""

    name: str
    source: str
    locations: RowLocations
    _conversions: Callable[[CellRules | None, tuple[str, ...], tuple[str, ...]], Conversion]
    rules: CellRules | None = None  # given if each cell is read by itself
    coded: bool = False  # its source says that it holds levels, as a pandas Categorical does
    missing_codes: tuple[str, ...] = ()  # spellings of missing in this column alone
    sure_levels: tuple[str, ...] = ()  # spellings that are not, though they look so
    codebook: Codebook = field(default_factory=Codebook)  # its levels are these labels, if any
    unused_labels: Codebook = field(default_factory=Codebook)  # of a column read by its codes
    subset: str = ""  # how messages name its rows, if they are one party's part of the source
    name_in_file: str = ""  # of a column that the site's mapping has made
    derived_from: tuple[str, ...] = ()  # of a derived column, what the file calls its sources
    _kind: Kind | None = field(default=None, init=False)
    _tally: Tally | None = field(default=None, init=False)

    @property
    def title(self) -> str:
        """Return the words by which a message names the whole column."""
        return f"{self.subset or self.source}, column {self._heading}"

    @property
    def _heading(self) -> str:
        """Return its name for a message, which must lead a reader to the file's own cells."""
        if self.derived_from:
            return f"{quoted(self.name)} (derived from {listed(self.derived_from)})"
        if self.name_in_file == self.name:
            return f"{quoted(self.name)} (as mapped)"
        if self.name_in_file:
            return f"{quoted(self.name_in_file)} (mapped to {quoted(self.name)})"
        return quoted(self.name)

    def __len__(self) -> int:
        return len(self.locations)

    def kind(self) -> Kind:
        """Say what the column holds. Raise InputError for stray cells among numbers or dates."""
        if self._kind is None:
            self.check("missing")
            empty = self._values("missing", slice(100)).all() and self.missing().all()
            kind = "empty" if empty else self._conversion.format.kind
            if not empty and self.is_labelled():
                kind = "yesno" if only_answers(list(self.codebook.labels.values())) else "text"
            elif (kind == "number" or kind == "date") and not self.rules:
                self.check(kind)
            self._kind = kind
        return self._kind

    def is_labelled(self) -> bool:
        """Say whether most values have labels. An age with a label for 99 stays a number."""
        if not self.codebook.labels or self.codebook.is_factor:
            return bool(self.codebook.labels)
        conversion = self._conversions(self.rules, self.missing_codes, self._sure_levels)
        if conversion.dictionary is None:
            return False
        codes = set(conversion.dictionary.keys.strings())
        return 2 * len(codes & self.codebook.labels.keys()) > len(codes)

    def check(self, target: Target, part: slice = _ALL) -> None:
        """Raise the InputError that converting these rows would."""
        if found := self._conversion.first_fault(target, self._rows(part)):
            row, cell, fault = found
            word = self.name if self.name.replace("_", "").isalnum() else shell_word(self.name)
            advice = fault.advice.format(name=quoted(word, 200)[1:-1])
            where = self.where((part.start or 0) + row)
            raise InputError(f"{where}: {quoted(cell)} {fault.problem}. {advice}")

    def faults(self, target: Target) -> Iterator[tuple[NDArray[np.intp], Fault]]:
        """Yield all rows that cannot be converted, grouped by their fault."""
        severities = self._conversion.severities(target, self._rows())
        for severity in np.unique(severities[severities > 0])[::-1]:
            rows = np.flatnonzero(severities == severity)
            found = self._conversion.first_fault(target, self._rows(slice(rows[0], rows[0] + 1)))
            assert found is not None
            yield rows, found[2]

    def as_written(self) -> list[str]:
        """Return each cell, missing or not, as it is written or as its label."""
        texts, labels = list[str](), self.codebook.labels
        for _, run in self._conversion.cells.runs():
            if isinstance(run, DistinctCells):
                texts += np.array(run.values.to_pylist(), object)[run.codes].tolist()
            else:
                texts += stored_spellings(run)
        texts = np.array(texts, object)[self._rows()].tolist()
        return [labels.get(level_key(text), text) for text in texts] if labels else texts

    @property
    def doubt(self) -> str:
        """Return a warning about how its numbers were read, or "" if there is none."""
        doubt = self._conversion.format.doubt
        return doubt and f"{self.title} {doubt.format(name=quoted(self.name))}"

    def cell(self, row: int) -> str:
        """Return one cell as it is written."""
        rows = self.locations.rows
        return self._conversion.cells.cell(row if rows is None else int(rows[row]))

    def numbers(self, part: slice = _ALL) -> NDArray[np.float64]:
        """Return floats, with NaN for missing. Raise InputError for any other odd cell."""
        return self.as_codes()._values("number", part)

    def dates(self, part: slice = _ALL) -> NDArray[np.float64]:
        """Return days since 1970-01-01, with NaN for a missing cell."""
        return self._values("date", part)

    def missing(self) -> NDArray[np.bool_]:
        """Mark the missing cells. Raise InputError for an `NA` or `None` that needs --na."""
        return self._values("missing", _ALL)

    def spellings(self) -> dict[tuple[str, str], int]:
        """Count the cells that hold each level's key in each of its spellings."""
        codes, keys, spellings = self._dictionary()
        counts = np.zeros(len(keys) + 1, np.int64)
        for chunk in MEMORY.chunks(len(self), 16 if len(keys) < 10_000 else 1):
            counts += np.bincount(codes.read(self._rows(chunk), np.intp) + 1, minlength=len(counts))
        pairs = map(self.codebook.level, keys.strings(), spellings.strings())
        uses: dict[tuple[str, str], int] = {}
        for pair, count in zip(pairs, counts[1:].tolist(), strict=True):
            if count:
                uses[pair] = uses.get(pair, 0) + count
        return uses

    def tally(self) -> Tally:
        tally = self._tally or _tally(self.spellings())
        self._tally = tally if len(tally.keys) <= limits.MAX_CLASSES else None
        return Tally(list(tally.keys), list(tally.spellings), tally.counts.copy())

    def levels(self) -> Levels:
        tally = self.tally()
        places = {key: place for place, key in enumerate(tally.keys)}
        return Levels(self._recoded(lambda key: places.get(key, -1), -1, np.int32), *tally)

    def recoded(self, place: Callable[[str], int], missing: int, dtype: DTypeLike) -> NDArray[Any]:
        """Return `place(key)` for each row's level, and `missing` for a row that has none."""
        if not self.rules or self.rules.declared:
            return self._recoded(place, missing, dtype)

        def place_or_missing(key: str) -> int:  # by itself, a `-` is a level only if it was named
            return missing if place(key) < 0 and key in MAYBE_MISSING else place(key)

        return self._recoded(place_or_missing, missing, dtype)

    def texts(self) -> list[str]:
        """Return each cell as it is written, without padding, and "" for a missing one."""
        codes, _, spellings = self._dictionary()
        return list(np.array([*spellings.strings(), ""], object)[codes.read(self._rows(), np.intp)])

    def notes(self) -> list[str]:
        """Describe in plain words how the column was read."""
        notes, book = (
            self._conversion.format.notes(sample_of(self._conversion.cells)),
            self.codebook,
        )
        notes += [f"labels {book.in_words()}"] if book.is_recoding else []
        return notes + ([f"declared missing: {listed(book.missing)}"] if book.missing else [])

    def where(self, row: int) -> str:
        return f"{self.locations.in_source(self.source, row)}, column {self._heading}"

    def take(self, rows: NDArray[np.intp]) -> "Column":
        """Select rows. They keep their line numbers and the format of the whole column."""
        return replace(self, locations=self.locations.take(rows))

    def read_by(self, rules: CellRules | None) -> "Column":
        """Return the column with each cell read by itself, or for None, by the whole column."""
        return replace(self, rules=rules)

    def with_missing(self, codes: Iterable[str]) -> "Column":
        """Return the column with these codes missing too. A label stands for its code."""
        codes = (*self.missing_codes, *codes)
        codes += tuple(self.codebook.codes_for(codes))
        return replace(self, missing_codes=codes, codebook=self.codebook.without(codes))

    def with_labels(self, codebook: Codebook) -> "Column":
        return replace(self, codebook=codebook)

    def as_codes(self) -> "Column":
        """Return the column without its labels. A code labelled `N/A` is then missing."""
        if not (book := self.codebook).labels:
            return self
        column = self.with_missing(book.codes_for(_NO_ANSWER))
        return replace(column, codebook=Codebook(), unused_labels=column.codebook)

    def in_terms_of(self, levels: Iterable[str]) -> "Column":
        """Return the column by its codes or by its labels, whichever these levels use."""
        keys, book = frozenset(map(level_key, levels)), self.codebook
        if keys & book.keys.keys() and not book.codes_for(keys):
            column = replace(self, codebook=Codebook(), unused_labels=book)
        elif book.is_recoding:
            column = self.with_labels(replace(book, joined=book.joined | keys))
        else:
            column = self
        kept = sorted(keys & {*MISSING, *MAYBE_MISSING} - {*self.sure_levels})
        return column.with_levels([*self.sure_levels, *kept]) if kept else column

    def limited_to(self, levels: Sequence[str]) -> "Column":
        """Do as `in_terms_of` for a full list of levels. An unlisted `N/A` is missing."""
        book = self.codebook
        named = {*book.codes_for(levels), *map(level_key, levels)}
        unnamed = [code for code in book.codes_for(_NO_ANSWER) if code not in named]
        return (self.with_missing(unnamed) if unnamed else self).in_terms_of(levels)

    def with_levels(self, levels: Iterable[str]) -> "Column":
        """Return the column with these as levels, even if they are spelt like `None` or `NA`."""
        keys = (level.strip().lower() for level in levels)
        return replace(self, sure_levels=tuple(k for k in keys if k in (*MISSING, *MAYBE_MISSING)))

    @property
    def _sure_levels(self) -> tuple[str, ...]:
        """Return the spellings that look missing but are levels, by declaration or label."""
        labels = self.codebook.labels
        return (*self.sure_levels, *(k for k in (*MISSING, *MAYBE_MISSING) if k in labels))

    @cached_property
    def _conversion(self) -> Conversion:
        codes = self.missing_codes
        if unanswered := self.codebook.codes_for(_NO_ANSWER):
            holds_levels = self.rules.holds == "levels" if self.rules else self.is_labelled()
            codes += () if holds_levels else tuple(unanswered)
        return self._conversions(self.rules, codes, self._sure_levels)

    def _rows(self, part: slice = _ALL) -> Rows:
        return part if self.locations.rows is None else self.locations.rows[part]

    def _values(self, target: Target, part: slice) -> NDArray[Any]:
        self.check(target, part)
        return self._conversion.values(target, self._rows(part))

    def _recoded(self, place: Callable[[str], int], missing: int, dtype: DTypeLike) -> NDArray[Any]:
        self.check("missing")
        labels = self.codebook.keys
        if (dictionary := self._conversion.dictionary) is None:
            codes = self._conversion.codes(lambda key, _: place(labels.get(key, key)), missing)
            return codes.read(self._rows(), dtype)
        keys = (labels.get(key, key) for key in dictionary.keys.strings())
        table = np.array([*map(place, keys), missing], dtype)

        def look_up(codes: Arrow) -> NDArray[Any]:
            return table.take(stored_values(codes))

        return dictionary.codes.read(self._rows(), dtype, look_up)

    def _dictionary(self) -> Dictionary:
        self.check("missing")
        if (dictionary := self._conversion.dictionary) is None:
            raise TooVariedError(
                f"{self.title} has too many different values to list under --memory "
                f"(the limit is {limits.MAX_STREAMED_VALUES:,}, or "
                f"{limits.MAX_STREAMED_BYTES // 2**20} MiB of text). None of them has left. "
                "If it is an identifier or free text, leave it out with --drop; "
                "else declare its --levels."
            )
        return dictionary


def make_column(
    name: str, source: str, locations: RowLocations, cells: Cells, formats: TableFormat
) -> Column:
    """Make a column whose conversions are shared by all selections of its rows."""

    @cache
    def conversion(
        rules: CellRules | None, codes: tuple[str, ...], levels: tuple[str, ...]
    ) -> Conversion:
        if cells.unreadable:
            raise InputError(
                f"{source}, column {quoted(name)} {cells.unreadable}, or leave it out with --drop."
            )
        if rules is None:
            return Conversion(cells, formats.of(cells, codes).with_levels(levels))
        kind = formats.evidence(cells, codes).kind
        by_cell = rules.format(formats.options_with(codes), kind)
        return Conversion(cells, by_cell.with_levels(levels if rules.holds == "levels" else ()))

    column = Column(name, source, locations, conversion, codebook=cells.codebook)
    if not cells.codebook.labels:
        return column
    return column.with_missing(cells.codebook.codes_for(formats.options.missing_values))


def _tally(uses: dict[tuple[str, str], int]) -> Tally:
    commonest: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for key, spelling in sorted(uses, key=lambda pair: (-uses[pair], len(pair[1]), pair[1])):
        commonest.setdefault(key, spelling)
        totals[key] += uses[key, spelling]
    keys = sorted(commonest)
    counts = np.array([totals[key] for key in keys], np.int64)
    return Tally(keys, [commonest[key] for key in keys], counts)
