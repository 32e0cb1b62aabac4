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
_SEARCHED_BY = 10  # of the strongest equations
_SPARE_BITS = (
    8  # that they must hold beyond the labels' own, so that no other choice fits by chance
)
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

    def searched(self) -> Floats | None:
        """Return the one choice of 0/1 labels that fits, if the equations are sharp enough.

        Every choice is tried, half of the rows from each end.
        """
        matrix, sides = (part[:_SEARCHED_BY] for part in self._in_labels)
        rows, sizes = len(self.expected), np.linalg.norm(matrix, axis=1) * self.spread
        if rows + _SPARE_BITS > np.log2(1 + sizes**2).sum() / 2:
            return None
        halves, sums = np.array_split(matrix.T, 2), [np.zeros((1, len(matrix)))] * 2
        for side, half in enumerate(halves):
            for column in half:
                sums[side] = np.vstack([sums[side], sums[side] + column])
        tree = KDTree(sums[0], balanced_tree=False)
        misses, firsts = tree.query(sides - sums[1], 2, distance_upper_bound=_FARTHEST)
        if len(fitting := np.argwhere(np.isfinite(misses))) != 1:
            return None
        choice = int(firsts[tuple(fitting[0])]) + (int(fitting[0, 0]) << len(halves[0]))
        return np.array([choice >> row & 1 for row in range(rows)], np.float64)

    def chances(self) -> Floats:
        """Return each label's chance of being 1, if all are 0 or 1.

        This is expectation propagation (Minka, 2001). That a label has only two values makes up
        for having far fewer equations than rows.
        """
        matrix, sides = self._in_labels
        gram, pull = matrix.T @ matrix, matrix.T @ sides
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

    @property
    def _in_labels(self) -> tuple[Floats, Floats]:
        """The matrix and the sides of equations in the labels themselves, the strongest first."""
        sizes, excess, directions = self._independent
        shrink = np.minimum(1.0, _SHARPEST / sizes.clip(min=1e-300))
        matrix = (shrink * sizes / self.spread)[:, np.newaxis] * directions
        return matrix, shrink * excess + matrix @ self.expected

    @cached_property
    def _independent(self) -> tuple[Floats, Floats, Floats]:
        """The equations along orthogonal directions: their strengths, sides and directions."""
        left, sizes, directions = np.linalg.svd(self.matrix * self.spread, full_matrices=False)
        return sizes, left.T @ self.excess, directions
