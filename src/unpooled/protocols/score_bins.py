"""Held-out rows in bins of their score, for the AUC and the plots.

Who sends what: each party adds a histogram of scores, without labels, to a masked sum. The first
party joins that into bins of at least `min_count` rows, and labels are counted only in those. Under
`dp` the bins are fixed in advance and every count carries noise.

A narrow bin names a row where few rows are possible. So at `guarded` each party first
coarsens its own histogram by microaggregation: it puts neighbouring scores into groups of at least
five rows, and counts each group at one place in both sums.

Who learns what: the first party learns those sums, and the others the bins with their mean scores.

Assumes: parties follow the protocol. With two parties, each learns the other's counts in the bins.
"""

from typing import Any

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.evidence import Bins
from unpooled.privacy.guard.duplicates import MIN_GROUP_SIZE
from unpooled.privacy.releases import Budget, Cost, HeldOutTotals, Release
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.member import Member
from unpooled.protocols.scope import Scope
from unpooled.stats.binning import FINE_BINS, Binning, merged
from unpooled.stats.tallies import Scored
from unpooled.text import counted

_NOISY_BINS = 24
_MOST_GROUPS, _FEW_GROUPS = 100, 10  # at one party; under the second, the AUC suffers
_MOSTLY_DISTINCT = 0.95


def _grouped(counts: Floats) -> Indices:
    """Return for each narrow bin the place of its group of at least MIN_GROUP_SIZE rows."""
    groups = merged(counts, MIN_GROUP_SIZE, _MOST_GROUPS)
    places = np.zeros(groups[-1] + 1, np.intp)
    for group in np.unique(groups[counts > 0]):
        bins = np.flatnonzero((groups == group) & (counts > 0))
        if counts[bins].max() >= MIN_GROUP_SIZE:
            places[group] = bins[counts[bins].argmax()]
        else:  # an exact mean could be taken apart, so round it to about a third of the range
            step = 2 ** (int(bins[-1] - bins[0]) // 4).bit_length()
            places[group] = round(np.average(bins, weights=counts[bins]) / step) * step
    return np.asarray(places.clip(max=FINE_BINS - 1)[groups])


def _coarsening(party: Member[Any], binning: Binning, scored: Scored, trained: Floats) -> Indices:
    """Return where this party counts the rows of each narrow bin.

    Groups of five among few held-out rows blur the AUC. Where nearly every row has a score of its
    own, training rows help to fill the groups: a place then stands for five different rows, of
    which any may be the held-out one.
    """
    if party.study.classifies and len(scored.truth) < MIN_GROUP_SIZE * _MOST_GROUPS:
        scores = np.hstack([scored.scores, trained])
        if len(np.unique(scores.astype(np.float32))) >= _MOSTLY_DISTINCT * scores.size:
            scored = Scored(scores, np.zeros(scores.size))
    if (
        party.study.classifies
        and MIN_GROUP_SIZE <= len(scored.truth) < MIN_GROUP_SIZE * _FEW_GROUPS
    ):
        party.listener.warn(
            f"{party.name} counts its held-out scores in groups of {MIN_GROUP_SIZE} rows, and has "
            f"only {counted(len(scored.truth) // MIN_GROUP_SIZE, 'group')}. So the joint AUC is "
            "rough, and tends to be too low. Raise --holdout."
        )
    return _grouped(binning.histogram(scored))


def _rounded(values: Floats, scale: float) -> Floats:
    """Round a regression's tallies, so that they serve a plot but cannot be taken apart."""
    rows, scores, residuals, squares = values.reshape(4, -1)
    each = np.maximum(rows, 1.0)
    size = np.maximum(np.sqrt(squares / each), 1e-3 * scale)

    def rough(figure: Floats, unit: Floats | float) -> Floats:
        step = 2.0 ** np.floor(np.log2(unit / 16))
        return np.asarray(np.rint(figure / step) * step)

    fitted, mean = rough(scores / each, scale / 2), rough(residuals / each, size)
    spread = rough(np.sqrt((squares / each - (residuals / each) ** 2).clip(0)), size)
    return np.concatenate([rows, rows * fitted, rows * mean, rows * (mean**2 + spread**2)])


async def score_bins(
    scope: Scope, binning: Binning, scored: Scored, trained: Floats, budget: Budget | None
) -> Bins:
    """Return the joint bins. `trained` has the scores of some of this party's training rows."""
    party, classifies = scope.party, binning.classes > 0
    cost: Cost | None = budget and budget.cost(1.0)
    joined, moved, histogram = np.arange(_NOISY_BINS), None, np.ones(_NOISY_BINS)
    if party.study.privacy.has_guard and party.others:
        moved = _coarsening(party, binning, scored, trained)
    if not budget:

        def counts() -> Release[Floats]:
            fine = binning.histogram(scored)
            if moved is not None:
                fine = np.bincount(moved, fine, FINE_BINS).astype(np.float64)
            return HeldOutTotals(fine)

        total, _ = await gather(scope, "scores", counts, "a histogram of held-out scores")
        edges = None
        if total is not None:
            scope.record("histogram", np.ndarray, total.copy)  # for the audit
            histogram = total
            edges = binning.joined(total, party.study.min_count).tolist()
        joined = np.array(
            await scope.announce("edges", list[int], edges, "the edges of the score bins")
        )

    def tally() -> Release[Floats]:
        values = binning.tally(scored, joined, moved)
        if moved is not None and not classifies:
            values = _rounded(values, binning.label_spread)
        return HeldOutTotals(values, cost=cost)

    what = "labels" if classifies else "errors"
    total, _ = await gather(scope, "binned", tally, f"the held-out {what} in each bin of scores")
    bins = None if total is None else binning.bins_from(total, joined, histogram)
    return await scope.announce("bins", Bins, bins, f"the {what} in each bin, over all parties")
