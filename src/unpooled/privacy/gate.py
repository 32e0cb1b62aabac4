"""The only way out of a party. Each privacy level is one kind of gate."""

from typing import Generic, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from unpooled.arrays import Features, Flags, Floats, Indices

T = TypeVar("T")

WEIGHED = ("weighted", "hessian")  # the kinds of release that the guard judges by row weights


class Cost(msgspec.Struct, frozen=True):
    """What a series of `times` releases takes from a differential privacy budget."""

    purpose: str
    sensitivity: float
    share: float
    times: int = 1


class Budget(NamedTuple):
    """A share of the privacy budget, for a step that will be taken `repeats` times."""

    purpose: str
    share: float
    repeats: int = 1

    def cost(self, sensitivity: float, times: int = 1) -> Cost:
        return Cost(self.purpose, sensitivity, self.share, times * self.repeats)


class Release(msgspec.Struct, Generic[T], frozen=True):
    """Something computed from a party's rows, with what a gate needs in order to judge it.

    A `header` is column names; `names` are levels and classes; `totals` are counts and sums of one
    number a row; a `weighted` release is the rows themselves, added up with `row_weights`; for a
    `hessian`, `row_weights` holds each row's leverage in it.
    """

    kind: Literal["header", "names", "totals", "weighted", "hessian"]
    value: T
    row_weights: Floats | None = None
    cost: Cost | None = None
    rows: int | None = None  # how many rows the totals are over, where that is a chosen few


class Gate:
    """The `basic` level, which lets everything through."""

    withholds = False

    def screen(self, features: Features, classes: Indices | None) -> Flags:
        """Which rows may take part. Called once, before any sum over them is released."""
        return np.ones(features.shape[0], bool)

    def prepare(self, release: Release[T]) -> Release[T]:
        """The release as it may leave. Called once for each; the result is recorded."""
        return Release(release.kind, release.value)

    def admit(self, release: Release[T]) -> bool:
        """Take a prepared release into account, and say whether it may leave.

        After a restart this sees the recorded releases again, in order.
        """
        return True
