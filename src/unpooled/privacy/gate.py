"""The only way out of a party. Each privacy level has its own gate."""

from typing import Any

import numpy as np

from unpooled.arrays import Features, Flags, Indices
from unpooled.errors import PrivacyError
from unpooled.privacy.releases import (
    ColumnNames,
    ColumnTotals,
    HeldOutTotals,
    Hessian,
    Histograms,
    LevelNames,
    LossTotals,
    NewtonTerms,
    OwnMetrics,
    Release,
    SplitColumns,
    T,
    WeightedSum,
)


class Gate:
    """The `basic` level, which lets through all that it knows."""

    withholds = False
    knows: tuple[type[Release[Any]], ...] = (
        ColumnNames, LevelNames, ColumnTotals, LossTotals, HeldOutTotals, WeightedSum, Hessian,
        NewtonTerms, Histograms, OwnMetrics,
    )  # fmt: skip

    def check_kind(self, release: Release[T]) -> None:
        if type(release) not in self.knows:
            raise PrivacyError(
                f"This privacy level does not know a release of the kind {type(release).__name__}, "
                "so it was not sent."
            )

    def screen(self, features: Features, classes: Indices | None) -> Flags:
        """Flag the rows that may take part. Called once, before any sum over them is released."""
        return np.ones(features.shape[0], bool)

    def prepare(self, release: Release[T]) -> Release[T]:
        """Return the release as it may leave. Called once for each; the result is recorded."""
        return type(release)(release.value)

    def admit(self, release: Release[T]) -> bool:
        """Take a prepared release into account, and say whether it may leave.

        After a restart this sees the recorded releases again, in order.
        """
        return True


class EngineGate(Gate):
    """The `mpc` level. No sum passes here; the engine lists what it opens."""

    knows = (ColumnNames, LevelNames, SplitColumns, OwnMetrics)
