"""Handing the result of a run that scores with a frozen model to the user."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unpooled.cli.console import Console, fields
from unpooled.evaluation.predictions import joint_predictions, save_table
from unpooled.models.split_model import SplitModel
from unpooled.runs.result import Result


def deliver_scores(
    console: Console,
    results: Mapping[str, Result],
    predictions: Path | None,
    extra: Mapping[str, Any],
    to_carry: str = "",
) -> None:
    """`results` are those of the parties on this machine."""
    first, scored = next(iter(results.values())), joint_predictions(list(results.values()))
    model = first.model
    assert isinstance(model, SplitModel)
    saved = "nowhere; pass --predictions FILE.csv to keep the scores"
    if scored is None:
        saved = "nothing; only the label's holder gets the scores"
    elif predictions is not None:
        save_table(predictions, scored)
        saved = str(predictions)
    name, seal = model.study.model, model.scoring.seal
    lines = {
        "Model": f"{name}, sealed {seal}",
        "Scored": f"{first.scored:,} shared ids",
        "Saved": saved,
    }
    result = {"model": name, "seal": seal, "scored": first.scored, **extra}
    console.result(result, "\n\n".join(filter(None, [fields(lines), to_carry.strip()])))
