"""`unpooled check`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, paragraph, table
from unpooled.errors import InputError, UnpooledError
from unpooled.tables.options import ReadOptions
from unpooled.text import cell, counted, listed, quoted

if TYPE_CHECKING:
    from unpooled.evaluation.inspection import ColumnReport
    from unpooled.evaluation.singled_out import Finding
    from unpooled.study.base import Study
    from unpooled.study.file import StudyFile
    from unpooled.study.plan import Plan
    from unpooled.tables.table import Matrix, Table


@click.command(
    cls=shared.StudyCommand, short_help="Show how a file is read, and what would be refused."
)
@click.argument("file", type=shared.FILE)
@shared.path_option("--plan", help="Take the study from this plan.")
@click.option("--party", metavar="NAME", help="This party's name.  [default: the file's name]")
@shared.study_file_option
@shared.study_options
@shared.memory_option
@shared.scratch_option
@shared.mapping_option
@shared.reading_options
@shared.json_option
def check(
    file: Path,
    plan: Path | None,
    party: str | None,
    study_path: Path | None,
    options: dict[str, Any],
    mapping: Path | None,
    reading: ReadOptions,
    console: Console,
    **given: Any,
) -> None:
    """Show how FILE is read, what is missing and what would be refused. Nothing is sent.

    With a model's options it also tries the engine's limits, and lists the rows that the analysis
    would single out; at --privacy guarded it tries the guard instead. The exit code is the one
    that a real run would give: 2 for a fault in the file, 4 for a table that the guard cannot
    serve. With a study file it lists every cell that does not match the data dictionary, and
    tries each analysis.
    """
    from unpooled.evaluation.inspection import inspect
    from unpooled.evaluation.singled_out import between_filters
    from unpooled.evaluation.software import missing_software
    from unpooled.models.analyses import load_study_file
    from unpooled.models.plan_file import load_plan
    from unpooled.models.registry import make_study
    from unpooled.runs.capacity import Capacity
    from unpooled.schema.party_table import read_for_study
    from unpooled.study.mapping import read_mapping

    if plan and (options or study_path):
        raise InputError("--plan fixes the study, so leave the other study options out.")
    agreed = load_plan(plan) if plan else None
    if agreed:
        study, study_file = agreed.study, agreed.study_file
    else:
        study_file = load_study_file(study_path, options) if study_path else None
        study = study_file.overall if study_file else make_study(options)
    name = _party_name(party, file, agreed, study_file or study, console)
    refusals = missing_software(study)
    storage = Capacity(**given).storage(study_file or study)
    read = read_for_study(file, study, reading, storage, read_mapping(mapping))
    if study_file:
        _check_study(read, study_file, name, refusals, console)
        return
    found = inspect(read, study, console, name)
    if found.table and study.parsed_formula and study.parsed_formula.derived:
        found.singled_out += [
            own for _, own in between_filters(read, {"": study}, {"": found.table})
        ]
    parts = _about(read, found.columns)
    if found.used_rows not in (None, read.n_rows):
        parts.append(f"The study uses {found.used_rows:,} of the {counted(read.n_rows, 'row')}.")
    if found.exposure:
        parts.append(paragraph(found.exposure.in_words(str(file))))
    parts += _singled_out({"": found.singled_out}, study)
    more = {
        "used_rows": found.used_rows,
        "at_risk": found.exposure and found.exposure.at_risk,
        "singled_out": [finding._asdict() for finding in found.singled_out],
    }
    _conclude(read, found.columns, [*refusals, *found.refusals], more, parts, console)


def _party_name(
    given: str | None,
    file: Path,
    plan: "Plan | None",
    agreed: "Study | StudyFile",
    console: Console,
) -> str:
    """Return the name under which this table takes part, which a `where` may test."""
    from unpooled.schema.party_table import among
    from unpooled.schema.split import party_names
    from unpooled.study.base import PARTY, Study

    name = given or party_names([file])[0]
    if plan is None or name in plan.parties:
        return name
    cure = f"Pass --party with one of {listed(plan.parties)}."
    if given:
        raise InputError(f"The plan has no party {quoted(given)} with a table. {cure}")
    studies = [agreed] if isinstance(agreed, Study) else agreed.analyses.values()
    if any(among(study.tested_columns, PARTY) for study in studies):
        console.warn(f"The plan chooses rows by party, so the counts may be wrong. {cure}")
    return name


def _check_study(
    read: "Table | Matrix",
    study_file: "StudyFile",
    party: str,
    missing: list[UnpooledError],
    console: Console,
) -> None:
    from unpooled.evaluation.study_inspection import inspect_study

    found = inspect_study(read, study_file, console, party)
    refusals = [*missing, *(InputError(own.message) for own in found.mismatches)]
    parts, rows, analyses = _about(read, found.columns), [], {}
    for name, own in found.analyses.items():
        refusals += [type(error)(f"{name}: {error}") for error in (own.refusals if own else ())]
        state = "not tried" if own is None else "refused" if own.refusals else "ready"
        used = own and own.used_rows
        rows.append([name, study_file.analyses[name].model, state, used])
        at_risk = own and own.exposure and own.exposure.at_risk
        alone = [finding._asdict() for finding in (own.singled_out if own else ())]
        analyses[name] = {"state": state, "rows": used, "at_risk": at_risk, "singled_out": alone}
    parts.append(table(["analysis", "model", "state", "rows"], rows, left=3))
    for name, own in found.analyses.items():
        if own and own.exposure:
            parts.append(paragraph(f"{name}: {own.exposure.in_words(read.source)}"))
    findings = {name: own.singled_out for name, own in found.analyses.items() if own}
    parts += _singled_out(findings, study_file.overall)
    more = {"mismatches": [own._asdict() for own in found.mismatches], "analyses": analyses}
    _conclude(read, found.columns, refusals, more, parts, console)


def _singled_out(findings: dict[str, list["Finding"]], study: "Study") -> list[str]:
    """List the rows that stand out, under the names of their analyses."""
    from unpooled.evaluation.singled_out import in_words, outlook

    analyses: dict[str, list[str]] = {}
    for name, found in findings.items():
        for text in in_words(found):
            analyses.setdefault(text, []).append(name)
    if not analyses:
        return []
    lines = ["Rows that stand out here"]
    for text, names in analyses.items():
        title = f"{listed(names, quote=False, most=3)}: " if any(names) else ""
        lines.append(paragraph(f"- {title}{text}", 2))
    every = [finding for found in findings.values() for finding in found]
    return ["\n".join([*lines, paragraph(outlook(every, study))])]


def _about(read: "Table | Matrix", columns: list["ColumnReport"]) -> list[str]:
    parts = ["\n  ".join([f"{read.source}: {counted(read.n_rows, 'row')}", *read.notes])]
    used = [c for c in columns if c.role != "unused"]
    if rows := [[c.name, c.role, c.kind, cell(c.missing), c.detail] for c in used]:
        parts.append(table(["column", "role", "read as", "missing", "values"], rows, left=5))
    if unused := [c.name for c in columns if c.role == "unused"]:
        parts.append(paragraph(f"Not used: {listed(unused, most=5)}."))
    return parts


def _conclude(
    read: "Table | Matrix",
    columns: list["ColumnReport"],
    errors: list[UnpooledError],
    more: dict[str, Any],
    parts: list[str],
    console: Console,
) -> None:
    refusals = [str(error) for error in errors]
    last = (
        "\n".join(f"Refused: {text}" for text in refusals)
        or "Nothing in this table would be refused."
    )
    result = {"rows": read.n_rows, "notes": read.notes, "columns": columns, "refusals": refusals}
    console.result(result | more, "\n\n".join([*parts, last]))
    if refusals:
        if console.as_json or not sys.stdout.isatty():  # else a person has just seen it
            console.note(f"Error: {refusals[0]}")
        raise click.exceptions.Exit(min(error.exit_code for error in errors))
