"""The tables of an audit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from unpooled.audit.attempt import NOTHING
from unpooled.models.predictor import ResultTable
from unpooled.models.registry import family_of
from unpooled.text import cell, counted, listed

if TYPE_CHECKING:
    from unpooled.audit.findings import Findings, RecoveryResult
    from unpooled.audit.results.comparison import Results
    from unpooled.audit.results.tally import Tally

TOGETHER = "All analyses together"


def audit_summary(findings: "Findings") -> dict[str, object]:
    study, held = findings.study, sum(party.rows_held for party in findings.parties)
    what = f"{study.model} by {family_of(study).method(study)}, {study.privacy}"
    if findings.results.refusal:
        return {"Study": what, "Recovered": "nothing, since the disclosure check refuses it"}
    rounds = counted(findings.outcome.model.training.rounds if findings.outcome else 0, "round")
    others = findings.losses[bool(findings.rows) :]
    also = f"; and {listed(others, quote=False)}" if others else ""
    summary: dict[str, object] = {
        "Study": f"{what}, {rounds}",
        "Recovered": f"{len(findings.rows):,} of {held:,} rows, {findings.precision}{also}",
    }
    if len(findings.roles) > 2:
        summary["Collusion"] = (
            f"any two of {', '.join(findings.roles)} could rebuild {findings.shared}"
        )
    if findings.recoveries:
        summary["Control"] = (
            f"{cell(findings.control_recovered)} of {findings.control_rows:,} unheld rows"
        )
    # Under mpc the messages of training hold nothing, which need not be said seven times.
    shown = [t for t in findings.recoveries if t.tried or not study.privacy.uses_engine]
    return summary | {tally.title: _found(tally, findings.guessed_blind) for tally in shown}


def in_words(results: "Results") -> Iterator[str]:
    """Yield a sentence on each recovery from the results that works, or was not tried."""
    yield from (_sentence(tally, "") for tally in results.leaking)
    if results.compared and results.compared.min_count == 1:
        own = {tally.recovery.name for tally in results.leaking}
        for tally in results.compared.leaking:
            if tally.recovery.name not in own:
                yield _sentence(tally, "with --min-count 1, ")
    for tally in results.tallies:
        if tally.not_tried:
            yield f"{tally.recovery.title}: not tried: {'; '.join(sorted(tally.not_tried))}."
    if results.tallies and not (results.refusal or results.leaking):
        yield "With the study's own settings, no recovery from the results beats its control."


def _sentence(tally: "Tally", setting: str) -> str:
    recovery, (right, wrong, control) = tally.recovery, tally.counts
    what = f"{right:,} of {counted(right + wrong, recovery.unit)}"
    if tally.rows and recovery.unit != "row":
        what += f", which make {counted(tally.rows, 'whole row')},"
    knows = f"knowing {recovery.knows}" if recovery.knows else "with no side knowledge"
    who = listed(sorted(tally.attackers, key=len), quote=False, most=6) or "the parties"
    plain = "A plain prediction" if recovery.guesses else "A blind guess"
    return (
        f"{recovery.title}: {setting}{who} worked out {what} from {recovery.source}, {knows}. "
        f"{plain} gets {control:,}."
    )


def from_results(results: "Results") -> ResultTable:
    """Set out each recovery from the results that had something to claim under either setting."""
    heads, compared = ["recovery", "unit", "right", "false", "control"], results.compared
    others = compared.tallies if compared else results.tallies
    rows = [
        [own.recovery.title, own.recovery.unit, *own.counts, *other.counts * bool(compared)]
        for own, other in zip(results.tallies, others, strict=True)
        if own.marks or other.marks
    ]
    legend = "control: how many of the same answers the attacker gets right without the recovery."
    if compared:
        heads += [f"{head} at {compared.min_count}" for head in heads[2:]]
        legend += f" at {compared.min_count}: the same with --min-count {compared.min_count}."
    return ResultTable("What the results gave away", heads, rows, legend, left=2)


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
            *(("all", "all") if a.holds_two_roles else (a.rows_recovered, len(a.labels))),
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
