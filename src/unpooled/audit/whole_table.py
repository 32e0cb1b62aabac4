"""The whole table, where few rows are possible.

Every gradient is linear in the number of times that each possible row occurs. Non-negative least
squares solves for those counts, several times. Those that always come out as the same whole
number are taken as found.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.agreement import absent_levels
from unpooled.audit.attempt import OUT_OF_WORK, Allowance, Attempt, Guess
from unpooled.audit.knowledge import Knowledge
from unpooled.audit.view import NO_GRADIENTS, Stream, View
from unpooled.privacy.guard.duplicates import MIN_GROUP_SIZE

_MOST_UNKNOWNS, _MOST_EQUATIONS = 5000, 1500
_NOISE = 1e-12  # what rounding leaves in a sum, for each row in it
_WHOLE, _SOLUTIONS = 0.01, 4
_STEPS_PER_EQUATION = 7


def from_whole_table(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    study, stream, totals = knowledge.study, view.training, view.totals
    if stream is None or totals is None:
        return Attempt.none(NO_GRADIENTS)
    if study.regresses and knowledge.labels_matter:
        return Attempt.none("a row's derivative depends on its label, a number")
    classes = max(len(knowledge.schema.label.classes), 1) if knowledge.labels_matter else 1
    absent = absent_levels(totals, knowledge)
    if (possible := knowledge.possible_rows(_MOST_UNKNOWNS // classes, absent)) is None:
        return Attempt.none("the columns allow too many different rows")
    unknowns = len(possible) * classes
    equations = min(stream.sums.size, _MOST_EQUATIONS)
    if not allowance.spend(4 * equations * unknowns * min(equations, unknowns)):
        return Attempt(not_tried={OUT_OF_WORK})
    system, sides = _equations(possible, classes, stream, knowledge)
    system, sides = np.vstack([system, np.ones(unknowns)]), np.append(sides, totals.rows)
    solutions = _solutions(system, sides, _NOISE * knowledge.task.total_rows, allowance)
    if solutions is None:
        return Attempt(not_tried={OUT_OF_WORK})
    counts = solutions.reshape(len(solutions), classes, -1)
    attempt, copies = Attempt(tried=1), np.rint(counts[0].sum(axis=0))
    settled = (np.abs(counts.sum(axis=1) - copies) < _WHOLE).all(axis=0)
    for row in np.flatnonzero(settled & (copies > 0) & (copies < MIN_GROUP_SIZE)):
        fewest = counts[:, :, row].min(axis=0)
        one_class = classes > 1 and copies[row] - fewest.max() < _WHOLE
        label = float(fewest.argmax()) if one_class else np.nan
        attempt.guesses.append(Guess(possible[row], label, stream.rounds[-1], round(copies[row])))
    return attempt


def _equations(
    possible: Floats, classes: int, stream: Stream, knowledge: Knowledge
) -> tuple[Floats, Floats]:
    """What one of each possible row of each class adds to the sums, and the sums themselves."""
    assert stream.widths is not None
    objective = knowledge.task.objective
    inputs = np.tile(knowledge.inputs(possible), (classes, 1))
    labels = np.repeat(np.arange(classes, dtype=np.float64), len(possible))
    one_class = not knowledge.study.supervised
    rows = knowledge.design.rows_of(np.ascontiguousarray(inputs[:, :-1]), labels + one_class)
    # Columns that follow from the others add no equation.
    used = slice(None) if objective.has_intercept else slice(-1)
    _, sizes, directions = np.linalg.svd(inputs[: len(possible), used], full_matrices=False)
    directions = directions[sizes > 1e-9 * sizes[0]][: _MOST_EQUATIONS // (2 * objective.outputs)].T
    count = max(2, _MOST_EQUATIONS // (objective.outputs * max(directions.shape[1], 1)))
    # The early rounds move the weights most.
    weights, widths = stream.weights[:count], stream.widths[:count]
    derivatives = np.array(
        [objective.terms(rows, *at).derivatives for at in zip(weights, widths, strict=True)]
    )
    sides = stream.sums[:count, :, used] @ directions
    if not knowledge.labels_matter:  # so differences between rounds are free of them
        derivatives, sides = derivatives[1:] - derivatives[0], sides[1:] - sides[0]
    system = derivatives[:, :, np.newaxis] * (inputs[:, used] @ directions).T
    return system.reshape(-1, len(inputs)), sides.ravel()


def _solutions(system: Floats, sides: Floats, noise: float, allowance: Allowance) -> Floats | None:
    """Several sets of counts that fit. Where the equations leave a choice, they tend to differ.

    The weights hardly move late in training, so the equations are whitened first.
    """
    from scipy.optimize import nnls

    left, sizes, right = np.linalg.svd(system, full_matrices=False)
    kept = sizes > noise
    whitening = 1 / np.hypot(sizes[kept], 100 * noise)
    system = (sizes[kept] * whitening)[:, np.newaxis] * right[kept]
    sides = (sides @ left[:, kept]) * whitening
    steps = _STEPS_PER_EQUATION * len(system) + 100
    if not allowance.spend(3 * _SOLUTIONS * steps * system.size):
        return None
    # Each unknown's unit decides how soon the solver turns to it. Each draw is also used inverted.
    units = np.exp(np.random.default_rng(0).normal(size=(_SOLUTIONS // 2, system.shape[1])))
    try:
        return np.array(
            [nnls(system * u, sides, maxiter=steps)[0] * u for u in [*units, *(1 / units)]]
        )
    except RuntimeError:
        return None
