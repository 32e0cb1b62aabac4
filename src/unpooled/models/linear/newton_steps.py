"""Newton's method, from the summed loss, gradient and Hessian.

It works in the basis that makes the first Hessian the identity. There, collinear columns show at
the start, and separation as a curvature that fades while the steps stay long.
"""

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.likelihood import Curve

_COLLINEAR = 1e-14  # an eigenvalue of the first Hessian, beside the largest
_RARE_RIDGE = 1e-7  # keeps the weight of a rare column finite, and moves no other
_DECREMENT = 1e-11  # in squared standard errors; the last step is taken too
_MOVEMENT = 1e-3  # the last step's squared change of the scores, added up over the rows
_FADED = 1e-9  # a curvature, beside the first, that proves separation


class NewtonSteps:
    def __init__(
        self,
        first: Curve,
        rows: int,
        sizes: Floats,
        free: Flags,
        rare: Flags,
        ridges: Floats,
        has_dispersion: bool,
    ) -> None:
        """`sizes` are the columns' root mean squares. Only the `free` weights move."""
        self._rows, self._sizes, self._has_dispersion = rows, sizes, has_dispersion
        self._penalised, self._penalty = bool(ridges.any()), ridges * first.weight
        scale = np.where(sizes > 0, sizes, 1.0)
        self._curvature = float((np.diag(first.hessian) / scale**2).max()) or 1.0
        self._ridges = self._penalty + rare * _RARE_RIDGE * self._curvature * scale**2
        scaled = (first.hessian + np.diag(self._ridges)) / np.outer(scale, scale)
        values, vectors = np.linalg.eigh(scaled[np.ix_(free, free)])
        flat = values < _COLLINEAR * len(values) * self._curvature
        self.collinear = np.zeros(len(sizes), bool)
        self.collinear[free] = np.abs(vectors[:, flat]).max(axis=1, initial=0.0) > 1e-3
        self._basis = np.zeros((len(sizes), int((~flat).sum())))
        self._basis[free] = vectors[:, ~flat] / np.sqrt(values[~flat]) / scale[free, np.newaxis]
        self._first_loss, self._value = abs(first.loss), np.inf
        self.weights = np.zeros(len(sizes))  # the best so far
        self.proposal = -self._basis @ (self._basis.T @ first.gradient)
        self.objective: float | None = None
        self.converged, self.diverging = False, np.zeros(len(sizes), bool)

    def observe(self, curve: Curve, tol: float) -> None:
        """Take in the curve at the proposal. With `tol` 0 it goes as far as intervals need."""
        weights, basis = self.proposal, self._basis
        value = curve.loss + weights @ (self._ridges * weights) / 2
        if not value <= self._value + 1e-10 * (abs(self._value) + self._first_loss):
            self.proposal = self.weights + (weights - self.weights) / 4
            return
        gradient = basis.T @ (curve.gradient + self._ridges * weights)
        values, vectors = np.linalg.eigh(basis.T @ (curve.hessian + np.diag(self._ridges)) @ basis)
        root = vectors / np.sqrt(values.clip(min=1e-15))
        step = -root @ (root.T @ gradient)
        decrement, movement = float(-step @ gradient), float(step @ step)
        self.weights, self._value, self._root = weights, value, basis @ root
        self.proposal = weights + basis @ step
        self.loss = max(float(curve.loss) - decrement / 2, 0.0)
        self.objective = float((value - decrement / 2) / curve.weight)

        unit = (
            2 * curve.loss / self._rows
            if self._has_dispersion
            else min(curve.weight / self._rows, 1.0)
        )
        limit = max(_DECREMENT * unit, 0.01 * tol * abs(value), 1e-24 * self._first_loss)
        bounded = self._penalised or self._has_dispersion
        still = bounded or movement < _MOVEMENT * self._curvature / self._rows
        self.converged = bool(decrement < limit and still)
        if self.converged:
            self.weights = self.proposal
        elif not still and decrement < _FADED * movement:
            moves = np.abs(basis @ step) * self._sizes
            self.diverging = moves > moves.max() / 16

    @property
    def finished(self) -> bool:
        return self.converged or bool(self.diverging.any())

    @property
    def inverse_hessian(self) -> Floats:
        return np.asarray(self._root @ self._root.T)
