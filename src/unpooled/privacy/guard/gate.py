"""The `guarded` level: keep back the rows, and the releases, that would single out a row.

This is disclosure control. It examines linear mixes of weighted sums, so it misses what their
bending gives away as the weights move; `exposure` counts the rows that this puts at risk.
"""

import numpy as np

from unpooled.arrays import Features, Flags, Floats, Indices
from unpooled.arrays.chunks import cut
from unpooled.arrays.storage import MEMORY
from unpooled.errors import PrivacyError
from unpooled.privacy.gate import Gate
from unpooled.privacy.guard.duplicates import MIN_GROUP_SIZE, DuplicateGroups
from unpooled.privacy.guard.leverage import hat_leverage, plainly_below, used_columns
from unpooled.privacy.guard.span import Span
from unpooled.privacy.releases import (
    ColumnNames,
    ColumnTotals,
    HeldOutTotals,
    Hessian,
    LevelNames,
    LossTotals,
    NewtonTerms,
    Release,
    T,
    WeightedSum,
)

COLUMN_LIMIT = 0.99
RELEASE_LIMIT = 0.9
MOST_WITHHELD = 0.05
MOST_COLUMNS = 5000  # the column check takes time in the cube of this

MPC_ADVICE = "--privacy mpc, which needs no guard and opens only the result; "


class Guard(Gate):
    withholds = True
    knows = (
        ColumnNames, LevelNames, ColumnTotals, LossTotals, HeldOutTotals, WeightedSum, Hessian,
        NewtonTerms,
    )  # fmt: skip

    def __init__(self, party: str, kind: str = "Party") -> None:
        self._party = f"{kind} {party}"
        self._closed = False

    def screen(self, features: Features, classes: Indices | None) -> Flags:
        rows = features.shape[0]
        if rows < 2:
            raise PrivacyError(f"{self._party} has too few rows for the guard.")
        keep = np.ones(rows, bool)
        while True:  # to withhold one row can leave another alone
            self._duplicates = DuplicateGroups.of(part := cut(features, keep, None))
            self._personal = self._duplicates.personal(sizes := self._duplicates.sizes())
            exposed = self._by_columns(part, sizes)
            if classes is not None:
                exposed[_alone_in_class(cut(classes, keep, None), self._duplicates)] = True
            if not (exposed := self._duplicates.spread(exposed & self._personal)).any():
                break
            keep[keep] = ~exposed
            if (withheld := rows - np.count_nonzero(keep)) > MOST_WITHHELD * rows:
                raise PrivacyError(
                    f"{self._party} is too small or too wide for the guard: its columns and "
                    f"classes single out at least {withheld:,} of its {rows:,} rows, and "
                    f"the guard withholds at most {MOST_WITHHELD:.0%}."
                )
        self._span = Span(self._personal, self._duplicates.storage)
        self._span.add(sizes)  # the column means are a release
        return keep

    def _by_columns(self, features: Features, sizes: Floats) -> Flags:
        """Flag the groups of duplicates that some mix of columns singles out."""
        exposed = np.zeros(len(sizes), bool)
        if plainly_below(
            features, COLUMN_LIMIT / (1 if self._duplicates.group is None else MIN_GROUP_SIZE - 1)
        ):
            return exposed
        if len(used := used_columns(features)) > MOST_COLUMNS:
            raise PrivacyError(
                f"{self._party} is too wide for the guard: it uses {len(used):,} encoded columns, "
                f"and the guard can check {MOST_COLUMNS:,}."
            )
        leverage = hat_leverage(features, used)
        for chunk in self._duplicates.storage.chunks(len(sizes), 2):
            exposed[chunk] = leverage[chunk] * sizes[chunk] > COLUMN_LIMIT
        return exposed

    def prepare(self, release: Release[T]) -> Release[T]:
        return release

    def admit(self, release: Release[T]) -> bool:
        if isinstance(release, HeldOutTotals):
            return release.rows is None or release.rows >= MIN_GROUP_SIZE
        if isinstance(release, NewtonTerms):
            if (both := release.row_weights) is None:
                return False
            hessian = Hessian(None, row_weights=both[-1])
            return self.admit(hessian) and self.admit(WeightedSum(None, row_weights=both[:-1]))
        if isinstance(release, Hessian):
            if release.row_weights is None:
                return False
            leverage = self._duplicates.merge(release.row_weights)
            return not ((leverage > COLUMN_LIMIT) & self._personal).any()
        if not isinstance(release, WeightedSum):
            return True
        assert release.row_weights is not None
        if not self._closed:
            for row_weights in release.row_weights:
                self._span.add(self._duplicates.merge(row_weights))
            self._closed = self._span.exceeds(RELEASE_LIMIT)
        return not self._closed


def _alone_in_class(classes: Indices, duplicates: DuplicateGroups) -> list[int]:
    """Find the groups that make up a whole class, whose sum the first gradient would show."""
    top = int(classes.max()) + 1
    counts = sum(np.bincount(classes[s], minlength=top) for s in MEMORY.chunks(len(classes)))
    alone = []
    for code in np.flatnonzero((counts > 0) & (counts < MIN_GROUP_SIZE)):
        rows = np.flatnonzero(classes == code)
        if len(groups := set(rows if duplicates.group is None else duplicates.group[rows])) == 1:
            alone.append(int(groups.pop()))
    return alone
