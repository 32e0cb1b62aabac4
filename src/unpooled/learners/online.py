"""The online learners of the relay: what is handed over, and what one turn does to it."""

import os
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.learners.decks import Deck, Decks
from unpooled.learners.rows import Rows
from unpooled.study import Study
from unpooled.tall import put_columns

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
    tally: Floats  # its share of the plane below the loss that whole passes give: see `plane`
    row_weights: Floats | None  # each new vector in the baton, as multiples of this party's rows


class _Played(NamedTuple):
    baton: Baton
    tally: Floats
    row_weights: Floats | None  # for the deck's rows alone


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

    def turn(self, baton: Baton, rows: Rows, seed: tuple[int, ...], weighed: bool = False) -> Turn:
        """One pass. `seed` fixes its shuffle, and `weighed` asks for the row weights."""
        study, lines = self._study, self._shape[0]
        dual = study.solver == "pegasos-dual"
        decks = Decks.of(len(rows), rows.width, lines * self._shape[1], study.shuffle)
        random = np.random.default_rng(seed)
        state = Baton(baton.steps, baton.sums(), late=baton.late, changed=baton.changed)
        tally, row_weights = np.zeros(lines), None
        if weighed or dual:
            row_weights = rows.room.array((lines * (1 + study.average), len(rows)))
        for deck in random.permutation(decks.count) if study.shuffle else range(decks.count):
            work = partial(self._play, state, int(random.integers(2**63)), weighed or dual)
            state, own_tally, own_weights = rows.crew.play(rows, decks, int(deck), work)
            tally += own_tally
            if row_weights is not None:
                put_columns(row_weights, decks.deck(int(deck)).rows(), own_weights)
        if dual:
            assert row_weights is not None
            expansion = _randomised(baton, rows, row_weights, state.sums()[:, -1])
            state = Baton(state.steps, expansion=expansion, changed=state.changed)
        return Turn(state, tally, row_weights if weighed else None)

    def weights(self, baton: Baton) -> Floats:
        sums = baton.sums()
        if self._study.model == "perceptron":
            return sums if baton.late is None else sums - baton.late / baton.steps
        weights = sums / (self._alpha * baton.steps)
        if self._one_class:
            weights[:, -1] = sums[:, -1]
        return weights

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

    def _play(self, baton: Baton, seed: int, weighed: bool, rows: Rows, deck: Deck) -> _Played:
        from unpooled.learners import compiled, passes

        kind = {
            "perceptron": passes.PERCEPTRON,
            "svm": passes.HINGE,
            "svr": passes.TUBE,
            "one-class": passes.ONE_CLASS,
        }[self._study.model]
        constant = float(self._study.intercept and not self._one_class)
        rule = passes.Rule(kind, self._alpha, self._epsilon, constant)
        order, table = self._order(deck, seed), compiled.plain(rows.features)
        sums, lines = baton.sums().copy(), len(rows.targets)
        late = np.empty((lines, 0)) if baton.late is None else baton.late.copy()
        tally, factors = np.zeros(lines), np.empty((lines, deck.size))
        for k, targets in enumerate(rows.targets):
            costs = np.empty(0) if rows.costs is None else rows.costs[k % len(rows.costs)]
            state = (sums[k], late[k], factors[k])
            tally[k] = passes.run_pass(table, order, targets, costs, rule, baton.steps, state)
        steps, changed = baton.steps + deck.size, baton.changed or bool(factors.any())
        after = Baton(steps, sums, late=late if late.size else None, changed=changed)
        if not weighed:
            return _Played(after, tally, None)
        if late.size:
            factors = np.vstack([factors, factors * np.arange(baton.steps, steps)])
        row_weights = np.empty(factors.shape)
        visits = self._order(Deck.whole(deck.size), seed)
        for own, line in zip(row_weights, factors, strict=True):
            own[visits] = line
        return _Played(after, tally, row_weights)

    def _order(self, deck: Deck, seed: int) -> Indices:
        from unpooled.learners.passes import shuffled

        return shuffled(deck, np.uint64(seed)) if self._study.shuffle else deck.rows()


def _randomised(received: Baton, rows: Rows, coefficients: Floats, intercepts: Floats) -> Expansion:
    """Replace the received expansion and this turn's support vectors by fresh random terms.

    The new terms depend on the old ones only through their weighted sum. Splitting each support
    vector into shares would not do: the shares are easy to match up again.
    """
    total = (received.sums() + rows.weighted_sum(coefficients, False))[:, :-1]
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
