"""Error-based pruning: a subtree gives way to a leaf that is expected to do about as well.

The expected errors of a leaf are the upper end of a confidence interval for its training errors.
"""

import math
from statistics import NormalDist

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.trees.openings import (
    PRUNING,
)
from unpooled.mpc.exit import Findings, decide
from unpooled.protocols.decisions.joint import Step, Sums
from unpooled.protocols.decisions.segments import Segments
from unpooled.stats.numbers import (
    Numbers,
    below_zero,
    inverse,
    smooth,
    times_inverse,
    within,
)

_SLACK, _TRAINING_SLACK = 0.1, 1e-3  # errors that a subtree must save, as in Quinlan's program
_CHUNK = 2**12  # of nodes


class Prune(Step, frozen=True, kw_only=True):
    """The step that decides which splits to keep, from the sum `nodes`, by class and node.

    The nodes are in order of depth, and then of their parents.
    """

    parents: list[int]
    depths: list[int]
    confidence: float
    checked: bool

    def decide(self, sums: Sums) -> Findings:
        """Decide whether each node keeps its split, and show nothing below one that does not."""
        parents, starts = np.array(self.parents), range(0, len(self.parents), _CHUNK)
        nodes = self._from_leaves(sums["nodes"]) if self.checked else sums["nodes"]
        parts = [self._errors(nodes[:, k : k + _CHUNK]) for k in starts]
        as_leaf, levels = np.concatenate(parts, 1), Segments(np.bincount(self.depths))
        slack = np.array([[_TRAINING_SLACK], [_SLACK]])
        below, verdicts = as_leaf[:, levels.starts[-1] :], []
        for depth in reversed(range(len(levels) - 1)):
            level = np.flatnonzero(levels.owners == depth)
            inner, counts = np.unique(parents[levels.owners == depth + 1], return_counts=True)
            saved = as_leaf[:, inner] - Segments(counts).sums(below)
            helps = below_zero(slack - saved)
            verdicts.append((inner, keeps := helps[0] * helps[1]))
            # The training errors are those of the whole subtree, whether or not it is kept.
            saved = np.stack([saved[0], keeps * saved[1]])
            place = np.searchsorted(inner, level).clip(max=len(inner) - 1)
            below = as_leaf[:, level] - saved[:, place] * np.isin(level, inner).astype(float)
        kept = np.zeros(len(parents), bool)
        for inner, keeps in reversed(verdicts):
            if (reached := (inner == 0) | kept[parents[inner]]).any():
                kept[inner[reached]] = decide(PRUNING, keeps[reached])
        return Findings.public(kept.tolist())

    def _from_leaves(self, nodes: Numbers) -> Numbers:
        """Make each node the sum of its leaves, so that a row which they lack is absent from it."""
        parents, depths = np.array(self.parents), np.array(self.depths)
        levels = [nodes[:, depths == depths[-1]]]
        for depth in reversed(range(depths[-1])):
            level = np.flatnonzero(depths == depth)
            inner, counts = np.unique(parents[depths == depth + 1], return_counts=True)
            places = np.arange(len(level))
            places[inner - level[0]] = len(level) + np.arange(len(inner))
            both = np.concatenate([nodes[:, level], Segments(counts).sums(levels[-1])], 1)
            levels.append(both[:, places])
        return np.concatenate(levels[::-1], 1)

    def _errors(self, classes: Numbers) -> Numbers:
        """Return each node's errors as a leaf: those on the training rows, and those to expect."""
        z, surprise = NormalDist().inv_cdf(1 - self.confidence), -math.log(self.confidence)
        rows, by_node = classes.sum(axis=0), Segments([len(classes)] * classes.shape[1])
        wrong = rows - by_node.best(classes.T.reshape(1, -1), 1e-7)[0]
        few = below_zero(wrong - 1)
        corrected = wrong + few * (1 - wrong) + 0.5  # for continuity, and of one error at least
        all_wrong = 1 - below_zero(corrected - rows)
        wide = rows + all_wrong * (corrected - rows)
        variance = corrected - corrected * times_inverse(corrected, inverse(wide)) + z**2 / 4
        upper = corrected + z**2 / 2 + z * np.sqrt(variance + 1e-9)
        upper = upper * times_inverse(wide, inverse(wide + z**2))
        capped = rows + below_zero(rows - 1) * (1 - rows)
        upper = upper + all_wrong * (capped - upper)
        portion = within(times_inverse(rows, inverse(rows + surprise)), 0, 1)
        base = surprise * _errors_after_none(portion)[0]
        return np.stack([wrong, upper + (few * (1 - wrong)) * (base - upper)])


@smooth(edges=(0, 0.25, 0.5, 0.75, 1))
def _errors_after_none(portion: Floats) -> list[Floats]:
    """Return the errors to expect of a leaf that made none, over the surprise -log(confidence).

    That is rows * (1 - confidence ** (1 / rows)) / surprise. `portion` is rows / (rows + surprise).
    """
    portion = portion.clip(1e-12, 1 - 1e-12)
    odds = (1 - portion) / portion
    return [-np.expm1(-odds) / odds]
