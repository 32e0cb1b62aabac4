"""The first records of delimited text, and the separator that they show."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice, takewhile
from typing import NamedTuple

from unpooled.errors import InputError
from unpooled.tables import limits
from unpooled.tables.numerals import looks_like_number
from unpooled.tables.quoting import QuoteError, standard_blocks
from unpooled.tables.spelling import name_key
from unpooled.text import quoted

SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}

_SAMPLE_RECORDS = 50
_SAMPLE_CHARACTERS = 2**20


class Record(NamedTuple):
    line: int
    cells: list[str]


def split_records(text: str, separator: str, line: int) -> Iterator[Record]:
    """Yield the records of text that ends in a line feed and starts on the given line.

    This serves to find the layout. Titles and headers differ in width, which Arrow does not allow.
    """
    # Under a wrong separator, a whole line is one cell.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_LINE_BYTES))
    stream = io.BytesIO(text.encode())
    pieces = (b"".join(stream.readlines(2**power)) for power in count(12))
    for block in standard_blocks(takewhile(bool, pieces), separator, line):
        rows = csv.reader(io.StringIO(block.text.decode()), delimiter=separator)
        for first_line, cells in zip(block.lines.tolist(), rows, strict=True):
            yield Record(first_line, cells or [""])


def parse_separator(option: str) -> str:
    names = {name: separator for separator, name in SEPARATORS.items()}
    separator = {**names, "\\t": "\t", "pipe": "|"}.get(option.lower(), option)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(f"--separator {quoted(option)} must be one ASCII character, tab or space.")
    return separator


def detect_separator(text: str, wanted: Sequence[str], n_columns: int) -> str:
    """Choose the separator that brings out the wanted names, else that which splits most evenly."""
    text = text[: text.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    keys = {name_key(name) for name in wanted}
    samples = {separator: _sample(text, separator) for separator in SEPARATORS}
    scores = {
        separator: _score(rows, separator, keys, n_columns) for separator, rows in samples.items()
    }
    # Ties go to the first: commas also occur inside numbers, and spaces inside text.
    best = max(scores, key=scores.__getitem__)
    if scores[best] > 0 and not _one_column(samples[best], best, keys, n_columns):
        return best
    return next((s for s in ",;\t|" if all(len(row) == 1 for row in samples[s])), ",")


def _sample(text: str, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    filled = (r.cells for r in split_records(text, separator, 1) if "".join(r.cells).strip())
    with suppress(QuoteError):
        rows.extend(islice(filled, _SAMPLE_RECORDS))
    return rows


def _score(rows: list[list[str]], separator: str, keys: set[str], n_columns: int) -> float:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0
    width, n_rows = max(widths.items(), key=lambda item: (item[1], item[0]))
    even = n_rows / len(rows)
    cells = [cell.strip() for row in rows[-5:] for cell in row[:50]]
    named = any(keys & set(map(name_key, row[:1000])) for row in rows[:20] if len(row) == width)
    others = [other for other in '\t;|,"' if other != separator]
    words = [cell for cell in cells if not looks_like_number(cell)]
    # Cells that still hold another separator suggest that the lines were cut in the wrong places.
    leftovers = sum(any(other in cell for other in others) for cell in words) / len(cells)
    if separator == " ":
        numeric = 1 - len(words) / len(cells)
        cut_after_comma = any(cell.endswith((",", ";")) for cell in cells)
        return even / 2 if even > 0.8 and not cut_after_comma and (named or numeric >= 0.2) else 0
    fits = n_columns > 0 and n_columns - 1 <= width <= n_columns
    return max(even + named + fits / 2 - leftovers / 2, 0.01)


def _one_column(rows: list[list[str]], separator: str, keys: set[str], n_columns: int) -> bool:
    """Say whether the separator is part of the cells, as in one column of decimal commas."""
    if n_columns == 1 and len(rows[0]) > 1:
        return not keys & set(map(name_key, rows[0]))
    below = rows[1:]
    if n_columns > 1 or len(rows[0]) > 1 or separator not in ", ":
        return False
    return all(looks_like_number(separator.join(row).strip()) for row in below if len(row) > 1)
