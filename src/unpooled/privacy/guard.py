"""The `guarded` level: keep back the rows, and the releases, that would single out a row.

It stops the recoveries that the audit tries. It is not a proof: it examines linear mixes of
weighted sums, and lets names and totals pass, unless fewer than five rows are held out.
"""

import numpy as np

from unpooled.arrays import Features, Flags, Indices
from unpooled.errors import PrivacyError
from unpooled.privacy.gate import Gate, Release, T
from unpooled.privacy.leverage import CROWD, Span, Twins, hat_leverage, used_columns

COLUMN_LIMIT = 0.99
RELEASE_LIMIT = 0.9
MOST_WITHHELD = 0.05
MOST_COLUMNS = 5000  # the column check takes time in the cube of this

CHOICES = (
    "What would work: fewer columns (--features, --drop) or fewer levels (a higher --min-count); "
    "--privacy mpc, which shows only the final model and serves the smallest sites; "
    "--privacy dp, which adds noise and has a proof; or --privacy basic, if every party accepts "
    "that rows can be worked out."
)


class Guard(Gate):
    withholds = True

    def __init__(self, party: str) -> None:
        self._party = party
        self._closed = False

    def screen(self, features: Features, classes: Indices | None) -> Flags:
        rows = features.shape[0]
        if rows < 2:
            raise PrivacyError(f"{self._party} has too few rows for the guard. {CHOICES}")
        columns = len(used_columns(features))
        if columns > MOST_COLUMNS:
            raise PrivacyError(
                f"{self._party} is too wide for the guard: it uses {columns:,} encoded columns, "
                f"and the guard can check {MOST_COLUMNS:,}. {CHOICES}"
            )
        kept = np.arange(rows)
        while True:  # to withhold one row can leave another alone
            part = features if len(kept) == rows else features[kept]
            self._twins = Twins.of(part)
            exposed = _exposed(part, None if classes is None else classes[kept], self._twins)
            if not exposed.any():
                break
            kept = kept[~exposed]
            if rows - len(kept) > MOST_WITHHELD * rows:
                raise PrivacyError(
                    f"{self._party} is too small or too wide for the guard: its columns and "
                    f"classes single out at least {rows - len(kept):,} of its {rows:,} rows, and "
                    f"the guard withholds at most {MOST_WITHHELD:.0%}. {CHOICES}"
                )
        self._span = Span(len(self._twins.sizes))
        self._span.add(self._twins.sizes.astype(np.float64))  # the column means are a release
        keep = np.zeros(rows, bool)
        keep[kept] = True
        return keep

    def prepare(self, release: Release[T]) -> Release[T]:
        return release

    def admit(self, release: Release[T]) -> bool:
        if release.kind not in ("weighted", "hessian"):
            return release.rows is None or release.rows >= CROWD
        assert release.row_weights is not None
        if release.kind == "hessian":
            leverage = self._twins.merge(release.row_weights[0])
            return not (leverage[self._twins.personal] > COLUMN_LIMIT).any()
        if not self._closed:
            for row_weights in release.row_weights:
                self._span.add(self._twins.merge(row_weights))
            highest = self._span.leverage.max(where=self._twins.personal, initial=0.0)
            self._closed = bool(highest > RELEASE_LIMIT)
        return not self._closed


def _exposed(features: Features, classes: Indices | None, twins: Twins) -> Flags:
    sizes, personal = twins.sizes[twins.group], twins.personal[twins.group]
    exposed = hat_leverage(features) * sizes > COLUMN_LIMIT
    if classes is not None:
        # The first gradient gives each class's sum, so a class must not be one row's alone.
        _, class_of = np.unique(classes, return_inverse=True)
        pairs = np.unique(class_of * len(twins.sizes) + twins.group)
        alone = np.bincount(pairs // len(twins.sizes))[class_of] == 1
        exposed |= np.isin(twins.group, twins.group[alone])
    return np.asarray(exposed & personal)
