"""The step of a proximal quasi-Newton method (Lee, Sun and Saunders, 2014)."""

import numpy as np
from numba import njit

from unpooled.arrays import Floats


@njit(cache=True, fastmath={"reassoc", "contract"})
def lasso_target(
    start: Floats,
    gradient: Floats,
    lassos: Floats,
    hessian: tuple[Floats, Floats, Floats],
    sweeps: int,
) -> Floats:
    """Minimise a quadratic about `start` plus the lasso penalty, one coordinate at a time."""
    diagonal, columns, signs = hessian
    target = start.copy()
    moved = np.zeros(len(signs))  # signs * (columns' (target - start))
    curvatures = diagonal + (columns**2 * signs).sum(axis=1)
    gained = 0.0
    for _ in range(sweeps):
        gain = 0.0
        for j in range(len(start)):
            if curvatures[j] <= 0:
                continue
            slope = gradient[j] + diagonal[j] * (target[j] - start[j])
            for k in range(len(signs)):
                slope += columns[j, k] * moved[k]
            free = target[j] - slope / curvatures[j]
            new = np.sign(free) * max(abs(free) - lassos[j] / curvatures[j], 0.0)
            change = new - target[j]
            if change != 0:
                target[j] = new
                gain += curvatures[j] * change**2
                for k in range(len(signs)):
                    moved[k] += change * signs[k] * columns[j, k]
        gained += gain
        if gain <= 1e-12 * gained:
            break
    return target
