"""Cross-validation over some candidates, whose scores may be floats or secrets."""

from collections.abc import Iterator

import numpy as np

from unpooled.arrays import Indices
from unpooled.stats.numbers import Numbers


class CrossValidation:
    """The caller trains and scores every candidate on each fold. More is better."""

    def __init__(self, folds: Indices, count: int) -> None:
        """Take the fold of each row, and the number of folds."""
        self._folds, self._count = folds, count
        self._scores: list[Numbers] = []

    def splits(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield the training rows and the held-out rows of each fold."""
        for fold in range(self._count):
            yield np.flatnonzero(self._folds != fold), np.flatnonzero(self._folds == fold)

    def record(self, scores: list[Numbers]) -> None:
        """Take in each candidate's score on one fold."""
        self._scores.append(np.stack(scores))

    def mean_scores(self) -> Numbers:
        return np.stack(self._scores).mean(axis=0)


def is_beaten(scores: Numbers) -> Numbers:
    """Tell for each candidate whether another scored more. The first that is not is chosen."""
    return np.any(scores < scores[:, np.newaxis], axis=0)
