"""The templates, in which every value is text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from unpooled.text import counted, escaped, listed


def _visible(value: object) -> object:
    """Spell out control characters, with which a cell or a plan could reorder the text near it."""
    return escaped(value) if type(value) is str else value


TEMPLATES = Environment(
    loader=PackageLoader("unpooled.app"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["counted"] = counted
TEMPLATES.filters["listed"] = lambda names: listed(names, quote=False)
