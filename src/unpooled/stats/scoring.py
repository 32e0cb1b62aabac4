"""All of a model's metrics in the clear, from its scored rows or from bins of them."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Bins, Metrics
from unpooled.stats import metrics, tallies
from unpooled.stats.calibration import CALIBRATION, calibration
from unpooled.stats.links import LinkFunction, ProbabilityLink
from unpooled.stats.tallies import Scored

_MOST_SORTED = 2**20  # rows; more could pass a memory limit


def exact_metrics(scored: Scored, classes: int, link: LinkFunction) -> Metrics:
    """Measure rows that are all at hand. `classes` is 0 for a number, whose scores are means."""
    rows = len(scored.truth)
    if classes:
        counts = scored.added_up(lambda part: tallies.class_tallies(*part, classes))
        found = metrics.reported(metrics.class_metrics(counts, 1))
    else:
        sums = scored.added_up(lambda part: tallies.error_terms(*part).sum(axis=1))
        found = metrics.reported(metrics.error_metrics(sums, 1))
    if classes == 2 and rows <= _MOST_SORTED:
        known = scored.truth >= 0
        scores, negatives, positives = tallies.by_score(
            scored.scores[0, known], scored.truth[known]
        )
        log_odds = link.log_odds(scores) if isinstance(link, ProbabilityLink) else None
        found |= _ranked(negatives, positives, log_odds, 1)
    losses = scored.added_up(lambda part: tallies.row_losses(part, classes, link).sum(axis=1))
    names = tallies.loss_names(classes, link)
    return found | metrics.reported(metrics.mean_losses(names, losses, rows, 0))


def binned_metrics(bins: Bins | None, link: LinkFunction, fewest: int) -> Metrics:
    """Return the metrics that rank the rows, taking those in a bin as tied."""
    bins = bins or Bins(())
    rows, positives, fitted = np.array([bins.rows, bins.positives, bins.fitted])
    log_odds = fitted if isinstance(link, ProbabilityLink) else None
    return _ranked(rows - positives, positives, log_odds, fewest)


def bins_miss_extreme_scores(bins: Bins, log_loss: float) -> bool:
    """Tell whether the bins give another log loss than the exact one, and so another calibration.

    A row whose score is extreme and wrong costs far more than the others in its bin.
    """
    rows, positives, log_odds = np.array([bins.rows, bins.positives, bins.fitted])
    losses = np.logaddexp(0, [log_odds, -log_odds]).clip(max=tallies.LARGEST_LOSS)
    binned = (rows - positives) @ losses[0] + positives @ losses[1]
    return bool(abs(log_loss * rows.sum() - binned) > 10 + 0.002 * rows.sum())


def _ranked(negatives: Floats, positives: Floats, log_odds: Floats | None, fewest: int) -> Metrics:
    found = metrics.reported(metrics.ranked_metrics(negatives, positives, fewest))
    if log_odds is None:
        return found
    if found["auc"] is None:
        return found | dict.fromkeys(CALIBRATION)
    return found | calibration(log_odds, negatives, positives)
