"""The tables of an audit."""

from typing import TYPE_CHECKING

from unpooled.audit.attempt import NOTHING
from unpooled.models.predictor import ResultTable
from unpooled.models.registry import family_of
from unpooled.text import cell, counted

if TYPE_CHECKING:
    from unpooled.audit.findings import Findings, RecoveryResult


def audit_summary(findings: "Findings") -> dict[str, object]:
    study, held = findings.study, sum(party.rows_held for party in findings.parties)
    rounds = counted(findings.outcome.model.training.rounds if findings.outcome else 0, "round")
    cells = findings.cells_recovered
    also = f"; and {counted(cells, 'single cell')}" if cells else ""
    collusion = f"any two of {', '.join(findings.roles)} could rebuild {findings.shared}"
    return {
        "Study": f"{study.model} by {family_of(study).method(study)}, {study.privacy}, {rounds}",
        "Recovered": f"{len(findings.rows):,} of {held:,} rows, {findings.precision}{also}",
        **({"Collusion": collusion} if len(findings.roles) > 2 else {}),
        "Control": f"{cell(findings.control_recovered)} of {findings.control_rows:,} unheld rows",
        **{tally.title: _found(tally, findings.guessed_blind) for tally in findings.recoveries},
    }


def _found(tally: "RecoveryResult", blind: int) -> str:
    left_out = f"Not tried: {'; '.join(tally.not_tried)}." if tally.not_tried else ""
    if left_out and not (tally.tried or tally.recovered):
        return left_out.replace(f": {NOTHING}", ", since")
    found = counted(tally.recovered, tally.unit)
    found += f" of {tally.tried:,}" if tally.unit == "label" else ""
    found += f", {tally.one_of_a_kind:,} of them one of a kind" if tally.one_of_a_kind else ""
    if tally.name == "whole_table" and tally.one_of_a_kind:
        found += f" (blind guesses hit {blind:,})"
    return (
        f"{found}; false {tally.false_guesses:,}; control {cell(tally.control)}. {left_out}".strip()
    )


def attackers(findings: "Findings") -> ResultTable:
    heads = ["attacker", "rows", "labels", "first round", "false", "control", "membership", "lost"]
    rows = [
        [
            a.name,
            *(("all", "all") if a.holds_two_roles else (a.rows_recovered, a.labels_recovered)),
            *(a.first_leak_round, a.false_guesses),
            *(a.control_recovered, a.membership_auc and f"{a.membership_auc:.2f}", a.rows_lost),
        ]
        for a in findings.attackers
    ]
    legend = (
        "rows, labels: recovered from the others. false: guesses that were no row. "
        "control: guesses that matched a row which nobody held. membership: AUC of telling "
        "whether a known row took part; 0.5 is chance. lost: its own rows that anyone recovered."
    )
    if any(a.holds_two_roles for a in findings.attackers):
        legend += (
            " all: it has two of the secure engine's roles, whose shares add up to "
            f"{findings.shared}. Its other figures, and lost, count only what was opened."
        )
    return ResultTable("What each attacker got", heads, rows, legend)


def recommendation(findings: "Findings") -> str:
    return f"Recommended: --privacy {findings.recommended}. {findings.reason}"
