"""`kaplan-meier` as a family."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import BeyondEngine, InputError
from unpooled.evidence import Evidence, Training
from unpooled.models.describe.options import By
from unpooled.models.family import Family, FittedModel
from unpooled.models.linear.openings import TEST_STATISTICS, TESTS_MADE, WHOLE_WEIGHTS
from unpooled.models.model import Model
from unpooled.models.regression.propensity.weighting import (
    Propensities,
    WeightedRun,
    check_weighting,
    weighting_openings,
    weighting_releases,
)
from unpooled.models.survival import timed
from unpooled.models.survival.curves import program
from unpooled.models.survival.curves.result import Curves
from unpooled.models.survival.openings import CURVE_POINTS, CURVE_TIMES
from unpooled.models.survival.points import times_left_out
from unpooled.models.survival.timeline import Timeline
from unpooled.models.weighting import (
    WEIGHTING,
    Estimand,
    Propensity,
    by_treatment,
    propensity_columns,
    weighting_conflicts,
)
from unpooled.mpc.opened import REFUSAL, ROW_COUNTS, Opening
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.schema.encode import Warn
from unpooled.schema.ordinal import ordinal
from unpooled.schema.party_table import PartyTable, among
from unpooled.schema.targets import labels_of
from unpooled.schema.types import OTHER_LEVEL, Category, Schema
from unpooled.stats.inference import chi_squared_test
from unpooled.study.base import Study
from unpooled.study.privacy import Privacy
from unpooled.tables.table import Table
from unpooled.text import counted, listed, quoted

MOST_GROUPS = 64
_NOT_TAKEN = ("label", "formula", "features", "drop")


class CurveStudy(Study, frozen=True, kw_only=True):
    """The options of Kaplan-Meier curves. Their `label` is the column of events."""

    time: timed.Time = None
    event: timed.Event = None
    entry: timed.Entry = None
    times: timed.Times = ()
    by: By = None
    propensity: Propensity = None
    estimand: Estimand = "ate"

    other_times: tuple[float, ...] = ()  # at which the study's other analyses open survival
    is_regrouped: bool = False  # whether one of those has curves of this time by another column

    @property
    def duration(self) -> str | None:
        return self.time

    @property
    def needs_event(self) -> bool:
        return True

    @property
    def grouping(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.by]))

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        groups = {"--by": self.grouping, "--propensity": propensity_columns(self)}
        return super().named_columns | timed.timed_columns(self) | groups

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name not in _NOT_TAKEN}


class KaplanMeier(Family[CurveStudy]):
    name, estimator_type, Options, Predictor = "kaplan-meier", "survival", CurveStudy, Curves
    takes, levels = WEIGHTING | {"weights", "positive"}, (Privacy.MPC,)

    async def fit(self, party: Party[CurveStudy], table: AgreedTable) -> FittedModel:
        study, local, warn = party.study, table.local, party.listener.warn
        for warning in timed.repeated_ids(local, study):
            warn(warning)
        assert isinstance(local.table, Table)
        names, groups = _groups(table, study, warn)
        events = labels_of(local, table.schema.label, study, warn)
        timeline = Timeline.of(timed.row_times(local.table, study), events)
        inputs = program.curve_inputs(
            timeline, groups, local.weights, study.entry is not None, study.min_count
        )
        work = program.KaplanMeierCurves(
            min_count=study.min_count,
            times=study.times,
            other_times=study.other_times,
            is_regrouped=study.is_regrouped and study.checks_disclosure,
        )
        about = "secret shares of each row's time and event, and of any entry, group and weight"
        run = None
        if (propensities := await Propensities.agree(party, table)) is None:
            found = await securely(party, work, inputs, program.Opened, about)
        else:
            run = WeightedRun(party, local, propensities)
            rows = (
                (np.arange(local.n_rows), timeline.rows) if study.entry else (timeline.rows, None)
            )
            found = await run.securely(work, inputs, program.Opened, about, *rows)
        if not found.curves:
            raise _no_group(study) if found.has_rest else _too_large(found.rows)
        fitted = _fitted(found, names, table.schema)
        return run.with_balance(fitted) if run else fitted

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> CurveStudy:
        """Make the study, whose one feature is the column of --by, or else that of --time."""
        study = super().make_study(by_treatment(timed.with_rising_times(given)), trained)
        if any(given.get(name) for name in _NOT_TAKEN) or not (study.time and study.event):
            raise InputError(
                "--model kaplan-meier takes --time COLUMN and --event COLUMN, and --by COLUMN for "
                "groups. It has no --label, --formula, --features or --drop."
            )
        coded = [name for name in study.grouping if not among(study.categorical, name)]
        return msgspec.structs.replace(
            study,
            label=study.event,
            features=(study.by or study.time,),
            categorical=(*study.categorical, *coded),
            missing="drop",
        )

    def conflicts(self, study: CurveStudy) -> Iterator[str]:
        yield from timed.timed_conflicts(study)
        if study.by and any(among(own, study.by) for own in timed.timed_columns(study).values()):
            yield f"{quoted(study.by)} is part of the outcome, so --by needs another column."
        yield from weighting_conflicts(study)
        yield from super().conflicts(study)

    def alone(self, study: CurveStudy) -> CurveStudy:
        raise InputError(
            "--model kaplan-meier merges the times of two parties or more. Give a file for each, "
            "or divide one file with --split-by."
        )

    def check_rows(self, party_table: PartyTable, study: CurveStudy) -> None:
        timed.check_follow_up(party_table, study, opens_survival=True)
        check_weighting(party_table, study)

    def check_size(self, study: CurveStudy, schema: Schema, rows: int) -> None:
        if program.is_too_large(rows * (1 + bool(study.entry)), 1):
            raise _too_large(rows)

    def pair_traffic(self, study: CurveStudy, rows: int, columns: int) -> float:
        """Suppose that there are two groups, if any."""
        return program.pair_bytes(rows * (1 + bool(study.entry)), 3 if study.by else 1)

    def lacks(self, flag: str, study: CurveStudy) -> str:
        return "a party sorts all its rows by time, in its own memory"

    def method(self, study: CurveStudy) -> str:
        return "secure multi-party computation"

    def releases(self, study: CurveStudy) -> list[str]:
        where = "--times" if study.times else "round times"
        protection = (
            f"A time is left out unless {study.min_count} events since the last one shown, and as "
            "many rows that outlast it, lie outside any one party."
            if study.checks_disclosure
            else "No time is left out, so a step can be one person's event."
        )
        return [
            "Secret shares of each row's time and event, and of any entry, group and weight.",
            f"The curves are opened only at {where}. {protection}",
            *weighting_releases(study),
        ]

    def openings(self, study: CurveStudy) -> list[Opening]:
        optional = [TESTS_MADE, TEST_STATISTICS] * bool(study.by) + [WHOLE_WEIGHTS] * bool(
            study.weights
        )
        return [
            ROW_COUNTS,
            REFUSAL,
            CURVE_TIMES,
            CURVE_POINTS,
            *optional,
            *weighting_openings(study),
        ]

    def description(self, model: Model) -> str:
        by = model.naming.label(cast(CurveStudy, model.study).by or "")
        return f"time to the event, in Kaplan-Meier curves by {by}," if by else "time to the event"

    def ending(self, model: Model) -> str:
        return ""

    def details(self, model: Model) -> Iterator[str]:
        study, curves = cast(CurveStudy, model.study), cast(Curves, model.predictor)
        variance = "Greenwood's variance" if curves.counts_rows else "Xie and Liu's variance"
        yield (
            "Survival was estimated by the Kaplan-Meier method, with pointwise 95% intervals from "
            f"{variance} on the log-log scale."
        )
        if study.entry:
            yield f"Each row came at risk after its {model.naming.label(study.entry)}."
        if study.weights:
            kind = "numbers of rows" if curves.counts_rows else "sampling weights"
            yield f"The values of {model.naming.label(study.weights)} were taken as {kind}."
        if model.evidence.tests:
            yield "The curves were compared by the log-rank test."

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        study, curves = cast(CurveStudy, model.study), cast(Curves, model.predictor)
        if curves.unshown:
            yield f"There are too few rows, or none, for a curve of {listed(curves.unshown)}."
        if curves.has_rest:
            yield (
                "Some rows are in a group too small to show. They are in no curve, count of events "
                f"or test. To include them, merge the rare levels of {quoted(study.by or '')}."
            )
        if len(curves.curves) > 1 and not model.evidence.tests:
            yield "There are too few events for the log-rank test, or none while a group is there."
        if curves.withheld:
            yield (
                "Another analysis has curves of the same times. So wherever some rows' curve is "
                "not shown, one more group's is left out, lest a subtraction give it."
            )
        shown = [[point.time for point in curve.points] for curve in curves.curves]
        yield from times_left_out(study, curves.times, shown)


def _groups(table: AgreedTable, study: CurveStudy, warn: Warn) -> tuple[list[str | None], Floats]:
    """Return the names of the groups, and a column for each with 1 for its rows.

    With `--by`, a last group has the rows whose level no party could name.
    """
    if study.by is None:
        return [None], np.ones((table.local.n_rows, 1))
    (by,) = table.schema.columns
    assert isinstance(by, Category)
    if not by.keys:
        raise _no_group(study)
    if len(by.keys) > MOST_GROUPS:
        raise InputError(
            f"{quoted(by.name)} has {len(by.keys):,} levels, and --by takes {MOST_GROUPS}. Group "
            "its values into fewer, in a column of their own."
        )
    places = ordinal(table.local.table, table.schema, warn)
    return [*by.levels, OTHER_LEVEL], (places == np.arange(len(by.keys) + 1)).astype(np.float64)


def _fitted(found: program.Opened, names: list[str | None], schema: Schema) -> FittedModel:
    curves = [msgspec.structs.replace(own, group=names[k]) for k, own in found.curves.items()]
    predictor = Curves(
        schema=schema,
        curves=tuple(curves),
        times=tuple(found.times),
        unshown=tuple(str(name) for k, name in enumerate(names[:-1]) if k not in found.curves),
        has_rest=found.has_rest,
        withheld=found.withheld,
        counts_rows=found.counts_rows,
    )
    events = [curve.events for curve in curves]
    training = Training(
        rows=found.rows,
        events=None if None in events else sum(filter(None, events)),
        rounded=("events",) * any(curve.events_rounded for curve in curves),
    )
    if found.statistic is None:
        return FittedModel(predictor, training)
    test = chi_squared_test("log-rank", found.statistic, len(curves) - 1)
    return FittedModel(predictor, training, Evidence(tests=(test,)))


def _too_large(rows: int) -> BeyondEngine:
    return BeyondEngine(
        f"{rows:,} rows are more than secure computation can sort into these curves. Use fewer "
        "rows or groups, or let one row stand for all that are alike, with --weights."
    )


def _no_group(study: CurveStudy) -> InputError:
    return InputError(
        f"No group has {counted(study.min_count, 'row')} besides one party's own, so there is no "
        "curve to show. Give --by a column with fewer levels, or leave it out."
    )


KAPLAN_MEIER = KaplanMeier()
