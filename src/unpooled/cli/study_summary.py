"""Handing a study file's results to the user: a file for each analysis, and one report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from unpooled.cli.console import Console, fields, paragraph
from unpooled.cli.options import check_outputs
from unpooled.cli.summary import Places, presented
from unpooled.errors import InputError
from unpooled.runs.log import Sent
from unpooled.runs.result import Failed, StudyResult
from unpooled.runs.saving import make_folder, result_path, save_results
from unpooled.study.file import StudyFile
from unpooled.system.files import save_file
from unpooled.text import counted, listed


def check_study_outputs(places: Places, study_file: StudyFile, inputs: Sequence[Path]) -> None:
    """`--out` is a folder, which is made now so that a report can go in it too."""
    if places.predictions is not None:
        raise InputError("A study file scores nothing. Leave --predictions out, or use --score.")
    paths = [places.report]
    if (out := places.out) is not None:
        make_folder(out)
        paths += [result_path(out, name) for name in study_file.analyses]
    check_outputs(paths, inputs)


def deliver_study(
    console: Console,
    results: Mapping[str, StudyResult],
    logs: Mapping[str, Sequence[Sent]],
    places: Places,
    extra: Mapping[str, Any] | None = None,
    to_carry: str = "",
    fingerprint: str = "",
) -> dict[str, Failed]:
    """`results` and `logs` are those of the parties on this machine. Gives what has failed."""
    first, (out, report, _) = StudyResult.whole(results.values()), places
    lines: dict[str, object] = {"Study": counted(len(first.analyses), "analysis", "analyses")}
    if first.failures:
        lines["No result"] = listed(first.failures, quote=False)
    if out is not None:
        saved = save_results(first, out, console.warn)
        lines["Saved"] = ", ".join(map(str, saved)) or "nothing"
    else:
        lines["Saved"] = "nowhere; pass --out FOLDER to keep the results"
    if report is not None and first.results:
        from unpooled.report.pages import study_page

        page = study_page(results, logs, console.warnings, fingerprint=fingerprint)
        save_file(report, page.encode())
        lines["Report"] = report
    analyses: dict[str, Any] = {}
    parts = []
    for name, outcome in first.analyses.items():
        if isinstance(outcome, Failed):
            analyses[name] = {"error": outcome.message}
            parts.append(titled(name, paragraph(f"No result. {outcome.message}")))
            continue
        for caveat in outcome.model.caveats():
            console.warn(f"{name}: {caveat}")
        analyses[name], text = presented(
            {party: own.results[name] for party, own in results.items()}
        )
        parts.append(titled(name, text))
    result = {"analyses": analyses, "failed": list(first.failures), **(extra or {})}
    console.result(result, "\n\n".join(filter(None, [*parts, fields(lines), to_carry.strip()])))
    return first.failures


def titled(name: str, text: str) -> str:
    return f"{name}\n{'=' * len(name)}\n{text}"


def exit_for(failures: Mapping[str, Failed], console: Console) -> None:
    """What stands has been saved and shown. A script must still learn that not all of it does."""
    for name, failed in failures.items():
        console.note(f"Error: {name}: {failed.message}")
    if failures:
        raise click.exceptions.Exit(min(failed.exit_code for failed in failures.values()))
