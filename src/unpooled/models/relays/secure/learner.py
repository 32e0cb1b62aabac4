"""The online learner on secret shares. It takes the steps of `relays/passes.py`, in their order.

The order of the rows is public. Which of them make an update is not, and neither are the weights.
"""

from dataclasses import dataclass, replace

import numpy as np

from unpooled.arrays import Indices
from unpooled.models.linear.secure.problem import Problem
from unpooled.models.relays.online import visiting_order
from unpooled.models.relays.secure.lookahead import ROWS_AT_ONCE, directions
from unpooled.mpc.secret import PRODUCT_BITS, Secret, concatenate, stack

_TIE = 2.0**-24  # a score this near its edge is on it, so that rounding does not decide a tie
_OFFSET_BITS = 50


@dataclass(frozen=True, kw_only=True)
class OnlineProblem(Problem):
    owners: Indices  # each row's party, in rising order
    # Unlike an optimum, an online learner's path depends on the columns' units. So a row enters
    # the sums times these, one for each column, which undo the engine's own scaling.
    rates: Secret
    typical_update: Secret  # what one standard deviation of a column, or a level, adds to its sum
    pace: float  # after t steps Pegasos's weights are the sums over pace * t; 0 for the Perceptron
    shuffle: bool
    seed: int

    def part(self, rows: Indices) -> "OnlineProblem":
        part = super().part(rows)
        assert isinstance(part, OnlineProblem)
        return replace(part, owners=self.owners[rows])

    def order(self, number: int) -> Indices:
        """Return the rows as the pass with this number visits them."""
        visits = []
        for party in np.unique(self.owners).tolist():
            rows, seed = np.flatnonzero(self.owners == party), (self.seed, number, party)
            shape = self.targets.shape[1], len(self.used)
            visits.append(rows[visiting_order(len(rows), *shape, self.shuffle, seed)])
        return np.concatenate(visits)


class SecureLearner:
    """Keeps the sums of the rows that made an update. Arrays have the output as their first axis.

    A classifier's rows are taken times their signs, so that all its updates have the direction 1.
    """

    def __init__(self, problem: OnlineProblem) -> None:
        self._problem, engine, outputs = problem, problem.engine, problem.targets.shape[1]
        rows = problem.table[np.newaxis]
        if problem.classifies:
            rows = rows * problem.signs.T[..., np.newaxis]
        self._rows = rows.as_factor()
        # The offset of a one-class model takes steps of its own.
        updates = self._rows * (problem.rates * (problem.penalised.ravel() if problem.nu else 1))
        if problem.sample_weights is not None:
            updates *= problem.sample_weights.T[..., np.newaxis]
        self._updates = updates.as_factor()
        self._edges = _edges(problem)
        self._tie = -min(_TIE, problem.pace / 16) if problem.pace else _TIE

        self.steps = 0
        self._sums = engine.constant(np.zeros((outputs, problem.width, 1)))
        self.offset = engine.constant(np.zeros((1, 1)), _OFFSET_BITS)
        # How often each row has entered the sums, and the same with each time counted as its step.
        self.counts = self._late = engine.constant(np.zeros((outputs, problem.rows)), 0)

    def run_pass(self, number: int) -> Secret:
        """Visit every row once, and return the direction of its update."""
        order, first, size = self._problem.order(number), self.steps, ROWS_AT_ONCE[len(self._edges)]
        parts = [self._visit(order[start : start + size]) for start in range(0, len(order), size)]
        places = np.argsort(order)
        taken = concatenate(parts, axis=1)[:, places]
        self.counts += taken
        self._late += taken * (first + places)
        return taken

    def weights(self) -> Secret:
        """Return the present weights, with a column for each output."""
        problem, sums = self._problem, self._sums[..., 0].T
        if not problem.pace:
            return sums
        weights = sums / (problem.pace * self.steps)
        return concatenate([weights[:-1], self.offset.rounded()]) if problem.nu else weights

    def mean_counts(self) -> Secret:
        """Return each row's count, averaged over the steps so far."""
        return self.counts - self._late / self.steps

    def weights_of(self, counts: Secret) -> Secret:
        """Return the Perceptron's weights if each row had entered the sums so often."""
        return (self._updates.mT @ counts[..., np.newaxis].as_factor())[..., 0].T.rounded()

    def _visit(self, block: Indices) -> Secret:
        problem, done = self._problem, self.steps + np.arange(len(block))
        rows, updates = self._rows[:, block], self._updates[:, block].mT
        scores, effects = (rows @ self._sums)[..., 0], rows @ updates
        scales = problem.pace * np.maximum(done, 1)  # of the sums, to the weights
        if problem.nu:
            rates = 1 / (problem.nu * (done + 1))
            offset_effects = np.tril(np.outer(scales, rates), -1)
            scores += self.offset.times(scales, bits=PRODUCT_BITS - _OFFSET_BITS)
            scores -= problem.nu * offset_effects.sum(axis=1)
            effects += offset_effects
        taken = directions(scores, effects, self._edges[..., block] * scales + self._tie)
        self._sums += updates @ taken[..., np.newaxis]
        if problem.nu:
            self.offset += taken.times(rates, bits=_OFFSET_BITS).sum() - np.sum(1 / (done + 1))
        self.steps += len(block)
        return taken


def _edges(problem: Problem) -> Secret:
    """Return the scores under which a row makes an update, and for `svr` those of the negative."""
    if problem.tube is not None:
        return (stack([problem.targets.T, -problem.targets.T]) - problem.tube).rounded()
    return problem.engine.constant(np.full((1, 1, problem.rows), not problem.nu, float), 0)
