"""What both export formats need of a model: its output names, and the spellings of its levels."""

import re
import unicodedata
from collections.abc import Iterator

from unpooled.errors import InputError
from unpooled.formula.nodes import columns_in
from unpooled.models.model import Model
from unpooled.schema.definitions import Definitions
from unpooled.schema.levels import matcher
from unpooled.schema.types import Category, Number, Schema
from unpooled.stats.links import IdentityLink, LogitLink, LogLink
from unpooled.tables.missing import DASHES, EXTENDED, MAYBE_MISSING, MISSING, SUFFIX
from unpooled.tables.spelling import ANSWERS, is_number, level_key
from unpooled.text import listed

# Whether these are missing depends on the other cells of the column, which an export cannot see.
DOUBTFUL = ("none", "nat", "nil", "missing", "..", "...")
MISSING_NUMBER = (*MISSING, *(word for word in MAYBE_MISSING if word != "none"))

BLOCK = "features"  # the one input of a model with unnamed columns

_SIGN = re.compile(r"\++|\+/-|±")


def figure_names(model: Model, figure: str) -> list[str]:
    """`score`, or `score_<class>` for each of several classes."""
    classes = model.schema.label.classes
    return [f"{figure}_{own}" for own in classes] if len(classes) > 2 else [figure]


def output_names(model: Model) -> list[str]:
    chances = figure_names(model, "probability") if model.gives_probabilities else []
    return ["prediction", *figure_names(model, "score"), *chances]


def offset_columns(schema: Schema) -> list[Number]:
    """They have no bounds, even where the same column has them as a feature."""
    return [Number(name=name) for name in (columns_in(schema.offset) if schema.offset else ())]


def other_code(category: Category) -> int:
    """The place of an unseen level, after the missing one. The model may have no weight there."""
    return len(category.keys) + category.missing


def missing_code(category: Category) -> int:
    return len(category.keys) if category.missing else other_code(category)


def level_spellings(category: Category) -> dict[str, int]:
    """The usual ways to write each level, and to write a missing cell, with their codes."""
    match = matcher(category.yes_no)
    places = {key: place for place, key in enumerate(category.keys)}
    answers = ANSWERS if category.yes_no else ()
    codes = {
        spelling: places[key]
        for word in (*category.keys, *category.levels, *answers)
        for spelling in _variants(word)
        if (key := match(level_key(spelling))) in places
    }
    for word in _missing_words(category):
        codes |= dict.fromkeys(_cases(word), missing_code(category))
    not_numbers = [word for word in ("NaN", "-NaN") if word.lower() not in category.keys]
    return codes | dict.fromkeys(not_numbers, missing_code(category))


def _missing_words(category: Category) -> list[str]:
    signs = any(_SIGN.fullmatch(key) for key in category.keys)
    suffixes = any(re.fullmatch(SUFFIX, key) for key in category.keys)
    words = [*MISSING, "na", "n.a", "k.a.", *(() if signs else DASHES)]
    words += () if suffixes else EXTENDED
    return [word for word in words if word not in category.keys]


def _variants(word: str) -> Iterator[str]:
    for form in (word, unicodedata.normalize("NFD", word)):
        yield from _cases(form)
    if is_number(word):
        yield from (f"{word}.0", f"+{word}", f"-{word}")


def _cases(word: str) -> tuple[str, ...]:
    return word, word.lower(), word.upper(), word.capitalize(), word.title()


def check_link(model: Model) -> None:
    """Refuse a link function that the exports cannot write."""
    if not isinstance(model.family.link, IdentityLink | LogLink | LogitLink):
        raise InputError("This model's link function cannot be exported. Use `unpooled predict`.")


def check_columns(model: Model) -> None:
    """Refuse a model that needs a derived column, which the exports cannot work out."""
    definitions, columns = (
        Definitions.of(model.study),
        (*model.schema.columns, *offset_columns(model.schema)),
    )
    if derived := [column.name for column in columns if definitions.find(column.name)]:
        raise InputError(
            f"This model works out {listed(derived)} from other columns, which an export cannot. "
            "Use `unpooled predict`, or train on tables that hold such columns ready."
        )


def has_log_link(model: Model) -> bool:
    """Tell whether a prediction is the exponential of the score."""
    return isinstance(model.family.link, LogLink)
