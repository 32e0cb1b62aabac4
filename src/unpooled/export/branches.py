"""A tree's branches as tests that both export formats can write."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unpooled.export.names import other_code
from unpooled.models.expression import Tree
from unpooled.schema.types import Category, Number


class Edge(NamedTuple):
    """A row takes it if its value is above `low` and at most `high`, or its code is in `codes`.
    One that lacks the value takes it with the child's share."""

    parent: int
    child: int
    depth: int  # of the child
    column: int
    low: float = -math.inf
    high: float = math.inf
    codes: tuple[int, ...] | None = None


def edges(tree: Tree, columns: Sequence[Number | Category]) -> Iterator[Edge]:
    """In the order of the children, and so of depth."""
    depths = {0: 0}
    for parent, node in enumerate(tree):
        for branch, child in enumerate(node.children):
            assert node.column is not None
            depths[child] = depths[parent] + 1
            edge = Edge(parent, child, depths[child], node.column)
            if isinstance(column := columns[node.column], Category):
                routed = zip(
                    (*range(len(column.keys)), other_code(column)), node.routes, strict=True
                )
                yield edge._replace(codes=tuple(code for code, route in routed if route == branch))
            else:
                cut = math.inf if node.threshold is None else node.threshold
                yield edge._replace(low=cut) if branch else edge._replace(high=cut)
