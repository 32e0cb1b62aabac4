"""`unpooled simulate`."""

from pathlib import Path
from typing import Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields
from unpooled.data.reading import Reading


@click.command(short_help="Train with every party on this machine.")
@click.argument("files", nargs=-1, required=True, type=shared.FILE)
@click.option("--out", type=shared.FILE, help="Where to write the model.")
@shared.split_option
@shared.study_options
@shared.reading_options
@shared.json_option
def simulate(
    files: tuple[Path, ...],
    out: Path | None,
    split_by: str | None,
    options: dict[str, Any],
    reading: Reading,
    as_json: bool,
) -> None:
    """Train with every party on this machine: one of FILES each, or one file with --split-by.

    The parties run the real protocols, masks included, and each reaches only its own rows.
    """
    from unpooled.cli.parties import read_parties
    from unpooled.cli.summary import summary_fields, summary_lines
    from unpooled.runtime.simulation import Simulation

    console = Console(as_json)
    shared.check_output(out, *files)
    tables, study = read_parties(files, split_by, options, reading)
    if len(tables) == 1:
        console.warn("There is one party, so nothing is released. Did you mean --split-by?")
    with console.bar(study.max_rounds):
        outcomes = Simulation(tables, study, console).run()
    model = next(iter(outcomes.values())).model
    if out is not None:
        model.save(out)
    saved = ("Saved", out or "nowhere; pass --out model.json to keep it")
    console.result(summary_fields(model), fields([*summary_lines(model), saved]))
