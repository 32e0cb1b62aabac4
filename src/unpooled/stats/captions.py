"""What a coefficient means, where a formula's other terms qualify it."""

import re
from collections.abc import Iterator, Mapping

from unpooled.formula.nodes import (
    Constant,
    Expression,
    Level,
    Operation,
    Spline,
    Variable,
    columns_in,
)
from unpooled.schema.types import Block, Category, Feature, Schema, Term

# A category stands for all its levels, and a spline for all its bases.
_Factor = str | tuple[Expression] | Expression


def spline_bases(schema: Schema) -> set[int]:
    """Find the encoded columns that hold a spline's basis, whose ratio would mean nothing."""
    return {
        span.start
        for feature, span in schema.spans()
        if any(isinstance(factor, tuple) for factor in _factors(feature))
    }


def conditions(schema: Schema, references: Mapping[int, str]) -> dict[int, str]:
    """Say at which values of other columns each effect holds, by its encoded column.

    An effect that is part of an interaction holds where the interaction's other factors are 0 or
    at their reference. The intercept gets a condition where one level had to stand in for another.
    """
    products = {tuple(_factors(term)) for term in schema.features if isinstance(term, Term)}
    interactions = sorted((product for product in products if len(product) > 1), key=repr)
    found: dict[int, str] = {}
    for feature, span in schema.spans():
        factors = set(_factors(feature))
        wider = [product for product in interactions if factors and factors < set(product)]
        others = dict.fromkeys(
            other for product in wider for other in product if other not in factors
        )
        if others:
            condition = ", ".join(_at_baseline(schema, factor) for factor in others)
            found |= dict.fromkeys(range(span.start, span.stop), condition)
    if replaced := list(_replaced_references(schema, references)):
        found[schema.width] = ", ".join(replaced)
    return found


def _factors(feature: Feature) -> list[_Factor]:
    if isinstance(feature, Block):
        return []
    if isinstance(feature, Term):
        return list(dict.fromkeys(_multiplied(feature.expression)))
    return [feature.name if isinstance(feature, Category) else Variable(feature.name)]


def _multiplied(expression: Expression) -> Iterator[_Factor]:
    match expression:
        case Operation(operator="*"):
            for operand in expression.operands:
                yield from _multiplied(operand)
        case Level():
            yield expression.name
        case Spline():
            yield (expression.operand,)
        case Constant():
            pass
        case _:
            yield expression


def _at_baseline(schema: Schema, factor: _Factor) -> str:
    if isinstance(factor, str):
        category = next(column for column in schema.columns if column.name == factor)
        assert isinstance(category, Category)
        return category.encoded_names()[category.reference or 0]
    if isinstance(factor, Variable):
        return f"{factor.name}=0"
    for feature in schema.features:
        if isinstance(feature, Term) and _factors(feature) == [factor]:
            return re.sub(r"\[\d+\]$", "", feature.name) + "=0"
    columns = columns_in(factor[0] if isinstance(factor, tuple) else factor)
    return f"the term in {', '.join(columns)}=0"


def _replaced_references(schema: Schema, references: Mapping[int, str]) -> Iterator[str]:
    for feature, span in schema.spans():
        if isinstance(feature, Category) and feature.width and span.start in references:
            used = f"{feature.name}={references[span.start]}"
            if used != feature.encoded_names()[feature.reference or 0]:
                yield used
