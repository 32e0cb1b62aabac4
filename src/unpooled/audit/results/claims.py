"""What a recovery claims to know of the others' rows, and how the true rows mark it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unpooled.arrays import Flags
from unpooled.audit.results.run import Seen
from unpooled.audit.results.sites import Sites, usual
from unpooled.schema.types import MISSING_LEVEL

Truth = Mapping[str, Sites]  # the others' rows, by analysis
Who = Callable[[Truth], Flags]  # picks out those of one analysis's rows that a claim is about


class Cell(NamedTuple):
    column: str
    value: float | str
    blind: float | str  # the control: the same attacker's guess without this recovery
    margin: float = 0.0  # a number is right if it is this close


class Claim(NamedTuple):
    """One of the people whom `who` describes has all of these cells."""

    analysis: str
    who: Who
    cells: Sequence[Cell]
    row: frozenset[str] = frozenset()  # the columns that would make up that person's whole row


class Statement(NamedTuple):
    """A claim that is about no one cell, such as a count."""

    about: str
    value: Any
    blind: Any
    true: Callable[[Truth], Any]  # None if the statement turns out to be about many people


class NotTried(NamedTuple):
    reason: str


Found = Iterator[Claim | Statement | NotTried]


class Mark(NamedTuple):
    """How one cell or statement came out."""

    key: Hashable  # the same whichever attacker or recovery found it
    right: bool
    blind_right: bool
    value: Any
    about: str  # the column, or what the statement is about
    person: tuple[str, str] | None = None  # the party, and the place in its file
    row: frozenset[str] = frozenset()


def cell_of(seen: Seen, column: str, value: float | str) -> Cell:
    """Make a cell whose control is the commonest value in the attacker's own rows."""
    blind = usual(seen.own.cells(column))
    if isinstance(value, str):
        return Cell(column, value, blind)
    scale = seen.scale(column)
    return Cell(column, scale.nearest(float(value)), blind, scale.margin)


def one_row(analysis: str, row: int) -> Who:
    return lambda truth: np.arange(len(truth[analysis])) == row


def marked(found: Iterable[Claim | Statement], truth: Truth) -> Iterator[Mark]:
    taken: set[tuple[Who, int, str]] = set()  # so that two claims of one value need two holders
    for claim in found:
        if isinstance(claim, Statement):
            if (true := claim.true(truth)) is not None:
                rights = bool(claim.value == true), bool(claim.blind == true)
                yield Mark(claim.about, *rights, claim.value, claim.about)
            continue
        sites, first = truth[claim.analysis], claim.cells[0].column
        rows = [
            row
            for row in np.flatnonzero(claim.who(truth)).tolist()
            if (claim.who, row, first) not in taken
        ]
        if not rows:
            yield from (Mark(object(), False, False, c.value, c.column) for c in claim.cells)
            continue
        cells = [(cell, sites.cells(cell.column)[rows]) for cell in claim.cells]
        hits = np.array([[_equal(c.value, one, c.margin) for one in true] for c, true in cells])
        best = int(hits.sum(axis=0).argmax())
        taken.add((claim.who, rows[best], first))
        person = str(sites.parties[rows[best]]), str(sites.places[rows[best]])
        for (cell, true), right in zip(cells, hits[:, best].tolist(), strict=True):
            blind_right, key = _equal(cell.blind, true[best], cell.margin), (person, cell.column)
            yield Mark(key, right, blind_right, cell.value, cell.column, person, claim.row)


def _equal(guess: float | str, true: float | str, margin: float) -> bool:
    if isinstance(true, str) or isinstance(guess, str):
        return guess == (true if true == true else MISSING_LEVEL)
    return bool(abs(guess - true) <= margin)
