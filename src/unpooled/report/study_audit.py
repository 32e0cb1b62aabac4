"""The parts of an audit's report, and the report of a study file's audit. They hold no row."""

from typing import TYPE_CHECKING

from unpooled.report import audit_tables, html
from unpooled.report.html import Markup, element, section

if TYPE_CHECKING:
    from unpooled.audit.findings import Findings
    from unpooled.audit.results.comparison import Results
    from unpooled.audit.studies import StudyFindings

TITLE = "What does this study give away?"


def study_audit_page(found: "StudyFindings") -> str:
    sections = [
        section(name, element("p", "Not audited.") if isinstance(own, str) else audit_part(own, 3))
        for name, own in found.analyses.items()
    ]
    if len(found.analyses) > 1:
        advice = element("p", element("strong", found.advice)) if found.advice else None
        sections.append(section(audit_tables.TOGETHER, advice, _results(found.together, 3)))
    return html.page(TITLE, *sections)


def audit_part(findings: "Findings", level: int) -> Markup:
    """Return the findings of one analysis, with headings of this level."""
    attackers = audit_tables.attackers(findings)
    return html.joined(
        html.definitions(audit_tables.audit_summary(findings)),
        element("p", element("strong", audit_tables.recommendation(findings))),
        _results(findings.results, level),
        not findings.results.refusal
        and section(attackers.title, html.table(attackers), level=level),
    )


def _results(results: "Results", level: int) -> Markup | None:
    """Return the section on the results. It leaves out a refusal, which may quote a cell."""
    table = audit_tables.from_results(results)
    sentences = (element("p", text) for text in audit_tables.in_words(results))
    return section(table.title, *sentences, html.table(table) if table.rows else None, level=level)
