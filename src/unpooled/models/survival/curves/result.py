"""Kaplan-Meier curves as they are stored, and as they stand in a paper."""

from typing import Any, ClassVar

import msgspec

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import CurvePoint
from unpooled.models.points import POINT_HEADS, count_in_words, point_cells
from unpooled.models.predictor import (
    NO_PREDICTIONS,
    GroupSize,
    ModelRecord,
    Predictor,
    ResultTable,
    SurvivalPlot,
)
from unpooled.schema.encode import Warn
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table


class Curve(msgspec.Struct, frozen=True, kw_only=True):
    """One group's curve. A suppressed figure is None."""

    group: str | None = None  # None: all rows
    rows: int | None
    events: int | None
    events_rounded: bool
    points: tuple[CurvePoint, ...]
    median: float | None  # also None if the curve does not fall to a half
    grid: float | None  # the median is rounded to the nearest multiple of this

    @property
    def name(self) -> str:
        return "All" if self.group is None else self.group

    @property
    def median_interval(self) -> tuple[float, float | None]:
        """Brookmeyer and Crowley's (1982) 95% interval, widened to the times that are shown."""
        below = [point.time for point in self.points if point.low <= 0.5]
        earlier = (p.time for p in self.points if p.time < min(below, default=float("inf")))
        return max(earlier, default=0.0), next((p.time for p in self.points if p.high <= 0.5), None)


class Curves(Predictor, frozen=True, kw_only=True):
    curves: tuple[Curve, ...]
    times: tuple[float, ...]  # at which they were judged
    unshown: tuple[str, ...] = ()  # the named groups that have no curve
    has_rest: bool = False  # whether some rows are in no curve
    withheld: bool = False  # whether points were left out for the sake of another analysis
    counts_rows: bool = True  # whether any weights were taken as numbers of rows
    predicts: ClassVar[bool] = False

    def scores(self, table: Table | Matrix, study: Study, warn: Warn) -> Floats:
        raise InputError(NO_PREDICTIONS)

    def figures(self, model: ModelRecord) -> dict[str, Any]:
        points = [point.plain(own.group) for own in self.curves for point in own.points]
        return {"curves": points, "medians": list(map(_median_record, self.curves))}

    def tables(self, model: ModelRecord) -> list[ResultTable]:
        figures, naming = self.figures(model), model.naming
        time = naming.column(str(model.study.duration))
        unit = naming.unit(str(model.study.duration))
        median = f"median ({unit})" if unit else f"median {time}"
        heads = ["group", naming.rows, "events", median, "to the nearest", "95% interval"]
        legend = "The interval is widened to the times at which the curve is shown."
        if any(curve.median is None for curve in self.curves):
            legend += " A median is missing if it is not reached, or too few events lie near it."
        medians = list(map(_median_cells, self.curves))
        rows = [[own.name, *point_cells(point)] for own in self.curves for point in own.points]
        curve_heads = ["group", time, *POINT_HEADS] if rows else []
        return [
            ResultTable("Median survival", heads, medians, legend, records=figures["medians"]),
            ResultTable(
                "Kaplan-Meier estimates",
                curve_heads,
                rows,
                _curve_legend(model) if rows else "No time has events enough to be shown.",
                records=figures["curves"],
            ),
        ]

    def group_sizes(self) -> list[GroupSize]:
        groups = (own for own in self.curves if own.group is not None)
        return [GroupSize(own.name, own.rows, own.events, own.events_rounded) for own in groups]

    def survival_plot(self, model: ModelRecord) -> SurvivalPlot | None:
        from_start = getattr(model.study, "entry", None) is None
        curves = {
            curve.name: (CurvePoint(0, curve.rows if from_start else None, 1, 1, 1), *curve.points)
            for curve in self.curves
            if curve.points
        }
        caption = (
            "Kaplan-Meier estimates with pointwise 95% intervals. They are known only at the "
            "marked times, which straight lines join."
        )
        by = model.naming.label(getattr(model.study, "by", None) or "")
        time = model.naming.column(str(model.study.duration))
        return SurvivalPlot(curves, time, by, caption) if curves else None


def _curve_legend(model: ModelRecord) -> str:
    legend, naming = "Intervals are pointwise, on the log-log scale.", model.naming
    if model.study.weights or model.evidence.weighting:
        legend += f" Numbers at risk count {naming.rows}, whatever their weights."
    if model.training.checked:
        legend += (
            f" A {naming.row} whose event is at exactly a shown time is not counted as at risk "
            f"there if some party sees under {model.study.min_count} such {naming.rows} besides "
            "its own."
        )
    return legend


def _median_record(curve: Curve) -> dict[str, Any]:
    low, high = curve.median_interval
    sizes = {"rows": curve.rows, "events": curve.events, "events_rounded": curve.events_rounded}
    median = {"median": curve.median, "grid": curve.grid, "low": low, "high": high}
    return {"group": curve.group, **median, **sizes}


def _median_cells(curve: Curve) -> list[object]:
    low, high = curve.median_interval
    events = None if curve.events is None else count_in_words(curve.events, curve.events_rounded)
    interval = f"{low:,.10g} to {high:,.10g}" if high else f"over {low:,.10g}" if low else None
    return [
        curve.name,
        curve.rows,
        events,
        *(None if value is None else f"{value:,.10g}" for value in (curve.median, curve.grid)),
        interval,
    ]
