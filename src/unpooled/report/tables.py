"""The tables of a result, as plain values. The command and the report lay out the same ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from unpooled.evidence import Local, Metrics
from unpooled.models.model import Model
from unpooled.models.points import count_in_words
from unpooled.models.predictor import ResultTable
from unpooled.report.inference import inference_tables, short
from unpooled.runs.log import Sent, account
from unpooled.schema.rare_classes import hides_classes
from unpooled.study.privacy import ENGINES
from unpooled.text import counted, listed

if TYPE_CHECKING:
    from unpooled.evaluation.compare import Comparison

_STOPPED = {
    "converged": "converged",
    "guard": "ended by the guard",
    "max_rounds": "stopped at --max-rounds",
}
_METRIC_NAMES = {
    "auc": "AUC",
    "rmse": "RMSE",
    "r2": "R²",
    "brier": "Brier score",
}
_HEADLINE = ("accuracy", "balanced_accuracy", "auc", "rmse", "r2", "deviance", "concordance")
_COMPARED = (
    "auc",
    "accuracy",
    "log_loss",
    "calibration_slope",
    "calibration_intercept",
    *_HEADLINE[3:],
)
_ROUNDING = 1e-12  # a figure this small beside its like is shown as 0


def summary(model: Model) -> dict[str, object]:
    study, training, schema = model.study, model.training, model.schema
    kernel = schema.fourier and f", RBF kernel by {counted(schema.inputs, 'Fourier feature')}"
    made = "trained" if model.predictor.predicts else "computed"
    lines: dict[str, object] = {
        "Model": f"{study.model}{kernel or ''}, {made} by {model.method}",
        **({"Formula": study.formula} if study.formula else {}),
        **({"Where": study.where} if study.where else {}),
        "Parties": f"{len(training.parties)} ({', '.join(training.parties)})",
        "Rows": f"about {training.rows:,} (with noise)" if training.dp else f"{training.rows:,}",
    }
    if withheld := model.withholding():
        lines["Withheld"] = f"{withheld}, by the guards"
    if training.events is not None:
        lines["Events"] = count_in_words(training.events, "events" in training.rounded)
    if training.clusters is not None:
        lines["Clusters"] = f"{training.clusters:,}"
    if training.dispersion is not None:
        lines["Dispersion"] = f"{training.dispersion:.4g}"
    if (ending := model.family.ending(model)) is None:
        lines["Columns"] = counted(schema.width, "encoded column")
    if classes := schema.label.classes:
        lines["Classes"] = ", ".join(classes)
    if event := model.event_in_words:
        lines["Event"] = event
    if ending is None:
        lines["Rounds"] = _rounds(model)
    elif ending:
        lines["Result"] = ending
    if training.objective is not None:
        lines["Objective"] = f"{training.objective:.{3 if training.checked else 7}g}"
    if training.gap_bound is not None:
        gap = f"{training.gap_bound:.2e}"
        lines["Gap bound"] = f"{gap} (proven: its greatest relative excess over {model.optimum})"
    budget = training.dp and f" (epsilon {training.dp.epsilon:g}, delta {training.dp.delta:g})"
    engine = model.engine and f", on {ENGINES[model.engine]}"
    lines["Privacy"] = study.privacy + (budget or engine or "")
    if model.evidence.validation:
        lines["Held out"] = held_out(model)
    return lines


def held_out(model: Model) -> str:
    """Count the rows on which a model was validated, and give the main metrics there."""
    validation = model.evidence.validation
    assert validation is not None
    rows = model.naming.count(validation.rows) + " (with noise)" * bool(model.training.dp)
    return f"{rows}: {in_words({k: v for k, v in validation.metrics.items() if k in _HEADLINE})}"


def _rounds(model: Model) -> str:
    training = model.training
    ending = "fixed in advance" if model.study.privacy.adds_noise else _STOPPED[training.stopped]
    if model.unfinished:
        ending += "; the model is UNFINISHED"
    elif training.separating:
        what = "classes" if model.study.classifies else "events"
        ending += f", but {listed(training.separating)} can separate the {what}"
    return f"{training.rounds}, {ending}"


def may_lack_classes(model: Model) -> bool:
    """Whether rows can have been left out because no party could name their class."""
    is_multiclass = len(model.schema.label.classes) > 2 and not model.study.needs_event
    return model.training.checked and is_multiclass and hides_classes(model.study)


class Reason(NamedTuple):
    """Why some rows were left out, and how many."""

    why: str
    rows: int
    is_rounded: bool


def reasons_left_out(model: Model) -> list[Reason]:
    """List the reasons for which rows were, or may have been, left out."""
    training, validation = model.training, model.evidence.validation
    if (counts := training.left_out) is None:
        return []
    reasons = {
        "where": (f"Do not meet {model.naming.term(model.study.where or '')}", counts.where),
        "weight": ("A weight of 0", counts.weight),
        "label": (
            "No outcome" + ", or a class too rare to name" * may_lack_classes(model),
            counts.label,
        ),
        "missing": ("A missing cell", counts.missing),
        "withheld": ("Withheld by a guard", training.withheld or 0),
        "held out": ("Held out for validation", validation.rows if validation else 0),
    }
    return [
        Reason(why, count, key in training.rounded)
        for key, (why, count) in reasons.items()
        if count or key in training.rounded
    ]


def left_out_legend(model: Model) -> Iterator[str]:
    row, rows = model.naming.row, model.naming.rows
    if reasons := reasons_left_out(model):
        yield f"Over all parties. A {row} counts under the first reason that applies."
    if any(own.is_rounded for own in reasons):
        yield (
            f"A count is rounded where a party could tell that under {model.study.min_count} "
            f"of those {rows} are not its own. The number of {rows} analysed is exact."
        )


def left_out(model: Model) -> Iterator[ResultTable]:
    """The flow from the parties' tables to the rows that the result rests on."""
    reasons = reasons_left_out(model)
    if any(own.rows for own in reasons):
        rows = [
            [why, count_in_words(count, True) if is_rounded else count]
            for why, count, is_rounded in reasons
        ]
        yield ResultTable("Rows left out", ["why", "rows"], rows, " ".join(left_out_legend(model)))
    elif reasons:
        yield ResultTable("Rows left out", [], [], "None or a few; the check does not say which.")


def disclosure(model: Model) -> Iterator[ResultTable]:
    """What the disclosure check hid or rounded, as a table that is all legend."""
    if sentences := model.disclosure():
        yield ResultTable("Hidden or rounded", [], [], " ".join(sentences))


def metric_name(key: str) -> str:
    key = key.removeprefix("neg_")
    return _METRIC_NAMES.get(key, key.replace("_", " "))


def in_words(metrics: Metrics) -> str:
    return ", ".join(
        f"{metric_name(name)} {'suppressed' if value is None else format(value, '.4g')}"
        for name, value in metrics.items()
    )


def _auc_interval(metrics: Metrics) -> str:
    ends = metrics.get("auc_low"), metrics.get("auc_high")
    return "" if None in ends else f"{short(ends[0])} to {short(ends[1])}"


def _with_interval(metrics: Metrics, name: str) -> str:
    interval = _auc_interval(metrics) if name == "auc" else ""
    return short(metrics.get(name)) + (f" ({interval})" if interval else "")


def metrics_table(title: str, metrics: Metrics) -> ResultTable:
    interval = _auc_interval(metrics)
    rows = [
        [
            metric_name(name),
            "suppressed" if value is None else short(value),
            interval if name == "auc" else "",
        ]
        for name, value in metrics.items()
        if not name.startswith("auc_")
    ]
    records = [{"metric": name, "value": value} for name, value in metrics.items()]
    return ResultTable(
        title, ["metric", "value", "95% interval" if interval else ""], rows, records=records
    )


def evidence(model: Model) -> Iterator[ResultTable]:
    yield from validation_tables(model)
    yield from inference_tables(model)


def validation_tables(model: Model) -> Iterator[ResultTable]:
    if (validation := model.evidence.validation) and set(validation.metrics) - set(_HEADLINE):
        yield metrics_table("Metrics on the held-out rows", validation.metrics)
    if by_party := model.evidence.by_party:
        names = [name for name in _COMPARED if name in next(iter(by_party.values())).metrics]
        yield ResultTable(
            "Each party, by the model that was made without it",
            ["party", "rows", *map(metric_name, names)],
            [
                [k, own.rows, *(_with_interval(own.metrics, n) for n in names)]
                for k, own in by_party.items()
            ],
            "-: too few rows there support it, one row dominates it, or it is undefined.",
            records=[{"party": k, "rows": own.rows, **own.metrics} for k, own in by_party.items()],
        )
    if (search := model.evidence.search) and search.scores:
        sign = -1 if search.metric.startswith("neg_") else 1
        marks = dict.fromkeys(search.tied, "tied") | {search.alpha: "chosen"}
        rows = [
            [f"{a:g}", f"{sign * s:z.5f}", marks.get(a, "")]
            for a, s in zip(search.alphas, search.scores, strict=True)
        ]
        heads = ["alpha", metric_name(search.metric), ""]
        records = [
            {"alpha": a, search.metric: s, "chosen": a == search.alpha}
            for a, s in zip(search.alphas, search.scores, strict=True)
        ]
        yield ResultTable(f"Cross-validation, {model.study.cv} folds", heads, rows, records=records)


def own_rows(found: Mapping[str, Local | None], model: Model) -> Iterator[ResultTable]:
    held = {name: local for name, local in found.items() if local and local.held_out}
    if held:
        names = [
            name
            for name in _COMPARED[:3] + _HEADLINE[3:]
            if name in next(iter(held.values())).joint
        ]
        rows = [
            [name, own.rows, *(_pair(own, metric) for metric in names)]
            for name, own in held.items()
        ]
        title = "Each party's own held-out rows (never sent)"
        legend = "The joint model / the party's own. -: it cannot train alone, or has one class."
        if model.study.vertical:
            title = "Beside the label's holder alone (never sent)"
            legend = (
                "The joint model / one of the holder's own columns. "
                "-: it has none, or too few rows."
            ) + model.study.hides_matches * (
                " The holder's is measured on all its held-out rows, since it does not know which "
                "are shared."
            )
        yield ResultTable(title, ["party", "rows", *map(metric_name, names)], rows, legend)


def _pair(own: Local, metric: str) -> str:
    return f"{short(own.joint.get(metric))} / {short((own.alone or {}).get(metric))}"


def sent(logs: Mapping[str, Sequence[Sent]]) -> Iterator[ResultTable]:
    for party, log in logs.items():
        if rows := [[line.about, line.recipients, line.when, line.size] for line in account(log)]:
            yield ResultTable(f"What left {party}", ["what", "to", "when", "bytes"], rows, left=3)


def methods(comparison: "Comparison") -> ResultTable:
    shown = comparison.metrics[:2]
    rows: list[list[object]] = []
    for method in comparison.methods:
        spreads = [
            None
            if (mean := method.means.get(name)) is None
            else f"{mean:z.3f}" + (f" ± {method.spreads[name]:.3f}" if comparison.seeds > 1 else "")
            for name in shown
        ]
        gap = None if method.gap is None else f"{method.gap:.1e}"
        gap = "0" if method.gap is not None and abs(method.gap) < _ROUNDING else gap
        distance = None if method.distance is None else f"{method.distance:.3f}"
        rows.append([method.name, *spreads, gap, distance, method.rounds, method.bytes])
    notes = "".join(f" {m.name}: {m.note}." for m in comparison.methods if m.note)
    legend = (
        f"Mean ± standard deviation over {counted(comparison.seeds, 'seed')}, on "
        f"{100 * comparison.holdout:g}% of each party's rows. "
        "gap: relative excess of the objective over the pooled one. distance: "
        "of the standardised weights from the pooled ones, as a share of their length."
    )
    heads = ["method", *map(metric_name, shown), "gap", "distance", "rounds", "bytes"]
    if comparison.methods[0].gap is None:
        legend = legend[: legend.index(" gap:")]
        heads, rows = heads[:-4] + heads[-2:], [row[:-4] + row[-2:] for row in rows]
    legend += notes
    if comparison.model.engine:
        legend += " Under mpc, rounds are the solver's steps; bytes include the engine's stream."
    return ResultTable("Methods compared", heads, rows, legend)
