"""Spotting a column that names people or holds free text, before any of its values leaves."""

import re

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays.storage import MEMORY
from unpooled.errors import InputError
from unpooled.tables.column import Column
from unpooled.tables.column_format import Kind
from unpooled.tables.spelling import name_key
from unpooled.text import quoted

_FEWEST_VALUES = 10
_ID_WORDS = {"id", "identifier", "uuid", "guid", "mrn", "ssn", "iban", "passport", "phone"}
_SERIAL_WORDS = {"no", "nr", "num", "number", "key", "index", "row", "record", "account", "patient"}
_PERSON_WORDS = {
    "pat", "patient", "subject", "subj", "participant", "person", "customer", "client", "user",
    "member", "case", "row", "record", "account", "medical", "study", "unique",
}  # fmt: skip
_NAME_WORDS = {"name", "surname", "email", "address", "comment", "comments", "note", "notes"}
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")


def refuse_identifier(column: Column, kind: Kind, wanted: bool) -> None:
    """`wanted` says that the user named this column, which overrules the weaker signs."""
    words = _words(column.name)
    if kind == "number" and not wanted and _is_serial(column, words):
        sign, cure = "an identifier: whole numbers that seldom repeat", "name it in --features"
    elif kind == "text" and (found := _text_sign(column, words, wanted)):
        sign, cure = found
    else:
        return
    raise InputError(
        f"{column.title} looks like {sign}. None of its values has left. "
        f"Leave it out with --drop {quoted(column.name)}, or, if it is a real feature, {cure}."
    )


def is_named_as_id(name: str) -> bool:
    fused = r"(pat|patient|subject|customer|user|case|row)id"
    return any(word in _ID_WORDS or re.fullmatch(fused, word) for word in _words(name))


def is_named_as_person(name: str) -> bool:
    """Whether a name can hardly be anything but a person's or a row's: not so `site_id`."""
    words = _words(name)
    rest = words - _PERSON_WORDS - _SERIAL_WORDS
    if not rest:
        return bool(words & _PERSON_WORDS and words & {"no", "nr", "num", "number", "key"})
    # "phone" and "passport" may only say whether someone has one.
    return all(is_named_as_id(word) and word not in ("phone", "passport") for word in rest)


def identifier_sign(column: Column, kind: Kind, has_levels: bool) -> str | None:
    """Say what shows that a column names people, however a study means to use it."""
    words = _words(column.name)
    is_serial = bool(words) and words <= _SERIAL_WORDS | _PERSON_WORDS
    if kind == "text" and not has_levels and (found := _text_sign(column, words, wanted=True)):
        return found[0]
    if kind not in ("text", "number") or not (is_serial or is_named_as_id(column.name)):
        return None
    if kind == "text":
        counts = column.tally().counts
    else:
        values = column.numbers()
        values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if (values != np.rint(values)).any():
            return None
    if len(counts) < _FEWEST_VALUES:
        return None
    if is_named_as_person(column.name):
        return f"an identifier: {len(counts):,} different values under such a name"
    is_unique = counts.max() == 1 if is_serial else _mostly_once(counts)
    return "an identifier: most of its values occur once" if is_unique else None


def _mostly_once(counts: NDArray[np.int64]) -> bool:
    rows = int(counts.sum())
    return bool((counts == 1).sum() > (0.5 if rows >= 40 else 0.8) * rows)


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)  # patientId
    return set(re.findall(r"[^\W\d_]+", name_key(spaced)))


def _is_serial(column: Column, words: set[str]) -> bool:
    identifies = is_named_as_id(column.name)
    if not (identifies or words & _SERIAL_WORDS):
        return False
    values = column.numbers()
    values.sort()  # in place, and with NaN last: there may be no memory for a second column
    values = values[: np.searchsorted(values, np.nan)]
    distinct = int(np.count_nonzero(values[1:] != values[:-1])) + 1
    chunks = (values[chunk] for chunk in MEMORY.chunks(len(values)))
    if distinct < _FEWEST_VALUES or any((chunk != np.rint(chunk)).any() for chunk in chunks):
        return False
    if identifies:
        return distinct > len(values) / 10
    # "Number of cells" or "patient weight" may never repeat either, so ask for more.
    in_sequence = np.ptp(values) < 2 * distinct
    return distinct == len(values) and bool(in_sequence or words <= _SERIAL_WORDS)


def _text_sign(column: Column, words: set[str], wanted: bool) -> tuple[str, str] | None:
    levels = column.tally()
    rows, distinct = int(levels.counts.sum()), len(levels.keys)
    declare, confirm = "declare its --levels", "name it in --categorical"
    if distinct and sum(bool(_EMAIL.fullmatch(key)) for key in levels.keys) > distinct / 2:
        return "an identifier: e-mail addresses", declare
    if distinct < _FEWEST_VALUES:
        return None
    wordy = np.mean([key.count(" ") + 1 for key in levels.keys]) >= 6
    if _mostly_once(levels.counts):
        what = "free text" if wordy else "an identifier"
        return f"{what}: most of its values occur once", declare
    if wanted:
        return None
    if wordy and distinct > max(30, rows / 20):
        return "free text: many different sentences", confirm
    if distinct > (rows / 20 if words & (_ID_WORDS | _NAME_WORDS) else max(100, rows / 10)):
        return f"an identifier: {distinct:,} different values in {rows:,} rows", confirm
    return None
