"""What a row looks like, as far as the schema and the attacker's own rows can tell."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.protocols.task import Task
from unpooled.schema import Category, Schema

EXACT = 1e-5  # in standard deviations: a guess this close to a row is that row
_MOST_DECIMALS = 8
_WIDEST_WHITENED = 600


class Guess(NamedTuple):
    row: Floats  # encoded and standardised, before any Fourier features
    label: float  # a class code or a number; NaN for none
    round: int


@dataclass(frozen=True)
class Knowledge:
    schema: Schema
    task: Task  # only its public parts are used: the objective and the joint figures
    own: Floats  # some of the attacker's own rows, in the form of a guess

    @cached_property
    def groups(self) -> list[slice]:
        """The one-hot columns of each category."""
        return [span for feature, span in self.schema.spans() if isinstance(feature, Category)]

    @cached_property
    def one_hot(self) -> Flags:
        return self.schema.one_hot()

    def original(self, rows: Floats) -> Floats:
        return rows * self._scaling[2] + self._scaling[1]

    @cached_property
    def spread(self) -> Floats:
        """Each column's spread, in the form of a guess."""
        spread = np.where(self.one_hot, 1.0, self.own.std(axis=0))
        return np.where(spread > 1e-9, spread, 1.0)

    def whiten(self, rows: Floats) -> Floats:
        """Coordinates in which rows are nearly orthogonal, so that sums of rows are longer."""
        return rows / self.spread if self._whitening is None else rows @ self._whitening

    def plausible(self, rows: Floats) -> Flags:
        """Which could be rows: a level in each category, and numbers like the attacker's."""
        values, (mean, _, scale) = self.original(rows), self._scaling
        slack = 0.1 * EXACT * scale * self.spread
        low, high = self._range
        fits = (values >= low - slack) & (values <= high + slack)
        steps = np.where(self._steps > 0, self._steps, 1.0)
        off_grid = np.abs(values - np.rint(values / steps) * steps) > slack
        filled = (np.abs(values - mean) <= slack) & ~self.one_hot
        good = np.asarray((fits & (~off_grid | (self._steps == 0)) | filled).all(axis=1))
        for span in self.groups:
            good &= np.abs(rows[:, span].sum(axis=1) - 1) < EXACT
        return good

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats, Floats]:
        return self.schema.scaling()

    @cached_property
    def _range(self) -> tuple[Floats, Floats]:
        """Wide, since the others' rows may differ; but a column with no negatives has none."""
        values = self.original(self.own)
        least, most = values.min(axis=0), values.max(axis=0)
        margin = 10 * np.maximum(most - least, self._scaling[2])
        low = np.where(least >= 0, np.maximum(least - margin, 0.0), least - margin)
        binary = self.one_hot | (np.isin(values, (0, 1)).all() and len(values) > 20)
        return np.where(binary, 0.0, low), np.where(binary, 1.0, most + margin)

    @cached_property
    def _steps(self) -> Floats:
        """A decimal place beyond the last that each column is written with; 0 if it has no last."""
        values, steps = self.original(self.own), np.zeros(self.schema.width)
        filled = np.isclose(values, self._scaling[0], rtol=1e-12, atol=0)
        for decimals in range(_MOST_DECIMALS, -1, -1):
            fits = np.isclose(values, values.round(decimals), rtol=1e-12, atol=1e-12) | filled
            steps[fits.all(axis=0)] = 10.0 ** -(decimals + 1)
        return np.where(self.one_hot, 1.0, steps)

    @cached_property
    def _whitening(self) -> Floats | None:
        if self.schema.width > _WIDEST_WHITENED:
            return None
        scaled = self.own / self.spread
        ridge = 1e-3 + (self.schema.width / len(scaled)) ** 4
        values, vectors = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        return np.asarray(
            vectors / np.sqrt(values.clip(min=0) + ridge) / self.spread[:, np.newaxis]
        )
