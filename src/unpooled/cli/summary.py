"""How a model was made, for people and as JSON."""

from typing import Any

import msgspec

from unpooled.data.text import counted
from unpooled.model import Model

_STOPPED = {
    "converged": "converged",
    "guard": "ended by the guard",
    "max_rounds": "stopped at --max-rounds",
}


def summary_fields(model: Model) -> dict[str, Any]:
    training = model.training
    return {
        "model": model.study.model,
        "parties": len(training.parties),
        "party_names": training.parties,
        "rows": training.rows,
        "rounds": training.rounds,
        "stopped": training.stopped,
        "objective": training.objective,
        "gap_bound": training.gap_bound,
        "privacy": model.study.privacy,
        "dp": msgspec.to_builtins(training.dp),
        "classes": model.schema.label.classes or None,
    }


def summary_lines(model: Model) -> list[tuple[str, object]]:
    study, training, schema = model.study, model.training, model.schema
    kernel = f", RBF kernel by {schema.inputs:,} Fourier features" if schema.fourier else ""
    lines: list[tuple[str, object]] = [
        ("Model", f"{study.model}{kernel}, trained by {study.method}"),
        ("Parties", f"{len(training.parties)} ({', '.join(training.parties)})"),
        ("Rows", f"about {training.rows:,} (with noise)" if training.dp else f"{training.rows:,}"),
        ("Columns", counted(schema.width, "encoded column")),
    ]
    if classes := schema.label.classes:
        marked = " (positive)" * (len(classes) == 2)
        lines.append(("Classes", ", ".join(classes) + marked))
    ending = "fixed in advance" if training.dp else _STOPPED[training.stopped]
    lines.append(("Rounds", f"{training.rounds}, {ending}"))
    if training.objective is not None:
        lines.append(("Objective", f"{training.objective:.7g}"))
    if training.gap_bound is not None:
        gap = f"{training.gap_bound:.2e}"
        lines.append(("Gap bound", f"{gap} (proven: the most by which it exceeds the pooled one)"))
    budget = training.dp and f" (epsilon {training.dp.epsilon:g}, delta {training.dp.delta:g})"
    return [*lines, ("Privacy", study.privacy + (budget or ""))]
