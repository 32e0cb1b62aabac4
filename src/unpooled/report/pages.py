"""The reports of a run, a comparison and an audit. None of them holds a row."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from unpooled.models.model import Model
from unpooled.report import html, plots, tables
from unpooled.report.html import Markup, element, section
from unpooled.report.numbering import Numbering
from unpooled.report.paper import Logs, Paper
from unpooled.report.study_audit import TITLE, audit_part
from unpooled.runs.result import Result, StudyResult
from unpooled.text import listed

if TYPE_CHECKING:
    from unpooled.audit.findings import Findings
    from unpooled.evaluation.compare import Comparison

_MADE_UP = "Made up"
_REHEARSAL = (
    "This is a rehearsal on made-up rows. It shows which tables and figures the study will give. "
    "Its numbers mean nothing, and real rows may have more of them hidden."
)


def run_page(
    results: Mapping[str, Result], logs: Logs, warnings: Sequence[str], *, fingerprint: str = ""
) -> str:
    """Write the report of one analysis. `fingerprint` is that of the plan, in a real run."""
    paper = Paper({"": results}, logs, warnings)
    return html.page(_title(paper.first), *_front(paper, fingerprint), *paper.sections())


def study_page(
    results: Mapping[str, StudyResult],
    logs: Logs,
    warnings: Sequence[str],
    *,
    fingerprint: str = "",
    is_made_up: bool = False,
) -> str:
    """Write the report of a study file, of which some analysis has a result."""
    analyses = {
        name: {party: own.results[name] for party, own in results.items() if name in own.results}
        for name in next(iter(results.values())).analyses
    }
    paper = Paper(analyses, logs, warnings, is_made_up)
    title = paper.first.study.title or "Results of the study"
    page = html.page(title, *_front(paper, fingerprint), *paper.sections())
    return html.marked(page, _MADE_UP, _REHEARSAL) if is_made_up else page


def comparison_page(comparison: "Comparison") -> str:
    paper = Paper({"": comparison.results}, comparison.logs)
    legend = "Joint training is blue. Whiskers are standard deviations over the seeds."
    return html.page(
        "Was joining worth it?",
        *_front(paper),
        paper.numbering.figure("Methods compared", plots.methods(comparison), legend),
        paper.numbering.table(tables.methods(comparison)),
        *paper.sections("The first seed's joint model"),
    )


def audit_page(findings: "Findings") -> str:
    if not findings.outcome:
        sent = map(Numbering().table, tables.sent(findings.logs))
        privacy = findings.study.privacy
        promise = element("p", f"Privacy level: {privacy}. {privacy.promise}")
        return html.page(TITLE, audit_part(findings, 2), section("What was sent", promise, *sent))
    paper = Paper({"": {findings.parties[0].name: findings.outcome}}, findings.logs)
    return html.page(TITLE, audit_part(findings, 2), *paper.sections("The joint model"))


def _title(model: Model) -> str:
    study = model.study
    if study.title:
        return study.title
    if not model.predictor.predicts:
        return "Survival curves" if study.duration else "Baseline characteristics"
    title = "Unfinished joint model" if model.unfinished else "Joint model"
    outcome = model.schema.label.name if study.supervised else None
    return f"{title} of {model.naming.label(outcome)}" if outcome else title


def _front(paper: Paper, fingerprint: str = "") -> Iterator[Markup]:
    """Yield what stands under the title: when and by whom the results were made."""
    today, study = datetime.date.today(), paper.first.study
    lines = {
        "Date of report": f"{today.day} {today:%B %Y}",
        "Parties": listed(paper.first.training.parties, quote=False),
    }
    if paper.is_simulated:
        lines["Run"] = "A simulation on one machine, with no plan"
    elif fingerprint:
        lines["Plan's fingerprint"] = fingerprint
    lines["Privacy level"] = str(study.privacy)
    if study.privacy.shows_training:
        lines["Privacy level"] += f". {study.privacy.promise}"
    yield html.definitions(lines)
