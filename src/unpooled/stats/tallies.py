"""The sums over a party's rows from which the metrics follow, and which parties can add up.

`scores` has a row for each output. `truth` is each row's class, -1 for an unknown one, or its
number on the scale of the scores.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.storage import storage_of
from unpooled.stats.links import LinkFunction, LogLink, ProbabilityLink
from unpooled.stats.numbers import Numbers

LARGEST_LOSS = 36.0  # of one row, as in scikit-learn: a probability of 2e-16


class Scored(NamedTuple):
    """Holds each row's scores, and its class or number."""

    scores: Floats
    truth: Floats

    def added_up(self, tally: Callable[["Scored"], Floats]) -> Floats:
        """Tally all the rows, a chunk at a time."""
        chunks = storage_of(self.scores).chunks(len(self.truth), 8 + len(self.scores))
        nothing = tally(Scored(self.scores[:, :0], self.truth[:0]))
        return sum((tally(Scored(self.scores[:, s], self.truth[s])) for s in chunks), nothing)


def predicted_classes(scores: Floats) -> Indices:
    return np.asarray(scores[0] > 0 if len(scores) == 1 else scores.argmax(axis=0), np.intp)


def class_tallies(scores: Floats, truth: Floats, classes: int) -> Floats:
    """Count the wrong and the right predictions of the unknown class, and then of each class."""
    cells = 2 * (truth.astype(np.intp) + 1) + (predicted_classes(scores) == truth)
    return np.bincount(cells, minlength=2 * classes + 2).astype(np.float64)


def by_score(scores: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the distinct scores in rising order, and count the labels 0 and 1 at each."""
    distinct, places = np.unique_inverse(scores)
    rows, positives = (np.bincount(places, w, len(distinct)).astype(float) for w in (None, labels))
    return distinct, rows - positives, positives


def error_terms(scores: Floats, truth: Floats) -> Floats:
    """Return 1 for each row, and its number, that squared, and its squared error."""
    return np.array([np.ones(len(truth)), truth, truth**2, (truth - scores[0]) ** 2])


def loss_names(classes: int, link: LinkFunction) -> tuple[str, ...]:
    """Name the metrics that are a mean over the rows, beside accuracy and the squared error."""
    if classes:
        return ("log_loss", "brier") if isinstance(link, ProbabilityLink) else ()
    return ("deviance",) if isinstance(link, LogLink) else ()


def row_losses(scored: Scored, classes: int, link: LinkFunction) -> Floats:
    """Return a row for each of `loss_names`. An unknown class has been given no chance."""
    scores, truth = scored
    if not loss_names(classes, link):
        return np.zeros((0, len(truth)))
    if not isinstance(link, ProbabilityLink):
        logs = np.log(np.where(truth > 0, truth, 1.0)) - np.log(scores.clip(1e-300))
        return np.asarray(2 * (scores - truth + truth * logs))  # Poisson's deviance
    logs, is_class = link.log_inverse(scores.T).T, truth == np.arange(classes)[:, np.newaxis]
    return np.asarray(class_losses(np.exp(logs), -logs, is_class))


def class_losses(probabilities: Numbers, minus_logs: Numbers, is_class: Numbers) -> Numbers:
    """Return each row's log loss and Brier score. The first axis of the arguments is the class."""
    is_unknown = 1 - is_class.sum(axis=0)
    of_class = (is_class * np.minimum(minus_logs, LARGEST_LOSS)).sum(axis=0)
    squares = np.square(probabilities - is_class).sum(axis=0) + is_unknown
    brier = squares * 0.5 if len(is_class) == 2 else squares
    return np.stack([of_class + LARGEST_LOSS * is_unknown, brier])
