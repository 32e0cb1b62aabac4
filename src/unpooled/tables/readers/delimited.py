"""CSV and its relatives."""

import re
from collections import Counter
from contextlib import closing, suppress
from itertools import chain, pairwise

from unpooled.errors import InputError
from unpooled.tables import arrow, limits
from unpooled.tables.batches import BatchParser, skip_lines
from unpooled.tables.cells import Cells
from unpooled.tables.file import InputFile
from unpooled.tables.header import HEAD_RECORDS, Layout, find_layout
from unpooled.tables.numerals import looks_like_number
from unpooled.tables.options import Hints
from unpooled.tables.quoting import QuoteError
from unpooled.tables.records import (
    SEPARATORS,
    Record,
    detect_separator,
    parse_separator,
    split_records,
)
from unpooled.tables.spelling import name_key
from unpooled.tables.table import RawTable, Remarks
from unpooled.tables.tidy import Grid, tidy
from unpooled.text import counted, quoted

NAME = "delimited text"
IN_FOLDERS = True

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_HEAD_CELLS = 300_000
_OPENING_BYTES = 2**21


def recognises(file: InputFile) -> bool:
    return True


def read(file: InputFile) -> RawTable:
    hints, remarks = file.hints, file.remarks
    text, line, separator = _opening(file)
    remarks.note(f"text, separated by {SEPARATORS.get(separator) or quoted(separator)}")
    head = _head(text, separator, line, file.name)
    layout = find_layout(head, hints, file.options.header_line, remarks, "line")
    names, sample = layout.names, head[layout.first_row :]
    start = sample[0].line if sample and not layout.has_header else _line_after(head, layout)
    if not hints.rowwise:
        names = _names_of_fields(layout, sample, text.split("\n", start - line)[-1])
    grid = _read_rows(file, names, separator, start, sample)
    file.remark_on_encoding()
    _check_unnamed(grid, remarks)
    if len(grid):
        first, last = (int(grid.numbers.cell(row)) for row in (0, len(grid) - 1))
        if len(names) == 1 and (gaps := last - start + 1 - len(grid)):
            remarks.warn(f"skipped {counted(gaps, 'empty line')}; write NA for a missing cell")
        elif last - first >= len(grid):
            remarks.note("some lines are empty or continue a quoted cell")
    return tidy(grid, layout.has_header, remarks, hints.rowwise)


def _read_rows(
    file: InputFile, names: list[str], separator: str, start: int, sample: list[Record]
) -> Grid:
    spill, compactor = file.job.spill, file.job.compactor
    # Under a name such as 2019, a repeated header would pass for a number.
    verbatim = {*map(name_key, file.hints.verbatim), *compactor.nulls}
    plain = [key not in verbatim and not looks_like_number(key) for key in map(name_key, names)]
    first_cells = zip(*(row.cells for row in sample if len(row.cells) == len(names)), strict=True)
    fractional = {
        at for at, cells in enumerate(first_cells) if plain[at] and compactor.holds_fractions(cells)
    }
    floats = set(fractional)  # those that the parser is to try, since their last chunk was plain
    grid = Grid(names, [Cells(spill) for _ in names], "line", Cells(spill))
    from_header = file.hints.rowwise and file.options.separator is None
    parser = BatchParser(file.name, separator, len(names), compactor, from_header)
    # Parsed, a block takes many times its size; but each column of each block costs time.
    blocks = file.blocks(2**20 + 2**15 * len(names) if spill else None)
    for batch in parser.parse(skip_lines(blocks, start - 1), start, floats):
        for at, column in enumerate(grid.columns):
            chunk = batch.columns[at]
            if compactor.large and plain[at] and arrow.is_text(chunk.type):
                compact = compactor.as_fractions if at in fractional else compactor.as_integers
                chunk = compact(chunk)
            if at in fractional and not arrow.is_text(chunk.type):
                column.mark = compactor.mark
                floats.add(at)
            elif compactor.large:
                floats.discard(at)
            column.append(chunk)
        grid.numbers.append(arrow.from_numpy(batch.lines))
        del batch  # before the next one is made
    return grid


def _opening(file: InputFile) -> tuple[str, int, str]:
    """Return the start of the text from the header on, its first line, and the separator."""
    options, hints, opening = file.options, file.hints, b""
    with closing(file.blocks(_OPENING_BYTES)) as blocks:
        first = next(blocks, b"")
        stated = _SEPARATOR_LINE.match(first[:1000].decode(errors="replace"))
        line = options.header_line or (2 if stated else 1)
        for block in skip_lines(chain([first], blocks), line - 1):
            opening += block
            if len(opening) > _OPENING_BYTES and opening.count(b"\n", 0, 2**25) > 10:
                break
    text = opening.decode()
    if options.separator is not None or stated:
        return text, line, parse_separator(options.separator or (stated[1] if stated else ""))
    if hints.rowwise:
        return text, line, _separator_of_header(text, hints)
    return text, line, detect_separator(text, [*hints.columns, *hints.expect], len(hints.columns))


def _separator_of_header(text: str, hints: Hints) -> str:
    """Find what divides the first line with the wanted names, or else take a comma."""
    lines = [line for line in text.split("\n", HEAD_RECORDS)[:HEAD_RECORDS] if line.strip()]
    for line in lines[: 1 if hints.columns else None]:
        widths = {}
        for separator in SEPARATORS:
            with suppress(QuoteError):
                cells = next(split_records(line + "\n", separator, 1)).cells
                if len(cells) > 1 and hints.is_header(cells):
                    widths[separator] = 0 if separator == " " else len(cells)
        if widths or hints.is_header([line.strip('"')]):
            return max(widths, key=widths.__getitem__, default=",")
    # A wanted name is absent, so the file will be refused; its message should list the columns.
    return "," if hints.columns else detect_separator(text, hints.expect, 0)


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
    """Give each field of a row a name. Header and rows may differ in empty last fields."""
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
    """Say whether rows start with the quoted row numbers of R's write.table."""
    if not text.startswith('"') or not all(re.fullmatch("[0-9]{1,12}", row[0]) for row in rows):
        return False
    rising = all(int(a[0]) < int(b[0]) for a, b in pairwise(rows))
    return rising and any(row[-1].strip() for row in rows)


def _check_unnamed(grid: Grid, remarks: Remarks) -> None:
    """Refuse a value under no name, which a stray separator earlier in its row leaves."""
    first = next((index for index, name in enumerate(grid.names) if name), 0)
    for index in range(first, len(grid.names)):
        if not grid.names[index] and not (blank := grid.columns[index].blank()).all():
            raise InputError(
                f"{remarks.source}, {grid.where(int(blank.argmin()))}: field {index + 1} "
                "holds a value, but its column has no name. Name the column, or correct the row."
            )
