"""Cox regression on secret shares.

Who sends what: each party sorts its rows by time, and hands in shares of them with their times and
strata. With entries it hands each in twice more, in the order of all exits and entries. Unless the
strata include `party`, the engine merges the parties' rows in secret.
Who learns what: the result, the number of events, and the step, if any, at which some row's hazard
first lies far from the typical one. No time, order or tie is opened.
What is assumed: as for the other linear models.
"""

import math

import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.arrays.scan import Segments, following
from unpooled.models.linear.openings import TESTS_MADE
from unpooled.models.linear.secure.inputs import PartyRows, pooled_inputs
from unpooled.models.linear.secure.likelihood import SecureLikelihood
from unpooled.models.linear.secure.problem import Problem, Refusal, Solution
from unpooled.models.linear.secure.results import Units
from unpooled.models.linear.secure.training import Trainer
from unpooled.models.regression.secure.training import RegressionTrainer, RegressionTraining, column
from unpooled.models.survival.openings import CURVE_TIMES, EVENT_COUNT
from unpooled.models.survival.proportional_hazards import clock_of, tested_columns, uncommon_events
from unpooled.models.survival.risk_sets import risk_order
from unpooled.models.survival.secure_findings import SecretFit
from unpooled.models.survival.secure_likelihood import SecurePartialLikelihood
from unpooled.models.survival.timeline import Timeline, merged_timelines
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.functions import any_of
from unpooled.mpc.job import Inputs
from unpooled.mpc.opened import REFUSAL
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import merged, repeats
from unpooled.privacy.disclosure.curves import FollowUp, follow_up_inputs, with_event_weights
from unpooled.privacy.disclosure.outside import coarse_count, is_thin, safe_counts


class CoxTraining(RegressionTraining, frozen=True, kw_only=True):
    merges: bool
    has_strata: bool
    judges_strata: bool  # whether parties may share a stratum of which one holds few rows
    has_entries: bool = False
    tests_hazards: bool = False
    times: tuple[float, ...] = ()  # at which the baseline is opened
    other_times: tuple[float, ...] = ()

    def trainer(self, engine: Engine, inputs: Inputs) -> Trainer:
        return _CoxTrainer(engine, self, inputs)

    def arranged(self, part: PartyRows) -> tuple[PartyRows, dict[str, Input]]:
        part, inputs = super().arranged(part)
        assert part.labels is not None
        repeats = Timeline.of(part.extras, part.labels).rows if self.has_entries else None
        return part._replace(repeats=repeats), inputs

    def order(self, part: PartyRows) -> Indices:
        assert part.labels is not None
        return risk_order(part.extras["stratum"], part.extras["time"], part.labels)

    def row_inputs(self, part: PartyRows) -> dict[str, Input]:
        """Return what goes with each record of the party's `Timeline`, and its counts of events."""
        assert part.labels is not None
        timeline, fewest = Timeline.of(part.extras, part.labels), self.settings.min_count
        extras = {name: values[timeline.rows] for name, values in part.extras.items()}
        inputs = super().row_inputs(part._replace(extras=extras)) | {"keys": timeline.keys()}
        events = round(part.labels.sum())
        inputs["events"] = column(np.array([events, coarse_count(events, fewest)]), 0)
        if self.judges_strata:
            strata = np.unique_all(timeline.strata)
            inputs["own stratum size"] = column(strata.counts[strata.inverse_indices], 0)
        if "cluster" in inputs:
            inputs["cluster"] = column(extras["cluster"], 0)
        if self.has_entries:
            inputs["signs"] = column(timeline.signs, 0)
            if "cluster" not in inputs and self.settings.errors != "model":
                inputs["row"] = column(timeline.rows, 0)
        if self.tests_hazards and self.settings.check:
            table = (
                part.features if isinstance(part.features, np.ndarray) else part.features.toarray()
            )
            inputs["uncommon events"] = Input(uncommon_events(table, part.labels), 0)
        if self.times:
            members, weights = timeline.signs[:, np.newaxis], extras.get("weights")
            inputs |= follow_up_inputs(
                timeline.times, timeline.events, members, weights, self.has_entries
            )
        return inputs


class _CoxTrainer(RegressionTrainer):
    def __init__(self, engine: Engine, program: CoxTraining, inputs: Inputs) -> None:
        super().__init__(engine, program.settings, inputs)
        self._program, fewest = program, self._settings.min_count
        counts = stack([own["events"][:, 0] for own in inputs], axis=1)
        total, is_rounded = safe_counts(counts[0], counts[1], fewest)
        self._few_events = self._with_few_events(inputs, is_rounded)
        if decide(REFUSAL, counts[0].sum() < fewest):
            raise Refusal("few events")
        if self._settings.focus is None:  # a subgroup's fit can lack a few rows of the main one
            self._counts["events"] = Figure(EVENT_COUNT, total)
            self._counts["events_rounded"] = Figure(EVENT_COUNT, is_rounded)
        if program.times:
            self._follow_up = FollowUp(with_event_weights(inputs), fewest)
            grid = np.array(program.times)
            self._may_show = self._follow_up.may_show([grid], program.other_times)[0]
        self._merge(inputs)

    def _with_few_events(self, inputs: Inputs, in_all: Secret) -> Secret | None:
        """Return 1 for each column that sets a few outside events apart, or for all if they are."""
        if "uncommon events" not in inputs[0]:
            return None
        counts = stack([own["uncommon events"] for own in inputs])
        return any_of(is_thin(counts, self._settings.min_count)) | in_all

    def _merge(self, inputs: Inputs) -> None:
        """Put the table and all that goes with its rows in the order of time."""
        program, sizes = self._program, [len(own["keys"]) for own in inputs]
        rows = {"table": self._table} | self._extras
        rows |= {} if self._sample_weights is None else {"weights": self._sample_weights}
        for name in ("signs", "row", "own stratum size", "times"):
            if name in inputs[0]:
                rows[name] = pooled_inputs(inputs, name).reshape(-1, 1)
        for name in {"cluster", "row"} & rows.keys():
            rows[name] += np.repeat(np.arange(len(sizes)), sizes)[:, np.newaxis] * sum(sizes)
        if "offset" in rows:
            rows["offset"] -= rows["offset"].sum() / sum(sizes)
        self._sets, rows = merged_timelines(inputs, rows, program.merges, program.has_strata)
        if program.judges_strata:
            fewest = self._settings.min_count * (1 + program.has_entries)
            self._judge_strata(self._sets.same_stratum, rows.pop("own stratum size"), fewest)
        self._table, self._targets = rows.pop("table").as_factor(), rows.pop("events")
        self._sample_weights, self._extras = rows.pop("weights", None), rows

    def _judge_strata(self, continues: Secret, own_sizes: Secret, fewest: int) -> None:
        """Keep an estimate from resting on a stratum in which a party meets few outside rows.

        Rows are compared only within a stratum. So a term that varies there alone would place
        those few among that party's own times. Sizes and `fewest` count records.
        """
        ones = self._engine.constant(np.ones(continues.shape), 0)
        both_ways = Segments(concatenate([continues, following(continues)[::-1]]))
        places = both_ways.running_sums(concatenate([ones, ones]))
        others = places[: len(ones)] + places[len(ones) :][::-1] - 1 - own_sizes
        reached = stack([others, others + 1 - fewest]) > 0
        meeting_many = reached[1].sum()
        meeting_few = reached[0].sum() - meeting_many
        if decide(REFUSAL, meeting_few > meeting_many):
            raise Refusal("thin strata")
        self._hiding.hide_local_terms(meeting_few > 0)

    def _likelihood(self, problem: Problem) -> SecureLikelihood:
        log_unit = 0 if self._unit is None else self._unit.value * math.log(2)
        self._partial = SecurePartialLikelihood(problem, self._sets, log_unit)
        if self._program.tests_hazards:  # here it shares the turns in which the table is whitened
            signs = problem.extras.get("signs", 0 * problem.targets + 1)
            self._clock = clock_of(self._sets, problem.targets, signs)
        return self._partial

    def _sum_by_cluster(self, residuals: Secret) -> Secret:
        """Sum within clusters. With none, a row's entry still belongs with its exit."""
        if (groups := self._extras.get("cluster", self._extras.get("row"))) is None:
            return residuals
        groups, residuals = merged([groups, residuals], [1] * len(residuals))
        if "cluster" not in self._extras:
            return residuals[::2] + residuals[1::2]
        self._extras = self._extras | {"cluster": repeats(groups)}
        return super()._sum_by_cluster(residuals)

    def _further_findings(
        self, problem: Problem, solution: Solution, units: Units
    ) -> dict[str, Findings]:
        if not self._program.tests_hazards:
            return super()._further_findings(problem, solution, units)
        fit = SecretFit(self._settings, problem, solution, units, self._newton, self._partial)
        tested, times = self._tested(problem.used), np.array(self._program.times)
        found = {}
        if len(times):
            shown = decide(CURVE_TIMES, self._may_show)
            found["baseline"] = fit.baseline(self._follow_up, times, shown)
        found["hazard_tests"] = fit.hazard_tests(self._clock, tested)
        return found | super()._further_findings(problem, solution, units)

    def _tested(self, fitted: Flags) -> list[Flags]:
        few = np.zeros(len(fitted), bool)
        hidden = self._hiding.hidden | self._rare
        if self._few_events is not None:
            few = decide(TESTS_MADE, self._few_events * ~hidden)
        return tested_columns(self._settings.terms, fitted, hidden, few)
