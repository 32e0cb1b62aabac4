"""Trees in SQL. Column k is read as `xk`, and `mk` is 1 where it is missing."""

import math
from collections.abc import Sequence

from unpooled.export.branches import Edge, edges
from unpooled.export.sql_cells import added, double
from unpooled.models.expression import RAREST, Forest, Tree
from unpooled.schema.types import Category, Number

Columns = Sequence[Number | Category]

_BEYOND = 1e101  # any number that is read


def boosted_scores(forest: Forest, columns: Columns) -> list[str]:
    outputs, scores = len(forest.start), []
    for output, start in enumerate(forest.start):
        trees = [_nested(tree, columns) for tree in forest.trees[output::outputs]]
        scores.append(_if_read(added([*trees, double(start)]), columns))
    return scores


def _nested(tree: Tree, columns: Columns) -> str:
    left = {edge.parent: edge for edge in reversed(list(edges(tree, columns)))}

    def value(place: int) -> str:
        if (node := tree[place]).column is None:
            return f"CAST({double(node.value[0])} AS DOUBLE PRECISION)"
        edge, k = left[place], node.column
        holds = f"x{k} <= {_finite(edge.high)}"
        if edge.codes is not None:
            holds = f"x{k} IN ({', '.join(map(str, edge.codes or [-1]))})"
        holds = f"m{k} = 1 OR {holds}" if tree[edge.child].share else f"m{k} = 0 AND {holds}"
        return f"CASE WHEN {holds} THEN {value(edge.child)} ELSE {value(edge.child + 1)} END"

    return value(0)


def walk(tree: Tree, columns: Columns) -> list[str]:
    """Clauses that end with `unpooled_chances`, each row's probabilities.

    The tree is a table that rows walk down, since it may be deeper than an engine nests CASE.
    """
    lines = [line for edge in edges(tree, columns) for line in _lines(edge, tree[edge.child].share)]
    leaves = [(k, *node.value) for k, node in enumerate(tree) if node.column is None]
    classes = [f"p{k}" for k in range(len(leaves[0]) - 1)]
    used = sorted({node.column for node in tree if node.column is not None}) or [0]
    x, m = (f"CASE col {' '.join(f'WHEN {k} THEN {v}{k}' for k in used)} END" for v in "xm")
    sums = ", ".join(f"SUM(part * {name}) AS {name}" for name in classes)
    return [
        _table(
            "branches", ["parent", "child", "col"], ["low", "high", "share"], lines or [(-1,) * 6]
        ),
        _table("leaves", ["leaf"], classes, leaves),
        f"""unpooled_walk(walker, node, part) AS (
  SELECT k0, 0, CAST(1 AS DOUBLE PRECISION) FROM unpooled_inputs
  UNION ALL
  SELECT walker, child, part * CASE WHEN {m} = 1 THEN share ELSE 1 END
  FROM unpooled_walk JOIN unpooled_branches ON parent = node JOIN unpooled_inputs ON k0 = walker
  WHERE CASE WHEN {m} = 1 THEN share > 0
    ELSE {x} > low AND {x} <= high END
)""",
        f"""unpooled_chances AS MATERIALIZED (
  SELECT walker, {sums}
  FROM unpooled_walk JOIN unpooled_leaves ON leaf = node GROUP BY walker
)""",
    ]


def walked_scores(classes: int, columns: Columns) -> list[str]:
    least = double(RAREST)
    logs = [f"LN(CASE WHEN p{k} < {least} THEN {least} ELSE p{k} END)" for k in range(classes)]
    return [_if_read(own, columns) for own in (logs if classes > 2 else [f"{logs[1]} - {logs[0]}"])]


def _lines(edge: Edge, share: float) -> list[tuple[float, ...]]:
    """One for each level. Only the first takes rows that lack the value."""
    ranges = [(code - 0.5, code + 0.5) for code in edge.codes or ()] or [(_BEYOND, _BEYOND)]
    return [
        (edge.parent, edge.child, edge.column, *ends, 0.0 if place else share)
        for place, ends in enumerate([(edge.low, edge.high)] if edge.codes is None else ranges)
    ]


def _table(name: str, whole: list[str], real: list[str], rows: Sequence[Sequence[float]]) -> str:
    def line(row: Sequence[float]) -> str:
        reals = (f"CAST({_finite(value)} AS DOUBLE PRECISION)" for value in row[len(whole) :])
        return f"    ({', '.join([*map(str, row[: len(whole)]), *reals])})"

    values = ",\n".join(map(line, rows))
    return f"unpooled_{name}({', '.join(whole + real)}) AS MATERIALIZED (\n  VALUES\n{values}\n)"


def _finite(value: float) -> str:
    return double(math.copysign(_BEYOND, value) if math.isinf(value) else value)


def _if_read(score: str, columns: Columns) -> str:
    every = added([f"x{k}" for k in range(len(columns))])
    return f"CASE WHEN {every} IS NOT NULL\n      THEN {score} END"
