"""What a training protocol is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.chunks import stored
from unpooled.arrays.rows import Rows
from unpooled.evidence import Stopped
from unpooled.models.linear.extras import Extras
from unpooled.models.linear.objective import FeatureStatistics, Objective, ObjectiveOf
from unpooled.models.linear.options import LinearStudy
from unpooled.privacy.releases import Release, T, WeightedSum
from unpooled.stats.contrasts import Contrasts
from unpooled.stats.tallies import Scored, predicted_classes


@dataclass(frozen=True)
class Task:
    study: LinearStudy
    objective: Objective
    objective_of: ObjectiveOf
    rows: Rows  # this party's
    total_rows: int
    statistics: FeatureStatistics
    heaviest_class: float = 1.0  # the largest class weight
    places: tuple[Indices, int] | None = None  # of these rows, among how many that the guard knows
    contrasts: Contrasts = field(default_factory=Contrasts)
    scarce: tuple[Sequence[int], Sequence[int]] = ((), ())  # the rare columns, and the absent ones
    extras: Extras = field(default_factory=dict)  # of all of this party's rows

    def part(self, rows: Indices, total_rows: int) -> "Task":
        places = (stored(rows, self.rows.storage), len(self.rows))
        return replace(self, rows=self.rows.take(rows), total_rows=total_rows, places=places)

    def weighted(self, value: T, row_weights: Floats | None) -> Release[T]:
        """Declare `value` to the gate as a sum of these rows with these weights."""
        return WeightedSum(value, row_weights=self.among_all(row_weights))

    def among_all(self, row_weights: Floats | None) -> Floats | None:
        """Spread these rows' weights over all rows that the guard knows, with 0 for the rest."""
        if self.places is None or row_weights is None:
            return row_weights
        places, count = self.places
        spread = self.rows.storage.array((len(row_weights), count))
        for chunk in self.rows.storage.chunks(len(places), 4 * len(row_weights)):
            spread[:, places[chunk]] = row_weights[:, chunk]
        return spread

    def with_alpha(self, alpha: float) -> "Task":
        study = msgspec.structs.replace(self.study, alpha=alpha)
        return replace(
            self, study=study, objective=self.objective_of(study, self.objective.outputs)
        )

    def scored(self, rows: Rows, weights: Floats, truth: Floats | None = None) -> Scored:
        """Pair the rows' scores with `truth`, which is by default the rows' training labels."""
        scores, link = rows.scores(weights), self.objective.loss.link
        scores = link.inverse(scores) if self.study.regresses else scores
        return Scored(scores, self.truth_of(rows) if truth is None else truth)

    def truth_of(self, rows: Rows) -> Floats:
        """Return each row's class, or its centred numeric label."""
        if not self.study.classifies:
            return np.asarray(rows.targets[0])
        truth = rows.storage.array(len(rows))
        for chunk in rows.storage.chunks(len(rows), 2 * len(rows.targets)):
            truth[chunk] = predicted_classes(rows.targets[:, chunk])
        return truth


class Optimum(msgspec.Struct, frozen=True):
    """What intervals need to know of the optimum."""

    loss: float  # added up over the rows
    covariance: tuple[Floats, Floats]  # a `Covariance` of the weights: robust, or before any scale
    free: tuple[int, ...]  # the weights that were estimated
    clusters: int | None = None


class Fit(msgspec.Struct, frozen=True, kw_only=True):
    weights: Floats | None  # None: a guard refused before the first round was complete
    rounds: int
    stopped: Stopped
    objective: float | None = None
    gap_bound: float | None = None
    refused_by: tuple[str, ...] = ()
    settled: bool | None = None  # whether it met tol, or the usual one if that is 0; None: unknown
    diverging: tuple[int, ...] = ()  # the columns whose weights have no limit
    first_gradient: Floats | None = None  # over all rows; each party notes it for itself
    collinear: tuple[int, ...] = ()  # those that kept it from settling
    aside: tuple[int, ...] = ()  # the levels in which the outcome never varies
    unfit: tuple[int, ...] = ()  # the reference levels that leave no weights
    optimum: Optimum | None = None
    events: int | None = None
    dispersion: float | None = None


def places_of(columns: Flags) -> tuple[int, ...]:
    return tuple(np.flatnonzero(columns).tolist())
