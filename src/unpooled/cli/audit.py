"""`unpooled audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from unpooled.cli import options as shared
from unpooled.cli.console import Console, cell, fields, paragraph, table
from unpooled.data.reading import Reading

if TYPE_CHECKING:
    from unpooled.audit.findings import Findings

_LEGEND = (
    "rows, labels: recovered exactly from the others. false: guesses that were no row. control: "
    "guesses that matched a row which nobody held. membership: AUC of telling whether a known row "
    "took part; 0.5 is chance. lost: the attacker's own rows that anyone recovered."
)


@click.command(short_help="Count the rows that each party could recover.")
@click.argument("files", nargs=-1, required=True, type=shared.FILE)
@click.option("--show-rows", is_flag=True, help="Print the recovered rows. They are private data.")
@shared.split_option
@shared.study_options
@shared.reading_options
@shared.json_option
def audit(
    files: tuple[Path, ...],
    show_rows: bool,
    split_by: str | None,
    options: dict[str, Any],
    reading: Reading,
    as_json: bool,
) -> None:
    """Simulate the study on FILES, then count the rows that could be recovered from its messages.

    It plays each party, and each coalition of all parties but one, with only what they received,
    the schema and their own rows. Then it recommends a privacy level.
    """
    from unpooled.audit import findings as auditing
    from unpooled.cli.parties import read_parties

    console = Console(as_json)
    tables, study = read_parties(files, split_by, options, reading)
    with console.bar(None):
        findings = auditing.audit(tables, study, console)
    result, text = _result(findings), _text(findings)
    if show_rows:
        result["recovered"] = msgspec.to_builtins(findings.rows)
        for row in findings.rows:
            cells = ", ".join(f"{name}={cell(value)}" for name, value in row.values.items())
            text += f"\n\n{row.party}, {row.where}, in round {row.round}: {cells}; label {cell(row.label)}"
    console.result(result, text)


def _result(findings: "Findings") -> dict[str, Any]:
    training = findings.outcome and findings.outcome.model.training
    controls = [a.control_recovered for a in findings.attackers if a.control_recovered is not None]
    return {
        "privacy": findings.study.privacy,
        "rounds": training.rounds if training else 0,
        "stopped": training.stopped if training else "guard",
        "gap_bound": training and training.gap_bound,
        "rows_held": sum(party.rows_held for party in findings.parties),
        "rows_recovered": len(findings.rows),
        "labels_recovered": findings.labels_recovered,
        "first_leak_round": min((row.round for row in findings.rows), default=None),
        "false_guesses": sum(attacker.false_guesses for attacker in findings.attackers),
        "control_rows": findings.control_rows,
        "control_recovered": sum(controls) if controls else None,
        "membership_auc": findings.membership_auc,
        "parties": msgspec.to_builtins(findings.parties),
        "coalitions": msgspec.to_builtins(findings.coalitions),
        "recommended": findings.recommended,
        "reason": findings.reason,
    }


def _text(findings: "Findings") -> str:
    result, study = _result(findings), findings.study
    heads = ["attacker", "rows", "labels", "first round", "false", "control", "membership", "lost"]
    rows = [
        [
            a.name,
            a.rows_recovered,
            a.labels_recovered,
            a.first_leak_round,
            a.false_guesses,
            a.control_recovered,
            a.membership_auc and f"{a.membership_auc:.2f}",
            a.rows_lost,
        ]
        for a in findings.attackers
    ]
    summary = [
        ("Study", f"{study.model} by {study.method}, {study.privacy}, {result['rounds']} rounds"),
        ("Recovered", f"{result['rows_recovered']:,} of {result['rows_held']:,} rows, exactly"),
        ("Control", f"{cell(result['control_recovered'])} of {findings.control_rows:,} rows"),
    ]
    advice = paragraph(f"Recommended: --privacy {findings.recommended}. {findings.reason}")
    return "\n\n".join([fields(summary), table(heads, rows), paragraph(_LEGEND), advice])
