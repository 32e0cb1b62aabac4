"""What reading gives: a table of named columns, or a matrix of unnamed numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays.storage import MEMORY, Storage
from unpooled.errors import InputError
from unpooled.tables import arrow
from unpooled.tables.cells import Cells
from unpooled.tables.column import Column, make_column
from unpooled.tables.inference import TableFormat
from unpooled.tables.locations import FileRows, RowLocations
from unpooled.tables.numerals import looks_like_number
from unpooled.tables.options import Hints, ReadOptions
from unpooled.tables.spelling import name_key, yes_no
from unpooled.text import listed, quoted

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass
class Remarks:
    """What a reader has to say about one source. A warning is also a note."""

    source: str
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def warn(self, text: str) -> None:
        self.notes.append(text)
        self.warnings.append(f"{self.source}: {text}.")


class RawTable(NamedTuple):
    """What a reader gives for one file: cells by column name, not yet converted."""

    columns: dict[str, Cells]
    rows: FileRows


class Table:
    """Named columns of one length. `notes` say how they were read; `warnings` must be shown."""

    def __init__(
        self,
        columns: Sequence[Column],
        locations: RowLocations,
        remarks: Remarks,
        storage: Storage = MEMORY,
    ) -> None:
        self.storage = storage  # where its encoded form is to be kept
        self.source = remarks.source
        self.names = [column.name for column in columns]
        self.n_rows = len(locations)
        self.notes = list(remarks.notes)
        self.warnings = list(remarks.warnings)
        self._columns = {name_key(column.name): column for column in columns}
        self.locations = locations

    @property
    def columns(self) -> list[Column]:
        return list(self._columns.values())

    def find(self, name: str) -> Column | None:
        return self._columns.get(name_key(name))

    def require(self, name: str, flag: str) -> Column:
        """Return the column that an option names."""
        if (column := self.find(name)) is None:
            raise InputError(
                f"{self.source} has no column {quoted(name)}, which {flag} names. "
                f"Its columns are {listed(self.names)}."
            )
        return column

    def where(self, row: int) -> str:
        return self.locations.where(row)

    @property
    def gaps(self) -> int:
        """Count the lines between a file's first row and its last that begin no row."""
        return sum(file.gaps() for file in self.locations.files)

    def take(self, rows: NDArray[np.intp]) -> "Table":
        # Columns that share their locations go on sharing them, and so one array of row numbers.
        shared = {id(c.locations): c.locations for c in self._columns.values()}
        shared[id(self.locations)] = self.locations
        taken = {key: locations.take(rows, self.storage) for key, locations in shared.items()}
        columns = [replace(c, locations=taken[id(c.locations)]) for c in self._columns.values()]
        return Table(columns, taken[id(self.locations)], self._remarks(), self.storage)

    def with_column(self, column: Column) -> "Table":
        """Return a table with this column added, or put in the place of the one with its name."""
        if len(column) != self.n_rows:
            raise InputError(
                f"{self.source} has {self.n_rows} rows; {quoted(column.name)} has {len(column)}."
            )
        return self.with_columns([column])

    def with_columns(self, columns: Sequence[Column]) -> "Table":
        """Return a table with these columns in the places of those with their names."""
        merged = self._columns | {name_key(column.name): column for column in columns}
        return self.with_only(list(merged.values()))

    def with_only(self, columns: Sequence[Column]) -> "Table":
        """Return a table of the same rows that has these columns and no others."""
        return Table(columns, self.locations, self._remarks(), self.storage)

    def without(self, name: str) -> "Table":
        kept = [column for key, column in self._columns.items() if key != name_key(name)]
        return self.with_only(kept)

    def with_missing(self, codes: Mapping[str, Sequence[str]]) -> "Table":
        """Return a table in which these values are missing, in the named columns that it has."""
        found = ((self.find(name), values) for name, values in codes.items())
        return self.with_columns([c.with_missing(values) for c, values in found if c is not None])

    def _remarks(self) -> Remarks:
        return Remarks(self.source, self.notes, self.warnings)


@dataclass
class Matrix:
    """Unnamed numeric columns. From a LIBSVM file, column j holds index j as it is written."""

    source: str
    values: "NDArray[np.float64] | csr_array"
    label: Column | None = None
    libsvm: bool = False
    lines: NDArray[Any] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    def where(self, row: int) -> str:
        number = row + 1 if self.lines is None else self.lines[row]
        return f"{'line' if self.libsvm else 'row'} {number}"

    def take(self, rows: NDArray[np.intp]) -> "Matrix":
        label = None if self.label is None else self.label.take(rows)
        lines = np.arange(1, self.n_rows + 1) if self.lines is None else self.lines
        return replace(self, values=self.values[rows], label=label, lines=lines[rows])


def make_table(
    columns: Mapping[str, Cells],
    locations: RowLocations,
    remarks: Remarks,
    options: ReadOptions,
    storage: Storage = MEMORY,
    hints: Hints = Hints(),  # noqa: B008
) -> Table:
    codes = options.missing_by_column(columns)
    formats = TableFormat(
        list(columns.values()), replace(options, missing_values=tuple(codes.pop(None)))
    )
    made = []
    for name, cells in columns.items():
        column = make_column(name, remarks.source, locations, cells, formats)
        missing = codes.pop(name_key(name), ())
        made.append(column.with_missing(missing) if missing else column)
    for absent, values in codes.items():
        _report_absent(str(absent), values[0], columns, remarks, hints)
    table = Table(made, locations, remarks, storage)
    for name in options.blank_as_no:
        if table.find(name) is not None or not hints.partial:
            table = table.with_column(_ticks(table.require(name, "--blank-as-no"), formats, hints))
    return table


def _ticks(column: Column, formats: TableFormat, hints: Hints) -> Column:
    if hints.rowwise:
        raise InputError("--privacy dp does not take --blank-as-no. Fill the cells in the file.")
    if len(marks := [key for key in column.tally().keys if yes_no(key) is None]) > 1:
        raise InputError(
            f"{column.title} holds {listed(marks, most=3)}, so it is not one box that is ticked or "
            "blank. Take it out of --blank-as-no."
        )
    ticked = column.recoded(lambda key: yes_no(key) is not False, 0, np.int8)
    cells = Cells.of(arrow.from_strings(["no", "yes"]).take(arrow.from_numpy(ticked)))
    return make_column(column.name, column.source, column.locations, cells, formats)


def _report_absent(
    name: str, value: str, columns: Mapping[str, Cells], remarks: Remarks, hints: Hints
) -> None:
    """Refuse or warn of `name=value` in --missing-values, where there is no such column."""
    texts = (text for cells in columns.values() for text in cells.texts())
    if not hints.rowwise and any(text.spelt(f"{name}={value}").any() for text in texts):
        return
    lack = f"no column {quoted(name)}, which --missing-values names"
    if looks_like_number(value) and not hints.partial:
        raise InputError(f"{remarks.source} has {lack}. Its columns are {listed(columns)}.")
    remarks.warn(f"it has {lack}")
