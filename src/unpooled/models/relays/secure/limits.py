"""What an online learner costs on shares, and the most that it is allowed."""

from typing import NamedTuple

import numpy as np

from unpooled.models.linear.secure import costs
from unpooled.models.linear.secure.inputs import SMALLER
from unpooled.models.relays.secure.lookahead import ROWS_AT_ONCE
from unpooled.mpc.job import EngineName
from unpooled.text import counted

USUAL_PASSES = 5
MAX_STEPS = 200_000
MAX_CELLS = 10_000_000  # each output has its own copies of the table
_TURNS_A_BLOCK = 9
_FAR_DELAY = 0.04  # seconds that a message takes between distant organisations


class Workload(NamedTuple):
    rows: int
    width: int
    outputs: int
    edges: int  # that a score can cross
    passes: int
    trainings: int  # the rows of all those of --cv, as a multiple of the table's

    @property
    def steps(self) -> int:
        return self.rows * self.passes * self.trainings

    def expense(self, engine: EngineName, roles: int) -> costs.Expense:
        size, cells = ROWS_AT_ONCE[self.edges], self.rows * self.width
        paths, blocks = (self.edges + 1) ** size, self.steps / size
        products = (size - 1) * paths + self.width / 2
        block = np.array([0, 0, paths, products, 4 * size * self.width, size**2 * self.width])
        block = block * self.outputs + [0, _TURNS_A_BLOCK, 0, 0, 0, 0]
        copies = 3 * self.outputs * self.trainings
        start = np.array([1, 200, 400 * self.width + 40 * self.rows, (2 + copies) * cells, 0, 0])
        return costs.priced(start + blocks * block, engine, roles)

    def too_large(self, instead: str) -> str:
        """Say why this is refused, with a forecast and the cures, or return "" if it is not."""
        if self.rows * self.width * self.outputs > MAX_CELLS:
            return (
                f"{self.rows:,} rows of {self.width:,} encoded columns, with {self.outputs:,} "
                "output(s), are more than an online learner on shares can hold in memory. "
                f"{SMALLER}"
            )
        if self.steps <= MAX_STEPS:
            return ""
        cost, most = self.expense("builtin", 3), MAX_STEPS // (self.rows * self.trainings)
        fewer = f"Pass --max-rounds {most} or less" if most else "Use fewer rows"
        folds = ", with those of --cv," if self.trainings > 1 else ""
        return (
            f"{counted(self.passes, 'round')} over {self.rows:,} rows{folds} would take "
            f"{self.steps:,} steps in turn, and secure computation takes {MAX_STEPS:,} at most. "
            f"That is about {cost.bytes / 1e6:,.0f} MB from each party that computes, and "
            f"{cost.turns * _FAR_DELAY / 3600:,.1f} hours if a message takes "
            f"{_FAR_DELAY * 1000:.0f} ms. {fewer}, or {instead} to fit all rows at once."
        )
