"""Which cells the disclosure check shows, judged on each party's outside rows.

A count is small unless every party has `min_count` outside rows in it, so none and a few look
alike. Within a column the hidden cells fill a rectangle: the levels and the groups that have a
small cell, and one more of each, the cover, that has none. So each sum that follows by subtraction
holds a cell that is large for every party, and rows can be moved round the rectangle without
changing what is shown. Only the final pattern is opened, and not which cells are the small ones.

A cover is never the smallest large cell, because the next in size would bound it from above, and
so bound the small cells from below. A party can subtract its own site, so where the groups or
the levels are sites, two of them cover.

Counts have a first axis for the parties.
"""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.models.describe.openings import SUPPRESSION
from unpooled.models.describe.suppression import BEYOND, Groups, is_positive, with_cover
from unpooled.mpc.exit import decide
from unpooled.mpc.secret import together
from unpooled.protocols.decisions.segments import Segments
from unpooled.stats.numbers import Numbers


class NumberVerdicts(NamedTuple):
    """What may be shown of each number, over all rows and in each shown group."""

    has_mean: Flags
    dominated: Flags
    detail: Indices  # see `Summary`; `quartile_check` may yet hide those quartiles


class OutsideSuppression(NamedTuple):
    """The rules of suppression. Each `is_site` flags the groups or levels of a single party."""

    min_count: int

    def groups(self, sizes: Numbers, possible: Flags, is_missing: Flags, is_site: Flags) -> Groups:
        """Decide which of the `possible` groups are hidden.

        The cover is the one that the same column gets where another table describes it, since two
        different covers would give each other away.
        """
        places = np.flatnonzero(possible)
        small = is_small(sizes[:, places], self.min_count, is_site[places])
        preference = _preference(sizes.sum(axis=0), is_missing)[places]
        lines, twice = Segments([len(places)]), np.array([is_site.any()])
        hidden = decide(SUPPRESSION, _covered(lines, small, preference, twice))
        return Groups(possible, places[~hidden], places[hidden])

    def counts(
        self,
        columns: Segments,
        cells: Numbers,
        is_missing: Flags,
        level_is_site: Flags,
        group_is_site: Flags,
    ) -> Flags:
        """Decide whether each level's total is hidden, and then each of its `cells` by group."""
        width, count = len(group_is_site), len(level_is_site)
        table = np.concatenate([cells.sum(axis=2)[..., np.newaxis], cells], 2)
        is_site = level_is_site[:, np.newaxis] | np.append(False, group_is_site)
        small = is_small(table, self.min_count, is_site)
        scarce = small[:, 1:] + small[:, :1]
        by_level, by_group = together(is_positive, scarce.sum(axis=1), columns.sums(scarce.T).T)

        # The totals, the levels and the groups of every column choose their covers all at once.
        pooled = cells.sum(axis=0)
        totals = _preference(pooled.sum(axis=1), is_missing)
        sizes = columns.sums(pooled.T).T.reshape(-1) + 1
        of_sites = np.logical_or.reduceat(level_is_site, columns.starts)
        covered = _covered(
            Segments([*columns.lengths, *columns.lengths, *[width] * len(columns)]),
            np.concatenate([small[:, 0], by_level, by_group.reshape(-1)]),
            np.concatenate([totals, totals, sizes]),
            np.concatenate([of_sites, of_sites, [group_is_site.any()] * len(columns)]),
        )
        levels, groups = covered[count : 2 * count], covered[2 * count :].reshape(-1, width)
        hidden = levels[:, np.newaxis] * groups[columns.owners]
        return decide(SUPPRESSION, np.concatenate([covered[:count, np.newaxis], hidden], 1))

    def numbers(
        self,
        counts: Numbers,
        supports: Numbers,
        dominated: Numbers,
        count_hidden: Flags,
        is_site: Flags,
    ) -> NumberVerdicts:
        """Judge each number over all rows, in each shown group, and in any remainder of groups.

        `counts` are of values, but coarse where they are hidden. The `supports` count those that
        differ from a common value, since the mean of a rare code is a count in disguise.
        `dominated` does not cover the remainder.
        """
        # A hidden count must pass by so much more that no verdict tells how few cells it lacks.
        needed = np.array([1, 2, 4]).reshape(3, 1, 1) * self.min_count
        needed = needed + count_hidden * (self.min_count - 1)
        least = np.concatenate([needed, np.full(supports.shape[1:], self.min_count)])
        tested = np.concatenate([np.stack([counts] * len(needed), 1), supports], 1)
        small = is_small(tested, least, is_site)
        unsafe = is_positive(small[0] + small[len(needed) :].sum(axis=0))
        width = dominated.shape[1]
        dominated = dominated * (1 - unsafe[:, :width])
        marked = np.concatenate([unsafe[:, :width] + dominated, unsafe[:, width:]], 1)

        # Groups need a cover only if the mean of all rows is shown.
        overall, groups = marked[:, :1], marked[:, 1:]
        covered = _covered(
            Segments([groups.shape[1]] * len(groups)),
            groups.reshape(-1),
            counts.sum(axis=0)[:, 1:].reshape(-1) + 1,
            np.full(len(groups), is_site.any()),
        ).reshape(*groups.shape)
        hidden = np.concatenate([overall, covered + overall * (groups - covered)], 1)

        # Where several parties hold a sample, its quartiles are judged once they are found.
        has_median = (1 - small[1]) * (1 - unsafe) * (1 * is_site)
        has_quartiles = 1 - small[2] * (1 * is_site)
        verdicts = np.stack([hidden, has_median, has_quartiles])[..., :width]
        hidden, has_median, has_quartiles, dominated = decide(
            SUPPRESSION, np.concatenate([verdicts, dominated[np.newaxis]])
        )
        return NumberVerdicts(~hidden, dominated, np.where(has_quartiles, 3, 2 * has_median))


def is_small(counts: Numbers, least: Indices | int, is_site: Flags) -> Numbers:
    """Return 1 for each count in which some party may have under `least` outside rows.

    This asks more than `is_short`. Beside one large party, another that held `least` - 1 rows in
    every cell would see from that test in which cell a third holds a single row. So two parties
    must each hold `least`. Failing that, each counts for at most `least` - 1, and they must add up
    to more than any three could.
    """
    few = least - 1
    is_large = is_positive(counts - few)
    capped = counts + is_large * (few - counts)
    tests = [is_large.sum(axis=0) + 1 * is_site - 1, capped.sum(axis=0) - 3 * few]
    two_large, many_small = is_positive(np.stack(tests))
    return (1 - two_large) * (1 - many_small)


def _preference(totals: Numbers, is_missing: Flags) -> Numbers:
    """Rank lines as covers: that of missing cells first, and then the largest.

    A reader still knows a cover to within the few rows that it hides, which matters least there.
    """
    return totals + BEYOND * is_missing + 1


def _covered(lines: Segments, marked: Numbers, preference: Numbers, twice: Flags) -> Numbers:
    """Flag the marked items and a cover in each line that has one, or two if it asks for that."""
    once = with_cover(lines, marked, 1 - marked, preference)
    if not twice.any():
        return once
    return with_cover(lines, once, (1 - once) * (1 * twice[lines.owners]), preference)
