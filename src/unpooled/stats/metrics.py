"""The metrics of a model's predictions, from sums over rows that are floats or secrets.

Each comes with whether enough rows support it, since on secrets that is a secret too.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unpooled.evidence import Metrics
from unpooled.stats.numbers import Numbers, divisors, negative, within

Z = 1.959964  # standard errors on each side of a 95% interval


class Metric(NamedTuple):
    value: Numbers
    supported: Numbers  # if not, the value means nothing or rests on too few rows to be shown


def reported(metrics: Mapping[str, Metric]) -> Metrics:
    """Return metrics that are in the clear as floats, with None for those that lack support."""
    found = {name: float(value) if shown else None for name, (value, shown) in metrics.items()}
    for end in ("auc_low", "auc_high"):
        if (value := found.get(end)) is not None:
            found[end] = min(max(value, 0.0), 1.0)
    return found


def class_metrics(tallies: Numbers, fewest: int) -> dict[str, Metric]:
    """Return the accuracy and its kin, from the result of `tallies.class_tallies`."""
    wrong, right = tallies[0::2], tallies[1::2]
    sizes = wrong + right
    rows, flagged = sizes.sum(), right[-1] + wrong[1]
    occurs, is_small, has_others, few_rows, few_flagged = negative(
        -sizes, sizes - fewest, sizes - rows, rows - fewest, flagged - fewest
    )
    classes = within(occurs.sum(), 0, len(sizes))
    sizes, rows, flagged, classes = divisors(sizes, rows, flagged, classes)
    recalls = within(right / sizes, 0, 1)
    # If only one class occurs, the others have too few rows. `score` sets no limit.
    balanced = ~few_rows & np.all(~(occurs & is_small) & (has_others if fewest > 1 else True))
    metrics = {
        "accuracy": Metric(right.sum() / rows, ~few_rows),
        "balanced_accuracy": Metric(recalls.sum() / classes, balanced),
    }
    if len(sizes) == 3:  # two classes, after the unknown one
        has_positives = balanced & occurs[-1]
        metrics["precision"] = Metric(right[-1] / flagged, has_positives & ~few_flagged)
        metrics["recall"] = Metric(recalls[-1], has_positives)
    return metrics


def auc(negatives: Numbers, positives: Numbers) -> Numbers:
    """Return the chance that a positive row outscores a negative one, a tie counting half.

    The arguments count the rows of each class at each score, in rising order.
    """
    n, p = divisors(negatives.sum(), positives.sum())
    return _mean(_placements(negatives, n), positives, p)


def ranked_metrics(negatives: Numbers, positives: Numbers, fewest: int) -> dict[str, Metric]:
    """Return the AUC with DeLong's (1988) interval, and the average precision. See `auc`."""
    counts = np.stack([negatives, positives])
    sizes = counts.sum(axis=1)
    enough = np.all(sizes[:, np.newaxis] >= np.array([fewest, max(fewest, 2)]), axis=0)
    hits, flagged = (np.cumsum(rows[::-1])[::-1] for rows in (positives, negatives + positives))
    sizes, freedom, p, flagged = divisors(sizes, np.maximum(sizes - 1, 0), sizes[1], flagged)

    below = _placements(counts, sizes)
    area = _mean(below[0], positives, p)
    average_precision = _mean(within(hits / flagged, 0, 1), positives, p)
    # A negative's share of the AUC is that of the positives above it, and the other way round.
    deviations = np.stack([1 - below[1], below[0]]) - area
    margin = Z * np.sqrt((_mean(deviations**2, counts, sizes) / freedom).sum())
    return {
        "auc": Metric(area, enough[0]),
        "auc_low": Metric(area - margin, enough[1]),
        "auc_high": Metric(area + margin, enough[1]),
        "average_precision": Metric(average_precision, enough[0]),
    }


def _placements(counts: Numbers, total: Numbers) -> Numbers:
    """Return the share of a class that lies below each score, a tie counting half."""
    return within((np.cumsum(counts, axis=-1) - 0.5 * counts).T / total, 0, 1).T


def _mean(shares: Numbers, counts: Numbers, total: Numbers) -> Numbers:
    """Return the mean over a class's rows of something from 0 to 1 that goes by the score."""
    return within((counts * shares).sum(axis=-1) / total, 0, 1)


def mean_losses(
    names: tuple[str, ...], totals: Numbers, rows: int, fewest: int
) -> dict[str, Metric]:
    """Return the mean of each loss in `tallies.row_losses`, from its total over the rows."""
    means = totals / max(rows, 1)
    return {name: Metric(means[k], rows >= fewest) for k, name in enumerate(names)}


def rmse(squared_errors: Numbers, rows: float) -> Numbers:
    """Return the root mean squared error, from the sum of the squared errors."""
    return np.sqrt(squared_errors / rows)


def r2(squared_errors: Numbers, squared_deviations: Numbers) -> Numbers:
    """Return the share of the labels' variation about their mean that the model explains."""
    return 1 - squared_errors / squared_deviations


def error_metrics(tallies: Numbers, fewest: int) -> dict[str, Metric]:
    """Return the metrics of a number, from the sums of `tallies.error_terms` in the clear."""
    enough, rows = tallies[0] >= fewest, max(tallies[0], 1.0)
    total, squares, errors = tallies[1], tallies[2], max(tallies[3], 0.0)
    deviations = squares - total**2 / rows
    varies = deviations > 1e-12 * squares
    explained = round(float(r2(errors, deviations)), 12) + 0.0 if varies else 0.0
    return {"rmse": Metric(rmse(errors, rows), enough), "r2": Metric(explained, enough and varies)}
