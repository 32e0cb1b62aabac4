"""The events in each level of a regression's factors, and which of those counts may be opened.

Who sends what: each party hands in shares of its rows, events and person-time in each cell, and of
the rows by which each two cells differ.
Who learns what: the figures of the cells that pass the check.
What is assumed: as for `protocols.secure`.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.mpc.arithmetic import largest
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.floating import Floating
from unpooled.mpc.functions import all_of
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import ONLY_BITS, Opening, Rule
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.outside import is_thin, outside
from unpooled.stats.numbers import divisors

LEVELS_COUNTED = Opening(
    "levels counted",
    "Which levels of a regression's factors and subgroups have their events shown.",
    ONLY_BITS,
    steers=True,
)
LEVEL_EVENTS = Opening(
    "level events",
    "In a regression with ratios, the events in each level of a factor or subgroup, with its rows "
    "or its person-time.",
    Rule(
        "A level needs k outside rows with an event, and for odds k without; so do a factor's "
        "other rows together. None may differ from an earlier factor's level by 1 to k-1 outside "
        "rows. Sums of times or counts lose one to four rows' worth, and no row is over half of "
        "one.",
        hides=True,
    ),
)
_LARGEST_SUM, _TIMES_LARGEST, _ROWS_LOST = 2.0**33, 2, 4


class Cell(msgspec.Struct, frozen=True):
    events: int
    rows: int | None
    person_time: float | None


def cell_inputs(members: Floats, events: Floats, times: Floats | None) -> dict[str, Input]:
    """Return what a party hands in. `members` has a column for each cell, with 1 for its rows."""
    values = np.array([events, *([] if times is None else [times])])
    sums, rows = values @ members, members.sum(axis=0)
    most = np.array([(own[:, np.newaxis] * members).max(axis=0, initial=0) for own in values])
    is_served = sums < _LARGEST_SUM  # or else the cell counts as one that a row dominates
    return {
        "counts": Input(np.array([rows, (events > 0) @ members]), 0),
        "sums": Input(sums * is_served),
        "largest": Input(np.where(is_served, most, 256 * _LARGEST_SUM)),
        "differences": Input(rows + rows[:, np.newaxis] - 2 * members.T @ members, 0),
    }


class EventCounts(Program, frozen=True, kw_only=True):
    """Counts the cells of some tables, which stand side by side in the inputs.

    A table has a line for each level and a last for all other rows, and a cell for each arm.
    """

    min_count: int
    tables: list[tuple[int, int]]  # the lines and arms of each
    wanted: list[bool]  # whether each table stands beside an estimate
    has_rows: bool  # whether the rows are opened, and so those without an event
    sums_counts: bool  # whether a row can have several events

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        counts, sums, most = (stack([p[k] for p in inputs]) for k in ("counts", "sums", "largest"))
        ends = np.cumsum([lines * arms for lines, arms in self.tables])
        places = [
            np.arange(end - lines * arms, end).reshape(lines, arms)
            for end, (lines, arms) in zip(ends, self.tables, strict=True)
        ]
        is_sound = counts[:, 0].sum(axis=0) > 0
        if self.min_count > 1:
            needed = _TIMES_LARGEST * largest(most) * (outside(counts[:, :1]) > 0)
            is_sound &= self._are_enough(counts) & all_of(all_of(outside(sums) >= needed))
        shown = concatenate([self._shown(counts[..., own], is_sound[own]) for own in places])
        shown *= np.repeat(self.wanted, [own.size for own in places])
        if self.min_count > 1:
            owners = np.repeat(np.arange(len(places)), [own.size for own in places])
            shown &= ~self._repeats_earlier(inputs, shown, owners)
        return self._findings(counts.sum(axis=0), sums.sum(axis=0), decide(LEVELS_COUNTED, shown))

    def _are_enough(self, counts: Secret) -> Secret:
        """Return 1 for each cell of which every party has no outside row, or events enough."""
        rows, ended = outside(counts[:, 0]), outside(counts[:, 1])
        tested = concatenate([ended, rows - ended]) if self.has_rows else ended
        needed = self.min_count * (rows > 0)
        return all_of(tested >= concatenate([needed] * (1 + self.has_rows)))

    def _shown(self, counts: Secret, is_sound: Secret) -> Secret:
        """Flag the cells of a table's sound lines, unless the rest would follow by subtraction."""
        lines = all_of(is_sound, axis=1) * (np.arange(len(is_sound)) < len(is_sound) - 1)
        if self.min_count > 1:
            lines &= all_of(self._are_enough((counts * ~lines[:, np.newaxis]).sum(axis=2)))
        return lines[np.repeat(np.arange(len(lines)), is_sound.shape[1])]

    def _repeats_earlier(self, inputs: Inputs, shown: Secret, owners: Indices) -> Secret:
        """Return 1 throughout each table with a cell that is nearly one of an earlier table."""
        later, earlier = np.nonzero(owners[:, np.newaxis] > owners)
        if not len(later):
            return 0 * shown
        differences = stack([own["differences"][later, earlier] for own in inputs])
        are_near = is_thin(differences, self.min_count) & (shown[later] & shown[earlier])
        faults = [are_near[owners[later] == table].sum() for table in range(1, int(owners[-1]) + 1)]
        return (stack([0 * faults[0], *faults]) > 0)[owners]

    def _findings(self, counts: Secret, sums: Secret, shown: Flags) -> Findings:
        if not shown.any():
            return Findings.public({})
        counts, sums = counts[:, shown], sums[1 - self.sums_counts :, shown]
        figures = {"sums": Figure(LEVEL_EVENTS, sums, hidden=False)}
        if self.min_count > 1 and sums.size:
            steps = (_ROWS_LOST / divisors(counts[:1])[0]) ** 2  # of a mantissa from 1 to 2
            figures["sums"] = Figure(LEVEL_EVENTS, Floating.of(sums), None, False, steps)
        is_opened = np.array([[self.has_rows], [not self.sums_counts]])
        figures["counts"] = Figure(LEVEL_EVENTS, counts, hidden=~is_opened)

        def cells(opened: Mapping[str, Floats]) -> dict[int, Cell]:
            (rows, events), times = opened["counts"], opened["sums"][self.sums_counts :]
            events = opened["sums"][0] if self.sums_counts else events
            digits = 3 if self.min_count > 1 else 9
            return {
                place: Cell(
                    round(events[k]),
                    round(rows[k]) if self.has_rows else None,
                    float(f"{times[0, k]:.{digits}g}") if len(times) else None,
                )
                for k, place in enumerate(np.flatnonzero(shown).tolist())
            }

        return Findings(figures, cells)
