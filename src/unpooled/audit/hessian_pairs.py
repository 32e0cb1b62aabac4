"""Both rows of a level that two hold, from the Hessian of a logistic model.

The level's row of the Hessian is h1 * x1 + h2 * x2, where h = p * (1 - p) and p is a row's fitted
chance. Its entry in the gradient gives p1 + p2, so both chances follow. Each column is then one
equation in two numbers, but those have few decimals, and as a rule only one pair fits. Each chance
gives its row's score too, which settles the column with the most possible values.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.agreement import rare_levels
from unpooled.audit.attempt import OUT_OF_WORK, Allowance, Attempt, Guess
from unpooled.audit.knowledge import Knowledge
from unpooled.audit.view import View
from unpooled.stats.smooth import Logistic

_FEW_VALUES, _MOST_VALUES = 1000, 2_000_000
_WORK_PER_VALUE = 100


def from_hessian_pairs(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    if (curvature := view.curvature) is None or view.weights is None:
        return Attempt.none("no Hessian was released")
    if not isinstance(knowledge.task.objective.loss, Logistic):
        return Attempt.none("it knows only the curvature of logistic regression")
    attempt, ranges = Attempt(), _ranges(knowledge)
    sizes = ranges[1] - ranges[0]
    if np.count_nonzero(sizes > _MOST_VALUES) > 1:
        return Attempt.none("two columns or more have too many possible values")
    by_score = int(sizes.argmax()) if sizes.max() > _FEW_VALUES else None
    work = 3 * _WORK_PER_VALUE * np.minimum(np.sort(sizes)[:-1] + _FEW_VALUES, _MOST_VALUES).sum()
    for level in rare_levels(view, knowledge, 2, 2):
        if not allowance.spend(work):
            attempt.not_tried.add(OUT_OF_WORK)
            break
        attempt.tried += 1
        entries = level.share_of(curvature.hessian)
        for positives in range(3):
            chances = _chances(float(level.share_of(curvature.gradient)) + positives, entries[-1])
            if chances is None:
                continue
            rows = _separated(entries, chances, view.weights[0], ranges, by_score, knowledge)
            if rows is not None:
                label = np.nan if positives == 1 else positives / 2
                attempt.guesses += [Guess(row, label, curvature.round) for row in rows]
    return attempt


def _ranges(knowledge: Knowledge) -> Floats:
    """The first and last point to try on each column's grid. A column without one has no end."""
    values, grid = knowledge.original(knowledge.own), knowledge.grid
    least, most = values.min(axis=0), values.max(axis=0)
    margin = np.maximum(most - least, 4 * knowledge.scaling.scale)
    low = np.where(least > -1e-9, np.maximum(least - margin, 0.0), least - margin)
    ends = np.rint(np.array([low, most + margin]) / np.where(grid > 0, grid, 1.0))
    ends[:, grid == 0] = [[0], [np.inf]]
    ends[:, knowledge.one_hot] = [[0], [1]]
    return np.asarray(ends)


def _chances(total: float, curvature: float) -> Floats | None:
    """The two chances with this sum, and this sum of p * (1 - p)."""
    if (square := 2 * (total - curvature) - total**2) <= 0:
        return None
    chances = (total + np.sqrt(square) * np.array([-1.0, 1.0])) / 2
    return chances if chances[0] > 0 and chances[1] < 1 else None


def _separated(
    entries: Floats,
    chances: Floats,
    weights: Floats,
    ranges: Floats,
    by_score: int | None,
    knowledge: Knowledge,
) -> Floats | None:
    mean, centre, scale = knowledge.scaling
    chances = chances[np.argsort(chances * (1 - chances))]  # so that we divide by the larger
    first, second = chances * (1 - chances)
    sums, values = entries[:-1] * scale + entries[-1] * centre, np.tile(centre, (2, 1))
    for column in np.delete(np.arange(len(sums)), [] if by_score is None else by_score):
        (low, high), step = ranges[:, column], knowledge.grid[column]
        fills = [] if knowledge.one_hot[column] else [mean[column] / step]
        ours = np.append(np.arange(low, high + 1), fills)
        theirs = (sums[column] / step - first * ours) / second
        nearest = np.rint(theirs).clip(low, high)
        for fill in fills:
            nearest[np.abs(theirs - fill) < np.abs(theirs - nearest)] = fill
        best = np.abs(theirs - nearest).argmin()
        values[:, column] = ours[best] * step, nearest[best] * step
    rows = knowledge.standardised(values)
    rest = np.log(chances / (1 - chances)) - rows @ weights[:-1] - weights[-1]
    if by_score is not None and weights[by_score]:
        rows[:, by_score] = rest / weights[by_score]
    elif np.abs(rest).max() > 1e-6:
        return None
    holds = np.abs(np.array([first, second]) @ rows - entries[:-1]).max() < 1e-7 * entries[-1]
    return rows if holds and knowledge.plausible(rows).all() else None
