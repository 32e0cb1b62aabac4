"""Kaplan-Meier curves on secret shares.

Who sends what: each party sorts its rows by time, and hands in shares of their times, events,
groups and weights. The engine merges the parties' rows in secret.
Who learns what: the curves at a few times, each group's size, events and median, and the log-rank
statistic. No row's time, order or tie is opened.
What is assumed: as for `protocols.secure`.
"""

import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.linear.extras import has_fractions
from unpooled.models.linear.openings import TEST_STATISTICS, TESTS_MADE, WHOLE_WEIGHTS
from unpooled.models.linear.secure.inputs import pooled_inputs
from unpooled.models.survival.curves import grids
from unpooled.models.survival.curves.estimator import ProductLimit, Records, log_rank
from unpooled.models.survival.curves.result import Curve
from unpooled.models.survival.openings import CURVE_POINTS, CURVE_TIMES
from unpooled.models.survival.points import curve_figures, opened_points
from unpooled.models.survival.risk_sets import RiskSets
from unpooled.models.survival.timeline import Timeline, merged_timelines, sums_up_to
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.functions import cumsum, where
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import ROW_COUNTS
from unpooled.mpc.quadratic import quadratic_form
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input, Layout
from unpooled.privacy.disclosure.curves import (
    WEIGHT_BITS,
    FollowUp,
    follow_up_inputs,
    spare_points,
    with_event_weights,
)
from unpooled.privacy.disclosure.outside import coarse_count, is_thin, outside, safe_counts
from unpooled.stats.inference import STATISTIC_DIGITS

MOST_CELLS, _CELLS_A_RECORD = 30_000_000, 56  # and four more for each group
_LIGHTEST, _HEAVIEST = -40, 40  # the exponents of a mean weight
_PAIR_BYTES = 60_000, 35_000  # that each of two parties sends for a record, and for each group


class Opened(msgspec.Struct, frozen=True):
    """The result, without the groups' names. It has no curve if there are too many rows."""

    rows: int
    curves: dict[int, Curve] = {}  # by the group's place
    times: list[float] = []  # at which the curves were judged
    statistic: float | None = None
    has_rest: bool = False  # whether some rows are in no curve
    withheld: bool = False  # whether points were left out for the sake of another analysis
    counts_rows: bool = True  # whether any weights were taken as numbers of rows


def curve_inputs(
    timeline: Timeline, groups: Floats, weights: Floats | None, has_entries: bool, min_count: int
) -> dict[str, Input]:
    """Return what a party hands in. `groups` has a column for each, with 1 for its rows."""
    members = groups[timeline.rows] * timeline.signs[:, np.newaxis]
    ordered = None if weights is None else weights[timeline.rows]
    events = np.rint(timeline.events @ members).astype(int).tolist()
    inputs = {
        "size": Input(np.empty((len(groups), 0))),
        "keys": timeline.keys(),
        "events": Input(np.array([events, [coarse_count(n, min_count) for n in events]], float), 0),
        **follow_up_inputs(timeline.times, timeline.events, members, ordered, has_entries),
    }
    if ordered is not None:
        inputs["weights"] = Input(ordered[:, np.newaxis], WEIGHT_BITS)
        inputs["fractions"] = Input(np.array([has_fractions(weights)], np.float64), 0)
    return inputs


def is_too_large(records: int, groups: int) -> bool:
    return records * (_CELLS_A_RECORD + 4 * groups) > MOST_CELLS


def pair_bytes(records: int, groups: int) -> float:
    return float(records * (_PAIR_BYTES[0] + _PAIR_BYTES[1] * groups))


class KaplanMeierCurves(Program, frozen=True, kw_only=True):
    min_count: int
    times: tuple[float, ...]  # none: round times are chosen
    other_times: tuple[float, ...]
    is_regrouped: bool = False

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)  # the shapes of the shares show them
        rows, marks = sum(len(own["size"]) for own in inputs), [own["marks"] for own in inputs]
        if is_too_large(sum(map(len, marks)), marks[0].shape[-1]):
            return Findings.public(Opened(rows))
        return _Estimation(self, with_event_weights(inputs), rows).findings()

    def pair_traffic(self, layouts: Sequence[Layout]) -> float:
        shapes = [layout["marks"][0] for layout in layouts]
        return pair_bytes(sum(shape[0] for shape in shapes), shapes[0][-1])


class _Estimation:
    """Decides which groups and times are shown, and works out their figures."""

    def __init__(self, program: KaplanMeierCurves, inputs: Inputs, rows: int) -> None:
        self._program, self._inputs, self._rows = program, inputs, rows
        every = FollowUp(inputs, program.min_count)
        is_shown = every.are_enough(every.rows[:, np.newaxis])[0] & (every.rows.sum(axis=0) > 0)
        rest = (every.rows * ~is_shown).sum(axis=1)
        bits = stack([rest.sum() > 0, is_thin(rest, program.min_count)])
        found = decide(CURVE_TIMES, concatenate([is_shown, bits]))
        self._groups, self._has_rest, self._rest_is_thin = found[:-2], *map(bool, found[-2:])
        self._counts_rows = "weights" not in inputs[0]
        if "fractions" in inputs[0]:
            fractions = pooled_inputs(inputs, "fractions").sum()
            self._counts_rows = bool(decide(WHOLE_WEIGHTS, fractions < 1))

    def findings(self) -> Findings:
        if not self._groups.any():
            return Findings.public(Opened(self._rows, has_rest=True))
        program = self._program
        follow_up = FollowUp(self._inputs, program.min_count, self._groups)
        spanning = grids.spanning_step(follow_up)
        if len(times := np.array(program.times)):
            shown = decide(CURVE_TIMES, follow_up.may_show([times], program.other_times)[0])
        else:
            times, shown = grids.round_times(follow_up, spanning, program.other_times)
        spares = spare_points(shown, self._has_rest) & program.is_regrouped
        self._withheld, shown = bool(spares.any()), shown & ~spares
        asked, times, shown = times, times[shown.any(axis=1)], shown[shown.any(axis=1)]

        sets, clock, records, unit = self._merged()
        estimate = ProductLimit(sets, records)
        falls = estimate.falls().unbounded
        figures = self._sizes(follow_up) | self._log_rank(follow_up, sets, records, unit)
        figures["median"], steps = self._medians(spanning, clock[::-1], cumsum(falls[::-1]))
        if len(times):
            sums = sums_up_to(clock, stack([falls, estimate.variances().unbounded], axis=1), times)
            errors = Floating.plain(sums[:, 1]).shifted(-unit)
            figures |= curve_figures(follow_up, times, shown, sums[:, 0], errors, False)
        return Findings(figures, lambda opened: self._result(opened, asked, times, steps))

    def _merged(self) -> tuple[RiskSets, Secret, Records, Secret | int]:
        """Return the risk sets, the records' times, the records, and their weights' exponent.

        Weights are divided by a power of two near their mean. Variances must make up for that only
        if the weights count rows, so otherwise the exponent is given as 0.
        """
        marks = pooled_inputs(self._inputs, "marks")[..., self._groups]
        columns = {
            "members": marks[:, 1] - marks[:, 2:].sum(axis=1),
            "times": pooled_inputs(self._inputs, "times").reshape(-1, 1),
        }
        if is_weighted := "weights" in self._inputs[0]:
            weights = pooled_inputs(self._inputs, "weights")
            mean = weights.sum().scaled(-round(math.log2(len(weights))))
            unit = Exponent.of(mean, _LIGHTEST, _HEAVIEST)
            columns["weights"] = unit.divide(weights).rounded()
        sets, rows = merged_timelines(self._inputs, columns)
        ended, clock = rows["members"] * rows["events"], rows["times"][:, 0]
        happened = ended.sum(axis=1).reshape(-1, 1)
        if not is_weighted:
            return sets, clock, Records(ended, rows["members"], happened), 0
        weights = rows["weights"].as_factor()
        records = Records(ended, rows["members"] * weights, happened * weights)
        if self._counts_rows:
            return sets, clock, records._replace(one_row=unit.inverse_power), unit.value
        squares = rows["members"] * (weights * weights).rounded()
        return sets, clock, records._replace(squares=squares), 0

    def _sizes(self, follow_up: FollowUp) -> dict[str, Figure]:
        """Declare each group's rows and events. If the rest are a few rows, one has neither."""
        counts = stack([own["events"][:, self._groups] for own in self._inputs], axis=1)
        events, is_rounded = safe_counts(counts[0], counts[1], self._program.min_count)
        is_enough = follow_up.are_enough(counts[0][:, np.newaxis])[0]
        events, is_rounded = (
            where(is_enough, counts[0].sum(axis=0), events),
            is_rounded & ~is_enough,
        )
        hidden = (np.arange(len(events)) == len(events) - 1) & self._rest_is_thin
        return {
            "rows": Figure(CURVE_POINTS, follow_up.rows.sum(axis=0), hidden=hidden),
            "events": Figure(CURVE_POINTS, stack([events, is_rounded]), hidden=hidden),
        }

    def _log_rank(
        self, follow_up: FollowUp, sets: RiskSets, records: Records, unit: Secret | int
    ) -> dict[str, Figure]:
        if self._groups.sum() < 2:
            return {}
        events = stack([own["events"][0, self._groups].sum() for own in self._inputs])
        needed = self._program.min_count * (outside(follow_up.rows.sum(axis=1)) > 0)
        is_few = outside(events) < needed if follow_up.is_checked else events.sum() < 1
        statistic, is_singular = quadratic_form(*log_rank(sets, records))
        statistic = statistic.shifted(unit)
        hidden = bool(decide(TESTS_MADE, is_few.sum() + is_singular > 0))
        return {"statistic": Figure(TEST_STATISTICS, statistic, STATISTIC_DIGITS, hidden)}

    def _medians(self, spanning: int, clock: Secret, hazards: Secret) -> tuple[Figure, Floats]:
        """Declare each group's median as a number of steps, and return those steps too."""
        found = []
        for column, place in enumerate(np.flatnonzero(self._groups)):
            alone: Flags = np.arange(len(self._groups)) == place
            follow_up = FollowUp(self._inputs, self._program.min_count, alone)
            found.append(grids.rounded_median(follow_up, spanning, clock, hazards[:, column]))
        counts, is_chosen = map(stack, zip(*found, strict=True))
        chosen = decide(CURVE_TIMES, is_chosen)
        places, steps = chosen.argmax(axis=1), grids.median_steps(spanning)
        medians = counts[np.arange(len(places)), places]
        return Figure(CURVE_POINTS, medians, hidden=chosen.sum(axis=1) == 0), steps[places]

    def _result(
        self, opened: Mapping[str, Floats], asked: Floats, times: Floats, steps: Floats
    ) -> Opened:
        curves = {}
        for column, place in enumerate(np.flatnonzero(self._groups).tolist()):
            rows, median = opened["rows"][column], opened["median"][column : column + 1]
            has_median, step = not np.isnan(median[0]), float(steps[column])
            curves[place] = Curve(
                rows=None if np.isnan(rows) else round(rows),
                events=None if np.isnan(rows) else round(opened["events"][0, column]),
                events_rounded=bool(opened["events"][1, column] == 1),
                points=tuple(opened_points(times, opened, column)) if len(times) else (),
                median=grids.multiples(median, step).item() if has_median else None,
                grid=step if has_median else None,
            )
        statistic = float(opened.get("statistic", np.nan))
        tested = None if math.isnan(statistic) else statistic
        notes = self._has_rest, self._withheld, self._counts_rows
        return Opened(self._rows, curves, asked.tolist(), tested, *notes)
