"""One party's part in the baseline table.

Who sends what: each party counts its rows by group and level, and adds up each number. For the
quartiles it counts against grids: over the declared ranges, or else in a second step round each
group's mean, and in further ones round its median while they are too coarse. Where the disclosure
check hides a mean, the first grid spans a power of ten instead. Under `mpc` a party hands in
shares of those sums, and of no row.

Who learns what: under `mpc`, only what `openings` declares. Under `basic` the first party learns
every sum, small cells and histograms too, and suppresses them for the rest.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, cast

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.threads import shared
from unpooled.models.describe.checked import SummariseChecked
from unpooled.models.describe.checked_moments import coarse_counts, shape_inputs
from unpooled.models.describe.moments import (
    MOMENT_INPUTS,
    PooledMoments,
    moment_inputs,
    of_samples,
)
from unpooled.models.describe.openings import BASELINE_TABLE
from unpooled.models.describe.options import MAX_ROWS, DescribeStudy
from unpooled.models.describe.quartile_check import weights_beyond_powers
from unpooled.models.describe.quartiles import Quartiles, Window, quartile_inputs
from unpooled.models.describe.summary import Counts, Summary, has_too_few_rows
from unpooled.models.describe.suppression import Suppression
from unpooled.models.describe.survey import Levels, survey_inputs
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.job import Inputs
from unpooled.mpc.shares import Input
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.decisions.joint import Step, Sums, in_secret, jointly, summed, whole
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.traffic import allow
from unpooled.stats.moments import Moments, moments_of

_REACH = 2.0  # standard deviations; by Cantelli's inequality no quartile lies further out
_ROUNDED_REACH = 3.0  # which allows for the check's rounding and its coarse counts
PAIR_BYTES_A_SAMPLE = 1.1e7  # from each of two parties alone, for one number in one group
_ABOUT = "counts and sums in each group"
_SUMMARY = cast(type[Summary], Summary | None)

FoundQuartiles = dict[int, list[float]]  # by sample: what `Window.read` gives


class LocalRows(NamedTuple):
    groups: Indices  # each row's
    group_levels: Levels
    places: list[Indices]  # for each column, each row's level; a number is present or missing
    levels: list[Levels]
    numbers: Floats
    number_columns: list[int]
    ranges: list[tuple[float, float] | None]

    def by_group(self) -> list[Floats]:
        return [self.numbers[self.groups == group] for group in range(self.group_levels.count)]

    def cells(self) -> list[Indices]:
        """Count the rows of each column by level and group."""
        width = self.group_levels.count
        return [
            np.bincount(at * width + self.groups, minlength=own.count * width).reshape(-1, width)
            for at, own in zip(self.places, self.levels, strict=True)
        ]


class Summarise(Step, frozen=True, kw_only=True):
    """Makes the table where the disclosure check does not run."""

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
        if has_too_few_rows(sizes, self.min_count):
            return Findings.public(None)
        groups = rules.groups(sizes)
        places, cells = groups.places, groups.merged(sums["cells"])
        counts = Counts(groups, cells, rules.counts(columns, cells), self.levels[0])
        figures = {"counts": counts.figure()}

        detail = np.zeros((len(self.numbers), 1 + len(sizes)), int)
        if self.numbers:
            supports, count_hidden = sums["supports"], counts.hidden[columns.starts[self.numbers]]
            found = rules.numbers(groups.merged(supports), groups.merged(sizes), count_hidden)
            detail[:, places] = found[:, : len(places)]
        if "below" in sums and (detail > 1).any():
            figures["quartiles"] = Quartiles(detail=detail.ravel().tolist()).figure(sums)
        if len(described := np.flatnonzero(detail)) and by_party:
            parts = of_samples(by_party, described, *MOMENT_INPUTS)
            moments = PooledMoments(parts, parts["count"]).exact()
            figures["moments"] = Figure(BASELINE_TABLE, moments, hidden=False)

        def summary(opened: Mapping[str, Floats]) -> Summary:
            return Summary(
                counts=counts.read(opened["counts"]),
                described=described.tolist(),
                moments=opened.get("moments"),
                detail=detail.ravel().tolist(),
                quartiles=opened.get("quartiles"),
            )

        return Findings(figures, summary)


async def summarise(
    party: Party[DescribeStudy], rows: LocalRows
) -> tuple[Summary, FoundQuartiles] | None:
    """Return what the parties' rows open together, or None if there are too few."""
    groups = rows.by_group()
    parts = (rows.numbers, *groups)
    runs = shared(partial(_sorted_samples, groups), len(rows.ranges), 16 * rows.numbers.size)
    samples = [sample for run in runs for sample in run]
    allow(party, len(samples) * PAIR_BYTES_A_SAMPLE)
    declared = [Window.over(*span) for span in rows.ranges if span for _ in parts]
    at_once = len(declared) == len(samples)
    moments = np.stack([moments_of(part) for part in parts], 2).reshape(3, -1)
    inputs = moment_inputs(Moments(*moments)) if in_secret(party) else {}
    inputs |= quartile_inputs(declared, samples, party.leads) if at_once and samples else {}
    fewest, numbers = min(party.study.min_count, MAX_ROWS), rows.number_columns
    if _checks(party):
        inputs |= _checked_counts(rows, samples, fewest) | shape_inputs(Moments(*moments), samples)
        checked = SummariseChecked(
            columns=rows.levels, groups=rows.group_levels, numbers=numbers, min_count=fewest
        )
        summary = await securely(party, checked, inputs, _SUMMARY, f"secret shares of {_ABOUT}")
    else:
        step = Summarise(
            levels=[own.count for own in rows.levels], numbers=numbers, min_count=fewest
        )
        summary = await jointly(party, step, _counts(rows, samples) | inputs, _SUMMARY, _ABOUT)
    if summary is None:
        return None
    if summary.described and not in_secret(party):
        pooled = await _moments(party, moments[:, summary.described])
        summary = msgspec.structs.replace(summary, moments=pooled)
    if summary.quartiles is None:
        return summary, await _search_quartiles(party, summary, samples)
    sought = np.flatnonzero(np.array(summary.detail) > 1).tolist()
    return summary, {
        k: declared[k].read(row)[0] for k, row in zip(sought, summary.quartiles, strict=True)
    }


def _checks(party: Party[DescribeStudy]) -> bool:
    return party.study.checks_disclosure and in_secret(party)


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
) -> FoundQuartiles:
    """Narrow each sample's window down until its grid is fine enough."""
    windows = {k: window for k, window in _first_windows(summary).items() if summary.detail[k] > 1}
    found, about = FoundQuartiles(), "histograms of each number in each group"
    while windows:
        inputs = quartile_inputs([*windows.values()], [samples[k] for k in windows], party.leads)
        step = Quartiles(detail=[summary.detail[k] for k in windows])
        if _checks(party):
            of_one_party = tuple(summary.of_one_party[k] for k in windows)
            step = msgspec.structs.replace(
                step, min_count=party.study.min_count, of_one_party=of_one_party
            )
        opened = await jointly(party, step, inputs, np.ndarray, about)
        for k, row in zip([*windows], opened, strict=True):
            found[k], narrower = windows.pop(k).read(row)
            if narrower is not None:
                windows[k] = narrower
    return found


def _first_windows(summary: Summary) -> dict[int, Window]:
    """Return a window round each mean that is shown, and else round 0."""
    windows = {k: Window.over(-reach, reach) for k, reach in summary.reaches.items()}
    if summary.moments is None:
        return windows
    means, variances = summary.moments
    if summary.steps is None:
        reaches = _REACH * np.sqrt(variances)
    else:
        reaches = _ROUNDED_REACH * np.sqrt(variances + summary.steps[1]) + summary.steps[0]
    reaches += 1e-9 * np.abs(means)
    return windows | {
        k: Window.over(float(mean - reach), float(mean + reach))
        for k, mean, reach in zip(summary.described, means, reaches, strict=True)
    }


def _counts(rows: LocalRows, samples: list[Floats]) -> dict[str, Input]:
    supports = [[len(values), *_apart_from_codes(values)] for values in samples]
    by_group = np.reshape(supports, (-1, 1 + rows.group_levels.count, 4))[:, 1:]
    return {"cells": whole(np.vstack(rows.cells())), "supports": whole(np.moveaxis(by_group, 2, 0))}


def _checked_counts(rows: LocalRows, samples: list[Floats], min_count: int) -> dict[str, Input]:
    cells = rows.cells()
    sizes = cells[0].sum(axis=0)
    present = np.array([len(values) for values in samples], np.float64)
    rows_of_samples = np.tile(np.append(sizes.sum(), sizes), len(rows.number_columns))
    supports = [[*_apart_from_codes(own), _apart_from_mode(own, min_count)] for own in samples]
    beyond = [weights_beyond_powers(own, min_count) for own in samples]
    return {
        "cells": whole(np.vstack(cells)),
        **survey_inputs([*(column.sum(axis=1) for column in cells), sizes]),
        "coarse count": whole(coarse_counts(present, rows_of_samples, min_count)),
        "supports": whole(np.transpose(supports)),
        "beyond powers": whole(np.transpose(beyond)),
    }


def _apart_from_codes(ordered: Floats) -> list[int]:
    """Count the sorted values that differ from 0, from 1 and from 2."""
    ties = ordered.searchsorted([0, 1, 2], "right") - ordered.searchsorted([0, 1, 2])
    return [*(len(ordered) - ties)]


def _apart_from_mode(ordered: Floats, min_count: int) -> int:
    """Count the sorted values that differ from the commonest, or all if that is not common."""
    ends = np.flatnonzero(np.diff(ordered, prepend=-np.inf, append=np.inf))
    ties = int(np.diff(ends).max(initial=0))
    return len(ordered) - ties * (ties >= min_count)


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
