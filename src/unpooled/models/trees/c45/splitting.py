"""Choosing each node's split: the best gain ratio among those of at least average gain.

The tolerances, and the order in which ties are broken, are those of Weka's J48.
"""

import msgspec
import numpy as np

from unpooled.arrays import Indices
from unpooled.protocols.decisions.arithmetic import Arithmetic, Numbers
from unpooled.protocols.decisions.joint import Step, Sums
from unpooled.protocols.decisions.segments import Segments

SMALL = 1e-6  # two gains or weights that are closer count as equal
_NOTHING = 1e-7  # of a row's weight
_BELOW_AVERAGE = 1e-3  # by which a gain may fall short
_LARGEST_MINIMUM = 25  # of the rows on each side of a threshold, unless `min_leaf` is more


class Splits(msgspec.Struct, frozen=True):
    """Of those nodes that are split, in order."""

    tests: list[int]
    cuts: list[int]  # for each test of a number, the place of its threshold
    shares: list[float]  # of each branch; 0 if it has too few rows to have a value of its own
    growing: list[bool]  # whether each branch has rows enough to be split, of several classes


class ChooseSplits(Step, frozen=True, kw_only=True):
    """A test is one column at one node. Its cells are its levels, or its thresholds.

    Sums, by class: `nodes`; `known`, a test's rows that have a value; and `cells`, the rows in a
    level or up to a threshold. `middles` and `positions` say where the thresholds lie.
    """

    tests: list[int]  # how many each node has
    cells: list[int]  # how many each test has
    numeric: list[bool]
    first_slots: list[int]
    averaged: list[bool]  # whether its gain counts towards the average
    min_leaf: int
    min_count: int
    exact: bool

    def decide(self, arithmetic: Arithmetic, sums: Sums) -> Splits:
        tests, cells, numeric = Segments(self.tests), Segments(self.cells), np.array(self.numeric)
        weight = sums["nodes"].sum(axis=0)
        known = arithmetic.join([sums["known"], sums["known"].sum(axis=0)[np.newaxis]])
        inverses = arithmetic.inverse(arithmetic.join([known.reshape(-1), weight]))
        per_row = inverses[-len(tests) :][tests.owners]
        shares = arithmetic.share(known, per_row)
        parts = arithmetic.join([sums["cells"], sums["cells"].sum(axis=0)[np.newaxis]])
        inverses = inverses[: -len(tests)].reshape(*known.shape)
        within = arithmetic.share(parts, inverses[:, cells.owners])

        found, lefts = [], None
        for is_numeric in (False, True):
            if not len(own := np.flatnonzero(numeric == is_numeric)):
                continue
            runs, at = Segments(cells.lengths[own]), numeric[cells.owners] == is_numeric
            entropy = arithmetic.binary_entropy if is_numeric else arithmetic.entropy_term
            # The gain is what the branch says of the class, and so what the class says of it.
            terms = entropy(within[:, at]) * shares[:, own[runs.owners]]
            fields = arithmetic.stack(
                [terms[-1] - terms[:-1].sum(axis=0), terms[-1], parts[-1, at]]
            )
            if is_numeric:
                *scored, lefts = self._thresholds(
                    arithmetic, runs, fields, known[:, own], per_row[own]
                )
            else:
                scored = self._levels(arithmetic, runs, fields)
            found.append(scored)
        order = np.argsort(np.argsort(numeric, kind="stable"))
        gain, information, usable = (
            arithmetic.join(own)[order] for own in zip(*found, strict=True)
        )
        information = information + arithmetic.binary_entropy(shares[-1])  # missing is one more way
        chosen = self._best(arithmetic, tests, gain, information, usable)
        if not len(chosen):
            return Splits([], [], [], [])
        cuts = np.zeros(0, np.intp)
        if len(numbers := chosen[numeric[chosen]]):
            assert lefts is not None
            left = lefts[np.cumsum(numeric)[numbers] - 1]
            cuts = self._middles(arithmetic, sums, numbers, parts[-1], left)
        return self._branches(arithmetic, sums, chosen, cuts)

    def _levels(self, arithmetic: Arithmetic, runs: Segments, fields: Numbers) -> list[Numbers]:
        """A branch for each level, of which two must have `min_leaf` rows."""
        filled = runs.sums(arithmetic, arithmetic.below(self.min_leaf - SMALL - fields[2]))
        totals = runs.sums(arithmetic, fields[:2])
        return [totals[0], totals[1], arithmetic.below(1.5 - filled)]

    def _thresholds(
        self,
        arithmetic: Arithmetic,
        runs: Segments,
        fields: Numbers,
        known: Numbers,
        per_row: Numbers,
    ) -> list[Numbers]:
        """The one of most gain, less the cost of naming it among those that were possible."""
        below, gain, left = arithmetic.below, fields[0], fields[2]
        fewest = known[-1] / (10 * (len(known) - 1))
        ends = np.array([[self.min_leaf], [max(self.min_leaf, _LARGEST_MINIMUM)]])
        ramps = below(ends - fewest) * (fewest - ends)
        fewest = (self.min_leaf - SMALL + ramps[0] - ramps[1])[runs.owners]
        entering = left - left[runs.ahead(-1)] * (runs.places > 0)
        right = known[-1][runs.owners] - left
        holds = below(arithmetic.stack([_NOTHING - entering, fewest - left, fewest - right]))
        possible = holds[0] * holds[1] * holds[2]
        best = runs.best(arithmetic, arithmetic.stack([possible * gain, fields[1], left]), SMALL)
        count = runs.sums(arithmetic, possible)
        gain = best[0] - arithmetic.share(arithmetic.log2(count + below(count - 0.5)), per_row)
        return [gain, best[1], below(SMALL - gain), best[2]]

    def _best(
        self,
        arithmetic: Arithmetic,
        tests: Segments,
        gain: Numbers,
        information: Numbers,
        usable: Numbers,
    ) -> Indices:
        counted, gain = usable * np.array(self.averaged, float), usable * gain
        count = tests.sums(arithmetic, counted)[tests.owners]
        total = tests.sums(arithmetic, gain * np.array(self.averaged, float))[tests.owners]
        eligible = arithmetic.below(total - (gain + _BELOW_AVERAGE) * count + _NOTHING)
        ratio = arithmetic.share(eligible * gain, arithmetic.inverse(information + (1 - usable)))
        numbers = arithmetic.constant(np.arange(len(tests.owners)) + 1)
        best = tests.best(arithmetic, arithmetic.stack([ratio, numbers]), SMALL)
        chosen = arithmetic.tell("splits", arithmetic.below(SMALL - best[0]) * best[1])
        return chosen[chosen > 0] - 1

    def _middles(
        self, arithmetic: Arithmetic, sums: Sums, chosen: Indices, lefts: Numbers, left: Numbers
    ) -> Indices:
        """Of the thresholds that divide a node's rows alike, the one in the middle."""
        cells = Segments(self.cells)
        runs = Segments(cells.lengths[chosen])
        slots = np.array(self.first_slots)[chosen][runs.owners] + runs.places
        apart = lefts[cells.starts[chosen][runs.owners] + runs.places] - left[runs.owners]
        short, reached = arithmetic.below(arithmetic.stack([apart + _NOTHING, apart - _NOTHING]))
        at = sums["positions"][slots]
        steps = short * (at[runs.ahead(1)] - at) + reached * (at - at[runs.ahead(-1)])
        ends = 2 * at[runs.starts] + runs.sums(arithmetic, steps)
        passed = arithmetic.below(sums["middles"][slots] - ends[runs.owners])
        return arithmetic.tell("splits", runs.sums(arithmetic, passed))

    def _branches(
        self, arithmetic: Arithmetic, sums: Sums, chosen: Indices, cuts: Indices
    ) -> Splits:
        below, cells, numeric = (
            arithmetic.below,
            Segments(self.cells),
            np.array(self.numeric)[chosen],
        )
        branches = Segments(np.where(numeric, 2, cells.lengths[chosen]))
        first = cells.starts[chosen]
        first[numeric] += cuts
        owners, known = branches.owners, sums["known"][:, chosen]
        upper = numeric[owners] & (branches.places == 1)
        cell = sums["cells"][:, first[owners] + branches.places - upper]
        classes = cell + (known[:, owners] - 2 * cell) * upper.astype(float)

        # No weight is above 1, so a weight above min_count - 1 takes min_count rows.
        large = below(self.min_count - 1 + SMALL - classes.sum(axis=0))
        weights = large * classes.sum(axis=0)
        totals = branches.sums(arithmetic, weights)
        shares = arithmetic.share(weights, arithmetic.inverse(totals)[owners])
        missing = sums["nodes"][:, Segments(self.tests).owners[chosen]] - known
        classes = classes + missing[:, owners] * shares
        weight = classes.sum(axis=0)
        pure = below(weight - SMALL - classes).sum(axis=0)
        holds = below(arithmetic.stack([pure - 0.5, 2 * self.min_leaf - SMALL - weight]))
        growing = arithmetic.decide("branches", large * holds[0] * holds[1])
        opened = arithmetic.ratios("branches", weights, totals[owners], self.exact)
        return Splits(chosen.tolist(), cuts.tolist(), opened.tolist(), growing.tolist())
