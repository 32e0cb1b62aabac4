"""`unpooled rehearse`."""

from pathlib import Path
from typing import Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, paragraph, table
from unpooled.errors import InputError
from unpooled.text import counted, listed


@click.command(short_help="Try a study file on made-up rows, before any site runs it.")
@shared.path_option(
    "--study", "study_path", required=True, metavar="FILE.toml", help="The study file to try."
)
@shared.path_option(
    "--report",
    default=Path("rehearsal.html"),
    metavar="FILE.html",
    help="Where to write the report.",
)
@shared.names_option("--parties", help="The parties' names.  [default: three, or as in the study]")
@click.option(
    "--rows",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="The rows at each party.  [default: 300, or more for many levels]",
)
@shared.json_option
def rehearse(
    study_path: Path, report: Path, parties: tuple[str, ...], rows: int | None, console: Console
) -> None:
    """Run a study on rows that are made up from its dictionary, and write a report marked so.

    No table is read, and nothing is sent. Read the report to see whether the study asks for all
    that you need, since a change later means that every site has to run again.
    """
    from unpooled.cli.study_summary import exit_for
    from unpooled.cli.summary import presented
    from unpooled.evaluation.made_up import made_up_tables, party_names_for, usual_rows
    from unpooled.models.analyses import further_trips, load_study_file
    from unpooled.report import pages
    from unpooled.runs.simulation import StudySimulation
    from unpooled.schema.identifiers_in_use import refuse_identifier_names
    from unpooled.study.plan import check_name
    from unpooled.system.files import save_file

    study_file = load_study_file(study_path, {})
    refuse_identifier_names(study_file)
    shared.check_outputs([report], [study_path])
    for name in parties:
        check_name(name)
    if parties and not 2 <= len(parties) == len({name.lower() for name in parties}):
        raise InputError("--parties takes two different names or more, as in bern,basel,chur.")
    names = list(parties) or party_names_for(study_file)
    tables = made_up_tables(study_file, names, rows or usual_rows(study_file))
    simulation = StudySimulation(tables, study_file, console)
    with console.bar(None):
        results = simulation.run_all()
    first, analyses, states = results[names[0]], {}, []
    for name, study in study_file.analyses.items():
        if name in first.failures:
            analyses[name] = {"error": first.failures[name].message}
        else:
            analyses[name], _ = presented({k: own.results[name] for k, own in results.items()})
        state = "no result" if name in first.failures else "ran"
        states.append([name, study.model, state, analyses[name].get("rows")])
    total = counted(sum(own.n_rows for own in tables.values()), "made-up row")
    parts = [paragraph(f"A rehearsal on {total}, at {listed(names, quote=False, most=5)}.")]
    parts.append(table(["analysis", "model", "state", "rows"], states, left=3))
    if study_file.overall.privacy.uses_engine and (reasons := further_trips(study_file)):
        trips = f"A party that does not compute needs several trips, since {'; '.join(reasons)}."
        parts.append(paragraph(trips))
    if first.results:
        page = pages.study_page(results, simulation.logs, console.warnings, is_made_up=True)
        save_file(report, page.encode())
        parts.append(f"Wrote {report}. Its numbers mean nothing; see whether it has all you need.")
    result: dict[str, Any] = {"made_up": True, "report": str(report) if first.results else None}
    result |= {"analyses": analyses, "failed": list(first.failures)}
    console.result(result, "\n\n".join(parts))
    exit_for(first.failures, console)
