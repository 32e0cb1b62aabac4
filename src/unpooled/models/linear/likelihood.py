"""A likelihood added up over a party's rows, with its gradient and its Hessian."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.rows import Rows
from unpooled.arrays.threads import shared, without_blas_threads
from unpooled.models.linear.task import Task
from unpooled.stats.base import DispersedLikelihood, Likelihood
from unpooled.stats.clear_newton import Sums

_BLOCK_CELLS = 2**16  # so that a block and its weighted copy stay in the cache


@dataclass(frozen=True)
class TableLikelihood(ABC):
    """A negative log-likelihood of a party's rows, as a function of the weights.

    The weights end with the intercept, and then with any further parameter. Weights of None ask for
    the first step, which may start from the labels.
    """

    rows: Rows

    @abstractmethod
    def sums(self, weights: Floats | None) -> Sums: ...

    @abstractmethod
    def row_weights(self, weights: Floats | None) -> Floats:
        """Return each row's weight in the gradient, and under that its weight in the Hessian."""

    @abstractmethod
    def score_residuals(self, weights: Floats) -> Iterator[Floats]:
        """Yield each row's part of the gradient, for some rows at a time."""

    def raised(self, parameter: float) -> float:
        """Return the further parameter from which a second search starts."""
        raise NotImplementedError

    def without(self, levels: Flags) -> Self:
        """Give no weight to the rows that hold any of these levels."""
        held = replace(self.rows, offsets=None).scores(np.append(levels, 0.0)[np.newaxis])
        given = 1.0 if self.rows.sample_weights is None else self.rows.sample_weights
        return replace(self, rows=replace(self.rows, sample_weights=given * (held == 0)))

    def outcomes(self) -> Floats:
        """Return 1 for each row with an event, and under that 1 for each without."""
        events = np.vstack([self.rows.targets > 0, self.rows.targets <= 0])
        given = self.rows.sample_weights
        return np.asarray(events if given is None else events & (given > 0), np.float64)

    def sum_by_cluster(self, weights: Floats, clusters: Indices) -> Floats:
        """Sum the score residuals within each cluster."""
        sums, start = np.zeros((clusters.max(initial=-1) + 1, len(weights))), 0
        for part in self.score_residuals(weights):
            np.add.at(sums, clusters[start : (start := start + len(part))], part)
        return sums


@dataclass(frozen=True)
class RowLikelihood(TableLikelihood):
    """The likelihood of a generalised linear model. Its first step is that of IRLS."""

    loss: Likelihood
    label_mean: float

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task.rows, cast(Likelihood, task.objective.loss), task.statistics.label_mean)

    def raised(self, parameter: float) -> float:
        return float(cast(DispersedLikelihood, self.loss).at(parameter, self.label_mean).raised)

    def sums(self, weights: Floats | None) -> Sums:
        work = partial(_summed, self.loss, self.label_mean, weights)
        size = self.rows.features.shape[1] + 1 + self.loss.has_parameter
        flat = Sums.flat_zeros(size)
        return Sums.unflatten(flat + self.rows.executor.total(self.rows, work, 1), size)

    def row_weights(self, weights: Floats | None) -> Floats:
        found, start = self.rows.storage.array((2, len(self.rows))), 0
        for part in self.rows.in_chunks(self.rows.width + 8):
            terms = _derivatives(self.loss, self.label_mean, weights, part)
            found[:, start : (start := start + len(part))] = terms[1:3]
        return found

    def score_residuals(self, weights: Floats) -> Iterator[Floats]:
        for part in self.rows.in_chunks(2 * len(weights) + 8):
            terms = _derivatives(self.loss, self.label_mean, weights, part)
            yield np.hstack([part.with_ones() * terms[1:2].T, terms[3:4].T])


def _derivatives(loss: Likelihood, mean: float, weights: Floats | None, rows: Rows) -> Floats:
    """Return the likelihood's `derivatives` at these weights, times the rows' weights."""
    labels, offsets = rows.targets[0], 0.0 if rows.offsets is None else rows.offsets[0]
    width = rows.features.shape[1]
    if isinstance(loss, DispersedLikelihood):
        loss = loss.at(0.0 if weights is None else weights[-1], mean)
    if weights is None:  # the slope at zero weights, of the parabola about the starting scores
        scores = loss.start(labels, mean)
        terms = np.array(loss.in_the_clear(scores, labels))
        terms[1] -= terms[2] * (scores - offsets)
    else:
        scores = rows.features @ weights[:width] + weights[width] + offsets
        terms = np.array(loss.in_the_clear(scores, labels))
    return terms if rows.sample_weights is None else np.asarray(terms * rows.sample_weights)


def _summed(loss: Likelihood, mean: float, weights: Floats | None, rows: Rows) -> Floats:
    width = rows.features.shape[1]
    size = width + 1 + loss.has_parameter
    step = max(_BLOCK_CELLS // size, 4 * size)

    def work(first: int, last: int) -> Floats:
        value, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        for start in range(first * step, last * step, step):
            part = rows.view(slice(start, min(start + step, len(rows))))
            values, slopes, curvatures, *in_parameter = _derivatives(loss, mean, weights, part)
            table = part.dense()
            scaled = table * np.sqrt(np.maximum(curvatures, 0))[:, np.newaxis]
            value += values.sum()
            gradient[: width + 1] += np.append(slopes @ table, slopes.sum())
            hessian[:width, :width] += scaled.T @ scaled
            hessian[: width + 1, width] += np.append(curvatures @ table, curvatures.sum())
            if in_parameter:
                slope, curvature, cross = in_parameter
                gradient[-1] += slope.sum()
                hessian[:, -1] += np.append(cross @ table, [cross.sum(), curvature.sum()])
        return Sums(0.0, value, gradient, hessian).flatten()

    with without_blas_threads():
        total = np.sum(shared(work, -(-len(rows) // step), len(rows) * size), axis=0)
    total[0] = len(rows) if rows.sample_weights is None else rows.sample_weights.sum()
    return np.asarray(total)
