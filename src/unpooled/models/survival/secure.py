"""Cox regression on secret shares.

Who sends what: each party sorts its rows by time, and hands in shares of them with their times and
strata. Unless the strata include `party`, the engine merges the parties' rows in secret.
Who learns what: the result, the number of events, and the step, if any, at which some row's hazard
first lies far from the typical one. No time, order or tie is opened.
What is assumed: as for the other linear models.
"""

import math

import numpy as np

from unpooled.arrays import Indices
from unpooled.arrays.scan import Segments, following
from unpooled.models.linear.secure.inputs import PartyRows, pooled_inputs
from unpooled.models.linear.secure.likelihood import Evaluation, SecureLikelihood
from unpooled.models.linear.secure.problem import Problem, Refusal
from unpooled.models.linear.secure.training import Trainer
from unpooled.models.regression.secure.training import RegressionTrainer, RegressionTraining, column
from unpooled.models.survival.openings import EVENT_COUNT, HAZARD_RANGE
from unpooled.models.survival.partial_likelihood import Events, PartialLikelihood, PartialLoss
from unpooled.models.survival.risk_sets import RiskSets, risk_order
from unpooled.models.survival.timeline import Timeline, merged_timelines
from unpooled.mpc import functions
from unpooled.mpc.arithmetic import exponential
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, decide
from unpooled.mpc.job import Inputs
from unpooled.mpc.opened import REFUSAL
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import merged, repeats, running_maximum
from unpooled.privacy.disclosure.outside import coarse_count, safe_counts
from unpooled.stats.newton import Curve

_PLAIN_SCORE = 8  # up to this size, the hazards of all rows can share one unit
_STRATUM_STEP_BITS = 40  # sets each stratum's scores above all of the one before


class CoxTraining(RegressionTraining, frozen=True, kw_only=True):
    merges: bool
    has_strata: bool
    judges_strata: bool  # whether parties may share a stratum of which one holds few rows

    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _CoxTrainer(engine, self, inputs)

    def order(self, part: PartyRows) -> Indices:
        assert part.labels is not None
        return risk_order(part.extras["stratum"], part.extras["time"], part.labels)

    def row_inputs(self, part: PartyRows) -> dict[str, Input]:
        assert part.labels is not None
        timeline = Timeline.of(part.extras, part.labels)
        inputs = super().row_inputs(part) | {"keys": timeline.keys()}
        events = round(part.labels.sum())
        inputs["events"] = column(
            np.array([events, coarse_count(events, self.settings.min_count)]), 0
        )
        if self.judges_strata:
            strata = np.unique_all(part.extras["stratum"])
            sizes = strata.counts.astype(np.float64)
            inputs["own stratum size"] = column(sizes[strata.inverse_indices], 0)
        if "cluster" in inputs:
            inputs["cluster"] = column(part.extras["cluster"], 0)
        return inputs


class _CoxTrainer(RegressionTrainer):
    def __init__(self, engine: Engine, program: CoxTraining, inputs: Inputs) -> None:
        super().__init__(engine, program.settings, inputs)
        sizes, counts = self._moments.sizes, stack([own["events"][:, 0] for own in inputs], axis=1)
        if decide(REFUSAL, counts[0].sum() < self._settings.min_count):
            raise Refusal("few events")
        total, is_rounded = safe_counts(counts[0], counts[1], self._settings.min_count)
        self._counts["events"] = Figure(EVENT_COUNT, total)
        self._counts["events_rounded"] = Figure(EVENT_COUNT, is_rounded)
        owners = np.repeat(np.arange(len(sizes)), sizes)[:, np.newaxis]
        rows = {"table": self._table} | self._extras
        rows |= {} if self._sample_weights is None else {"weights": self._sample_weights}
        if "cluster" in rows:
            rows["cluster"] += owners * self._moments.rows
        if "offset" in rows:
            rows["offset"] -= rows["offset"].sum() / self._moments.rows
        if program.judges_strata:
            rows["own size"] = pooled_inputs(inputs, "own stratum size")
        self._sets, rows = merged_timelines(inputs, rows, program.merges, program.has_strata)
        if program.judges_strata:
            self._judge_strata(self._sets.same_stratum, rows.pop("own size"))
        self._table, self._targets = rows.pop("table").as_factor(), rows.pop("events")
        self._sample_weights, self._extras = rows.pop("weights", None), rows

    def _judge_strata(self, continues: Secret, own_sizes: Secret) -> None:
        """Keep an estimate from resting on a stratum in which a party meets few outside rows.

        Rows are compared only within a stratum. So a term that varies there alone would place
        those few among that party's own times.
        """
        ones = self._engine.constant(np.ones(continues.shape), 0)
        both_ways = Segments(concatenate([continues, following(continues)[::-1]]))
        places = both_ways.running_sums(concatenate([ones, ones]))
        others = places[: len(ones)] + places[len(ones) :][::-1] - 1 - own_sizes
        reached = stack([others, others + 1 - self._settings.min_count]) > 0
        meeting_many = reached[1].sum()
        meeting_few = reached[0].sum() - meeting_many
        if decide(REFUSAL, meeting_few > meeting_many):
            raise Refusal("thin strata")
        self._hiding.hide_local_terms(meeting_few > 0)

    def _likelihood(self, problem: Problem) -> SecureLikelihood:
        log_unit = 0 if self._unit is None else self._unit.value * math.log(2)
        return _SecurePartialLikelihood(problem, self._sets, log_unit)

    def _sum_by_cluster(self, residuals: Secret) -> Secret:
        if (clusters := self._extras.get("cluster")) is not None:
            clusters, residuals = merged([clusters, residuals], [1] * len(residuals))
            self._extras = {"cluster": repeats(clusters)}
        return super()._sum_by_cluster(residuals)


class _SecurePartialLikelihood(SecureLikelihood):
    least = -64.0

    def __init__(self, problem: Problem, sets: RiskSets, log_unit: Secret | int) -> None:
        """Set up the events. `log_unit` is the log of what the rows' weights were divided by."""
        super().__init__(problem, PartialLoss())
        self._sets, self._is_wide = sets, False
        self._events = Events.of(sets, problem.targets, problem.sample_weights)
        self._constant = self._events.counts.sum() * log_unit

    def at(self, table: Secret, variables: Secret) -> Evaluation:
        sets, scores = self._in_range(self.scores(table, variables))
        found = PartialLikelihood(sets, self._events, table, scores)
        curve = Curve(found.loss + self._constant, found.gradient, found.hessian)
        return Evaluation(curve, found.residuals, found.score_residuals)

    def _in_range(self, scores: Secret) -> tuple[RiskSets, Secret]:
        """Return risk sets and scores whose exponentials fit the fixed point.

        Once a score has been large, each is measured from about the largest in its risk set, as in
        a running log-sum-exp. That more than doubles the turns of a step, so it waits until then.
        """
        sets = self._sets
        if not self._is_wide:
            far = stack([_PLAIN_SCORE - scores, _PLAIN_SCORE + scores]).roughly_negative()
            self._is_wide = bool(decide(HAZARD_RANGE, far.sum() > 0))
        if not self._is_wide:
            return sets, scores
        floors = functions.cumsum(1 - sets.same_stratum).scaled(_STRATUM_STEP_BITS)
        origins = sets.at_end_of_tie(running_maximum(scores.rounded(0) + floors) - floors)
        falls = origins[:-1] - origins[1:]
        # Most factors are exp(0), whose small error would otherwise grow from row to row.
        factors = exponential(concatenate([0 * origins[:1], falls])).value
        return sets.discounted((factors * (2 - factors[:1])).rounded()), scores - origins
