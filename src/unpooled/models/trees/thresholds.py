"""Joint thresholds: round numbers near the quantiles.

Each bin is halved until a column has enough of them. To halve one, the parties count their rows
against a grid of round numbers. The roundest that is near the median, that no row holds and that
leaves `min_count` rows on either side becomes a threshold. If the grid is too coarse for that, the
part of it that holds the median gets a finer one. So a column with few values ends with a bin for
each, and a value that many rows share takes one bin. Under the disclosure check, a few outside rows
count as absent from each count. So a threshold does not avoid a value that only they hold.

Who learns what: for each bin, its threshold, or the part to refine, or that it stays whole.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.models.trees.openings import (
    THRESHOLDS,
)
from unpooled.models.trees.options import MAX_ROWS, TreeStudy
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import Step, Sums, is_checked, jointly, whole
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.decisions.tournament import by_key, winners
from unpooled.protocols.party import Party
from unpooled.stats.numbers import (
    below_zero,
)

_SIZES = sorted(
    [float(f"1e{power}") for power in range(-30, 31)]
    + [float(f"{digit}e{power}") for digit in (2, 5) for power in range(-4, 10)]
)
# The grid of a window that has no end.
_LADDER = np.array([-np.inf, *(-size for size in reversed(_SIZES)), 0.0, *_SIZES, np.inf])
_TENS = np.array([float(f"1e{power}") for power in range(64)])  # the same on every machine
_FEWEST_STEPS = 6  # of any other grid, whose step is 5 times a power of ten
_LONGEST_GRID = 10 * _FEWEST_STEPS + 5  # in points
_ROUND = np.array([10, 50, 100, 500, 1000, 5000, 10_000])
_ROUNDNESS = (np.arange(2000)[:, np.newaxis] * 5 % _ROUND == 0).sum(axis=1) / 8  # of each step
_ROUNDNESS_BITS = 6
_FINEST = 1e-13  # as a share of the numbers' size; a narrower window is not refined
_MOST_POINTS = 2**18  # in one job


class Grid(NamedTuple):
    """Round numbers that cover each window."""

    windows: Segments
    points: Floats
    roundness: Floats  # from 0 to 1

    @classmethod
    def over(cls, low: Floats, high: Floats, padded: bool) -> "Grid":
        """Lay the grids. If they are `padded`, their lengths tell nothing of their numbers."""
        endless = np.isinf(high - low)
        ends = np.where(endless, [[0.0], [1.0]], [low, high])
        scale = (ends[1] - ends[0]) * (1 + 1e-9) / (5 * _FEWEST_STEPS)
        power = np.searchsorted(np.append(1 / _TENS[:0:-1], _TENS), scale) - len(_TENS)
        up, down = _TENS[power.clip(min=0)], _TENS[(-power).clip(min=0)]
        first, last = np.floor(ends * down / (5 * up)).astype(np.int64)
        first = np.where(endless, np.searchsorted(_LADDER, low, "right") - 1, first - 1)
        last = np.where(endless, np.searchsorted(_LADDER, high), last + 2)
        least = padded * np.where(endless, len(_LADDER), _LONGEST_GRID)
        windows = Segments(np.maximum(last - first + 1, least))
        owners = windows.owners
        steps = np.minimum(first[owners] + windows.places, last[owners])
        points = 5 * steps * up[owners] / down[owners]
        roundness = _ROUNDNESS[steps % len(_ROUNDNESS)]
        rungs = np.flatnonzero(endless[owners])
        points[rungs] = _LADDER[steps[rungs]]
        from_one = np.abs(np.abs(steps[rungs] - len(_LADDER) // 2) - 1 - _SIZES.index(1.0))
        roundness[rungs] = (points[rungs] != 0) * -(1 + from_one) / 64 + 63 / 64
        return cls(windows, points, roundness)


class HalveBins(Step, frozen=True, kw_only=True):
    points: list[int]  # of each bin's grid
    min_count: int

    def decide(self, sums: Sums) -> Findings:
        """Find 1 + the place of each bin's threshold, and then of its part to refine; or 0."""
        grids = Segments(self.points)
        rows, left = sums["rows"], sums["left"]
        total = rows[grids.owners]
        right = sums["right"] if "right" in sums else total - left
        before, free = below_zero(np.stack([left - right + 0.5, sums["holders"] - 0.5]))
        smaller = right + before * (left - right)
        excess = 5 * smaller - 2 * total  # any split from 40% to 60% is as good as another
        enough, uneven = below_zero(np.stack([self.min_count - 0.5 - smaller, excess + 0.5]))
        merit = free * enough * (2 * total + uneven * excess + sums["roundness"])
        fields = np.stack([merit, grids.places + 1])
        merit, place = winners(grids, fields, by_key(_ROUNDNESS_BITS))

        median = before - before[grids.ahead(1)]
        near = sums["near"] + sums.get("scattered", 0)
        parties, hashes, squares = grids.sums(median * near)
        varied = hashes * hashes - parties * squares < 0
        tests = [0.5 - merit, 4 * merit - 5 * rows + 1e-3, 4 * self.min_count - 2.5 - rows]
        found, poor, large = below_zero(np.stack(tests))
        refined = poor * large * varied
        answers = [(1 - refined) * found * place, refined * grids.sums(before)]
        figure = Figure(THRESHOLDS, np.concatenate(answers))
        return Findings.of(figure, lambda places: np.rint(places).astype(int).tolist())


@dataclass
class _Search:
    """The search for one column's thresholds. A bin includes its upper end, but not its lower."""

    ordered: Floats  # this party's own values
    wanted: int
    thresholds: list[float] = field(default_factory=list)
    # For each bin that is being halved: its two ends, and those of the window round its median.
    bins: Floats = field(default_factory=lambda: np.array([[-np.inf, np.inf] * 2]))
    halved: Floats = field(default_factory=lambda: np.empty((0, 3)))  # ends and threshold

    def counts(self, grid: Grid, fewest: int) -> Floats:
        """Count, at each point of the grid, the bin's rows, those up to it and those on it.

        Then count the rows from there to the next point but one. Three further sums show whether
        all parties' rows in that stretch have a single value, but for under `fewest` at each.
        """
        ordered, windows = self.ordered, grid.windows
        if not len(ordered):
            return np.zeros((7, len(grid.points)))
        start, stop = np.searchsorted(ordered, self.bins[:, :2].T, "right")[:, windows.owners]
        under, upto = (
            np.searchsorted(ordered, grid.points, side).clip(start, stop)
            for side in ("left", "right")
        )
        end = upto[windows.ahead(2)]
        middle = ordered.take((under + end) // 2, mode="clip") + 0.0
        alike = np.searchsorted(ordered, middle, "right") - np.searchsorted(ordered, middle)
        varies, mixed = end - under - alike >= fewest, middle.view(np.uint64)
        for _ in range(2):
            mixed = (mixed ^ mixed >> 32) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (mixed >> 47).astype(np.float64)
        near = np.array([np.ones(len(end)), hashes, hashes**2 + varies]) * (end > under)
        return np.vstack([stop - start, upto - start, upto - under, end - under, near])

    def advance(self, grid: Grid, split: Indices, refined: Indices) -> None:
        """Take in the thresholds and the parts to refine that a step has found.

        A generation of bins ends together, so that none is left coarse for want of bins.
        """
        starts = grid.windows.starts - 1
        found = np.column_stack([self.bins[:, :2], grid.points[starts + split]])[split > 0]
        self.halved = np.vstack([self.halved, found])
        places = (starts + refined)[refined > 0]
        low, high = grid.points[places], grid.points[grid.windows.ahead(2)[places]]
        self.bins = np.column_stack([self.bins[refined > 0, :2], low, high])[_refinable(low, high)]
        if len(self.bins):
            return
        halved, self.halved = self.halved[self.halved[:, 2].argsort()], self.halved[:0]
        room = self.wanted - len(self.thresholds)
        if len(halved) >= room:
            self.thresholds += halved[
                (2 * np.arange(room) + 1) * len(halved) // (2 * room), 2
            ].tolist()
            return
        self.thresholds += halved[:, 2].tolist()
        ends = halved[:, [0, 2, 2, 1]].reshape(-1, 2)
        self.bins = np.hstack([ends, ends])


def _refinable(low: Floats, high: Floats) -> Flags:
    with np.errstate(invalid="ignore"):
        wide = high - low > np.maximum(np.maximum(-low, high) * _FINEST, _SIZES[0])
    return np.asarray(wide & np.isfinite(high - low))


async def find_thresholds(party: Party[TreeStudy], ordered: list[Floats]) -> list[Floats]:
    """Find each column's joint thresholds. `ordered` has its values here, sorted, without NaN."""
    study = party.study
    fewest = study.min_count if is_checked(party) else 1
    searches = [_Search(values, study.bins - 1) for values in ordered]
    while unfinished := [search for search in searches if len(search.bins)]:
        grids: list[Grid] = []
        for search in unfinished:
            grids.append(Grid.over(search.bins[:, 2], search.bins[:, 3], bool(party.helper)))
            if sum(len(grid.points) for grid in grids) > _MOST_POINTS:
                break
        pairs = list(zip(unfinished, grids, strict=False))
        counts = np.hstack([search.counts(grid, fewest) for search, grid in pairs])
        windows = Segments(np.concatenate([grid.windows.lengths for grid in grids]))
        roundness = np.concatenate([grid.roundness for grid in grids])
        terms = {
            "rows": whole(counts[0, windows.starts]),
            "left": whole(counts[1]),
            "holders": whole(counts[2]),
            "near": whole(counts[4:] * (counts[3] >= fewest)),
            "roundness": Input(roundness * party.leads, _ROUNDNESS_BITS),  # hidden from a helper
        }
        behind = {name: Groups(terms[name].values) for name in ("rows", "left", "holders")}
        if is_checked(party):
            # One row beside the others' common value would draw the refinements towards it. So
            # parties with few rows near the median are judged as a group of their own.
            right, is_few = counts[0] - counts[1], counts[3] < fewest
            terms |= {"right": whole(right), "scattered": whole(counts[4:] * is_few)}
            behind |= {"right": Groups(right), "scattered": Groups(counts[3] * is_few)}
        step = HalveBins(points=windows.lengths.tolist(), min_count=min(study.min_count, MAX_ROWS))
        about = "counts of rows between round numbers"
        answers = np.reshape(await jointly(party, step, terms, list[int], about, behind), (2, -1))
        ends = np.cumsum([len(grid.windows) for grid in grids])
        for (search, grid), part in zip(pairs, np.split(answers, ends[:-1], axis=1), strict=True):
            search.advance(grid, *part)
    return [np.sort(search.thresholds) for search in searches]
