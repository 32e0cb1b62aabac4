"""Signs that a party's column does not mean what the others' does. Only that party is told."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.text import roughly

_FEWEST_VALUES = 10
_CODE = re.compile(r"-1|-[789]|-?(77+|88+|9+[789])")


class Whole(NamedTuple):
    """What a sample cannot say of the column that it was drawn from."""

    own: tuple[float, float, float]  # count, mean and variance
    extremes: tuple[float, float]
    count_of: Callable[[float], int]


def drift_warning(
    values: Floats,
    count: float,
    mean: float,
    variance: float,
    whole: Whole | None = None,
    rounded: bool = False,
) -> str | None:
    """Compare one party's values with the joint count, mean and variance of their column.

    With `whole`, the values may be a sample. Joint figures that are `rounded` are quoted as they
    are, since taking this party's out of them can leave little but the rounding.
    """
    values = values[~np.isnan(values)]
    if len(values) < _FEWEST_VALUES:
        return None
    whole = whole or Whole(
        (len(values), float(values.mean()), float(values.var())),
        (float(values.min()), float(values.max())),
        lambda value: int(np.count_nonzero(values == value)),
    )
    if stray := _stray_code(values, whole):
        return stray
    own_count, own_mean, own_variance = whole.own
    own_mean = min(max(own_mean, whole.extremes[0]), whole.extremes[1])  # against rounding
    rest, own_spread = count - own_count, math.sqrt(own_variance)
    if rest >= _FEWEST_VALUES:
        their_mean = mean - (own_mean - mean) * own_count / rest
        squares = count * variance - own_count * (own_variance + (own_mean - mean) ** 2)
        their_spread = np.sqrt(max(squares / rest - (their_mean - mean) ** 2, 0.0))
        apart = abs(own_mean - their_mean)
        low, high = whole.extremes
        if high - low == 1 and np.isin(values, (low, high)).all() and their_spread < 0.6:
            margin = 0.02 + 0.6 / math.sqrt(rest)  # under mpc the joint mean is rounded
            if not low - margin <= their_mean <= high + margin:
                return (
                    f"is coded {low:g} and {high:g} here, but its mean at the other parties is "
                    f"{their_mean:.2g}. Check that all parties use the same codes"
                )
        if low == high in (0, 1) and abs(variance - mean * (1 - mean)) < 0.1 * variance:
            return None  # an indicator of the site
        far = apart > 3 * np.hypot(own_spread, their_spread) / np.sqrt(2) + 1e-9 * abs(mean)
        narrow, wide = sorted([own_spread, their_spread])
        rescaled = 1e-6 * wide < narrow < wide / 50 and not rounded
        all_zero = not any(whole.extremes) and apart > 1.5 * their_spread > 0 and apart > 1
        if far or rescaled or all_zero:
            theirs, spread = f"{their_mean:.4g} and {their_spread:.3g} there", math.sqrt(variance)
            if rounded or their_spread < 1e-6 * spread:
                theirs = f"about {roughly(mean, 3)} and {roughly(spread)} over all parties"
            return (
                f"is far from the other parties' (mean {own_mean:.4g} and spread {own_spread:.3g} "
                f"here, {theirs}). Check its units, and whether a code such as 0 stands for missing"
            )
    others = values[values != 0]
    zeros = len(values) - len(others)
    if zeros > len(values) / 50 and len(others) >= 2 * _FEWEST_VALUES and others.min() > 0:
        apart_from_zero = others.mean() > 4 * others.std()
        if apart_from_zero and len(np.unique(others)) >= _FEWEST_VALUES:
            return (
                f"is 0 in {whole.count_of(0.0):,} rows, far below its other values. "
                "If 0 stands for missing, empty those cells"
            )
    return None


def _stray_code(values: Floats, whole: Whole) -> str | None:
    """A usual code for missing, such as -999, that lies far beyond all other values."""
    for code in whole.extremes:
        if not _CODE.fullmatch(f"{code:.15g}"):
            continue
        others = values[values != code]
        varied = len(np.unique(others[:10_000])) >= _FEWEST_VALUES
        if varied and np.abs(others - code).min() > 4 * others.std():
            return (
                f"is {code:.15g} in {whole.count_of(code):,} rows, far from its other values. "
                f"If that stands for missing, pass --missing-values={code:.15g}"
            )
    return None
