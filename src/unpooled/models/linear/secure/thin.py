"""Keeping a penalised model whole: a thin level or flag counts as absent in its few rows.

A column is thin if some party has only a few outside rows in it. At most one party can then hold
`min_count` rows in it. That party's cells stay, and nobody learns whose did not.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.mpc.arithmetic import reciprocal
from unpooled.mpc.floating import Floating
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.privacy.disclosure.outside import is_short
from unpooled.stats.contrasts import Contrasts
from unpooled.stats.secure_moments import Column, Moments, figures_of, ones_of

_LARGEST_UNIT_BITS = 12


def without_thin_cells(
    tables: Sequence[Mapping[str, Secret]], columns: Sequence[Column], thin: Secret
) -> list[dict[str, Secret]]:
    """Make a party's few cells of a thin column missing, 0 or 1, like the rest of that column.

    `thin` is as for `Moments`. Only the figures that place a party's rows on the joint scale need
    change, since a spread of 0 wipes its rows out.
    """
    counts, figures, few = (stack([own[k] for own in tables]) for k in ("counts", "figures", "few"))
    found = few * thin
    kept = ~found[:, 0]
    zeroed = kept & found[:, 1]
    raised = (kept - zeroed) & found[:, 2]
    kept = (kept - zeroed - raised)[:, np.newaxis]

    filled, none, has_value = counts[:, 0], 0 * counts[:, 0], counts[:, 3]
    as_zeros, as_ones = ([filled, *pair, has_value] for pair in ((none, filled), (filled, none)))
    choices = stack([counts, stack(as_zeros, axis=1), stack(as_ones, axis=1)])
    counts = (stack([kept, zeroed[:, np.newaxis], raised[:, np.newaxis]]) * choices).sum(axis=0)

    nothing = np.zeros(len(columns))
    zero, one = (figures_of(nothing + value, nothing, nothing, columns) for value in (0, 1))
    figures = kept * figures + (1 - kept).times(zero.values, bits=zero.bits)
    figures += raised[:, np.newaxis].times(one.values - zero.values, bits=one.bits)
    return [{**own, "counts": counts[k], "figures": figures[k]} for k, own in enumerate(tables)]


class AverageLevels:
    """Gives a row that has lost its level an equal part of each level that can cover it.

    With no level at all, the sum of its category's weights would be that row's residual. So would
    the weight of a level that only one other party holds, if the row had a part in it.
    """

    def __init__(
        self, moments: Moments, contrasts: Contrasts, needed: Flags, min_count: int
    ) -> None:
        """Prepare for a table of the `needed` columns."""
        categories = contrasts.memberships(len(needed)) & needed
        levels = np.flatnonzero(categories.any(axis=0))
        self._is_level = np.isin(np.flatnonzero(needed), levels)
        members = categories[categories.any(axis=1)][:, levels]
        self._owners = members.argmax(axis=0)
        both = Floating.joined([moments.units.at(levels), moments.inverse_units.at(levels)])
        units = both.fixed(_LARGEST_UNIT_BITS).rounded().reshape(2, -1)
        self._sums = (units[0][:, np.newaxis] * (1.0 * members.T)).as_factor()
        self._whole = 1 + moments.zeros[levels][np.newaxis] @ self._sums
        held, memberships = moments.nonzero[:, levels], 1.0 * members.T
        covers = (held > min_count - 1) | ~is_short(held, min_count)[np.newaxis]
        covers |= (covers @ memberships < 1)[:, self._owners]
        most = int(members.sum(axis=1).max())
        shares = reciprocal(covers @ memberships / most, 1 / most) / most
        self._parts = (covers * shares[:, self._owners] * units[1]).as_factor()

    def __call__(self, table: Secret, parties: Indices, row_counts: Indices) -> Secret:
        """Take some rows, the party of each, and how many rows each stands for."""
        levels = table[:, self._is_level]
        lacking = (self._whole * ones_of(row_counts) - levels @ self._sums).as_factor()
        levels += (lacking[:, self._owners] * self._parts[parties]).rounded()
        joined = concatenate([levels, table[:, ~self._is_level]], axis=1)
        return joined[:, np.argsort(np.argsort(~self._is_level, kind="stable"))]
