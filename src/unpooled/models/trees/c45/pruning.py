"""Error-based pruning: a subtree gives way to a leaf that is expected to do about as well.

The expected errors of a leaf are the upper end of a confidence interval for its training errors.
"""

import math
from statistics import NormalDist

import numpy as np

from unpooled.arrays import Floats
from unpooled.protocols.decisions.arithmetic import Arithmetic, Numbers
from unpooled.protocols.decisions.joint import Step, Sums
from unpooled.protocols.decisions.segments import Segments

_SLACK, _TRAINING_SLACK = 0.1, 1e-3  # errors that a subtree must save, as in Quinlan's program
_CHUNK = 2**12  # of nodes


class Prune(Step, frozen=True, kw_only=True):
    """The nodes are in order of depth, and then of their parents. `nodes` is by class and node."""

    parents: list[int]
    depths: list[int]
    confidence: float

    def decide(self, arithmetic: Arithmetic, sums: Sums) -> list[bool]:
        """Whether each node keeps its split. Nothing is opened of those below one that does not."""
        parents, starts = np.array(self.parents), range(0, len(self.parents), _CHUNK)
        parts = [self._errors(arithmetic, sums["nodes"][:, k : k + _CHUNK]) for k in starts]
        as_leaf, levels = arithmetic.join(parts, 1), Segments(np.bincount(self.depths))
        slack = np.array([[_TRAINING_SLACK], [_SLACK]])
        below, verdicts = as_leaf[:, levels.starts[-1] :], []
        for depth in reversed(range(len(levels) - 1)):
            level = np.flatnonzero(levels.owners == depth)
            inner, counts = np.unique(parents[levels.owners == depth + 1], return_counts=True)
            saved = as_leaf[:, inner] - Segments(counts).sums(arithmetic, below)
            helps = arithmetic.below(slack - saved)
            verdicts.append((inner, keeps := helps[0] * helps[1]))
            # The training errors are those of the whole subtree, whether or not it is kept.
            saved = arithmetic.stack([saved[0], keeps * saved[1]])
            place = np.searchsorted(inner, level).clip(max=len(inner) - 1)
            below = as_leaf[:, level] - saved[:, place] * np.isin(level, inner).astype(float)
        kept = np.zeros(len(parents), bool)
        for inner, keeps in reversed(verdicts):
            if (reached := (inner == 0) | kept[parents[inner]]).any():
                kept[inner[reached]] = arithmetic.decide("pruning", keeps[reached])
        return list(kept.tolist())

    def _errors(self, arithmetic: Arithmetic, classes: Numbers) -> Numbers:
        """Of each node as a leaf: those on the training rows, and those to expect."""
        below, inverse, share = arithmetic.below, arithmetic.inverse, arithmetic.share
        z, surprise = NormalDist().inv_cdf(1 - self.confidence), -math.log(self.confidence)
        rows, by_node = classes.sum(axis=0), Segments([len(classes)] * classes.shape[1])
        wrong = rows - by_node.best(arithmetic, classes.T.reshape(1, -1), 1e-7)[0]
        few = below(wrong - 1)
        corrected = wrong + few * (1 - wrong) + 0.5  # for continuity, and of one error at least
        all_wrong = 1 - below(corrected - rows)
        wide = rows + all_wrong * (corrected - rows)
        variance = corrected - corrected * share(corrected, inverse(wide)) + z**2 / 4
        upper = corrected + z**2 / 2 + z * arithmetic.sqrt(variance + 1e-9)
        upper = upper * share(wide, inverse(wide + z**2))
        capped = rows + below(rows - 1) * (1 - rows)
        upper = upper + all_wrong * (capped - upper)

        def of_none(portion: Floats) -> Floats:
            """rows * (1 - confidence ** (1 / rows)) / surprise, which is exact for no error."""
            odds = (1 - portion.clip(1e-12, 1 - 1e-12)) / portion.clip(1e-12, 1 - 1e-12)
            return np.asarray(-np.expm1(-odds) / odds)

        base = surprise * arithmetic.smooth(of_none, share(rows, inverse(rows + surprise)))
        return arithmetic.stack([wrong, upper + (few * (1 - wrong)) * (base - upper)])
