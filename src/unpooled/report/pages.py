"""The reports of a run, a comparison and an audit. None of them holds a row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from unpooled.evidence import Bins, Local
from unpooled.models.model import Model
from unpooled.report import html, plots, tables
from unpooled.report.figures import paper_figures
from unpooled.report.html import Markup, element, section
from unpooled.report.methods import methods_paragraph
from unpooled.report.study_audit import TITLE, audit_part
from unpooled.runs.log import Sent
from unpooled.runs.result import Failed, Result, StudyResult
from unpooled.study.privacy import Privacy

if TYPE_CHECKING:
    from unpooled.audit.findings import Findings
    from unpooled.evaluation.compare import Comparison

Logs = Mapping[str, Sequence[Sent]]


def run_page(results: Mapping[str, Result], logs: Logs, warnings: Sequence[str]) -> str:
    model = next(iter(results.values())).model
    label = model.schema.label.name if model.study.supervised else None
    title = "Unfinished joint model" if model.unfinished else "Joint model"
    if not model.predictor.predicts:
        title = "Survival curves" if model.study.duration else "Joint description"
    return html.page(
        f"{title} of {label}" if label else title,
        _summary(model),
        _warnings([text for text in warnings if text not in model.caveats()]),
        *_about_run(results, logs),
    )


def study_page(results: Mapping[str, StudyResult], logs: Logs, warnings: Sequence[str]) -> str:
    """Each analysis in turn, and then what they share."""
    first, parts, said = next(iter(results.values())), [], set()
    for name, outcome in first.analyses.items():
        if isinstance(outcome, Failed):
            parts.append(
                section(name, element("p", "This analysis has no result.", class_="caveat"))
            )
            continue
        model, own = outcome.model, {party: one.results[name] for party, one in results.items()}
        said |= {f"{name}: {text}" for text in model.caveats()}
        shown = [*_findings(own), ("Methods", _methods(model, logs))]
        parts.append(section(name, _summary(model), *(section(*s, heading="h3") for s in shown)))
    privacy = next(iter(first.results.values())).model.study.privacy
    others = [text for text in warnings if text not in said]
    return html.page("Results of the study", *parts, _warnings(others), _sent(logs, privacy))


def comparison_page(comparison: "Comparison") -> str:
    caption = "Joint training is blue. Whiskers are standard deviations over the seeds."
    return html.page(
        "Was joining worth it?",
        html.figure(plots.methods(comparison), caption),
        html.table(tables.methods(comparison)),
        section("The first seed's joint model", _summary(comparison.model)),
        *_about_run(comparison.results, comparison.logs),
    )


def audit_page(findings: "Findings") -> str:
    about: Iterator[Markup | None] = iter([_sent(findings.logs, findings.study.privacy)])
    if findings.outcome:
        about = _about_run({findings.parties[0].name: findings.outcome}, findings.logs)
    return html.page(TITLE, audit_part(findings, "h2"), *about)


def _summary(model: Model) -> Markup:
    caveats = [element("p", text, class_="caveat") for text in model.caveats()]
    return html.joined(*caveats, html.definitions(tables.summary(model)))


def _warnings(texts: Sequence[str]) -> Markup | None:
    items = [element("li", text) for text in texts]
    return section("Warnings", element("ul", *items) if items else None)


def _about_run(results: Mapping[str, Result], logs: Logs) -> Iterator[Markup | None]:
    model = next(iter(results.values())).model
    yield from (section(*shown) for shown in _findings(results))
    yield _sent(logs, model.study.privacy)
    yield section("Methods", _methods(model, logs))


def _methods(model: Model, logs: Logs) -> Markup:
    simulated = " All parties were simulated on one machine." if len(logs) > 1 else ""
    return element("p", methods_paragraph(model) + simulated)


def _findings(results: Mapping[str, Result]) -> Iterator[tuple[str, Markup | None]]:
    """Titles with their content, in the order of a paper."""
    first, found = next(iter(results.values())), {n: own.local for n, own in results.items()}
    model = first.model
    for table in [*tables.left_out(model), *tables.evidence(model)]:
        yield table.title, html.table(table)
    yield from paper_figures(model)
    if not model.evidence.intervals and (bars := model.predictor.bars(model)):
        yield "What matters most", html.figure(plots.bars(bars), bars.caption)
    if outline := model.predictor.outline():
        drawing, depth = plots.tree(outline)
        caption = "A branch is as thick as its share of the rows. A box names the likeliest class."
        if any(own.depth > depth for own in outline):
            caption += " A dashed one is split further; the rules below go on from there."
        yield "The tree", html.figure(drawing, caption)
    for table in [
        *model.predictor.tables(model),
        *tables.disclosure(model),
        *tables.own_rows(found, model),
    ]:
        yield table.title, html.table(table)
    yield from _fit(model, found)
    caption = "The objective over the rows that were trained on."
    if model.training.gap_bound is not None:
        caption += " The bound is proven by duality; it is tightened only when the end may be near."
    yield "Convergence", html.figure(plots.convergence(first.history, model.study.tol), caption)


def _fit(model: Model, found: Mapping[str, Local | None]) -> Iterator[tuple[str, Markup | None]]:
    validation = model.evidence.validation
    if validation and validation.bins and validation.bins.rows:
        curves, whose = {"": validation.bins}, "all parties' held-out rows"
    else:
        curves = {name: local.bins for name, local in found.items() if local and local.bins}
        owner = "each party" if len(found) > 1 else next(iter(found))
        flattering = "training rows, which flatter it; --holdout gives a fair view"
        whose = f"{owner}'s own {'held-out rows' if model.study.holdout else flattering}"
    curves = {name: bins for name, bins in curves.items() if _drawable(bins)}
    title = "ROC curve" if model.study.classifies else "Residuals"
    caption = f"The joint model, in bins of its score, on {whose}."
    if curves:
        yield title, html.figure(plots.fit(curves), caption)
    if curves and model.gives_probabilities and all(bins.fitted for bins in curves.values()):
        caption += " Bars are 95% intervals. On the dashed line, the probabilities are right."
        yield "Calibration", html.figure(plots.calibration(curves), caption)


def _drawable(bins: Bins) -> bool:
    return not bins.positives or 0 < sum(bins.positives) < sum(bins.rows)


def _sent(logs: Logs, privacy: Privacy) -> Markup | None:
    parts = []
    for place, (party, log) in enumerate(logs.items()):
        if log:
            table, shown = tables.sent(party, log), {"open": ""} if place < 2 else {}
            heading = element("summary", table.title)
            parts.append(element("details", heading, html.table(table), **shown))
    promise = element("p", f"Privacy level: {privacy}. {privacy.promise}")
    return section("What was sent", promise, *parts) if parts else None
