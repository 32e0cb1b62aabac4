"""A model's estimates, tests, subgroups and curves, as tables and as plain values for JSON."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from unpooled.evidence import Estimate, HypothesisTest, Subgroups
from unpooled.models.model import Model
from unpooled.models.points import POINT_HEADS, point_cells
from unpooled.models.predictor import ResultTable
from unpooled.text import listed

RANDOM_EFFECTS = "random effects"
_INTERVAL = 4  # the place of the estimate's own interval in the table of estimates


def inference_tables(model: Model) -> Iterator[ResultTable]:
    yield from _estimates(model)
    yield from _tests(model)
    yield from _subgroups(model)
    yield from _splines(model)
    yield from _baseline(model)
    yield from _balance(model)


def ratio_name(model: Model) -> str:
    """What the exponential of an estimate is; empty if it means nothing."""
    kind = model.family.ratio(model.study) if model.evidence.intervals else None
    return f"{kind} ratio" if kind else ""


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.2g}"


def short(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _estimates(model: Model) -> Iterator[ResultTable]:
    if estimates := model.evidence.intervals:
        heads = ["column", "against", "estimate", "std. error", "95% interval", "p"]
        heads += [ratio_name(model), "95% interval"] if ratio_name(model) else []
        counts = _count_columns(estimates)
        rows = [
            [*_estimate(own)[: len(heads)], *(cells[place] for cells in counts.values())]
            for place, own in enumerate(estimates)
        ]
        heads += counts
        if counts:  # the ratio's interval says the same, and a page has no room for both
            heads, *rows = (line[:_INTERVAL] + line[_INTERVAL + 1 :] for line in (heads, *rows))
        yield ResultTable(
            "Estimates, in original units",
            heads,
            rows,
            " ".join(_notes_on_estimates(model)),
            left=2,
            records=msgspec.to_builtins(estimates),
        )


def _notes_on_estimates(model: Model) -> Iterator[str]:
    estimates = model.evidence.intervals or ()
    if event := model.event_in_words:
        yield f"The event is {event}."
    if model.study.settings().get("errors") == "robust":
        yield "Standard errors are robust."
    if any(own.at for own in estimates):
        yield 'An estimate with "at" holds only at those values of the other columns.'
    if ratio_name(model) and not all(own.ratio for own in estimates):
        yield "A spline's columns mean nothing one by one, so they have no ratio."
    if model.training.checked and any(own.events and not own.rows for own in estimates):
        yield "Person-time, and any sum of counts, is rounded by a few rows' worth."
    if model.training.unvaried:
        yield f"A comparison with {listed(model.training.unvaried)} has no finite estimate."
    yield from filter(None, [model.suppression()])


def _estimate(e: Estimate) -> list[str]:
    ratio = e.ratio
    return [
        e.caption,
        e.reference or "",
        short(e.estimate if abs(e.estimate) > 1e-9 * e.standard_error else 0.0),
        short(e.standard_error),
        f"{e.low:.4g} to {e.high:.4g}",
        p_value(e.p_value),
        short(ratio.value) if ratio else "-",
        f"{short(ratio.low)} to {short(ratio.high)}" if ratio else "-",
    ]


def _count_columns(estimates: Sequence[Estimate]) -> dict[str, list[str]]:
    """Set each level's events and person-time against those of its reference, under their heads."""

    def events(count: int | UnsetType, rows: int | UnsetType) -> str:
        return "/".join(f"{own:,}" for own in (count, rows) if own is not UNSET)

    def against(*texts: str) -> str:
        return " vs ".join(filter(None, texts))

    has_rows = any(own.rows for own in estimates)
    columns = {
        "events/rows" if has_rows else "events": [
            against(events(own.events, own.rows), events(own.reference_events, own.reference_rows))
            for own in estimates
        ],
        "person-time": [
            against(*(f"{t:,.10g}" for t in (own.person_time, own.reference_person_time) if t))
            for own in estimates
        ],
    }
    return {head: cells for head, cells in columns.items() if any(cells)}


def _tests(model: Model) -> Iterator[ResultTable]:
    if tests := model.evidence.tests:
        lines = [[own.name, _statistic(own), own.df, p_value(own.p_value)] for own in tests]
        legend = " ".join(model.family.notes_on_tests(model))
        heads, records = ["test", "chi-squared", "df", "p"], msgspec.to_builtins(tests)
        yield ResultTable("Tests", heads, lines, legend, records=records, is_supplement=True)


def _statistic(test: HypothesisTest) -> str:
    return f"{float(f'{test.statistic:.3g}'):,g}"


def _subgroups(model: Model) -> Iterator[ResultTable]:
    if not (found := model.evidence.subgroups):
        return
    heads = ["subgroup", "effect", ratio_name(model) or "estimate", "95% interval", "p"]
    counts = _count_columns([effect for own in found for _, effect in _lines_of(own)])
    cells, rows = zip(*counts.values(), strict=True), list[list[object]]()
    for own in found:
        test = p_value(own.interaction.p_value) if own.interaction else None
        rows.append([own.column, *[""] * 4, test, *[""] * len(counts)])
        for level, effect in _lines_of(own):
            rows.append([f"  {level}", effect.name, *_effect(effect), "", *next(cells, ())])
    yield ResultTable(
        "Subgroups",
        [*heads, "p, interaction", *counts],
        rows,
        " ".join(note for own in found for note in _notes_on_subgroups(own)),
        left=2,
        records=model.evidence.plain()["subgroups"],
        is_supplement=True,
    )


def _lines_of(subgroups: Subgroups) -> list[tuple[str, Estimate]]:
    """List each level's effects, and then any random-effects estimates."""
    pooled = [(RANDOM_EFFECTS, own.effect) for own in subgroups.heterogeneity]
    return [*((own.level, own.effect) for own in subgroups.effects), *pooled]


def _effect(effect: Estimate) -> list[str]:
    value, low, high = (
        effect.ratio[1:] if effect.ratio else (effect.estimate, effect.low, effect.high)
    )
    return [short(value), f"{short(low)} to {short(high)}", p_value(effect.p_value)]


def _notes_on_subgroups(subgroups: Subgroups) -> Iterator[str]:
    if subgroups.failure:
        yield f"There are no effects by {subgroups.column}. {subgroups.failure}"
    if subgroups.lacking:
        yield (
            f"An effect is missing for {subgroups.column} {listed(subgroups.lacking)}: it would "
            "rest on too few rows, or has no finite estimate. It is not in the test either."
        )
    for own in subgroups.heterogeneity:
        yield (
            f"For {own.effect.name} across {own.parties} parties, I² is {own.i_squared:.0%} and τ² "
            f"is {own.tau_squared:.3g}."
        )


def _splines(model: Model) -> Iterator[ResultTable]:
    ratio, records = ratio_name(model), model.evidence.plain()["splines"]
    for curve in model.evidence.splines:
        rows: list[list[Any]] = []
        for point in curve.points:
            ends = (point.estimate, point.low, point.high)
            value, low, high = (short(math.exp(min(end, 700)) if ratio else end) for end in ends)
            rows.append([f"{point.value:,.5g}", value, f"{low} to {high}"])
        yield ResultTable(
            f"Curve of {curve.term}",
            [curve.column, ratio or "difference", "95% interval"],
            rows,
            f"Against {curve.column} = {curve.reference:,.10g}.",
            records=[own for own in records if own["term"] == curve.term],
            is_supplement=True,
        )


def _baseline(model: Model) -> Iterator[ResultTable]:
    if (baseline := model.evidence.baseline) is None or not baseline.points:
        return
    relative = f"exp(score {-baseline.score:+.6g})" if baseline.score else "exp(score)"
    yield ResultTable(
        "Baseline survival",
        [str(model.study.duration), *POINT_HEADS],
        list(map(point_cells, baseline.points)),
        "For a row of mean numbers and reference levels. Another row's survival is this to the "
        f"power {relative}.",
        records=model.evidence.plain()["curves"],
        is_supplement=True,
    )


def _balance(model: Model) -> Iterator[ResultTable]:
    if (weighting := model.evidence.weighting) is None:
        return
    rows = [
        [
            own.column + ("" if own.level is None else f"={own.level}"),
            *(None if smd is None else f"{smd:z.3f}" for smd in (own.smd_before, own.smd_after)),
        ]
        for own in weighting.balance
    ]
    legend = f"Standardised differences: the rows with {weighting.treated}, less the others."
    if any(own.smd_before is None for own in weighting.balance):
        legend += " One is missing where a group has too few rows with that value."
    heads, records = ["column", "before", "after"], model.evidence.plain()["balance"]
    yield ResultTable("Balance", heads, rows, legend, records=records, is_supplement=True)
