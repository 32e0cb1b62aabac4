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
    from unpooled.audit.findings import AttackerResult, Findings
    from unpooled.audit.results.comparison import Results
    from unpooled.audit.results.tally import Tally


@click.command(cls=shared.StudyCommand, short_help="Measure what a study would give away.")
@shared.files_argument
@click.option("--show-rows", is_flag=True, help="Print what was recovered. It is private data.")
@shared.report_option
@shared.split_option
@shared.study_file_option
@shared.study_options
@shared.mappings_option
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
    """Simulate the study on FILES, then count the rows, cells and labels that it gives away.

    It plays each party, each coalition of all parties but one and any helper, with only what they
    received and their own rows. Each way of recovery is marked against the true rows and shown
    beside a control. Under mpc it also shows what the results give away with --min-count 1. A count
    of zero does not show a study to be safe.
    """
    from unpooled.audit import studies as auditing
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
    mappings: tuple[str, ...],
    reading: ReadOptions,
) -> None:
    from unpooled.audit.studies import audit_study
    from unpooled.cli.parties import read_study_parties
    from unpooled.cli.study_summary import titled
    from unpooled.models.analyses import load_study_file
    from unpooled.report.audit_tables import TOGETHER
    from unpooled.report.study_audit import study_audit_page
    from unpooled.system.files import save_file

    tables, study_file = read_study_parties(
        files, split_by, load_study_file(path, options), reading, mappings=mappings
    )
    with console.bar(None):
        found = audit_study(tables, study_file, console)
    if report is not None:
        save_file(report, study_audit_page(found).encode())
    shown = {
        name: ({"not_audited": own}, paragraph(f"Not audited. {own}"))
        if isinstance(own, str)
        else _presented(own, show_rows)
        for name, own in found.analyses.items()
    }
    together, text = _of_results(found.together, show_rows)
    result = {
        "rows_recovered": found.rows_recovered,
        "analyses": {name: own for name, (own, _) in shown.items()},
        "together": together | {"reason": found.advice},
    }
    parts = [titled(name, own) for name, (_, own) in shown.items()]
    if len(shown) > 1 and found.together.tallies:
        parts.append(titled(TOGETHER, "\n\n".join(filter(None, [*text, paragraph(found.advice)]))))
    console.result(result, "\n\n".join(parts))


def _presented(findings: "Findings", show_rows: bool) -> tuple[dict[str, Any], str]:
    from unpooled.report.audit_tables import attackers, audit_summary, recommendation

    of_results, text = _of_results(findings.results, show_rows)
    result = _result(findings) | of_results
    parts = [fields(audit_summary(findings)), *text]
    if not findings.results.refusal:
        parts.append(result_table(attackers(findings)))
    parts.append(paragraph(recommendation(findings)))
    if show_rows:
        result["recovered"] = msgspec.to_builtins(findings.rows)
        for row in findings.rows:
            cells = ", ".join(f"{name}={cell(value)}" for name, value in row.values.items())
            when = "from the result" if row.round is None else f"in round {row.round}"
            parts.append(f"{row.party}, {row.where}, {when}: {cells}; label {cell(row.label)}")
    return result, "\n\n".join(parts)


def _of_results(results: "Results", show_rows: bool) -> tuple[dict[str, Any], list[str]]:
    """Return what the recoveries from results got, for JSON and as paragraphs."""
    from unpooled.report.audit_tables import from_results, in_words

    result = _tallies(results)
    result["compared"] = results.compared and _tallies(results.compared)
    table = from_results(results)
    text = [*map(paragraph, in_words(results)), *([result_table(table)] if table.rows else [])]
    text[:0] = [paragraph(f"Refused: {results.refusal}")] * bool(results.refusal)
    if show_rows:
        result["facts"], lines = [], []
        for tally, mark in results.certain:
            party, where = mark.person or (None, None)
            fact = {"party": party, "where": where, "about": mark.about, "value": mark.value}
            result["facts"].append(fact | {"recovery": tally.recovery.name})
            whose = f"{party}, {where}: " if mark.person else ""
            lines.append(whose + mark.about + f" = {cell(mark.value)}" * (mark.value is not True))
        text += ["\n".join(dict.fromkeys(lines))] * bool(lines)
    return result, text


def _tallies(results: "Results") -> dict[str, Any]:
    def of(tally: "Tally") -> dict[str, Any]:
        recovery = tally.recovery
        return {
            "unit": recovery.unit,
            **dict(zip(("recovered", "false_guesses", "control"), tally.counts, strict=True)),
            "rows": tally.rows,
            "leaks": tally.leaks,
            "by": tally.attackers,
            "knows": recovery.knows or None,
            "not_tried": sorted(tally.not_tried),
        }

    return {
        "min_count": results.min_count,
        "refused": results.refusal or None,
        "from_results": {tally.recovery.name: of(tally) for tally in results.tallies},
    }


def _attacker(attacker: "AttackerResult") -> dict[str, Any]:
    values = msgspec.structs.asdict(attacker)
    counts = {f"{unit}_recovered": len(values.pop(unit)) for unit in ("rows", "labels")}
    return values | counts


def _result(findings: "Findings") -> dict[str, Any]:
    training = findings.outcome and findings.outcome.model.training
    return {
        "privacy": findings.study.privacy,
        "rounds": training.rounds if training else 0,
        "stopped": training.stopped
        if training
        else "refused"
        if findings.results.refusal
        else "guard",
        "gap_bound": training and training.gap_bound,
        "rows_held": sum(party.rows_held for party in findings.parties),
        "rows_recovered": len(findings.rows),
        "labels_recovered": len(findings.labels),
        "cells_recovered": len(findings.cells),
        "counts_recovered": findings.results.total("count"),
        "first_leak_round": min(
            (r.round for r in findings.rows if r.round is not None), default=None
        ),
        "false_guesses": sum(attacker.false_guesses for attacker in findings.attackers),
        "control_rows": findings.control_rows,
        "control_recovered": findings.control_recovered,
        "guessed_blind": findings.guessed_blind,
        "membership_auc": findings.membership_auc,
        "recoveries": msgspec.to_builtins(findings.recoveries),
        "parties": list(map(_attacker, findings.parties)),
        "coalitions": list(map(_attacker, findings.coalitions)),
        "computing_roles": findings.roles,
        "recommended": findings.recommended,
        "reason": findings.reason,
    }
