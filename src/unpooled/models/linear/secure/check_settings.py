"""What the computing roles must know of a model's columns in order to check its figures."""

from typing import Self

import msgspec

from unpooled.errors import BeyondEngine
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.structure import (
    Cell,
    Kind,
    kinds_of,
    reference_cells,
    sharp_parts,
    sharp_terms,
)
from unpooled.schema.types import Category, Schema

MOST_JUDGED = 256  # columns, of which a row's leverage is found


class CheckSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The public settings of the disclosure check. Like the others, they hold no name."""

    penalised: bool  # then a thin column is left out of its few rows, and a singling one of all
    least_outside: int  # rows
    others: list[int]  # the columns of the level "(other)"
    numbers: list[int]  # the columns that one value could dominate
    judged: list[int]  # the columns of which a row's leverage is found
    cells: list[Cell]
    parts: list[list[int]]  # for each of the `sharp_parts`, the columns that have it
    sharp: list[int]  # the `sharp_terms`, which are hidden all together or not at all
    crossed: list[int]  # the columns of a formula's cells and other terms, but for a site's own

    @classmethod
    def of(cls, study: LinearStudy, schema: Schema) -> Self:
        alphas, kinds = study.alphas or (study.alpha,), [] if schema.fourier else kinds_of(schema)
        categories = [own for own in schema.features if isinstance(own, Category) and own.width > 1]
        terms = schema.inputs - sum(kind.is_other for kind in kinds) + study.intercept
        terms -= 0 if schema.fourier else len(categories)
        return cls(
            penalised=any(alphas) or not study.supervised,
            least_outside=2 * max(study.min_count, terms * (0 in alphas)),
            others=[k for k, kind in enumerate(kinds) if kind.is_other and kind.is_level],
            numbers=[k for k, kind in enumerate(kinds) if kind.numbers],
            judged=_judged(study, schema, kinds),
            cells=[*reference_cells(study, schema).values()],
            parts=[*sharp_parts(study, schema).values()],
            sharp=[] if schema.fourier else sharp_terms(schema),
            crossed=[k for k, kind in enumerate(kinds) if kind.is_term and not kind.of_one_site],
        )


def column_traits(schema: Schema, penalised: bool) -> list[dict[str, bool]]:
    """Return the fields of each encoded `Column` that are there for the check's sake.

    That no row holds a level or a term looks as if a few did. That a plain number is constant can
    be told, and so can that a category has no other levels than those that were named.
    """
    return [
        {
            "cell": kind.is_term and bool(kind.levels) and not kind.numbers,
            "veiled": (kind.is_level or kind.is_term) and not (kind.is_other or penalised),
        }
        for kind in kinds_of(schema)
    ]


def _judged(study: LinearStudy, schema: Schema, kinds: list[Kind]) -> list[int]:
    if not study.has_leverage_checked:
        return []
    if len(kinds) <= MOST_JUDGED:
        return list(range(len(kinds)))
    judged = [k for k, kind in enumerate(kinds) if not kind.is_level]
    if len(judged) <= MOST_JUDGED:
        return judged
    if schema.sources:
        raise BeyondEngine(
            f"--formula gives {len(judged):,} columns besides plain levels, and the disclosure "
            f"check can judge {MOST_JUDGED}. Use fewer terms."
        )
    return []
