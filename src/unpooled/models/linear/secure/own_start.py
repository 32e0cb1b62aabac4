"""Starting Newton's method from each party's own fit, which spares a large table half its steps.

A party hands in the parabola that touches each row's loss at the score from its own fit. The first
step goes to the least of their sum, as in iteratively reweighted least squares. A poor start only
costs steps, and nothing of it is opened.
"""

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret, concatenate
from unpooled.mpc.shares import Input
from unpooled.stats.base import Likelihood

_NAME = "own start"
_ROWS_A_TERM, _EVENTS_A_TERM, _FEWEST_ROWS = 40, 5, 500  # with fewer, an own fit is mostly noise
_MOST_ITERATIONS = 60


def own_start(loss: Likelihood, table: Floats, events: Floats, alpha: float) -> dict[str, Input]:
    """Return a party's input, from its standardised table with ones and its labels of 0 or 1."""
    rows, width = table.shape
    if rows < max(_ROWS_A_TERM * width, _FEWEST_ROWS):
        return {}
    signs, scores = 2.0 * events - 1, np.zeros(rows)
    if min(events.sum(), rows - events.sum()) >= _EVENTS_A_TERM * width:
        scores = table @ _own_weights(loss, table, signs, ridge=alpha * rows + 1)
    return {_NAME: Input(_parabolas(loss, scores, signs))}


def pooled_start(loss: Likelihood, inputs: Inputs) -> Secret | None:
    """Return each row's curvature and slope at a score of 0, unless no party has its own fit."""
    if not any(_NAME in party for party in inputs):
        return None
    # Rounded, since machines differ in the last bits and must multiply by the same numbers.
    without, with_event = _parabolas(loss, np.zeros(2), np.array([-1.0, 1.0])).astype(np.float32)
    return concatenate(
        [
            party[_NAME]
            if _NAME in party
            else party["classes"] @ np.array([without, with_event], np.float64)
            for party in inputs
        ]
    )


def _parabolas(loss: Likelihood, scores: Floats, signs: Floats) -> Floats:
    _, slopes, curvatures = loss.derivatives(scores, signs)
    return np.column_stack([curvatures, slopes - curvatures * scores])


def _own_weights(loss: Likelihood, table: Floats, signs: Floats, ridge: float) -> Floats:
    from scipy.optimize import minimize

    ridges = np.append(1.0, np.full(table.shape[1] - 1, ridge))

    def objective(weights: Floats) -> tuple[float, Floats]:
        values, slopes, _ = loss.derivatives(table @ weights, signs)
        pull = ridges * weights
        return values.sum() + weights @ pull / 2, slopes @ table + pull

    options = {"maxiter": _MOST_ITERATIONS}
    found = minimize(objective, np.zeros(len(ridges)), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x)
