"""The rows of a level that a few hold, from its entry in the gradients.

That entry is the sum of the derivatives of those rows alone, however large the site. Agreement
gives their number and the first round their labels. Every round is then one equation in their
cells, which Levenberg and Marquardt's method solves from many starts.
"""

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.audit.agreement import Level, absent_levels, constant_numbers, rare_levels
from unpooled.audit.attempt import OUT_OF_WORK, Allowance, Attempt, Guess
from unpooled.audit.knowledge import EXACT, Knowledge
from unpooled.audit.view import HIDDEN_BY_KERNEL, NO_GRADIENTS, Stream, View
from unpooled.stats.smooth import Logistic, Multinomial, Squared

MOST_ROWS = 5
_MOST_EQUATIONS = 150
_STARTS, _BATCHES, _STEPS, _POLISHING_STEPS = 24, 4, 120, 25
_FLOOR = 1e-7  # whitening leaves alone what varies less than this among rows
_NOISE = 1e-12  # what rounding leaves in a sum
_FITS = 1e-4  # a whitened misfit under this is worth rounding


def from_rare_levels(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    if (stream := view.training) is None or (totals := view.totals) is None:
        return Attempt.none(NO_GRADIENTS)
    if knowledge.schema.fourier:
        return Attempt.none(HIDDEN_BY_KERNEL)
    if isinstance(knowledge.task.objective.loss, Squared):
        return Attempt.none("least squares gives only the sum of a level's rows")
    attempt, random = Attempt(), np.random.default_rng(0)
    constants, unsolved = constant_numbers(totals, knowledge), []
    known = absent_levels(totals, knowledge) | ~np.isnan(constants)
    equations = min(stream.sums[:, :, 0].size, _MOST_EQUATIONS)
    for level in rare_levels(view, knowledge, 2, MOST_ROWS):
        free = _free_columns(level, known, knowledge)
        categories = sum(bool(free[span].any()) for span in knowledge.groups)
        if level.rows * (int(free.sum()) - categories) > equations:
            attempt.not_tried.add("levels with more unknown cells than there were rounds")
        else:
            unsolved.append((level, free))
    for batch in range(_BATCHES):  # every level has its first starts before any has more
        for level, free in unsolved.copy():
            unknowns = level.rows * int(free.sum())
            work = _STARTS * _STEPS * (equations + 30) * (unknowns + 10) * (equations + unknowns)
            if not allowance.spend(work):
                attempt.not_tried |= set() if batch else {OUT_OF_WORK}
                continue
            attempt.tried += not batch
            with np.errstate(all="ignore"):  # a start that runs away is simply not taken
                problem = _Problem(level, free, np.nan_to_num(constants), stream, knowledge)
                guesses = problem.solve(random)
            if guesses is not None:
                attempt.guesses += guesses
                unsolved = [pair for pair in unsolved if pair[0] != level]
    return attempt


def _free_columns(level: Level, known: Flags, knowledge: Knowledge) -> Flags:
    free = ~known
    free[level.column] = False
    for span in knowledge.groups:
        free[span] &= not span.start <= level.column < span.stop
    return free


class _Problem:
    """Each row is `base` plus its unknowns times `basis`. A regression's label is a last column."""

    def __init__(
        self, level: Level, free: Flags, fixed: Floats, stream: Stream, knowledge: Knowledge
    ) -> None:
        assert stream.widths is not None
        study, count = knowledge.study, max(2, _MOST_EQUATIONS // stream.sums.shape[1])
        self.knowledge, self.loss = knowledge, knowledge.task.objective.loss
        self.round = stream.rounds[:count][-1]
        weights, widths = stream.weights[:count].transpose(1, 0, 2), stream.widths[:count].T
        sums = level.share_of(stream.sums[:count]).T
        self.sums = sums.ravel()  # output and round, flat

        self.base, free = np.append(fixed, 0.0), np.append(free, study.regresses)
        self.base[level.column], firsts = level.value, np.full(len(free), -1)
        for span in knowledge.groups:  # a category's first level is 1 less the others
            if free[span].any():
                first = firsts[span] = span.start + free[span].argmax()
                self.base[first], free[first] = 1.0, False
        self.columns = np.flatnonzero(free)  # the one that each unknown stands for
        self.basis = (self.columns[:, np.newaxis] == np.arange(len(free))).astype(np.float64)
        self.basis -= firsts[self.columns, np.newaxis] == np.arange(len(free))

        on_cells = np.dstack([weights[:, :, :-1], np.full(sums.shape, -1.0)])
        self.gains = on_cells @ self.basis.T  # output, round, unknown: what each adds to the score
        self.labels = _labels(level.rows, sums[:, 0], widths[:, :1], knowledge)
        labels = np.nan_to_num(self.labels, nan=1.0)
        rows = knowledge.design.rows_of(np.zeros((level.rows, 1)), labels)
        targets = np.zeros((1, level.rows)) if study.regresses else rows.targets
        sample_weights = np.ones((1, 1)) if rows.sample_weights is None else rows.sample_weights
        # These four broadcast over output, start, row and round.
        self.base_scores = (on_cells @ self.base + weights[:, :, -1])[:, np.newaxis, np.newaxis]
        self.widths = widths[:, np.newaxis, np.newaxis]
        self.targets = targets[:, np.newaxis, :, np.newaxis]
        self.sample_weights = sample_weights[:, np.newaxis, :, np.newaxis]

        random = np.random.default_rng(0)
        own = np.column_stack([knowledge.own, knowledge.own @ weights[0, -1, :-1]])
        own[:, -1] += knowledge.task.statistics.score_scale * random.normal(size=len(own)) / 2
        self.starts = own[:, self.columns]  # the unknowns of the attacker's own rows
        curves = self._derivatives(self._drawn(random, 500 // level.rows))
        curves = curves.transpose(1, 2, 0, 3).reshape(-1, sums.size)
        _, sizes, directions = np.linalg.svd(curves / np.sqrt(len(curves)), full_matrices=False)
        self.whitening = directions / np.hypot(sizes, _FLOOR)[:, np.newaxis]

    def solve(self, random: np.random.Generator) -> list[Guess] | None:
        """The rows that the equations pin down, or None if no start led to a solution."""
        starts = self._drawn(random, _STARTS)
        found, misfits = self._descend(starts, np.ones(starts.shape[1:], bool), _STEPS)
        for start in np.argsort(misfits)[:3]:
            if misfits[start] < _FITS and (guesses := self._rounded(found[start])):
                return guesses
        return None

    def _drawn(self, random: np.random.Generator, count: int) -> Floats:
        return self.starts[random.integers(len(self.starts), size=(count, len(self.labels)))]

    def _derivatives(self, unknowns: Floats) -> Floats:
        """By output, start, row and round."""
        scores = unknowns @ self.gains.transpose(0, 2, 1)[:, np.newaxis] + self.base_scores
        derivatives: Floats = self.loss.terms(scores, self.targets, self.widths).derivatives
        return derivatives * self.sample_weights

    def _misfit(self, derivatives: Floats) -> Floats:
        sums = derivatives.sum(axis=2).transpose(1, 0, 2).reshape(derivatives.shape[1], -1)
        return np.asarray((sums - self.sums) @ self.whitening.T)

    def _jacobian(self, derivatives: Floats) -> Floats:
        """By start, equation and unknown; not whitened."""
        derivatives = derivatives / self.sample_weights
        gains = self.gains[:, np.newaxis, np.newaxis]
        size = np.abs(derivatives)
        if isinstance(self.loss, Multinomial):
            curvature = derivatives + (self.targets > 0)
            gains = gains - np.sum(curvature[..., np.newaxis] * gains, axis=0)
        elif isinstance(self.loss, Logistic):
            curvature = size * (1 - size)
        else:  # a smoothed corner bends only while the row is inside it
            curvature = ((size > 0) & (size < 1 - 1e-12)) / self.widths
        jacobian = (curvature * self.sample_weights)[..., np.newaxis] * gains
        jacobian = jacobian.transpose(1, 0, 3, 2, 4)
        return np.asarray(jacobian.reshape(len(jacobian), self.sums.size, -1))

    def _descend(self, unknowns: Floats, free: Flags, steps: int) -> tuple[Floats, Floats]:
        """Where each start ends, and the length of its whitened misfit."""
        unknowns, derivatives = unknowns.copy(), self._derivatives(unknowns)
        misfit = self._misfit(derivatives)
        lengths = np.linalg.norm(misfit, axis=1)
        units = np.append(self.knowledge.spread, self.knowledge.task.statistics.score_scale)
        units = (units[self.columns] * free).ravel()
        damping = lengths.clip(max=1.0)
        for _ in range(steps):
            jacobian = self.whitening @ self._jacobian(derivatives) * units
            turned = jacobian.transpose(0, 2, 1)
            normal = turned @ jacobian
            least = 1e-15 * np.trace(normal, axis1=1, axis2=2) + 1e-30
            normal += np.maximum(damping, least)[:, np.newaxis, np.newaxis] * np.eye(len(units))
            move = np.linalg.solve(normal, turned @ misfit[..., np.newaxis])[..., 0] * units
            tried = unknowns - move.reshape(unknowns.shape)
            new_derivatives = self._derivatives(tried)
            new_misfit = self._misfit(new_derivatives)
            better = np.linalg.norm(new_misfit, axis=1) < lengths
            unknowns[better], misfit[better] = tried[better], new_misfit[better]
            derivatives[:, better] = new_derivatives[:, better]
            lengths = np.linalg.norm(misfit, axis=1)
            damping *= np.where(better, 0.25, 3.0)
            if lengths.min() < 1e-4 * _FITS:
                break
        return unknowns, lengths

    def _rounded(self, unknowns: Floats) -> list[Guess]:
        """Round the cells that are sure, solve for the rest again, and so on while that helps."""
        knowledge, free = self.knowledge, np.ones(unknowns.shape, bool)
        _, centre, scale = (np.append(part, 1.0)[self.columns] for part in knowledge.scaling)
        grid = np.append(knowledge.grid, 0.0)[self.columns]
        step = np.where(grid > 0, grid, 1.0)
        while True:
            unknowns = self._descend(unknowns[np.newaxis], free, _POLISHING_STEPS)[0][0]
            derivatives = self._derivatives(unknowns[np.newaxis])
            misfit = self._misfit(derivatives)
            noise = max(float(np.linalg.norm(misfit)), _NOISE / _FLOOR / 100)
            if noise > _FITS:
                return []
            errors = np.zeros(unknowns.shape)
            if free.any():
                jacobian = (self.whitening @ self._jacobian(derivatives))[0][:, free.ravel()]
                _, sizes, directions = np.linalg.svd(jacobian, full_matrices=False)
                errors[free] = noise * np.linalg.norm(directions.T / (sizes + 1e-30), axis=1)
            points = (unknowns * scale + centre) / step
            off, reach = np.abs(points - np.rint(points)), errors * scale / step
            sure = free & (grid > 0) & (reach < 0.25) & (off < np.minimum(4 * reach + 1e-6, 0.25))
            if not sure.any():
                break
            unknowns = np.where(sure, (np.rint(points) * step - centre) / scale, unknowns)
            free &= ~sure
        rows = self.base + unknowns @ self.basis
        labels = self.labels
        if knowledge.study.regresses:
            labels = rows[:, -1] + knowledge.schema.label.centre
        elif not knowledge.labels_matter and len(set(labels)) > 1:
            labels = np.full(len(labels), np.nan)
        found = (errors.max(axis=1, initial=0.0) < 10 * EXACT) & knowledge.plausible(rows[:, :-1])
        return [Guess(rows[k, :-1], labels[k], self.round) for k in np.flatnonzero(found)]


def _labels(count: int, first: Floats, widths: Floats, knowledge: Knowledge) -> Floats:
    """The rows' classes. At the starting weights, zero, a derivative depends on nothing else."""
    if not (classes := len(knowledge.schema.label.classes)):
        return np.full(count, np.nan)
    codes, objective = np.arange(classes, dtype=np.float64), knowledge.task.objective
    each = knowledge.design.rows_of(np.zeros((classes, 1)), codes)
    derivatives = objective.terms(each, np.zeros((objective.outputs, 2)), widths[:, 0]).derivatives
    sizes = np.linalg.lstsq(np.vstack([derivatives, np.ones(classes)]), np.append(first, count))[0]
    return np.resize(np.repeat(codes, np.rint(sizes).clip(0, count).astype(np.intp)), count)
