"""Quartiles from joint histograms. They interpolate as R's and pandas' do, and are then rounded.

Each party counts its values against a few nested grids of round numbers, and the finest that holds
the quartiles is chosen in secret. What is opened lies on a coarser grid, of about a twentieth of
the interquartile range, and is within one of its steps of the exact quartile. If even the finest is
too coarse for that, the search can go on round the median that it gave. The disclosure check judges
the quartiles on each grid before they are opened, in `quartile_check`.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.describe.openings import BASELINE_TABLE
from unpooled.models.describe.quartile_check import RANKS, judge_quartiles
from unpooled.models.describe.summary import HIDDEN, with_gaps_marked
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import stack
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.joint import Step, Sums, summed, whole
from unpooled.stats.numbers import (
    Numbers,
    below_zero,
    reused,
    short,
)

_EDGES, _BLOCK = 1000, 25  # of a grid, and of each block in which it is searched
_COARSER = 7  # steps to choose from
_PERIOD = 200  # in fine steps; each coarser one divides it
_STEPS_IN_RANGE = 20  # of the quartiles
_FEW_STEPS_IN_RANGE = 4  # where few outside rows lie between them
_ZOOMS = 4  # grids in a window, each about ten times finer than the last
# Quartiles that are too few steps apart are interpolated between values this near their median.
_REACH_STEPS = 4 * (_STEPS_IN_RANGE + 2)


class Grid(NamedTuple):
    """A grid whose points are whole numbers of steps, and whose edges lie halfway between them."""

    rung: int  # of its step, in the series 1, 2, 5, 10
    first: int

    @classmethod
    def over(cls, low: float, high: float) -> Self:
        least = max((high - low) / (_EDGES - 2), 1e-12 * max(-low, high), 1e-300)
        rung = 3 * math.floor(math.log10(least))
        while _step(rung) < least:
            rung += 1
        return cls(rung, math.floor(low / _step(rung)))

    @property
    def ratios(self) -> Floats:
        """The sizes of the steps that can be opened, in units of this grid's step."""
        return _ratios(self.rung % 3)

    def counts(self, ordered: Floats) -> Floats:
        """Count the sorted values up to each edge, and then all."""
        edges = (self.first + 0.5 + np.arange(_EDGES)) * _step(self.rung)
        return np.append(np.searchsorted(ordered, edges, "right"), len(ordered)).astype(np.float64)

    def step(self, coarser: int) -> float:
        return _step(self.rung + coarser)

    def value(self, coarser: int, steps: float) -> float:
        start = round((self.first - self.first % _PERIOD) / self.ratios[coarser])
        return float(f"{(start + steps) * self.step(coarser):.14g}")


@cache
def _step(rung: int) -> float:
    return float(f"{(1, 2, 5)[rung % 3]}e{rung // 3}")


@cache
def _ratios(rung: int) -> Floats:
    return np.array([_step(rung + k) / _step(rung) for k in range(_COARSER)])


class Window(NamedTuple):
    """Where the quartiles of one number in one group are sought. Its grids narrow to `focus`."""

    low: float
    high: float
    focus: float

    @classmethod
    def over(cls, low: float, high: float) -> Self:
        """Make a window that focuses on 0, near which most values of a skewed column lie."""
        return cls(low, high, min(max(0.0, low), high))

    @property
    def ranges(self) -> list[tuple[float, float]]:
        reaches = ((self.high - self.low) / 10**zoom for zoom in range(_ZOOMS))
        return [(max(self.low, self.focus - r), min(self.high, self.focus + r)) for r in reaches]

    @property
    def grids(self) -> list[Grid]:
        return [Grid.over(*ends) for ends in self.ranges]

    @property
    def likely_ties(self) -> tuple[float, ...]:
        """Values that all three quartiles may equal, in which case no grid would be fine enough."""
        return (0.0, 1.0, 2.0, self.focus)

    def outside(self, ordered: Floats) -> Floats:
        """Count the values below and above each narrower range, and each likely tie."""
        lows, highs = zip(*self.ranges[1:], *((tie, tie) for tie in self.likely_ties), strict=True)
        above = len(ordered) - ordered.searchsorted(highs, "right")
        return np.array([ordered.searchsorted(lows), above], np.float64)

    def read(self, opened: Floats) -> tuple[list[float], "Window | None"]:
        """Return the three quartiles and their step, and a narrower window if that is too coarse.

        `opened` is this window's row of what `Quartiles` gives. A hidden one has no figures.
        """
        if opened[0] == HIDDEN:
            return [], None
        zoom, reached, *steps = map(round, opened[: -len(self.likely_ties)])
        for tie, holds in zip(self.likely_ties, opened[-len(self.likely_ties) :], strict=True):
            if holds:
                return [tie, tie, tie, 0.0], None
        grid, coarser = self.grids[zoom], max(reached - 1, 0)
        q1, median, q3 = (grid.value(coarser, count) for count in steps)
        reach = _REACH_STEPS * grid.step(0)
        narrower = Window(median - reach, median + reach, median)
        is_final = reached or narrower.grids[0].rung >= grid.rung
        return [q1, median, q3, grid.step(coarser)], None if is_final else narrower


def quartile_inputs(windows: list[Window], ordered: list[Floats], leads: bool) -> dict[str, Input]:
    """Count each sorted sample in its window. The grids are inputs, to keep them from a helper."""
    grids = [window.grids for window in windows]
    ratios = np.array([[grid.ratios for grid in nested] for nested in grids])
    return {
        "below": whole(
            [[g.counts(x) for g in nested] for nested, x in zip(grids, ordered, strict=True)]
        ),
        "outside": whole(list(map(Window.outside, windows, ordered))),
        "ratios": Input(ratios * leads, 1),
        "inverse ratios": Input(leads / ratios),
        "offsets": whole([[[g.first % _PERIOD * leads] for g in nested] for nested in grids]),
    }


class Quartiles(Step, frozen=True, kw_only=True):
    detail: list[int]  # for each window; see `Suppression.numbers`
    min_count: int = 1  # of outside rows; 1 where the disclosure check does not run
    of_one_party: tuple[bool, ...] = ()  # for each window, if the check runs

    def decide(self, sums: Sums) -> Findings:
        return Findings.of(self.figure(sums))

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        return Findings.of(self.figure(summed(inputs), inputs), with_gaps_marked)

    def figure(self, sums: Sums, by_party: Inputs = ()) -> Figure:
        """Find a row of figures for each window that has a median.

        It says which grid, how many of its coarser steps are fine enough, the three quartiles in
        those steps, and whether they equal each likely tie.
        """
        sought = np.flatnonzero(np.array(self.detail) > 1)
        sizes = sums["below"][sought, :1, -1:]
        few_outside = below_zero(4 * sums["outside"][sought] + 0.5 - sizes)
        holds = few_outside[:, 0] * few_outside[:, 1]
        zooms, ties = holds[:, : _ZOOMS - 1], holds[:, _ZOOMS - 1 :]

        def of_finest_grid(name: str) -> Numbers:
            nested = sums[name][sought]
            changes = zooms[..., np.newaxis] * (nested[:, 1:] - nested[:, :-1])
            return nested[:, 0] + changes.sum(axis=1)

        names = ("below", "ratios", "inverse ratios", "offsets")
        counts, ratios, inverses, offsets = map(of_finest_grid, names)
        # To interpolate between two ranks is to average over four steps of a quarter rank.
        quarters = (counts[:, -1:] - 1) * np.repeat([1, 2, 3], 4) + np.tile([0.5, 1.5, 2.5, 3.5], 3)
        passed = _EdgesBelow.of(4 * counts[:, :-1], quarters)
        positions = passed.count.reshape(-1, 3, 4).sum(axis=2).T * 0.25

        hidden = is_sparse = np.zeros(len(sought), bool)
        if self.min_count > 1:
            below = stack([party["below"][sought] for party in by_party], axis=1)
            of_one_party = np.array(self.of_one_party)[sought]
            hidden, is_sparse = judge_quartiles(
                below, zooms, passed.flags(RANKS), of_one_party, self.min_count
            )
        least = np.where(is_sparse, _FEW_STEPS_IN_RANGE, _STEPS_IN_RANGE)[:, np.newaxis]
        spans = (positions[2] - positions[0])[:, np.newaxis]
        reached = below_zero(ratios * least - spans - 0.1)
        inverse = inverses[:, 0] + (reached[:, 1:] * (inverses[:, 1:] - inverses[:, :-1])).sum(
            axis=1
        )
        steps = np.rint((positions + offsets[:, 0]) * inverse + 1e-6)
        shown = steps * (np.array(self.detail)[sought] >= np.array([[3], [2], [3]])).astype(float)
        choices = np.stack([zooms.sum(axis=1), reached.sum(axis=1)])
        rows = np.concatenate([choices, shown, ties.T]).T
        return Figure(BASELINE_TABLE, rows, hidden=hidden[:, np.newaxis])


class _EdgesBelow(NamedTuple):
    """For each of a window's limits, the edges whose rising counts lie below it."""

    blocks: Numbers  # 1 for each block of edges that does so wholly; the last is left out
    next_block: Numbers  # 1 for the block that follows those
    edges: Numbers  # 1 for each edge in that block that does so

    @classmethod
    def of(cls, counts: Numbers, limits: Numbers) -> Self:
        """Find the block in which the counts pass the limit, and compare only within that block."""
        blocks, limits = reused(counts.reshape(len(counts), -1, _BLOCK)), limits[..., np.newaxis]
        passed = below_zero(blocks[:, np.newaxis, :-1, -1] - limits)
        steps = [1 - passed[..., :1], passed[..., :-1] - passed[..., 1:], passed[..., -1:]]
        is_sought = short(reused(np.concatenate(steps, axis=2)), 1)
        sought = np.stack([is_sought[k] @ blocks[k] for k in range(len(counts))])
        return cls(passed, is_sought, below_zero(sought - limits))

    @property
    def count(self) -> Numbers:
        return _BLOCK * self.blocks.sum(axis=2) + self.edges.sum(axis=2)

    def flags(self, limits: Indices) -> Numbers:
        """Return 1 for each edge of the whole grid that lies below each of these limits."""
        blocks, next_block, edges = (part[:, limits] for part in self)
        blocks = np.concatenate([blocks, 0 * blocks[..., :1]], axis=2)
        flags = blocks[..., np.newaxis] + next_block[..., np.newaxis] * edges[:, :, np.newaxis]
        return flags.reshape(len(flags), len(limits), _EDGES)
