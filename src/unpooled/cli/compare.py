"""`unpooled compare`."""

from pathlib import Path
from typing import Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, result_table

_FIGURES = ("gap", "distance", "rounds", "bytes", "note")


@click.command(
    cls=shared.StudyCommand,
    short_help="Compare joint training with pooling, working alone and averaging.",
)
@shared.files_argument
@click.option(
    "--seeds",
    default=5,
    type=click.IntRange(1, 1000),
    help="How many divisions into training and held-out rows.",
)
@shared.report_option
@shared.split_option
@shared.study_options
@shared.mappings_option
@shared.reading_options
@shared.json_option
def compare(
    files: tuple[Path, ...],
    seeds: int,
    report: Path | None,
    options: dict[str, Any],
    console: Console,
    **given: Any,
) -> None:
    """Set each joint solver beside the pooled reference, each party alone, averaging and FedAvg.

    All are judged on rows held out of FILES: --holdout, or a fifth.
    """
    from unpooled.cli.parties import read_parties
    from unpooled.evaluation import compare as comparing
    from unpooled.models.registry import make_study
    from unpooled.report.tables import methods
    from unpooled.system.files import save_file

    shared.check_outputs([report], files)
    tables, study = read_parties(files, study=make_study(options), **given)
    with console.bar(seeds):
        comparison = comparing.compare(tables, study, seeds, console)
    for text in comparison.model.caveats():
        console.warn(f"Of the first seed's joint model: {text}")
    if report is not None:
        from unpooled.report.pages import comparison_page

        save_file(report, comparison_page(comparison).encode())
    listed = [
        {
            "name": method.name,
            **{name: method.means.get(name) for name in comparison.metrics},
            **{f"{name}_sd": method.spreads.get(name) for name in comparison.metrics},
            **{name: getattr(method, name) for name in _FIGURES},
        }
        for method in comparison.methods
    ]
    result = {
        "seeds": seeds,
        "holdout": comparison.holdout,
        "privacy": study.privacy,
        "unfinished": comparison.model.unfinished,
        "methods": listed,
    }
    console.result(result, result_table(methods(comparison)))
