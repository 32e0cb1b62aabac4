"""What arithmetic can come to, going by its form: its range, and whether it can be aimed."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from unpooled.formula.nodes import (
    Constant,
    Expression,
    Operation,
    Spline,
    Variable,
    columns_in,
    evaluate,
)

Range = tuple[float, float]

_HIGHEST_POWER, _HIGHEST_DEGREE = 4, 8
_USUAL_SHIFTS = (0.5, 1.0)  # as in log(x + 1)


class Shape(NamedTuple):
    """How freely an expression's author can choose the row in which it stands out."""

    degree: float  # the highest power of its columns
    summands: frozenset[str] | None = None  # if it only adds or subtracts columns and a usual shift
    has_chosen_root: bool = False  # whether its constants decide where it is 0
    is_aimable: bool = False  # whether it can be a spike or a cliff at a chosen value

    @classmethod
    def of_column(cls, name: str) -> "Shape":
        return cls(1, frozenset([name]))


def shape_of(expression: Expression, look_up: Callable[[str], Shape]) -> Shape:
    """Work out an expression's shape from those of its columns."""
    if not columns_in(expression):
        return Shape(0, frozenset([""]) if abs(_value(expression)) in _USUAL_SHIFTS else None)
    if isinstance(expression, Spline):
        return shape_of(expression.operand, look_up)._replace(summands=None, has_chosen_root=True)
    if not isinstance(expression, Operation):
        assert isinstance(expression, Variable)
        return look_up(expression.name)
    parts = [shape_of(operand, look_up) for operand in expression.operands]
    shape = _combined(expression, parts[0], parts[-1])
    inherits = any(part.is_aimable for part in parts)
    return shape._replace(is_aimable=shape.is_aimable or inherits or shape.degree > _HIGHEST_DEGREE)


def _combined(operation: Operation, first: Shape, last: Shape) -> Shape:
    degree, has_root = first.degree + last.degree, first.has_chosen_root
    match operation.operator:
        case "+" | "-":
            summands = None
            if first.summands and last.summands and first.summands.isdisjoint(last.summands):
                summands = first.summands | last.summands
            return Shape(max(first.degree, last.degree), summands, summands is None)
        case "*":
            return Shape(degree, None, has_root or last.has_chosen_root)
        case "/":
            return Shape(degree, None, has_root, last.has_chosen_root)
        case "**" if not columns_in(operation.operands[1]):
            power = _value(operation.operands[1])
            is_gentle = abs(power) <= _HIGHEST_POWER and not has_root
            is_aimable = not (is_gentle or power in range(_HIGHEST_POWER + 1))
            return Shape(first.degree * abs(power), None, has_root, is_aimable)
        case "**":
            return Shape(degree, None, True, True)
    return Shape(first.degree, None, has_root or operation.operator == "log", has_root)


def parts_of(expression: Expression) -> Iterator[Expression]:
    """Yield an expression, and then every one within it."""
    found = [expression]
    for part in found:
        yield part
        found += [part.operand] if isinstance(part, Spline) else getattr(part, "operands", ())


def range_of(expression: Expression, look_up: Callable[[str], Range | None]) -> Range | None:
    """Bound an expression by the ranges of its columns. Return None if it has no finite bounds."""
    if isinstance(expression, Constant):
        return expression.value, expression.value
    if isinstance(expression, Variable):
        return look_up(expression.name)
    if not isinstance(expression, Operation):
        return None
    spans = [range_of(operand, look_up) for operand in expression.operands]
    # Each operation is monotone in each operand on either side of 0.
    corners = [[*span, *[0.0] * (span[0] < 0 < span[1])] if span else [math.nan] for span in spans]
    values = [
        _value(Operation(expression.operator, tuple(map(Constant, corner))))
        for corner in itertools.product(*corners)
    ]
    return (min(values), max(values)) if all(spans) and np.isfinite(values).all() else None


def _value(expression: Expression) -> float:
    """Evaluate an expression that has no column."""
    return float(evaluate(expression, lambda _: np.zeros(())))
