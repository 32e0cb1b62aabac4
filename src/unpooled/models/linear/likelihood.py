"""What Newton's method asks of a party's rows: a loss, with its gradient and its Hessian."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.rows import Rows
from unpooled.arrays.threads import shared, without_blas_threads
from unpooled.stats.base import SmoothLoss

_BLOCK_CELLS = 2**16  # so that a block and its weighted copy stay in the cache


class Curve(NamedTuple):
    """The loss about some weights, added up over rows. The intercept comes last."""

    weight: float  # of the rows
    loss: float
    gradient: Floats
    hessian: Floats

    def flatten(self) -> Floats:
        upper = self.hessian[np.triu_indices(len(self.gradient))]
        return np.concatenate([[self.weight, self.loss], self.gradient, upper])

    @classmethod
    def unflatten(cls, flat: Floats, size: int) -> Self:
        return cls(flat[0], flat[1], flat[2 : 2 + size], symmetric(flat[2 + size :], size))


def symmetric(upper: Floats, size: int) -> Floats:
    """From the first of these values, which are its upper triangle row by row."""
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = upper[: size * (size + 1) // 2]
    return matrix + np.triu(matrix, 1).T


def with_ones(rows: Rows) -> Floats:
    return np.column_stack([rows.dense(), np.ones(len(rows))])


@dataclass(frozen=True)
class Likelihood(ABC):
    """Weights of None ask for the first step, which may start from the labels."""

    rows: Rows

    @abstractmethod
    def curve(self, weights: Floats | None) -> Curve: ...

    @abstractmethod
    def row_weights(self, weights: Floats | None) -> Floats:
        """Each row's weight in the gradient, and under that its weight in the Hessian."""

    @abstractmethod
    def score_residuals(self, weights: Floats) -> Iterator[Floats]:
        """Each row's part of the gradient, for some rows at a time."""

    def without(self, levels: Flags) -> Self:
        """With no weight for the rows that hold any of these levels."""
        held = replace(self.rows, offsets=None).scores(np.append(levels, 0.0)[np.newaxis])
        given = 1.0 if self.rows.sample_weights is None else self.rows.sample_weights
        return replace(self, rows=replace(self.rows, sample_weights=given * (held == 0)))

    def outcomes(self) -> Floats:
        """1 for each row with an event, and under that 1 for each without."""
        events = np.vstack([self.rows.targets > 0, self.rows.targets <= 0])
        given = self.rows.sample_weights
        return np.asarray(events if given is None else events & (given > 0), np.float64)

    def cluster_sums(self, weights: Floats, clusters: Indices) -> Floats:
        sums, start = np.zeros((clusters.max(initial=-1) + 1, len(weights))), 0
        for part in self.score_residuals(weights):
            np.add.at(sums, clusters[start : (start := start + len(part))], part)
        return sums


@dataclass(frozen=True)
class RowLikelihood(Likelihood):
    """That of a generalised linear model. Its first step is that of IRLS."""

    loss: SmoothLoss
    label_mean: float

    def curve(self, weights: Floats | None) -> Curve:
        work = partial(_summed, self.loss, self.label_mean, weights)
        size = self.rows.features.shape[1] + 1
        flat = np.zeros(2 + size + size * (size + 1) // 2)
        return Curve.unflatten(flat + self.rows.executor.total(self.rows, work, 1), size)

    def row_weights(self, weights: Floats | None) -> Floats:
        found, start = self.rows.storage.array((2, len(self.rows))), 0
        for part in self.rows.in_chunks(self.rows.width + 8):
            terms = _derivatives(self.loss, self.label_mean, weights, part)
            found[:, start : (start := start + len(part))] = terms[1:]
        return found

    def score_residuals(self, weights: Floats) -> Iterator[Floats]:
        for part in self.rows.in_chunks(2 * len(weights) + 8):
            first = _derivatives(self.loss, self.label_mean, weights, part)[1]
            yield with_ones(part) * first[:, np.newaxis]


def _derivatives(loss: SmoothLoss, mean: float, weights: Floats | None, rows: Rows) -> Floats:
    labels, offsets = rows.targets[0], 0.0 if rows.offsets is None else rows.offsets[0]
    if weights is None:  # the slope at zero weights, of the parabola about the starting scores
        scores = loss.start(labels, mean)
        value, first, second = loss.derivatives(scores, labels)
        first = first - second * (scores - offsets)
    else:
        scores = rows.features @ weights[:-1] + weights[-1] + offsets
        value, first, second = loss.derivatives(loss.bounded(scores), labels)
    terms = np.array([value, first, second])
    return terms if rows.sample_weights is None else np.asarray(terms * rows.sample_weights)


def _summed(loss: SmoothLoss, mean: float, weights: Floats | None, rows: Rows) -> Floats:
    size = rows.features.shape[1] + 1
    step = max(_BLOCK_CELLS // size, 4 * size)

    def work(first: int, last: int) -> Floats:
        value, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        for start in range(first * step, last * step, step):
            part = rows.view(slice(start, min(start + step, len(rows))))
            values, slopes, curvatures = _derivatives(loss, mean, weights, part)
            table = part.dense()
            scaled = table * np.sqrt(curvatures)[:, np.newaxis]
            value += values.sum()
            gradient += np.append(slopes @ table, slopes.sum())
            hessian[:-1, :-1] += scaled.T @ scaled
            hessian[:, -1] += np.append(curvatures @ table, curvatures.sum())
        return Curve(0.0, value, gradient, hessian).flatten()

    with without_blas_threads():
        total = np.sum(shared(work, -(-len(rows) // step), len(rows) * size), axis=0)
    total[0] = len(rows) if rows.sample_weights is None else rows.sample_weights.sum()
    return np.asarray(total)
