"""The figures that the parties' sums open, before they are named and laid out as a table.

A sample is one number's values in one group, or in all rows. Samples are numbered by column, and
within a column all rows come first.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.describe.openings import BASELINE_TABLE
from unpooled.models.describe.suppression import Groups
from unpooled.mpc.exit import Figure, decide
from unpooled.mpc.opened import REFUSAL
from unpooled.stats.numbers import Numbers, below_zero

HIDDEN = -1  # stands for a suppressed count in a message, which cannot hold NaN


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    counts: Floats  # by level for one column after another, then all rows; overall, then by group
    described: list[int] = []  # the samples that have a mean and a spread
    moments: Floats | None = None  # their means and their variances
    detail: list[int] = []  # for each sample, 2 if it has a median, and 3 if all quartiles
    quartiles: Floats | None = None  # what `Quartiles` opens, if all ranges were declared
    # The disclosure check adds these.
    steps: Floats | None = None  # to which the moments are rounded
    dominated: list[int] = []  # the samples that have no mean because of one value
    reaches: dict[int, float] = {}  # the size of the quartiles of a sample that has no mean
    of_one_party: list[bool] = []  # for each sample, whether its group is known to be a site

    @property
    def sizes(self) -> Floats:
        return np.asarray(self.counts[-1])


class Counts(NamedTuple):
    """The counts of a table, once it is decided which to hide."""

    groups: Groups
    cells: Numbers  # by level, and by the groups that `Groups.merged` leaves
    hidden: Flags  # for each level's total, and then for each of its cells
    first_column: int  # its number of levels

    def figure(self) -> Figure:
        width = len(self.groups.places)
        table = np.concatenate([self.cells.sum(axis=1)[:, np.newaxis], self.cells], 1)[:, :width]
        table = np.concatenate([table, table[: self.first_column].sum(axis=0)[np.newaxis]])
        hidden = np.vstack([self.hidden[:, :width], np.zeros(width, bool)])
        return Figure(BASELINE_TABLE, table, hidden=hidden)

    def read(self, opened: Floats) -> Floats:
        """Return the `counts` of a `Summary`, from the opened `figure`."""
        counts = np.full((len(opened), 1 + len(self.groups.held)), float(HIDDEN))
        counts[:, self.groups.places] = with_gaps_marked(opened)
        counts[:, 1 + np.flatnonzero(~self.groups.held)] = counts[counts[:, 0] == 0] = 0
        return counts


def with_gaps_marked(opened: Floats) -> Floats:
    return np.asarray(np.nan_to_num(opened, nan=HIDDEN))


def has_too_few_rows(sizes: Numbers, min_count: int) -> bool:
    """Tell every role whether the groups of these sizes hold under `min_count` rows in all."""
    return bool(decide(REFUSAL, below_zero(sizes.sum().reshape(1) + 0.5 - min_count))[0])
