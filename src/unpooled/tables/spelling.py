"""When two pieces of text mean the same name, level or answer."""

import csv
import io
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
ANSWERS = {
    **dict.fromkeys(["1", "yes", "y", "true", "t", "ja", "j", "wahr", "waar", "oui", "vrai"], True),
    **dict.fromkeys(["si", "sí", "sì", "sim", "vero", "verdadero", "verdadeiro"], True),
    **dict.fromkeys(["0", "no", "n", "false", "f", "nein", "falsch", "nee", "onwaar"], False),
    **dict.fromkeys(["non", "faux", "não", "nao", "falso", "nej"], False),
    "checked": True,
    "unchecked": False,  # REDCap's boxes
}


def names_in(text: str) -> list[str]:
    """Split a list at its commas. A name that holds one goes in double quotes, as in CSV."""
    line = text.replace("\r", " ").replace("\n", " ")
    return [
        name.strip() for name in next(csv.reader([line], skipinitialspace=True)) if name.strip()
    ]


def names_as_text(names: Iterable[str]) -> str:
    """Write a list so that `names_in` reads it back."""
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


def name_key(text: str) -> str:
    """Fold Unicode form, letter case and white space. Two names match if their keys are equal."""
    if not text.isascii():
        folded = unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).casefold()
        text = unicodedata.normalize("NFKC", folded)
    return " ".join(text.lower().split())


def level_key(text: str) -> str:
    """Fold text as `name_key` does, and give every plain spelling of a number one key.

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


def alike(texts: Iterable[str], keys: Iterable[str]) -> list[str]:
    """Return the first group of texts that share a key, or nothing if all keys differ."""
    groups: dict[str, list[str]] = {}
    for text, key in zip(texts, keys, strict=True):
        groups.setdefault(key, []).append(text)
    return next((group for group in groups.values() if len(group) > 1), [])


def is_number(key: str) -> bool:
    """Say whether a level key spells a number. One with a leading zero is a code, and does not."""
    return re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", key) is not None


def label_key(text: str) -> str:
    """Return the `level_key` without a final full stop: `>50K.` and `>50K` are one class."""
    key = name_key(text)
    return level_key(key.removesuffix(".") or key)


def yes_no(key: str) -> bool | None:
    """Return the answer that a level key spells, or None if it is neither yes nor no."""
    return ANSWERS.get(key)
