"""The definition of a derived column, parsed: arithmetic, a condition, `cut` or `recode`."""

import ast
import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from unpooled.formula.conditions import (
    Comparison,
    Condition,
    Junction,
    comparisons,
    read_condition,
)
from unpooled.formula.nodes import Expression, Variable, columns_in
from unpooled.formula.syntax import Source

MOST_BREAKS = 50
NO_AND_YES = ("no", "yes")

_CUT = "Write it like cut(age, [40, 65]), with rising breaks and without the outer ends"
_RECODE = "Write it like recode(stage, early=['I', 'II'], late=['III', 'IV'])"


class Cut(NamedTuple):
    """Bands of a number. A value that equals a break is in the band above it."""

    operand: Expression
    breaks: tuple[float, ...]
    levels: tuple[str, ...]


class Recode(NamedTuple):
    """New levels, each of which takes some of a column's values."""

    column: str
    levels: tuple[str, ...]
    places: tuple[tuple[str, int], ...]  # each listed value, with the place of its level
    rest: int | None  # the place of the level that takes all other values


Step: TypeAlias = Expression | Condition | Cut | Recode


class Derivation(NamedTuple):
    step: Step
    # Conditions that stand in its arithmetic as 1 or 0, under the names by which it refers to them.
    flags: tuple[tuple[str, Condition], ...] = ()

    @property
    def is_flag(self) -> bool:
        return isinstance(self.step, Comparison | Junction)

    @property
    def levels(self) -> tuple[str, ...]:
        """Those of the derived column, which has none if it holds numbers."""
        if isinstance(self.step, Cut | Recode):
            return self.step.levels
        return NO_AND_YES if self.is_flag else ()

    @property
    def arithmetic(self) -> Expression | None:
        """Its expression, if the derived column holds numbers."""
        return None if isinstance(self.step, Comparison | Junction | Cut | Recode) else self.step

    @property
    def conditions(self) -> list[Condition]:
        own = [self.step] if isinstance(self.step, Comparison | Junction) else []
        return [*(condition for _, condition in self.flags), *own]

    @property
    def comparisons(self) -> list[Comparison]:
        return [own for condition in self.conditions for own in comparisons(condition)]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, some of which may be derived themselves."""
        if isinstance(self.step, Recode):
            return (self.step.column,)
        names = (name for expression in self.expressions() for name in columns_in(expression))
        return tuple(name for name in dict.fromkeys(names) if name not in dict(self.flags))

    def expressions(self) -> Iterator[Expression]:
        """Yield its arithmetic, and each side of its comparisons."""
        for left, _, right in self.comparisons:
            yield from [left] if isinstance(right, str) else [left, right]
        if isinstance(self.step, Cut):
            yield self.step.operand
        elif self.arithmetic is not None:
            yield self.arithmetic


class DerivingSource(Source):
    """Text whose arithmetic may hold conditions."""

    def __init__(self, text: str, flag: str) -> None:
        super().__init__(text, flag)
        self._flags: dict[str, Condition] = {}

    def derivation(self, node: ast.expr) -> Derivation:
        self._flags = {}
        step = self._step(node)
        return Derivation(step, tuple(self._flags.items()))

    def arithmetic(self, node: ast.expr) -> Expression:
        if _is_condition(node):
            name = f"({self.named(ast.unparse(node))})"
            self._flags[name] = read_condition(self, node, takes_flags=True)
            return Variable(name)
        if _is_banding(node):
            raise self.error(
                f"{self.shown(node)} gives levels, so it must stand by itself",
                "To build on it, make it a derived column of its own",
            )
        return super().arithmetic(node)

    def _step(self, node: ast.expr) -> Step:
        match node:
            case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
                return self._step(inner)
            case ast.Call(func=ast.Name(id="cut")):
                return _cut(self, node)
            case ast.Call(func=ast.Name(id="recode")):
                return _recode(self, node)
        if _is_condition(node):
            return read_condition(self, node, takes_flags=True)
        return self.of_columns(node)


@lru_cache(maxsize=1024)
def parse_derivation(text: str) -> Derivation:
    source = DerivingSource(text, "The definition")
    return source.derivation(source.tree(source.text))


def needs_deriving(node: ast.expr) -> bool:
    """Tell whether a formula's factor is more than arithmetic, and so is a column of its own."""
    return any(_is_condition(part) or _is_banding(part) for part in ast.walk(node))


def _is_condition(node: ast.AST) -> bool:
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.Compare | ast.BoolOp)


def _is_banding(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("cut", "recode")


def _cut(source: Source, call: ast.Call) -> Cut:
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    labels = named.pop("labels", None)
    given = [*call.args, *([named.pop("breaks")] if "breaks" in named else [])]
    if named or len(given) != 2 or not isinstance(given[1], ast.List | ast.Tuple):
        raise source.error("cut() takes a column, a list of breaks, and at most labels", _CUT)
    breaks = tuple(map(source.number, given[1].elts))
    ends = [f"{value:.15g}" for value in breaks]
    rises = breaks == tuple(sorted(breaks)) and len(set(ends)) == len(ends)
    if not (rises and 1 <= len(breaks) <= MOST_BREAKS):
        raise source.error(f"cut() needs 1 to {MOST_BREAKS} breaks that rise", _CUT)
    between = (f"{low} to under {high}" for low, high in itertools.pairwise(ends))
    levels = (f"under {ends[0]}", *between, f"{ends[-1]} and over")
    if labels is not None and len(levels := _values(source, labels)) != len(breaks) + 1:
        raise source.error(
            f"cut() gives {len(breaks) + 1} bands here", "Give as many labels, or leave them out"
        )
    return Cut(source.of_columns(given[0]), breaks, levels)


def _recode(source: Source, call: ast.Call) -> Recode:
    is_named = all(keyword.arg for keyword in call.keywords)
    if len(call.args) != 1 or len(call.keywords) < 2 or not is_named:
        raise source.error("recode() takes a column and two new levels or more", _RECODE)
    column = source.arithmetic(call.args[0])
    if not isinstance(column, Variable) or needs_deriving(call.args[0]):
        raise source.error("recode() takes a bare column", _RECODE)
    places, rests = list[tuple[str, int]](), list[int]()
    for place, keyword in enumerate(call.keywords):
        if isinstance(keyword.value, ast.Constant) and keyword.value.value is ...:
            rests.append(place)
        else:
            places += [(value, place) for value in _values(source, keyword.value)]
    if len(rests) > 1:
        raise source.error("only one level can take all the rest", "List the values of the others")
    levels = tuple(source.named(keyword.arg or "") for keyword in call.keywords)
    return Recode(column.name, levels, tuple(places), rests[0] if rests else None)


def _values(source: Source, node: ast.expr) -> tuple[str, ...]:
    """Read one value, or a list of them. Each is text in quotes, or a number."""

    def value(item: ast.expr) -> str:
        match item:
            case ast.Constant(value=str() as text) if text.strip():
                return text
            case ast.Constant(value=int() | float()) | ast.UnaryOp():
                return f"{source.number(item):.15g}"
        raise source.error(
            f"{source.shown(item)} is not a value", "Put text in quotes, as in ['I', 'II']"
        )

    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    if not items:
        raise source.error("a list is empty", "Put values in it")
    return tuple(map(value, items))
