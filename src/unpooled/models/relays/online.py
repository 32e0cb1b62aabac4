"""The online learners of the relay: what is handed over, and what one turn does to it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.chunks import put_columns
from unpooled.arrays.rows import Rows
from unpooled.arrays.shuffle import ShuffleBlock, ShuffleBlocks
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.privacy.randomness import system_uniform
from unpooled.stats.hinges import EpsilonInsensitive

FRESH_VECTORS = 8


class Expansion(msgspec.Struct, frozen=True):
    """Weight vectors in dual form: each is the sum of its `vectors` times its `coefficients`."""

    vectors: Floats  # output, term, column
    coefficients: Floats  # output, term
    intercepts: Floats

    def sums(self) -> Floats:
        weighted = np.einsum("kt,ktj->kj", self.coefficients, self.vectors)
        return np.column_stack([weighted, self.intercepts])


class LearnerState(msgspec.Struct, frozen=True):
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
    state: LearnerState
    tally: Floats  # its share of the plane below the loss that whole passes give: see `plane`
    row_weights: Floats | None  # each new vector in the state, as multiples of this party's rows


class _Played(NamedTuple):
    state: LearnerState
    tally: Floats
    row_weights: Floats | None  # for the block's rows alone


class OnlineLearner:
    def __init__(self, study: LinearStudy, objective: Objective, inputs: int) -> None:
        self._study, self._shape = study, (objective.outputs, inputs + 1)
        self._one_class, self._alpha = objective.nu > 0, objective.ridge
        self._tube = objective.loss if isinstance(objective.loss, EpsilonInsensitive) else None

    def start(self) -> LearnerState:
        late = np.zeros(self._shape) if self._study.average else None
        return LearnerState(0, np.zeros(self._shape), late=late)

    def turn(
        self, state: LearnerState, rows: Rows, seed: tuple[int, ...], weighed: bool = False
    ) -> Turn:
        """Make one pass over the rows. `seed` fixes the shuffle; `weighed` asks for row weights."""
        study, outputs = self._study, self._shape[0]
        dual = study.solver == "pegasos-dual"
        blocks = ShuffleBlocks.of(len(rows), rows.width, outputs * self._shape[1], study.shuffle)
        current = LearnerState(state.steps, state.sums(), late=state.late, changed=state.changed)
        tally, row_weights = np.zeros(outputs), None
        if weighed or dual:
            row_weights = rows.storage.array((outputs * (1 + study.average), len(rows)))
        for block, block_seed in _block_seeds(blocks, study.shuffle, seed):
            work = partial(self._play, current, block_seed, weighed or dual)
            current, block_tally, block_weights = rows.executor.play(rows, blocks, block, work)
            tally += block_tally
            if row_weights is not None:
                put_columns(row_weights, blocks.block(block).rows(), block_weights)
        if dual:
            assert row_weights is not None
            expansion = _randomised(state, rows, row_weights, current.sums()[:, -1])
            current = LearnerState(current.steps, expansion=expansion, changed=current.changed)
        return Turn(current, tally, row_weights if weighed else None)

    def weights(self, state: LearnerState) -> Floats:
        sums = state.sums()
        if not self._alpha:  # the Perceptron
            return sums if state.late is None else sums - state.late / state.steps
        weights = sums / (self._alpha * state.steps)
        if self._one_class:
            weights[:, -1] = sums[:, -1]
        return weights

    def plane(
        self, earlier: LearnerState, later: LearnerState, tally: Floats
    ) -> tuple[Floats, Floats]:
        """Return heights and slopes of planes below the mean loss, from passes between two states.

        Each step follows a tangent of one row's loss. Whole passes visit every row equally often,
        so the mean of their tangents lies below the mean loss.
        """
        steps = later.steps - earlier.steps
        derivatives = (earlier.sums() - later.sums()) / steps
        if self._one_class:
            derivatives[:, -1] = -tally / steps
            return np.zeros(1), derivatives
        return tally / steps, derivatives

    def _play(
        self, state: LearnerState, seed: int, weighed: bool, rows: Rows, block: ShuffleBlock
    ) -> _Played:
        from unpooled.models.linear.compiled import row
        from unpooled.models.relays import passes

        kind = passes.TUBE if self._tube else passes.ONE_CLASS if self._one_class else passes.HINGE
        constant = float(self._study.intercept and not self._one_class)
        epsilon = self._tube.epsilon if self._tube else 0.0
        rule = passes.Rule(
            kind if self._alpha else passes.PERCEPTRON, self._alpha, epsilon, constant
        )
        order, table = _order(block, self._study.shuffle, seed), row.plain(rows.features)
        sums, outputs = state.sums().copy(), len(rows.targets)
        late = np.empty((outputs, 0)) if state.late is None else state.late.copy()
        tally, factors = np.zeros(outputs), np.empty((outputs, block.size))
        for k, targets in enumerate(rows.targets):
            sample_weights = (
                np.empty(0)
                if rows.sample_weights is None
                else rows.sample_weights[k % len(rows.sample_weights)]
            )
            current = (sums[k], late[k], factors[k])
            tally[k] = passes.run_pass(
                table, order, targets, sample_weights, rule, state.steps, current
            )
        steps, changed = state.steps + block.size, state.changed or bool(factors.any())
        after = LearnerState(steps, sums, late=late if late.size else None, changed=changed)
        if not weighed:
            return _Played(after, tally, None)
        if late.size:
            factors = np.vstack([factors, factors * np.arange(state.steps, steps)])
        row_weights = np.empty(factors.shape)
        visits = _order(ShuffleBlock.whole(block.size), self._study.shuffle, seed)
        for by_row, output in zip(row_weights, factors, strict=True):
            by_row[visits] = output
        return _Played(after, tally, row_weights)


def visiting_order(
    rows: int, outputs: int, width: int, shuffle: bool, seed: tuple[int, ...]
) -> Indices:
    """Return the order in which `OnlineLearner.turn` visits the rows of a dense table."""
    blocks = ShuffleBlocks.of(rows, width, outputs * (width + 1), shuffle)
    seeds = _block_seeds(blocks, shuffle, seed)
    return np.concatenate([_order(blocks.block(k), shuffle, each) for k, each in seeds])


def _block_seeds(
    blocks: ShuffleBlocks, shuffle: bool, seed: tuple[int, ...]
) -> Iterator[tuple[int, int]]:
    """Yield the blocks' numbers in the order of a pass, each with the seed of its own shuffle."""
    random = np.random.default_rng(seed)
    for block in random.permutation(blocks.count) if shuffle else range(blocks.count):
        yield int(block), int(random.integers(2**63))


def _order(block: ShuffleBlock, shuffle: bool, seed: int) -> Indices:
    from unpooled.models.relays.passes import shuffled

    return shuffled(block, np.uint64(seed)) if shuffle else block.rows()


def _randomised(
    received: LearnerState, rows: Rows, coefficients: Floats, intercepts: Floats
) -> Expansion:
    """Replace the received expansion and this turn's support vectors by fresh random terms.

    The new terms depend on the old ones only through their weighted sum. Splitting each support
    vector into shares would not do: the shares are easy to match up again.
    """
    total = (received.sums() + rows.weighted_sum(coefficients, False))[:, :-1]
    outputs, width = total.shape
    size = np.abs(total).max(axis=1, initial=0.0)[:, np.newaxis, np.newaxis]
    vectors = np.where(size > 0, size, 1.0) * (
        2 * system_uniform(outputs, FRESH_VECTORS, width) - 1
    )
    fresh = 0.5 + system_uniform(outputs, FRESH_VECTORS)
    shortfall = total - np.einsum("kt,ktj->kj", fresh, vectors)
    shares = fresh / np.sum(fresh**2, axis=1, keepdims=True)
    vectors += shares[:, :, np.newaxis] * shortfall[:, np.newaxis, :]
    return Expansion(vectors, fresh, intercepts.copy())
