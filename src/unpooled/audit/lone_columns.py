"""Rows from a column that only one of them uses.

That column of a summed gradient is the one row's derivative. The derivative gives the row's label
and its score, and a score under known weights is one linear equation in the row, every round.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.agreement import rare_levels
from unpooled.audit.attempt import OUT_OF_WORK, Allowance, Attempt, Guess
from unpooled.audit.knowledge import Knowledge
from unpooled.audit.view import HIDDEN_BY_KERNEL, NO_GRADIENTS, HessianShare, Stream, View
from unpooled.stats.hinges import Hinge
from unpooled.stats.smooth import Logistic, Multinomial, Squared

_OVERHEAD = 20  # of the decomposition and the bounded solve, over one product of their matrices

# Coefficients on the row's columns, then on its label; and the right-hand sides.
Equations = tuple[Floats, Floats]


def from_lone_columns(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    attempt, stream = Attempt(), view.training
    if knowledge.schema.fourier:
        return Attempt.none(HIDDEN_BY_KERNEL)
    if view.curvature is not None:
        attempt.guesses += _from_hessian(view.curvature, knowledge)
    if stream is None:
        return attempt if view.curvature else Attempt.none(NO_GRADIENTS)
    equations, unknowns = stream.sums[:, :, 0].size + len(knowledge.groups), knowledge.schema.width
    for level in rare_levels(view, knowledge, 1, 1):
        if not allowance.spend(_OVERHEAD * equations * unknowns * min(equations, unknowns)):
            attempt.not_tried.add(OUT_OF_WORK)
            break
        attempt.tried += 1
        with np.errstate(all="ignore"):
            found = _equations(level.share_of(stream.sums), stream, knowledge)
        if found is None:
            continue
        system, label, needed = found
        if (solved := _solve(system, level.column, knowledge)) is not None:
            if knowledge.study.regresses:
                label = solved[-1] + knowledge.schema.label.centre
            attempt.guesses.append(Guess(solved[:-1], label, stream.rounds[needed]))
    return attempt


def _from_hessian(curvature: HessianShare, knowledge: Knowledge) -> list[Guess]:
    """The Hessian's row for a column that one row uses is that row, times a weight."""
    hessian, (_, centre, scale) = curvature.hessian, knowledge.scaling
    weighted = hessian[:-1] * scale[:, np.newaxis] + np.outer(centre, hessian[-1])
    weighted = weighted[np.abs(weighted[:, -1]) > 1e-12 * np.abs(hessian).max()]
    rows = weighted[:, :-1] / weighted[:, -1:]
    return [Guess(row, np.nan, curvature.round) for row in rows[knowledge.plausible(rows)]]


def _equations(
    series: Floats, stream: Stream, knowledge: Knowledge
) -> tuple[Equations, float, int] | None:
    """Read `series` (round, output) as one row's derivatives, if it can be that."""
    loss, weights, study = knowledge.task.objective.loss, stream.weights, knowledge.study
    assert stream.widths is not None
    label, usable = np.nan, np.ones(series.shape, bool)
    if study.classifies:
        signs = -np.sign(series[0])  # at zero weights, a derivative points away from the label
        label = float(signs[0] > 0 if len(signs) == 1 else signs.argmax())
        start = loss.terms(np.zeros((len(signs), 1)), signs[:, None], stream.widths[0][:, None])
        series = series * (start.derivatives[:, 0] / series[0])
    if not isinstance(loss, Squared) and not np.abs(series).max() <= 1 + 1e-9:
        return None
    size = np.abs(series)
    if isinstance(loss, Squared):
        scores = series
    elif isinstance(loss, Logistic):
        scores = np.sign(series) * np.log(size / (1 - size))
    elif isinstance(loss, Multinomial):
        chances = series + (signs > 0)
        own = int(label)
        scores = np.log(chances / chances[:, own : own + 1])
        weights, usable = weights - weights[:, own : own + 1], chances > 1e-7
    else:  # a smoothed corner tells the score only while the row is inside it
        excess = (size - 0.5) * stream.widths
        edge = -loss.margin if isinstance(loss, Hinge) else getattr(loss, "epsilon", 0.0)
        scores, usable = np.sign(series) * (excess + edge), (size > 1e-9) & (size < 1 - 1e-9)
    usable = usable & np.isfinite(scores)
    if not usable.any():
        return None
    on_label = np.full((int(usable.sum()), 1), -float(study.regresses))
    system = np.hstack([weights[usable][:, :-1], on_label])
    needed = np.flatnonzero(usable.any(axis=1))
    last = int(needed[min(len(needed), system.shape[1] // series.shape[1] + 1) - 1])
    return (system, scores[usable] - weights[usable][:, -1]), label, last


def _solve(equations: Equations, column: int, knowledge: Knowledge) -> Floats | None:
    """The row and its label. Knowing that levels are 0 or 1 makes up for too few equations."""
    from scipy.optimize import nnls

    system, sides = equations
    bounded = np.append(knowledge.one_hot | (knowledge.own >= 0).all(), False)
    rules = np.zeros((len(knowledge.groups) + 1, system.shape[1]))
    for rule, span in zip(rules, knowledge.groups, strict=False):
        rule[span] = 1.0
    rules[-1, column] = knowledge.one_hot[column]
    whole = np.vstack([system, rules])
    sides = np.concatenate([sides, rules.any(axis=1)])
    left, sizes, right = np.linalg.svd(whole, full_matrices=False)
    kept = sizes > 1e-8 * sizes[0]
    basis, wanted = right[kept], (left.T @ sides)[kept] / sizes[kept]
    try:
        parts, _ = nnls(np.hstack([basis, -basis[:, ~bounded]]), wanted, maxiter=50 * len(bounded))
    except RuntimeError:
        return None
    solved = parts[: len(bounded)]
    solved[~bounded] -= parts[len(bounded) :]
    levels = np.append(knowledge.one_hot, False)
    solved[levels] = np.rint(solved[levels])
    rest = sides - whole[:, levels] @ solved[levels]
    solved[~levels] += np.linalg.lstsq(
        whole[:, ~levels], rest - whole[:, ~levels] @ solved[~levels]
    )[0]
    if np.abs(whole @ solved - sides).max() > 1e-5:
        return None
    # Spare equations that all hold are proof enough, but least squares lets any mix of rows pass.
    spare = len(system) > system.shape[1] + 2 and not knowledge.study.regresses
    proven = spare and kept.sum() >= system.shape[1] - 1
    return np.asarray(solved) if proven or knowledge.plausible(solved[np.newaxis, :-1])[0] else None
