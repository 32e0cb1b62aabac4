"""Joint metrics on rows that were kept out of training.

Who sends what: each party adds to a masked sum its counts of right and wrong predictions in each
class, or its squared errors; and its losses. Under `dp` every sum carries noise. The metrics that
rank the rows, and the plots, come from `score_bins`.

Who learns what: the first party learns those sums. The others learn the metrics, less any that
rest on fewer than `min_count` rows.

Assumes: parties follow the protocol. With two parties, the first learns the other's own counts.
"""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Evidence, Metrics, Validation
from unpooled.privacy.releases import Budget, HeldOutTotals, Release
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.protocols.scope import Scope
from unpooled.protocols.score_bins import score_bins
from unpooled.stats import tallies
from unpooled.stats.binning import Binning
from unpooled.stats.calibration import CALIBRATION
from unpooled.stats.metrics import class_metrics, error_metrics, mean_losses, reported
from unpooled.stats.scoring import binned_metrics, bins_miss_extreme_scores
from unpooled.stats.tallies import Scored, loss_names, row_losses
from unpooled.study.base import Study
from unpooled.text import counted, listed

VALIDATION_SHARE = 0.1  # of a privacy budget
MOST_LOSS = 6.0  # under dp, a row's loss counts for at most this: a probability of 1 in 400
_GRID = 2.0**20
_REACH = 4.0  # under dp, a label or an error counts for at most this many standard deviations


class Measured(msgspec.Struct, frozen=True):
    rows: int = 0
    metrics: Metrics = {}
    refused_by: tuple[str, ...] = ()


async def measure(
    scope: Scope, binning: Binning, scored: Scored, budget: Budget | None
) -> Measured:
    """Return the metrics that follow from sums over every party's scored rows."""
    study, classes, reach = scope.party.study, binning.classes, _REACH * binning.label_spread
    names, width = loss_names(classes, binning.link), 2 * classes + 2 if classes else 4
    units, cost = np.ones(width + len(names)), None
    if budget:  # the most that a row may add to each sum is one `_GRID` of its units
        most = (
            [1.0] * width + [MOST_LOSS, 2.0 - (classes == 2)]
            if classes
            else [1, reach, reach**2, reach**2]
        )
        units = np.array(most[: len(units)]) / _GRID
        cost = budget.cost(_GRID * math.sqrt(1 + len(names) if classes else 4))

    def tally(part: Scored) -> Floats:
        terms = row_losses(part, classes, binning.link)
        terms = terms if classes else np.vstack([tallies.error_terms(*part), terms])
        if budget:
            terms = np.trunc((terms / units[len(units) - len(terms) :, None]).clip(-_GRID, _GRID))
        counts: Any = tallies.class_tallies(*part, classes) / units[:width] if classes else []
        return np.append(counts, terms.sum(axis=1))

    def count() -> Release[Floats]:
        sums = scored.added_up(tally)
        if study.privacy.has_guard:  # an exact loss could be taken apart into its rows
            sums[width:] = sums[width:].round(2)
        return HeldOutTotals(sums, cost=cost, rows=len(scored.truth))

    about = "counts of right and wrong predictions" if classes else "sums of errors"
    about += ", and losses," if names else ""
    total, refused_by = await gather(scope, "tallies", count, f"{about} on held-out rows")
    decided = Measured(refused_by=refused_by)
    if total is not None:
        sums, losses = np.split(total * units, [width])
        if classes:
            sums = sums.clip(min=0)
            sums[:2] *= budget is None  # noise alone must not make up a class
        rows = max(round(sums.sum() if classes else sums[0]), 0)
        metrics = (class_metrics if classes else error_metrics)(sums, study.min_count)
        metrics |= mean_losses(names, losses.clip(min=0), rows, study.min_count)
        decided = Measured(rows, reported(metrics))
    return await scope.announce("metrics", Measured, decided, "the metrics on held-out rows")


async def validate(
    party: Party[Any], binning: Binning, scored: Scored, trained: Floats
) -> Validation | None:
    """Return the joint metrics. `trained` has the scores of some of this party's training rows."""
    study, scope = party.study, party.next_round("holdout")
    share = VALIDATION_SHARE if study.privacy.adds_noise else None
    has_bins = len(scored.scores) == 1 and (study.classifies or share is None)
    budget = Budget("validation", share / (1 + has_bins)) if share else None
    measured = await measure(scope, binning, scored, budget)
    if measured.refused_by:
        party.listener.warn(
            f"There are no joint metrics: {listed(measured.refused_by, quote=False)} holds out too "
            "few rows for its guard to release their counts. Raise --holdout."
        )
        return None
    metrics, bins = dict(measured.metrics), None
    if has_bins and measured.rows >= study.min_count:
        bins = await score_bins(
            scope, binning, scored, trained, Budget("score bins", share / 2) if share else None
        )
    if has_bins and study.classifies:
        metrics |= binned_metrics(bins, binning.link, study.min_count)
        if share:  # the interval would leave the noise out
            del metrics["auc_low"], metrics["auc_high"]
    warn_of_suppression(party, metrics)
    log_loss = metrics.get("log_loss")
    if bins and log_loss and not share and bins_miss_extreme_scores(bins, log_loss):
        metrics |= dict.fromkeys(CALIBRATION)
        party.listener.warn(
            "There is no calibration slope or intercept: some held-out row has an extreme score "
            "for the wrong class, which bins of scores cannot measure. Look for a code such as 999 "
            "among the cells, or leave out --privacy, since secure computation needs no bins."
        )
    if share:
        party.listener.warn(
            "The joint metrics carry noise, which swamps them on few held-out rows. "
            "Each party's figures on its own rows are exact."
        )
    return Validation(measured.rows, metrics, bins)


def warn_of_suppression(party: Party[Any], metrics: Metrics) -> None:
    """Tell the user which metrics are not shown, and why that may be."""
    if hidden := [name for name, value in metrics.items() if value is None]:
        party.listener.warn(f"Suppressed {listed(hidden, quote=False)}: {_why_hidden(party.study)}")


def metric_notes(study: Study, evidence: Evidence) -> Iterator[str]:
    """Yield sentences on what the disclosure check did to the metrics, and on how to get more."""
    if evidence.validation or evidence.by_party:
        yield "Metrics are rounded to about two rows' worth, so more rows give more digits."
    if evidence.validation:
        metrics = evidence.validation.metrics
        # With an AUC, a calibration is missing only because it is out of range.
        excused = CALIBRATION if metrics.get("auc") is not None else ()
        if hidden := [k for k, value in metrics.items() if value is None and k not in excused]:
            yield f"Hidden on the held-out rows: {', '.join(hidden)}. Why: {_why_hidden(study)}"
        if len(hidden) == len(metrics) and not study.vertical:
            yield f"The number of held-out rows may be rounded to a multiple of {study.min_count}."


def _why_hidden(study: Study) -> str:
    """Say why a metric of the held-out rows may be missing, and how to get it."""
    rows = counted(study.min_count, "held-out row")
    if not study.checks_disclosure:
        return (
            f"fewer than {rows} in all, in a class or among those predicted positive; or labels or "
            "scores that leave it open. Raise --holdout."
        )
    whose = "there are" if study.vertical else "besides some party's own, there are"
    return (
        f"{whose} fewer than {rows} in all, in a class, with a prediction or with an event; or one "
        "row's error dominates. Raise --holdout, merge a rare class, or correct an extreme cell."
    )
