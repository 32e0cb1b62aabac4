"""CSV and its relatives."""

import re
from collections import Counter
from contextlib import closing
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unpooled.data import limits
from unpooled.data.arrays import Arrow
from unpooled.data.blocks import BlockParser, as_floats, skip_lines
from unpooled.data.cells import Text, Typed
from unpooled.data.column import Places
from unpooled.data.conventions import MARKS
from unpooled.data.header import HEAD_RECORDS, Hints, Layout, find_layout
from unpooled.data.numerals import Mark
from unpooled.data.reading import Reading
from unpooled.data.records import (
    SEPARATORS,
    QuoteError,
    Record,
    detect_separator,
    parse_separator,
    split_records,
)
from unpooled.data.source import Source
from unpooled.data.table import Remarks, Table
from unpooled.data.text import counted, quoted
from unpooled.data.tidy import Grid, tidy
from unpooled.errors import InputError

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_HEAD_CELLS = 300_000
# Below this size a file costs little, so every cell keeps its spelling.
_LARGE_CHARACTERS = 2**20
# Fractions that cannot be read as thousands.
_FRACTION: dict[Mark, re.Pattern[str]] = {
    mark: re.compile(rf"(?![+-]?[1-9]\d{{0,2}}{sign}\d{{3}}$)[+-]?\d*{sign}\d+(?:[eE][+-]?\d+)?")
    for mark, sign in zip(MARKS, (r"\.", ","), strict=True)
}


def read_delimited(source: Source, reading: Reading, hints: Hints, remarks: Remarks) -> Table:
    text, line, separator = _opening(source, reading, hints)
    remarks.note(f"text, separated by {SEPARATORS.get(separator) or quoted(separator)}")
    source.remark(remarks)
    head = _head(text, separator, line, source.name)
    layout = find_layout(head, hints, reading.header_line, remarks, "line")
    sample = head[layout.first_row :]
    start = sample[0].line if sample and not layout.has_header else _line_after(head, layout)
    names = _names_of_fields(layout, sample, text.split("\n", start - line)[-1])
    mark, floats = _measurements(sample if len(text) > _LARGE_CHARACTERS else [], len(names))
    del text, head, sample

    parser = BlockParser(source.name, separator, len(names), mark)
    columns, lines = _read_columns(source, parser, start, floats)
    _check_unnamed(names, columns, lines, remarks)
    if len(names) == 1 and len(lines) and (gaps := int(lines[-1]) - start + 1 - len(lines)):
        remarks.warn(f"skipped {counted(gaps, 'empty line')}; write NA for a missing cell")
    elif (np.diff(lines) > 1).any():
        remarks.note("some lines are empty or continue a quoted cell")
    return tidy(Grid(names, columns, Places("line", lines)), layout.has_header, remarks, reading)


def _opening(source: Source, reading: Reading, hints: Hints) -> tuple[str, int, str]:
    """The first part of the text that matters, the line that it starts on, and the separator."""
    with closing(source.blocks()) as blocks:
        stated = _SEPARATOR_LINE.match(next(blocks, b"")[:1000].decode(errors="replace"))
    line = reading.header_line or (2 if stated else 1)
    opening = b""
    with closing(source.blocks()) as blocks:
        for block in skip_lines(blocks, line - 1):
            opening += block
            if len(opening) > 2 * _LARGE_CHARACTERS and opening.count(b"\n", 0, 2**25) > 2:
                break
    text = opening.decode()
    if reading.separator is not None or stated:
        return text, line, parse_separator(reading.separator or (stated[1] if stated else ""))
    return text, line, detect_separator(text, [*hints.columns, *hints.expect], len(hints.columns))


def _head(text: str, separator: str, line: int, source: str) -> list[Record]:
    head: list[Record] = []
    cells = 0
    try:
        for record in split_records(text, separator, line):
            if "".join(record.cells).strip():
                head.append(record)
                cells += len(record.cells)
            if len(record.cells) > limits.MAX_COLUMNS:
                raise InputError(
                    f"{source}, line {record.line}: {len(record.cells):,} columns; "
                    f"the limit is {limits.MAX_COLUMNS:,}."
                )
            if len(head) == HEAD_RECORDS or (cells > _HEAD_CELLS and len(head) >= 10):
                break
    except QuoteError as error:
        if not error.open_at_end or len(head) < 2:
            raise error.explain(source) from None
    return head


def _line_after(head: list[Record], layout: Layout) -> int:
    header = head[layout.first_row - 1]
    return header.line + 1 + sum(cell.count("\n") for cell in header.cells)


def _names_of_fields(layout: Layout, sample: list[Record], text: str) -> list[str]:
    """One name for each field of a row; header and rows may differ in empty fields at the end."""
    names = layout.names
    if not sample:
        return names
    width = Counter(len(record.cells) for record in sample).most_common(1)[0][0]
    usual = [record.cells for record in sample if len(record.cells) == width]
    if width <= len(names):
        return names if any(names[width:]) else names[:width]
    if layout.has_header and width == len(names) + 1 and _has_r_row_names(usual, text):
        return ["", *names]
    ends_empty = all(not "".join(cells[len(names) :]).strip() for cells in usual)
    if ends_empty and all(len(record.cells) != len(names) for record in sample):
        return names + [""] * (width - len(names))
    return names


def _has_r_row_names(rows: list[list[str]], text: str) -> bool:
    """R's write.table starts each row with a quoted row number that has no field in the header."""
    if not text.startswith('"') or not all(re.fullmatch("[0-9]{1,12}", row[0]) for row in rows):
        return False
    rising = all(int(a[0]) < int(b[0]) for a, b in pairwise(rows))
    return rising and any(row[-1].strip() for row in rows)


def _measurements(sample: list[Record], width: int) -> tuple[Mark, set[int]]:
    """The columns of varied fractions, whose text is not worth keeping, and their decimal mark."""
    rows = [record.cells for record in sample if len(record.cells) == width]
    found: dict[Mark, set[int]] = {"point": set(), "comma": set()}
    for index, column in enumerate(zip(*rows, strict=True)):
        distinct = {cell.strip() for cell in column}
        if len(distinct) > max(4, len(rows) // 4):
            for mark, fraction in _FRACTION.items():
                if any(map(fraction.fullmatch, distinct)):
                    found[mark].add(index)
    mark = max(found, key=lambda mark: len(found[mark]))
    return mark, found[mark] - found["point" if mark == "comma" else "comma"]


def _read_columns(
    source: Source, parser: BlockParser, start: int, floats: set[int]
) -> tuple[list[Text | Typed], NDArray[np.int64]]:
    numbers = {index: bytearray() for index in floats}
    texts: dict[int, list[Arrow]] = {i: [] for i in range(parser.width) if i not in floats}
    lines = [np.empty(0, np.int64)]
    remaining = set(floats)  # the parser sees it shrink
    for block in parser.parse(skip_lines(source.blocks(), start - 1), start, remaining):
        lines.append(block.lines)
        for index, pieces in texts.items():
            pieces.extend(_pieces(block.columns[index]))
        for index in list(numbers):
            values = as_floats(block.columns[index], parser.mark)
            if values is None:
                del numbers[index]
                remaining.remove(index)
            else:
                numbers[index] += values.data.cast("B") if len(values) else b""
    if spoilt := floats - remaining:
        # These turned out to hold more than plain numbers, and their text is gone by now.
        texts |= {index: [] for index in spoilt}
        for block in parser.parse(skip_lines(source.blocks(), start - 1), start, set()):
            for index in spoilt:
                texts[index].extend(_pieces(block.columns[index]))
    columns: list[Text | Typed] = [
        Typed(np.frombuffer(numbers[index], np.float64), mark=parser.mark)
        if index in numbers
        else Text(pa.chunked_array(texts.pop(index), pa.large_string()))
        for index in range(parser.width)
    ]
    all_lines = np.concatenate(lines)
    if any(len(column) != len(all_lines) for column in columns):
        raise InputError(f"{source.name} changed while it was read. Try again.")
    return columns, all_lines


def _pieces(column: Arrow) -> list[Arrow]:
    column = column.cast(pa.large_string())
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def _check_unnamed(
    names: list[str], columns: list[Text | Typed], lines: NDArray[np.int64], remarks: Remarks
) -> None:
    """A value under no name is what a stray separator earlier in its row leaves behind."""
    first = next((index for index, name in enumerate(names) if name), 0)
    for index in range(first, len(names)):
        if not names[index] and not (blank := columns[index].blank()).all():
            raise InputError(
                f"{remarks.source}, line {lines[blank.argmin()]}: field {index + 1} holds a value, "
                "but its column has no name. Name the column, or correct the row."
            )
