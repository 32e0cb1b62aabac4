"""A lower bound on the optimum, from planes that lie below the mean loss.

Any mix of such planes lies below the loss too, and a plane plus a ridge penalty has its minimum
in closed form. So every mix proves a bound, however roughly the mix was chosen. In the language of
duality, a plane is a feasible dual point and its minimum is the dual objective.
"""

from collections import deque

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.linear.history import memory_length
from unpooled.models.linear.objective import Objective

_ROUNDING = 1e-12  # added to a relative bound, to cover floating-point error in its sums
_FREE_RIDGE = 1e-3  # stands in for a free intercept's ridge, which makes the bound an estimate


class CuttingPlanes:
    """Planes `height + slope . weights` below one problem's mean loss."""

    def __init__(self, objective: Objective, size: int) -> None:
        self._objective = objective
        self._planes: deque[tuple[float, Floats]] = deque(maxlen=memory_length(size))
        self._mix = (0.0, np.zeros(size))  # no loss is negative, so zero is such a plane
        self.lowest = -np.inf

    def add(self, height: float, slope: Floats) -> None:
        self._planes.append((height, slope.ravel()))

    def tighten(self, weights: Floats, value: float) -> None:
        """Raise `lowest` by a mix that suits these weights, whose objective is `value`."""
        objective = self._objective
        heights = np.array([height for height, _ in (self._mix, *self._planes)])
        derivatives = np.array([slope for _, slope in (self._mix, *self._planes)])
        ridges = np.maximum(objective.ridges(weights), _FREE_RIDGE * objective.ridge).ravel()
        slack = value - objective.penalty(weights) - heights - derivatives @ weights.ravel()
        pulls = (derivatives + objective.penalty_gradient(weights).ravel()) / np.sqrt(2 * ridges)
        shares = _best_mix(np.maximum(slack, 0.0), pulls)
        self._mix = (float(shares @ heights), shares @ derivatives)
        if objective.provable:
            candidates = [self._mix, *self._planes]
            bound = max(_minimum(height, slope, objective.ridge) for height, slope in candidates)
        else:
            bound = value - float(shares @ slack + np.sum((shares @ pulls) ** 2))
        self.lowest = max(self.lowest, bound)

    def within(self, value: float, tol: float) -> bool:
        if self._objective.provable:
            gap = relative_gap(value, self.lowest)
            return gap is not None and gap <= tol
        # The one-class objective is written both with its constant nu and without: meet both.
        size = min(abs(value), abs(value - self._objective.nu))
        return value - self.lowest <= tol * max(size, 1e-3 * self._objective.nu)


def relative_gap(value: float, lowest: float) -> float | None:
    """Return the most by which `value` can exceed the optimum, as a share of the optimum."""
    if value == 0:
        return 0.0
    return float(max(value - lowest, 0.0) / lowest + _ROUNDING) if lowest > 0 else None


def _minimum(height: float, slope: Floats, ridge: float) -> float:
    """Return the minimum of plane plus penalty, shrinking the plane towards 0 if that helps."""
    dip = float(slope @ slope) / (2 * ridge)
    share = min(max(height, 0.0) / (2 * dip), 1.0) if dip else 1.0
    return share * height - share**2 * dip


def _best_mix(slack: Floats, pulls: Floats) -> Floats:
    """Find shares that add up to 1 and make `shares . slack + |shares . pulls|^2` small.

    The first term is at most `its square / (2 * level) + level / 2`, with equality when it equals
    `level`. That leaves the shortest vector in a convex hull, a non-negative least squares problem.
    """
    from scipy.optimize import nnls

    basis = np.asarray(np.linalg.qr(pulls.T, mode="r"))
    alone = slack + np.sum(basis**2, axis=0)
    best, gap = np.eye(len(slack))[alone.argmin()], float(alone.min())
    level = gap
    for _ in range(5):
        if not gap > 0:
            break
        points = np.vstack([basis, slack / np.sqrt(2 * level)]) / np.sqrt(gap)
        system = np.vstack([points, np.ones(len(slack))])
        try:
            shares = nnls(system, np.eye(len(system))[-1], maxiter=30 * len(slack))[0]
        except RuntimeError:  # out of iterations; the mix found so far still proves its bound
            break
        shares /= shares.sum()
        found = float(shares @ slack + np.sum((basis @ shares) ** 2))
        improved = found < 0.98 * gap
        if found < gap:
            best, gap = shares, found
        level = max(float(shares @ slack), 1e-3 * gap)
        if not improved:
            break
    return np.asarray(best)
