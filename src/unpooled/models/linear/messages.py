"""Reasons for having no model or no intervals, which are the same at every privacy level."""

from collections.abc import Iterable, Sequence

from unpooled.models.linear.options import LinearStudy
from unpooled.schema.types import Block, Schema
from unpooled.text import counted, listed

NO_EVENTS = "No row that takes part has an event. Check the outcome, and any --positive."
ONE_CLASS_ONLY = (
    "The rows that take part hold only one class, and a classifier needs two. "
    "Check --label and --positive."
)
_NO_INTERVALS = {
    "rows": "There are no more rows than coefficients. Use fewer columns.",
    "separation": "{separation}{by}: some rows are predicted perfectly, so those "
    "coefficients have no finite estimate. Drop the column, or merge the level with another in "
    "every party's file.",
    "collinearity": "There is collinearity{among}: one is constant or follows from the others, so "
    "their effects cannot be told apart. Leave one out {how}.",
    "unfinished": "Training stopped short of the optimum, where intervals are not valid. "
    "Raise --max-rounds.",
}


def few_events(study: LinearStudy) -> str:
    return (
        f"The rows that take part have under {counted(study.min_count, 'event')} in all, too few "
        "for a model. Check --event and --positive."
    )


def why_no_intervals(cause: str, columns: Sequence[str], study: LinearStudy) -> str:
    named, words = listed(columns), {"separation": study.separation, "how": study.how_to_drop}
    return _NO_INTERVALS[cause].format(
        by=named and f" by {named}", among=f" among {named}", **words
    )


def column_names(schema: Schema, encoded: Iterable[int]) -> tuple[str, ...]:
    """Name the table's columns that these encoded ones come from."""
    if schema.fourier or not (encoded := list(encoded)):
        return ()
    names = [
        name
        for feature in schema.features
        for name in (
            feature.encoded_names()
            if isinstance(feature, Block)
            else [feature.name] * feature.width
        )
    ]
    return tuple(dict.fromkeys(names[k] for k in encoded))
