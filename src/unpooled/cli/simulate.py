"""`unpooled simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console
from unpooled.errors import InputError
from unpooled.tables.options import ReadOptions

if TYPE_CHECKING:
    from unpooled.cli.summary import Places
    from unpooled.runs.capacity import Capacity

_ALONE = "There is one party, so nothing is released. Did you mean --split-by?"


@click.command(cls=shared.StudyCommand, short_help="Train with every party on this machine.")
@shared.files_argument
@shared.path_option("--out", help="Where to write the model; with --study, a folder.")
@shared.report_option
@shared.predictions_option
@shared.score_option
@shared.split_option
@click.option("--no-helper", is_flag=True, help="Have two parties compute alone.")
@shared.study_file_option
@shared.study_options
@shared.memory_option
@shared.scratch_option
@shared.scheduler_option
@shared.mappings_option
@shared.reading_options
@shared.json_option
def simulate(
    files: tuple[Path, ...],
    out: Path | None,
    report: Path | None,
    predictions: Path | None,
    score: Path | None,
    split_by: str | None,
    no_helper: bool,
    study_path: Path | None,
    options: dict[str, Any],
    mappings: tuple[str, ...],
    reading: ReadOptions,
    console: Console,
    **given: Any,
) -> None:
    """Train with every party on this machine: one of FILES each, or one file with --split-by.

    A folder of files counts as one table. The parties run the real protocols, shares included, and
    each reaches only its own rows. For two parties or split columns, this machine plays a helper.
    """
    from unpooled.cli.parties import mapping_paths, read_parties
    from unpooled.cli.scoring import deliver_scores
    from unpooled.cli.summary import Places, deliver
    from unpooled.models.registry import make_study
    from unpooled.runs.capacity import Capacity
    from unpooled.runs.scoring import load_frozen, scoring_study
    from unpooled.runs.simulation import Simulation

    places, capacity = Places(out, report, predictions), Capacity(**given)
    if score is not None and (out or report or study_path):
        raise InputError("--score trains nothing, so leave --out, --report and --study out.")
    if study_path is not None:
        _simulate_study(
            files,
            split_by,
            study_path,
            options,
            mappings,
            reading,
            capacity,
            places,
            console,
            no_helper,
        )
        return
    inputs = [*files, *mapping_paths(mappings).values(), *filter(None, [score])]
    shared.check_outputs(places, inputs)
    if predictions is not None:
        options["joint_scoring"] = True
    frozen = load_frozen(score) if score else None
    if score and frozen:
        study = scoring_study(frozen, score, options)
    else:
        study = make_study(options, alone=len(files) == 1 and split_by is None)
    with capacity.executor(study, console) as executor:
        storage = capacity.storage(study)
        tables, study = read_parties(files, split_by, study, reading, storage, mappings)
        if len(tables) == 1:
            console.warn(_ALONE)
        with console.bar(study.max_rounds):
            simulation = Simulation(
                tables, study, console, plays_helper=not no_helper, frozen=frozen
            )
            results = simulation.run(executor)
    if frozen:
        deliver_scores(console, results, predictions, {})
    else:
        deliver(console, results, simulation.logs, places)


def _simulate_study(
    files: tuple[Path, ...],
    split_by: str | None,
    path: Path,
    options: dict[str, Any],
    mappings: tuple[str, ...],
    reading: ReadOptions,
    capacity: "Capacity",
    places: "Places",
    console: Console,
    no_helper: bool,
) -> None:
    from unpooled.cli.parties import mapping_paths, read_study_parties
    from unpooled.cli.study_summary import check_study_outputs, deliver_study, exit_for
    from unpooled.models.analyses import load_study_file
    from unpooled.runs.simulation import StudySimulation

    study_file = load_study_file(path, options)
    check_study_outputs(places, study_file, [*files, path, *mapping_paths(mappings).values()])
    with capacity.executor(study_file, console) as executor:
        storage = capacity.storage(study_file)
        tables, study_file = read_study_parties(
            files, split_by, study_file, reading, storage, mappings
        )
        simulation = StudySimulation(tables, study_file, console, plays_helper=not no_helper)
        if len(tables) == 1:
            console.warn(_ALONE)
        with console.bar(None):
            results = simulation.run_all(executor)
    exit_for(deliver_study(console, results, simulation.logs, places), console)
