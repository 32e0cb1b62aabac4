"""A model's estimates, tests, subgroups and curves, as tables and as plain values for JSON."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import UNSET, UnsetType

from unpooled.evidence import Estimate, HypothesisTest, Subgroups
from unpooled.models.model import Model
from unpooled.models.naming import Naming
from unpooled.models.points import POINT_HEADS, point_cells
from unpooled.models.predictor import ResultTable
from unpooled.report.digits import effect_digits, interval_digits, p_value
from unpooled.text import listed, quoted

RANDOM_EFFECTS, INTERCEPT = "random effects", "(intercept)"
_INTERVAL = 4  # the place of the estimate's own interval in the table of estimates


def inference_tables(model: Model) -> Iterator[ResultTable]:
    yield from _estimates(model)
    yield from tests_table(model)
    yield from subgroup_table(model)
    yield from spline_tables(model)
    yield from baseline_table(model)
    yield from balance_table(model)


def ratio_name(model: Model) -> str:
    """What the exponential of an estimate is; empty if it means nothing."""
    kind = model.family.ratio(model.study) if model.evidence.intervals else None
    return f"{kind} ratio" if kind else ""


def compared(effect: Estimate, naming: Naming) -> str:
    """Name an effect, with the level that it is measured against."""
    return _caption(effect, naming) + (f" vs {effect.reference}" if effect.reference else "")


def _caption(effect: Estimate, naming: Naming) -> str:
    return naming.term(effect.name) + (f" (at {naming.term(effect.at)})" if effect.at else "")


def subgroup_effects(model: Model) -> list[Estimate]:
    return [own.effect for column in model.evidence.subgroups for own in column.effects]


def short(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _estimates(model: Model) -> Iterator[ResultTable]:
    if estimates := model.evidence.intervals:
        heads = ["column", "against", "estimate", "std. error", "95% interval", "p"]
        heads += [ratio_name(model), "95% interval"] if ratio_name(model) else []
        counts = _count_columns(estimates, model.naming)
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


def effects_table(model: Model) -> Iterator[ResultTable]:
    """Yield a paper's table: the ratios if there are any, or else the estimates themselves."""
    ratio, naming = ratio_name(model), model.naming
    estimates = [own for own in model.evidence.intervals or () if own.ratio or not ratio]
    effects = [own for own in estimates if own.name != INTERCEPT] or estimates
    if not effects:
        return
    counts = _count_columns(effects, naming)
    rows = [
        [compared(own, naming), *_effect(own), *(cells[place] for cells in counts.values())]
        for place, own in enumerate(effects)
    ]
    notes = ["An effect is that of a level against its reference, or of one unit more of a number."]
    if len(effects) > 1:
        notes.append("Each is adjusted for the model's other terms.")
    if model.evidence.weighting:
        notes.append("Estimates are weighted by the propensity of treatment.")
    yield ResultTable(
        f"{ratio or 'estimate'}s".capitalize(),
        ["term", f"{ratio or 'estimate'} (95% interval)", "p", *counts],
        rows,
        " ".join([*notes, *_notes_on_estimates(model)]),
    )


def coefficient_table(model: Model) -> Iterator[ResultTable]:
    """Yield the coefficients behind a paper's table, with their standard errors."""
    if estimates := model.evidence.intervals:
        rows = [[_caption(own, model.naming), *_estimate(own)[2:5]] for own in estimates]
        heads = ["Term", "Coefficient", "Standard error", "95% interval"]
        yield ResultTable("Coefficients, in original units", heads, rows)


def _notes_on_estimates(model: Model) -> Iterator[str]:
    estimates = model.evidence.intervals or ()
    whose = "people's" if model.naming.counts_people else "rows'"
    if event := model.event_in_words:
        yield f"The event is {event}."
    if model.study.settings().get("errors") == "robust":
        yield "Standard errors are robust."
    if any(own.at for own in estimates):
        yield 'An estimate with "at" holds only at those values of the other columns.'
    if ratio_name(model) and not all(own.ratio for own in estimates):
        yield "A spline's columns mean nothing one by one, so they have no ratio."
    if model.training.checked and any(own.events and not own.rows for own in estimates):
        yield f"Person-time, and any sum of counts, is rounded by a few {whose} worth."
    if any(own.person_time for own in estimates) and (time := model.study.duration):
        yield f"Person-time is the sum of the times at risk, in {_unit_of(time, model.naming)}."
    if unvaried := model.naming.listed(model.training.unvaried):
        yield f"A comparison with {unvaried} has no finite estimate."
    yield from filter(None, [model.suppression()])


def _unit_of(column: str, naming: Naming) -> str:
    return naming.unit(column) or f"the unit of {quoted(naming.label(column))}"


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


def _count_columns(estimates: Sequence[Estimate], naming: Naming) -> dict[str, list[str]]:
    """Set each level's events and person-time against those of its reference, under their heads."""

    def events(count: int | UnsetType, rows: int | UnsetType) -> str:
        return "/".join(f"{own:,}" for own in (count, rows) if own is not UNSET)

    def against(*texts: str) -> str:
        return " vs ".join(filter(None, texts))

    has_rows = any(own.rows for own in estimates)
    columns = {
        f"events/{naming.rows}" if has_rows else "events": [
            against(events(own.events, own.rows), events(own.reference_events, own.reference_rows))
            for own in estimates
        ],
        "person-time": [
            against(*(f"{t:,.10g}" for t in (own.person_time, own.reference_person_time) if t))
            for own in estimates
        ],
    }
    return {head: cells for head, cells in columns.items() if any(cells)}


def tests_table(model: Model) -> Iterator[ResultTable]:
    if tests := model.evidence.tests:
        lines = [
            [_test_name(own.name, model.naming), _statistic(own), own.df, p_value(own.p_value)]
            for own in tests
        ]
        legend = " ".join(model.family.notes_on_tests(model))
        heads, records = ["test", "chi-squared", "df", "p"], msgspec.to_builtins(tests)
        yield ResultTable("Tests", heads, lines, legend, records=records, is_supplement=True)


def _test_name(name: str, naming: Naming) -> str:
    kind = next((own for own in ("log-rank", "proportional hazards") if name.startswith(own)), "")
    if term := name.removeprefix(kind).removeprefix(": "):
        return f"{kind}: " * bool(kind) + naming.term(term, units=False)
    return name


def _statistic(test: HypothesisTest) -> str:
    return "<0.01" if test.statistic < 0.01 else f"{float(f'{test.statistic:.3g}'):,g}"


def subgroup_table(model: Model) -> Iterator[ResultTable]:
    if not (found := model.evidence.subgroups):
        return
    naming, shown = model.naming, [effect for own in found for _, effect in _lines_of(own)]
    names = list(dict.fromkeys(compared(effect, naming) for effect in shown))
    counts = _count_columns(shown, naming)
    cells, rows = zip(*counts.values(), strict=True), list[list[object]]()
    for own in found:
        test = p_value(own.interaction.p_value) if own.interaction else None
        rows.append([naming.column(own.column), "", "", test, *[""] * len(counts)])
        for level, effect in _lines_of(own):
            which = f", {compared(effect, naming)}" * (len(names) > 1)
            rows.append([f"  {level}{which}", *_effect(effect), "", *next(cells, ())])
    estimate = f"{ratio_name(model) or 'estimate'} (95% interval)"
    yield ResultTable(
        f"Subgroups, for {names[0]}" if len(names) == 1 else "Subgroups",
        ["subgroup", estimate, "p", "p, interaction", *counts],
        rows,
        " ".join(note for own in found for note in _notes_on_subgroups(own, naming)),
        records=model.evidence.plain()["subgroups"],
        is_supplement=True,
    )


def _lines_of(subgroups: Subgroups) -> list[tuple[str, Estimate]]:
    """List each level's effects, and then any random-effects estimates."""
    pooled = [(RANDOM_EFFECTS, own.effect) for own in subgroups.heterogeneity]
    return [*((own.level, own.effect) for own in subgroups.effects), *pooled]


def _effect(effect: Estimate) -> list[str]:
    return ["{} ({})".format(*effect_digits(effect)), p_value(effect.p_value)]


def _notes_on_subgroups(subgroups: Subgroups, naming: Naming) -> Iterator[str]:
    column = naming.label(subgroups.column)
    if subgroups.failure:
        yield f"There are no effects by {column}. {subgroups.failure}"
    if subgroups.lacking:
        yield (
            f"An effect is missing for {column} {listed(subgroups.lacking)}: it would "
            "rest on too few rows, or has no finite estimate. It is not in the test either."
        )
    for own in subgroups.heterogeneity:
        yield (
            f"For {naming.term(own.effect.name)} across {own.parties} parties, I² is "
            f"{own.i_squared:.0%} and τ² is {own.tau_squared:.3g}."
        )


def spline_tables(model: Model) -> Iterator[ResultTable]:
    ratio, records = ratio_name(model), model.evidence.plain()["splines"]
    for curve in model.evidence.splines:
        rows = [
            [f"{own.value:,.5g}", *interval_digits(own.estimate, own.low, own.high, bool(ratio))]
            for own in curve.points
        ]
        column = model.naming.column(curve.column)
        yield ResultTable(
            f"Curve of {model.naming.term(curve.term, units=False)}",
            [column, ratio or "difference", "95% interval"],
            rows,
            f"Against {column} = {curve.reference:,.10g}.",
            records=[own for own in records if own["term"] == curve.term],
            is_supplement=True,
        )


def baseline_table(model: Model) -> Iterator[ResultTable]:
    if (baseline := model.evidence.baseline) is None or not baseline.points:
        return
    relative = f"exp(score {-baseline.score:+.6g})" if baseline.score else "exp(score)"
    yield ResultTable(
        "Baseline survival",
        [model.naming.column(str(model.study.duration)), *POINT_HEADS],
        list(map(point_cells, baseline.points)),
        "For a row of mean numbers and reference levels. Another row's survival is this to the "
        f"power {relative}.",
        records=model.evidence.plain()["curves"],
        is_supplement=True,
    )


def balance_table(model: Model) -> Iterator[ResultTable]:
    if (weighting := model.evidence.weighting) is None:
        return
    naming = model.naming
    rows = [
        [
            naming.term(own.column) if own.level is None else naming.level(own.column, own.level),
            *(None if smd is None else f"{smd:z.3f}" for smd in (own.smd_before, own.smd_after)),
        ]
        for own in weighting.balance
    ]
    treated = naming.equality(weighting.treated)
    legend = f"Standardised differences: the {naming.rows} with {treated}, less the others."
    if any(own.smd_before is None for own in weighting.balance):
        legend += f" One is missing where a group has too few {naming.rows} with that value."
    heads, records = ["column", "before", "after"], model.evidence.plain()["balance"]
    title = "Balance, before and after weighting"
    yield ResultTable(title, heads, rows, legend, records=records, is_supplement=True)
