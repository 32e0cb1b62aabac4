"""A tree in words, and the importance of columns. Both follow from the model alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from unpooled.models.expression import Node, Tree
from unpooled.models.naming import Naming
from unpooled.models.predictor import Bars, Branch, ResultTable
from unpooled.schema.ordinal import columns_of
from unpooled.schema.types import OTHER_LEVEL, Category, Number, Schema

_MOST_BARS, _MOST_LEVELS = 20, 4
_IMPORTANCE = {
    False: "Each column's part in the variance of the tree's probabilities.",
    True: "Each column's part in the variance of the trees' scores, if rows took both branches of "
    "a split equally often. The true counts are not in the model, so this overrates a column "
    "that matters much to a few rows.",
}


class Trained(Protocol):
    """Trained trees with the columns that they split. Only boosted trees have a `start`."""

    @property
    def schema(self) -> Schema: ...

    @property
    def trees(self) -> tuple[Tree, ...]: ...

    @property
    def start(self) -> tuple[float, ...]: ...


class _Step(NamedTuple):
    node: Node
    path: tuple[str, ...]  # the conditions that lead to it
    share: float  # of all rows


def _number(column: Number, value: float) -> str:
    if column.date and abs(value) < 1e6:
        moment = np.datetime64(round(value * 86_400), "s")
        return str(moment).replace("T", " ").removesuffix(":00").removesuffix(" 00:00")
    return f"{value:.15g}"


def _conditions(node: Node, column: Number | Category, naming: Naming) -> list[str]:
    name = naming.column(column.name)
    if isinstance(column, Number):
        assert node.threshold is not None
        return [f"{name} {sign} {_number(column, node.threshold)}" for sign in ("<=", ">")]
    said = []
    for branch in range(len(node.children)):
        named = zip((*column.levels, OTHER_LEVEL), node.routes, strict=True)
        levels = [level for level, route in named if route == branch]
        many = len(levels) > _MOST_LEVELS
        said.append(f"{name} = {'any other level' if many else ', '.join(levels)}")
    return said


def _walk(predictor: Trained, naming: Naming) -> Iterator[_Step]:
    (tree,), columns = predictor.trees, columns_of(predictor.schema)
    pending = [_Step(tree[0], (), 1.0)]
    while pending:
        yield (step := pending.pop())
        if (node := step.node).column is not None:
            conditions = _conditions(node, columns[node.column], naming)
            branches = zip(node.children, conditions, strict=True)
            pending += [
                _Step(tree[child], (*step.path, said), step.share * tree[child].share)
                for child, said in reversed(list(branches))
            ]


def _means(tree: Tree, even: bool) -> tuple[Any, Any]:
    """Return each node's mean value, and its share of all rows."""
    shares = np.array([0.5 if even else node.share for node in tree])
    means, reach = np.zeros((len(tree), len(tree[-1].value))), np.ones(len(tree))
    for place, node in reversed(list(enumerate(tree))):
        children = list(node.children)
        means[place] = shares[children] @ means[children] if children else node.value
    for place, node in enumerate(tree):
        reach[list(node.children)] = reach[place] * shares[list(node.children)]
    return means, reach


def outline(predictor: Trained, naming: Naming) -> list[Branch]:
    """List the nodes in reading order, each with its likeliest class."""
    (tree,), classes = predictor.trees, predictor.schema.label.classes
    means = dict(zip(map(id, tree), _means(tree, even=False)[0], strict=True))
    return [
        Branch(
            depth=len(path),
            condition=path[-1] if path else "all rows",
            prediction=classes[int(means[id(node)].argmax())],
            probability=float(means[id(node)].max()),
            share=share,
            is_leaf=node.column is None,
        )
        for node, path, share in _walk(predictor, naming)
    ]


def rule_table(predictor: Trained, naming: Naming) -> ResultTable:
    branches, rows = outline(predictor, naming), []
    for branch in branches[len(branches) > 1 :]:
        outcome = (branch.prediction, f"{branch.probability:.2f}") if branch.is_leaf else ("", "")
        share = f"{100 * branch.share:.2g}%" if branch.share < 0.1 else f"{branch.share:.0%}"
        rows.append(
            [
                "| " * (branch.depth - 1) + branch.condition,
                *outcome,
                share if branch.share else "few",
            ]
        )
    legend = (
        "Read down: a line holds only where those that it is set in from hold. A row that lacks "
        "a value goes down each branch, by the branches' shares of the rows. few: under "
        "--min-count rows, so the branch predicts as the node above it."
    )
    records = [
        {"if": " and ".join(rule["if"]), "then": rule["then"], "share": rule["share"]}
        | {f"probability_{name}": chance for name, chance in rule["probabilities"].items()}
        for rule in as_json(predictor)
    ]
    heads = ["if", "then", "probability", "of rows"]
    return ResultTable("Rules", heads, rows, legend, left=2, records=records)


def as_json(predictor: Trained) -> list[dict[str, Any]]:
    classes = predictor.schema.label.classes
    return [
        {
            "if": path,
            "then": classes[int(np.argmax(node.value))],
            "probabilities": dict(zip(classes, node.value, strict=True)),
            "share": share,
        }
        for node, path, share in _walk(predictor, Naming())
        if node.column is None
    ]


def importances(predictor: Trained) -> dict[str, float]:
    """Return each column's importance, in order. They add up to 1, unless nothing is split."""
    columns = columns_of(predictor.schema)
    totals = np.zeros(len(columns))
    for tree in predictor.trees:
        means, reach = _means(tree, even=bool(predictor.start))
        for place, node in enumerate(tree):
            if node.column is not None:
                children = list(node.children)
                totals[node.column] += reach[children] @ np.square(
                    means[children] - means[place]
                ).sum(axis=1)
    shares = totals / (totals.sum() or 1.0)
    return dict(zip((column.name for column in columns), shares.tolist(), strict=True))


def _ranked(predictor: Trained) -> list[tuple[str, float]]:
    return sorted(
        ((n, x) for n, x in importances(predictor).items() if x), key=lambda pair: -pair[1]
    )


def importance_table(predictor: Trained, naming: Naming) -> ResultTable:
    rows = [[naming.label(name), f"{share:.1%}"] for name, share in _ranked(predictor)]
    legend = _IMPORTANCE[True] if rows else "No tree has a split, so the model is a constant."
    heads = ["column", "importance"]
    records = [dict(zip(heads, pair, strict=True)) for pair in _ranked(predictor)]
    return ResultTable(
        "Importance of columns", heads if rows else [], rows, legend, records=records
    )


def importance_bars(predictor: Trained, naming: Naming) -> Bars | None:
    if not (ranked := _ranked(predictor)[:_MOST_BARS]):
        return None
    names, shares = [naming.label(name) for name, _ in ranked], [100 * share for _, share in ranked]
    return Bars(names, shares, "importance, %", _IMPORTANCE[bool(predictor.start)])
