"""`unpooled show`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields, result_table
from unpooled.errors import InputError
from unpooled.text import listed, quoted

if TYPE_CHECKING:
    from unpooled.models.predictor import ResultTable

_LIKE_A_DATE = re.compile(r"\d{1,2}[-/]\d{1,2}")
_IN_SUMMARY = (
    "formula",
    "where",
    "model",
    "privacy",
    "engine",
    "dp_epsilon",
    "dp_delta",
    "columns",
)


@click.command(short_help="Show a result, and how it was made.")
@shared.model_argument
@shared.path_option("--out", help="Write a result table here, as CSV or as a workbook (.xlsx).")
@click.option(
    "--table", metavar="WORD", help="With --out: a word of that table's title, if not the main one."
)
@shared.json_option
def show(model_file: Path, out: Path | None, table: str | None, console: Console) -> None:
    """Show MODEL's estimates, rules or baseline table, and how it was made."""
    from unpooled.cli.summary import summary_fields
    from unpooled.evaluation.predictions import save_table
    from unpooled.models.model_file import load_model
    from unpooled.report import tables

    if table is not None and out is None:
        raise InputError("--table chooses what --out writes. Pass --out FILE.xlsx too.")
    shared.check_outputs([out], [model_file])
    model = load_model(model_file)
    console.warn_of(model)
    settings = model.study.settings()
    result = summary_fields(model) | {"study": settings} | model.predictor.figures(model)
    options = "; ".join(f"{k} {_spelled(v)}" for k, v in settings.items() if k not in _IN_SUMMARY)
    lines = tables.summary(model) | {"Options": options}
    shown = [*tables.left_out(model), *tables.evidence(model)]
    shown += model.predictor.tables(model) if out or not console.as_json else []
    shown += tables.disclosure(model)
    if out is not None:
        chosen = _chosen([own for own in shown if own.rows], table)
        save_table(out, columns := chosen.columns())
        _warn_of_dates(out, columns, console)
        lines["Saved"], result["out"] = f"{out} ({chosen.title})", str(out)
    console.result(result, "\n\n".join([fields(lines), *map(result_table, shown)]))


def _chosen(shown: list["ResultTable"], word: str | None) -> "ResultTable":
    if not shown:
        raise InputError("This model has no table to write. Leave out --out.")
    if not (fitting := [own for own in shown if (word or "").lower() in own.title.lower()]):
        titles = listed(own.title for own in shown)
        raise InputError(f"This model's tables are {titles}. Give --table a word of one of those.")
    return max(reversed(fitting), key=lambda own: not own.is_supplement)


def _warn_of_dates(out: Path, columns: dict[str, list[Any]], console: Console) -> None:
    """CSV cannot mark a cell as text, and a spreadsheet takes a band such as 5-9 for a date."""
    texts = (cell for cells in (columns, *columns.values()) for cell in cells)
    band = next((text for text in texts if _LIKE_A_DATE.fullmatch(str(text))), None)
    if band and out.suffix.lower() != ".xlsx":
        console.warn(
            f"A spreadsheet would take {quoted(band)} in {out} for a date. To open the table in "
            "one, give --out a name that ends in .xlsx."
        )


def _spelled(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={_spelled(own)}" for name, own in value.items())
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
