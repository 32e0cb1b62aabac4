"""A table of split columns, as `Moments` takes it: all of it is worked out in secret.

A party need not know which of its rows have matched, so it cannot say their counts, means and
spreads. It hands in its columns on the scale of its whole table, with flags to count by.
"""

from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.arithmetic import magnitude, negative
from unpooled.mpc.floating import inverse_sqrt
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input, RowInput
from unpooled.stats.own_columns import NEVER_ONE, OwnScale
from unpooled.stats.secure_moments import FINEST, FINEST_SHARE, WIDE_BITS, Column, flags

_ROW_BITS = 48  # so that the matched rows may have a far smaller spread than the whole table
_FINEST_SPREAD_BITS = 20  # below that of the whole table
_LARGE_UNIT_BITS = 20  # a unit under 2 to minus this is handed in apart, so that both fit the ring
_MEAN_STEPS = 3  # each of which gives a mean about 20 more bits


def column_inputs(values: Floats, columns: Sequence[Column]) -> dict[str, Input]:
    """Return what a party hands in of its own columns, which have NaN for a missing cell."""
    scale, is_filled = OwnScale.of(values), ~np.isnan(values)
    units = 2.0 ** np.ceil(np.log2(np.maximum(scale.spread, 2.0**-WIDE_BITS)))
    is_large = units >= 2.0**-_LARGE_UNIT_BITS
    whole_units = [units * is_large * 2**_LARGE_UNIT_BITS, units * ~is_large * 2.0**WIDE_BITS]
    return {
        "rows": RowInput(scale._replace(spread=units).deviations(values), _ROW_BITS),
        "present": RowInput(1.0 * is_filled[:, flags(columns, "gaps")], 0),
        "nonzero": RowInput(1.0 * (is_filled & (values != 0)), 0),
        "not one": RowInput(1.0 * (is_filled & (values != 1)), 0),
        "origins": Input(np.array([scale.least, scale.offset]), WIDE_BITS),
        "units": Input(np.array(whole_units), 0),
    }


def side_by_side(settings: Settings, inputs: Inputs, name: str) -> Secret:
    """Join one of the parties' `column_inputs`, with its columns in the model's order."""
    owners = np.array(settings.owners)
    owners = owners[flags(settings.columns, "gaps")] if name == "present" else owners
    joined = concatenate([party[name] for party in inputs], axis=1)
    return joined[:, owners.argsort(kind="stable").argsort()]


def matched_table(settings: Settings, inputs: Inputs) -> dict[str, Secret]:
    """Return the inputs that one party would hand in if it held the whole joined table."""
    rows, present, nonzero, not_one, origins, units = (
        side_by_side(settings, inputs, name)
        for name in ("rows", "present", "nonzero", "not one", "origins", "units")
    )
    columns, gaps = settings.columns, flags(settings.columns, "gaps")
    count = _replaced(rows.engine.constant(np.full(len(gaps), len(rows)), 0), gaps, present.sum(0))
    per_root = inverse_sqrt(count.widened(40)).fixed.as_factor()
    per_row, total, mean = (per_root * per_root).as_factor(), rows.sum(axis=0), 0 * rows[0]
    for _ in range(_MEAN_STEPS):
        mean += (total - count * mean).times(per_row).rounded(_ROW_BITS)
    deviations = rows - mean
    deviations = _replaced(deviations, gaps, deviations[:, gaps] * present).as_factor(_ROW_BITS)
    squares = deviations.times(deviations).sum(axis=0)
    per_length = inverse_sqrt(squares).fixed.as_factor()
    spread = (squares.rounded(WIDE_BITS).times(per_length).rounded() * per_root).rounded()
    standardised = deviations.times((per_length * (count * per_root)).rounded()).as_factor()

    nonzero, not_one = nonzero.sum(axis=0), not_one.sum(axis=0)
    constant, fine, empty, zeros, ones = negative(
        squares - count.scaled(3 - 2 * _ROW_BITS),
        squares - count.scaled(-2 * _FINEST_SPREAD_BITS),
        *(x - 1 for x in (count, nonzero, not_one)),
    )
    constant, fine, ones = constant + empty, fine + empty, ones - empty
    mean = (1 - zeros - ones) * (origins.sum(axis=0) + _in_units(mean.rounded(), units)) + ones
    spread = (1 - fine) * _in_units(spread, units) + (fine - constant).scaled(-WIDE_BITS)
    marks = flags(columns, "level") | flags(columns, "cell")
    counts = stack([count, nonzero, not_one * ~marks + NEVER_ONE * marks, 1 - empty])
    table = {"rows": standardised, "present": present, "counts": counts}
    table["figures"] = _figures(mean, spread, columns)
    if settings.check:
        table |= {"few": counts[:3] < settings.min_count, "shapes": _shapes(standardised, per_row)}
    if settings.check and settings.check.cells:
        table["cells"] = stack([party["cells"].sum(axis=0) for party in inputs]).sum(axis=0)
    return table


def _replaced(table: Secret, columns: Flags, values: Secret) -> Secret:
    joined = concatenate([values, table[..., ~columns]], axis=-1)
    return joined[..., (~columns).argsort(kind="stable").argsort()]


def _in_units(values: Secret, units: Secret) -> Secret:
    large, small = values.times(units[0]), values.times(units[1])
    return large.scaled(-_LARGE_UNIT_BITS) + small.scaled(-WIDE_BITS).rounded(WIDE_BITS)


def _figures(mean: Secret, spread: Secret, columns: Sequence[Column]) -> Secret:
    """Do as `figures_of` does."""
    size = magnitude(mean)
    finest = size.scaled(int(np.log2(FINEST_SHARE))).rounded(WIDE_BITS) + FINEST
    reach = finest + size * ~flags(columns, "centred") + np.array([c.least_unit for c in columns])
    return stack([mean, 0 * mean, spread, finest, reach])


def _shapes(standardised: Secret, per_row: Secret) -> Secret:
    """Do as `shape_of` does."""
    squares = (standardised * standardised).as_factor()
    means = (stack([squares * standardised, squares * squares]).sum(axis=1) * per_row).rounded()
    return stack([means[0], (means[1] * inverse_sqrt(means[1]).fixed).rounded()])
