"""What settles how a file is read: the party's options, and what the caller knows."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from unpooled.errors import InputError
from unpooled.tables.spelling import name_key, names_in

# What comes before "=" in "drinks=99", and not in the spellings "<=5" and "9=unknown".
_LIKE_A_NAME = re.compile(r"[^\W\d].*(?<![<>!~])")


@dataclass(frozen=True)
class ReadOptions:
    """How one party's file is read. Each field is the command-line flag of the same name.

    `decimal`, `date_order` and `na` settle only what a file leaves ambiguous, so one value can
    serve several files that were saved in different ways.
    """

    separator: str | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    na: Literal["missing", "text"] | None = None
    missing_values: tuple[str, ...] = ()
    blank_as_no: tuple[str, ...] = ()
    sheet: str | None = None
    header_line: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "missing_values", _entries(self.missing_values))
        object.__setattr__(self, "blank_as_no", _entries(self.blank_as_no))

    def missing_by_column(self, names: Iterable[str]) -> dict[str | None, list[str]]:
        """Group --missing-values by the key of each column that it names, and None for all.

        >>> ReadOptions(missing_values=("-9", "Drinks=98,99")).missing_by_column(["drinks"])
        {None: ['-9'], 'drinks': ['98', '99']}
        """
        found: dict[str | None, list[str]] = {None: []}
        keys = set(map(name_key, names))
        for entry in self.missing_values:
            for column, value in _scoped(entry, keys) if "=" in entry else [(None, entry)]:
                found.setdefault(column, []).append(value)
        return found

    def check(self) -> None:
        if self.header_line is not None and self.header_line < 1:
            raise InputError("--header-line counts from 1.")
        for flag, value, choices in (
            ("--decimal", self.decimal, ("point", "comma")),
            ("--date-order", self.date_order, ("dmy", "mdy")),
            ("--na", self.na, ("missing", "text")),
        ):
            if value is not None and value not in choices:
                raise InputError(f"{flag} must be {' or '.join(choices)}, not {value!r}.")


def _entries(given: Any) -> tuple[str, ...]:
    """Turn an option into its entries. In Python it may also be one value, or a dict."""
    if isinstance(given, Mapping):
        return tuple(
            f'{column}="' + value.replace('"', '""') + '"'
            for column, values in given.items()
            for value in _entries(values)
        )
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(map(str, given if several else [] if given is None else [given]))


def _scoped(entry: str, keys: Collection[str]) -> Iterator[tuple[str | None, str]]:
    """Yield each value with the column last named before it. A name may hold "=" and ","."""
    column = None
    for sign in re.finditer("=", entry):
        if (key := name_key(entry[: sign.start()].strip(' "'))) in keys:
            column, entry = key, entry[sign.end() :]
            break
    for value in names_in(entry):
        name, equals, rest = value.partition("=")
        if equals and name_key(name) in keys:
            column, value = name_key(name), rest.strip(' "')
        elif equals and column is None and _LIKE_A_NAME.fullmatch(name):
            yield None, value  # as the table has no such column, it may be a spelling
            column, value = name_key(name), rest.strip(' "')
        yield column, value


@dataclass(frozen=True)
class Hints:
    """What the caller knows about the table, the same at every party."""

    columns: Sequence[str] = ()  # the names for a file without a header
    expect: Sequence[str] = ()  # names that are wanted, and so help to find a header under titles
    optional: str | None = None  # the one of `columns` that a file may lack
    verbatim: Sequence[str] = ()  # columns whose numbers are ids or codes, and keep their spelling
    rowwise: bool = False  # no row may have a say in how another is read
    partial: bool = False  # the table may lack columns that the options for reading name

    def wanted(self) -> set[str]:
        return {name_key(name) for name in (*self.columns, *self.expect)}

    def is_header(self, cells: Sequence[str]) -> bool:
        """Say whether this line, taken by itself, is the header."""
        found = self.wanted() & {name_key(form) for c in cells for form in (c, c.lstrip("#"))}
        return 2 * len(found) > len(self.columns) if self.columns else found == self.wanted()

    def names_for(self, width: int) -> list[str]:
        """Return the names of a file without a header, whose rows have this many cells."""
        optional = name_key(self.optional or "")
        fewer = [name for name in self.columns if name_key(name) != optional]
        return fewer if width == len(fewer) else list(self.columns)
