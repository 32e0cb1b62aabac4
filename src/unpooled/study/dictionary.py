"""The data dictionary: what each column holds, declared before any party looks at its table."""

import datetime
import difflib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from unpooled.errors import InputError
from unpooled.formula.derivations import parse_derivation
from unpooled.text import listed, quoted

Kind = Literal["number", "category", "date", "identifier"]

MOST_DERIVED = 200
EPOCH = datetime.date(1970, 1, 1)
_KEYS = {
    "number": ("range",),
    "category": ("levels", "codes"),
    "date": ("range",),
    "identifier": (),
}
_EXAMPLE = '{ kind = "number", range = [0, 120] }'
_DEFINITION = 'old = "age >= 65"'
_OF_ANY_KIND = ("kind", "missing", "label", "unit")
_LONGEST_TEXT = 300


class Declarations(NamedTuple):
    """All that a study file says beside its analyses and their options, as it is written."""

    title: str
    columns: Any
    derived: Any


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    range: tuple[float, float] | None = None  # of a date, in days since 1970-01-01
    levels: tuple[str, ...] = ()  # the first is the reference
    codes: tuple[str, ...] = ()  # what a file may hold in the place of each level
    missing: tuple[str, ...] = ()  # codes that stand for a missing cell
    label: str = ""  # what a report calls the column
    unit: str = ""
    definition: str = ""  # of a derived column

    def __post_init__(self) -> None:
        if len(self.codes) not in (0, len(self.levels)):
            raise ValueError("a column's codes do not match its levels")


def read_dictionary(given: Any) -> dict[str, Entry]:
    """Read `Declarations`, or [columns] alone. The derived columns come last."""
    _, columns, derived = given if isinstance(given, Declarations) else ("", given, {})
    if not (isinstance(derived, dict) and len(derived) <= MOST_DERIVED):
        raise InputError(
            f"derived must be the table [derived], with up to {MOST_DERIVED} lines such as "
            f"{_DEFINITION}."
        )
    if not isinstance(columns, dict):
        raise InputError(
            "columns must be the table [columns], with a line for each. To name the columns of "
            'files without a header, write header = ["a", "b"].'
        )
    dictionary = {}
    for name in (*(name for name in columns if name not in derived), *derived):
        try:
            if name in derived:
                dictionary[name] = _derived_entry(derived[name], columns.get(name, {}))
            else:
                dictionary[name] = _entry(columns[name])
        except InputError as error:
            table = "derived" if name in derived else "columns"
            raise InputError(f"[{table}], {quoted(name)}: {error}") from None
    return dictionary


def short_text(given: Any, key: str) -> str:
    """Check a title, a label or a unit."""
    if not (isinstance(given, str) and len(given) <= _LONGEST_TEXT and "\n" not in given):
        raise InputError(
            f'{key} must be one line of up to {_LONGEST_TEXT} characters, in "quotes".'
        )
    return given.strip()


def refuse_unknown(given: Iterable[str], known: Iterable[str], what: str = "key") -> None:
    known = list(known)
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name.lower().lstrip("-"), known, 1)
            cure = f"Use one of {listed(known, quote=False, most=60)}."
            cure = f"Did you mean {quoted(near[0])}?" if near else cure
            raise InputError(f"There is no {what} {quoted(name)}. {cure}")


def texts(given: Any, key: str) -> tuple[str, ...]:
    """A list of names or values. TOML lets a code be written as 1 or true, without its quotes."""
    values = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(value, str | int | float) for value in values):
        raise InputError(f'{key} must be a list of texts, such as ["a", "b"].')
    return tuple(str(value).lower() if isinstance(value, bool) else str(value) for value in values)


def _derived_entry(definition: Any, described: Any) -> Entry:
    """Make the entry of a derived column, to which [columns] may add a range, label or unit."""
    if not (isinstance(definition, str) and definition.strip()):
        raise InputError(
            f"Give its definition in quotes, as in {_DEFINITION}. A name with a full stop goes in "
            "quotes too, and an option of the whole study goes above the first table."
        )
    levels = parse_derivation(definition).levels
    implied = {"kind": "category", "levels": levels} if levels else {"kind": "number"}
    if not isinstance(described, dict) or described.keys() & {"codes", "missing"}:
        raise InputError("In [columns] a derived column takes a range, a label and a unit.")
    if (kind := described.get("kind", implied["kind"])) not in (
        ["category"] if levels else ["number", "date"]
    ):
        raise InputError(f"Its definition gives a {implied['kind']}, not {kind!r}. Leave kind out.")
    entry = _entry(implied | described)
    if sorted(entry.levels) != sorted(levels):
        raise InputError(f"Its definition gives the levels {listed(levels)}. Leave levels out.")
    return msgspec.structs.replace(entry, definition=definition)


def _entry(given: Any) -> Entry:
    if not isinstance(given, Mapping):
        raise InputError(
            f"Describe the column, as in {_EXAMPLE}. If this is an option of the whole study, move "
            "it above [columns]."
        )
    if any(isinstance(value, Mapping) for value in given.values()):
        raise InputError('A name with a full stop goes in quotes, as in "ph.ecog" = { ... }.')
    refuse_unknown(given, [*_OF_ANY_KIND, "range", "levels", "codes"])
    if not isinstance(kind := given.get("kind"), str):
        raise InputError(f"It needs a kind, as in {_EXAMPLE}.")
    refuse_unknown([kind], get_args(Kind), "kind")
    if unfit := given.keys() - {*_OF_ANY_KIND, *_KEYS[kind]}:
        raise InputError(f"A column of the kind {kind} has no {min(unfit)}. Leave that out.")
    levels = texts(given.get("levels", []), "levels")
    if kind == "category" and not (levels and all(level.strip() for level in levels)):
        raise InputError('List its levels, none of them empty, as in levels = ["no", "yes"].')
    codes = texts(given.get("codes", []), "codes")
    if codes and not len(set(codes)) == len(codes) == len(levels):
        raise InputError("codes must have a different one for each of the levels, in their order.")
    span = _range(given["range"], kind) if "range" in given else None
    missing = texts(given.get("missing", []), "missing")
    wording = {key: short_text(given.get(key, ""), key) for key in ("label", "unit")}
    values = {"kind": kind, "range": span, "levels": levels, "codes": codes, "missing": missing}
    return msgspec.convert(values | wording, Entry)


def _range(given: Any, kind: str) -> tuple[float, float]:
    try:
        low, high = map(_days if kind == "date" else _number, given)
        if low < high:
            return low, high
    except (TypeError, ValueError, OverflowError):
        pass
    example = '["2015-01-01", "2024-12-31"]' if kind == "date" else "[18, 110] or [0, inf]"
    raise InputError(f"range must be the lowest value and a higher one, as in {example}.")


def _number(value: Any) -> float:
    return msgspec.convert(value, float)


def _days(value: Any) -> float:
    return float((datetime.date.fromisoformat(str(value)) - EPOCH).days)
