"""The look that all plots share, and the way from a drawing to inline SVG."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from unpooled.report.html import Markup
from unpooled.text import quoted

BLUE, ORANGE, GREY = "#1f5fa8", "#c2570c", "#7a8390"
_LINE = 34  # characters
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
}


def name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [_wrapped(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)


def _wrapped(name: str) -> str:
    """Set a long name on two lines, so that names that start alike can be told apart."""
    text = plain(name, 2 * _LINE)
    return textwrap.fill(text, _LINE + 10) if len(text) > _LINE + 10 else text


def plain(name: str, limit: int = 36) -> str:
    return quoted(name, limit)[1:-1]


def svg(draw: Callable[[Figure], None], height: float) -> Markup:
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure = Figure(figsize=(8, height), layout="constrained")
        draw(figure)
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
