"""What the final model gives away by itself, at every privacy level.

At the optimum the gradient is zero. So the outsiders' summed gradient is minus that of the penalty
and of the attacker's own rows, though no message held it. Its entry for a level that one outsider
holds is that person's derivative, which gives the label. If there is one outsider, it is the row.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.attempt import Allowance, Attempt, Guess, Reading
from unpooled.audit.knowledge import Knowledge
from unpooled.audit.view import HIDDEN_BY_KERNEL, View
from unpooled.stats.links import IDENTITY

_NO_MODEL = "there is no final model"
_MARGIN = 0.02  # a row this near a hinge may be on it, where its derivative is unknown
_FAINTEST = 2e-3  # a smaller derivative is lost in what training left undone
_NEAR_GRID = 0.2  # of a column's last decimal place
_NEAR_LABEL = 0.01  # of the spread of a label that is a number
_REFINEMENTS = 8


def from_lone_labels(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    """For each level, the label that a lone outsider in it would have."""
    study, objective, weights = knowledge.study, knowledge.task.objective, view.weights
    if reason := _unreadable(view, knowledge):
        return Attempt.none(reason)
    if not study.supervised or (study.regresses and objective.loss.kinked):
        return Attempt.none("a row's derivative does not hold a label")
    if study.regresses and objective.loss.link is not IDENTITY:
        return Attempt.none("it reads only classes, and the labels of least squares")
    assert weights is not None
    slack = _MARGIN if objective.loss.kinked else 0.0
    low, high = (_in_original_units(view.at_optimum(shift), knowledge) for shift in (slack, -slack))
    values = knowledge.original(knowledge.own).round(9)
    labels = np.concatenate([knowledge.task.truth_of(rows) for rows in view.own])
    attempt, near = Attempt(), _NEAR_LABEL * float(labels.std())
    usual = (
        float(np.bincount(labels.astype(np.intp), None, 1).argmax()) if study.classifies else np.nan
    )
    for k in np.flatnonzero(knowledge.one_hot | np.isin(values, (0, 1)).all(axis=0)).tolist():
        if study.checks_disclosure and k in knowledge.design.rare:  # its weight is a stand-in
            attempt.readings.append(Reading(k, np.nan, usual))
        elif study.regresses:
            known = not objective.lasso or weights[0, k] != 0
            offset = weights[0, -1] + knowledge.schema.label.centre
            label = offset - low[0, k] if known else np.nan
            attempt.readings.append(Reading(k, label, offset, weights[0, :-1], near))
        elif objective.ridge or knowledge.cells(k).any():
            attempt.readings.append(Reading(k, _class_of(low[:, k], high[:, k], knowledge), usual))
        else:  # with no penalty, the weight itself runs off towards the label
            pull = -np.tanh(weights[:, k])
            attempt.readings.append(Reading(k, _class_of(pull, pull, knowledge), usual))
    return attempt if attempt.readings else Attempt.none("no column has levels")


def from_lone_row(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    if reason := _unreadable(view, knowledge):
        return Attempt.none(reason)
    if view.outsider_rows != 1:
        return Attempt.none("the outsiders hold more than one row")
    attempt, units = Attempt(tried=1), np.ones(knowledge.schema.width + 1)
    rounded = knowledge.study.privacy.uses_engine and knowledge.study.standardize
    numbers = np.flatnonzero(~knowledge.one_hot & rounded).tolist()
    cells = {k: knowledge.cells(k) for k in numbers}
    for _ in range(_REFINEMENTS):  # the penalty went by the exact spreads, which the row completes
        sums = view.at_optimum(units=units)
        own = sums[np.abs(sums[:, -1]).argmax()]
        if not own[-1] or not knowledge.task.objective.has_intercept:
            return attempt
        values, grid = knowledge.original(own[:-1] / own[-1]), knowledge.grid
        for k in numbers:
            units[k] = np.append(cells[k], values[k]).std() / knowledge.scaling.scale[k]
        units = units.clip(0.5, 2.0)
    nearest = np.where(grid > 0, np.rint(values / np.where(grid > 0, grid, 1.0)) * grid, values)
    row = knowledge.standardised(nearest)
    if (np.abs(values - nearest) <= _NEAR_GRID * grid).all() and knowledge.plausible(row[None])[0]:
        label = np.nan
        if knowledge.study.classifies:
            label = _class_of(sums[:, -1], sums[:, -1], knowledge)
        elif knowledge.study.regresses and not knowledge.task.objective.loss.kinked:
            label = _fitted(view.weights, row, knowledge) - own[-1]
        attempt.guesses.append(Guess(row, label, view.last_round))
    return attempt


def _fitted(weights: Floats | None, row: Floats, knowledge: Knowledge) -> float:
    assert weights is not None
    return float(weights[0, :-1] @ row + weights[0, -1] + knowledge.schema.label.centre)


def _unreadable(view: View, knowledge: Knowledge) -> str:
    if view.weights is None:
        return _NO_MODEL
    if not knowledge.task.objective.has_optimum:
        return "the model is no optimum"
    return HIDDEN_BY_KERNEL if knowledge.schema.fourier else ""


def _in_original_units(sums: Floats, knowledge: Knowledge) -> Floats:
    _, centre, scale = knowledge.scaling
    return np.asarray(sums[:, :-1] * scale + sums[:, -1:] * centre)


def _class_of(low: Floats, high: Floats, knowledge: Knowledge) -> float:
    """From bounds on one row's derivatives, which point away from its class. NaN if unclear."""
    if max(low.max(), -high.min()) > 1.1 * knowledge.task.heaviest_class:
        return np.nan
    if len(low) > 1:
        return float(high.argmin()) if high.min() < -_FAINTEST else np.nan
    return 1.0 if high[0] < -_FAINTEST else 0.0 if low[0] > _FAINTEST else np.nan
