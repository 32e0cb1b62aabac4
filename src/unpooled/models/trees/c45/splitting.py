"""Choosing each node's split: the best gain ratio among those of at least average gain.

The tolerances, and the order in which ties are broken, are those of Weka's J48.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.trees.openings import BRANCHES, GROWTH, SPLITS
from unpooled.models.trees.options import MAX_BINS
from unpooled.models.trees.ratios import ratio_figure, share_figure
from unpooled.mpc.exit import Figure, Findings, decide_integers
from unpooled.mpc.secret import FRACTION_BITS
from unpooled.protocols.decisions.joint import Step, Sums
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.decisions.tournament import by_fraction, by_key, winners
from unpooled.stats.numbers import (
    Numbers,
    below_zero,
    binary_entropy,
    entropy_term,
    inverse,
    reused,
    times_inverse,
    within,
)

SMALL = 1e-6  # two gains or weights that are closer count as equal
_NOTHING = 1e-7  # of a row's weight
_HANDICAP = 2.0**-26  # for each place, so that a tie goes to the first despite rounding
_PER_BIT = 1 / 8  # brings any gain or information under 4
_BELOW_AVERAGE = 1e-3  # by which a gain may fall short
_LARGEST_MINIMUM = 25  # of the rows on each side of a threshold, unless `min_leaf` is more


class Splits(msgspec.Struct, frozen=True):
    """What was chosen for the nodes that are split, in their order."""

    tests: list[int]
    cuts: list[int]  # for each test of a number, the place of its threshold
    shares: list[float]  # of each branch; 0 if it has too few rows to have a value of its own
    growing: list[bool]  # whether each branch has rows enough to be split, of several classes


class ChooseSplits(Step, frozen=True, kw_only=True):
    """The step that chooses each node's split.

    A test is one column at one node. Its cells are its levels, or its thresholds.

    Sums, by class: `nodes`; `known`, a test's rows that have a value; and `cells`, the rows in a
    level or up to a threshold. `middles` and `positions` say where the thresholds lie, and
    `averaged` whether a test's gain counts towards the average. Under the disclosure check, `known`
    and the further sum `missing` need not add up to `nodes`, since a few rows may count as absent.
    """

    tests: list[int]  # how many each node has
    cells: list[int]  # how many each test has
    numeric: list[bool]
    first_slots: list[int]
    min_leaf: int
    min_count: int
    exact: bool
    checked: bool

    def decide(self, sums: Sums) -> Findings:
        tests, cells, numeric = Segments(self.tests), Segments(self.cells), np.array(self.numeric)
        if self.checked:
            sums = {**sums, "known": np.where(numeric, sums["known"], cells.sums(sums["cells"]))}
        else:
            sums = {**sums, "missing": sums["nodes"][:, tests.owners] - sums["known"]}
        weight = sums["nodes"].sum(axis=0)
        known = np.concatenate([sums["known"], sums["known"].sum(axis=0)[np.newaxis]])
        inverses = inverse(np.concatenate([known.reshape(-1), weight]))
        per_row = inverses[-len(tests) :][tests.owners]
        shares = times_inverse(known, per_row)
        parts = np.concatenate([sums["cells"], sums["cells"].sum(axis=0)[np.newaxis]])
        inverses = inverses[: -len(tests)].reshape(*known.shape)
        within = times_inverse(parts, inverses[:, cells.owners])

        found, lefts = [], None
        for is_numeric in (False, True):
            if not len(alike := np.flatnonzero(numeric == is_numeric)):
                continue
            runs, at = Segments(cells.lengths[alike]), numeric[cells.owners] == is_numeric
            entropy = binary_entropy if is_numeric else entropy_term
            # The gain is what the branch says of the class, and so what the class says of it.
            terms = entropy(within[:, at]) * shares[:, alike[runs.owners]]
            fields = np.stack([terms[-1] - terms[:-1].sum(axis=0), terms[-1], parts[-1, at]])
            if is_numeric:
                *scored, lefts = self._thresholds(runs, fields, known[:, alike], per_row[alike])
            else:
                scored = self._levels(runs, fields)
            found.append(scored)
        order = np.argsort(np.argsort(numeric, kind="stable"))
        gain, information, usable = (
            np.concatenate(field)[order] for field in zip(*found, strict=True)
        )
        information = information + binary_entropy(shares[-1])  # missing is one more way
        chosen = self._best(tests, gain, information, usable, sums["averaged"])
        if not len(chosen):
            return Findings.public(Splits([], [], [], []))
        cuts = np.zeros(0, np.intp)
        if len(numbers := chosen[numeric[chosen]]):
            assert lefts is not None
            left = lefts[np.cumsum(numeric)[numbers] - 1]
            cuts = self._middles(sums, numbers, parts[-1], left)
        return self._branches(sums, chosen, cuts, inverses[-1][chosen])

    def _levels(self, runs: Segments, fields: Numbers) -> list[Numbers]:
        """Score a branch for each level, of which two must have `min_leaf` rows."""
        filled = runs.sums(below_zero(self.min_leaf - SMALL - fields[2]))
        totals = runs.sums(fields[:2])
        return [totals[0], totals[1], below_zero(1.5 - filled)]

    def _thresholds(
        self,
        runs: Segments,
        fields: Numbers,
        known: Numbers,
        per_row: Numbers,
    ) -> list[Numbers]:
        """Score the threshold of most gain, less the cost of naming it among the possible ones."""
        gain, left = fields[0], fields[2]
        fewest = known[-1] / (10 * (len(known) - 1))
        ends = np.array([[self.min_leaf], [max(self.min_leaf, _LARGEST_MINIMUM)]])
        ramps = below_zero(ends - fewest) * (fewest - ends)
        fewest = (self.min_leaf - SMALL + ramps[0] - ramps[1])[runs.owners]
        entering = left - left[runs.ahead(-1)] * (runs.places > 0)
        right = known[-1][runs.owners] - left
        holds = below_zero(np.stack([_NOTHING - entering, fewest - left, fewest - right]))
        possible = holds[0] * holds[1] * holds[2]
        entries = np.stack([possible * reused(gain), fields[1], left])
        best = winners(runs, entries, by_key(FRACTION_BITS, _HANDICAP))
        count = runs.sums(possible)
        choices = within(count + below_zero(count - 0.5), 1, MAX_BINS)
        gain = best[0] - times_inverse(np.log2(choices), per_row)
        return [gain, best[1], below_zero(SMALL - gain), best[2]]

    def _best(
        self,
        tests: Segments,
        gain: Numbers,
        information: Numbers,
        usable: Numbers,
        averaged: Numbers,
    ) -> Indices:
        """Decide the test of each node that has a usable one."""
        counted, gain = usable * averaged, usable * gain
        count = tests.sums(counted)[tests.owners]
        total = tests.sums(gain * averaged)[tests.owners]
        eligible = below_zero(total - (gain + _BELOW_AVERAGE) * count + _NOTHING)
        information = information + (1 - usable)
        above = eligible * (gain - information * (tests.places * _HANDICAP))
        numbers = np.arange(len(tests.owners)) + 1
        ratios = np.stack([above * _PER_BIT, information * _PER_BIT, numbers])
        # Each node's first entry is to have no test, which any ratio of over SMALL beats.
        fields = np.concatenate([np.array([[SMALL], [1.0], [0.0]]), ratios], 1)
        entries = Segments(tests.lengths + 1)
        order = (entries.places > 0) * (np.arange(len(entries.owners)) - entries.owners)
        chosen = decide_integers(SPLITS, winners(entries, fields[:, order], by_fraction)[2])
        return chosen[chosen > 0] - 1

    def _middles(self, sums: Sums, chosen: Indices, lefts: Numbers, left: Numbers) -> Indices:
        """Decide the middle one of the thresholds that divide a node's rows alike."""
        cells = Segments(self.cells)
        runs = Segments(cells.lengths[chosen])
        slots = np.array(self.first_slots)[chosen][runs.owners] + runs.places
        apart = lefts[cells.starts[chosen][runs.owners] + runs.places] - left[runs.owners]
        short, reached = below_zero(np.stack([apart + _NOTHING, apart - _NOTHING]))
        at = sums["positions"][slots]
        steps = short * (at[runs.ahead(1)] - at) + reached * (at - at[runs.ahead(-1)])
        ends = 2 * at[runs.starts] + runs.sums(steps)
        passed = below_zero(sums["middles"][slots] - ends[runs.owners])
        return decide_integers(SPLITS, runs.sums(passed))

    def _branches(self, sums: Sums, chosen: Indices, cuts: Indices, per_known: Numbers) -> Findings:
        """Find each branch's share of the rows, and whether it may be split in its turn."""
        cells, numeric = Segments(self.cells), np.array(self.numeric)[chosen]
        branches = Segments(np.where(numeric, 2, cells.lengths[chosen]))
        first = cells.starts[chosen]
        first[numeric] += cuts
        owners, known = branches.owners, sums["known"][:, chosen]
        upper = numeric[owners] & (branches.places == 1)
        cell = sums["cells"][:, first[owners] + branches.places - upper]
        classes = cell + (known[:, owners] - 2 * cell) * upper.astype(float)

        # No weight is above 1, so a weight above min_count - 1 takes min_count rows.
        large = below_zero(self.min_count - 1 + SMALL - classes.sum(axis=0))
        if self.checked:  # a branch that is not large has no rows
            shares = times_inverse(classes.sum(axis=0), per_known[owners])
            figure = share_figure(BRANCHES, shares, per_known[owners], self.min_count)
        else:
            weights = large * classes.sum(axis=0)
            totals = branches.sums(weights)
            shares = times_inverse(weights, inverse(totals)[owners])
            figure = ratio_figure(BRANCHES, weights, totals[owners], self.exact)
        classes = classes + sums["missing"][:, chosen[owners]] * shares
        weight = classes.sum(axis=0)
        # Under the check a leaf has `min_count` rows or none. So with under half as many outside
        # its largest class, a branch's leaves would all predict alike, and be pruned.
        odd_rows = max(self.checked * self.min_count / 2, SMALL)
        pure = below_zero(weight - odd_rows - classes).sum(axis=0)
        holds = below_zero(np.stack([pure - 0.5, 2 * self.min_leaf - SMALL - weight]))
        figures = {"shares": figure, "growing": Figure(GROWTH, large * holds[0] * holds[1])}

        def result(opened: Mapping[str, Floats]) -> Splits:
            growing = (opened["growing"] > 0.5).tolist()
            return Splits(chosen.tolist(), cuts.tolist(), opened["shares"].tolist(), growing)

        return Findings(figures, result)
