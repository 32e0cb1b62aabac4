"""Metrics from sums over rows, so that parties can add theirs up.

`scores` has a row for each output. `truth` is each row's class, -1 for an unknown one, or its
number on the scale of the scores.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.storage import storage_of
from unpooled.evidence import Bins, Metrics


class Scored(NamedTuple):
    """Each row's scores, and its class or number."""

    scores: Floats
    truth: Floats

    def added_up(self, tally: Callable[["Scored"], Floats]) -> Floats:
        """A tally of all the rows, made a chunk at a time."""
        chunks = storage_of(self.scores).chunks(len(self.truth), 8 + len(self.scores))
        nothing = tally(Scored(self.scores[:, :0], self.truth[:0]))
        return sum((tally(Scored(self.scores[:, s], self.truth[s])) for s in chunks), nothing)


def predicted_classes(scores: Floats) -> Indices:
    return np.asarray(scores[0] > 0 if len(scores) == 1 else scores.argmax(axis=0), np.intp)


def class_tallies(scores: Floats, truth: Floats, classes: int) -> Floats:
    """For the unknown class and then each class: the rows predicted wrongly, and rightly."""
    cells = 2 * (truth.astype(np.intp) + 1) + (predicted_classes(scores) == truth)
    return np.bincount(cells, minlength=2 * classes + 2).astype(np.float64)


def class_metrics(tallies: Floats, fewest: float) -> Metrics:
    wrong, right = tallies.clip(min=0).reshape(-1, 2).T
    rows, two = wrong + right, len(right) == 3
    metrics: Metrics = dict.fromkeys(
        ["accuracy", "balanced_accuracy", *["precision", "recall"] * two]
    )
    if rows.sum() < fewest:
        return metrics
    held, metrics["accuracy"] = rows > 0, float(right.sum() / rows.sum())
    # Of two classes, one with no rows has too few as well. `score` sets no limit, as scikit-learn.
    if rows[held].min() >= fewest and (held.sum() > 1 or fewest <= 1):
        metrics["balanced_accuracy"] = float(np.mean(right[held] / rows[held]))
        if two and rows[2]:
            flagged = right[2] + wrong[1]
            metrics["precision"] = float(right[2] / flagged) if flagged >= fewest else None
            metrics["recall"] = float(right[2] / rows[2])
    return metrics


def error_terms(scores: Floats, truth: Floats) -> Floats:
    """For each row: 1, its number, that squared, and its squared error."""
    return np.array([np.ones(len(truth)), truth, truth**2, (truth - scores[0]) ** 2])


def error_metrics(tallies: Floats, fewest: float) -> Metrics:
    rows, total, squares, errors = map(float, tallies)
    if rows < fewest:
        return {"rmse": None, "r2": None}
    errors, spread = max(errors, 0.0), squares - total**2 / rows
    return {
        "rmse": (errors / rows) ** 0.5,
        "r2": round(1 - errors / spread, 12) + 0.0 if spread > 1e-12 * squares else None,
    }


def binned_auc(negatives: Floats, positives: Floats) -> float | None:
    """The chance that a positive row outscores a negative one; within a bin, it is a half."""
    pairs = negatives.sum() * positives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None


def merged(counts: Floats, fewest: int, most_bins: int, finer_at_top: bool = False) -> Indices:
    """Join neighbouring bins until each has `fewest` rows. Gives each old bin's new one."""
    wanted = max(fewest, counts.sum() / most_bins)
    places, place, filled, left = np.zeros(len(counts), np.intp), 0, 0.0, counts.sum()
    for index, count in enumerate(counts.tolist()):
        wanted = min(wanted, max(fewest, left / 40)) if finer_at_top else wanted
        if filled >= wanted and left >= fewest and count:
            place, filled = place + 1, 0.0
        places[index], filled, left = place, filled + count, left - count
    return places


def bin_tallies(
    scores: Floats, truth: Floats, places: Indices, bins: int, classifies: bool
) -> Floats:
    """For each bin: negatives and positives; or rows, and sums of scores, residuals and squares."""
    residuals = truth - scores[0]
    terms = (
        [truth == 0, truth == 1]
        if classifies
        else [truth == truth, scores[0], residuals, residuals**2]
    )
    return np.concatenate([np.bincount(places, term, bins) for term in terms]).astype(np.float64)


def class_bins(tallies: Floats, scores: Floats) -> Bins:
    negatives, positives = tallies.clip(min=0).reshape(2, -1)
    return Bins(*(tuple(own.tolist()) for own in (negatives + positives, positives, scores)))


def error_bins(tallies: Floats, centre: float) -> Bins:
    table = tallies.reshape(4, -1)
    rows, *sums = table[:, table[0] > 0]
    fitted, residual, square = (part / rows for part in sums)
    spread = np.sqrt((square - residual**2).clip(min=0))
    return Bins(
        tuple(rows.tolist()), (), *(tuple(p.tolist()) for p in (fitted + centre, residual, spread))
    )
