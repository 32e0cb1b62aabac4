"""Linear equations in the others' labels, and what follows from them.

A regression's estimates and a tree's leaves are both weighted sums of labels. Someone who knows
the others' features knows the weights, and can take its own rows out of each sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, logit

from unpooled.arrays import Floats, Indices

_SWEEPS, _DAMPING = 30, 0.5
_MOST_SEARCHED, _SEARCHED_BY = 38, 8  # rows, and the strongest equations
_SHARPEST = 1e4  # beyond this an equation adds nothing about a 0/1 label but rounding errors
_FARTHEST = 8.0  # errors by which the true labels can miss the equations
_LEAST_CHANCE = 0.1  # a model is surer of the rows that it was trained on than it should be


@dataclass(frozen=True)
class Equations:
    """`matrix @ (labels - expected)` is `excess`, up to errors whose spread is 1."""

    matrix: Floats
    excess: Floats
    expected: Floats  # what the model predicts for each row
    spread: float  # of a label about that

    @classmethod
    def joined(cls, parts: Sequence["Equations"], places: Sequence[Indices]) -> "Equations":
        """Join the equations of several analyses. `places` numbers the people of each."""
        expected = np.zeros(max(own.max() for own in places) + 1)
        for part, own in zip(parts, places, strict=True):
            expected[own] = part.expected
        matrices = [np.zeros((len(part.matrix), len(expected))) for part in parts]
        excesses = []
        for matrix, part, own in zip(matrices, parts, places, strict=True):
            matrix[:, own] = part.matrix
            excesses.append(part.excess + part.matrix @ (part.expected - expected[own]))
        spread = max(part.spread for part in parts)
        return cls(np.vstack(matrices), np.concatenate(excesses), expected, spread)

    def labels(self) -> tuple[Floats, Floats]:
        """Return the best linear estimate of each label, and its standard error."""
        sizes, excess, directions = self._independent
        moved = (sizes / (1 + sizes**2) * excess) @ directions
        unknown = 1 - (sizes**2 / (1 + sizes**2)) @ directions**2
        return self.expected + self.spread * moved, self.spread * np.sqrt(unknown.clip(min=0))

    def total(self, rows: Indices) -> tuple[float, float]:
        """Return the same for the sum of these rows' labels."""
        sizes, _, directions = self._independent
        known = (sizes**2 / (1 + sizes**2)) @ directions[:, rows].sum(axis=1) ** 2
        error = self.spread * np.sqrt(max(len(rows) - known, 0.0))
        return float(self.labels()[0][rows].sum()), float(error)

    def chances(self) -> Floats:
        """Return each label's chance of being 1, if all are 0 or 1.

        That a label has only two values makes up for having far fewer equations than rows.
        """
        sizes, excess, directions = self._independent
        shrink = np.minimum(1.0, _SHARPEST / sizes.clip(min=1e-300))
        matrix = (shrink * sizes / self.spread)[:, np.newaxis] * directions
        sides, rows = shrink * excess + matrix @ self.expected, len(self.expected)
        bits = np.log2(1 + (shrink * sizes)[:_SEARCHED_BY] ** 2).sum() / 2
        if rows <= min(_MOST_SEARCHED, bits):
            found = _searched(matrix[:_SEARCHED_BY], sides[:_SEARCHED_BY])
            if found is not None:
                return found
        return self._propagated(matrix.T @ matrix, matrix.T @ sides)

    def _propagated(self, gram: Floats, pull: Floats) -> Floats:
        """Find the chances by expectation propagation (Minka, 2001)."""
        chances = prior = self.expected.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        precision = 1 / (prior * (1 - prior))
        shift = prior * precision
        for _ in range(_SWEEPS):
            covariance = np.linalg.inv(gram + np.diag(precision))
            variance = covariance.diagonal()
            # What the equations and all the other labels say of each.
            rest = (1 / variance - precision).clip(min=0)
            rest_shift = covariance @ (pull + shift) / variance - shift
            chances = expit(logit(prior) + rest_shift - rest / 2)
            wanted = (1 / (chances * (1 - chances)).clip(min=1e-6) - rest).clip(min=1.0)
            precision += _DAMPING * (wanted - precision)
            shift += _DAMPING * (chances * (wanted + rest) - rest_shift - shift)
        return np.asarray(chances)

    @staticmethod
    def work(equations: int, rows: int, chances: bool = False) -> float:
        """Estimate the multiplications that so many equations take."""
        return 4.0 * equations * rows * min(equations, rows) + chances * _SWEEPS * float(rows) ** 3

    @cached_property
    def _independent(self) -> tuple[Floats, Floats, Floats]:
        """The equations along orthogonal directions: their strengths, sides and directions."""
        left, sizes, directions = np.linalg.svd(self.matrix * self.spread, full_matrices=False)
        return sizes, left.T @ self.excess, directions


def _searched(matrix: Floats, sides: Floats) -> Floats | None:
    """Try every choice of 0/1 labels, half of the rows from each end. Return the best that fits."""
    halves, sums = np.array_split(matrix.T, 2), [np.zeros((1, len(matrix)))] * 2
    for side, half in enumerate(halves):
        for column in half:
            sums[side] = np.vstack([sums[side], sums[side] + column])
    tree = KDTree(sums[0], balanced_tree=False)
    misses, firsts = tree.query(sides - sums[1], distance_upper_bound=_FARTHEST)
    if not np.isfinite(misses[second := int(misses.argmin())]):
        return None
    choice = int(firsts[second]) + (second << len(halves[0]))
    return np.array([choice >> row & 1 for row in range(matrix.shape[1])], np.float64)
