"""Which encoded columns make up each term of a formula."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple, Self

from unpooled.formula.nodes import Expression, Level, Operation, Spline, Variable
from unpooled.formula.terms import Factor, Formula
from unpooled.schema.types import Block, Category, Feature, Schema, Term
from unpooled.tables.spelling import name_key


class _Product(NamedTuple):
    """What a term or a column is the product of. Levels stand for their category."""

    categories: frozenset[str]
    numbers: Counter[Hashable]

    @classmethod
    def of(cls, expressions: Iterable[Expression], categories: set[str]) -> Self:
        parts = [part for expression in expressions for part in _multiplied(expression)]
        levels = categories.intersection(part for part in parts if isinstance(part, str))
        return cls(frozenset(levels), Counter(part for part in parts if part not in levels))

    def spans(self, column: "_Product") -> bool:
        """Whether a term gives this column, unless an earlier one has."""
        return self.numbers == column.numbers and self.categories >= column.categories


def term_name(term: Iterable[Factor]) -> str:
    return ":".join(factor.name for factor in term)


def term_columns(formula: Formula | None, schema: Schema) -> dict[str, list[int]]:
    """List each term's encoded columns, under the term's name. With no formula, a column is one."""
    categories = {name_key(own.name) for own in schema.columns if isinstance(own, Category)}
    terms = {
        term_name(term): _Product.of((factor.expressions[0] for factor in term), categories)
        for term in (formula.terms if formula else ())
    }
    found: dict[str, list[int]] = {}
    for feature, span in schema.spans():
        if isinstance(feature, Block):
            found |= {name: [k] for k, name in enumerate(feature.encoded_names(), span.start)}
            continue
        column = _Product.of([_expression_of(feature)], categories)
        name = next((name for name, term in terms.items() if term.spans(column)), feature.name)
        found.setdefault(name, []).extend(range(span.start, span.stop))
    return found


def _expression_of(feature: Feature) -> Expression:
    assert not isinstance(feature, Block)
    return feature.expression if isinstance(feature, Term) else Variable(feature.name)


def _multiplied(expression: Expression) -> Iterator[Hashable]:
    """Yield the factors of a product: a column by its key, and a spline for all its bases."""
    match expression:
        case Operation(operator="*"):
            for operand in expression.operands:
                yield from _multiplied(operand)
        case Variable(name) | Level(name):
            yield name_key(name)
        case Spline():
            yield expression.operand, expression.breaks
        case _:
            yield expression
