"""Newton's method on floats, from sums in the coordinates of the weights."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.stats.inference import Covariance
from unpooled.stats.newton import Curve, InParameter, Inverse, Newton, Point, Tolerances

_COLLINEAR = 1e-14  # an eigenvalue of the first Hessian, beside the largest
_RARE_RIDGE = 1e-7  # keeps the weight of a rare column finite, and moves no other
_DECREMENT = 1e-11  # in squared standard errors; the last step is taken too
_MOVEMENT = 1e-3  # the last step's squared change of the scores, added up over the rows
_FADED = 1e-9  # a curvature, beside the first, that proves separation if nothing is left to gain
_NOTHING = 1e-6  # such a decrement, beside a row's first curvature
_MOST_STEPS = 500


class Sums(NamedTuple):
    """The loss about some weights, added up over rows. Any further parameter comes last."""

    weight: float  # of the rows
    loss: float
    gradient: Floats
    hessian: Floats

    def flatten(self) -> Floats:
        upper = self.hessian[np.triu_indices(len(self.gradient))]
        return np.concatenate([[self.weight, self.loss], self.gradient, upper])

    @staticmethod
    def flat_zeros(size: int) -> Floats:
        """Return the flattened sums over no rows, for so many weights."""
        return np.zeros(2 + size + size * (size + 1) // 2)

    @classmethod
    def unflatten(cls, flat: Floats, size: int) -> Self:
        return cls(flat[0], flat[1], flat[2 : 2 + size], symmetric(flat[2 + size :], size))


def symmetric(upper: Floats, size: int) -> Floats:
    """Build a matrix from the first of these values, which are its upper triangle row by row."""
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = upper[: size * (size + 1) // 2]
    return matrix + np.triu(matrix, 1).T


def whitening(hessian: Floats, sizes: Floats, free: Flags, flat: float) -> tuple[Floats, Flags]:
    """Return a basis of the free weights in which the Hessian is the identity.

    Also return the columns that are collinear: those in a direction whose curvature is under
    `flat`, where each weight is measured by its column's size. The basis leaves these out.
    """
    values, vectors = np.linalg.eigh((hessian / np.outer(sizes, sizes))[np.ix_(free, free)])
    kept = values >= flat * len(values)
    basis, collinear = np.zeros((len(sizes), int(kept.sum()))), np.zeros(len(sizes), bool)
    basis[free] = vectors[:, kept] / np.sqrt(values[kept]) / sizes[free, np.newaxis]
    collinear[free] = np.abs(vectors[:, ~kept]).max(axis=1, initial=0.0) > 1e-3
    return basis, collinear


class Columns(NamedTuple):
    """What Newton's method needs to know of each column. Any intercept comes last."""

    sizes: Floats  # root mean squares
    free: Flags  # only these weights move
    ridges: Floats | float = 0.0  # beside the mean loss
    rare: Flags | bool = False  # those that get a slight ridge, in case they separate a few rows


class ClearNewton(Newton):
    flattest, unknown = 1e-200, np.inf

    def __init__(
        self, first: Sums, rows: int, columns: Columns, has_scale: bool = False, tol: float = 0.0
    ) -> None:
        """Whiten by the `first` sums, at zero weights. With `tol` 0, aim at what intervals need."""
        self._rows, self._first, self._has_scale, self._tol = rows, first, has_scale, tol
        self._sizes, width = columns.sizes, len(columns.sizes)
        self._bounded = has_scale or bool(np.any(columns.ridges))
        sizes, hessian = np.where(self._sizes > 0, self._sizes, 1.0), first.hessian[:width, :width]
        self._curvature = float((np.diag(hessian) / sizes**2).max()) or 1.0
        ridges = columns.ridges * first.weight
        ridges = np.diag(ridges + columns.rare * _RARE_RIDGE * self._curvature * sizes**2)
        self._basis, self.collinear = whitening(
            hessian + ridges, sizes, columns.free, _COLLINEAR * self._curvature
        )
        if not self.collinear.any():  # unmixed, a column keeps its digits while its curvature fades
            self._basis = np.diag(1 / sizes)[:, columns.free]
        self._penalty = self._basis.T @ ridges @ self._basis
        self._metric = self._basis.T @ (hessian + ridges) @ self._basis
        further = len(first.gradient) - width
        self._to_weights = np.pad(self._basis, (0, further))
        self._to_weights[width:, self._basis.shape[1] :] = 1.0
        super().__init__(self._curve(first)._replace(loss=np.inf, in_parameter=None), further > 0)
        self._last_movement = 0.0
        self.mean_objective: float | None = None
        self.converged, self.diverging = False, np.zeros(width, bool)

    @property
    def next_weights(self) -> Floats:
        """The weights to try next, with any further parameter last."""
        return np.asarray(self._to_weights @ self.proposal[:, 0])

    @property
    def weights(self) -> Floats:
        """The best weights so far, with any further parameter last."""
        if self.converged or self.mean_objective is None:
            return self.next_weights
        return np.asarray(self._to_weights @ self.best[:, 0])

    @property
    def finished(self) -> bool:
        return self.converged or bool(self.diverging.any())

    def take(self, sums: Sums, raised: Callable[[float], float] = float) -> None:
        """Take in the sums at `next_weights`. `raised` is for `search_again`."""
        self._sums = sums
        verdict, trial = self.observe(self._curve(sums)), self.trial
        if verdict.better:
            self.loss = max(float(sums.loss - trial.decrement / 2), 0.0)
            self.mean_objective = float((trial.objective - trial.decrement / 2) / sums.weight)
            self.converged = bool(verdict.converged and not self.searches_left)
        if verdict.converged and self.searches_left:
            self.search_again(raised)
        if verdict.hopeless:
            moves = np.abs(self._to_weights @ trial.step[:, 0])[: len(self._sizes)] * self._sizes
            self.diverging = moves > moves.max() / 16

    def minimise(
        self, sums_at: Callable[[Floats], Sums], raised: Callable[[float], float] = float
    ) -> Self:
        """Take all the steps, for rows that are at hand."""
        while not self.finished and self.steps < _MOST_STEPS:
            self.take(sums_at(self.next_weights), raised)
        return self

    def weights_covariance(self, meat: Floats | None = None) -> Covariance:
        """Return the covariance of the weights. `meat` is in their coordinates."""
        meat = None if meat is None else self._to_weights.T @ meat @ self._to_weights
        return self.covariance(self._basis, meat)

    def averaged(self, total: Floats) -> Floats:
        return total

    def pull(self, variables: Floats) -> Floats:
        return np.asarray(self._penalty @ variables)

    def inverse(self, curve: Curve) -> Inverse:
        assert curve.hessian is not None
        hessian = np.nan_to_num(curve.hessian()) + self._penalty
        sizes = np.sqrt(np.diag(hessian).clip(min=1e-100))
        values, vectors = np.linalg.eigh(hessian / np.outer(sizes, sizes))
        root = vectors / np.sqrt(values.clip(min=1e-15)) / sizes[:, np.newaxis]
        return Inverse(root @ root.T)

    def movement(self, step: Floats) -> float:
        return float(np.vdot(step, self._metric @ step))

    def tolerances(self, trial: Point, movement: float) -> Tolerances:
        sums, size, first = self._sums, abs(trial.objective), abs(self._first.loss)
        variance = 2 * sums.loss if self._has_scale else min(sums.weight, self._rows)
        decrement = max(_DECREMENT * variance / self._rows, 0.01 * self._tol * size, 1e-24 * first)
        per_row = self._curvature / self._rows
        still = np.inf if self._bounded else _MOVEMENT * per_row
        # One extreme cell also makes the curvature fade, but only separation keeps a steady pace.
        is_steady, self._last_movement = movement / 2 < self._last_movement < 2 * movement, movement
        stalled = min(_NOTHING * per_row, _FADED * movement) if is_steady else -np.inf
        return Tolerances(decrement, 1e-10 * (size + first), still, still, stalled)

    def _curve(self, sums: Sums) -> Curve:
        """Return these sums in the variables of the basis."""
        basis, width, in_parameter = self._basis, len(self._sizes), None
        if len(sums.gradient) > width:
            cross = basis.T @ sums.hessian[:width, width:]
            in_parameter = InParameter(sums.gradient[-1], sums.hessian[-1, -1], cross)
        hessian = basis.T @ sums.hessian[:width, :width] @ basis
        gradient = basis.T @ sums.gradient[:width, np.newaxis]
        return Curve(sums.loss, gradient, lambda: hessian, in_parameter)
