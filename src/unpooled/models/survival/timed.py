"""What all models of a time to an event share: their options, and the checks of their columns."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Protocol, TypeAlias, cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.models.survival.risk_sets import rounded_times
from unpooled.schema.identifiers import is_named_as_person
from unpooled.schema.party_table import PartyTable, among
from unpooled.schema.targets import check_events, label_numbers, own_label, times_in
from unpooled.schema.terms import numbers_in, refuse_cells
from unpooled.study.base import Study
from unpooled.study.options import About
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Table
from unpooled.text import quoted

MOST_TIMES, LATEST_TIME = 100, 1e12
_PEOPLE = re.compile(r"pat(ient)?|subject|participant|person")

# fmt: off
Time: TypeAlias = Annotated[str | None, About(
    "text", "The column of each row's time under observation.", metavar="COLUMN",
)]
Event: TypeAlias = Annotated[str | None, About(
    "text", "The column that says whether that time ended in the event.", metavar="COLUMN",
)]
Entry: TypeAlias = Annotated[str | None, About(
    "text", "The column of when each row comes at risk: late entry, or start-stop rows.",
    metavar="COLUMN",
)]
Times: TypeAlias = Annotated[tuple[float, ...], About(
    "numbers", "The times at which survival is opened, as in 365,730.", metavar="T,U",
    valid=(lambda times: len(times) <= MOST_TIMES and all(0 <= t <= LATEST_TIME for t in times),
           f"at most {MOST_TIMES} numbers, from 0 to 1e12"),
)]
# fmt: on


class Timed(Protocol):
    """The options of a study that has a time to an event."""

    @property
    def time(self) -> str | None: ...
    @property
    def event(self) -> str | None: ...
    @property
    def entry(self) -> str | None: ...
    @property
    def times(self) -> tuple[float, ...]: ...


def timed_columns(study: Timed) -> dict[str, tuple[str, ...]]:
    named = {"--time": study.time, "--event": study.event, "--entry": study.entry}
    return {flag: tuple(filter(None, [name])) for flag, name in named.items()}


def with_rising_times(given: Mapping[str, Any]) -> dict[str, Any]:
    """Sort `times` and round them as the rows' times are. One time needs no list."""
    times = given.get("times", ())
    times = times if isinstance(times, list | tuple | np.ndarray) else [times]
    is_number = [isinstance(t, int | float | np.number) and not isinstance(t, bool) for t in times]
    if not all(is_number):
        raise InputError(f"--times must be numbers, as in [365, 730], not {given['times']!r}.")
    values = np.array(times, np.float64)
    values = rounded_times(values) if (np.abs(values) <= LATEST_TIME).all() else values
    return {**given, "times": np.unique(values + 0.0).tolist()}


def timed_conflicts(study: Timed) -> Iterator[str]:
    columns = {flag: names[0] for flag, names in timed_columns(study).items() if names}
    for flag, name in columns.items():
        if others := [other for other in columns if other > flag and among([columns[other]], name)]:
            yield f"{flag} and {others[0]} both name {quoted(name)}. Give each its own column."


def row_times(table: Table, study: Timed) -> dict[str, Floats]:
    """Return each row's `time`, and any `entry`."""
    named = {"time": study.time, "entry": study.entry}
    return {
        key: rounded_times(np.abs(numbers_in(table.require(name, f"--{key}"), f"--{key}")))
        for key, name in named.items()
        if name is not None
    }


def check_follow_up(party_table: PartyTable, study: Study, opens_survival: bool) -> None:
    """Refuse a time, an entry or an event that no model of a time to an event can take."""
    timed, table = cast(Timed, study), party_table.table
    if not party_table.n_rows:
        return
    assert timed.time is not None and party_table.label is not None and isinstance(table, Table)
    times_in(party_table.column(timed.time))
    events = label_numbers(party_table.label, own_label(study), study, lambda text: None)
    check_events(party_table.label, events)
    keys, column = row_times(table, timed), party_table.column(timed.time)
    if opens_survival:
        refuse_cells(column, keys["time"] > LATEST_TIME, "a time cannot be over 1e12")
    if timed.entry is None:
        return
    if (column := party_table.column(timed.entry)).kind() == "date":
        raise InputError(f"{column.title} holds dates. Give --entry on the scale of --time.")
    refuse_cells(column, numbers_in(column, "--entry") < 0, "an entry cannot be negative")
    exits = quoted(timed.time)
    faults = {
        f"the entry is after the exit in {exits}. Both must count from the same origin, so --time "
        "is when the row ends, and not its length": keys["entry"] > keys["time"],
        f"the event is at the very time of entry, when the row is not yet at risk. Make {exits} a "
        "little later, such as by half a day": (keys["entry"] == keys["time"]) & (events > 0),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{column.where(int(rows.argmax()))}: {fault}.")


def repeated_ids(party_table: PartyTable, study: Timed) -> Iterator[str]:
    """Warn of people with several rows, who without an entry are all at risk from time 0."""
    if study.entry is not None or not isinstance(table := party_table.table, Table):
        return
    for name in table.names:
        if not (is_named_as_person(name) or _PEOPLE.fullmatch(name_key(name))):
            continue
        try:
            counts = party_table.column(name).tally().counts
        except InputError:  # the study does not use this column, so it may hold anything
            continue
        if len(counts) > 1 and (counts > 1).any():
            yield (
                f"{table.source}: some values of {quoted(name)} repeat, and every row counts as at "
                "risk from time 0. If the rows are periods of one person's follow-up, pass --entry "
                "with the column of each period's start."
            )
            return
