"""Standardising the parties' columns in secret, so that no sum over rows is shown.

Each party hands in its columns on their own mean and spread, and those two figures in a wide
format. The engine joins the figures (Chan, Golub and LeVeque, 1979) and moves each party's rows to
the joint scale. So a party needs to hear nothing before it hands in, and columns of very different
sizes all keep their precision.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.mpc.arithmetic import magnitude, nearest, negative, reciprocal
from unpooled.mpc.exit import decide
from unpooled.mpc.floating import Exponent, Floating, inverse_sqrt
from unpooled.mpc.opened import COLUMN_SUPPORT
from unpooled.mpc.secret import PRODUCT_BITS, Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.mpc.tall import rows_of, stacked
from unpooled.privacy.disclosure.dominance import Distributions, is_dominated
from unpooled.privacy.disclosure.outside import outside, outside_sizes
from unpooled.stats import moments

FINEST, FINEST_SHARE = 2.0**-36, 2.0**-35  # of a spread, by itself and beside its mean
WIDE_BITS, _LOWEST, _HIGHEST = 60, -36, 56
_COARSE_BITS = 24
_FINEST_MEAN = 10  # bits below its spread
_DOMINANCE_BITS = 20  # of the most rows whose fourth powers the ring holds, at a spread of 1


class Column(msgspec.Struct, frozen=True, array_like=True):
    """Says how an encoded column is treated. Inside the engine its mean square is at most 1."""

    level: bool  # whether it marks a level, and so holds zeros and ones
    gaps: bool  # whether cells may be missing
    centred: bool  # inside the engine
    scaled: bool  # whether the model's weight is for one standard deviation, or for one unit
    shows_mean: bool  # whether the model holds its mean
    least_unit: float = 0.0  # magnifying a column beyond this would only magnify its penalty
    cell: bool = False  # whether it marks a cell of several categories, in zeros and ones
    # Whether it must not show that no row holds it, where it would show that a few do.
    veiled: bool = False
    beside: bool = False  # whether it is there only for the disclosure check, and shows nothing


class Support(msgspec.Struct, frozen=True):
    """What is shown of the columns before training. The disclosure check counts outside rows."""

    seldom: list[bool]  # under `min_count` rows have a value
    few_nonzero: list[bool]  # under `min_count` have one that is not 0
    few_not_one: list[bool]
    constant: list[bool]
    too_fine: list[bool]  # it varies, but by less than the engine can hold

    @property
    def rare(self) -> Flags:
        return np.asarray(np.logical_or(self.few_nonzero, self.few_not_one))


def figures_of(first: Floats, offset: Floats, spread: Floats, columns: Sequence[Column]) -> Input:
    """Return the figures of columns whose mean is `first + offset`, with the limits that follow."""
    size = np.abs(first + offset)
    finest = np.maximum(size * FINEST_SHARE, FINEST)
    reach = finest + size * ~flags(columns, "centred") + [c.least_unit for c in columns]
    spread = np.where(spread > 0, np.maximum(spread, 2.0**-WIDE_BITS), 0.0)
    return Input(np.array([first, offset, spread, finest, reach]), WIDE_BITS)


def flags(columns: Sequence[Column], name: str) -> Flags:
    return np.array([getattr(column, name) for column in columns], bool)


def ones_of(row_counts: Indices) -> Floats:
    """Return the column of ones of a table in which each row stands for so many."""
    return np.sqrt(row_counts)[:, np.newaxis]


class RoundedMeans(NamedTuple):
    """Of every column, its mean and spread in a form that is fit to be opened."""

    means: Floating
    spreads: Floating
    standardised: Secret  # that mean on the engine's scale


class Moments:
    """The joint means and spreads. Most fields are in a secret power of two of each column."""

    def __init__(
        self,
        inputs: Sequence[Mapping[str, Secret]],
        row_counts: Sequence[Indices],
        columns: Sequence[Column],
        min_count: int,
        thin: Secret | None = None,
    ) -> None:
        """Find the `support`. `thin` adds to its first three flags, in the same order.

        `row_counts` says, for each party, how many of its rows each handed-in row stands for.
        """
        self._inputs, self.columns = inputs, columns
        self.row_counts = np.concatenate(row_counts)
        self.sizes = [int(counts.sum()) for counts in row_counts]
        self.rows = sum(self.sizes)
        counts, figures = (stack([party[k] for party in inputs]) for k in ("counts", "figures"))
        self._counts, self._filled = counts[:, 0], (filled := counts[:, 3])
        self.nonzero = counts[:, 1]  # for each party, how many of its cells are
        means, spreads = figures[:, 0] + figures[:, 1], figures[:, 2]

        # Deviations from the first party's mean, which are exactly 0 in a constant column.
        earlier = (filled.T @ np.tri(len(inputs), k=-1).T).T
        totals, doublings = counts[:, :3].sum(axis=0), np.arange(_FINEST_MEAN + 1.0)
        first, few, enough = negative(
            earlier - filled,
            totals - min_count,
            2 ** (doublings[1:] + 2) - 1 - totals[0][:, np.newaxis],
        )
        # A mean's bits below its spread are so few that the sum is left open by two spreads.
        self._precision = Exponent(enough, doublings)
        origin = (first * means).sum(axis=0)
        deviations = filled * (means - origin)
        variation = (magnitude(deviations) + spreads).sum(axis=0)
        typical = variation.scaled(-math.ceil(math.log2(len(inputs)))).rounded(WIDE_BITS)
        self._power = Exponent.of(typical + figures[:, 4].sum(axis=0), _LOWEST, _HIGHEST)
        constant, fine = negative(
            variation.scaled(WIDE_BITS) - 1, variation - figures[:, 3].sum(axis=0)
        )
        self.constant, too_fine = constant, fine - constant
        if thin is not None:
            few = few | thin
            few = concatenate([few[:1], few[1:] | few[:1]])
            constant &= ~(few[0] | ((few[1] | few[2]) * flags(columns, "veiled")))
        shown = concatenate([few, stack([constant, too_fine])]) * ~flags(columns, "beside")
        self.support = Support(*decide(COLUMN_SUPPORT, shown).tolist())
        self._figures = concatenate([origin[np.newaxis], deviations, spreads])

    def join(self) -> None:
        """Work out the pooled means and spreads. No column may be `too_fine`."""
        parties, centred = len(self._inputs), flags(self.columns, "centred")
        figures = self._in_powers(self._figures).as_factor()
        origin, deviations, spreads = figures[0], figures[1 : 1 + parties], figures[1 + parties :]
        shares = self._counts / self.rows
        if has_gaps := flags(self.columns, "gaps").any():
            filled = concatenate([shares.sum(axis=0)[np.newaxis], outside(shares)])
            inverses = reciprocal(filled, 1 / self.rows)
            self._filled_share, self._per_outside = filled[0], inverses[1:] * (1 / self.rows)
            shares *= inverses[0]
        else:
            others = np.maximum(outside_sizes(self.sizes), 1)[:, np.newaxis]
            self._filled_share, self._per_outside = 0 * shares[0] + 1, 0 * shares + 1 / others
        parts = moments.Moments(shares.as_factor(), deviations, spreads**2)
        offset = parts.deviations_from(0).sum(axis=0).rounded()
        variance = parts.squares_about(offset).sum(axis=0)
        self._mean: Secret = origin + offset
        deviations = (deviations - offset) * self._filled if has_gaps else deviations - offset
        uncentred = self._mean * ~centred
        least = np.array([column.least_unit for column in self.columns])
        floors = np.minimum(least[:, np.newaxis] * 2.0**-self._power.candidates, 2.0) ** 2
        floor = (self._power.reaches * np.diff(floors)).sum(axis=-1) + floors[:, 0]
        constant = self.constant
        self._squares = stack(
            [variance + uncentred**2 + floor + constant * centred, variance + constant]
        )
        roots = inverse_sqrt(self._squares)
        self._unit_root, self._spread_root = roots.at(0), roots.at(1)
        inverses = roots.fixed.as_factor()
        self._inverse_unit, self._inverse_spread = inverses[0], inverses[1]
        parts_of_rows = concatenate([spreads, deviations, uncentred[np.newaxis]])
        maps = (parts_of_rows * inverses[:, np.newaxis]).rounded()
        self._maps, self._in_spreads = maps[0], maps[1]

    def standardised(
        self, used: Flags, tables: Sequence[Mapping[str, Secret]] | None = None
    ) -> Secret:
        """Return all parties' rows of these columns, with a missing cell at the mean.

        `tables` has some of each party's rows, in place of all.
        """
        rows = sum(len(party["rows"]) for party in tables or self._inputs)
        return stacked((rows, len(used)), self.standardiser(used, tables))

    def standardiser(
        self, used: Flags, tables: Sequence[Mapping[str, Secret]] | None = None
    ) -> Callable[[slice], Secret]:
        """Return a function that gives a chunk of the `standardised` rows."""
        counts = None if tables or (self.row_counts == 1).all() else self.row_counts
        tables = tables or self._inputs
        parties, gaps = len(tables), flags(self.columns, "gaps")
        maps = self._maps[:, used].as_factor()
        slopes, shifts, gappy = maps[:parties], maps[parties:-1], gaps[used]
        constants = shifts * ~gappy + maps[-1]
        rows, present = ([party[k] for party in tables] for k in ("rows", "present"))
        owners = np.repeat(np.arange(parties), list(map(len, rows)))
        order = np.argsort(np.argsort(~gappy, kind="stable"))

        def standardise(chunk: slice) -> Secret:
            owner = owners[chunk]
            shift = (
                constants[owner] if counts is None else constants[owner] * ones_of(counts[chunk])
            )
            part = rows_of(rows, chunk)[:, used] * slopes[owner]
            if gappy.any():
                filled = rows_of(present, chunk)[:, used[gaps]]
                shifted = part[:, gappy] + filled * shifts[:, gappy][owner]
                part = concatenate([shifted, part[:, ~gappy]], axis=1)[:, order]
            return (part + shift).rounded()

        return standardise

    def dominated(self, judged: Flags) -> Secret:
        """Return whether one value dominates each of these columns for some party."""
        parties, shapes = len(self._inputs), stack([party["shapes"] for party in self._inputs])
        shrink = max(math.ceil((self.rows.bit_length() - _DOMINANCE_BITS) / 2), 0)
        in_spreads = self._in_spreads.scaled(-shrink)
        spreads, means = in_spreads[:parties], in_spreads[parties:-1]
        parts = Distributions(*(x[..., judged] for x in (self._counts, means, spreads, shapes)))
        return is_dominated(parts, self._per_outside[:, judged], least=4.0**-shrink)

    @property
    def inverse_units(self) -> Floating:
        """What a column's own numbers are multiplied by inside the engine."""
        return self._unit_root.floating.shifted(-self._power.value)

    @property
    def units(self) -> Floating:
        root = self._unit_root
        squares = root.half.divide(root.half.divide(self._squares[0].rounded(PRODUCT_BITS)))
        return Floating(squares * root.mantissa, root.half.value + self._power.value)

    @property
    def model_units(self) -> Floating:
        """What the columns that the model's weights apply to are multiplied by in the engine."""
        scaled, plain = flags(self.columns, "scaled"), self.inverse_units
        # A constant column keeps its own unit. Any other that is scaled may lack only its centring.
        scaled &= ~np.array(self.support.constant)
        ratio = self._squares[1] * self._inverse_spread * self._inverse_unit
        return Floating(plain.mantissa * ~scaled + ratio * scaled, plain.exponent * ~scaled)

    @property
    def zeros(self) -> Secret:
        """Where 0 lies on each column's scale."""
        return -(self._mean * flags(self.columns, "centred")) * self._inverse_unit

    def rounded_means(self, by_filled_share: bool = False) -> RoundedMeans:
        """Round each mean and spread to a power of two that is a small share of that spread.

        A model fills gaps with the rounded mean, and so moves those rows with it. `by_filled_share`
        leaves their share out of `standardised`, so that scores are right on average.
        """
        half, precision = self._spread_root.half, self._precision
        figures = stack([self._mean, (self._squares[1] * self._inverse_spread).rounded()])
        steps = nearest(half.divide(figures) * precision.power(1))
        rounded = (steps[0] * half.power(1)).times(precision.inverse_power)
        shift = (rounded - self._mean) * flags(self.columns, "centred") * self._inverse_unit
        exponents = half.value + self._power.value - precision.value
        return RoundedMeans(
            Floating(steps[0], exponents),
            Floating(steps[1], exponents),
            shift * self._filled_share if by_filled_share else shift,
        )

    def _in_powers(self, wide: Secret) -> Secret:
        """Divide by each column's power of two, in two parts since one product would overflow."""
        coarse, powers = wide.rounded(_COARSE_BITS), self._power.candidates
        bits = _HIGHEST + _COARSE_BITS
        tables = (2.0 ** (bits - taken - powers) for taken in (_COARSE_BITS, WIDE_BITS))
        factors = stack([self._power.look_up(np.floor(table)) for table in tables])
        parts = stack([coarse.scaled(_COARSE_BITS), (wide - coarse).scaled(WIDE_BITS)])
        return (parts * factors[:, np.newaxis]).sum(axis=0).scaled(-bits)
