"""What boosting starts from: the size of the weights and labels, and the best constant score."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.openings import (
    MAGNITUDES,
)
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.ratios import joint_ratios
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.joint import Step, Sums, jointly
from unpooled.protocols.party import Party
from unpooled.stats.numbers import (
    below_zero,
)

LARGEST_LABEL = 1e30
_POWERS = 2.0 ** np.arange(-160, 104)
_NEGLIGIBLE = 1 / 8  # a mean that is under this share of the labels' size need not be refined
_MOST_REFINEMENTS = 8
_RAREST = 2.0**-30  # the share that stands in for that of a class which nobody holds


class Start(NamedTuple):
    scores: list[float]
    unit: float = 1.0  # a power of two, above the mean size of a gradient


class Magnitude(Step, frozen=True, kw_only=True):
    rows: int

    def decide(self, sums: Sums) -> Findings:
        """Find the place of the first power of two that is not below the mean."""
        above = below_zero(self.rows * (1 + 2.0**-10) - sums["multiples"])
        figure = Figure(MAGNITUDES, above.sum().reshape(1))
        return Findings.of(figure, lambda place: round(place[0]))


async def magnitude(party: Party[TreeStudy], total: float, rows: int, of: str) -> float:
    """Return the power of two next above the mean of what adds up to `total` here."""
    terms = {"multiples": Input(np.minimum(total / _POWERS, 2.0 * rows), 20)}
    place = await jointly(party, Magnitude(rows=rows), terms, int, f"the sum of {of}")
    return float(_POWERS[min(place, len(_POWERS) - 1)])


async def find_start(party: Party[TreeStudy], examples: Examples, classes: int, rows: int) -> Start:
    """Find the best constant scores. `classes` is 0 for a number; weights average about 1."""
    weight = float(len(examples.labels) if examples.weights is None else examples.weights.sum())
    if classes:
        sizes = np.bincount(examples.labels.astype(np.intp), examples.weights, classes).astype(
            np.float64
        )
        shares = await joint_ratios(party, sizes, np.array([weight]), "the size of each class")
        logs = np.log(np.maximum(shares, _RAREST))
        scores = np.diff(logs) if classes == 2 else logs - logs.mean()
        return Start((np.rint(scores * 2**20) / 2**20).tolist())  # alike on every machine
    mean, unit = 0.0, 1.0
    for _ in range(_MOST_REFINEMENTS):  # each gives a few more bits, however large the mean is
        total, size = _residual_sums(examples, mean)
        unit = await magnitude(party, size, rows, "the labels' distances from their mean")
        above, below = np.array([total / unit]), np.array([weight])
        (step,) = await joint_ratios(party, above, below, "the sum of the labels")
        mean += float(step) * unit
        if abs(step) < _NEGLIGIBLE:
            break
    return Start([mean], unit)


def check_labels(labels: Floats, source: str) -> None:
    if not np.abs(labels[~np.isnan(labels)]).max(initial=0.0) <= LARGEST_LABEL:
        raise InputError(
            f"{source} has a label beyond {LARGEST_LABEL:.0e}. Correct it, or use larger units."
        )


def _residual_sums(examples: Examples, mean: float) -> tuple[float, float]:
    total = size = 0.0
    for chunk in examples.storage.chunks(len(examples.labels), 4):
        residuals = (examples.labels[chunk] - mean) * (
            1 if examples.weights is None else examples.weights[chunk]
        )
        total, size = total + float(residuals.sum()), size + float(np.abs(residuals).sum())
    return total, size
