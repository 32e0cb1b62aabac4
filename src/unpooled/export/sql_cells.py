"""SQL that reads one cell as `predict` would, and gives NULL where it cannot be sure of that.

SQLite, PostgreSQL and DuckDB share no regular expressions, so shapes are tested by trimming.
Each function takes the name of a column that `folded` made.
"""

import itertools
import re
import string
from collections.abc import Iterable

from unpooled.errors import InputError
from unpooled.export.names import (
    DOUBTFUL,
    MISSING_NUMBER,
    level_spellings,
    other_code,
)
from unpooled.schema.types import Category, Number
from unpooled.tables.spelling import is_number
from unpooled.text import quoted

_DIGITS = "'0123456789'"
_GROUP = 32  # terms within one pair of brackets: SQLite nests expressions 1,000 deep at most
_LARGEST = "1e100"  # far enough from the end of the doubles that no sum overflows
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüý"
# Text of these characters, singly spaced, is its own key: no folding could make it another level.
_SETTLED = f" {string.ascii_lowercase}{string.digits}{string.punctuation}{_ACCENTED}"
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_EPOCH = 719_163  # 1970-01-01, counting 0001-01-01 as day 1


def text(value: str) -> str:
    return _enclosed(value, "'")


def identifier(name: str) -> str:
    return _enclosed(name, '"')


def double(value: float) -> str:
    """With an exponent, or DuckDB takes it for a decimal; bracketed, or `- -1` could be `--1`."""
    digits = repr(float(value))
    digits += "" if "e" in digits else "e0"
    return f"({digits})" if digits.startswith("-") else digits


def comment(line: str) -> str:
    """Whatever could end a comment is not printable, and is escaped."""
    return "-- " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) + "\n"


def folded(name: str, column: Number | Category) -> str:
    """The cell trimmed, and in lower case if no engine could fold it otherwise than `predict`."""
    cell = f"TRIM(CAST({name} AS TEXT))"
    # Under a Turkish collation, the lower case of I has no dot.
    lower = f"LOWER(REPLACE({cell}, 'I', 'i'))"
    foldable = f"LTRIM({cell}, {text(_foldable(column))}) = ''"
    return f"CASE WHEN {foldable}\n      THEN {lower} ELSE COALESCE({cell}, '') END"


def number_of(cell: str, number: Number) -> str:
    """The value in original units, within its bounds, or the mean if it is missing."""
    readable, value = _date(cell) if number.date else _decimal(cell)
    if number.bounds:
        value = clamped(value, *number.bounds)
    # Only a CASE of its own keeps PostgreSQL from casting a cell before its shape is tested.
    for condition in reversed(readable):
        value = f"CASE WHEN {condition}\n      THEN {value} END"
    return f"CASE WHEN {is_missing(cell)}\n      THEN {double(number.mean)} ELSE {value} END"


def is_missing(cell: str) -> str:
    """Of a number."""
    return f"{cell} IN ({_texts(MISSING_NUMBER)})"


def added(terms: list[str]) -> str:
    if len(terms) <= _GROUP:
        return "\n      + ".join(terms)
    return added([f"({added(terms[k : k + _GROUP])})" for k in range(0, len(terms), _GROUP)])


def code_of(cell: str, category: Category) -> str:
    """The place of the cell's level."""
    foldable = set(_foldable(category))
    codes = {
        spelling.translate(_ASCII_LOWER) if foldable.issuperset(spelling) else spelling: code
        for spelling, code in level_spellings(category).items()
        if "\0" not in spelling
    }
    numeric = category.yes_no or any(map(is_number, category.keys))
    known = " ".join(f"WHEN {text(spelling)} THEN {code}" for spelling, code in codes.items())
    unseen = "\n        AND ".join(_surely_unseen(cell, category, numeric))
    return (
        f"CASE {_without_zeros(cell) if numeric else cell}\n      {known}\n"
        f"      ELSE CASE WHEN {unseen} THEN {other_code(category)} END END"
    )


def clamped(value: str, low: float, high: float) -> str:
    least, most = double(low), double(high)
    outside = f"WHEN {value} < {least} THEN {least} WHEN {value} > {most} THEN {most}"
    return f"CASE {outside} ELSE {value} END"


def _enclosed(value: str, mark: str) -> str:
    if "\0" in value:
        raise InputError(
            f"{quoted(value)} holds a NUL character, which SQL cannot spell. "
            "Rename it and train again, or use --format onnx."
        )
    return mark + value.replace(mark, 2 * mark) + mark


def _foldable(column: Number | Category) -> str:
    """The characters that the column needs, in both cases, less any that engines disagree on.

    İ is one: its lower case is an i and a combining dot, and most engines drop the dot.
    """
    if isinstance(column, Category):
        needed = _SETTLED + "".join(level_spellings(column))
    else:
        needed = string.digits + ".-+e :t" + "".join(MISSING_NUMBER)
    cased = dict.fromkeys(needed + needed.lower() + needed.upper())
    return "".join(c for c in cased if c != "\0" and len(c.lower()) == 1)


def _texts(values: Iterable[str]) -> str:
    return ", ".join(map(text, values))


def _decimal(cell: str) -> tuple[list[str], str]:
    """The conditions on a plain number such as `-1.5e3`, in order, and its value."""
    unsigned = f"LTRIM({cell}, '+-')"
    ends = f"TRIM({unsigned}, '.')"
    shape = (
        f"TRIM(LTRIM(LTRIM({unsigned}, {_DIGITS}), '.'), {_DIGITS}) IN ('', 'e', 'e+', 'e-')",
        f"{cell} NOT LIKE '%..%' AND LENGTH({cell}) - LENGTH({unsigned}) < 2",
        f"LTRIM({ends}, {_DIGITS}) <> {ends}",
        f"RTRIM({ends}, {_DIGITS}) <> {ends}",
    )
    value = f"CAST({cell} AS DOUBLE PRECISION)"
    return ["\n        AND ".join(shape), f"ABS({value}) < {_LARGEST}"], value


def _date(cell: str) -> tuple[list[str], str]:
    """The conditions on an ISO date with an optional time, and its days since 1970."""
    places = ((1, 4), (6, 2), (9, 2), (12, 2), (15, 2), (18, 2))
    parts = [f"SUBSTR({cell}, {start}, {length})" for start, length in places]
    year, month, day, hour, minute, second = (f"CAST('0' || {part} AS INTEGER)" for part in parts)
    forms = " OR ".join(f"{cell} LIKE '____-__-__{t}'" for t in ("", " __:__:__", "t__:__:__"))
    shape = f"({forms}) AND LTRIM({' || '.join(parts)}, {_DIGITS}) = ''"

    def by_month(values: Iterable[int], gains_leap_day: str) -> str:
        cases = " ".join(f"WHEN {k} THEN {value}" for k, value in enumerate(values, 1))
        leap = f"{year} % 4 = 0 AND ({year} % 100 <> 0 OR {year} % 400 = 0)"
        extra = f"CASE WHEN {month} {gains_leap_day} AND {leap} THEN 1 ELSE 0 END"
        return f"(CASE {month} {cases} END + {extra})"

    exists = (
        f"{year} > 0 AND {day} BETWEEN 1 AND {by_month(_MONTH_LENGTHS, '= 2')} "
        f"AND {hour} < 24 AND {minute} < 60 AND {second} < 60"
    )
    past = f"({year} - 1)"
    # The engines disagree on dividing integers, unless nothing remains.
    fourth, hundredth, kept = (f"({past} - {past} % {n}) / {n}" for n in (4, 100, 400))
    months = by_month(itertools.accumulate(_MONTH_LENGTHS[:-1], initial=0), "> 2")
    days = f"365 * {past} + {fourth} - {hundredth} + {kept} + {months} + {day} - {_EPOCH}"
    seconds = f"CAST(3600 * {hour} + 60 * {minute} + {second} AS DOUBLE PRECISION)"
    return [shape, exists], f"({days} + {seconds} / 86400)"


def _without_zeros(cell: str) -> str:
    """`1.50` as `1.5`, and `2.0` as `2`. A leading zero marks a code, which stays as it is."""
    unsigned = f"LTRIM({cell}, '+-')"
    return (
        f"CASE WHEN TRIM({unsigned}, {_DIGITS}) = '.' "
        f"AND ({unsigned} LIKE '0.%' OR LTRIM({unsigned}, '0.') = {unsigned}) "
        f"THEN RTRIM(RTRIM({cell}, '0'), '.') ELSE {cell} END"
    )


def _surely_unseen(cell: str, category: Category, numeric: bool) -> list[str]:
    """When a cell that matched no spelling cannot be a known level in disguise."""
    conditions = [
        f"LTRIM({cell}, {text(_SETTLED)}) = ''",
        f"{cell} NOT LIKE '%  %' AND {cell} NOT IN ({_texts(DOUBTFUL)})",
    ]
    if numeric:
        whole = f"LTRIM(LTRIM({_without_zeros(cell)}, '-'), {_DIGITS}) = ''"
        conditions.append(f"({whole} OR LTRIM({cell}, '0123456789+-.,e'' ') <> '')")
    if any(re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", key) for key in category.keys):
        conditions.append(f"{cell} LIKE '____-__-__'")
    return conditions
