"""Tables and figures that are numbered in the order in which they are made."""

from unpooled.models.predictor import ResultTable
from unpooled.report import html
from unpooled.report.html import Markup, element


class Numbering:
    """Numbers the exhibits of a paper, or with a prefix those of its appendix."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._tables: list[ResultTable] = []
        self._figures = 0

    def table(self, table: ResultTable) -> Markup:
        """Lay a table out under its caption. One that was shown before is referred to instead."""
        if not table.heads:
            return element("p", element("strong", f"{table.title}. "), table.legend)
        if table in self._tables:
            number = self._tables.index(table) + 1
            return element("p", f"{table.title}: as in Table {self._prefix}{number}.")
        self._tables.append(table)
        caption = self._caption("Table", len(self._tables), table.title)
        return element("figure", caption, html.table(table), class_=html.length_class(table))

    def figure(self, title: str, drawing: Markup | None, legend: str) -> Markup | None:
        if not drawing:
            return None
        self._figures += 1
        caption = self._caption("Figure", self._figures, title)
        return element("figure", caption, drawing, element("p", legend, class_="note"))

    def _caption(self, kind: str, number: int, title: str) -> Markup:
        return element("figcaption", element("strong", f"{kind} {self._prefix}{number}. "), title)
