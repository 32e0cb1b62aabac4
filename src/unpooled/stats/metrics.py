"""The metrics of a model's predictions, from rows or from bins of their score."""

import math

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Bins, Metrics
from unpooled.stats import tallies
from unpooled.stats.links import LOGIT, LinkFunction, LogLink, ProbabilityLink
from unpooled.stats.smooth import Poisson
from unpooled.stats.tallies import Scored

RANKED = ("auc", "auc_low", "auc_high", "average_precision")
CALIBRATION = ("calibration_slope", "calibration_intercept")
Z = 1.959964
LARGEST_LOSS = 36.0  # of one row, as in scikit-learn: a probability of 2e-16
_MOST_SORTED = 2**20  # rows; more could pass a memory limit
_MOST_STEPS = 60


def loss_names(classes: int, link: LinkFunction) -> tuple[str, ...]:
    """The metrics that are a mean over the rows, beside accuracy and the squared error."""
    if classes:
        return ("log_loss", "brier") if isinstance(link, ProbabilityLink) else ()
    return ("deviance",) if isinstance(link, LogLink) else ()


def row_losses(own: Scored, classes: int, link: LinkFunction) -> Floats:
    """A row for each of `loss_names`. An unknown class has been given no chance."""
    if not loss_names(classes, link):
        return np.zeros((0, len(own.truth)))
    if not isinstance(link, ProbabilityLink):
        return 2 * Poisson().derivatives(np.log(own.scores.clip(1e-300)), own.truth)[0]
    logs, held = link.log_inverse(own.scores.T).T, own.truth == np.arange(classes)[:, np.newaxis]
    surprise = np.where(held, -logs, np.inf).min(axis=0).clip(max=LARGEST_LOSS)
    squares = np.square(np.exp(logs) - held).sum(axis=0) + (own.truth < 0)
    return np.array([surprise, squares / 2 if classes == 2 else squares])


def exact_metrics(own: Scored, classes: int, link: LinkFunction) -> Metrics:
    """Of rows that are all at hand. `classes` is 0 for a number, whose scores are its means."""
    if classes:
        counts = own.added_up(lambda part: tallies.class_tallies(*part, classes))
        metrics = tallies.class_metrics(counts, 1)
    else:
        metrics = tallies.error_metrics(
            own.added_up(lambda part: tallies.error_terms(*part).sum(1)), 1
        )
    if classes == 2 and len(own.truth) <= _MOST_SORTED:
        known = own.truth >= 0
        scores, places = np.unique(own.scores[0, known], return_inverse=True)
        rows = np.bincount(places, minlength=len(scores)).astype(np.float64)
        positives = np.bincount(places, own.truth[known], len(scores)).astype(np.float64)
        log_odds = link.log_odds(scores) if isinstance(link, ProbabilityLink) else None
        metrics |= ranked_metrics(rows - positives, positives, log_odds, 1)
    sums = own.added_up(lambda part: row_losses(part, classes, link).sum(axis=1))
    means = (sums / max(len(own.truth), 1)).tolist()
    return metrics | dict(zip(loss_names(classes, link), means, strict=True))


def binned_metrics(bins: Bins | None, link: LinkFunction, fewest: int) -> Metrics:
    bins = bins or Bins(())
    rows, positives, scores = np.array([bins.rows, bins.positives, bins.fitted])
    log_odds = scores if isinstance(link, ProbabilityLink) else None
    return ranked_metrics(rows - positives, positives, log_odds, fewest)


def bins_miss_extreme_scores(bins: Bins, log_loss: float) -> bool:
    """Whether the bins give another log loss than the exact one, and so another calibration.

    A row whose score is extreme and wrong costs far more than the others in its bin.
    """
    rows, positives, scores = np.array([bins.rows, bins.positives, bins.fitted])
    losses = np.logaddexp(0, [scores, -scores]).clip(max=LARGEST_LOSS)
    binned = (rows - positives) @ losses[0] + positives @ losses[1]
    return bool(abs(log_loss * rows.sum() - binned) > 10 + 0.002 * rows.sum())


def ranked_metrics(
    negatives: Floats, positives: Floats, log_odds: Floats | None, fewest: int
) -> Metrics:
    """From the rows of each class at rising scores. The AUC's 95% interval is DeLong's (1988)."""
    metrics: Metrics = dict.fromkeys(RANKED + (() if log_odds is None else CALIBRATION))
    sizes = float(negatives.sum()), float(positives.sum())
    if min(sizes) < fewest:
        return metrics
    beaten = (np.cumsum(negatives) - negatives / 2) / sizes[0]
    beating = 1 - (np.cumsum(positives) - positives / 2) / sizes[1]
    metrics["auc"] = area = float(positives @ beaten / sizes[1])
    if min(sizes) > 1:
        spreads = negatives @ (beating - area) ** 2, positives @ (beaten - area) ** 2
        reach = Z * math.sqrt(sum(s / (n * (n - 1)) for s, n in zip(spreads, sizes, strict=True)))
        metrics |= {"auc_low": max(area - reach, 0.0), "auc_high": min(area + reach, 1.0)}
    hits, flagged = (np.cumsum(own[::-1])[::-1] for own in (positives, negatives + positives))
    metrics["average_precision"] = float(positives @ (hits / flagged.clip(1e-9)) / sizes[1])
    if log_odds is not None:
        ones = np.ones((len(log_odds), 1))
        slope = _logistic_fit(np.column_stack([ones, log_odds]), 0 * log_odds, negatives, positives)
        intercept = _logistic_fit(ones, log_odds, negatives, positives)
        metrics |= dict(zip(CALIBRATION, (slope, intercept), strict=True))
    return metrics


def _logistic_fit(
    table: Floats, offsets: Floats, negatives: Floats, positives: Floats
) -> float | None:
    """The last coefficient, if it has a finite estimate."""

    def loss(weights: Floats) -> float:
        scores = table @ weights + offsets
        return float(negatives @ np.logaddexp(0, scores) + positives @ np.logaddexp(0, -scores))

    weights, rows = np.zeros(table.shape[1]), negatives + positives
    for _ in range(_MOST_STEPS):
        chances = LOGIT.inverse((table @ weights + offsets)[:, np.newaxis])
        hessian = table.T * (rows * chances.prod(axis=1)) @ table
        sizes = np.sqrt(np.diag(hessian))  # so that one extreme score is no sign of collinearity
        if not (sizes.all() and np.linalg.cond(hessian / np.outer(sizes, sizes)) < 1e12):
            return None
        step = np.linalg.solve(hessian, (positives - rows * chances[:, 1]) @ table)
        if np.abs(table @ step).max() < 1e-5:
            return float(weights[-1] + step[-1])
        while loss(weights + step) > loss(weights) * (1 + 1e-12):
            step /= 2
        weights += step
    return None
