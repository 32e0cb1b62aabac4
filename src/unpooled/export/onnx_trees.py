"""Trees in ONNX: each row's share at every node, a depth at a time.

ONNX's own tree operator gives single precision, and cannot send a row down several branches.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from unpooled.export.branches import Edge, edges
from unpooled.export.names import BLOCK, missing_code, other_code
from unpooled.export.onnx_graph import OnnxGraph
from unpooled.models.expression import RAREST, Forest, Node
from unpooled.schema.ordinal import columns_of
from unpooled.schema.types import Block, Category, Schema
from unpooled.tables.spelling import name_key

_MOST_NODES = 1000  # that are worked on together, unless one tree has more
_ACROSS = np.array([1], np.int64)


def forest_scores(
    graph: OnnxGraph, schema: Schema, forest: Forest, inputs: Mapping[str, str]
) -> str:
    values, codes, faults = _cells(graph, schema, inputs)
    outputs, columns = len(forest.start) or len(schema.label.classes), columns_of(schema)
    sums = [graph.add("Add", faults, np.array(forest.start or [0.0] * outputs))]
    for batch in _batches(forest):
        nodes, links, leaves, roots = list[Node](), list[Edge](), [], []
        for number in batch:
            roots.append(first := len(nodes))
            own = edges(tree := forest.trees[number], columns)
            links += [e._replace(parent=first + e.parent, child=first + e.child) for e in own]
            spread = np.eye(outputs)[number % outputs] if forest.start else np.ones(outputs)
            leaves += [spread * (node.value or 0.0) for node in tree]
            nodes += tree
        reach, level = graph.add("Add", faults, np.ones(len(roots))), roots
        for depth in range(max((edge.depth for edge in links), default=0) + 1):
            if depth:
                step = [edge for edge in links if edge.depth == depth]
                parents = np.searchsorted(level, [edge.parent for edge in step])
                taken = _taken(graph, step, [nodes[e.child].share for e in step], values, codes)
                reach = graph.add("Mul", graph.add("Gather", reach, parents, axis=1), taken)
                level = [edge.child for edge in step]
            sums.append(graph.add("MatMul", reach, np.array([leaves[k] for k in level])))
    total = reduce(partial(graph.add, "Add"), sums)
    if forest.start:
        return total
    logs = graph.add("Add", graph.add("Log", graph.add("Max", total, np.float64(RAREST))), faults)
    return logs if outputs > 2 else graph.add("MatMul", logs, np.array([[-1.0], [1.0]]))


def _batches(forest: Forest) -> Iterator[list[int]]:
    batches = np.cumsum([len(tree) for tree in forest.trees]) // _MOST_NODES
    return (np.flatnonzero(batches == batch).tolist() for batch in np.unique(batches))


def _cells(graph: OnnxGraph, schema: Schema, inputs: Mapping[str, str]) -> tuple[str, str, str]:
    """By row and column: the number, which is 0 for a level and NaN if missing; and the level's
    code, which is 0 for a number. Last, a column that is NaN where a row holds an infinity."""
    values, codes, faults = [], [], []
    for feature in schema.features:
        name = inputs[name_key(BLOCK if isinstance(feature, Block) else feature.name)]
        if isinstance(feature, Category):
            codes.append(graph.add("Unsqueeze", graph.codes(name, feature), _ACROSS))
            gaps = np.where(np.arange(other_code(feature) + 1) == missing_code(feature), np.nan, 0)
            values.append(graph.add("Gather", gaps, codes[-1]))
            faults.append(graph.add("Gather", np.zeros(len(gaps)), codes[-1]))
            continue
        own, present = graph.numbers(name, feature)
        values.append(own)
        codes.append(
            graph.add("Mul", graph.add("Cast", present, to=TensorProto.INT64), np.int64(0))
        )
        faults.append(graph.add("Where", present, graph.add("Sub", own, own), np.float64(0)))
    across = [graph.add("Concat", *parts, axis=1) for parts in (values, codes, faults)]
    return across[0], across[1], graph.add("ReduceSum", across[2], _ACROSS)


def _taken(
    graph: OnnxGraph, step: Sequence[Edge], shares: list[float], values: str, codes: str
) -> str:
    """By row and edge, the part of a row at its parent that takes it."""
    columns, tables = np.array([edge.column for edge in step], np.int64), []
    most = max((code for edge in step for code in edge.codes or ()), default=0) + 1
    for edge in step:  # a code that no edge of this step names is held at `most`
        tables.append(np.isin(np.arange(most + 1), (0,) if edge.codes is None else edge.codes))
    x = graph.add("Gather", values, columns, axis=1)
    code = graph.add("Min", graph.add("Gather", codes, columns, axis=1), np.int64(most))
    places = graph.add("Add", code, np.arange(len(step), dtype=np.int64) * (most + 1))
    above = graph.add("Greater", x, np.array([edge.low for edge in step]))
    within = graph.add("And", above, graph.add("LessOrEqual", x, np.array([e.high for e in step])))
    holds = graph.add("And", within, graph.add("Gather", np.concatenate(tables), places))
    whole = graph.add("Cast", holds, to=TensorProto.DOUBLE)
    return graph.add("Where", graph.present(x), whole, np.array(shares))
