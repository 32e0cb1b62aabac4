"""When two pieces of text mean the same name, level or answer."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
# A leading zero marks a code, as does a bare exponent such as that of room 2E1.
_NUMBER = re.compile(
    r"[+-]?(?:(?:(?:0|[1-9]\d*)\.\d*|\.\d+)(?:e[+-]?\d{1,3})?|(?:0|[1-9]\d*)(?:e[+-]\d{1,3})?)",
    re.ASCII,
)
_SIGNED = re.compile(r"[+-](?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?)?", re.ASCII)
ANSWERS = {
    **dict.fromkeys(["1", "yes", "y", "true", "t", "ja", "j", "wahr", "waar", "oui", "vrai"], True),
    **dict.fromkeys(["si", "sí", "sì", "sim", "vero", "verdadero", "verdadeiro"], True),
    **dict.fromkeys(["0", "no", "n", "false", "f", "nein", "falsch", "nee", "onwaar"], False),
    **dict.fromkeys(["non", "faux", "não", "nao", "falso", "nej"], False),
}


def name_key(text: str) -> str:
    """Fold Unicode form, letter case and white space. Two names match if their keys are equal."""
    if not text.isascii():
        folded = unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).casefold()
        text = unicodedata.normalize("NFKC", folded)
    return " ".join(text.lower().split())


def level_key(text: str) -> str:
    """Like `name_key`, and one key for every plain spelling of a number.

    >>> [level_key(text) for text in ("1.0", "+1", "0042", " Bern ")]
    ['1', '1', '0042', 'bern']
    """
    key = name_key(text).replace("\u2212", "-")
    if not _NUMBER.fullmatch(key):
        return key
    digits = format(Decimal(key), "f")
    if "." in digits:
        digits = digits.rstrip("0").removesuffix(".")
    return "0" if digits == "-0" else digits


def label_key(text: str) -> str:
    """Like `level_key`, without a final full stop: `>50K.` and `>50K` are one class."""
    key = name_key(text)
    return level_key(key.removesuffix(".") or key)


def yes_no(key: str) -> bool | None:
    """The answer that a level key spells, or None if it is neither yes nor no."""
    return ANSWERS.get(key)


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    start = unicodedata.normalize("NFKC", text).lstrip()
    risky = start.startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if risky and not _SIGNED.fullmatch(text) else text


def quoted(text: str, limit: int = 60) -> str:
    """A cell or a name for a message: short, on one line, and harmless to a terminal."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return f'"{shown}..."' if len(text) > limit else f'"{shown}"'


def counted(count: int, noun: str) -> str:
    """`1 row`, `2 rows`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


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
