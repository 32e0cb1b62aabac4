"""The condition of `--where`, or of a derived column, parsed."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from unpooled.formula.nodes import Expression, Variable, columns_in
from unpooled.formula.syntax import Source

_RELATIONS: dict[type[ast.cmpop], str] = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Comparison(NamedTuple):
    left: Expression
    relation: str
    right: Expression | str  # text is a level or a date, and stands beside a bare column


class Junction(NamedTuple):
    word: str  # and, or, not
    parts: tuple["Condition", ...]


Condition: TypeAlias = Comparison | Junction


@lru_cache(maxsize=64)
def parse_condition(text: str) -> Condition:
    source = Source(text, "--where")
    return read_condition(source, source.tree(source.text))


def comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for part in condition.parts:
            yield from comparisons(part)


def conjuncts(condition: Condition) -> Iterator[Condition]:
    """Yield the conditions that "and" joins at the top level."""
    if isinstance(condition, Junction) and condition.word == "and":
        for part in condition.parts:
            yield from conjuncts(part)
    else:
        yield condition


def columns_tested(condition: Condition) -> tuple[str, ...]:
    sides = (side for own in comparisons(condition) for side in (own.left, own.right))
    return tuple(dict.fromkeys(n for s in sides if not isinstance(s, str) for n in columns_in(s)))


def read_condition(source: Source, node: ast.expr, takes_flags: bool = False) -> Condition:
    """Read comparisons. With `takes_flags`, a bare column asks whether that column is yes."""
    if any(isinstance(own, ast.BitAnd | ast.BitOr | ast.Invert) for own in ast.walk(node)):
        raise source.error("& | and ~ are not allowed", 'Write "and", "or" and "not"')
    match node:
        case ast.BoolOp():
            word = "and" if isinstance(node.op, ast.And) else "or"
            parts = (read_condition(source, part, takes_flags) for part in node.values)
            return Junction(word, tuple(parts))
        case ast.UnaryOp(op=ast.Not()):
            return Junction("not", (read_condition(source, node.operand, takes_flags),))
        case ast.Name() if takes_flags:
            return Comparison(source.arithmetic(node), "==", "yes")
        case ast.Compare():
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return Junction("and", tuple(_link(source, *link) for link in links))
    source.arithmetic(node)
    raise source.error(
        f"{source.shown(node)} is not a comparison", "Write it like age >= 65 and smoker == 'yes'"
    )


def _link(source: Source, left: ast.expr, test: ast.cmpop, right: ast.expr) -> Condition:
    if isinstance(test, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple):
        if not right.elts:
            raise source.error("a list is empty", "Put values in it")
        either = Junction("or", tuple(_link(source, left, ast.Eq(), own) for own in right.elts))
        return either if isinstance(test, ast.In) else Junction("not", (either,))
    if (relation := _RELATIONS.get(type(test))) is None:
        raise source.error("a comparison is not allowed", "Use == != < <= > >=, or in ['A', 'B']")
    if isinstance(left, ast.Constant):
        left, relation, right = right, _MIRRORED.get(relation, relation), left
    column = source.of_columns(left)
    if not (isinstance(right, ast.Constant) and isinstance(right.value, str)):
        return Comparison(column, relation, source.arithmetic(right))
    if not isinstance(column, Variable):
        raise source.error(f"{source.shown(left)} is a number", "Compare it with a number")
    return Comparison(column, relation, right.value)
