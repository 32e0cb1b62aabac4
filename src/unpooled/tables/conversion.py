"""A whole column converted by its format, run by run. Results are stored beside the cells."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unpooled.tables import allocator, arrow, limits
from unpooled.tables.arrow import Arrow, Rows
from unpooled.tables.cells import Cells
from unpooled.tables.column_format import ColumnFormat, Fault, Target
from unpooled.tables.distinct import DistinctCells
from unpooled.tables.stored import stored_values


class _Converted(NamedTuple):
    values: Cells  # text has become floats or flags; other chunks are shared with the column
    severity: Cells | None  # of each row's fault, if any row has one


class Dictionary(NamedTuple):
    """A column's distinct cells. A row's code is its cell's place among them, or -1 if missing."""

    codes: Cells
    keys: Cells
    spellings: Cells


class _TooManyError(Exception):
    pass


class Conversion:
    """The format is that of the whole column, but a fault counts only in the rows asked for."""

    def __init__(self, cells: Cells, column_format: ColumnFormat) -> None:
        self.cells = cells
        self.format = column_format
        self._converted: dict[Target, _Converted] = {}

    def first_fault(self, target: Target, rows: Rows) -> tuple[int, str, Fault] | None:
        """Find the first of the gravest faults in these rows, with its place and its cell."""
        if not (found := self.severities(target, rows)).any():
            return None
        at = int(found.argmax())
        row = range(len(self.cells))[rows][at] if isinstance(rows, slice) else int(rows[at])
        faults = self._faults(self.cells.run_at(row), target)
        return at, self.cells.cell(row), next(fault for fault in faults if fault.cells[0])

    def severities(self, target: Target, rows: Rows) -> NDArray[np.uint8]:
        """Return each row's severity, or 0. The array is empty if the column has no fault."""
        severity = self._convert(target).severity
        return (
            np.zeros(0, np.uint8) if severity is None else severity.read(rows, np.uint8, _or_zero)
        )

    def values(self, target: Target, rows: Rows) -> NDArray[Any]:
        values = self._convert(target).values
        if target == "missing":
            return values.read(rows, np.bool_, self._missing)
        # Parsed days are floats too, and a missing number such as 99 is not the 99th day.
        parsed_dates = target == "date" and self.cells.has_text
        return values.read(rows, np.float64, self._days if parsed_dates else self.format.values)

    def codes(self, code: Callable[[str, str], int], missing: int) -> Cells:
        """Return `code(key, spelling)` for each row's level, or `missing` if it has none."""
        codes = Cells(self.cells.spill)
        for _, run in self.cells.runs():
            levels = self.format.levels(run)
            table = np.full(len(levels.present), missing)
            table[levels.present] = list(map(code, levels.keys, levels.spellings))
            narrow = table.astype(np.min_scalar_type(-int(table.max()) - 2))
            codes.append(arrow.from_numpy(narrow[levels.codes]))
        return codes

    @cached_property
    def dictionary(self) -> Dictionary | None:
        """List the distinct cells, or give None if they are too many for the memory limit."""
        known: dict[tuple[str, str], int] = {}
        size = 0

        def code(key: str, spelling: str) -> int:
            nonlocal size
            size += 0 if (key, spelling) in known else len(spelling)
            found = known.setdefault((key, spelling), len(known))
            too_many = len(known) > limits.MAX_STREAMED_VALUES or size > limits.MAX_STREAMED_BYTES
            if too_many and self.cells.spill:
                raise _TooManyError
            return found

        try:
            codes = self.codes(code, -1)
        except _TooManyError:
            return None
        lists = (arrow.from_strings([pair[side] for pair in known]) for side in (0, 1))
        return Dictionary(codes, *(Cells.of(texts, self.cells.spill) for texts in lists))

    def _convert(self, target: Target) -> _Converted:
        cells = self.cells
        plain = target == "number" and not (cells.has_dates or cells.has_infinity)
        if not cells.has_text and (plain or target == "missing"):
            return _Converted(cells, None)
        if target not in self._converted:
            self._converted[target] = self._convert_runs(target)
            if self.cells.spill:
                allocator.release_unused()
        return self._converted[target]

    def _convert_runs(self, target: Target) -> _Converted:
        values, faulty = Cells(self.cells.spill), None
        for chunks, run in self.cells.runs():
            start = len(values)
            if isinstance(run, DistinctCells):
                parsed, faults = self.format.parse(run, target)
                values.append(arrow.from_numpy(parsed[run.codes]))
            else:
                faults = self._faults(run, target)
                values.extend(self.cells, chunks)
            if any(fault.cells.any() for fault in faults):
                severity = np.zeros(len(faults[0].cells), np.uint8)
                for rank, fault in enumerate(reversed(faults), 1):
                    severity[fault.cells] = rank
                by_row = severity[run.codes] if isinstance(run, DistinctCells) else severity
                faulty = Cells(self.cells.spill) if faulty is None else faulty
                faulty.append(pa.nulls(start - len(faulty)))
                faulty.append(arrow.from_numpy(by_row))
        if faulty is not None:
            faulty.append(pa.nulls(len(values) - len(faulty)))
        return _Converted(values if self.cells.has_text else self.cells, faulty)

    def _faults(self, run: DistinctCells | Arrow, target: Target) -> list[Fault]:
        if isinstance(run, DistinctCells):
            return self.format.parse(run, target)[1]
        return [] if target == "missing" else self.format.stored_faults(run, target)

    def _missing(self, chunk: Arrow) -> NDArray[Any]:
        parsed = pa.types.is_boolean(chunk.type)
        return arrow.to_mask(chunk) if parsed else np.isnan(self.format.values(chunk))

    def _days(self, chunk: Arrow) -> NDArray[Any]:
        parsed = pa.types.is_float64(chunk.type)
        return stored_values(chunk) if parsed else self.format.values(chunk)


def _or_zero(chunk: Arrow) -> NDArray[Any]:
    return np.zeros(len(chunk), np.uint8) if chunk.null_count else stored_values(chunk)
