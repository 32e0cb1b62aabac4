"""What a party works out of its own columns for `secure_moments`, a block of rows at a time."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Floats
from unpooled.arrays.chunks import added_up, extremes
from unpooled.errors import InputError
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.dominance import power_sums, shape_from
from unpooled.stats import moments
from unpooled.stats.secure_moments import Column, figures_of, flags
from unpooled.text import quoted

LARGEST = 1e16
NEVER_ONE = 2.0**42  # stands for the rows outside a level, of which few are no reason to hide it


class OwnScale(NamedTuple):
    """The mean and spread of each column at one party.

    The mean is `least + offset`, in two parts so that a column far from 0 keeps its digits.
    """

    filled: Floats  # how many cells have a value
    least: Floats
    offset: Floats
    spread: Floats  # exactly 0 in a constant column

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Measure a table. NaN is a missing cell, and none may be beyond `LARGEST`."""
        least = np.nan_to_num(extremes(values)[0])
        count, total, _ = moments.sums_about(values, least)
        rough = total / np.maximum(count, 1)
        sums = added_up(values, lambda block: moments.sums_about(values[block] - least, rough))
        _, offset, variance = moments.moments_from(sums, rough)
        return cls(count, least, offset, np.sqrt(variance))

    def deviations(self, values: Floats) -> Floats:
        """Return the values in spreads from their mean, with 0 for a missing cell."""
        deviations = (values - self.least - self.offset) / np.where(self.spread, self.spread, 1.0)
        return np.nan_to_num(deviations, copy=False)


def column_figures(values: Floats, scale: OwnScale, columns: Sequence[Column]) -> dict[str, Input]:
    """Return what a party hands in of each column as a whole."""

    def sums(block: slice) -> Floats:
        cells = values[block]
        plain = [(cells == value).sum(axis=0) for value in (0, 1)]
        return np.vstack([plain, power_sums(scale.deviations(cells))])

    found, count = added_up(values, sums), scale.filled
    marks = flags(columns, "level") | flags(columns, "cell")
    not_one = np.where(marks, NEVER_ONE, count - found[1])
    return {
        "counts": Input(np.array([count, count - found[0], not_one, count > 0]), 0),
        "figures": figures_of(scale.least, scale.offset, scale.spread, columns),
        "shapes": Input(shape_from(found[2:], count)),
    }


def check_range(table: Floats, names: Sequence[str], source: str) -> None:
    if (beyond := (np.abs(extremes(table)) > LARGEST).any(axis=0)).any():
        raise InputError(
            f"{source}, column {quoted(names[int(beyond.argmax())])}: a value is beyond "
            f"{LARGEST:.0e}, which would overflow secure computation. Correct it, or give the "
            "column in larger units."
        )
