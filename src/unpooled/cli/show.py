"""`unpooled show`."""

from pathlib import Path

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields, table


@click.command(short_help="Show a model's coefficients, and how it was made.")
@click.argument("model_file", metavar="MODEL", type=shared.FILE)
@shared.json_option
def show(model_file: Path, as_json: bool) -> None:
    """Show MODEL's coefficients in the columns' original units, and how it was made."""
    from unpooled.cli.summary import summary_fields, summary_lines
    from unpooled.model import load_model
    from unpooled.schema import Number

    model = load_model(model_file)
    schema, settings = model.schema, model.study.settings()
    coefficients, intercepts = model.coefficients()
    names = None if schema.fourier else schema.encoded_names()
    result = summary_fields(model) | {
        "study": settings,
        "columns": names,
        "coefficients": coefficients.tolist(),
        "intercepts": intercepts.tolist(),
    }
    told = ("model", "privacy", "dp_epsilon", "dp_delta", "columns")
    options = ", ".join(f"{name} {value}" for name, value in settings.items() if name not in told)
    parts = [fields([*summary_lines(model), ("Options", options)])]
    if names is None:
        parts.append("With the RBF kernel the weights belong to Fourier features, not to columns.")
    elif not as_json:
        heads = schema.label.classes if len(intercepts) > 1 else ["coefficient"]
        rows = [[name, *line] for name, line in zip(names, coefficients.T.tolist(), strict=True)]
        parts.append(table(["column", *heads], [*rows, ["(intercept)", *intercepts.tolist()]]))
        if any(isinstance(feature, Number) and feature.date for feature in schema.features):
            parts.append("A date counts as days since 1970-01-01.")
    Console(as_json).result(result, "\n\n".join(parts))
