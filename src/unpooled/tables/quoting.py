"""Rewriting the quotes and padding that people type as standard CSV (RFC 4180).

CSV parsers accept a misplaced quote in silence, and then merge rows or drop characters. So the text
is made standard before it is parsed, and a quote that can mean two things is refused with its line.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unpooled.errors import InputError
from unpooled.tables import arrow, limits
from unpooled.tables.arrow import Mask

_INSIDE_QUOTES = rb'(?:[^"]++|"")*+'
_GAPS = (b"  ", b"\n ", b" \n", b"\t")


class QuoteError(Exception):
    """A quote that opens a cell is not closed, or not at the end of a cell."""

    def __init__(self, line: int, open_at_end: bool = False) -> None:
        self.line = line
        self.open_at_end = open_at_end  # more text could still close it

    def explain(self, source: str) -> InputError:
        return InputError(
            f"{source}, line {self.line}: a quote opens a cell and does not close it. "
            'Close it, and write a quote inside a quoted cell twice ("").'
        )


class Block(NamedTuple):
    """Whole records of standard CSV, with the line on which each starts."""

    text: bytes
    lines: NDArray[np.int64]
    next_line: int

    @property
    def has_quoted_line_breaks(self) -> bool:
        return bool(len(self.lines) < self.next_line - self.lines[0])


def standard_blocks(texts: Iterable[bytes], separator: str, line: int) -> Iterator[Block]:
    """Yield pieces of text, which end in line feeds and start on `line`, as standard CSV.

    A record that is cut within a quoted cell moves to the next block. The records before a
    misplaced quote are yielded before QuoteError is raised.
    """
    rest, error = b"", None
    for text in texts:
        text, rest, error = rest + text, b"", None
        if _is_one_record_a_line(text, separator):
            starts_record = np.ones(np.count_nonzero(_where(text, "\n")), np.bool_)
        else:
            text, rest, error = _standardise(text, separator, line)
            starts_record = _starts_record(text)
        if text:
            yield Block(text, line + np.flatnonzero(starts_record), line + len(starts_record))
            line += len(starts_record)
        if error and (not error.open_at_end or len(rest) > limits.MAX_LINE_BYTES):
            break
    if error:
        raise error


def _is_one_record_a_line(text: bytes, separator: str) -> bool:
    """Say whether the text is standard already, and has no line break within a cell."""
    if separator == " " and (text.startswith(b" ") or any(gap in text for gap in _GAPS)):
        return False
    if b'"' not in text:
        return True
    stop = f"\\x{ord(separator):02x}"
    cell = f'(?:"(?:[^"\n]|"")*"|[^"\n{stop}]*)'
    return bool(arrow.matches(arrow.from_strings([text]), f"(?:{cell}[\n{stop}])*")[0])


def _standardise(text: bytes, separator: str, line: int) -> tuple[bytes, bytes, QuoteError | None]:
    """Return the records before the first misplaced quote, the text after them, and the error."""
    standard = bytearray()
    done = record_start = 0
    for cell in _cell_with_quotes(separator).finditer(text) if b'"' in text else ():
        record_start = text.rfind(b"\n", done, cell.start()) + 1 or record_start
        if cell.lastgroup == "misplaced":
            unclosed = re.compile(_INSIDE_QUOTES).fullmatch(text, cell.end()) is not None
            error = QuoteError(line + text.count(b"\n", 0, cell.start()), unclosed)
            return _standardise(text[:record_start], separator, line)[0], text[record_start:], error
        standard += _single_spaced(text[done : cell.start()], separator)
        standard += cell["enclosed"] or b'"%s"' % cell["literal"].replace(b'"', b'""')
        done = cell.end()
    standard += _single_spaced(text[done:], separator)
    return bytes(standard.lstrip(b" ") if separator == " " else standard), b"", None


def _cell_with_quotes(separator: str) -> re.Pattern[bytes]:
    """Match a cell that holds a quote, together with the padding round it."""
    stops = rb" \t\n" if separator == " " else re.escape(separator).encode() + rb"\n"
    padding = {" ": b"", "\t": b" *+"}.get(separator, rb"[ \t]*+")
    enclosed = rb'(?P<enclosed>"%s")%s(?=[%s])' % (_INSIDE_QUOTES, padding, stops)
    # A quote is an ordinary character in `5" nail` and in `"Big" Joe`.
    literal = rb'(?P<literal>(?:[^"%s]++"|"[^"%s]++"(?!"))[^%s]*+)' % (stops, stops, stops)
    return re.compile(
        rb'(?<![^%s])%s(?:%s|%s|(?P<misplaced>"))' % (stops, padding, enclosed, literal)
    )


def _single_spaced(unquoted: bytes, separator: str) -> bytes:
    """Leave one space between the cells of columns that are aligned with spaces and tabs."""
    if separator != " ":
        return unquoted
    unquoted = unquoted.replace(b"\t", b" ")
    while b"  " in unquoted:  # a regular expression takes many times the memory
        unquoted = unquoted.replace(b"  ", b" ")
    return unquoted.replace(b" \n", b"\n").replace(b"\n ", b"\n")


def _starts_record(standard: bytes) -> Mask:
    """Mark the lines that start a record, which are those after an even number of quotes."""
    ends = np.flatnonzero(_where(standard, "\n"))
    within_quotes = np.logical_xor.accumulate(_where(standard, '"'))[ends]
    return ~np.roll(within_quotes, 1)  # the last line ends outside quotes, as the first starts


def _where(text: bytes, character: str) -> Mask:
    return np.equal(np.frombuffer(text, np.uint8), ord(character))
