"""`unpooled predict` and `unpooled score`."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields
from unpooled.data.reading import Reading
from unpooled.data.text import cell

if TYPE_CHECKING:
    from unpooled.arrays import Floats
    from unpooled.model import Model

_columns_option = click.option(
    "--columns",
    multiple=True,
    callback=shared.names_callback,
    metavar="A,B",
    help="Names for a file without a header, if they are not those of training.",
)


@click.command(short_help="Predict each row of a file.")
@click.argument("model_file", metavar="MODEL", type=shared.FILE)
@click.argument("file", type=shared.FILE)
@click.option("--out", type=shared.FILE, help="Write the CSV here, not to standard output.")
@_columns_option
@shared.reading_options
@shared.json_option
def predict(
    model_file: Path,
    file: Path,
    out: Path | None,
    columns: tuple[str, ...],
    reading: Reading,
    as_json: bool,
) -> None:
    """Write one CSV line for each row of FILE, in order: its prediction and its score."""
    from unpooled.evaluation.predict import read_for, scores_of
    from unpooled.files import save_file
    from unpooled.model import load_model

    console = Console(as_json)
    shared.check_output(out, model_file, file)
    model = load_model(model_file)
    scores = scores_of(model, read_for(model, file, reading, columns), console.warn)
    predictions = _predictions(model, scores)
    if out is not None:
        content = _csv(predictions)
        # Without the mark, Excel would take accented labels for Windows-1252.
        save_file(out, content.encode("utf-8" if content.isascii() else "utf-8-sig"))
        said = f"Wrote {len(scores):,} predictions to {out}."
        console.result({"rows": len(scores), "out": str(out)}, said)
    elif as_json:
        console.result({"rows": len(scores), **predictions}, "")
    else:
        click.echo(_csv(predictions), nl=False)


@click.command(short_help="Measure a model on a labelled file.")
@click.argument("model_file", metavar="MODEL", type=shared.FILE)
@click.argument("file", type=shared.FILE)
@click.option("--label", metavar="COLUMN", help="The label, if it is not that of training.")
@click.option(
    "--positive",
    multiple=True,
    callback=shared.names_callback,
    metavar="V,W",
    help="For one-class: the label values that mark outliers.",
)
@_columns_option
@shared.reading_options
@shared.json_option
def score(
    model_file: Path,
    file: Path,
    label: str | None,
    positive: tuple[str, ...],
    columns: tuple[str, ...],
    reading: Reading,
    as_json: bool,
) -> None:
    """Measure MODEL on the labelled rows of FILE."""
    from unpooled.errors import InputError
    from unpooled.evaluation.metrics import label_column, metrics_of, truth_of
    from unpooled.evaluation.predict import read_for, scores_of
    from unpooled.model import load_model

    console = Console(as_json)
    model = load_model(model_file)
    if positive and model.study.model != "one-class":
        raise InputError("--positive is for one-class models; this one keeps its own classes.")
    table = read_for(model, file, reading, columns)
    scores = scores_of(model, table, console.warn)
    column = label_column(model, table, label, console.warn)
    metrics = metrics_of(model, scores, truth_of(model, column, console.warn, positive))
    result = {"rows": int((~column.missing()).sum()), **metrics}
    console.result(result, fields([(name, cell(value)) for name, value in result.items()]))


def _predictions(model: "Model", scores: "Floats") -> dict[str, list[Any]]:
    import numpy as np

    from unpooled.evaluation.predict import inliers, log_probabilities, predicted_codes

    classes = model.schema.label.classes
    if classes:
        columns = {"prediction": [classes[code] for code in predicted_codes(scores).tolist()]}
    else:
        columns = {
            "prediction": (scores[:, 0] if model.study.regresses else inliers(scores)).tolist()
        }
    figures = {"score": scores}
    if model.study.model == "logistic":
        figures["probability"] = np.exp(log_probabilities(scores))
    for name, values in figures.items():
        if len(classes) > 2:
            columns |= {f"{name}_{own}": values[:, k].tolist() for k, own in enumerate(classes)}
        else:
            columns[name] = values[:, -1].tolist()
    return columns


def _csv(columns: dict[str, list[Any]]) -> str:
    from unpooled.data.text import spreadsheet_safe

    safe = {
        label: spreadsheet_safe(label)
        for label in set(columns["prediction"])
        if isinstance(label, str)
    }
    columns = columns | {"prediction": [safe.get(label, label) for label in columns["prediction"]]}
    # A spreadsheet set to semicolons or tabs would split an unquoted label into new cells.
    splits = any(mark in label for label in (*safe, *columns) for mark in ";\t")
    text = io.StringIO()
    quoting = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    writer = csv.writer(text, lineterminator="\n", quoting=quoting)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue()
