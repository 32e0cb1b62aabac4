"""Joint metrics on rows that were kept out of training.

Who sends what: each party adds to a masked sum its counts of right and wrong predictions in each
class, or its squared errors. For the AUC and the plots it first adds a fine histogram of scores,
without labels. The first party joins that into bins of at least `min_count` rows, and labels are
counted only in those. Under `dp` the bins are fixed in advance and every count carries noise.

Who learns what: the first party learns those sums. The others learn the bins and the metrics,
less any that rest on fewer than `min_count` rows.

Assumes: parties follow the protocol. With two parties, the first learns the other's own counts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.data.text import listed
from unpooled.evidence import Bins, Metrics, Validation
from unpooled.learners import tallies
from unpooled.privacy.gate import Budget, Cost, Release
from unpooled.privacy.twins import CROWD
from unpooled.protocols.agreed import Agreed
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.room import room_of

_FINE_BINS, _NOISY_BINS = 4096, 24
MOST_BINS = {True: 200, False: 20}  # for the AUC of two classes, and for a plot of residuals
_GRID = 2.0**20
_REACH = 4.0  # under dp, a label or an error counts for at most this many standard deviations


class Scored(NamedTuple):
    """Rows as `learners.tallies` takes them."""

    scores: Floats
    truth: Floats

    def added_up(self, tally: Callable[["Scored"], Floats]) -> Floats:
        """A tally of all the rows, made a slab at a time."""
        slabs = room_of(self.scores).slabs(len(self.truth), 8 + len(self.scores))
        nothing = tally(Scored(self.scores[:, :0], self.truth[:0]))
        return sum((tally(Scored(self.scores[:, s], self.truth[s])) for s in slabs), nothing)


class Measured(msgspec.Struct, frozen=True):
    rows: int = 0
    metrics: Metrics = {}
    refused_by: tuple[str, ...] = ()


async def measure(party: Party, agreed: Agreed, own: Scored, budget: Budget | None) -> Measured:
    """Accuracy or errors over every party's `own` rows."""
    study, classes = party.study, len(agreed.schema.label.classes)
    reach = _REACH * agreed.task.shape.score_scale
    units = np.array([1.0, reach, reach**2, reach**2]) / _GRID if budget and not classes else 1.0
    cost = budget and budget.cost(1.0 if classes else 2 * _GRID)

    def tally(part: Scored) -> Floats:
        if classes:
            return tallies.class_tallies(*part, classes)
        terms = tallies.error_terms(*part).T
        return np.asarray(
            (np.trunc((terms / units).clip(-_GRID, _GRID)) if budget else terms).sum(0)
        )

    def count() -> Release[Floats]:
        return Release("totals", own.added_up(tally), cost=cost, rows=len(own.truth))

    party.link.round += 1
    about = "counts of right and wrong predictions" if classes else "sums of errors"
    total, refused_by = await gather(party, "tallies", count, f"{about} on held-out rows")
    decided = Measured(refused_by=refused_by)
    if total is not None and classes:
        total[:2] *= budget is None  # noise alone must not make up a class
        decided = Measured(
            round(total.clip(min=0).sum()), tallies.class_metrics(total, study.min_count)
        )
    elif total is not None:
        total = total * units
        decided = Measured(max(round(total[0]), 0), tallies.error_metrics(total, study.min_count))
    return await party.announce("metrics", Measured, decided, "the metrics on held-out rows")


async def validate(
    party: Party, agreed: Agreed, weights: Floats, own: Scored, share: float | None
) -> Validation | None:
    """`share` is the part of a dp budget to spend."""
    study = party.study
    has_bins = len(weights) == 1 and (study.classifies or share is None)
    measured = await measure(
        party, agreed, own, Budget("validation", share / (1 + has_bins)) if share else None
    )
    if measured.refused_by:
        party.listener.warn(
            f"There are no joint metrics: {listed(measured.refused_by, quote=False)} holds out too "
            "few rows for its guard to release their counts. Raise --holdout."
        )
        return None
    metrics, bins = dict(measured.metrics), None
    if has_bins and measured.rows >= study.min_count:
        bins = await _bins(
            party, agreed, weights, own, Budget("score bins", share / 2) if share else None
        )
    if has_bins and study.classifies:
        metrics["auc"] = tallies.auc_of(bins, study.min_count) if bins else None
    if hidden := [name for name, value in metrics.items() if value is None]:
        party.listener.warn(
            f"Suppressed {listed(hidden, quote=False)}: fewer than {study.min_count} held-out rows "
            "of a class or in all, or a label that shows no spread. Raise --holdout."
        )
    if share:
        party.listener.warn(
            "The joint metrics carry noise, which swamps them on few held-out rows. "
            "Each party's figures on its own rows are exact."
        )
    return Validation(measured.rows, metrics, bins)


def histogram(agreed: Agreed, weights: Floats, own: Scored) -> Floats:
    def tally(part: Scored) -> Floats:
        places = _places(agreed, weights, part.scores, _FINE_BINS)
        return np.bincount(places, minlength=_FINE_BINS).astype(np.float64)

    return own.added_up(tally)


def binned(agreed: Agreed, weights: Floats, own: Scored, joined: Indices) -> Floats:
    """The tallies of each wide bin. `joined` gives each narrow bin's wide one."""

    def tally(part: Scored) -> Floats:
        places = joined[_places(agreed, weights, part.scores, len(joined))]
        return tallies.bin_tallies(*part, places, joined[-1] + 1, agreed.task.study.classifies)

    return own.added_up(tally)


def _places(agreed: Agreed, weights: Floats, scores: Floats, bins: int) -> Indices:
    """Bins that are narrow where the public figures say that scores will be."""
    shape, line = agreed.task.shape, weights[0]
    centre = line[:-1] @ shape.mean + line[-1]
    spread = math.sqrt(line[:-1] ** 2 @ shape.variance) or 1.0
    share = np.arctan((scores[0] - centre) / spread) / np.pi + 0.5
    return np.asarray((share * bins).astype(np.intp).clip(0, bins - 1))


async def _bins(
    party: Party, agreed: Agreed, weights: Floats, own: Scored, budget: Budget | None
) -> Bins:
    classifies = party.study.classifies
    cost: Cost | None = budget and budget.cost(1.0)
    joined = np.arange(_NOISY_BINS)
    if not budget:

        def counted() -> Release[Floats]:
            return Release("totals", histogram(agreed, weights, own))

        total, _ = await gather(party, "scores", counted, "a histogram of held-out scores")
        edges = (
            None
            if total is None
            else tallies.merged(total, party.study.min_count, MOST_BINS[classifies]).tolist()
        )
        joined = np.array(
            await party.announce("edges", list[int], edges, "the edges of the score bins")
        )

    def tally() -> Release[Floats]:
        values = binned(agreed, weights, own, joined)
        if party.gate.withholds and not classifies:
            # A bin's score and residual would give away the exact label of a row alone in it.
            table = values.reshape(4, -1)
            table[:, table[0] < CROWD] = 0.0
        return Release("totals", values, cost=cost)

    what = "labels" if classifies else "errors"
    total, _ = await gather(party, "binned", tally, f"the held-out {what} in each bin of scores")
    bins = (
        None if total is None else tallies.bins_from(total, classifies, agreed.schema.label.centre)
    )
    return await party.announce("bins", Bins, bins, f"the {what} in each bin, over all parties")
