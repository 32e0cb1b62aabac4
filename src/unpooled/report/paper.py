"""The sections of a report: the results, the methods, and an appendix of technical matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from unpooled import __version__
from unpooled.evidence import Local
from unpooled.models.model import Model
from unpooled.models.naming import Naming
from unpooled.report import html, inference, plots, tables
from unpooled.report.figures import fit_figures
from unpooled.report.flow import flow_figure
from unpooled.report.html import Markup, element, section
from unpooled.report.methods import convergence, methods_paragraph
from unpooled.report.numbering import Numbering
from unpooled.report.privacy import privacy_statement
from unpooled.report.results import is_fit_technical, results_of
from unpooled.runs.log import Sent
from unpooled.runs.result import Result, with_whole_model

Logs = Mapping[str, Sequence[Sent]]


class Paper:
    """Lays out some analyses, each with the results of the parties on this machine.

    An analysis that failed has no results, and one that stands alone has no name.
    """

    def __init__(
        self,
        analyses: Mapping[str, Mapping[str, Result]],
        logs: Logs,
        warnings: Sequence[str] = (),
        is_made_up: bool = False,
    ) -> None:
        self._analyses, self._logs, self._is_made_up = analyses, logs, is_made_up
        self._results = {
            name: with_whole_model(own.values()) for name, own in analyses.items() if own
        }
        plain = {name: result.model for name, result in self._results.items()}
        self._models = _in_the_words_of_a_paper(plain)
        caveats = {
            f"{name}: {text}" if name else text for name in plain for text in plain[name].caveats()
        }
        self._warnings = [text for text in warnings if text not in caveats]
        self.first = next(iter(self._models.values()))
        self.is_simulated = len(logs) > 1 or len(self.first.training.parties) == 1
        self.numbering = Numbering()

    def sections(self, results_title: str = "Results") -> Iterator[Markup | None]:
        yield section(results_title, *self._findings())
        yield section("Methods", *self._methods(), section("Privacy", self._privacy(), level=3))
        appendix = section("Technical appendix", *self._appendix(Numbering("A")))
        yield element("div", appendix, class_="appendix")

    def _findings(self) -> Iterator[Markup | None]:
        yield flow_figure(self._models, self.numbering)
        for name, results in self._analyses.items():
            if results:
                shown = results_of(self._models[name], self._found(name), self.numbering)
                yield _part(name, *shown)
            else:
                yield _part(name, element("p", "This analysis has no result.", class_="caveat"))

    def _found(self, name: str) -> dict[str, Local | None]:
        """Return what each party on this machine has found on its own rows."""
        return {party: result.local for party, result in self._analyses[name].items()}

    def _methods(self) -> Iterator[Markup]:
        yield element("p", " ".join(self._setting()))
        for name, model in self._models.items():
            heading = element("strong", f"{name}. ") if name else None
            yield element("p", heading, methods_paragraph(model))

    def _setting(self) -> Iterator[str]:
        count = len(self.first.training.parties)
        if self._is_made_up:
            yield "All data were made up, for a rehearsal."
        if count == 1:
            yield "The data were held by one party."
        elif self.is_simulated:
            yield f"The data were in {count} tables, whose parties were simulated on one machine."
        else:
            yield f"The data were held by {count} parties, whose tables were not pooled."
        if self.first.naming.counts_people:
            yield "Each row was counted as one person."
        yield f"The software was unpooled {__version__}."

    def _privacy(self) -> Markup | None:
        said = [privacy_statement(self._models, len(self._models) < len(self._analyses))]
        if self.is_simulated and len(self.first.training.parties) > 1:
            said.insert(
                0,
                "This simulation kept nothing from whoever ran it. What follows describes the "
                "protocol between its simulated parties.",
            )
        found = (own for name in self._models for own in self._found(name).values())
        if any(own and (own.bins or own.held_out) for own in found):
            said.append(
                "Any table or figure of a party's own rows was made on this machine, and has not "
                "passed these protections."
            )
        return element("p", text) if (text := " ".join(said).strip()) else None

    def _appendix(self, numbering: Numbering) -> Iterator[Markup | None]:
        for name in self._models:
            yield _part(name, *self._technical(name, numbering))
        sent = map(numbering.table, tables.sent(self._logs))
        yield section("What was sent", *sent, level=3)
        if self._warnings:
            note = (
                "These were raised on this machine. They can name its files and count its rows, "
                "and no disclosure check has judged them. Read them before you pass this report on."
            )
            items = element("ul", *(element("li", text) for text in self._warnings))
            yield section("Warnings", element("p", note, class_="note"), items, level=3)

    def _technical(self, name: str, numbering: Numbering) -> Iterator[Markup | None]:
        model, result = self._models[name], self._results[name]
        yield html.definitions(tables.summary(result.model))
        if sentences := " ".join(convergence(model)):
            yield element("p", sentences)
        for table in [
            *tables.disclosure(model),
            *inference.coefficient_table(model),
            *inference.spline_tables(model),
        ]:
            yield numbering.table(table)
        if is_fit_technical(model):
            yield from (numbering.figure(*own) for own in fit_figures(model, self._found(name)))
        legend = "The objective over the rows that were trained on."
        if model.training.gap_bound is not None:
            legend += " The bound is proven by duality, and tightened when the end may be near."
        drawing = plots.convergence(result.history, model.study.tol)
        yield numbering.figure("Convergence", drawing, legend)


def _part(name: str, *children: object) -> Markup | None:
    return section(name, *children, level=3) if name else html.joined(*children)


def _in_the_words_of_a_paper(models: Mapping[str, Model]) -> dict[str, Model]:
    """Give each model its labels, and count people where rows can be taken for them.

    They cannot once any analysis has clusters, periods or weights. Nor is anything known of the
    rows from which a model only learns to predict, unless other analyses stand beside it.
    """
    has_repeats = any(
        own.study.settings().get(option)
        for own in models.values()
        for option in ("cluster", "entry", "weights")
    )
    infers = any(own.evidence.intervals or not own.predictor.predicts for own in models.values())
    counts_people = infers and not has_repeats
    return {
        name: replace(own, naming=Naming.for_paper(own.study, own.schema, counts_people))
        for name, own in models.items()
    }
