"""Choosing each node's split: the one whose two Newton steps lower the loss most.

A number is cut at a threshold. A category's levels are ranked by their mean gradient, and cut
anywhere in that order (Fisher, 1958). The rest of a node's rows, those with a missing cell or a
level that is rare there, go together to whichever side is better. If they are under `min_count`,
that would tell of their labels, so they go to the larger side.

Under the disclosure check, a classifier's split must gain more than one row can give it. Otherwise
the trees would close in on a row whose label is unlike all those around it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Floats, Indices
from unpooled.models.trees.binning import Bins, kernels
from unpooled.models.trees.openings import SIDES, SPLITS
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.exit import Figure, Findings, decide_integers
from unpooled.mpc.fractions import precise, precise_product
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Cuts, Groups
from unpooled.protocols.decisions.joint import BITS, Step, Sums
from unpooled.protocols.decisions.segments import Segments
from unpooled.stats.numbers import (
    below_zero,
    inverse,
    reused,
    times_inverse,
)

RIDGE = 1e-3  # added to a leaf's curvature, which can be 0
_SMOOTHING = 10  # added to a level's curvature for its rank; and the rows that it needs to have one
_LEAST_GAIN = 1e-6  # as a share of that of the node's own step
_WIDE_RIDGE, _TWO_ROWS_GAIN = 1.0, 2.0  # with that ridge, a row of weight 1 gains at most 1


class Split(msgspec.Struct, frozen=True, array_like=True):
    slot: int  # the last bin on the left; of a category, the last in rank
    rest_left: bool
    levels_left: list[bool] = []
    smaller: int = 0  # in the clear, the side that has fewer rows


class Rule(NamedTuple):
    min_leaf: int
    min_count: int

    @classmethod
    def of(cls, study: TreeStudy) -> "Rule":
        return cls(max(study.min_leaf, study.min_count), study.min_count)

    @property
    def support(self) -> int:
        return max(self.min_count, min(self.min_leaf, _SMOOTHING))


def handicaps(width: int) -> Floats:
    """Return a factor for each slot and side that breaks ties for the first, despite rounding."""
    return 1 - np.arange(2.0 * width).reshape(-1, 2) * 2.0 ** -(15 + (2 * width).bit_length())


def best_splits(
    histograms: NDArray[np.int64], bins: Bins, rule: Rule, curvature_bits: int
) -> list[Split | None]:
    """Choose each node's split from histograms that are in the clear."""
    unit, slots = 2.0**curvature_bits, bins.slots
    settings = (*rule, rule.support, RIDGE * unit, _SMOOTHING * unit, _LEAST_GAIN)
    found = kernels().best_splits(
        histograms, slots.starts, bins.counts, bins.categorical, handicaps(bins.width), settings
    )
    splits: list[Split | None] = []
    for histogram, (code, smaller) in zip(histograms, found.tolist(), strict=True):
        slot, rest_left = divmod(code - 1, 2)
        column, levels = slots.owners[slot], np.zeros(0, bool)
        if code and bins.categorical[column]:
            slopes, curvatures, rows = histogram[:, slots.starts[column] :][
                :, : bins.counts[column]
            ]
            ranks = np.argsort(np.argsort(slopes / (curvatures + _SMOOTHING * unit), kind="stable"))
            levels = (
                np.where(rows < rule.support, rest_left, ranks <= ranks[slots.places[slot]]) > 0
            )
        splits.append(Split(slot, bool(rest_left), levels.tolist(), smaller) if code else None)
    return splits


def split_inputs(
    histograms: NDArray[np.int64], bins: Bins, curvature_bits: int
) -> tuple[dict[str, Input], dict[str, Groups | Cuts]]:
    """Turn one party's histograms into its terms for `BestSplits`, and the rows behind them."""
    slots, sums = bins.slots, histograms.swapaxes(0, 1)
    upto = sums.cumsum(axis=2)
    upto -= (upto - sums)[..., slots.starts[slots.owners]]
    running = ~bins.categorical[slots.owners] & (slots.places < bins.counts[slots.owners])
    units = 2.0 ** -np.array([BITS, curvature_bits, 0])[:, np.newaxis]
    reach = np.add.reduceat(np.abs(sums[0]), slots.starts, axis=1).max(axis=1)
    lefts = np.where(running, upto, sums) * units[..., np.newaxis]
    last = (slots.starts + bins.counts - 1)[slots.owners]
    rights, is_cut = lefts[..., last] - lefts, running & (np.arange(bins.width) < last)
    terms = {
        "slots": Input(lefts, BITS),
        "totals": Input(upto[..., bins.counts[0]] * units, BITS),
        "reach": Input(reach * units[0], BITS),  # no sum of gradients in a node is larger
    }
    cuts = Cuts(lefts[2], np.where(is_cut, rights[2], np.inf), rights)
    return terms, {"slots": cuts, "totals": Groups(terms["totals"].values[2])}


class _Ranked(NamedTuple):
    """The levels of all categories, at each node."""

    lefts: Secret  # the sums over the levels up to each
    rare: Secret  # those over each category's rare levels
    supported: Secret
    pairs: Segments  # for each level, those of its category
    before: Secret  # whether the second of a pair ranks no higher than the first


class BestSplits(Step, frozen=True, kw_only=True):
    """Chooses each node's split in secret.

    The sums are of gradients, curvatures and rows. Those of a number run up to each bin.
    """

    counts: list[int]  # of each column's bins
    categorical: list[bool]
    gaps: list[bool]
    rule: Rule
    checked: bool
    classifies: bool

    def candidates(self) -> tuple[Indices, Indices]:
        """Return the slot of each candidate, and whether the rest is on its left."""
        slots, counts = Segments(np.add(self.counts, 1)), np.array(self.counts)
        has_rest = np.logical_or(self.categorical, self.gaps)[slots.owners]
        is_bin = slots.places < counts[slots.owners] - ~has_rest
        slot, side = np.nonzero(np.column_stack([is_bin, is_bin & has_rest]))
        return slot, side

    @property
    def size(self) -> int:
        """How much work one node takes, in candidates."""
        return len(self.candidates()[0]) + int(np.square(self.counts) @ self.categorical) // 2

    def decide(self, sums: Sums) -> Findings:
        slots, categorical = Segments(np.add(self.counts, 1)), np.array(self.categorical)
        (slot, side), lefts = self.candidates(), sums["slots"]
        totals = self._column_totals(lefts) if self.checked else sums["totals"][..., np.newaxis]
        rests, columns = lefts[..., slots.starts + self.counts], slots.owners[slot]
        levels = categorical[slots.owners] & (slots.places < slots.lengths[slots.owners] - 1)
        level_of, ranked = np.cumsum(levels) - 1, None
        if levels.any():
            ranked = self._ranked(lefts[..., levels])
            places = np.where(levels, len(levels) + level_of, np.arange(len(levels)))
            lefts = concatenate([lefts, ranked.lefts], 2)[..., places]
            rests = rests + ranked.rare[..., np.cumsum(categorical) - 1] * categorical
        free = below_zero(self.rule.min_count - 0.5 - rests[2])
        moving = free * rests
        left = lefts[..., slot] + moving[..., columns] * side
        right_rows = (totals[2] - rests[2] + moving[2])[:, columns] - left[2]

        chosen = self._best(left, right_rows, totals, columns * self.checked, sums)
        nodes = np.flatnonzero(chosen >= 0)
        if not len(nodes):
            return Findings.public([None] * len(chosen))
        won = chosen[nodes]
        larger = below_zero(right_rows[nodes, won] - left[2][nodes, won] + 0.5)
        rest_left = (1 - free[nodes, columns[won]]) * larger + side[won]
        figures = {"rest left": Figure(SIDES, rest_left)}
        level_counts = (np.array(self.counts) * categorical)[columns[won]]
        if ranked and level_counts.any():
            runs = Segments(level_counts)  # a node that splits a number has no item in it
            pivots, firsts = level_of[slot[won]], level_of[slots.starts[columns[won]]]
            at, rest = nodes[runs.owners], rest_left[runs.owners]
            before = ranked.before[at, ranked.pairs.starts[pivots[runs.owners]] + runs.places]
            supported = ranked.supported[at, firsts[runs.owners] + runs.places]
            figures["levels left"] = Figure(SIDES, np.where(supported, before, rest))

        def result(opened: Mapping[str, Floats]) -> list[Split | None]:
            splits: list[Split | None] = [None] * len(chosen)
            flags = opened.get("levels left", np.zeros(0)) > 0
            for k, levels_left in enumerate(np.split(flags, np.cumsum(level_counts)[:-1])):
                goes_left = bool(opened["rest left"][k])
                splits[nodes[k]] = Split(int(slot[won[k]]), goes_left, levels_left.tolist())
            return splits

        return Findings(figures, result)

    def _column_totals(self, sums: Secret) -> Secret:
        """Add up each column's slots, since the rows that count as absent differ by column."""
        counts, slots = np.array(self.counts), Segments(np.add(self.counts, 1))
        parts = np.array(self.categorical)[slots.owners] | (
            slots.places >= counts[slots.owners] - 1
        )
        totals: Secret = Segments(np.bincount(slots.owners[parts])).sums(sums[..., parts])
        return totals

    def _ranked(self, sums: Secret) -> _Ranked:
        categories = Segments(np.compress(self.categorical, self.counts))
        supported = below_zero(self.rule.support - 0.5 - sums[2])
        kept = reused(supported * sums)
        pairs = Segments(categories.lengths[categories.owners])
        first = pairs.owners
        second = categories.starts[categories.owners][first] + pairs.places
        lower = second <= first  # each pair is compared once, and a tie goes by their places
        mirrored = np.where(
            lower, np.arange(len(first)), pairs.starts[second] + categories.places[first]
        )
        compared = (np.cumsum(lower) - 1)[mirrored]
        ends = np.array([first[lower], second[lower]])
        crossed = kept[0][:, ends] * reused(kept[1] + _SMOOTHING)[:, ends[::-1]]
        flipped = reused(crossed[:, 0] < crossed[:, 1])[:, compared]
        signs = 1 - 2 * lower
        terms = (flipped * kept[..., second]) * signs + kept[..., second] * lower
        lefts = pairs.sums(terms)
        barred = (1 - supported) * np.array([0, 0, 2**30])[:, np.newaxis, np.newaxis]
        rare = categories.sums(sums - kept)
        return _Ranked(lefts - barred, rare, supported, pairs, flipped * signs + lower)

    def _best(
        self,
        left: Secret,
        right_rows: Secret,
        totals: Secret,
        total_of: Indices,
        sums: Sums,
    ) -> Indices:
        """Decide each node's best candidate, or -1 if none gains enough.

        With u as the left side's share of the curvature, the gain goes by
        (G_left - u G)**2 / (u (1 - u)), and such fractions are compared crosswise.
        `total_of` says which of a node's `totals` each candidate divides.
        """
        slot, side = self.candidates()
        count, reach = totals.shape[2], sums["reach"][:, np.newaxis]
        is_wary = self.checked and self.classifies
        ridge = _WIDE_RIDGE if is_wary else RIDGE
        curvature = sums["totals"][1][:, np.newaxis] + 2 * ridge
        reach = reach + curvature if is_wary else reach
        inverses = inverse(concatenate([reach, totals[1] + 2 * ridge], 1))
        parts = concatenate([totals[0], left[0], left[1] + ridge], 1)
        divisors = np.append(np.zeros(count + len(slot), np.intp), 1 + total_of)
        shares = times_inverse(parts, inverses[:, divisors])
        whole, u = reused(shares[:, :count]), reused(shares[:, -len(slot) :])
        lean = shares[:, count : -len(slot)] - whole[:, total_of] * u
        handicap = handicaps(sum(self.counts) + len(self.counts))[slot, side]
        lean = precise(precise_product(lean, handicap))
        enough = below_zero(self.rule.min_leaf - 0.5 - stack([left[2], right_rows]))
        lean = enough[0] * enough[1] * lean
        least = whole[:, :1] * whole[:, :1] * _LEAST_GAIN + 2.0**-56
        if is_wary:
            per_reach = inverses[:, :1]
            least += times_inverse(times_inverse(_TWO_ROWS_GAIN * curvature, per_reach), per_reach)
        above = precise(concatenate([least, precise_product(lean, lean)], 1))
        below = precise(concatenate([np.ones(least.shape), u - u * u + 2.0**-30], 1))
        numbers = np.broadcast_to(np.arange(1 + len(slot)), above.shape)

        def better(first: Secret, second: Secret) -> Secret:
            crossed = precise_product(first[:2], second[1::-1])
            return first + (crossed[0] < crossed[1]) * (second - first)

        best = Segments([1 + len(slot)]).reduced(stack([above, below, numbers]), better)
        return decide_integers(SPLITS, best[2, :, 0]) - 1
