"""Rows from single updates, from differences between rounds, and by subtracting rows found.

A sum that holds one row is that row times a weight, which the intercept's entry gives away. In a
relay every update is a whole-numbered mix of rows, so a row once found can be taken out of other
mixes, which frees more.
"""

from dataclasses import dataclass

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.audit.attempt import Allowance, Attempt, Guess
from unpooled.audit.knowledge import EXACT, Knowledge
from unpooled.audit.view import Stream, View
from unpooled.schema.types import Fourier

_POOL_CELLS = 2_000_000
_MOST_GUESSES = 400
_MOST_INVERSIONS, _INVERSION_STARTS = 60, 4
_SWEEPS = 12


@dataclass
class _Pool:
    """Mixes of one output's sums."""

    vectors: Floats
    rounds: Indices  # by which each could be formed
    direct: Flags  # a sum as it was received, whose sign tells the label


def from_differences(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    if not view.streams:
        return Attempt.none("no update or gradient was released")
    return _rows_in(view.streams, knowledge)


def from_own_replay(view: View, knowledge: Knowledge, allowance: Allowance) -> Attempt:
    """Look for a row in an online learner's final sums, less the updates that one can replay."""
    if not view.after_replay:
        return Attempt.none("it serves the last weights of an online learner under mpc")
    return _rows_in(view.after_replay, knowledge)


def _rows_in(streams: list[Stream], knowledge: Knowledge) -> Attempt:
    attempt = Attempt()
    for stream in streams:
        search = _Search(stream, knowledge)
        for output in range(stream.sums.shape[1]):
            search.work_through(_pool(stream, output), output)
        attempt.guesses += search.guesses
        attempt.tried += len(stream.rounds)
    return attempt


def _pool(stream: Stream, output: int) -> _Pool:
    sums, rounds = stream.sums[:, output], np.array(stream.rounds)
    earlier, later = np.triu_indices(len(sums), 1)
    most = _POOL_CELLS // stream.sums[0].size
    if len(earlier) > most:  # sums that lie close together differ by the fewest rows
        gram = sums @ sums.T
        distances = np.diag(gram)[earlier] + np.diag(gram)[later] - 2 * gram[earlier, later]
        distances[distances < 1e-12 * np.diag(gram)[later]] = np.inf
        closest = np.argsort(distances, kind="stable")[:most]
        earlier, later = earlier[closest], later[closest]
    vectors = np.vstack([sums, sums[later] - sums[earlier]])
    direct = np.arange(len(vectors)) < len(sums)
    return _Pool(vectors, np.concatenate([rounds, rounds[later]]), direct)


class _Search:
    def __init__(self, stream: Stream, knowledge: Knowledge) -> None:
        self.guesses: list[Guess] = []
        self._stream, self._knowledge = stream, knowledge
        self._fourier = knowledge.schema.fourier
        self._whole = stream.widths is None  # a relay, whose mixes are whole-numbered
        objective, study = knowledge.task.objective, knowledge.study
        by_turn = self._whole and not study.privacy.uses_engine  # else a row may recur in a sum
        self._unit_weights = by_turn and study.class_weight is None and not study.average
        # The last entry of a one-class relay is its offset, not a count of rows.
        self._counts = objective.has_intercept and not (self._whole and objective.nu)
        self._negligible = 1e-11 * np.abs(stream.sums).max()
        self._terms: list[Floats] = []  # each guess as it stands in a sum
        self._inversions = 0

    def work_through(self, pool: _Pool, output: int) -> None:
        self._subtract_found(pool)
        for _ in range(_SWEEPS if self._whole else 1):
            if not self._collect(pool, output):
                break
            self._subtract_found(pool)

    def _white(self, vectors: Floats) -> Floats:
        columns = vectors[:, :-1] if self._fourier else self._knowledge.whiten(vectors[:, :-1])
        return np.column_stack([columns, vectors[:, -1] * (self._counts and not self._fourier)])

    def _subtract_found(self, pool: _Pool) -> None:
        """Take found rows out of each mix for as long as that shortens it."""
        if not (self._whole and self._terms):
            return
        terms = np.array(self._terms)
        white_terms, white = self._white(terms), self._white(pool.vectors)
        squares = np.sum(white_terms**2, axis=1)
        found_in = np.array([guess.round for guess in self.guesses])
        active = np.arange(len(white))
        for _ in range(_SWEEPS):
            products = white[active] @ white_terms.T
            gains = 2 * np.abs(products) - squares
            best, every = gains.argmax(axis=1), np.arange(len(active))
            shorter = gains[every, best] > 1e-9
            signs = np.sign(products[every, best])[shorter, np.newaxis]
            active, best = active[shorter], best[shorter]
            white[active] -= signs * white_terms[best]
            pool.vectors[active] -= signs * terms[best]
            pool.rounds[active] = np.maximum(pool.rounds[active], found_in[best])
            pool.direct[active] = False

    def _collect(self, pool: _Pool, output: int) -> int:
        """Take the mixes that pass for single rows, shortest first. Gives how many were new."""
        before = len(self.guesses)
        places, scales = self._candidates(pool.vectors)
        rows = pool.vectors[places, :-1] / scales[:, np.newaxis]
        lengths = np.linalg.norm(self._white(pool.vectors[places]), axis=1) / np.abs(scales)
        order = np.lexsort([~pool.direct[places], pool.rounds[places], lengths.round(6)])
        _, firsts = np.unique(rows[order].round(4) + 0.0, axis=0, return_index=True)
        # Long mixes wait for the next sweep, by which most have been explained by shorter ones.
        for k in order[np.sort(firsts)][: _MOST_GUESSES // _SWEEPS if self._whole else None]:
            if len(self.guesses) >= _MOST_GUESSES:
                break
            vector = pool.vectors[places[k]]
            if self._is_explained(vector) or (row := self._row_behind(rows[k])) is None:
                continue
            spread = self._knowledge.spread
            if all(np.abs((row - guess.row) / spread).max() > EXACT for guess in self.guesses):
                sign = -np.sign(scales[k]) if pool.direct[places[k]] else 0.0
                label = self._label(rows[k], output, sign)
                self.guesses.append(Guess(row, label, int(pool.rounds[places[k]])))
                self._terms.append(vector.copy())
        return len(self.guesses) - before

    def _candidates(self, vectors: Floats) -> tuple[Indices, Floats]:
        """The mixes that could be one row, with the weight that the row would have."""
        knowledge, fourier = self._knowledge, self._fourier
        largest = np.take_along_axis(vectors, np.abs(vectors[:, :-1]).argmax(1)[:, None], 1)[:, 0]
        if self._counts:
            trials = [vectors[:, -1]]
        elif knowledge.groups and not fourier:
            trials = [vectors[:, knowledge.groups[0]].sum(axis=1)]
        else:
            ones = np.ones(len(vectors))
            trials = [ones, -ones] if self._whole or fourier else [ones, -ones, largest]
        found = []
        for scales in trials:
            places = np.flatnonzero(np.minimum(np.abs(scales), np.abs(largest)) > self._negligible)
            if self._unit_weights:
                places = places[np.abs(np.abs(scales[places]) - 1) < EXACT]
            rows = vectors[places, :-1] / scales[places, np.newaxis]
            good = _looks_like_one_row(rows, fourier) if fourier else knowledge.plausible(rows)
            found.append((places[good], scales[places[good]]))
        return np.concatenate([p for p, _ in found]), np.concatenate([s for _, s in found])

    def _is_explained(self, vector: Floats) -> bool:
        """Whether this is a few found rows added up, and so no row of its own."""
        rest = _Pool(vector[np.newaxis].copy(), np.zeros(1, np.intp), np.zeros(1, bool))
        self._subtract_found(rest)
        return bool(np.abs(rest.vectors[0, :-1]).max() < EXACT)

    def _row_behind(self, features: Floats) -> Floats | None:
        if self._fourier is None:
            return features
        self._inversions += 1
        if self._inversions > _MOST_INVERSIONS:
            return None
        return _invert_fourier(features, self._fourier, self._knowledge.own)

    def _label(self, features: Floats, output: int, sign: float) -> float:
        """From the update's sign; failing that, a row that comes and goes lies on its margin."""
        if not self._knowledge.study.classifies:
            return np.nan
        weights = self._stream.weights[-1]
        scores = weights[:, :-1] @ features + weights[:, -1]
        if len(scores) == 1:
            return float((sign or scores[0]) > 0)
        if sign:
            scores[output] = sign * np.inf
        return float(scores.argmax())


def _looks_like_one_row(features: Floats, fourier: Fourier) -> Flags:
    """One row's features are cosines: none above the amplitude, and half its square on average."""
    cosines = features / fourier.amplitude
    power = np.mean(cosines**2, axis=1)
    within = np.abs(cosines).max(axis=1, initial=0.0) <= 1 + 1e-7
    return np.asarray(within & (np.abs(power - 0.5) < 2 / np.sqrt(fourier.components)))


def _invert_fourier(features: Floats, fourier: Fourier, own: Floats) -> Floats | None:
    """The row behind these features, by least squares from the attacker's most similar rows."""
    from scipy.optimize import least_squares

    frequencies, phases = fourier.waves(own.shape[1])
    cosines = features / fourier.amplitude
    likeness = np.cos(own @ frequencies + phases) @ cosines
    for start in own[np.argsort(-likeness)[:_INVERSION_STARTS]]:
        found = least_squares(
            lambda row: np.cos(row @ frequencies + phases) - cosines,
            start,
            lambda row: -(np.sin(row @ frequencies + phases) * frequencies).T,
            max_nfev=40,
        )
        if np.abs(found.fun).max() < 1e-6:
            return np.asarray(found.x)
    return None
