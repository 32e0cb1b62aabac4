"""The ways in which people write dates, as days since 1970-01-01."""

import datetime as dt
import re
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow, Floats, Mask

Order: TypeAlias = Literal["dmy", "mdy"]
ORDERS: tuple[Order, ...] = ("dmy", "mdy")

_MONTH_NAMES = (
    "jan january januar jän jänner janv janvier ene enero",
    "feb february februar févr février febrero",
    "mar march mär märz mrz mars marzo",
    "apr april avr avril abr abril",
    "may mai mayo",
    "jun june juni juin junio",
    "jul july juli juil juillet julio",
    "aug august août ago agosto",
    "sep sept september septembre septiembre",
    "oct october okt oktober octobre octubre",
    "nov november novembre noviembre",
    "dec december dez dezember déc décembre dic diciembre",
)
_MONTHS = {name: n for n, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_MONTH = rf"(?:{'|'.join(_MONTHS)})\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SHAPES = (
    "[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    rf"[0-9]{{1,2}}(?:[-/]|\. ?)[0-9]{{1,2}}(?:[-/]|\. ?){_YEAR}",
    f"{_DAY}[-/ ]?{_MONTH}[-/, ]{{0,2}}{_YEAR}",
    f"{_MONTH}[-/ ]{_DAY}[-/, ]{{1,2}}{_YEAR}",
    f"[0-9]{{4}}[-/ ]{_MONTH}[-/ ][0-9]{{1,2}}",
)
_DATE_LIKE = f"{_WEEKDAY}({'|'.join(_SHAPES)})(?:(?:t|,? +)([0-9]{{1,2}}:[0-9].*))?"
_DATE = re.compile(_DATE_LIKE)
_PART = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([^\W\d]+)")
_TIME = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:z|utc|gmt)?"
    r"(?:([+-])([01]\d):?([0-5]\d)?)?",
    re.ASCII,
)
# Stamps are dates whose digits stand in fixed places. From `_MANY` on, they are read all at once.
_STAMP_TIME = r"(?:[t ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?z?)?"
_YEAR_FIRST = "[0-9]{4}[-/.][0-9]{2}[-/.][0-9]{2}"
_YEAR_LAST = "[0-9]{2}[-/.][0-9]{2}[-/.][0-9]{4}"
_MANY = 500
_EPOCH = dt.date(1970, 1, 1).toordinal()


def looks_like_date(cell: str) -> bool:
    return _DATE.fullmatch(cell.lower()) is not None


def has_short_year(cell: str) -> bool:
    found = _DATE.fullmatch(cell.lower())
    return found is not None and re.search("[0-9]{4}", found[1]) is None


def date_like(lower: Arrow) -> Mask:
    """Mark the lower-case cells that have the shape of a date, even if there is no such day."""
    digits = arrow.matches(lower, ".*[0-9].*[-/. a-z].*[0-9].*")
    # Compiling the full pattern takes longer than converting a short column.
    return arrow.matches(lower, _DATE_LIKE) if digits.any() else digits


def iso(days: float) -> str:
    """Spell a date as ISO 8601 does, with the time of day unless it is midnight."""
    moment = str(np.datetime64(round(float(days) * 86_400_000), "ms"))
    return moment.removesuffix(".000").removesuffix("T00:00:00")


class Dates:
    """Distinct lower-case cells, each tried with the day first and with the month first."""

    def __init__(self, lower: Arrow, like: Mask) -> None:
        self.like = like
        both = np.full((len(like), 2), np.nan)
        if like.sum() >= _MANY:
            like = like & ~_read_stamps(lower, both)
        if like.any():
            both[like] = [_read(cell) for cell in arrow.select(lower, like).to_pylist()]
        self.values: dict[Order, Floats] = {"dmy": both[:, 0], "mdy": both[:, 1]}
        self.ambiguous: Mask = ~np.isnan(both).any(axis=1) & (both[:, 0] != both[:, 1])

    def proves(self, order: Order) -> Mask:
        """Mark the cells that are dates in this order and not in the other."""
        other: Order = "mdy" if order == "dmy" else "dmy"
        return ~np.isnan(self.values[order]) & np.isnan(self.values[other])


def _read(cell: str) -> tuple[float, float]:
    found = _DATE.fullmatch(cell)
    if found is None:
        return np.nan, np.nan
    time = _time_of_day(found[2]) if found[2] else 0.0
    first, second, third = (digits or word for digits, word in _PART.findall(found[1]))
    if first in _MONTHS:
        days = _days(third, first, second)
    elif len(first) == 4:
        days = _days(first, second, third)
    elif second in _MONTHS:
        days = _days(third, second, first)
    else:
        return _days(third, second, first) + time, _days(third, first, second) + time
    return days + time, days + time


def _days(year: str, month: str, day: str) -> float:
    if len(year) != 4:
        return np.nan
    try:
        return dt.date(int(year), _MONTHS.get(month) or int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return np.nan


def _time_of_day(text: str) -> float:
    """Return a time as a fraction of a day, in UTC where an offset is given."""
    found = _TIME.fullmatch(text)
    if found is None:
        return np.nan
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = found.groups("")
    hour = int(hours)
    if hour > (12 if half else 23):
        return np.nan
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    offset = int(sign + zone_hours or 0) * 60 + int(sign + (zone_minutes or "0"))
    elapsed = (hour * 60 + int(minutes) - offset) * 60 + float(seconds.replace(",", ".") or 0)
    return elapsed / 86_400


def _read_stamps(lower: Arrow, both: Floats) -> Mask:
    """Mark the cells that are stamps, and put their days into `both`, in each of the two orders."""
    year_first = arrow.matches(lower, _YEAR_FIRST + _STAMP_TIME)
    year_last = arrow.matches(lower, _YEAR_LAST + _STAMP_TIME)
    cells = pc.ascii_rtrim(lower, "z").cast(pa.large_binary())  # which is quicker to slice
    sizes = arrow.lengths(cells)

    def field(rows: Mask, start: int, digits: int = 2) -> Floats:
        """Return the number at this place of each of these cells, or 0 if it ends before."""
        text = pc.binary_slice(arrow.select(cells, rows), start, start + digits)
        return np.nan_to_num(arrow.parse_floats(text, sizes[rows] > start))

    for rows, (year_at, *places) in ((year_first, (0, 8, 5)), (year_last, (6, 0, 3))):
        seconds = (field(rows, 11) * 60 + field(rows, 14)) * 60 + field(rows, 17, 2**30)
        year, (day, month) = field(rows, year_at, 4), (field(rows, at) for at in places)
        days = _stamp_days(year, month, day)
        swapped = _stamp_days(year, day, month) if rows is year_last else days
        both[rows] = np.column_stack([days, swapped]) + seconds[:, np.newaxis] / 86_400
    return year_first | year_last


def _stamp_days(year: Floats, month: Floats, day: Floats) -> Floats:
    months = ((year - 1970) * 12 + month - 1).astype(np.int64)
    first, after = (
        (months + ahead).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for ahead in (0, 1)
    )
    exists = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - first)
    return np.where(exists, first + day - 1, np.nan)
