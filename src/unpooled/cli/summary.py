"""Handing a finished run to the user: the model file, the report, and the result."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from unpooled.cli.console import Console, fields, result_table
from unpooled.evaluation.predictions import joint_predictions, save_table
from unpooled.models.model import Model
from unpooled.models.model_file import save_model
from unpooled.report import tables
from unpooled.runs.log import Sent
from unpooled.runs.result import Result, with_whole_model
from unpooled.system.files import save_file


class Places(NamedTuple):
    """Where the user wants things written."""

    out: Path | None
    report: Path | None
    predictions: Path | None


def summary_fields(model: Model) -> dict[str, Any]:
    training, evidence = model.training, model.evidence
    validation = evidence.validation
    return {
        "model": model.study.model,
        "parties": len(training.parties),
        "party_names": training.parties,
        "rows": training.rows,
        "rounds": training.rounds,
        "stopped": training.stopped,
        "unfinished": model.unfinished,
        "withheld": training.withheld,
        "withheld_cells": training.withheld_cells,
        "left_out": msgspec.to_builtins(training.left_out),
        "events": training.events,
        "clusters": training.clusters,
        "dispersion": training.dispersion,
        "objective": training.objective,
        "gap_bound": training.gap_bound,
        "privacy": model.study.privacy,
        "engine": model.engine,
        "dp": msgspec.to_builtins(training.dp),
        "classes": model.schema.label.classes or None,
        "event": model.event,
        "errors": model.study.settings().get("errors") if evidence.intervals else None,
        "alpha": evidence.search.alpha if evidence.search else model.study.settings().get("alpha"),
        "holdout": validation and {"rows": validation.rows, **validation.metrics},
        "by_party": evidence.by_party
        and {name: {"rows": own.rows, **own.metrics} for name, own in evidence.by_party.items()},
        "cv": msgspec.to_builtins(evidence.search),
        "intervals": msgspec.to_builtins(evidence.intervals),
        **evidence.plain(),
        "suppressed": model.suppressed(),
        "rounded": training.rounded,
        "disclosure": model.disclosure(),
        "caveats": model.caveats(),
    }


def deliver(
    console: Console,
    results: Mapping[str, Result],
    logs: Mapping[str, Sequence[Sent]],
    places: Places,
    extra: Mapping[str, Any] | None = None,
    to_carry: str = "",
    fingerprint: str = "",
) -> None:
    """`results` and `logs` are those of the parties on this machine."""
    model = next(iter(results.values())).model
    lines, (out, report, predictions) = tables.summary(model), places
    if out is not None:
        save_model(model, out)
    console.warn_of(model)
    saved = f"{out} (unfinished)" if out and model.unfinished else out
    lines["Saved"] = saved or "nowhere; pass --out model.json to keep it"
    if (scored := joint_predictions(list(results.values()))) is not None:
        where = "nowhere; pass --predictions FILE.csv to keep them"
        if predictions is not None:
            save_table(predictions, scored)
            where = f"in {predictions}"
        lines["Predictions"] = f"{len(scored['id']):,}, saved {where}"
    elif predictions is not None:
        console.warn(
            f"{predictions} was not written: only the label's holder gets predictions, "
            "and only with --joint-scoring or --score."
        )
    if report is not None:
        from unpooled.report.pages import run_page

        page = run_page(results, logs, console.warnings, fingerprint=fingerprint)
        save_file(report, page.encode())
        lines["Report"] = report
    result, text = presented(results, lines)
    console.result(result | dict(extra or {}), "\n\n".join(filter(None, [text, to_carry.strip()])))


def presented(
    results: Mapping[str, Result], lines: Mapping[str, object] | None = None
) -> tuple[dict[str, Any], str]:
    """For JSON, and as text. `lines` take the place of the summary."""
    model = with_whole_model(results.values()).model
    found = {name: result.local for name, result in results.items()}
    local = {
        name: {"rows": own.rows, "joint": own.joint, "alone": own.alone}
        for name, own in found.items()
        if own and own.held_out
    }
    shown, result = [*tables.evidence(model), *tables.own_rows(found, model)], summary_fields(model)
    study = model.study
    if study.formula or study.where or study.missing == "drop" or tables.may_lack_classes(model):
        shown[:0] = tables.left_out(model)
    if not model.predictor.predicts:
        shown += model.predictor.tables(model)
        result |= model.predictor.figures(model)
    shown += tables.disclosure(model)
    parts = [fields(lines or tables.summary(model)), *map(result_table, shown)]
    return result | {"local": local or None}, "\n\n".join(parts)
