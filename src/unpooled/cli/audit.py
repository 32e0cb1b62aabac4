"""`unpooled audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields, paragraph, result_table
from unpooled.tables.options import ReadOptions
from unpooled.text import cell

if TYPE_CHECKING:
    from unpooled.audit.findings import Findings


@click.command(cls=shared.StudyCommand, short_help="Count the rows that each party could recover.")
@shared.files_argument
@click.option("--show-rows", is_flag=True, help="Print the recovered rows. They are private data.")
@shared.report_option
@shared.split_option
@shared.study_file_option
@shared.study_options
@shared.reading_options
@shared.json_option
def audit(
    files: tuple[Path, ...],
    show_rows: bool,
    report: Path | None,
    study_path: Path | None,
    console: Console,
    **given: Any,
) -> None:
    """Simulate the study on FILES, then count the rows that could be recovered from its messages.

    It plays each party, and each coalition of all parties but one, with only what they received,
    the schema and their own rows. It counts what each way of recovery finds, in the messages and
    in the final model, says what it did not try, and recommends a privacy level. A count of zero
    does not show a level to be safe.
    """
    from unpooled.audit import findings as auditing
    from unpooled.cli.parties import read_parties
    from unpooled.models.registry import make_study
    from unpooled.system.files import save_file

    shared.check_outputs([report], [*files, *filter(None, [study_path])])
    if study_path is not None:
        _audit_study(files, study_path, show_rows, report, console, **given)
        return
    study = make_study(given.pop("options"))
    tables, study = read_parties(files, study=study, **given)
    with console.bar(None):
        findings = auditing.audit(tables, study, console)
    if report is not None:
        from unpooled.report.pages import audit_page

        save_file(report, audit_page(findings).encode())
    console.result(*_presented(findings, show_rows))


def _audit_study(
    files: tuple[Path, ...],
    path: Path,
    show_rows: bool,
    report: Path | None,
    console: Console,
    options: dict[str, Any],
    split_by: str | None,
    reading: ReadOptions,
) -> None:
    from unpooled.audit.analyses import audit_each
    from unpooled.cli.parties import read_study_parties
    from unpooled.cli.study_summary import titled
    from unpooled.models.analyses import load_study_file
    from unpooled.report.study_audit import ONE_AT_A_TIME, study_audit_page
    from unpooled.system.files import save_file

    tables, study_file = read_study_parties(
        files, split_by, load_study_file(path, options), reading
    )
    with console.bar(None):
        audited, reasons = audit_each(tables, study_file, console)
    if report is not None:
        save_file(report, study_audit_page(audited).encode())
    shown = {
        name: _presented(findings, show_rows)
        if findings
        else ({"not_audited": reasons[name]}, paragraph(f"Not audited. {reasons[name]}"))
        for name, findings in audited.items()
    }
    rows = {(row.party, row.where) for own in audited.values() if own for row in own.rows}
    result = {"rows_recovered": len(rows), "analyses": {k: own for k, (own, _) in shown.items()}}
    parts = [titled(name, text) for name, (_, text) in shown.items()]
    console.result(result, "\n\n".join([*parts, paragraph(ONE_AT_A_TIME)]))


def _presented(findings: "Findings", show_rows: bool) -> tuple[dict[str, Any], str]:
    from unpooled.report.audit_tables import attackers, audit_summary, recommendation

    result = _result(findings)
    parts = [
        fields(audit_summary(findings)),
        result_table(attackers(findings)),
        paragraph(recommendation(findings)),
    ]
    if show_rows:
        result["recovered"] = msgspec.to_builtins(findings.rows)
        for row in findings.rows:
            cells = ", ".join(f"{name}={cell(value)}" for name, value in row.values.items())
            where = f"{row.party}, {row.where}, in round {row.round}"
            parts.append(f"{where}: {cells}; label {cell(row.label)}")
    return result, "\n\n".join(parts)


def _result(findings: "Findings") -> dict[str, Any]:
    training = findings.outcome and findings.outcome.model.training
    return {
        "privacy": findings.study.privacy,
        "rounds": training.rounds if training else 0,
        "stopped": training.stopped if training else "guard",
        "gap_bound": training and training.gap_bound,
        "rows_held": sum(party.rows_held for party in findings.parties),
        "rows_recovered": len(findings.rows),
        "labels_recovered": findings.labels_recovered,
        "cells_recovered": findings.cells_recovered,
        "first_leak_round": min((row.round for row in findings.rows), default=None),
        "false_guesses": sum(attacker.false_guesses for attacker in findings.attackers),
        "control_rows": findings.control_rows,
        "control_recovered": findings.control_recovered,
        "guessed_blind": findings.guessed_blind,
        "membership_auc": findings.membership_auc,
        "recoveries": msgspec.to_builtins(findings.recoveries),
        "parties": msgspec.to_builtins(findings.parties),
        "coalitions": msgspec.to_builtins(findings.coalitions),
        "computing_roles": findings.roles,
        "recommended": findings.recommended,
        "reason": findings.reason,
    }
