"""Text for people: cells, counts and lists as they stand in messages and tables."""

import json
import re
import unicodedata
from collections.abc import Iterable
from decimal import ROUND_CEILING, Context

_SIGNED = re.compile(r"[+-](?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?)?", re.ASCII)
# What steers a terminal or reorders the text round it. Spaces and joiners that real names need,
# such as U+00A0 and U+200C, are left alone.
_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff"
    "\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def escaped(text: str) -> str:
    """With each control character as Python would write it."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def escaped_json(encoded: bytes) -> bytes:
    """The same JSON value, with each control character as an escape."""
    return _CONTROLS.sub(lambda found: json.dumps(found[0])[1:-1], encoded.decode()).encode()


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    start = unicodedata.normalize("NFKC", text).lstrip()
    risky = start.startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if risky and not _SIGNED.fullmatch(text) else text


def quoted(text: str, limit: int = 60) -> str:
    """A cell or a name for a message: short, on one line, and harmless to a terminal."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return f'"{shown}..."' if len(text) > limit else f'"{shown}"'


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 row`, `2 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], *, quote: bool = True, most: int = 20) -> str:
    """`"a", "b" and "c"`, cut short after `most` items."""
    items = list(items)
    shown = [quoted(item) if quote else item for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)


def cell(value: object) -> str:
    """A value as it stands in a table for people."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def roughly(value: float, digits: int = 2) -> str:
    """Round a number to its first digits, as in 320 for 317.4."""
    return f"{float(f'{value:.{digits}g}'):g}"


def duration(seconds: float) -> str:
    """Write an estimate of a time in the unit that suits it.

    >>> [duration(seconds) for seconds in (0.2, 95, 1000, 9000)]
    ['1 s', '95 s', '17 min', '2.5 h']
    """
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def volume(size: float) -> str:
    """Write an estimate of a number of bytes.

    >>> [volume(size) for size in (2e4, 4.47e8, 1.26e9, 3.1e12)]
    ['1 MB', '450 MB', '1.3 GB', '3,100 GB']
    """
    unit, name = (1e6, "MB") if size < 1e9 else (1e9, "GB")
    return f"{float(roughly(max(size / unit, 1))):,.10g} {name}"


def percent_above(share: float) -> str:
    """A bound as a percentage, rounded up so that it still holds.

    >>> [percent_above(share) for share in (0.0, 3.21e-5, 0.1234, 12.5)]
    ['0.0001%', '0.0033%', '13%', '1,300%']
    """
    return f"{Context(2, ROUND_CEILING).create_decimal(f'{100 * max(share, 1e-6):.12g}'):,f}%"
