"""The points of the calibration plot, for groups of rows by score. See `secure_validation`.

A hidden group would follow from the others and the totals. So if any group has too few outside
rows, all are merged with their neighbours instead.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.evidence import Bins
from unpooled.mpc.exit import Figure, decide
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.sorting import KEY_BITS
from unpooled.privacy.disclosure.outside import is_short
from unpooled.protocols.metric_check import SMALL_SPREAD, TIE_BREAK, steps_per_unit
from unpooled.protocols.secure_calibration import Root
from unpooled.protocols.validation_openings import CALIBRATION_PLOT, HIDDEN_METRICS
from unpooled.stats.binning import bins_of

_GROUPS, _ROWS_EACH = 10, 4  # times `min_count`
_FINEST = np.array([[100], [1000]])  # steps to a unit, of a share of positives and of a probability
_FEWER_GROUPS = (5, 3, 2)
_ROUNDING = 1e-3  # by which a count of shared rows may fall short


class Plot(NamedTuple):
    figure: Figure  # each group's share of positives and mean probability, in steps
    sizes: Floats
    per_unit: Floats  # the steps to a unit

    def bins(self, opened: Floats) -> Bins:
        """Read what the exit has opened of the figure."""
        (observed, expected), least = opened / self.per_unit, 0.5 / self.per_unit[1]
        expected = expected.clip(least, 1 - least)
        log_odds = np.log(expected / (1 - expected)).round(3)
        return bins_of(self.sizes, self.sizes * observed, log_odds)


def group_ends(rows: int, min_count: int) -> Floats:
    """Return the ranks at which the plot's equal groups begin and end. There are up to ten."""
    groups = min(_GROUPS, rows // (_ROWS_EACH * min_count))
    return np.rint(np.linspace(0, rows, max(groups, 1) + 1))


def plot_of(
    inputs: Inputs, keys: Secret, at_ends: Root, ends: Floats, min_count: int
) -> Plot | None:
    """Return the plot with the most groups that the check allows, if that is two or more.

    `keys` are the parties' merged scores, among which `at_ends` places the ranks in `ends`.
    """
    groupings = list(_groupings(len(ends) - 1))
    if groupings and min_count > 1 and len(inputs) > 1:
        below = _rows_below(inputs, keys, at_ends)
        counts = concatenate([np.diff(below[:, kept]) for kept in groupings], axis=1)
        owners = np.repeat(np.eye(len(groupings)), [len(kept) - 1 for kept in groupings], axis=0)
        short = is_short(counts, np.array(min_count - _ROUNDING))[np.newaxis] @ owners
        is_thin = decide(HIDDEN_METRICS, short[0] > 0)
        groupings = [kept for kept, thin in zip(groupings, is_thin, strict=True) if not thin]
    if not groupings:
        return None
    sizes, per_unit = np.diff(ends[groupings[0]]), _FINEST
    if min_count > 1:
        per_unit = np.minimum(steps_per_unit(np.outer([1, SMALL_SPREAD], sizes)), _FINEST)
    steps = np.diff(at_ends.values[:, groupings[0]]) * (per_unit / sizes) + TIE_BREAK
    figure = Figure(CALIBRATION_PLOT, steps, hidden=False, squared_step=np.ones(()))
    return Plot(figure, sizes, per_unit)


def _groupings(groups: int) -> Iterator[Indices]:
    """Yield the ends that are kept by each way to merge so many groups, the finest first."""
    for count in (groups, *(fewer for fewer in _FEWER_GROUPS if fewer < groups)):
        if count > 1:
            yield np.arange(count + 1) * groups // count


def _rows_below(inputs: Inputs, keys: Secret, at_ends: Root) -> Secret:
    """Count each party's rows below each end. Those that tie at an end are shared out."""
    with_unknown = concatenate([keys, np.full((1, 1), 2.0**KEY_BITS)])
    edges = at_ends.crossings[1:-1].unbounded @ with_unknown
    scores, counts = (concatenate([party[k] for party in inputs]) for k in ("scores", "by score"))
    counts = counts[:, :2].sum(axis=1)
    terms = (stack([edges, edges + 1]) > scores.T) * counts
    places = np.split(np.arange(len(counts)), np.cumsum([len(p["scores"]) for p in inputs])[:-1])
    sums = stack([terms[..., place].sum(axis=-1) for place in places])
    inner = sums[:, 0] + at_ends.fraction[1:-1].unbounded * (sums[:, 1] - sums[:, 0])
    totals = stack([counts[place].sum() for place in places])[:, np.newaxis]
    return concatenate([0 * totals, inner, totals], axis=1)
