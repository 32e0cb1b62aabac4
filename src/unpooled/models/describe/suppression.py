"""Which cells may be shown, judged on all rows (Cox, Suppression methodology, 1980).

This rule serves where the disclosure check does not run. `outside_suppression` has the check's.

A cell of under `min_count` rows is small. Each line that holds one also loses its smallest large
cell, so that whatever follows by subtraction rests on `min_count` rows. Within a column, the hidden
cells fill a rectangle of levels and groups, whose margins fix none of them. Only the final pattern
is opened, and not which of its cells are the small ones.
"""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.models.describe.openings import SUPPRESSION
from unpooled.mpc.exit import decide
from unpooled.protocols.decisions.segments import Segments
from unpooled.stats.numbers import (
    Numbers,
    below_zero,
)

BEYOND = 2**30  # any count


class Groups(NamedTuple):
    """Which groups are shown. The hidden ones count as one more, last, known by subtraction."""

    held: Flags  # whether any row is in it
    shown: Indices
    hidden: Indices

    @property
    def places(self) -> Indices:
        """Where all rows and the shown groups stand in the whole table."""
        return np.append(0, 1 + self.shown)

    def merged(self, counts: Numbers) -> Numbers:
        """Return the counts of the shown groups and of the rest. Groups lie along the last axis."""
        rest = [counts[..., self.hidden].sum(axis=len(counts.shape) - 1)[..., np.newaxis]]
        return np.concatenate([counts[..., self.shown], *rest[: len(self.hidden)]], -1)


class Suppression(NamedTuple):
    """The rules of suppression, for counts that are secrets or floats."""

    min_count: int

    def groups(self, sizes: Numbers) -> Groups:
        """Decide which groups are empty, and which are hidden."""
        empty, small = self._empty_and_small(sizes)
        hidden = self._completed(Segments([len(sizes)]), sizes, small - empty, 1 - small)
        empty, hidden = decide(SUPPRESSION, np.stack([empty, hidden]))
        return Groups(~empty, np.flatnonzero(~empty & ~hidden), np.flatnonzero(hidden))

    def counts(self, columns: Segments, cells: Numbers) -> Flags:
        """Decide whether each level's total is hidden, and then each of its `cells` by group."""
        totals, count = cells.sum(axis=1), cells.shape[1]
        empty, small = self._empty_and_small(totals)
        total_hidden = self._completed(columns, totals, small - empty, 1 - small)
        scarce = self._empty_and_small(cells)[1] * (1 - empty)[:, np.newaxis]
        affected = is_positive(scarce.sum(axis=1))
        levels = self._completed(columns, totals, affected, 1 - empty - affected)
        marked = is_positive(columns.sums(scarce.T).T.reshape(-1))
        sizes = columns.sums(cells.T).T.reshape(-1)
        groups = self._completed(Segments([count] * len(columns)), sizes, marked, 1 - marked)
        hidden = levels[:, np.newaxis] * groups.reshape(-1, count)[columns.owners]
        return decide(SUPPRESSION, np.concatenate([total_hidden[:, np.newaxis], hidden], 1))

    def numbers(self, supports: Numbers, sizes: Numbers, count_hidden: Flags) -> Indices:
        """Decide the detail of each number, over all rows and in each group: 0 if nothing may be
        shown, 1 for the mean and spread, 2 for the median too, and 3 for all quartiles.

        `supports` are, by number and group, the rows that have a value, and those whose value is
        not 0, not 1 and not 2: the mean of such codes is a count in disguise.
        """
        fewest = max(self.min_count, 2)
        supports, sizes = _with_total(supports), _with_total(sizes)
        # Where few cells are missing, no threshold may tell how few.
        missing = sizes - supports[0]
        known = supports[0] + self._empty_and_small(missing)[1] * missing
        needed = np.array([1, 2, 4]).reshape(3, 1, 1) * fewest + count_hidden * (self.min_count - 1)
        enough = below_zero(needed - 0.5 - known)
        empty, small = self._empty_and_small(supports[1:])
        unsafe = is_positive((small - empty).sum(axis=0) + 1 - enough[0])
        rich = 1 - is_positive(small.sum(axis=0) + unsafe)

        count = unsafe.shape[1] - 1
        runs, marked = Segments([count] * len(unsafe)), unsafe[:, 1:].reshape(-1)
        hidden = self._completed(
            runs, supports[0][:, 1:].reshape(-1), marked, rich[:, 1:].reshape(-1)
        )
        exposed = is_positive(unsafe[:, 1:].sum(axis=1)) * (
            1 - is_positive(rich[:, 1:].sum(axis=1))
        )
        hidden = hidden.reshape(-1, count) + exposed[:, np.newaxis] + unsafe[:, :1]
        hidden = np.concatenate([unsafe[:, :1], is_positive(hidden)], 1)
        return np.asarray(decide(SUPPRESSION, enough * (1 - hidden)).sum(axis=0))

    def _empty_and_small(self, counts: Numbers) -> tuple[Numbers, Numbers]:
        limits = [counts - 0.5, counts + 0.5 - self.min_count]
        found = below_zero(np.stack(limits))
        return found[0], found[1]

    def _completed(
        self, lines: Segments, sizes: Numbers, marked: Numbers, safe: Numbers
    ) -> Numbers:
        return with_cover(lines, marked, safe, BEYOND - sizes)


def is_positive(counts: Numbers) -> Numbers:
    return below_zero(0.5 - counts)


def with_cover(lines: Segments, marked: Numbers, safe: Numbers, preference: Numbers) -> Numbers:
    """Flag the marked items, and in each line that has one, the `safe` item that is preferred most.

    That item is the line's cover, or complementary cell. Preferences are whole numbers above 0.
    """
    fields = np.stack([safe * preference, lines.places])
    apart = lines.best(fields, 0.5)[1][lines.owners] - lines.places
    tests = [-apart, 1 - apart, lines.sums(marked)[lines.owners]]
    before, upto, needs_one = is_positive(np.stack(tests))
    return marked + (upto - before) * safe * needs_one


def _with_total(counts: Numbers) -> Numbers:
    return np.concatenate([counts.sum(axis=len(counts.shape) - 1)[..., np.newaxis], counts], -1)
