"""What a model's encoded columns are made of, as far as the disclosure check needs to know."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple, cast

import msgspec

from unpooled.errors import InputError
from unpooled.formula.nodes import (
    Constant,
    Expression,
    Level,
    Operation,
    Spline,
    Variable,
    columns_in,
    leaves,
)
from unpooled.models.linear.options import LinearStudy
from unpooled.schema.types import Category, Feature, Schema, Term
from unpooled.study.base import PARTY
from unpooled.text import listed

_MILD_POWER = 4
_MOST_AIMS = 4  # different sharp steps on one column
_MILD_DEGREE = 8  # of a polynomial, however its powers and products are nested


class Cell(msgspec.Struct, frozen=True, array_like=True):
    """A cell of an interaction that has no column of its own, since a reference level is in it."""

    columns: list[int]  # whose estimates are comparisons with it
    is_origin: bool  # whether all its levels are references, so that the intercept stands for it
    of_one_site: bool  # whether one of its levels is a party


class Kind(NamedTuple):
    """What an encoded column is made of."""

    levels: frozenset[Level]  # it is 0 outside the rows that hold all of these
    numbers: frozenset[str]
    is_level: bool = False  # whether it is one of a category's own columns
    is_other: bool = False  # whether "(other)" is among its levels
    is_term: bool = False

    @property
    def of_one_site(self) -> bool:
        return PARTY in _categories(self)


def kinds_of(schema: Schema) -> list[Kind]:
    others = {
        Level(own.name, own.width - 1)
        for own in schema.columns
        if isinstance(own, Category) and own.other
    }
    kinds = [kind for feature in schema.features for kind in _feature_kinds(feature)]
    return [kind._replace(is_other=bool(kind.levels & others)) for kind in kinds]


def _feature_kinds(feature: Feature) -> list[Kind]:
    if isinstance(feature, Category):
        levels = (Level(feature.name, place) for place in range(feature.width))
        return [Kind(frozenset([level]), frozenset(), is_level=True) for level in levels]
    if isinstance(feature, Term):
        numbers = (own.name for own in leaves(feature.expression) if isinstance(own, Variable))
        return [Kind(frozenset(feature.levels), frozenset(numbers), is_term=True)]
    return [Kind(frozenset(), frozenset([name])) for name in feature.encoded_names()]


def reference_cells(study: LinearStudy, schema: Schema) -> dict[Expression, Cell]:
    """Find the cells that a formula's interactions are measured against, by the rows in each."""
    is_exact = study.checks_disclosure and not (study.alpha or study.alphas or schema.fourier)
    if not (is_exact and schema.sources):
        return {}
    kinds, found = kinds_of(schema), dict[Expression, Cell]()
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
            earlier = found.get(rows, Cell([], not kept, term.of_one_site))
            found[rows] = msgspec.structs.replace(
                earlier, columns=sorted({*earlier.columns, *columns})
            )
    return found


def _product(left: Expression, right: Expression) -> Expression:
    return Operation("*", (left, right))


def _categories(kind: Kind) -> set[str]:
    return {level.name for level in kind.levels}


def sharp_parts(study: LinearStudy, schema: Schema) -> dict[Expression, list[int]]:
    """Find the inner parts of terms and offsets that could pick out a row, and the terms with each.

    A little of such a part, added to an ordinary column, would show in the last digits of an
    estimate. The offset counts as the column after the last.
    """
    if not (study.checks_disclosure and study.has_leverage_checked):
        return {}
    wholes = {at.start: own.expression for own, at in schema.spans() if isinstance(own, Term)}
    wholes |= {schema.width: schema.offset} if schema.offset else {}
    found: dict[Expression, list[int]] = {}
    for column, whole in wholes.items():
        for part in dict.fromkeys([*_parts(whole), *_poles(whole)]):
            kinds = {type(leaf) for leaf in leaves(part)}
            if (
                kinds == {Variable}
                and part not in wholes.values()
                and any(map(_is_sharp, _parts(part)))
            ):
                found.setdefault(part, []).append(column)
    return found


def sharp_terms(schema: Schema) -> list[int]:
    """List the columns whose arithmetic could be aimed at a row, and refuse too many aims.

    Whether such a term is constant, or collinear with another, says whether it has found someone.
    """
    terms = {at.start: own.expression for own, at in schema.spans() if isinstance(own, Term)}
    aims = {column: {*_aims(expression)} for column, expression in terms.items()}
    uses = Counter(name for aim in set().union(*aims.values()) for name in columns_in(aim))
    if probed := sorted(name for name, count in uses.items() if count > _MOST_AIMS):
        raise InputError(
            "--formula divides by, or takes logarithms, roots or high powers of, over "
            f"{_MOST_AIMS} different expressions in {listed(probed)}. Each could pick out one "
            "person. Use fewer, or a spline. --min-count 1 switches this check off, and lets such "
            "rows out."
        )
    return [column for column, own in aims.items() if own]


def _aims(expression: Expression) -> Iterator[Expression]:
    """Yield what each sharp step is applied to. A spline of one column cannot be aimed."""
    for part in filter(_is_sharp, _parts(expression)):
        match part:
            case Spline(operand) if len(columns_in(operand)) > 1:
                yield operand
            case Operation("/", (_, operand)) | Operation("**" | "log" | "sqrt", (operand, *_)):
                yield operand if columns_in(operand) else part
            case Operation() if not any(map(_is_sharp, part.operands)):
                yield part


def _poles(expression: Expression) -> Iterator[Expression]:
    """Yield the reciprocal of each divisor, and of each logarithm's operand with several columns.

    A ratio or a difference of logarithms can equal an ordinary column in all rows but one, in which
    both its sides are nearly 0. No part of it then stands out, but that reciprocal does.
    """
    for part in _parts(expression):
        match part:
            case Operation("/", (top, divisor)) if columns_in(top):
                yield Operation("/", (Constant(1.0), divisor))
            case Operation("log", (operand,)) if len(columns_in(operand)) > 1:
                yield Operation("/", (Constant(1.0), operand))


def _parts(expression: Expression) -> Iterator[Expression]:
    """Yield an expression and all that is inside it."""
    yield expression
    if isinstance(expression, Operation | Spline):
        inner = expression.operands if isinstance(expression, Operation) else [expression.operand]
        for operand in inner:
            yield from _parts(operand)


def _is_sharp(expression: Expression) -> bool:
    """Whether this step could turn a column into a spike or a cliff at a chosen value."""
    if _degree(expression) > _MILD_DEGREE:
        return True
    match expression:
        case Operation("**", (_, Constant(power))) if power in range(_MILD_POWER + 1):
            return False
        case Operation("**", (base, Constant(power))) if abs(power) <= _MILD_POWER:
            return _has_sum(base)
        case Operation("/" | "log" | "sqrt", operands):
            return _has_sum(operands[-1])
        case Operation(operator):
            return operator == "**"
    return isinstance(expression, Spline)


def _degree(expression: Expression) -> float:
    """Return the highest power of the columns in an expression, counting a divisor's too."""
    match expression:
        case Operation("**", (base, Constant(power))):
            return _degree(base) * abs(power)
        case Operation("*" | "/", operands):
            return sum(map(_degree, operands))
        case Operation(_, operands):
            return max(map(_degree, operands))
    return float(isinstance(expression, Variable | Spline))


def _has_sum(expression: Expression) -> bool:
    """Whether this could be 0 at a chosen value. The logarithm of a ratio is a difference too."""
    return any(getattr(part, "operator", "") in ("+", "-", "log") for part in _parts(expression))
