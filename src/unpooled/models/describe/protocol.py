"""One party's part in the baseline table.

Who sends what: each party counts its rows by group and level, and adds up each number. For the
quartiles it counts against grids: over the declared ranges, or else in a second step round each
group's mean, and in further ones round its median while they are too coarse. Under `mpc` it hands
in shares of those sums, and of no row.

Who learns what: under `mpc`, only the table, with its small cells already suppressed, and which
grids held its quartiles. Under `basic` the first party learns every sum, small cells and histograms
too, and suppresses them for the rest.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.threads import shared
from unpooled.models.describe.moments import MOMENT_INPUTS, moment_inputs, pooled_moments
from unpooled.models.describe.openings import BASELINE_TABLE
from unpooled.models.describe.options import MAX_ROWS, DescribeStudy
from unpooled.models.describe.quartiles import Quartiles, Window, quartile_inputs
from unpooled.models.describe.suppression import Suppression
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.job import Inputs
from unpooled.mpc.opened import REFUSAL
from unpooled.mpc.secret import stack
from unpooled.mpc.shares import Input
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.decisions.joint import Step, Sums, in_secret, jointly, summed, whole
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.stats.moments import Moments, moments_of
from unpooled.stats.numbers import (
    below_zero,
)

_REACH = 2.0  # standard deviations; by Cantelli's inequality no quartile lies further out


class LocalRows(NamedTuple):
    groups: Indices  # each row's
    group_count: int
    levels: list[Indices]  # for each column, each row's place; a number is present or missing
    level_counts: list[int]
    numbers: Floats
    number_columns: list[int]
    ranges: list[tuple[float, float] | None]

    def by_group(self) -> list[Floats]:
        return [self.numbers[self.groups == group] for group in range(self.group_count)]


class Summary(msgspec.Struct, frozen=True):
    """The opened figures. The last axis has all rows, then each group; a suppressed count is -1."""

    sizes: Floats
    counts: Floats  # by level, for one column after another
    detail: list[list[int]] = []  # by number; see `Suppression.numbers`
    moments: Floats | None = None  # means and variances, of those with a detail above 0
    # Of those with a detail above 1: as `Quartiles` opens them, and at last as `Window` reads that.
    quartiles: Floats | None = None


class Summarise(Step, frozen=True, kw_only=True):
    levels: list[int]
    numbers: list[int]
    min_count: int

    def decide(self, sums: Sums) -> Findings:
        return self._findings(sums, by_party=())

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        return self._findings(summed(inputs), by_party=inputs)

    def _findings(self, sums: Sums, by_party: Inputs) -> Findings:
        """Find the `Summary`, or None if there are too few rows.

        Means and variances need each party's figures, which only the engine has.
        """
        rules, columns = Suppression(self.min_count), Segments(self.levels)
        sizes = sums["cells"][: self.levels[0]].sum(axis=0)
        if decide(REFUSAL, below_zero(sizes.sum().reshape(1) + 0.5 - self.min_count))[0]:
            return Findings.public(None)
        groups = rules.groups(sizes)
        places, cells = np.append(0, 1 + groups.shown), groups.merged(sums["cells"])
        hidden = rules.counts(columns, cells)
        table = np.concatenate([cells.sum(axis=1)[:, np.newaxis], cells], 1)[:, : len(places)]
        table = np.concatenate([table, table[: self.levels[0]].sum(axis=0)[np.newaxis]])
        shown = np.vstack([~hidden[:, : len(places)], np.ones(len(places), bool)])
        figures = {"counts": Figure(BASELINE_TABLE, table * (1.0 * shown))}

        detail = np.zeros((len(self.numbers), 1 + len(sizes)), int)
        if self.numbers:
            supports, count_hidden = sums["supports"], hidden[columns.starts[self.numbers]]
            found = rules.numbers(groups.merged(supports), groups.merged(sizes), count_hidden)
            detail[:, places] = found[:, : len(places)]
        if "below" in sums and (detail > 1).any():
            figures["quartiles"] = Quartiles(detail=detail.ravel().tolist()).figure(sums)
        if by_party and len(described := np.flatnonzero(detail)):
            parts = {
                name: stack([party[name][..., described] for party in by_party])
                for name in MOMENT_INPUTS
            }
            figures["moments"] = Figure(BASELINE_TABLE, pooled_moments(parts))

        def summary(opened: Mapping[str, Floats]) -> Summary:
            counts = np.full((len(shown), 1 + len(sizes)), -1.0)
            counts[:, places] = np.where(shown, opened["counts"], -1)
            counts[:, 1 + np.flatnonzero(~groups.held)] = counts[counts[:, 0] == 0] = 0
            moments, quartiles = opened.get("moments"), opened.get("quartiles")
            return Summary(counts[-1], counts[:-1], detail.tolist(), moments, quartiles)

        return Findings(figures, summary)


async def summarise(party: Party[DescribeStudy], rows: LocalRows) -> Summary | None:
    groups = rows.by_group()
    parts = (rows.numbers, *groups)
    runs = shared(partial(_sorted_samples, groups), len(rows.ranges), 16 * rows.numbers.size)
    samples = [sample for run in runs for sample in run]
    declared = [Window.over(*span) for span in rows.ranges if span for _ in parts]
    at_once = len(declared) == len(samples)
    moments = np.stack([moments_of(part) for part in parts], 2).reshape(3, -1)
    inputs = _counts(rows, samples) | (moment_inputs(Moments(*moments)) if in_secret(party) else {})
    inputs |= quartile_inputs(declared, samples, party.leads) if at_once and samples else {}
    fewest, about = min(party.study.min_count, MAX_ROWS), "counts and sums in each group"
    step = Summarise(levels=rows.level_counts, numbers=rows.number_columns, min_count=fewest)
    summary: Summary | None = await jointly(party, step, inputs, Summary | None, about)  # type: ignore[arg-type]
    if summary is None or not len(shown := np.flatnonzero(summary.detail)):
        return summary
    if not in_secret(party):
        summary = msgspec.structs.replace(summary, moments=await _moments(party, moments[:, shown]))
    if summary.quartiles is None:
        found = await _search_quartiles(party, summary, samples)
    else:
        sought = np.flatnonzero(np.ravel(summary.detail) > 1)
        found = [declared[k].read(row)[0] for k, row in zip(sought, summary.quartiles, strict=True)]
    return msgspec.structs.replace(summary, quartiles=np.array(found))


def _sorted_samples(groups: list[Floats], first: int, last: int) -> list[Floats]:
    """Sort the values of these columns, less the missing ones: all rows', then each group's."""
    samples = []
    for column in range(first, last):
        ordered = [np.sort(group[:, column]) for group in groups]
        ordered = [values[: values.searchsorted(np.nan)] for values in ordered]
        (merged := np.concatenate(ordered)).sort(kind="stable")  # which only merges sorted runs
        samples += [merged, *ordered]
    return samples


async def _search_quartiles(
    party: Party[DescribeStudy], summary: Summary, samples: list[Floats]
) -> list[list[float]]:
    """Start round each mean, and narrow down until every sample's grid is fine enough."""
    assert summary.moments is not None
    detail, (means, variances) = np.ravel(summary.detail).tolist(), summary.moments
    reaches = _REACH * np.sqrt(variances) + 1e-9 * np.abs(means)
    windows = {
        k: Window.over(float(mean - reach), float(mean + reach))
        for k, mean, reach in zip(np.flatnonzero(detail).tolist(), means, reaches, strict=True)
        if detail[k] > 1
    }
    found, about = dict[int, list[float]](), "histograms of each number in each group"
    while windows:
        inputs = quartile_inputs([*windows.values()], [samples[k] for k in windows], party.leads)
        step = Quartiles(detail=[detail[k] for k in windows])
        opened = await jointly(party, step, inputs, np.ndarray, about)
        for k, row in zip([*windows], opened, strict=True):
            found[k], narrower = windows.pop(k).read(row)
            if narrower is not None:
                windows[k] = narrower
    return [*found.values()]


def _counts(rows: LocalRows, samples: list[Floats]) -> dict[str, Input]:
    width = rows.group_count
    cells = [
        np.bincount(places * width + rows.groups, minlength=count * width).reshape(count, width)
        for places, count in zip(rows.levels, rows.level_counts, strict=True)
    ]
    supports = np.reshape(list(map(_supports, samples)), (-1, 1 + width, 4))[:, 1:]
    return {"cells": whole(np.vstack(cells)), "supports": whole(np.moveaxis(supports, 2, 0))}


def _supports(ordered: Floats) -> list[int]:
    """Count the sorted values, and those that differ from 0, from 1 and from 2."""
    ties = ordered.searchsorted([0, 1, 2], "right") - ordered.searchsorted([0, 1, 2])
    return [len(ordered), *(len(ordered) - ties)]


async def _moments(party: Party[DescribeStudy], figures: Floats) -> Floats:
    """Pool the means and variances by two masked sums. Only the first party learns the counts."""
    scope, count, local = party.next_round(), figures[0], Moments(*figures)

    async def divided(tag: str, terms: Floats, less: int, about: str) -> Floats:
        release = ColumnTotals(np.append(terms, count))
        total, _ = await gather(scope, tag, lambda: release, about)
        found = None if total is None else total[: len(count)] / (total[len(count) :] - less)
        return await scope.announce(f"{tag}-joint", np.ndarray, found, f"the joint {tag}")

    sums = local.deviations_from(0)
    joint = await divided("means", sums, 0, "the sum of each number in each group")
    spread = local.squares_about(joint)
    return np.array([joint, await divided("variances", spread, 1, "their squared deviations")])
