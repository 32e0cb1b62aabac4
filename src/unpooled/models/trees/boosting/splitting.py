"""Choosing each node's split: the one whose two Newton steps lower the loss most.

A number is cut at a threshold. A category's levels are ranked by their mean gradient, and cut
anywhere in that order (Fisher, 1958). The rest of a node's rows, those with a missing cell or a
level that is rare there, go together to whichever side is better. If they are under `min_count`,
that would tell of their labels, so they go to the larger side.

Under the disclosure check, a classifier's split must gain more than one row can give it. Otherwise
the trees would close in on a row whose label is unlike all those around it. So must a regression's
on split columns, where no party knows which rows stand out.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Floats, Indices
from unpooled.models.trees.binning import Bins, kernels
from unpooled.models.trees.openings import SIDES, SPLITS
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.exit import Figure, Findings, decide_integers
from unpooled.mpc.floating import Exponent
from unpooled.mpc.fractions import precise, precise_product
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import UNCUT, Cuts
from unpooled.protocols.decisions.joint import BITS, Step, Sums
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.decisions.tournament import by_fraction, thinned, winners
from unpooled.stats.numbers import Numbers, below_zero, reused

RIDGE = 1e-3  # added to a leaf's curvature, which can be 0
_SMOOTHING = 10  # added to a level's curvature for its rank; and the rows that it needs to have one
_LEAST_GAIN = 1e-6  # as a share of that of the node's own step
_WIDE_RIDGE = 1.0  # in its place, where a split must gain more than one row can give
_LEVELS_FOR_A_MATRIX = 12  # from which a matrix product saves enough bytes to be worth its call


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

    def two_rows_gain(self, study: TreeStudy) -> float:
        """Return what a split must gain under the disclosure check: twice what one row can give.

        With the wide ridge, a row gives at most 1 over the least curvature of a leaf.
        """
        if study.classifies:
            return 2 / _WIDE_RIDGE
        return 2 / (_WIDE_RIDGE + self.min_leaf) if study.vertical else 0.0


def handicaps(width: int) -> Floats:
    """Return a factor for each slot and side that breaks ties for the first, despite rounding."""
    return 1 - np.arange(2.0 * width).reshape(-1, 2) * 2.0 ** -(15 + (2 * width).bit_length())


def best_splits(
    histograms: NDArray[np.int64], bins: Bins, rule: Rule, penalty: float, curvature_bits: int
) -> list[Split | None]:
    """Choose each node's split from histograms that are in the clear."""
    unit, slots = 2.0**curvature_bits, bins.slots
    settings = (*rule, rule.support, RIDGE * unit, penalty * unit, _SMOOTHING * unit, _LEAST_GAIN)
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
    lefts: Numbers, bounds: Numbers, bins: Bins
) -> tuple[dict[str, Input], dict[str, Cuts]]:
    """Return the terms for `BestSplits`, and the rows behind them."""
    last = (bins.slots.starts + bins.counts - 1)[bins.slots.owners]
    rights, is_cut = lefts[..., last] - lefts, bins.ordered & (np.arange(bins.width) < last)
    terms = {"slots": Input(lefts, BITS), "bounds": Input(bounds, BITS)}
    return terms, {"slots": Cuts(lefts[2], rights[2] * is_cut + UNCUT * ~is_cut, rights)}


class _Ranked(NamedTuple):
    """The levels of all categories, at each node."""

    lefts: Secret  # the sums over the levels up to each
    rare: Secret  # those over each category's rare levels
    supported: Secret
    pairs: Segments  # for each level, those of its category
    before: Secret  # whether the second of a pair ranks no higher than the first


def _sums_before(before: Secret, sums: Secret, pairs: Segments) -> Secret:
    """Add up, for each level, the sums of those in its category that rank no higher."""
    parts = []
    for size in np.unique(pairs.lengths).tolist():
        levels = np.flatnonzero(pairs.lengths == size)
        flags = before[:, pairs.lengths[pairs.owners] == size].reshape(-1, size, size)
        terms = sums[..., levels].reshape(len(sums), -1, size)
        if size < _LEVELS_FOR_A_MATRIX:
            total: Any = (flags * terms[:, :, np.newaxis]).sum(axis=3)
        else:
            total = np.transpose(flags @ np.transpose(terms, (1, 2, 0)), (2, 0, 1))
        parts.append(total.reshape(len(sums), -1, len(levels)))
    return concatenate(parts, 2)[..., np.argsort(np.argsort(pairs.lengths, kind="stable"))]


class _Nodes(NamedTuple):
    """What all candidates at each node share."""

    totals: Secret  # by column, since the rows that count as absent differ by column
    units: Secret  # powers of two that bring any gradient under 1, and any curvature under 2
    wholes: Secret  # the totals of those two, with their ridges and in those units
    ridge: Numbers  # with any penalty
    least: Secret  # the two parts of the score that a split must exceed


class BestSplits(Step, frozen=True, kw_only=True):
    """Chooses each node's split in secret.

    The sums are of gradients, curvatures and rows. Those of a number run up to each bin. No sum of
    gradients or curvatures in a node exceeds its `bounds`. The rest of a node's rows are either
    none or `min_count`, since the disclosure check has dropped a few. Any L2 `penalty` comes as
    a sum too.
    """

    counts: list[int]  # of each column's bins
    categorical: list[bool]
    gaps: list[bool]
    rule: Rule
    least_gain: float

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
        (slot, side), histograms, shared = self.candidates(), sums["slots"], self._nodes(sums)
        rests, columns = histograms[..., slots.starts + self.counts], slots.owners[slot]
        levels = categorical[slots.owners] & (slots.places < slots.lengths[slots.owners] - 1)
        level_of, ranked, entries, leads = np.cumsum(levels) - 1, None, [], []
        if len(at := np.flatnonzero(~levels[slot])):
            left = histograms[..., slot[at]] + rests[..., columns[at]] * side[at]
            scores, is_larger = self._scored(at, left, shared)
            if levels.any():  # the numbers have time for a round while the levels are ranked
                scores = thinned(scores, by_fraction)
            entries, leads = [scores], [is_larger]
        if len(at := np.flatnonzero(levels[slot])):
            ranked = self._ranked(histograms[..., levels])
            rests = rests + ranked.rare[..., np.cumsum(categorical) - 1] * categorical
            left = ranked.lefts[..., level_of[slot[at]]] + rests[..., columns[at]] * side[at]
            scores, is_larger = self._scored(at, left, shared)
            entries, leads = [*entries, scores], [*leads, is_larger]
        has_rest = below_zero(0.5 - rests[2])
        larger = concatenate(leads, 1)[:, np.argsort(np.argsort(levels[slot], kind="stable"))]

        no_split = concatenate([shared.least, np.zeros((1, *shared.least.shape[1:]))])
        fields = concatenate([no_split, *entries], 2)
        best = winners(Segments([fields.shape[2]]), fields, by_fraction)
        chosen = decide_integers(SPLITS, best[2, :, 0]) - 1
        if not len(nodes := np.flatnonzero(chosen >= 0)):
            return Findings.public([None] * len(chosen))
        won = chosen[nodes]
        rest_left = np.where(has_rest[nodes, columns[won]], side[won], larger[nodes, won])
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

    def _nodes(self, sums: Sums) -> _Nodes:
        counts, slots = np.array(self.counts), Segments(np.add(self.counts, 1))
        parts = np.array(self.categorical)[slots.owners] | (
            slots.places >= counts[slots.owners] - 1
        )
        totals = Segments(np.bincount(slots.owners[parts])).sums(sums["slots"][..., parts])
        ridge = (_WIDE_RIDGE if self.least_gain else RIDGE) + sums.get("penalty", 0.0)
        reach, curvature = sums["bounds"][0], sums["bounds"][1] + 2 * ridge
        bounds = stack([2 * (reach + curvature if self.least_gain else reach), curvature])
        units = reused(Exponent.of(bounds, -BITS, 33).inverse_power[..., np.newaxis])
        wholes = reused(stack([totals[0], totals[1] + 2 * ridge]).times(units))
        squared_slope = wholes[0, :, :1] * wholes[0, :, :1]
        above, below = squared_slope * _LEAST_GAIN + 2.0**-56, np.ones(squared_slope.shape)
        if self.least_gain:
            gain = self.least_gain * (totals[1, :, :1] + 2 * ridge)
            above += gain.rounded().times(units[0]).rounded().times(units[0])
        if "penalty" in sums:  # a node that stays whole bears it once, and its two sides twice
            penalty = reused(sums["penalty"].times(units[1]))
            below = wholes[1, :, :1] - penalty
            above = precise_product(above, below) + precise_product(squared_slope, penalty)
        return _Nodes(totals, units, wholes, ridge, stack([precise(above), below]))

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
        crossed = reused(sums[0])[:, ends] * reused(sums[1] + _SMOOTHING)[:, ends[::-1]]
        flipped = (crossed[:, 0] < crossed[:, 1])[:, compared]
        before = reused((flipped * (1 - 2 * lower) + lower).within(0, 1).unbounded)
        lefts = _sums_before(before, kept, pairs)
        barred = (1 - supported) * np.array([0, 0, 2**30])[:, np.newaxis, np.newaxis]
        rare = categories.sums(sums - kept)
        return _Ranked(lefts - barred, rare, supported, pairs, before)

    def _scored(self, at: Indices, left: Secret, nodes: _Nodes) -> tuple[Secret, Secret]:
        """Score some candidates from their left sides' sums, and tell if those are the larger.

        A score is (G_left H - G H_left)**2 / (H_left H_right), which is the gain times H. It comes
        as the two parts of that fraction, and 1 + the candidate's place.
        """
        slot, side = (field[at] for field in self.candidates())
        columns = Segments(np.add(self.counts, 1)).owners[slot]
        right_rows, fewest = nodes.totals[2][:, columns] - left[2], self.rule.min_leaf - 0.5
        holds = below_zero(
            stack([fewest - left[2], fewest - right_rows, right_rows - left[2] + 0.5])
        )
        parts = reused(stack([left[0], left[1] + nodes.ridge]).times(nodes.units))
        wholes = nodes.wholes[..., columns]
        crossed = parts * wholes[::-1]
        handicap = handicaps(sum(self.counts) + len(self.counts))[slot, side]
        lean = precise(precise_product(crossed[0] - crossed[1], handicap))
        above = holds[0] * holds[1] * precise(precise_product(lean, lean))
        below = precise(parts[1] * (wholes[1] - parts[1]) + 2.0**-30)
        return stack([above, below, np.broadcast_to(1 + at, above.shape)]), holds[2]
