"""A limited-memory BFGS picture of an objective's curvature (Nocedal and Wright, chapter 7)."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.linear.history import memory_length


@dataclass(frozen=True)
class Geometry:
    """The first guess at the Hessian, from the agreed statistics alone.

    It is the Hessian that uncorrelated columns with these means and variances would give:
    `curvature * (diag(variance) + outer(mean, mean)) + diag(ridge)`, block by block. Each array has
    one row per output, and the intercept is the last entry of a row.
    """

    mean: Floats
    variance: Floats
    ridge: Floats

    def diagonal(self, curvature: float) -> Floats:
        # A constant column with no penalty (the intercept above all) needs a floor.
        floor = np.where(self.mean == 0, 1.0, 1e-3 * self.mean**2)
        return curvature * np.where(self.variance > 0, self.variance, floor) + self.ridge

    def along(self, step: Floats) -> float:
        """Return the curvature along a step, with a loss curvature of 1 and no penalty."""
        rows = step.reshape(self.mean.shape)
        return float(np.sum(self.variance * rows**2) + np.sum((self.mean * rows).sum(1) ** 2))

    def solve(self, curvature: float, vector: Floats) -> Floats:
        """Apply the inverse, by the Sherman-Morrison formula."""
        diagonal = self.diagonal(curvature)
        plain = vector.reshape(diagonal.shape) / diagonal
        tilt = self.mean / diagonal
        along = (self.mean * plain).sum(axis=1) / (1 / curvature + (self.mean * tilt).sum(axis=1))
        result: Floats = (plain - along[:, np.newaxis] * tilt).ravel()
        return result


class Curvature:
    def __init__(self, geometry: Geometry, curvature: float) -> None:
        self.geometry = geometry
        self.curvature = curvature
        self.adapts = True
        self.pairs: deque[tuple[Floats, Floats, float]] = deque(
            maxlen=memory_length(geometry.mean.size)
        )

    def learn(self, step: Floats, change: Floats) -> None:
        """Take in how the gradient changed over a step."""
        product = float(step @ change)
        if not product > 1e-12 * float(np.linalg.norm(step * change)):
            return
        self.pairs.append((step, change, product))
        if self.adapts:
            # The usual rescaling of the first guess, damped so that one odd step cannot upset it.
            ratio = float(change @ self.geometry.solve(self.curvature, change)) / product
            self.curvature = float(np.clip(self.curvature * ratio**0.4, 1e-30, 1e30))

    def solve(self, gradient: Floats) -> Floats:
        """Apply the inverse Hessian, by the two-loop recursion."""
        result = gradient.copy()
        shares = []
        for step, change, product in reversed(self.pairs):
            shares.append(step @ result / product)
            result -= shares[-1] * change
        result = self.geometry.solve(self.curvature, result)
        for step, change, product in self.pairs:
            result += (shares.pop() - change @ result / product) * step
        return result

    def factors(self) -> tuple[Floats, Floats, Floats]:
        """Factor one output's Hessian as `diag(diagonal) + columns diag(signs) columns'`."""
        diagonal = self.geometry.diagonal(self.curvature).ravel()
        rows = np.zeros((1 + 2 * len(self.pairs), diagonal.size))
        signs = np.resize([1.0, -1.0], len(rows))
        rows[0] = np.sqrt(self.curvature) * self.geometry.mean.ravel()
        for number, (step, change, product) in enumerate(self.pairs):
            used = 1 + 2 * number
            image = diagonal * step + (signs[:used] * (rows[:used] @ step)) @ rows[:used]
            if (stretch := float(step @ image)) > 0:
                rows[used] = image / np.sqrt(stretch)
                rows[used + 1] = change / np.sqrt(product)
        return diagonal, np.ascontiguousarray(rows.T), signs
