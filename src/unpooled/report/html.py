"""HTML in which every string is text, unless it is marked as markup."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from unpooled.models.predictor import ResultTable
from unpooled.report.style import STYLE
from unpooled.text import cell, escaped

_MOST_ROWS = 300
_LINES_A_PAGE = 30  # a table of more may run on to the next page
_PAGE_WIDTH, _WRAPPED, _GAP = 104, 24, 2  # in characters: a page, a text that wraps, a margin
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


def section(title: str, *children: object, level: int = 2) -> Markup | None:
    content = joined(*children)
    return element("section", element(f"h{level}", title), content) if content else None


def definitions(values: Mapping[str, object]) -> Markup:
    pairs = (joined(element("dt", name), element("dd", value)) for name, value in values.items())
    return element("dl", *pairs)


def table(result: ResultTable) -> Markup:
    """Lay out a table and its legend. One that is too wide for a page comes in several parts."""
    lines = [list(map(cell, line)) for line in (result.heads, *result.rows[:_MOST_ROWS])]
    legend = result.legend
    if len(result.rows) > _MOST_ROWS:
        legend += f" The first {_MOST_ROWS} of {len(result.rows):,} lines are shown."

    def laid_out(kind: str, line: Sequence[str], columns: Sequence[int]) -> Markup:
        return element("tr", *(_cell(kind, line[k], k < result.left) for k in columns))

    parts = [
        element(
            "table",
            element("thead", laid_out("th", lines[0], columns)),
            element("tbody", *(laid_out("td", line, columns) for line in lines[1:])),
        )
        for columns in (_columns_by_page(lines, result.left) if result.heads else ())
    ]
    note = element("p", legend, class_="note") if legend else None
    return joined(*(element("div", part, class_="wide") for part in parts), note)


def length_class(result: ResultTable) -> str:
    """Name the class that lets a long table run over several pages."""
    lines = sum(1 + sum(len(cell(value)) for value in row) // _PAGE_WIDTH for row in result.rows)
    return "long" if lines > _LINES_A_PAGE else "short"


def _cell(kind: str, text: str, is_text: bool) -> Markup:
    applies = {
        "text": is_text,
        "wraps": is_text and len(text) > _WRAPPED,
        "breaks": _longest_word(text) > _WRAPPED,
    }
    classes = " ".join(name for name in applies if applies[name])
    return element(kind, text, class_=classes) if classes else element(kind, text)


def _longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def _columns_by_page(lines: Sequence[Sequence[str]], left: int) -> Iterator[list[int]]:
    """Divide the columns into parts that fit a page, each of which repeats the text on the left."""
    widths = []
    for place, (head, *cells) in enumerate(zip(*lines, strict=True)):
        longest = max([min(_longest_word(head), _WRAPPED), *map(len, cells)])
        widths.append(_GAP + (min(longest, _WRAPPED) if place < left else longest))
    part = list(range(min(left, len(widths))))
    for place in range(left, len(widths)):
        if len(part) > left and sum(widths[k] for k in [*part, place]) > _PAGE_WIDTH:
            yield part
            part = part[:left]
        part.append(place)
    yield part


def page(title: str, *children: object) -> str:
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    )
    return "<!DOCTYPE html>\n" + element(
        "html",
        element("head", head, element("title", title), element("style", Markup(STYLE))),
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
