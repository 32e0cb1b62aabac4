"""Expected time and traffic: a count of the operations, times what each was measured to cost."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.job import EngineName


class Expense(NamedTuple):
    """The cost of a training to one computing role that has a core of its own."""

    seconds: float
    bytes: float
    turns: float  # messages in turn, each of which waits for the link's delay


# Seconds and bytes of: a start, a turn, a comparison, an elementwise product, a cell of a matrix
# that is multiplied, and a term of such a product.
_PRICES = {
    ("builtin", 3): ([0.5, 2e-4, 2.5e-7, 1.3e-7, 1.2e-8, 4e-9], [1e4, 100, 55, 28, 0, 0]),
    ("builtin", 2): ([1.0, 2e-3, 4e-5, 4e-5, 4e-6, 6e-6], [1e6, 100, 800, 750, 100, 140]),
    ("spu", 2): ([15.0, 4e-3, 2e-5, 2e-5, 1e-6, 8e-7], [3e7, 2e4, 100, 400, 0, 0]),
}
_NEWTON_STEPS, _SMOOTH_STEPS, _HINGE_STEPS = 8, 80, 130
_DEALT_TURNS, _SPU_TURNS = 0.45, 2.5  # for each that is counted below: with a dealer, and on SPU


def widest_inverted(roles: int) -> int:
    """Return the widest matrix worth inverting. The cost is cubic, and higher for two parties."""
    return 257 if roles > 2 else 129


def estimate(settings: Settings, rows: int, engine: EngineName, roles: int) -> Expense:
    rows = min(rows, 6 * settings.width * max(settings.folds, 1)) if settings.condenses else rows
    width, scores = settings.width + 1, rows * settings.outputs
    cells, inverted = rows * width, width <= widest_inverted(roles)
    training = np.array([0.0, 100, 0, 0, cells, cells * width + 60 * width**3 if inverted else 0.0])
    step: list[float]
    if settings.penalties[0].lasso:
        steps, step = _SMOOTH_STEPS, [20, 2 * width, 6 * width, width**2, 2 * width**2]
    elif settings.by_newton(width) and settings.regresses:
        steps, step = 2, [30, 0, cells / 2, 2 * cells, cells * width]
    elif settings.by_newton(width):
        products = cells / 2 + 22 * rows
        steps, step = (
            _NEWTON_STEPS - 3 * (settings.starts_at_own_fits and rows > 150 * width + 1500),
            [80, 3 * rows, products, 4 * cells, (rows + 20 * width) * width**2],
        )
    else:
        turns, products, steps = (19, 2, _HINGE_STEPS)
        if (loss := settings.smooth_loss) is not None:
            turns, products, steps = *((100, 30) if loss.ties_outputs else (50, 22)), _SMOOTH_STEPS
        comparisons = 4 if settings.regresses else 2
        step = [turns, comparisons * scores, products * scores, 2 * cells, 2 * scores * width]
    training += min(steps, settings.max_steps) * np.array([0, *step])
    training *= settings.effort
    trainings = 1 + settings.folds * len(settings.penalties)
    counts = np.array([1, 250, 400 * width, 2 * cells, 0, 0]) + trainings * training
    if (engine, roles) == ("builtin", 3):  # all folds take the turns of one
        counts[1] = _DEALT_TURNS * (counts[1] - max(trainings - 2, 0) * training[1])
    return priced(counts, engine, roles)


def priced(counts: Floats, engine: EngineName, roles: int) -> Expense:
    """Return the cost of so many of each of the things that have a price."""
    seconds, sent = np.array(_PRICES[engine, roles]) @ counts
    in_turn = counts[1] * (_SPU_TURNS if engine == "spu" else 1)
    return Expense(float(seconds), float(sent), float(in_turn))


def forecast(cost: Expense) -> str:
    time = f"{cost.seconds:.0f} s" if cost.seconds < 120 else f"{cost.seconds / 60:.0f} min"
    return (
        f"Secure computation starts now. Expect about {time} and "
        f"{max(cost.bytes / 1e6, 1):,.0f} MB sent by each party that computes, and "
        f"{cost.turns / 1000:.1f} s more for each millisecond that a message takes."
    )
