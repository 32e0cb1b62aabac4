"""`unpooled simulate`."""

from pathlib import Path
from typing import Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console
from unpooled.data.reading import Reading
from unpooled.study import make_study


@click.command(short_help="Train with every party on this machine.")
@click.argument("files", nargs=-1, required=True, type=shared.FILE)
@click.option("--out", type=shared.FILE, help="Where to write the model.")
@shared.report_option
@shared.predictions_option
@shared.split_option
@shared.study_options
@shared.memory_option
@shared.scratch_option
@shared.scheduler_option
@shared.reading_options
@shared.json_option
def simulate(
    files: tuple[Path, ...],
    out: Path | None,
    report: Path | None,
    predictions: Path | None,
    split_by: str | None,
    options: dict[str, Any],
    reading: Reading,
    as_json: bool,
    **given: Any,
) -> None:
    """Train with every party on this machine: one of FILES each, or one file with --split-by.

    A folder of files counts as one table. The parties run the real protocols, masks included, and
    each reaches only its own rows.
    """
    from unpooled.cli.parties import read_parties
    from unpooled.cli.summary import Places, deliver
    from unpooled.integrations.capacity import Capacity
    from unpooled.integrations.secure import simulation_of

    console = Console(as_json)
    shared.check_outputs(places := Places(out, report, predictions), files)
    if predictions is not None:
        options["joint_scoring"] = True
    capacity, study = Capacity(**given), make_study(options)
    with capacity.crew(study, console) as crew:
        tables, study = read_parties(files, split_by, options, reading, capacity.room(study))
        if len(tables) == 1:
            console.warn("There is one party, so nothing is released. Did you mean --split-by?")
        with console.bar(study.max_rounds):
            simulation = simulation_of(tables, study, console)
            results = simulation.run(crew)
    deliver(console, results, simulation.logs, places)
