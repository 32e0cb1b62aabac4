"""HTML in which every string is text, unless it is marked as markup."""

from collections.abc import Mapping, Sequence
from html import escape

from unpooled.models.predictor import ResultTable
from unpooled.text import cell, escaped

_MOST_ROWS = 300
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem }
h3 { font-size: 1rem; margin: 1.4rem 0 .4rem }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d5d9df }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1.2rem }
dt { color: #566070 } dd { margin: 0 } li, dd { overflow-wrap: anywhere }
table { border-collapse: collapse; min-width: 55% }
table { font-size: .88rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .5rem; border-bottom: 1px solid #e6e8eb }
th, td { text-align: right; vertical-align: top; white-space: nowrap }
.text { text-align: left; white-space: pre-wrap; overflow-wrap: break-word; max-width: 26rem }
.note, figcaption { color: #566070; font-size: .88rem } .wide { overflow-x: auto }
figure { margin: 1rem 0 } svg { width: 100%; height: auto }
.caveat { border-left: 4px solid #c2570c; background: #fdf3ea; padding: .5rem .9rem }
summary { cursor: pointer; font-weight: 600; margin: .6rem 0 }
@media print { table { font-size: .62rem } }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"  # no script runs, and nothing is fetched


class Markup(str):
    """HTML that is safe as it stands."""


def element(name: str, *children: object, **attributes: str) -> Markup:
    """None and False children are left out. Write the attribute `class` as `class_`."""
    opened = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{opened}>{joined(*children)}</{name}>")


def joined(*children: object) -> Markup:
    kept = (child for child in children if child is not None and child is not False)
    return Markup("".join(c if isinstance(c, Markup) else escape(escaped(str(c))) for c in kept))


def section(title: str, *children: object, heading: str = "h2") -> Markup | None:
    content = joined(*children)
    return element("section", element(heading, title), content) if content else None


def figure(svg: Markup | None, caption: str) -> Markup | None:
    return svg and element("figure", svg, element("figcaption", caption))


def definitions(values: Mapping[str, object]) -> Markup:
    pairs = (joined(element("dt", name), element("dd", value)) for name, value in values.items())
    return element("dl", *pairs)


def table(result: ResultTable) -> Markup:
    def line(kind: str, values: Sequence[object]) -> Markup:
        left = [element(kind, cell(value), class_="text") for value in values[: result.left]]
        right = [element(kind, cell(value)) for value in values[result.left :]]
        return element("tr", *left, *right)

    body = [line("td", row) for row in result.rows[:_MOST_ROWS]]
    legend = result.legend
    if len(body) < len(result.rows):
        legend += f" The first {_MOST_ROWS} of {len(result.rows):,} lines are shown."
    shown = result.heads and element(
        "div", element("table", line("th", result.heads), *body), class_="wide"
    )
    return joined(shown or None, element("p", legend, class_="note") if legend else None)


def page(title: str, *children: object) -> str:
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    )
    return "<!DOCTYPE html>\n" + element(
        "html",
        element("head", head, element("title", title), element("style", Markup(_STYLE))),
        element("body", element("h1", title), *children),
        lang="en",
    )


def marked(whole_page: str, mark: str, notice: str) -> str:
    """Put a mark in a page's title and across every screen and sheet, and a notice at its top."""
    stamp = (
        "position: fixed; top: 40%; left: 0; right: 0; text-align: center; pointer-events: none; "
        "font: bold 6rem sans-serif; color: #c2570c; opacity: .14; transform: rotate(-25deg)"
    )
    top = joined(
        element("div", mark.upper(), style=stamp),
        element("p", element("strong", f"{mark}. "), notice, class_="caveat"),
    )
    titled = whole_page.replace("<title>", f"<title>{joined(mark)}: ", 1)
    start = titled.index(">", titled.index("<body")) + 1
    return titled[:start] + top + titled[start:]
