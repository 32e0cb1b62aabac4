"""The online learners of the relay: what is handed over, and what one turn does to it."""

import os
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.learners.objective import Rows
from unpooled.study import Study

FRESH_VECTORS = 8


class Expansion(msgspec.Struct, frozen=True):
    """Weight vectors in dual form: each is the sum of its `vectors` times its `coefficients`."""

    vectors: Floats  # weight vector, term, column
    coefficients: Floats  # weight vector, term
    intercepts: Floats

    def sums(self) -> Floats:
        weighted = np.einsum("kt,ktj->kj", self.coefficients, self.vectors)
        return np.column_stack([weighted, self.intercepts])


class Baton(msgspec.Struct, frozen=True):
    """The learner's whole state between two turns."""

    steps: int
    model: Floats | None = None  # the unscaled sums, or
    expansion: Expansion | None = None  # the same in dual form
    late: Floats | None = None  # for averaging: the same rows, each times the steps before it
    changed: bool = False  # whether anyone has made an update in this round

    def sums(self) -> Floats:
        if self.expansion is not None:
            return self.expansion.sums()
        assert self.model is not None
        return self.model


class Turn(NamedTuple):
    baton: Baton
    row_weights: Floats  # each new vector in the baton, as multiples of this party's rows


class OnlineLearner:
    def __init__(self, study: Study, lines: int, inputs: int) -> None:
        self._study = study
        self._shape = (lines, inputs + 1)
        self._one_class = study.model == "one-class"
        self._alpha = study.nu if self._one_class else study.alpha
        self._epsilon = study.epsilon if study.model == "svr" else 0.0

    def start(self) -> Baton:
        late = np.zeros(self._shape) if self._study.average else None
        return Baton(0, np.zeros(self._shape), late=late)

    def turn(self, baton: Baton, rows: Rows, order: Indices) -> Turn:
        sums = baton.sums().copy()
        row_weights = self._pass(rows, order, baton.steps, sums)
        steps, changed = baton.steps + len(rows), baton.changed or bool(row_weights.any())
        if self._study.solver == "pegasos-dual":
            expansion = _randomised(baton, rows, row_weights, sums[:, -1])
            return Turn(Baton(steps, expansion=expansion, changed=changed), row_weights)
        if baton.late is None:
            return Turn(Baton(steps, sums, changed=changed), row_weights)
        before = np.empty(len(rows))
        before[order] = np.arange(baton.steps, steps)
        late = baton.late + rows.weighted_sum(row_weights * before, self._study.intercept)
        both = np.vstack([row_weights, row_weights * before])
        return Turn(Baton(steps, sums, late=late, changed=changed), both)

    def weights(self, baton: Baton) -> Floats:
        sums = baton.sums()
        if self._study.model == "perceptron":
            return sums if baton.late is None else sums - baton.late / baton.steps
        weights = sums / (self._alpha * baton.steps)
        if self._one_class:
            weights[:, -1] = sums[:, -1]
        return weights

    def tally(self, rows: Rows, row_weights: Floats) -> Floats:
        """A turn's share of the plane below the loss that whole passes give: see `plane`."""
        row_weights = row_weights[: len(rows.targets)]
        if self._one_class:
            return np.asarray(row_weights.sum(axis=1))
        heights = np.einsum("ki,ki->k", row_weights, rows.targets)
        if self._epsilon:
            heights -= self._epsilon * np.abs(row_weights).sum(axis=1)
        return np.asarray(heights)

    def plane(self, earlier: Baton, later: Baton, tally: Floats) -> tuple[Floats, Floats]:
        """Heights and slopes of planes below the mean loss, from the passes between two batons.

        Each step follows a tangent of one row's loss. Whole passes visit every row equally often,
        so the mean of their tangents lies below the mean loss.
        """
        steps = later.steps - earlier.steps
        slopes = (earlier.sums() - later.sums()) / steps
        if self._one_class:
            slopes[:, -1] = -tally / steps
            return np.zeros(1), slopes
        return tally / steps, slopes

    def _pass(self, rows: Rows, order: Indices, steps: int, sums: Floats) -> Floats:
        from unpooled.learners import passes

        kind = {
            "perceptron": passes.PERCEPTRON,
            "svm": passes.HINGE,
            "svr": passes.TUBE,
            "one-class": passes.ONE_CLASS,
        }[self._study.model]
        constant = float(self._study.intercept and not self._one_class)
        rule = passes.Rule(kind, self._alpha, self._epsilon, constant)
        table = rows.features
        if not isinstance(table, np.ndarray):
            table = (table.data, table.indices, table.indptr)
        row_weights = np.zeros(rows.targets.shape)
        for k, targets in enumerate(rows.targets):
            costs = np.empty(0) if rows.costs is None else rows.costs[k % len(rows.costs)]
            passes.run_pass(table, order, targets, costs, rule, steps, sums[k], row_weights[k])
        return row_weights


def _randomised(received: Baton, rows: Rows, coefficients: Floats, intercepts: Floats) -> Expansion:
    """Replace the received expansion and this turn's support vectors by fresh random terms.

    The new terms depend on the old ones only through their weighted sum. Splitting each support
    vector into shares would not do: the shares are easy to match up again.
    """
    support = np.flatnonzero(coefficients.any(axis=0))
    total = received.sums()[:, :-1] + coefficients[:, support] @ rows.features[support]
    lines, width = total.shape
    size = np.abs(total).max(axis=1, initial=0.0)[:, np.newaxis, np.newaxis]
    vectors = np.where(size > 0, size, 1.0) * (2 * system_uniform(lines, FRESH_VECTORS, width) - 1)
    fresh = 0.5 + system_uniform(lines, FRESH_VECTORS)
    shortfall = total - np.einsum("kt,ktj->kj", fresh, vectors)
    shares = fresh / np.sum(fresh**2, axis=1, keepdims=True)
    vectors += shares[:, :, np.newaxis] * shortfall[:, np.newaxis, :]
    return Expansion(vectors, fresh, intercepts.copy())


def system_uniform(*shape: int) -> Floats:
    """Numbers in [0, 1), straight from the operating system."""
    words = np.frombuffer(os.urandom(8 * int(np.prod(shape))), np.uint64)
    return (words >> np.uint64(11)).reshape(shape) / 2.0**53
