"""Which of the first lines of a file is the header, and where the rows begin."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from unpooled.errors import InputError
from unpooled.tables import limits
from unpooled.tables.cells import Cells
from unpooled.tables.dates import looks_like_date
from unpooled.tables.missing import MAYBE_MISSING, MISSING
from unpooled.tables.numerals import looks_like_number
from unpooled.tables.options import Hints
from unpooled.tables.records import Record
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Remarks
from unpooled.text import counted, quoted

HEAD_RECORDS = 200
_MAX_TITLES = 100
_COMMENT_MARKS = ("#", "|", "%", "//")
_NO_VALUE = frozenset(MISSING + MAYBE_MISSING)


class Layout(NamedTuple):
    names: list[str]  # "" where a column has none
    first_row: int  # an index into the head
    has_header: bool


def find_layout(
    head: list[Record], hints: Hints, header_line: int | None, remarks: Remarks, word: str
) -> Layout:
    """Find the header among the first records that are not empty. `word` is "line" or "row"."""
    if not head:
        after = f" from {word} {header_line} on" if header_line else ""
        raise InputError(f"{remarks.source} is empty{after}.")
    rows = _Head(head, hints)
    place = f"{remarks.source}, {word} "
    if header_line is not None:
        if head[0].line != header_line:
            raise InputError(f"{place}{header_line} is empty, so --header-line cannot name it.")
        at: int | None = 0
    elif hints.rowwise:
        at = _header_by_names(rows, hints, place)
    else:
        at = rows.named_header()
    certain = at is not None and all(map(rows.is_narrow, range(at)))
    if at is None and hints.rowwise:
        return _headerless_rowwise(rows, hints, remarks, word)
    if at is None and hints.columns:
        return _headerless(rows, hints, remarks, word)
    if at is None:
        at = rows.likely_header()
        if rows.is_data(at):
            raise InputError(
                f"{place}{head[at].line} looks like data, so the file seems to have no header. "
                f"Name the columns with --columns A,B,..., or pass --header-line {head[at].line} "
                "if these are their names."
            )
    _report_titles(head[:at], remarks, word, certain)
    remarks.note(f"header on {word} {head[at].line}")
    names = rows.cells[at]
    if names[0].startswith("#") and name_key(names[0][1:]) in hints.wanted():
        names[0] = names[0][1:].strip()  # as numpy.savetxt writes a header
    check_names(names, f"{place}{head[at].line}")
    return Layout(names, at + 1, True)


def is_index_name(name: str) -> bool:
    """Say whether pandas made this name up for the row index."""
    return re.fullmatch(r"unnamed: 0(?:\.\d+)?|__index_level_\d+__", name_key(name)) is not None


def check_names(names: Sequence[str], place: str) -> None:
    if len(names) > limits.MAX_COLUMNS:
        raise InputError(f"{place}: {len(names):,} columns; the limit is {limits.MAX_COLUMNS:,}.")
    if any(len(name) > limits.MAX_CELL_LENGTH for name in names):
        raise InputError(f"{place}: a name has over {limits.MAX_CELL_LENGTH:,} characters.")


def by_name(names: Mapping[int, str], cells_at: Callable[[int], Cells]) -> dict[str, Cells]:
    """Map names to the columns at their places. A repeated name is an error once it is used."""
    places: dict[str, list[int]] = {}
    for index, name in names.items():
        places.setdefault(name_key(name), []).append(index)
    columns = {}
    for first, *others in places.values():
        columns[names[first]] = cells = Cells() if others else cells_at(first)
        if others:
            cells.unreadable = (
                f"is repeated, as columns {first + 1} and {others[0] + 1}; letter case and spacing "
                "do not tell names apart. Rename one"
            )
    return columns


def _check_given(names: Sequence[str]) -> None:
    check_names(names, "--columns")
    counts = Counter(filter(None, map(name_key, names)))
    if repeated := [name for name in names if counts[name_key(name)] > 1]:
        raise InputError(f"--columns: the name {quoted(repeated[0])} is repeated. Rename one.")


def _header_by_names(rows: "_Head", hints: Hints, place: str) -> int | None:
    """Find the first line that holds the wanted names, without looking at the rows below."""
    if hints.columns:
        at = _comments(rows, hints)
        return at if at < len(rows.cells) and hints.is_header(rows.cells[at]) else None
    at = next((at for at, row in enumerate(rows.cells) if hints.is_header(row)), 0)
    cells = rows.cells[at]
    if not hints.wanted() & set(map(name_key, cells)) and any(map(_is_value, cells)):
        raise InputError(
            f"{place}{rows.records[at].line} looks like data, so the file seems to have no header. "
            "Name the columns with --columns A,B,..., or pass --header-line."
        )
    return at


def _comments(rows: "_Head", hints: Hints) -> int:
    """Count the lines at the top that are marked as comments and are too short to be rows."""
    count = 0
    for row in rows.cells:
        if len(row) >= len(hints.columns) or not row[0].startswith(_COMMENT_MARKS):
            break
        count += 1
    return count


def _headerless_rowwise(rows: "_Head", hints: Hints, remarks: Remarks, word: str) -> Layout:
    _check_given(hints.columns)
    at = min(_comments(rows, hints), len(rows.cells) - 1)
    _report_titles(rows.records[:at], remarks, word, certain=False)
    remarks.note("no header; names from --columns")
    return Layout(list(hints.columns), at, False)


def _headerless(rows: "_Head", hints: Hints, remarks: Remarks, word: str) -> Layout:
    _check_given(hints.columns)
    if not all(map(name_key, hints.columns)):
        raise InputError("--columns holds an empty name. Give each column a name.")
    at = 0
    while at < len(rows.cells) - 1 and rows.cannot_be_data(at):
        at += 1
    line = rows.records[at].line
    if rows.heads_values(at) >= 2 and not any(map(_is_value, rows.cells[at])):
        raise InputError(
            f"{remarks.source}, {word} {line} looks like a header, with other names than those "
            f"expected ({quoted(', '.join(hints.columns))}). Rename the columns in the file, "
            "or delete that header."
        )
    _report_titles(rows.records[:at], remarks, word, certain=False)
    remarks.note("no header; names from --columns")
    if _counts_from_zero(rows.cells[at]):
        remarks.warn(f"{word} {line} (0, 1, 2, ...) was read as data; delete it if it is a header")
    # An empty last cell may be a missing value or a separator that ends the line.
    fields = _commonest([len(row) for row in rows.cells[at:]])
    width = fields if fields <= len(hints.columns) else max(map(_extent, rows.cells[at:]))
    names = hints.names_for(width)
    if fields < len(names) or rows.extent > len(names):
        raise InputError(
            f"{remarks.source} has {counted(min(fields, width), 'column')} from {word} {line} on, "
            f"but {len(hints.columns)} names were given for them. Check --columns and --separator."
        )
    if len(names) < len(hints.columns):
        # Unless the last name is the one left out, a wrong guess would shift the others.
        say = remarks.note if names == list(hints.columns[:-1]) else remarks.warn
        say(f"one column fewer than names, so read without {quoted(hints.optional or '')}")
    return Layout(names, at, False)


def _report_titles(titles: list[Record], remarks: Remarks, word: str, certain: bool) -> None:
    if titles:
        first, last = titles[0].line, titles[-1].line
        lines = f"{word} {first}" if first == last else f"{word}s {first} to {last}"
        text = quoted(" ".join(titles[0].cells).strip())
        (remarks.note if certain else remarks.warn)(f"skipped {lines} as a title ({text})")


def _is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def _is_word(cell: str) -> bool:
    return cell.lower() not in _NO_VALUE and not _is_value(cell)


def _counts_from_zero(row: list[str]) -> bool:
    """Say whether this is 0, 1, 2, ..., which pandas writes for columns without names."""
    return len(row) > 2 and row == [str(number) for number in range(len(row))]


def _extent(row: list[str]) -> int:
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def _commonest(numbers: list[int]) -> int:
    return max(Counter(numbers).items(), key=lambda item: (item[1], item[0]))[0]


class _Head:
    """The first records, and the signs by which a header differs from a title and from data."""

    def __init__(self, records: list[Record], hints: Hints) -> None:
        self.records = records
        self.cells = [[cell.strip() for cell in record.cells] for record in records]
        self._hints = hints
        self._wanted = hints.wanted()
        self._filled = [sum(map(bool, row)) for row in self.cells]
        body = self.cells[len(records) // 3 :]
        fields = _commonest([len(row) for row in body])
        self.extent = _commonest([_extent(row) for row in body])
        self._width = max(sum(map(bool, row)) for row in self.cells if len(row) == fields)

    def named_header(self) -> int | None:
        """Find the record that holds most of the wanted names, with no row of data above it."""
        best, best_count = None, 0
        for at, row in enumerate(self.cells[:_MAX_TITLES] if self._wanted else []):
            count = len(self._wanted & set(map(name_key, row)))
            if count > best_count and self._holds_names(at):
                best, best_count = at, count
            full = _extent(row) >= self.extent and not self.is_narrow(at)
            if _is_value(row[0]) or (full and (best is not None or any(map(_is_value, row)))):
                break
        return best

    def likely_header(self) -> int:
        """Find the first wide record, or a wider one soon after it that is clearly a header."""
        count = min(len(self.cells), _MAX_TITLES)
        first = next((at for at in range(count) if not self.is_narrow(at)), 0)
        if first and self.is_data(first) and self.heads_values(first - 1) >= 2:
            return first - 1  # a header with too few names, which the rows will show
        for at in range(first + 1, count):
            unnamed_index = not self.cells[at - 1][0]
            if self._filled[at - 1] + unnamed_index >= self._width:
                break
            wider = self._filled[at] > max(self._filled[first:at])
            words = all(_is_word(cell) for cell in self.cells[at] if cell)
            gap = self.records[at].line > self.records[at - 1].line + 1
            if wider and words and (self.heads_values(at) or (gap and not self.is_data(at))):
                return at
        return first

    def is_data(self, at: int) -> bool:
        row = [cell for cell in self.cells[at] if cell]
        values = sum(map(_is_value, row))
        if self.heads_values(at):
            return values > 1 and 2 * self._recurring(at) >= len(row)
        return values > 0 or 2 * self._recurring(at) >= len(row)

    def heads_values(self, at: int) -> int:
        """Count the columns in which this record has a word above numbers or dates."""
        count = 0
        for index, cell in enumerate(self.cells[at][:200]):
            below = [c for c in self._below(at, index, 20) if c.lower() not in _NO_VALUE]
            count += _is_word(cell) and 2 * sum(map(_is_value, below)) > len(below)
        return count

    def cannot_be_data(self, at: int) -> bool:
        """Say whether this is a title in a file without a header, rather than a short row."""
        first = self.cells[at][0]
        if len(self._hints.columns) < 2 or self._filled[at] >= self._width or not _is_word(first):
            return False
        below = [cell for cell in self._below(at, 0, 50) if cell.lower() not in _NO_VALUE]
        if first.startswith(_COMMENT_MARKS):
            return 2 * sum(cell[0] == first[0] for cell in below) < len(below)
        over_values = 2 * sum(map(_is_value, below)) > len(below)
        return self._filled[at] == 1 and over_values and first[0].isalpha()

    def _holds_names(self, at: int) -> bool:
        """Say whether wanted names stand here as names. A `y` can also be an answer."""
        row = self.cells[at]
        found = [index for index, cell in enumerate(row) if name_key(cell) in self._wanted]
        others = [index for index, cell in enumerate(row) if cell and index not in found]
        if self.is_narrow(at) and (others or len(found) < 2):
            return False
        if self._hints.columns and any(_is_value(row[index]) for index in others):
            return False
        if all(_is_value(row[index]) for index in found):
            return _counts_from_zero(row)
        if self.heads_values(at):
            return True
        repeats = len({row[index] for index in found}) < len(found)
        if self._hints.columns and (repeats or (others and len(found) == 1)):
            return False
        if not all(self._recurs(at, index) for index in found):
            return True
        first = all(map(self.is_narrow, range(at)))
        unique = not any(_is_value(row[index]) or self._recurs(at, index) for index in others)
        return first and bool(others) and unique and not self._hints.columns

    def is_narrow(self, at: int) -> bool:
        row, filled = self.cells[at], self._filled[at]
        if row[0].startswith("#") and at + 1 < len(self.cells):
            # A header can start with "#" too, but then no other header follows it.
            below = self.cells[at + 1]
            words = not any(map(_is_value, below))
            if len(row) != len(self.cells[-1]) or (words and self.heads_values(at + 1)):
                return True
        unnamed_index = len(row) == 2 and not row[0]
        return not unnamed_index and 2 * filled <= self._width

    def _recurring(self, at: int) -> int:
        row = self.cells[at]
        return sum(self._recurs(at, index) for index, cell in enumerate(row) if cell)

    def _recurs(self, at: int, index: int) -> bool:
        """Say whether a different row has the same cell in this column."""
        cells = self.cells[at]
        return any(row[index : index + 1] == [cells[index]] and row != cells for row in self.cells)

    def _below(self, at: int, index: int, count: int) -> list[str]:
        rows = self.cells[at + 1 : at + 1 + count]
        return [row[index] for row in rows if index < len(row) and row != self.cells[at]]
