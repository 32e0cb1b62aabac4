"""`unpooled export`."""

import importlib.util
from pathlib import Path

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console
from unpooled.errors import InputError


@click.command(short_help="Write a model as ONNX or SQL.")
@shared.model_argument
@click.option(
    "--format", "form", type=click.Choice(["onnx", "sql"]), required=True, help="What to write."
)
@shared.path_option("--out", required=True, help="The file to write.")
@click.option("--table", metavar="NAME", help="For SQL: the table to score.  [default: data]")
@shared.names_option(
    "--keep", help="For SQL: columns to copy into the result, such as the table's key."
)
@shared.json_option
def export(
    model_file: Path,
    form: str,
    out: Path,
    table: str | None,
    keep: tuple[str, ...],
    console: Console,
) -> None:
    """Write MODEL with its preprocessing, to predict where unpooled is not installed."""
    from unpooled.export.names import output_names
    from unpooled.export.sql import column_names, to_sql
    from unpooled.models.model_file import load_model
    from unpooled.system.files import save_file
    from unpooled.text import listed

    if form != "sql" and (table is not None or keep):
        raise InputError("--table and --keep go with --format sql. Leave them out.")
    shared.check_outputs([out], [model_file])
    model = load_model(model_file)
    for caveat in model.export_caveats():
        console.warn(caveat)
    if form == "sql":
        content = to_sql(model, "data" if table is None else table, keep).encode()
        inputs = column_names(model)
    elif importlib.util.find_spec("onnx") is None:
        raise InputError(
            "--format onnx needs the package onnx. In the folder that you installed unpooled "
            'from, run: pip install ".[onnx]"'
        )
    else:
        from unpooled.export.onnx import input_names, to_onnx

        content, inputs = to_onnx(model), input_names(model)
    save_file(out, content)
    outputs = [*keep, *output_names(model)]
    result = {"format": form, "out": str(out), "inputs": inputs, "outputs": outputs}
    text = f"Wrote {out}.\nIt reads {listed(inputs)}.\nIt gives {listed(outputs)}."
    console.result({**result, "unfinished": model.unfinished}, text)
