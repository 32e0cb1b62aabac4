"""`unpooled predict` and `unpooled score`."""

from pathlib import Path

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields
from unpooled.errors import InputError
from unpooled.tables.options import ReadOptions
from unpooled.text import cell, counted

_columns_option = shared.names_option(
    "--columns", help="Names for a file without a header, if they are not those of training."
)


@click.command(cls=shared.GroupedCommand, short_help="Predict each row of a file.")
@shared.model_argument
@click.argument("file", type=shared.FILE)
@shared.path_option("--out", help="Write the CSV here, or a workbook if it ends in .xlsx.")
@shared.names_option("--keep", help="Columns to copy into the result, such as an id.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="P",
    help="The probability at which the positive class begins.",
)
@_columns_option
@shared.mapping_option
@shared.reading_options
@shared.json_option
def predict(
    model_file: Path,
    file: Path,
    out: Path | None,
    keep: tuple[str, ...],
    threshold: float | None,
    columns: tuple[str, ...],
    mapping: Path | None,
    reading: ReadOptions,
    console: Console,
) -> None:
    """Write one CSV line for each row of FILE, in order: its prediction and its score."""
    from unpooled.evaluation.predict import read_for, scores_of
    from unpooled.evaluation.predictions import as_csv, kept_columns, prediction_columns, save_table
    from unpooled.models.model_file import load_model
    from unpooled.study.mapping import read_mapping
    from unpooled.tables.table import Table

    shared.check_outputs([out], [model_file, file, *filter(None, [mapping])])
    model = load_model(model_file)
    two_classes = model.gives_probabilities and len(model.schema.label.classes) == 2
    if threshold is not None and not (two_classes and 0 < threshold < 1):
        raise InputError(
            "--threshold is a probability, for logistic and trees with two classes. Leave it out, "
            'and go by the column "score".'
        )
    table = read_for(model, file, reading, columns, keep, read_mapping(mapping))
    scores = scores_of(model, table, console.warn)
    if isinstance(table, Table) and (gaps := table.gaps):
        console.warn(
            f"{file}: {counted(gaps, 'line')} among the rows got no prediction, being empty or "
            "part of another row. Count rows, not lines, to match the predictions up."
        )
    predictions = prediction_columns(model, scores, threshold)
    reserved = [*predictions, *(("rows", "warnings") if console.as_json and not out else ())]
    predictions = kept_columns(table, keep, reserved) | predictions
    if model.event:
        console.note(f"The event is {model.event_in_words}; a higher score makes it likelier.")
    about = {"rows": len(scores)}  # every other key is a column
    if out is not None:
        save_table(out, predictions)
        said = f"Wrote {counted(len(scores), 'prediction')} to {out}."
        console.result({**about, "out": str(out)}, said)
    elif console.as_json:
        console.result(about | predictions, "")
    else:
        click.echo(as_csv(predictions), nl=False)


@click.command(cls=shared.GroupedCommand, short_help="Measure a model on a labelled file.")
@shared.model_argument
@click.argument("file", type=shared.FILE)
@click.option("--label", metavar="COLUMN", help="The label, if it is not that of training.")
@shared.names_option(
    "--positive", metavar="V,W", help="For one-class: the label values that mark outliers."
)
@_columns_option
@shared.mapping_option
@shared.reading_options
@shared.json_option
def score(
    model_file: Path,
    file: Path,
    label: str | None,
    positive: tuple[str, ...],
    columns: tuple[str, ...],
    mapping: Path | None,
    reading: ReadOptions,
    console: Console,
) -> None:
    """Measure MODEL on the labelled rows of FILE."""
    from unpooled.evaluation.metrics import label_column, labelled, metrics_of, truth_of
    from unpooled.evaluation.predict import read_for, scores_of
    from unpooled.models.model_file import load_model
    from unpooled.schema.conformance import as_in_training
    from unpooled.study.mapping import read_mapping

    model = load_model(model_file)
    if positive and model.study.supervised:
        raise InputError("--positive is for one-class models; this one keeps its own classes.")
    table = read_for(model, file, reading, columns, mapping=read_mapping(mapping))
    scores = scores_of(model, table, console.warn)
    table = as_in_training(table, model.study)
    column = label_column(model, table, label, console.warn)
    truth = truth_of(model, table, column, console.warn, positive)
    result = {"rows": int(labelled(truth).sum()), **metrics_of(model, scores, truth)}
    lines = {name: cell(value) for name, value in result.items()}
    if model.event:
        lines["event"] = model.event_in_words
    console.result({**result, "event": model.event, "unfinished": model.unfinished}, fields(lines))
