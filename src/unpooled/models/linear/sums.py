"""The loss and its gradient, added up over a party's rows.

The rows are cut into blocks whose size follows from the table's shape, and the blocks' sums are
added in order. So the result has the same bits on any number of cores, from disk, and on a cluster.
That matters: a quasi-Newton method would blow a difference in the last bit up, round by round.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.arrays.threads import shared
from unpooled.models.linear.objective import LossSums, Objective

BLOCK_CELLS = 2**17
_FEWEST_ROWS, _FEWEST_CELLS = 4096, 2**21  # below both, loading Numba costs more than it saves


class _Blocks(NamedTuple):
    losses: Floats  # block; exact, smooth and tangent; problem
    gradients: Floats  # block, output, column
    derivatives: Floats  # output, row


@dataclass(frozen=True)
class _Question:
    objective: Objective
    weights: Floats
    widths: Floats
    step: int  # the rows of a block
    batch: int  # the rows that the compiled pass scores at once
    compiled: bool
    gradient: bool
    derivatives: bool

    @classmethod
    def of(
        cls, objective: Objective, rows: Rows, weights: Floats, widths: Floats, *wanted: bool
    ) -> "_Question":
        # A block must be much larger than its own gradient.
        step = max(1, max(BLOCK_CELLS, 32 * weights.size) // rows.width)
        compiled = len(rows) >= _FEWEST_ROWS or rows.features.size >= _FEWEST_CELLS
        return cls(
            objective, weights, widths, step, 64 if rows.width < 32 else 16, compiled, *wanted
        )


def summarise(
    objective: Objective, rows: Rows, weights: Floats, widths: Floats, derivatives: bool = False
) -> tuple[LossSums, Floats | None]:
    """Sum the loss and its gradient over the rows; on request, give each row's derivative too."""
    question = _Question.of(objective, rows, weights, widths, True, derivatives)
    losses, gradient = np.zeros((3, objective.problems)), np.zeros(weights.shape)
    row_weights = None
    for piece, blocks in rows.executor.map(rows, partial(_answer, question), question.step):
        for block_losses, block_gradient in zip(blocks.losses, blocks.gradients, strict=True):
            losses += block_losses
            gradient += block_gradient
        if derivatives and piece == slice(0, len(rows)):
            row_weights = blocks.derivatives
        elif derivatives:
            if row_weights is None:
                row_weights = rows.storage.array(rows.targets.shape)
            row_weights[:, piece] = blocks.derivatives
    gradient[:, -1] *= objective.has_intercept
    return LossSums(losses[0], losses[1], losses[2], gradient), row_weights


def total_loss(objective: Objective, rows: Rows, weights: Floats) -> Floats:
    """Sum the exact loss over the rows, for each problem."""
    question = _Question.of(objective, rows, weights, np.ones(objective.problems), False, False)
    return rows.executor.total(rows, partial(_exact_loss, question), question.step)


def _exact_loss(question: _Question, rows: Rows) -> Floats:
    return np.asarray(_answer(question, rows).losses[:, 0].sum(axis=0))


def _answer(question: _Question, rows: Rows) -> _Blocks:
    objective, count = question.objective, -(-len(rows) // question.step)
    out = _Blocks(
        np.zeros((count, 3, objective.problems)),
        np.zeros((count * question.gradient, *question.weights.shape)),
        np.empty((objective.outputs, len(rows) * question.derivatives)),
    )
    if not (question.compiled and _fused(question, rows, out)):
        _unfused(question, rows, out)
    return out


def _fused(question: _Question, rows: Rows, out: _Blocks) -> bool:
    from unpooled.models.linear.compiled import fused, row

    job = fused.job_of(question.objective.loss, question.weights, question.widths)
    if job is None or rows.offsets is not None:
        return False
    table = row.plain(rows.features)
    labels = (
        rows.targets,
        np.empty((1, 0)) if rows.sample_weights is None else rows.sample_weights,
    )

    def work(first: int, last: int) -> None:
        batch = np.empty((len(rows.targets), question.batch))
        fused.add_blocks(table, labels, job, (first, last, question.step), tuple(out), batch)

    shared(work, len(out.losses), rows.features.size * len(rows.targets))
    return True


def _unfused(question: _Question, rows: Rows, out: _Blocks) -> None:
    for block, start in enumerate(range(0, len(rows), question.step)):
        places = slice(start, min(start + question.step, len(rows)))
        part = rows.view(places)
        *losses, derivatives = question.objective.terms(part, question.weights, question.widths)
        out.losses[block] = [loss.sum(axis=1) for loss in losses]
        if question.gradient:
            out.gradients[block] = part.weighted_sum(derivatives, True)
        if question.derivatives:
            out.derivatives[:, places] = derivatives
