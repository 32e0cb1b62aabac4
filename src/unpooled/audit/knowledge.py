"""What a row looks like, as far as the schema and the attacker's own rows can tell."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.design import Design
from unpooled.schema.scaling import apply_kernel
from unpooled.schema.types import Category

EXACT = 1e-5  # in standard deviations: a guess this close to a row is that row
_MOST_DECIMALS = 8
_WIDEST_WHITENED = 600
_MOST_VALUES = 100  # of a number that is taken for a category
_MOST_CELLS = 10_000_000


class Knowledge:
    def __init__(
        self, design: Design, own: Floats, cells: Callable[[int], Floats], filled_outside: Floats
    ) -> None:
        self.design = design  # only its public parts are used: schema, objective and joint figures
        self.own = own  # some of the attacker's own rows, in the form of a guess
        self.cells = cells  # all that it trained on in one column, in original units
        self.filled_outside = filled_outside  # granted: the outsiders' cells in each column
        self.schema, self.task, self.study = design.schema, design.task, design.task.study
        self.scaling, self.one_hot = self.schema.scaling(), self.schema.one_hot()
        # The one-hot columns of each category.
        self.groups = [span for part, span in self.schema.spans() if isinstance(part, Category)]

    @property
    def labels_matter(self) -> bool:
        """Whether a label changes how its row's derivative moves with the weights.

        If not, the labels add the same to every round, and could be dealt to the rows in any way.
        """
        return self.task.objective.loss.kinked or self.study.class_weight is not None

    def original(self, rows: Floats) -> Floats:
        return rows * self.scaling.scale + self.scaling.centre

    def standardised(self, values: Floats) -> Floats:
        return (values - self.scaling.centre) / self.scaling.scale

    def inputs(self, rows: Floats) -> Floats:
        """What the weights apply to, the intercept's 1 included."""
        return np.column_stack([apply_kernel(rows, self.schema), np.ones(len(rows))])

    def possible_rows(self, most: int, absent: Flags | None = None) -> Floats | None:
        """Every mix of levels and of numbers like the attacker's, or None if that is over `most`.

        Levels in the columns `absent` are left out.
        """
        choices: list[Floats] = []
        for feature, span in self.schema.spans():
            if isinstance(feature, Category):
                levels = np.eye(feature.width)
                choices.append(levels if absent is None else levels[~absent[span]])
                continue
            for column in range(span.start, span.stop):
                choices.append(values := self._values(column)[:, np.newaxis])
                if len(values) > _MOST_VALUES or math.prod(map(len, choices)) > most:
                    return None
        sizes = [len(choice) for choice in choices]
        if not 0 < math.prod(sizes) <= min(most, _MOST_CELLS // self.schema.inputs):
            return None
        numbers, parts = np.arange(math.prod(sizes)), []
        for choice in choices:
            numbers, picks = np.divmod(numbers, len(choice))
            parts.append(choice[picks])
        return self.standardised(np.hstack(parts))

    def _values(self, column: int) -> Floats:
        """The attacker's own, any that a short scale skips, and the mean if it fills gaps."""
        mean, centre, scale = (part[column] for part in self.scaling)
        values, step = self.own[:, column] * scale + centre, self.grid[column]
        if not step:
            return np.asarray(values[np.unique(values.round(9), return_index=True)[1]])
        points = np.unique(np.rint(values[~np.isclose(values, mean, 1e-12, 0)] / step))
        if len(points) and points[-1] - points[0] < 2 * len(points):
            points = np.arange(points[0], points[-1] + 1)
        support = self.design.support
        gaps = not len(points) or (support is not None and support[column] < self.task.total_rows)
        on_grid = np.isclose(points * step, mean, 1e-12, 0).any()
        return np.append(points * step, [mean] if gaps and not on_grid else [])

    @cached_property
    def grid(self) -> Floats:
        """The last decimal place that each column is written with; 0 if it has no last."""
        return np.where(self.one_hot, 1.0, 10 * self._steps)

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
        values, (mean, _, scale) = self.original(rows), self.scaling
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
    def _range(self) -> tuple[Floats, Floats]:
        """Wide, since the others' rows may differ; but a column with no negatives has none."""
        values = self.original(self.own)
        least, most = values.min(axis=0), values.max(axis=0)
        margin = 10 * np.maximum(most - least, self.scaling.scale)
        low = np.where(least >= 0, np.maximum(least - margin, 0.0), least - margin)
        binary = self.one_hot | (np.isin(values, (0, 1)).all() and len(values) > 20)
        return np.where(binary, 0.0, low), np.where(binary, 1.0, most + margin)

    @cached_property
    def _steps(self) -> Floats:
        """A decimal place beyond the last that each column is written with; 0 if it has no last."""
        values, steps = self.original(self.own), np.zeros(self.schema.width)
        filled = np.isclose(values, self.scaling.mean, rtol=1e-12, atol=0)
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
        whitening = vectors / np.sqrt(values.clip(min=0) + ridge)
        return np.asarray(whitening / self.spread[:, np.newaxis])
