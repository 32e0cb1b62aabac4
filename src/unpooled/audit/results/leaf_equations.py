"""The leaves of trees as equations in the others' labels.

A boosted leaf is minus its rows' summed gradient over their summed curvature. Given the features,
the trees before it fix every part of that but the labels. A single tree's leaf is their mean.
"""

from typing import cast

import msgspec
import numpy as np
from scipy.special import expit, softmax

from unpooled.arrays import Floats
from unpooled.arrays.storage import MEMORY
from unpooled.audit.results.equations import Equations
from unpooled.audit.results.run import Seen
from unpooled.models.expression import Tree
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.predictor import TreePredictor, add_leaves

_DIGITS = 2.0**-9  # the error of a leaf that has 8 binary digits, as a share of it
_ROUNDED = 4 / 12**0.5  # that of a checked gradient sum, in roots of the curvature
_LEAST_ERROR = 1e-3
_LONGEST_STEP = 2.0  # a classifier's leaf is cut off there, and then says less


def leaf_equations(seen: Seen) -> list[Equations]:
    """Set up the equations for each output: of a number, or of whether a row is of one class."""
    model, own = seen.model, len(seen.own)
    predictor, study = cast(TreePredictor, model.predictor), cast(TreeStudy, model.study)
    values = np.vstack([seen.own.values, seen.granted.values])
    weights = np.append(seen.own.extra("weights", 1.0), seen.granted.extra("weights", 1.0))
    weights = weights / weights.mean()
    predicted = _means(seen, predictor.scores_of(values))
    outputs, labels = predicted.shape[1], seen.own.cells(seen.label)[:, np.newaxis]
    if study.classifies:
        labels = 1.0 * (labels == (np.arange(outputs) if outputs > 1 else 1))
    spread = 0.5 if study.classifies else seen.scale(seen.label).spread or 1.0
    matrices: list[list[Floats]] = [[] for _ in range(outputs)]
    excesses: list[list[Floats]] = [[] for _ in range(outputs)]

    def add(output: int, members: Floats, sums: Floats, errors: Floats) -> None:
        rest = sums - members[:, :own] @ labels[:, output]
        matrix = members[:, own:] / (errors := errors + _LEAST_ERROR * spread)[:, np.newaxis]
        matrices[output].append(matrix)
        excesses[output].append(rest / errors - matrix @ predicted[own:, output])

    scores = np.tile(predictor.start, (len(values), 1))
    for number, tree in enumerate(predictor.trees):
        leaves, members = _leaves(tree, values)
        if not predictor.start:
            sizes = (members := members * weights).sum(axis=1)
            # A branch with few rows has its parent's value.
            held = sizes >= study.min_count
            for output, shares in enumerate(leaves[held].T[-outputs:]):
                add(output, members[held], shares * sizes[held], _DIGITS * sizes[held])
            continue
        if not (output := number % outputs):
            before = _means(seen, scores)
        means, steps = before[:, output], leaves[:, 0]
        curvatures = members @ (weights * (means * (1 - means) if study.classifies else 1))
        gradients = steps / study.learning_rate * curvatures
        errors = _DIGITS * np.abs(gradients)
        if model.training.checked:
            errors += _ROUNDED * np.sqrt(curvatures) * (1.0 if study.classifies else spread / 2)
        if study.classifies:
            errors[np.abs(steps) >= _LONGEST_STEP] = np.inf
        add(output, members * weights, members @ (weights * means) + gradients, errors)
        scores[:, output] += steps @ members
    return [
        Equations(np.vstack(matrix), np.concatenate(excess), expected, spread)
        for matrix, excess, expected in zip(matrices, excesses, predicted[own:].T, strict=True)
    ]


def _means(seen: Seen, scores: Floats) -> Floats:
    if not seen.model.study.classifies:
        return scores.copy()
    return np.asarray(softmax(scores, axis=1) if scores.shape[1] > 1 else expit(scores))


def _leaves(tree: Tree, values: Floats) -> tuple[Floats, Floats]:
    """Return the value of each leaf, and the share of each row that reaches it."""
    places = [place for place, node in enumerate(tree) if node.column is None]
    marking = list(tree)
    for place, unit in zip(places, np.eye(len(places)).tolist(), strict=True):
        marking[place] = msgspec.structs.replace(tree[place], value=tuple(unit))
    members = np.zeros((len(values), len(places)))
    add_leaves([tuple(marking)], values, members, MEMORY)
    return np.array([tree[place].value for place in places]), members.T
