"""What the computing roles must know of a model's columns in order to check its figures."""

import itertools
from functools import reduce
from typing import NamedTuple, Self, cast

import msgspec

from unpooled.errors import BeyondEngine
from unpooled.formula.nodes import Expression, Level, Operation, Variable, leaves
from unpooled.models.linear.options import LinearStudy
from unpooled.schema.types import Category, Feature, Schema, Term

MOST_JUDGED = 256  # columns, of which a row's leverage is found


class Cell(msgspec.Struct, frozen=True, array_like=True):
    """A cell of an interaction that has no column of its own, since a reference level is in it."""

    columns: list[int]  # whose estimates are comparisons with it
    is_origin: bool  # whether all its levels are references, so that the intercept stands for it


class CheckSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The public settings of the disclosure check. Like the others, they hold no name."""

    penalised: bool  # then a thin column is left out of its few rows, and a singling one of all
    least_outside: int  # rows
    others: list[int]  # the columns of the level "(other)"
    numbers: list[int]  # the columns that one value could dominate
    judged: list[int]  # the columns of which a row's leverage is found
    cells: list[Cell]

    @classmethod
    def of(cls, study: LinearStudy, schema: Schema) -> Self:
        alphas, kinds = study.alphas or (study.alpha,), [] if schema.fourier else _kinds(schema)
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
        )


class Kind(NamedTuple):
    """What an encoded column is made of."""

    levels: frozenset[Level]  # it is 0 outside the rows that hold all of these
    numbers: frozenset[str]
    is_level: bool = False  # whether it is one of a category's own columns
    is_other: bool = False  # whether "(other)" is among its levels
    is_term: bool = False


def _kinds(schema: Schema) -> list[Kind]:
    others = {
        Level(own.name, own.width - 1)
        for own in schema.columns
        if isinstance(own, Category) and own.other
    }
    kinds = [kind for feature in schema.features for kind in _kinds_of(feature)]
    return [kind._replace(is_other=bool(kind.levels & others)) for kind in kinds]


def _kinds_of(feature: Feature) -> list[Kind]:
    if isinstance(feature, Category):
        levels = (Level(feature.name, place) for place in range(feature.width))
        return [Kind(frozenset([level]), frozenset(), is_level=True) for level in levels]
    if isinstance(feature, Term):
        numbers = (own.name for own in leaves(feature.expression) if isinstance(own, Variable))
        return [Kind(frozenset(feature.levels), frozenset(numbers), is_term=True)]
    return [Kind(frozenset(), frozenset([name])) for name in feature.encoded_names()]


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
        for kind in _kinds(schema)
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


def reference_cells(study: LinearStudy, schema: Schema) -> dict[Expression, Cell]:
    """Find the cells that a formula's interactions are measured against, by the rows in each."""
    if study.vertical or study.alpha or study.alphas or schema.fourier or not schema.sources:
        return {}
    kinds, found = _kinds(schema), dict[Expression, Cell]()
    references = {
        own.name: Level(own.name, own.reference or 0)
        for own in schema.columns
        if isinstance(own, Category)
    }

    def within(kind: Kind, term: Kind) -> bool:
        return kind.numbers == term.numbers and _categories(kind) <= _categories(term)

    for term in (kind for kind in kinds if kind.is_term and not kind.is_other):
        alike = [
            kind for kind in kinds if kind.is_term and within(kind, term) and within(term, kind)
        ]
        held = {level for kind in alike for level in kind.levels}
        choices = [
            [level] if references[level.name] in held else [level, references[level.name]]
            for level in sorted(term.levels, key=repr)
        ]
        for cell in itertools.islice(itertools.product(*choices), 1, None):
            kept = term.levels.intersection(cell)
            columns = [k for k, own in enumerate(kinds) if within(own, term) and kept <= own.levels]
            rows = reduce(_product, cell[1:], cast(Expression, cell[0]))
            earlier = found.get(rows, Cell([], not kept))
            found[rows] = Cell(sorted({*earlier.columns, *columns}), earlier.is_origin)
    return found


def _product(left: Expression, right: Expression) -> Expression:
    return Operation("*", (left, right))


def _categories(kind: Kind) -> set[str]:
    return {level.name for level in kind.levels}
